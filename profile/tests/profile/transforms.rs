use std::time::Duration;

use profd_profile::{Measure, Naming, Profile, Selector, View};
use proptest::prelude::*;

use crate::generate::{any_profile, contents, profile, seeded};

fn sum(profiles: &[&Profile]) -> Profile {
    let mut sum = profiles[0].clone();
    for profile in &profiles[1..] {
        sum.merge(profile).unwrap();
    }
    sum
}

fn totals(profile: &Profile) -> (u64, u64) {
    (profile.total_count(), profile.total_value())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn merging_keeps_every_count_in_any_order(a in any_profile(), b in any_profile(), c in any_profile()) {
        let merged = sum(&[&a, &b, &c]);
        prop_assert_eq!(merged.total_count(), a.total_count() + b.total_count() + c.total_count());
        prop_assert_eq!(merged.total_value(), a.total_value() + b.total_value() + c.total_value());
        prop_assert_eq!(contents(&sum(&[&c, &sum(&[&b, &a])])), contents(&merged));
    }

    #[test]
    fn merging_a_packed_profile_is_merging_its_profile(mut a in any_profile(), b in any_profile()) {
        let expected = sum(&[&a, &b]);
        a.merge_packed(&profd_profile::Packed::parse(&b.pack()).unwrap()).unwrap();
        prop_assert_eq!(contents(&a), contents(&expected));
    }

    #[test]
    fn a_selector_and_its_opposite_split_a_profile(profile in any_profile()) {
        let [kept, rest] = ["pid=1", "pid!=1"]
            .map(|condition| profile.selected(&Selector::from_iter([condition.parse().unwrap()])));
        prop_assert!(kept.samples().all(|sample| sample.label("pid") == Some("1")));
        prop_assert_eq!(contents(&sum(&[&kept, &rest])), contents(&profile));
    }

    #[test]
    fn reshaping_keeps_the_totals(profile in any_profile()) {
        let keys = ["pid".to_owned(), "absent".to_owned()];
        for reshaped in [
            profile.grouped_by(&keys),
            profile.without_labels(&keys),
            profile.clone().viewed(&View { naming: Naming::Linkage, ..View::default() }),
            profile.without_frames(|frame| frame.name.contains('o')),
            profile.without_frames(|_| true),
        ] {
            prop_assert_eq!(totals(&reshaped), totals(&profile));
        }
    }
}

#[test]
fn hidden_frames_give_their_time_to_their_callers() {
    let profile = profile(&[("main;helper;work", 1), ("main;helper", 2), ("helper", 4)]);
    assert_eq!(
        profile.without_frames(|frame| frame.name == "helper").to_folded().unwrap(),
        "app;[hidden] 4\napp;main 2\napp;main;work 1\n"
    );
}

#[test]
fn labels_become_roots_and_the_process_is_not_repeated() {
    let grouped = |keys: &[&str]| {
        let keys: Vec<_> = keys.iter().map(ToString::to_string).collect();
        profile(&[("main", 1)]).grouped_by(&keys).to_folded().unwrap()
    };
    assert_eq!(grouped(&["unit"]), "[no unit];app;main 1\n");
    assert_eq!(grouped(&["comm", "unit"]), "app;[no unit];main 1\n");
}

#[test]
fn merged_profiles_count_shared_time_once() {
    let one = profile(&[("main", 1)]);
    assert_eq!(sum(&[&one, &one]).duration(), Duration::from_secs(10));
    let mixed = sum(&[&one, &Profile::from_folded("app;main 2").unwrap()]);
    assert_eq!(
        (mixed.measure(), &*mixed.to_folded().unwrap()),
        (&Measure::Samples, "app;main 3\n")
    );
}
