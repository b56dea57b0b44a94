//! Steps in a timeline: moments at which the level before differs from the level after.

use crate::{
    change::{Change, ChangeKind},
    timeline::Timeline,
};

/// Over how many of the timeline's steps each level is taken. A wider one finds smaller changes.
const WIDTHS: [usize; 3] = [3, 12, 48];
const STANDARD_ERRORS: f64 = 7.0;
/// A change is at least this many cores, and this share of the higher level.
const LEAST: (f64, f64) = (0.05, 0.2);
/// A process that changes this often does so as a habit.
const USUAL: usize = 8;

struct Found {
    at: usize,
    width: usize,
    levels: [f64; 2],
}

impl Found {
    fn size(&self) -> f64 {
        (self.levels[1] - self.levels[0]).abs()
    }
}

pub(super) fn find(timeline: &Timeline) -> Vec<Change> {
    // A sliver of a step can read as any load.
    let is_settled =
        |&step: &usize| 2 * timeline.covered[step] >= timeline.steps.length.unsigned_abs();
    let steps: Vec<_> = (0..timeline.steps.count).filter(is_settled).collect();
    let mut changes = Vec::new();
    for (process, values) in &timeline.series {
        let loads: Vec<_> =
            steps.iter().map(|&it| values[it] as f64 / timeline.covered[it] as f64).collect();
        changes.extend(in_series(&loads).into_iter().map(|Found { at, width, levels }| {
            let [first, last] = [at, at + width - 1].map(|it| timeline.steps.time(steps[it]));
            Change::new(ChangeKind::Step, first.start..last.end, levels, process)
        }));
    }
    changes
}

fn median(loads: &[f64]) -> f64 {
    let mut sorted = loads.to_vec();
    *sorted.select_nth_unstable_by(loads.len() / 2, f64::total_cmp).1
}

fn running_sums(numbers: impl Iterator<Item = f64>) -> Vec<f64> {
    let sums = numbers.scan(0.0, |sum, it| {
        *sum += it;
        Some(*sum)
    });
    [0.0].into_iter().chain(sums).collect()
}

fn in_series(loads: &[f64]) -> Vec<Found> {
    let (sums, count) = (running_sums(loads.iter().copied()), loads.len());
    let squares = running_sums(loads.windows(2).map(|it| (it[1] - it[0]).powi(2)));
    let means = |at: usize, width: usize| {
        [at - width, at].map(|it| (sums[it + width] - sums[it]) / width as f64)
    };
    let rise = |at, width| means(at, width)[1] - means(at, width)[0];
    // From the differences between neighbours, so that other levels do not count as noise. Nor does the
    // change itself, and the noise of a busy stretch is not diluted by an idle one.
    let noise = |at: usize, reach: usize| {
        let (from, to) = (at.saturating_sub(reach), (at + reach).min(count - 1));
        let sum = squares[to] - squares[from] - (squares[at + 1] - squares[at - 2]);
        (sum.max(0.0) / (2 * (to - from - 3)) as f64).sqrt()
    };
    let mut found = Vec::<Found>::new();
    for width in WIDTHS.into_iter().filter(|&width| 2 * width <= count) {
        for at in width..=count - width {
            let (levels, size) = (means(at, width), rise(at, width).abs());
            let error = noise(at, 200).max(noise(at, 4 * width)) * (2.0 / width as f64).sqrt();
            let least =
                (STANDARD_ERRORS * error).max(LEAST.0).max(LEAST.1 * levels[0].max(levels[1]));
            let mut near = (at - width).max(width)..=(at + width).min(count - width);
            let is_step = size >= least
                && found.iter().all(|it| it.at.abs_diff(at) > width)
                && near.all(|other| rise(other, width) * rise(at, width) <= size * size)
                // Neither a spike, nor a slope.
                && (median(&loads[at..at + width]) - median(&loads[at - width..at])).abs() >= 0.7 * size
                && rise(at, (width / 4).max(3)).abs() >= size / 2.0;
            found.extend(is_step.then_some(Found { at, width, levels }));
        }
    }
    found.sort_by(|one, other| other.size().total_cmp(&one.size()));
    let least = found.get(USUAL - 1).map_or(0.0, |usual| 2.0 * usual.size());
    found.retain(|it| it.size() >= least);
    found
}
