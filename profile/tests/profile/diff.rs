use profd_profile::{Change, Diff, DiffError, Normalization, Profile, View};
use proptest::{
    prelude::*,
    test_runner::{RngAlgorithm, TestRng},
};

use crate::generate::{PERIOD, any_profile, profile, seeded, timed};

pub(crate) fn compare(
    before: &Profile,
    after: &Profile,
    normalization: Option<Normalization>,
) -> Result<Diff, DiffError> {
    let [before, after] = [before, after].map(|it| it.clone().viewed(&View::default()));
    Diff::new(before, after, normalization)
}

fn own(diff: &Diff, name: &str) -> Change {
    diff.functions(&[]).iter().find(|it| it.name == name).unwrap().own
}

#[test]
fn functions_match_across_builds() {
    for (before, after, name) in [
        ("a::f::h0123456789abcdef", "a::f::hfedcba9876543210", "a::f"),
        ("<a[1a2b3c4d5e6f7081]::T>::f", "<a[91a2b3c4d5e6f70]::T>::f", "<a::T>::f"),
        ("f.constprop.0.isra.0", "f.llvm.123456", "f"),
        ("f.cold", "f.part.1", "f"),
        ("f(int) [clone .cold]", "f(int)", "f(int)"),
        ("libz.so.1+0x1a2b", "libz.so.1+0x3c4d", "libz.so.1"),
        ("Job.run (job.py:12)", "Job.run (job.py:40)", "Job.run (job.py)"),
        ("main.partition.func1", "main.partition.func1", "main.partition.func1"),
    ] {
        let diff = compare(&profile(&[(before, 5)]), &profile(&[(after, 5)]), None).unwrap();
        assert_eq!(diff.functions(&[]).iter().map(|it| it.name).collect::<Vec<_>>(), [name]);
    }
}

#[test]
fn normalizations() {
    let before = timed(&[("main;a", 100), ("main;b", 300)], 10, PERIOD);
    let after = timed(&[("main;a", 10_000), ("main;b", 6000)], 20, PERIOD / 10);
    for (normalization, expected) in [
        (None, (0.1, 0.5)),
        (Some(Normalization::Share), (0.25, 0.625)),
        (Some(Normalization::None), (1.0, 10.0)),
    ] {
        let change = own(&compare(&before, &after, normalization).unwrap(), "a");
        assert_eq!(((change.before, change.after), change.is_beyond_noise), (expected, true));
    }
    assert!(!own(&compare(&before, &after, None).unwrap(), "b").is_beyond_noise);
}

#[test]
fn folded_text_is_compared_by_share() {
    let (folded, timed) = (Profile::from_folded("app;a 7").unwrap(), profile(&[("a", 3)]));
    let diff = compare(&folded, &timed, None).unwrap();
    assert_eq!(
        (diff.normalization(), &*diff.to_folded().unwrap()),
        (Normalization::Share, "app;a 3 3\n")
    );
    let by_time = compare(&folded, &timed, Some(Normalization::Time));
    assert!(matches!(by_time, Err(DiffError::NoDuration)));
    assert!(matches!(compare(&folded, &profile(&[]), None), Err(DiffError::NoSamples)));
}

/// Ten busy seconds of 200 functions with a long tail. The tenth does `extra` times its usual work.
fn sampled(rng: &mut TestRng, hertz: u64, extra: f64) -> Profile {
    let names: Vec<_> = (1..=200).map(|rank| format!("f{rank}")).collect();
    let mut counts = [0; 200];
    for _ in 0..10 * hertz {
        let rank = 201_f64.powf(rng.random());
        counts[(1..=200_u8).position(|it| f64::from(it) + 1.0 > rank).unwrap()] += 1;
        counts[9] += u64::from(rng.random_bool(extra * 0.018));
    }
    timed(
        &names.iter().map(String::as_str).zip(counts).collect::<Vec<_>>(),
        10,
        1_000_000_000 / hertz,
    )
}

#[test]
fn noise_is_marked_and_real_changes_are_not() {
    let mut rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut changed = |hertz, extra| {
        let diff = compare(&sampled(&mut rng, hertz, 0.0), &sampled(&mut rng, 997, extra), None);
        let diff = diff.unwrap();
        let functions = diff.functions(&[]).into_iter();
        functions
            .filter(|it| it.own.is_beyond_noise)
            .map(|it| it.name.to_owned())
            .collect::<Vec<_>>()
    };
    for hertz in [49, 997] {
        assert!((0..20).filter(|_| !changed(hertz, 0.0).is_empty()).count() <= 1);
    }
    assert_eq!(changed(997, 1.0), ["f10"]);
}

#[test]
fn the_graph_shows_what_came_and_what_went() {
    let before = profile(&[("main;gone", 200), ("main;same", 100)]);
    let after = profile(&[("main;new", 200), ("main;same", 103)]);
    let svg = compare(&before, &after, None).unwrap().to_flamegraph("");
    let frame = |name| svg.lines().find(|line| line.contains(&format!("<title>{name} ("))).unwrap();
    assert!(
        frame("gone").contains("0.200 cores to 0.000 cores, -66.67%")
            && frame("gone").contains("ff\"/>")
    );
    assert!(frame("new").contains("fill=\"#ff"));
    assert!(frame("same").contains("within noise") && frame("same").contains("#dedede"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_profile_does_not_differ_from_itself(profile in any_profile()) {
        let diff = compare(&profile, &profile, None).unwrap();
        for change in diff.functions(&["pid".to_owned()]).iter().flat_map(|it| [it.own, it.total]) {
            prop_assert!(change.delta() == 0.0 && !change.is_beyond_noise);
        }
    }

    #[test]
    fn swapping_the_sides_turns_each_change_round(a in any_profile(), b in any_profile()) {
        let (forward, backward) = (compare(&a, &b, None).unwrap(), compare(&b, &a, None).unwrap());
        let backward = backward.functions(&[]);
        for function in forward.functions(&[]) {
            let same = |it: &&profd_profile::FunctionChange<'_>| (it.name, it.is_kernel) == (function.name, function.is_kernel);
            let Change { before, after, is_beyond_noise } = backward.iter().find(same).unwrap().total;
            prop_assert_eq!(function.total, Change { before: after, after: before, is_beyond_noise });
        }
    }
}

#[test]
fn recursion_counts_once() {
    let diff = compare(&profile(&[("f;f;g;f", 100)]), &profile(&[("f;f;g", 100)]), None).unwrap();
    let f = diff.functions(&[]).into_iter().find(|it| it.name == "f").unwrap();
    assert_eq!((f.total.before, f.total.after, f.own.before, f.own.after), (0.1, 0.1, 0.1, 0.0));
}
