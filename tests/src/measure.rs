//! Whether a profile has the stacks that a workload is known to have had.

use std::{cmp::Reverse, collections::BTreeMap, fs, path::Path, time::Duration};

use profd_profile::{Profile, Sample};

/// The rate at which a test's daemon samples.
pub const FREQUENCY: u32 = 997;

/// The profile in a pprof file.
pub fn read_profile(path: impl AsRef<Path>) -> Profile {
    Profile::from_pprof(&fs::read(path).unwrap()).unwrap()
}

/// Whether a stack, from its root, begins with the `;`-separated frames of `pattern`.
///
/// A `*` stands for any number of frames, other than `[truncated]`.
pub fn matches(sample: &Sample, pattern: &str) -> bool {
    let names: Vec<_> = sample.frames().map(|frame| frame.name).collect();
    begins_with(&names, &pattern.split(';').collect::<Vec<_>>())
}

fn begins_with(names: &[&str], pattern: &[&str]) -> bool {
    let literal = pattern.iter().take_while(|&&name| name != "*").count();
    let Some(rest) = names.strip_prefix(&pattern[..literal]) else { return false };
    let skippable = rest.iter().take_while(|&&name| name != "[truncated]").count();
    literal == pattern.len()
        || (0..=skippable).any(|skipped| begins_with(&rest[skipped..], &pattern[literal + 1..]))
}

/// Whether any frame of a stack has this name.
pub fn has_frame(sample: &Sample, name: &str) -> bool {
    sample.frames().any(|frame| frame.name == name)
}

/// The samples that pass `test`.
pub fn count(profile: &Profile, test: impl Fn(&Sample) -> bool) -> u64 {
    profile.samples().filter(test).map(|sample| sample.count).sum()
}

/// The most frequent stacks that pass `test`, for a failing test to show.
pub fn stacks(profile: &Profile, test: impl Fn(&Sample) -> bool) -> String {
    let mut counts = BTreeMap::<String, u64>::new();
    for sample in profile.samples().filter(test) {
        let mut names: Vec<_> = sample.frames().map(|frame| frame.name).collect();
        names.dedup();
        *counts.entry(names.join(";")).or_default() += sample.count;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts
        .iter()
        .take(12)
        .map(|(stack, count)| format!("{count:6} {stack}"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Checks that 99% of the samples that `cpu_time` in the last function of `pattern` is worth
/// arrived with that stack, and gives their number.
///
/// How many ticks hit a workload is a matter of chance, so that number gets some room. None is
/// given to the share that is right among those that did arrive, counting every truncated stack in
/// the profile against it.
#[track_caller]
pub fn assert_whole(profile: &Profile, pattern: &str, cpu_time: Duration) -> u64 {
    let function = pattern.rsplit(';').next().unwrap();
    let is_wrong = |sample: &Sample| {
        !matches(sample, pattern) && (sample.is_truncated() || has_frame(sample, function))
    };
    let (right, wrong) =
        (count(profile, |sample| matches(sample, pattern)), count(profile, is_wrong));
    let worth = cpu_time.as_secs_f64() * f64::from(FREQUENCY);
    println!("{pattern}: {right} right and {wrong} wrong, of {worth:.0}");
    assert!(worth >= 100.0, "{cpu_time:?} in {function} is too little to tell");
    assert!(
        wrong * 99 <= right,
        "{wrong} wrong and {right} right for {pattern}:\n{}",
        stacks(profile, is_wrong)
    );
    assert!(
        right as f64 >= 0.99 * worth - chance(worth),
        "only {right} of {worth:.0} samples have {pattern}:\n{}",
        stacks(profile, |_| true)
    );
    // Ticks also hit the time that is stolen from a virtual CPU, which is in no thread's CPU time.
    assert!(right as f64 <= 1.5 * worth + chance(worth), "{right} samples for {worth:.0}");
    right
}

/// Periodic ticks vary less than random ones, but nearly as much in a thread that is often preempted.
fn chance(ticks: f64) -> f64 {
    3.5 * ticks.sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_starts_at_the_root_and_skips_no_truncation() {
        let holds = |stack: &str, pattern: &str| {
            begins_with(
                &stack.split(';').collect::<Vec<_>>(),
                &pattern.split(';').collect::<Vec<_>>(),
            )
        };
        assert!(holds("a;b;c;d", "a;b") && holds("a;b;c;d", "a;*;d") && holds("a;b", "*;a;*;b"));
        assert!(!holds("a;b;c", "b;c") && !holds("a;b;c", "a;c") && !holds("[truncated];b", "*;b"));
    }
}
