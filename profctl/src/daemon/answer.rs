//! What the reader of an answer should know about it.

use profd_profile::{Criteria, Overview, StackFilter};
use profd_query::{Coverage, MissingFrames, Summary};
use serde_json::{Map, Value, json};

use super::{Absent, ends, gaps_to_json, show_gaps};
use crate::{
    console::{self, percent, some_of},
    losses, selection, time,
};

const TOLERATED_PERCENT: f64 = 1.0;
/// What pprof can hold: 292 years, which the sleeping threads of a fleet can reach.
pub(crate) const MOST_NANOSECONDS: u64 = i64::MAX.cast_unsigned();
pub(crate) const TOO_MUCH_TIME: &str = "the threads' time adds up to more than can be counted, so the figures are wrong; ask for a shorter range, or fewer processes";

/// Says on stderr what is missing from a profile.
pub(crate) fn warn(
    summary: &Summary,
    overview: &Overview,
    criteria: &Criteria,
    stacks: &StackFilter,
) {
    Absent::from(summary).warn_of_failures();
    flaws(summary).iter().for_each(console::warn);
    summary.missing_frames.iter().map(describe_missing).for_each(console::warn);
    if overview.total.value >= MOST_NANOSECONDS {
        console::warn(TOO_MUCH_TIME);
    }
    if overview.is_empty() && summary.coverage.range.is_some() {
        console::warn(selection::explain_no_stacks(criteria, stacks));
    }
}

/// Like [`warn`], of nothing but frames and names.
pub(crate) fn warn_of_missing_names(summary: &Summary) {
    let missing = summary.missing_frames.iter().map(describe_missing);
    missing.chain(describe_pending(summary)).for_each(console::warn);
}

fn describe_pending(Summary { pending_binaries: binaries, .. }: &Summary) -> Option<String> {
    (!binaries.is_empty()).then(|| {
        format!(
            "names are missing while these are still being indexed: {}; try again shortly",
            some_of(binaries)
        )
    })
}

/// The time that it really spans, and how finely the history is cut there.
pub(crate) fn describe_range(coverage: &Coverage) -> Option<String> {
    let (start, end) = ends(coverage.range.as_ref()?);
    let windows = coverage
        .resolution
        .filter(|_| !coverage.is_exact)
        .map(|it| format!(", in windows of {}", time::show_duration(it)));
    let hosts = (coverage.hosts > 1).then(|| format!(", of {} hosts", coverage.hosts));
    let details: String = windows.into_iter().chain(hosts).collect();
    Some(time::show_range(start, end) + &details)
}

pub(crate) fn to_json(summary: &Summary) -> Map<String, Value> {
    let Coverage { range, lost, gaps, resolution, hosts, .. } = &summary.coverage;
    let [failed_hosts, host_gaps] = Absent::from(summary).to_json();
    let missing_frames = summary.missing_frames.iter().map(|it| {
        let MissingFrames { runtime, reason, programs, hosts } = it;
        json!({ "runtime": runtime, "reason": reason, "programs": programs, "hosts": hosts })
    });
    Map::from_iter(
        [
            ("hosts", json!(hosts.max(&1))),
            failed_hosts,
            host_gaps,
            ("end_time", json!(range.as_ref().map(|range| ends(range).1.to_string()))),
            ("resolution_seconds", json!(resolution.map(|it| it.as_secs_f64()))),
            ("gaps", gaps_to_json(gaps)),
            ("lost_samples", json!(lost.total())),
            ("lost_switches", json!(lost.known_switches())),
            ("pending_binaries", json!(summary.pending_binaries)),
            ("missing_frames", missing_frames.collect()),
        ]
        .map(|(key, value)| (key.to_owned(), value)),
    )
}

fn describe_missing(MissingFrames { runtime, reason, programs, hosts }: &MissingFrames) -> String {
    // The lists are only examples, so how many more there are is not known.
    let examples = |all: &[String]| match all.split_at_checked(3) {
        Some((first, [_, ..])) => format!("{} and others", first.join(", ")),
        _ => all.join(", "),
    };
    let hosts = if hosts.is_empty() { String::new() } else { format!(" on {}", examples(hosts)) };
    format!("{runtime} in {}{hosts}: {reason}", examples(programs))
}

/// What a profile with this summary lacks, worst first.
pub(crate) fn flaws(summary: &Summary) -> Vec<String> {
    let Summary { samples, truncated_samples: truncated, profile_type, .. } = *summary;
    let mut flaws =
        Vec::from_iter(losses::of_profile(summary.coverage.lost, profile_type, samples));
    let share = percent(truncated, samples);
    if share > TOLERATED_PERCENT {
        flaws.push(format!(
            "{share:.1}% of the stacks are truncated ({truncated} of {samples}); `profctl status` shows a daemon's reasons"
        ));
    }
    flaws.extend(describe_pending(summary));
    flaws.extend(show_gaps(&summary.coverage.gaps, profile_type));
    flaws.extend(Absent::from(summary).describe_gaps(profile_type));
    flaws
}
