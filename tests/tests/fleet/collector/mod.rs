//! `profd-fleet` on ClickHouse.

mod answers;
mod exactly_once;
mod faults;
mod memory;
mod runtimes;
mod types;

use std::{path::Path, process::Command};

use profd_tests::{Fleet, Running, eventually, project_path};
use serde_json::Value;

use crate::support::profctl;

/// The labels that rollups lack.
const PER_INSTANCE: &str = "host,pid,tid,thread,cgroup,container,pod,unit";

/// Starts `front.py`, and gives its address.
pub(crate) fn front(directory: &Path, arguments: &[&str]) -> (Running, String) {
    let script = project_path("tests/tests/fleet/collector/front.py");
    let front =
        Running::spawn(Command::new("python3").arg(script).args(arguments).current_dir(directory));
    let url = front.word_after("serving ");
    (front, url)
}

fn status(fleet: &Fleet) -> Value {
    profctl(&fleet.address, "status --json").json()
}

/// `range` is `--since` and `--until`, and may go on with a selector.
fn samples(fleet: &Fleet, range: &str) -> u64 {
    profctl(&fleet.address, &format!("query {range} --json")).ok().json()["samples"]
        .as_u64()
        .unwrap()
}

/// Waits for that many, and fails as soon as there are more, or the collector has trouble with SQL.
#[track_caller]
fn await_samples(fleet: &Fleet, range: &str, expected: u64) {
    let found = eventually("the windows", || {
        let problems = status(fleet)["problems"].to_string();
        assert!(!problems.contains("Syntax error") && !problems.contains("Unknown"), "{problems}");
        Some(samples(fleet, range)).filter(|&found| found >= expected)
    });
    assert_eq!(found, expected);
}
