//! What only shows on a host with many CPUs.

use std::fs;

use profd_tests::{Guest, World};

const SCRIPT: &str = "
profd --frequency 7 --cache-dir /cache --state-dir /tmp/state 2>log &
until grep listening log; do cat log; kill -0 $!; sleep 1; done
evictions $! >kept
";

/// This kernel's LRU maps would, beyond 8 CPUs.
#[test]
#[ignore = "it takes over a minute; `make guests` runs it"]
fn linux_6_1_evicts_no_process_while_there_is_room() {
    let Some(world) = World::new(&Guest::TOOLS) else { return };
    let Some(guest) = Guest::new(&world, "6.1") else { return };
    guest.install(&world.gcc("evictions.c", "evictions", &[]));
    let results = guest.with_options("-smp 16", "").run(SCRIPT);
    assert_eq!(fs::read_to_string(results.join("kept")).unwrap(), "48 of 48\n");
}
