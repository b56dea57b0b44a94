//! The answers, made from any [`Scan`].

use profd_profile::{Span, Weight};

use crate::{
    coverage::Coverage,
    error::Result,
    labels::{LabelKey, Labels, LabelsOptions, Ranking},
    request::{LabelFilter, Query, TimeRange},
    scan::{Scan, Stacks, Windows},
    summary::{Answer, Summary},
    time::{self, Interval, MILLISECOND},
    timeline::{StepTotals, Steps, Timeline, TimelineOptions},
};

/// The samples as one profile.
pub fn profile(scan: &mut dyn Scan, query: &Query, labels: &LabelFilter) -> Result<Answer> {
    let Stacks { profile, samples, truncated_samples, lost, pending_binaries, missing_frames } =
        scan.stacks(labels)?;
    let (coverage, (hosts, host_gaps)) = (overall_coverage(scan, query)?, scan.hosts()?);
    let coverage = Coverage { lost: coverage.lost + lost, hosts, host_gaps, ..coverage };
    let profile_type = query.criteria.profile_type;
    let summary = Summary {
        profile_type,
        samples,
        truncated_samples,
        coverage,
        pending_binaries,
        missing_frames,
    };
    Ok(Answer { content: profile, summary })
}

/// How much of the range has history.
pub fn coverage(scan: &mut dyn Scan, query: &Query) -> Result<Coverage> {
    let by_host = scan.covered_by_host()?;
    let hosts = by_host.len().try_into().unwrap_or(u32::MAX);
    Ok(Coverage { hosts, by_host, ..overall_coverage(scan, query)? })
}

fn overall_coverage(scan: &mut dyn Scan, query: &Query) -> Result<Coverage> {
    let windows = scan.windows()?;
    Ok(Coverage {
        range: windows.range(),
        covered: windows.covered(),
        gaps: gaps(&windows, &query.range),
        resolution: Some(time::duration(windows.resolution)),
        is_exact: windows.is_exact,
        lost: windows.selected.iter().map(|window| window.lost).sum(),
        ..Coverage::default()
    })
}

/// The parts of the range, up to the present, for which there is no history.
fn gaps(windows: &Windows, range: &TimeRange) -> Vec<Interval> {
    let selected = windows.selected.iter().map(|window| window.time.clone());
    let covered = selected.chain(windows.not_missing.iter().cloned());
    let start = range.start.or(covered.clone().map(|it| it.start).min());
    time::gaps(&(start.unwrap_or(range.until())..range.until()), covered)
}

/// The names of the labels, or the values of one.
pub fn labels(scan: &mut dyn Scan, options: &LabelsOptions) -> Result<Labels> {
    let mut ranking = Ranking::new(scan.memory_limit());
    let total = scan.by_label(&options.key, &mut ranking)?;
    Ok(ranking.into_labels(options.limit, total))
}

/// The totals in each step of the range.
pub fn timeline(scan: &mut dyn Scan, query: &Query, options: &TimelineOptions) -> Result<Timeline> {
    let windows = scan.windows()?;
    let starts = windows.selected.iter().map(|window| window.time.start);
    let wanted = time::nanos(options.step);
    // A host without windows so takes the same steps as those that have times.
    let has_times = windows.is_exact || windows.selected.is_empty();
    let is_exact = has_times && wanted % windows.resolution != 0;
    let unit = if is_exact {
        (wanted - wanted % MILLISECOND).max(MILLISECOND)
    } else {
        windows.resolution
    };
    let step = if is_exact { time::duration(unit) } else { options.step };
    let steps =
        Steps::new(&query.range, &starts, unit, &TimelineOptions { step, ..options.clone() });
    let mut ranking = Ranking::new(scan.memory_limit());
    if !options.stacks.is_empty() {
        // Also without a label, since this waits for symbols.
        let all =
            scan.stacks(&LabelFilter::Only(Vec::from_iter(options.group_by.clone())))?.profile;
        if let Some(label) = &options.group_by {
            let taken = all.focused(&options.stacks);
            taken
                .samples()
                .try_for_each(|it| ranking.add(it.label(label).unwrap_or(""), it.value))?;
        }
    } else if let Some(label) = &options.group_by {
        scan.by_label(&LabelKey::ValueOf(label.clone()), &mut ranking)?;
    }
    let wanted = ranking.finish().into_iter().take(options.limit).map(|(value, _)| value);
    let mut totals = StepTotals::new(steps, is_exact, options, wanted.collect());
    scan.by_step(&mut totals)?;

    // Reading may have found some windows damaged.
    let (windows, mut timeline) = (scan.windows()?, totals.finish());
    (timeline.covered, timeline.lost_samples) = (vec![0; steps.count], vec![0; steps.count]);
    for window in &windows.selected {
        let step = steps.of(window.time.start);
        let Interval { start, end } = window.time;
        let weight = Weight { count: 0, value: end.saturating_sub(start).try_into().unwrap_or(0) };
        let whole = Span { time: start..if is_exact { end } else { start }, weight, is_exact };
        steps.spread(&whole, |step, length| {
            timeline.covered[step] = timeline.covered[step].saturating_add(length);
        });
        timeline.lost_samples[step] =
            timeline.lost_samples[step].saturating_add(window.lost.total());
        timeline.lost = timeline.lost + window.lost;
    }
    timeline.gaps = gaps(&windows, &query.range);
    Ok(timeline)
}
