//! Made-up loads, sampled as the daemon would.

use std::time::Duration;

use profd_profile::{ProfileBuilder, SourceLine, Weight};

use super::find;
use crate::{
    Change, ChangeKind, Files, Query,
    time::{self, MILLISECOND, SECOND},
};

const START: i64 = 1_700_000_000 * SECOND;
const PERIOD: i64 = 20 * MILLISECOND;

struct Random(u64);

impl Random {
    fn share(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (self.0 >> 11) as f64 / (1_u64 << 53) as f64
    }
}

/// `running` gives the process and the function on each busy core, at a time in seconds.
fn changes(
    seconds: i64,
    mut running: impl FnMut(f64, &mut Random) -> Vec<(&'static str, &'static str)>,
) -> Vec<Change> {
    let (mut builder, mut random) = (ProfileBuilder::new(), Random(1));
    let (weight, mut known) =
        (Weight { count: 1, value: PERIOD.unsigned_abs() }, std::collections::BTreeMap::new());
    for time in (0..seconds * SECOND / PERIOD).map(|tick| tick * PERIOD) {
        for (process, function) in running(time as f64 / 1e9, &mut random) {
            let (series, stack) = *known.entry((process, function)).or_insert_with(|| {
                let location = builder.location(None, 0, &[SourceLine::named(function)]);
                (builder.labels(&[("comm", process)]), builder.call(<_>::default(), location))
            });
            let sample = builder.add(series, stack, weight).unwrap();
            builder.occurrence(sample, time::wall(START + time), weight.value, &[]);
        }
    }
    let file = builder.finish(
        time::wall(START),
        Duration::from_secs(seconds.unsigned_abs()),
        weight.value,
    );
    Files([file].into()).read(&Query::default(), find).unwrap().content
}

/// A service with short requests, one that is always busy, and a job that runs each minute.
fn steady(time: f64, random: &mut Random) -> Vec<(&'static str, &'static str)> {
    let runs = [
        (("web", "serve"), random.share() < 0.1),
        (("db", "sort"), true),
        (("db", "scan"), random.share() < 0.5),
        (("cron", "rotate"), time % 60.0 < 0.8),
    ];
    runs.into_iter().filter(|it| it.1).map(|it| it.0).collect()
}

fn seconds(change: &Change) -> [f64; 2] {
    [change.time.start, change.time.end].map(|it| (it - START) as f64 / 1e9)
}

#[test]
fn a_steady_load_has_none() {
    assert_eq!(changes(2 * 3600, steady), []);
}

#[test]
fn six_ticks_in_a_row_of_an_occasional_function_are_chance() {
    let found = changes(2 * 3600, |time, random| {
        let runs = (1234.49..1234.61).contains(&time) || time % 1.5 < 0.01;
        steady(time, random).into_iter().chain(runs.then_some(("log", "flush"))).collect()
    });
    assert_eq!(found, []);
}

#[test]
fn a_spike_of_300_ms_in_an_hour_is_found_with_its_exact_time() {
    for (process, function) in [("web", "compact"), ("db", "compact"), ("web", "serve")] {
        let found = changes(3600, |time, random| {
            let spike = (1234.49..1234.79).contains(&time).then_some((process, function));
            steady(time, random).into_iter().chain(spike).collect()
        });
        let [spike] = &found[..] else { panic!("{found:?}") };
        let ([start, end], margin) =
            (seconds(spike), if function == "compact" { 1e-6 } else { 0.2 });
        assert!((start - 1234.5).abs() < margin && (end - 1234.781).abs() < margin, "{spike:?}");
        assert!(
            spike.kind == ChangeKind::Spike
                && spike.process == process
                && spike.after - spike.before > 0.7,
            "{spike:?}"
        );
    }
}

#[test]
fn a_step_and_a_long_spike_are_one_row_each_and_a_slope_is_none() {
    let found = changes(1800, |time, random| {
        let more = [
            (("web", "parse"), time >= 700.0 && random.share() < 0.3),
            (("make", "cc"), (300.0..400.0).contains(&time)),
            (("cache", "evict"), random.share() < time / 1800.0),
        ];
        steady(time, random)
            .into_iter()
            .chain(more.into_iter().filter(|it| it.1).map(|it| it.0))
            .collect()
    });
    let [spike, step] = &found[..] else { panic!("{found:#?}") };
    assert!(
        spike.kind == ChangeKind::Spike && (seconds(spike)[1] - 400.0).abs() < 1.0,
        "{spike:?}"
    );
    assert!(
        step.kind == ChangeKind::Step
            && (seconds(step)[0] - 700.0).abs() < 3.0
            && (step.after - 0.4).abs() < 0.1,
        "{step:?}"
    );
}
