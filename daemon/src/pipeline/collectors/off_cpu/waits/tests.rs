use profd_profile::SampleType;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::{labels::Image, sampler::TaskName};

const ID: WaitId = WaitId { thread: 1, began: Timestamp(100) };

pub(super) fn waiter() -> Waiter {
    let (image, name, state) = (Image::new(1), TaskName::default(), State::Blocked);
    let task = Task {
        sample_type: SampleType::OffCpu,
        image,
        tid: 1,
        process_name: name,
        thread_name: name,
        cgroup: None,
        state,
        ns_per_sample: None,
        waker: None,
        longest_wait: None,
        app_labels: <_>::default(),
    };
    Waiter { task, trees: Vec::new(), frames: vec![Frame::Marker(Marker::Kernel)] }
}

fn report(waits: &mut Waits, woken: u64, until: u64, is_over: bool) -> Vec<Interval> {
    let woken = (woken <= until).then_some(Timestamp(woken));
    let progress = Progress {
        throttled: Duration::ZERO,
        waker: None,
        id: ID,
        woken,
        weighting: Weighting::Once,
        began_with_a_switch: true,
        is_over,
        totals: None,
    };
    let mut counted = Vec::new();
    waits.advance(&progress, (Timestamp(0), Timestamp(until)), |_, it| counted.push(it.clone()));
    counted
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn each_moment_counts_once_whenever_censuses_and_the_stack_come(
        (blocked, runnable) in (0..50_u64, 1..50_u64),
        censuses in vec(0..100_u64, 0..6),
        stack_comes_at in 0..8_usize,
    ) {
        let (woken, end) = (100 + blocked, 100 + blocked + runnable);
        let censuses = censuses.iter().map(|part| (100 + (end - 100) * part / 100, false));
        let reports: Vec<_> = censuses.chain([(end, true), (end + 1, false)]).collect();
        let (early, late) = reports.split_at(stack_comes_at.min(reports.len()));

        let (mut waits, mut counted) = (Waits::default(), Vec::new());
        prop_assert!(waits.open(ID, ID.began));
        for &(until, is_over) in early {
            prop_assert!(report(&mut waits, woken, until, is_over).is_empty());
        }
        waits.set_stack(ID, waiter(), |_, it| counted.push(it.clone()));
        for &(until, is_over) in late {
            counted.extend(report(&mut waits, woken, until, is_over));
            prop_assert!(!waits.open(ID, Timestamp(until)));
        }

        let time_in = |state| -> u64 {
            let intervals = counted.iter().filter(|it| it.state == state);
            intervals.map(|it| it.time.end.0 - it.time.start.0).sum()
        };
        prop_assert_eq!([State::Blocked, State::Runnable].map(time_in), [blocked, runnable]);
        prop_assert_eq!(counted.iter().filter(|it| matches!(it.amount, Amount::Whole { is_switch: true, .. } | Amount::Open { is_switch: true, .. })).count(), 1);
        prop_assert_eq!((waits.len(), waits.frames), (0, 0));
    }
}

#[test]
fn a_wait_whose_end_was_lost_is_forgotten() {
    let mut waits = Waits::default();
    waits.open(ID, ID.began);
    waits.set_stack(ID, waiter(), |_, _| {});
    assert_eq!(report(&mut waits, u64::MAX, 200, false).len(), 1);
    waits.forget_silent(Timestamp(200));
    assert_eq!(waits.len(), 1);
    waits.forget_silent(Timestamp(201));
    assert_eq!((waits.len(), waits.frames), (0, 0));
}
