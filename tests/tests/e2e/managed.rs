//! What the tests of managed runtimes assert alike.

use std::{fs, path::Path};

use profd_profile::{Frame, Profile, Sample};
use profd_tests::{Daemon, Running, count, eventually, has_frame, project_path, stacks};

pub(crate) fn is_whole_and_named(sample: &Sample) -> bool {
    !sample.is_truncated() && !has_frame(sample, "[jit]")
}

/// `status` has the runtime with its version, and no row that has neither a process nor a sample.
/// One of its processes has to be running, since `status` soon forgets those that have ended.
#[track_caller]
pub(crate) fn assert_listed(daemon: &Daemon, name: &str, process: &Running) {
    let rows = eventually(&format!("{name:?} in the status"), || {
        process.wait_for("");
        let rows = daemon.status()["runtimes"].as_array()?.clone();
        rows.iter().any(|it| it["name"].as_str().unwrap().starts_with(name)).then_some(rows)
    });
    let is_empty = |it: &serde_json::Value| {
        it["samples"] == 0 && it["incomplete_samples"] == 0 && it["pids"][0].is_null()
    };
    assert!(!rows.iter().any(is_empty), "{rows:?}");
}

/// At least `percent` of the samples are `right`, but for the thread's start and end.
#[track_caller]
pub(crate) fn assert_share(profile: &Profile, percent: u64, right: impl Fn(&Sample) -> bool) {
    let (all, wrong) = (profile.total_count(), count(profile, |sample| !right(sample)));
    println!("{wrong} of {all} are wrong");
    assert!(all >= 40, "only {all} samples");
    assert!(
        wrong <= 4 + all * (100 - percent) / 100,
        "{wrong} of {all}:\n{}",
        stacks(profile, |it| !right(it))
    );
}

#[track_caller]
pub(crate) fn assert_none(profile: &Profile, wrong: impl Fn(&Sample) -> bool) {
    assert_eq!(count(profile, &wrong), 0, "{}", stacks(profile, &wrong));
}

pub(crate) fn has_function(sample: &Sample, function: &str) -> bool {
    sample.frames().any(|frame| frame.function == function)
}

/// The samples that have the last function of `expected` have all of it, from the root, among their
/// frames that `is_own` accepts. A line of the workload at `path` reads as its comment.
#[track_caller]
pub(crate) fn assert_stack(
    profile: &Profile,
    path: &str,
    is_own: fn(&Frame) -> bool,
    expected: &str,
) {
    let source = fs::read_to_string(project_path(path)).unwrap();
    let source: Vec<_> = source.lines().collect();
    let text = |frame: Frame| {
        let line = source
            .get((frame.line as usize).wrapping_sub(1))
            .filter(|_| Path::new(frame.file).file_name() == Path::new(path).file_name());
        let is_comment =
            |(code, _): &(&str, &str)| ["//", "#", "%", "--"].iter().any(|it| code.ends_with(it));
        match line.and_then(|line| line.rsplit_once(' ')).filter(is_comment) {
            Some((_, comment)) => format!("{}:{comment};", frame.function),
            None => format!("{};", frame.function),
        }
    };
    // The runtime's own work on the way there, such as linking a lambda, has other stacks.
    let leaf =
        expected.rsplit(';').nth(1).map(|it| it.rsplit_once(':').map_or(it, |it| it.0)).unwrap();
    assert!(count(profile, |it| has_function(it, leaf)) >= 40, "{}", stacks(profile, |_| true));
    assert_share(profile, 99, |it| {
        let own = || it.frames().filter(is_own).map(text).collect::<String>();
        is_whole_and_named(it) && (!has_function(it, leaf) || own() == expected)
    });
}

/// Each function of `order` has the one before it as its only caller. A name may be qualified.
#[track_caller]
pub(crate) fn assert_callers(profile: &Profile, is_own: fn(&Frame) -> bool, order: &[&str]) {
    assert_none(profile, |sample| {
        let place = |it: Frame| {
            let function = it.function.split('/').next().unwrap();
            order.iter().position(|&name| {
                function.rsplit(['.', '#', ':', '\\']).next() == Some(name)
                    && !function.contains(' ')
            })
        };
        let places: Vec<_> = sample.frames().filter(is_own).filter_map(place).collect();
        let skips = places.windows(2).any(|pair| pair[0] + 1 != pair[1])
            || !sample.is_truncated() && places.first() > Some(&0);
        skips && !has_frame(sample, "[jit]")
    });
}
