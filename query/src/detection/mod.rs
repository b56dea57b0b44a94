//! Finds the steps and spikes in a range of time.
//!
//! Each process's timeline shows its steps and its long spikes. A short spike is found in the times of
//! the ticks, function by function, where it stands out far more.

mod steps;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::{
    bursts::{Bursts, Spike, Track},
    change::{Change, rank},
    engine,
    error::{ErrorKind, Result},
    request::Query,
    scan::Scan,
    summary::{Answer, Summary},
    time::{self, SECOND},
    timeline::{MAX_SERIES, Timeline, TimelineOptions},
};

/// Up to this length, a range with times is read in steps of a second.
const SHORT_RANGE: Duration = Duration::from_mins(30);

pub(crate) fn find(scan: &mut dyn Scan, query: &Query) -> Result<Answer<Vec<Change>>> {
    if !query.criteria.profile_type.is_time() {
        return Err(ErrorKind::Invalid.because("changes are found only in time; `profctl timeline --type resident --group-by comm` shows memory"));
    }
    let coverage = engine::coverage(scan, query)?;
    let summary =
        Summary { profile_type: query.criteria.profile_type, coverage, ..Summary::default() };
    let Some(range) = summary.coverage.range.clone() else {
        return Ok(Answer { content: Vec::new(), summary });
    };
    let options = TimelineOptions {
        step: Duration::from_secs((time::length(&range) <= SHORT_RANGE).into()),
        group_by: Some("comm".to_owned()),
        limit: MAX_SERIES,
        ..TimelineOptions::default()
    };
    let timeline = engine::timeline(scan, &query.during(&range), &options)?;

    let short_spikes = Bursts::find(scan.memory_limit(), |bursts| scan.ticks(bursts))?;
    // The exact ones come first, and so are kept where both tell of the same.
    let mut spikes = Vec::<Spike>::new();
    for spike in short_spikes.into_iter().chain(long_spikes(&timeline)) {
        if !spikes.iter().any(|kept| kept.covers(&spike)) {
            spikes.push(spike);
        }
    }
    let margin = 2 * timeline.steps.length + SECOND;
    let is_edge = |step: &Change| {
        spikes.iter().map(|it| &it.change).any(|spike| {
            let edge = if step.after > step.before { spike.time.start } else { spike.time.end };
            spike.process == step.process
                && (edge - step.time.start).abs() <= margin
                && spike.time.end - spike.time.start >= timeline.steps.length
        })
    };
    let mut changes: Vec<_> =
        steps::find(&timeline).into_iter().filter(|step| !is_edge(step)).collect();
    changes.extend(spikes.into_iter().map(|it| it.change));
    rank(&mut changes);
    Ok(Answer { content: changes, summary })
}

fn long_spikes(timeline: &Timeline) -> Vec<Spike> {
    let covered: Vec<_> =
        (0..timeline.steps.count).filter(|&it| timeline.covered[it] > 0).collect();
    let Some(whole) = time::hull(covered.iter().map(|&it| timeline.steps.time(it))) else {
        return Vec::new();
    };
    let length: f64 = timeline.covered.iter().map(|&it| it as f64).sum();
    let of_process = |(process, values): &(String, Vec<u64>)| {
        let mut track = Track::new(values.iter().map(|&it| it as f64).sum(), length);
        for &step in &covered {
            track.add(timeline.steps.time(step), values[step]);
        }
        track.spikes(process, &whole, timeline.steps.length)
    };
    timeline.series.iter().flat_map(of_process).collect()
}
