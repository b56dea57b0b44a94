use std::time::{Duration, UNIX_EPOCH};

use profd_profile::{Measure, Profile, ProfileBuilder, ProfileType, STATE, SampleType, SourceLine};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::generate::{PERIOD, contents, seeded};

/// A state, a function, a count and nanoseconds.
type Row = (&'static str, &'static str, u64, u64);

fn build<'a>(profile_type: ProfileType, rows: impl IntoIterator<Item = &'a Row>) -> Profile {
    let mut builder = ProfileBuilder::of(profile_type);
    for &(state, name, count, nanoseconds) in rows {
        let stack = [builder.location(None, 0, &[SourceLine::named(name)])];
        let sample_type = if state.is_empty() { SampleType::Cpu } else { SampleType::OffCpu };
        let labels = builder.series(sample_type, &[(STATE, state)]);
        builder.sample(labels, &stack, count, nanoseconds);
    }
    builder.finish(UNIX_EPOCH + Duration::from_secs(1), Duration::from_secs(10), PERIOD)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn saved_wall_time_splits_into_the_profiles_of_its_parts(
        rows in vec((select(&["", "blocked", "runnable"][..]), select(&["a", "b"][..]), 0..3_u64, 1..1_u64 << 40), 0..9),
    ) {
        let saved = build(ProfileType::Wall, &rows).without_labels(&[STATE.to_owned()]).to_pprof();
        for wanted in ProfileType::all().filter(|it| it.is_time()) {
            let is_wanted = |row: &&Row| wanted == ProfileType::Wall || wanted.has_waits() != row.0.is_empty();
            let expected = build(wanted, rows.iter().filter(is_wanted));
            let part = Profile::from_pprof(&saved).unwrap().into_type(wanted).unwrap();
            let part = Profile::from_pprof(&part.to_pprof()).unwrap();
            prop_assert_eq!((part.measure(), part.period()), (&Measure::Of(wanted), expected.period()));
            prop_assert_eq!(contents(&part), contents(&expected));
        }
    }
}

#[test]
fn a_heap_that_has_grown_is_no_noise_though_it_is_one_sample() {
    let [before, after] = [20 << 20, 120 << 20].map(|bytes| {
        let mut builder = ProfileBuilder::of(ProfileType::Only(SampleType::Heap));
        let stack = [builder.location(None, 0, &[SourceLine::named("leak")])];
        let labels = builder.series(SampleType::Heap, &[]);
        builder.sample(labels, &stack, 1, bytes);
        builder.finish(UNIX_EPOCH, Duration::from_secs(1), PERIOD)
    });
    assert!(crate::diff::compare(&before, &after, None).unwrap().whole().is_beyond_noise);
}

#[test]
fn the_wall_time_of_other_tools_is_not_split() {
    let theirs = Profile::from_folded("a 5").unwrap().into_type(ProfileType::Wall).unwrap();
    let theirs = Profile::from_pprof(&theirs.to_pprof()).unwrap();
    assert!(matches!(theirs.measure(), Measure::Other { name, .. } if name == "wall"));
    assert!(theirs.into_type(ProfileType::CPU).is_err());
}

#[test]
fn folded_text_counts_microseconds_and_keeps_the_shortest_wait() {
    let rows = [("blocked", "long", 0, 2_499_600), ("runnable", "short", 7, 30)];
    assert_eq!(build(ProfileType::OFF_CPU, &rows).to_folded().unwrap(), "long 2500\nshort 1\n");
}

#[test]
fn firefox_gets_the_whole_length_of_a_wait_of_days() {
    let week = 7 * 86_400 * 1_000_000_000;
    let profile = build(ProfileType::Wall, &[("blocked", "a", 0, week), ("", "b", 1, PERIOD)]);
    let document: serde_json::Value = serde_json::from_slice(&profile.to_firefox("")).unwrap();
    let sum = |column: &str| -> u64 {
        let numbers = document["threads"][0]["samples"][column].as_array().unwrap();
        numbers.iter().filter_map(serde_json::Value::as_u64).sum()
    };
    assert_eq!(document["meta"]["interval"], 1.0);
    assert_eq!(sum("weight") * 1_000_000, week + PERIOD);
    assert_eq!(sum("threadCPUDelta") * 1000, PERIOD);
}
