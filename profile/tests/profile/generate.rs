//! Profiles to test with.

use std::{
    collections::BTreeMap,
    time::{Duration, UNIX_EPOCH},
};

use profd_profile::{Profile, ProfileBuilder, SourceLine};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

pub(crate) const PERIOD: u64 = 10_000_000;

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Ten seconds of the process `app`. Stacks are written root first, with `;` between names.
pub(crate) fn profile(stacks: &[(&str, u64)]) -> Profile {
    timed(stacks, 10, PERIOD)
}

pub(crate) fn timed(stacks: &[(&str, u64)], seconds: u64, period: u64) -> Profile {
    let mut builder = ProfileBuilder::new();
    let (binary, labels) = (builder.mapping("/bin/app", "ab"), builder.labels(&[("comm", "app")]));
    for &(stack, count) in stacks {
        let names = stack.rsplit(';');
        let stack: Vec<_> = names
            .map(|name| builder.location(Some(binary), 1, &[SourceLine::named(name)]))
            .collect();
        builder.sample(labels, &stack, count, count * period);
    }
    builder.finish(UNIX_EPOCH + Duration::from_secs(1000), Duration::from_secs(seconds), period)
}

fn name() -> impl Strategy<Value = &'static str> {
    select(
        &[
            "main",
            "work",
            "work::step",
            "worker 1",
            "# no comment",
            "<[u8; 8] as T>::f",
            "two\nlines\r",
            "\x1b]0;title\x07",
            "</title><script>&]]>",
            "日本語",
            "\u{202e}\u{ffff}\0",
        ][..],
    )
}

/// Any mix of kernel, user, interpreted, inlined and nameless frames, awkward names, labels and rates.
pub(crate) fn any_profile() -> impl Strategy<Value = Profile> {
    let location = (0..4_usize, 0..4_u64, vec((name(), 0..3_u32), 0..3));
    let sample = (name(), 0..3_u32, vec(location, 0..6), 1..50_u64, 1..4_u64);
    (vec(sample, 0..12), 1..100_u64).prop_map(|(samples, start)| {
        let mut builder = ProfileBuilder::new();
        let mappings = [
            None,
            Some(builder.mapping("/usr/lib/lib a.so", "c0ffee")),
            Some(builder.kernel_mapping("[kernel]", "")),
            Some(builder.mapping("[python]", "")),
        ];
        for (comm, pid, locations, count, periods) in samples {
            let labels = builder.labels(&[("pid", &pid.to_string()), ("comm", comm)]);
            let mut stack = Vec::new();
            for (mapping, address, lines) in locations {
                let line = |&(name, line)| SourceLine {
                    name,
                    linkage_name: "_Z1f",
                    file: "a.c",
                    line,
                    start_line: 1,
                };
                let lines: Vec<_> = lines.iter().map(line).collect();
                stack.push(builder.location(mappings[mapping], address, &lines));
            }
            builder.sample(labels, &stack, count, count * periods * PERIOD);
        }
        builder.finish(UNIX_EPOCH + Duration::from_secs(start), Duration::from_secs(10), PERIOD)
    })
}

/// Everything about the samples, in a form that does not depend on their order.
pub(crate) fn contents(profile: &Profile) -> BTreeMap<String, (u64, u64)> {
    let mut contents = BTreeMap::<_, (u64, u64)>::new();
    for sample in profile.samples() {
        let key = format!(
            "{:?} {:?}",
            sample.labels().collect::<Vec<_>>(),
            sample.frames().collect::<Vec<_>>()
        );
        let (count, value) = contents.entry(key).or_default();
        *count += sample.count;
        *value += sample.value;
    }
    contents
}
