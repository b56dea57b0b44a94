//! The frames of real runtimes, from two hosts.

use std::collections::BTreeSet;

use profd_profile::FrameKind;
use profd_tests::{ClickHouse, Fleet, World, project_path};

use super::await_samples;
use crate::support::{assert_sum, query};

const SELECTION: &str = "--since=1h --where=exe=~.*/(java|node)";

#[test]
fn a_function_is_the_same_across_processes_and_hosts() {
    let world = || World::new(&["java", "javac", "node"]);
    let (Some(first), Some(second)) = (world(), world()) else { return };
    let Some(clickhouse) = ClickHouse::start() else { return };
    let workloads = project_path("tests/workloads").display().to_string();
    let binaries = first.script(&format!(
        r"javac -d . '{workloads}/java/Known.java'
        realpath $(command -v node java) $(ldd $(command -v node) | grep -o '/\S*libnode\S*') \
            $(dirname $(realpath $(command -v java)))/../lib/server/libjvm.so"
    ));
    let binaries: Vec<_> = binaries.stdout.lines().collect();
    first.profctl(&[&["cache", "warm"], &binaries[..]].concat()).ok();
    first.script(&format!("cp -a cache *.class '{}'", second.path("").display()));

    let daemons = [(&first, "--label=host=first"), (&second, "--label=host=second")].map(|(world, label)| {
        let daemon = world.daemon(&[label, "--window=1s", "--frequency=199"]);
        for (java, node) in [("-Xint", "--jitless"), ("-Xmixed", "--opt")] {
            world.script(&format!(
                "java {java} -cp . Known plain 300; node {node} '{workloads}/node/known.js' plain 300"
            ));
        }
        daemon.profile(&[]);
        daemon
    });
    let own = daemons.each_ref().map(|daemon| query(&daemon.target(), SELECTION));
    let mut flags = Vec::from(clickhouse.arguments());
    flags.extend(daemons.iter().map(|daemon| format!("--target={}", daemon.target())));
    let fleet = Fleet::start(&flags);
    await_samples(&fleet, SELECTION, own[0].total_count() + own[1].total_count());

    let all = query(&fleet.address, SELECTION);
    assert_sum(&all, &own);
    for (function, kind) in [("Known.middle", FrameKind::Jvm), ("Cart.größeΩ", FrameKind::V8)] {
        let (mut identities, mut processes) = (BTreeSet::new(), BTreeSet::new());
        for sample in all.samples() {
            for frame in sample.frames().filter(|frame| frame.function == function) {
                identities.insert((frame.kind, frame.file, frame.start_line));
                processes.insert((sample.label("host"), sample.label("pid")));
            }
        }
        assert!(identities.len() == 1 && identities.first().unwrap().0 == kind, "{identities:?}");
        assert_eq!(processes.len(), 4, "{function}");
    }
}
