//! A profile as it arrives, and what its reader should know about it.

use profd_profile::{Criteria, Profile};
use profd_proto::v1::{MissingFrames, ProfileSummary};
use profd_rpc::server::request;
use serde_json::{Map, Value, json};

use super::{Absent, duration, ends, gaps_to_json, show_gaps, timestamp};
use crate::{
    console::{self, percent, some_of},
    losses, selection, time,
};

const TOLERATED_PERCENT: f64 = 1.0;
/// What pprof can hold: 292 years, which the sleeping threads of a fleet can reach.
pub(crate) const MOST_NANOSECONDS: u64 = i64::MAX.cast_unsigned();
pub(crate) const TOO_MUCH_TIME: &str = "the threads' time adds up to more than can be counted, so the figures are wrong; ask for a shorter range, or fewer processes";

#[derive(Clone)]
pub(crate) struct Answer {
    pub(crate) profile: Profile,
    pub(crate) summary: ProfileSummary,
}

impl From<profd_rpc::client::Answer> for Answer {
    fn from(profd_rpc::client::Answer { profile, summary }: profd_rpc::client::Answer) -> Self {
        Self { profile, summary }
    }
}

impl Answer {
    pub(crate) fn absent(&self) -> Absent {
        Absent::from(&self.summary)
    }

    /// Says on stderr what is missing from the profile.
    pub(crate) fn warn(&self, criteria: &Criteria) {
        self.absent().warn_of_failures();
        flaws(&self.summary).iter().for_each(console::warn);
        self.summary.missing_frames.iter().map(describe_missing).for_each(console::warn);
        if self.profile.total_value() >= MOST_NANOSECONDS {
            console::warn(TOO_MUCH_TIME);
        }
        if self.profile.samples().len() == 0 && self.summary.range.is_some() {
            console::warn(selection::explain_emptiness(criteria));
        }
    }

    /// The time that it really spans, and how finely the history is cut there.
    pub(crate) fn describe_range(&self) -> Option<String> {
        let (start, end) = ends(self.summary.range.as_ref()?)?;
        let windows = duration(self.summary.resolution)
            .map(|it| format!(", in windows of {}", time::show_duration(it)));
        let hosts = (self.summary.hosts > 1).then(|| format!(", of {} hosts", self.summary.hosts));
        let details: String = windows.into_iter().chain(hosts).collect();
        Some(time::show_range(start, end) + &details)
    }

    pub(crate) fn to_json(&self) -> Map<String, Value> {
        let ProfileSummary { range, lost_samples, pending_binaries, gaps, resolution, .. } =
            &self.summary;
        let end = range.and_then(|range| timestamp(range.end));
        let [failed_hosts, host_gaps] = self.absent().to_json();
        let missing_frames = self.summary.missing_frames.iter().map(|it| {
            let MissingFrames { runtime, reason, programs, hosts } = it;
            json!({ "runtime": runtime, "reason": reason, "programs": programs, "hosts": hosts })
        });
        Map::from_iter(
            [
                ("hosts", json!(self.summary.hosts.max(1))),
                failed_hosts,
                host_gaps,
                ("end_time", json!(end.map(|end| end.to_string()))),
                ("resolution_seconds", json!(duration(*resolution).map(|it| it.as_secs_f64()))),
                ("gaps", gaps_to_json(gaps)),
                ("lost_samples", json!(lost_samples)),
                ("lost_switches", json!(self.summary.lost_switches)),
                ("pending_binaries", json!(pending_binaries)),
                ("missing_frames", missing_frames.collect()),
            ]
            .map(|(key, value)| (key.to_owned(), value)),
        )
    }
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
pub(crate) fn flaws(summary: &ProfileSummary) -> Vec<String> {
    let ProfileSummary { samples, truncated_samples: truncated, .. } = *summary;
    let profile_type = request::profile_type(summary.profile_type).unwrap_or_default();
    let mut flaws = Vec::from_iter(losses::of_profile(summary.into(), profile_type, samples));
    let share = percent(truncated, samples);
    if share > TOLERATED_PERCENT {
        flaws.push(format!(
            "{share:.1}% of the stacks are truncated ({truncated} of {samples}); `profctl status` shows a daemon's reasons"
        ));
    }
    if !summary.pending_binaries.is_empty() {
        let binaries = some_of(&summary.pending_binaries);
        flaws.push(format!(
            "names are missing while these are still being indexed: {binaries}; try again shortly"
        ));
    }
    flaws.extend(show_gaps(&summary.gaps, profile_type));
    flaws.extend(Absent::from(summary).describe_gaps(profile_type));
    flaws
}
