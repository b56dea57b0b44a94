//! What a profile says of itself.

use std::time::{Duration, SystemTime};

use profd_profile::{Profile, Selector};
use profd_proto::v1::{MissingFrames, ProfileSummary, TimeRange};

use crate::losses::Losses;

/// These keep a summary within one message.
const MAX_CAUSES: usize = 32;
const MAX_EXAMPLES: usize = 8;

/// The pprof comments of a profile that has `covered` of history in it.
pub fn comments(summary: &ProfileSummary, covered: Duration, selector: &Selector) -> Vec<String> {
    let ProfileSummary { samples, truncated_samples: truncated, lost_samples: lost, .. } = summary;
    let range =
        summary.range.and_then(|range| Some(format!("range: {} to {}", range.start?, range.end?)));
    let selector = (!selector.is_empty()).then(|| format!("selector: {selector}"));
    let switches = summary.lost_switches.filter(|_| *lost > 0);
    let switches = switches.map(|it| format!(", {it} of them switches")).unwrap_or_default();
    let coverage = format!(
        "coverage: {covered:.3?}; {samples} samples, {truncated} truncated, {lost} lost{switches}"
    );
    let hosts = (summary.hosts > 0).then(|| format!("hosts: {}", summary.hosts));
    let failures = summary.failed_hosts.iter().map(|it| format!("missing host: {}", it.host));
    range.into_iter().chain(selector).chain([coverage]).chain(hosts).chain(failures).collect()
}

/// What the [`comments`] of a saved profile say was lost.
pub fn saved_losses(profile: &Profile) -> Losses {
    let losses = |comment: &String| {
        let (_, counts) = comment.strip_prefix("coverage: ")?.split_once("; ")?;
        let count = |what| counts.split(", ").find_map(|it| it.strip_suffix(what)?.parse().ok());
        Some(Losses::new(count(" lost")?, count(" of them switches")))
    };
    profile.comments().iter().filter_map(losses).sum()
}

/// Keeps one entry for each cause.
pub fn add_missing_frames(all: &mut Vec<MissingFrames>, more: MissingFrames) {
    let MissingFrames { runtime, reason, programs, hosts } = more;
    let place = all.iter().position(|it| it.runtime == runtime && it.reason == reason);
    let place = place.unwrap_or(all.len());
    if place == all.len() && place < MAX_CAUSES {
        all.push(MissingFrames { runtime, reason, ..MissingFrames::default() });
    }
    let Some(entry) = all.get_mut(place) else { return };
    for (examples, new) in [(&mut entry.programs, programs), (&mut entry.hosts, hosts)] {
        examples.extend(new);
        examples.sort_unstable();
        examples.dedup();
        examples.truncate(MAX_EXAMPLES);
    }
}

/// Its start and its end, if it has both.
pub fn ends(range: &TimeRange) -> Option<(SystemTime, SystemTime)> {
    Some((range.start?.try_into().ok()?, range.end?.try_into().ok()?))
}

/// Zero if it lacks an end, or runs backwards.
pub fn length(range: &TimeRange) -> Duration {
    ends(range).and_then(|(start, end)| end.duration_since(start).ok()).unwrap_or_default()
}

/// How much of the time from `start` to `end` lies outside the gaps.
pub fn covered((start, end): (SystemTime, SystemTime), gaps: &[TimeRange]) -> Duration {
    let overlap =
        |(from, to): (SystemTime, SystemTime)| to.min(end).duration_since(from.max(start));
    let missing = gaps.iter().filter_map(ends).filter_map(|gap| overlap(gap).ok());
    missing.fold(end.duration_since(start).unwrap_or_default(), Duration::saturating_sub)
}
