//! The types of memory, and the applications' labels, from a real daemon.

use profd_tests::{ClickHouse, Fleet, World, project_path};

use super::await_samples;
use crate::support::{assert_sum, profctl, query};

#[test]
fn a_collector_has_what_the_daemon_has_but_for_ids() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let Some(clickhouse) = ClickHouse::start() else { return };
    world.gcc("memory/known.c", "known", &[]);
    world.gcc(
        "context/writer.c",
        "writer",
        &[project_path("tests/workloads/context/variable.c").to_str().unwrap()],
    );
    let daemon =
        world.daemon(&["--memory", "--window=1s", "--frequency=199", "--app-label=endpoint"]);
    world.script("./known blocks 2; ./writer 2000");
    daemon.profile(&[]);
    let mut flags = Vec::from(clickhouse.arguments());
    flags.push(format!("--target={}", daemon.target()));
    let fleet = Fleet::start(&flags);
    for selection in
        ["--type=memory --comm=known", "--type=resident --comm=known", "--where=endpoint=/heavy"]
    {
        let selection = format!("--since=1h {selection}");
        let own = query(&daemon.target(), &selection);
        assert!(own.total_value() > 0, "{selection}");
        await_samples(&fleet, &selection, own.total_count());
        assert_sum(&query(&fleet.address, &selection), [&own]);
    }
    // The totals are a table of their own.
    for profile_type in ["cpu", "memory"] {
        let asked = format!("labels comm --since=1h --comm=known --type={profile_type} --json");
        let [own, collected] =
            [&daemon.target(), &fleet.address].map(|it| profctl(it, &asked).ok().json());
        assert_eq!(own, collected);
    }
    profctl(&fleet.address, "query --since=1h --where=trace_id=ab")
        .fails(1, &["keeps no trace or span ids"]);
}
