//! What the tests here share.

use std::{
    collections::BTreeMap,
    process::Command,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use profd_profile::Profile;
use profd_tests::synthetic::Host;
use profd_tests::{Finished, World, built, read_profile, run};

/// A multiple of 5 minutes, in Unix seconds, with at least this many minutes of the past after it.
pub(crate) fn minutes_ago(minutes: u64) -> u64 {
    let time = UNIX_EPOCH.elapsed().unwrap().as_secs() - 60 * minutes;
    time - time % 300
}

pub(crate) fn time(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(seconds)
}

/// Gives the world's daemon a past, of 490 samples for each CPU in each window.
pub(crate) fn make_up_history(world: &World, start: u64, windows: u32, busy_cpus: u64) {
    let host = Host {
        has_times: false,
        busy_cpus,
        processes: 5,
        stacks: 30,
        threads_for_each_stack: 2,
        index: None,
    };
    host.record(&world.path("state"), time(start), windows);
}

/// `arguments` are separated by blanks.
pub(crate) fn profctl(targets: &str, arguments: &str) -> Finished {
    run(Command::new(built("profctl")).args(arguments.split(' ')).env("PROFCTL_TARGET", targets))
}

/// The profile of a query that has to succeed.
pub(crate) fn query(targets: &str, arguments: &str) -> Profile {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("query.pb.gz");
    profctl(targets, &format!("query {arguments} -o {}", file.display())).ok();
    read_profile(&file)
}

/// The count and the value of each stack with its labels, to the last detail of each frame.
pub(crate) fn contents<'a>(
    profiles: impl IntoIterator<Item = &'a Profile>,
) -> BTreeMap<String, [u64; 2]> {
    let mut contents = BTreeMap::<_, [u64; 2]>::new();
    for sample in profiles.into_iter().flat_map(Profile::samples) {
        let key = (sample.labels().collect::<Vec<_>>(), sample.frames().collect::<Vec<_>>());
        let sum = contents.entry(format!("{key:?}")).or_default();
        *sum = [sum[0] + sample.count, sum[1] + sample.value];
    }
    contents
}

/// Checks that `sum` is exactly the sum of `parts`, and not empty.
#[track_caller]
pub(crate) fn assert_sum<'a>(sum: &Profile, parts: impl IntoIterator<Item = &'a Profile>) {
    let (found, expected) = (contents([sum]), contents(parts));
    assert!(!expected.is_empty());
    let differs = |&(key, weight): &(&String, &[u64; 2])| found.get(key) != Some(weight);
    assert_eq!(expected.iter().find(differs), None, "among {} samples", sum.total_count());
    assert_eq!(found.len(), expected.len());
}
