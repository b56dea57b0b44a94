//! A profile as it arrives, and what its reader should know about it.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use profd_profile::{Criteria, Profile, ProfileType};
use profd_proto::v1::{HostGaps, ProfileSummary, TimeRange};
use profd_rpc::{server::request, summary::missing};
use serde_json::{Map, Value, json};

use super::Absent;
use crate::{
    console::{self, PartialResult, percent, some_of},
    selection,
    time::{self, Range},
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
        let windows =
            self.resolution().map(|it| format!(", in windows of {}", time::show_duration(it)));
        let hosts = (self.summary.hosts > 1).then(|| format!(", of {} hosts", self.summary.hosts));
        let details: String = windows.into_iter().chain(hosts).collect();
        Some(time::show_range(start, end) + &details)
    }

    fn resolution(&self) -> Option<Duration> {
        self.summary.resolution?.try_into().ok()
    }

    pub(crate) fn to_json(&self) -> Map<String, Value> {
        let ProfileSummary { range, lost_samples, pending_binaries, gaps, .. } = &self.summary;
        let end = range.and_then(|range| timestamp(range.end));
        let [failed_hosts, host_gaps] = self.absent().to_json();
        Map::from_iter(
            [
                ("hosts", json!(self.summary.hosts.max(1))),
                failed_hosts,
                host_gaps,
                ("end_time", json!(end.map(|end| end.to_string()))),
                ("resolution_seconds", json!(self.resolution().map(|it| it.as_secs_f64()))),
                ("gaps", gaps_to_json(gaps)),
                ("lost_samples", json!(lost_samples)),
                ("pending_binaries", json!(pending_binaries)),
            ]
            .map(|(key, value)| (key.to_owned(), value)),
        )
    }
}

#[derive(clap::Args)]
pub(crate) struct Coverage {
    /// Exit with 3, after the output, if history covers less than this share of the range
    #[arg(long, value_name = "PCT", value_parser = parse_share)]
    min_coverage: Option<f64>,
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    console::parse_percent(text).ok().filter(|&it| it <= 100.0).ok_or("expected 0 to 100")
}

impl Coverage {
    /// Each host has to have answered, and to cover enough by itself.
    pub(crate) fn check(&self, range: Range, gaps: &[TimeRange], absent: &Absent) -> Result<()> {
        absent.check()?;
        self.check_one(range, gaps, "history")?;
        let check =
            |it: &HostGaps| self.check_one(range, &it.gaps, &format!("the history of {}", it.host));
        absent.gaps.iter().try_for_each(check)
    }

    fn check_one(&self, range: Range, gaps: &[TimeRange], history: &str) -> Result<()> {
        let end = range.end.unwrap_or(Timestamp::MAX).min(Timestamp::now());
        let asked = length(range.start, end);
        let missing = missing(gaps, (range.start.try_into()?, end.try_into()?)).as_secs_f64();
        let share =
            if asked.is_zero() { 100.0 } else { 100.0 * (1.0 - missing / asked.as_secs_f64()) };
        if let Some(least) = self.min_coverage.filter(|&least| share < least) {
            let range = time::show_range(range.start, end);
            bail!(PartialResult(format!(
                "{history} covers {share:.1}% of {range}, and --min-coverage is {least}%"
            )));
        }
        Ok(())
    }
}

fn ends(range: &TimeRange) -> Option<(Timestamp, Timestamp)> {
    timestamp(range.start).zip(timestamp(range.end))
}

fn length(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

/// What a profile with this summary lacks, worst first.
pub(crate) fn flaws(summary: &ProfileSummary) -> Vec<String> {
    let ProfileSummary { samples, lost_samples: lost, truncated_samples: truncated, .. } = *summary;
    let mut flaws = Vec::new();
    let share = percent(lost, samples.saturating_add(lost));
    if share > TOLERATED_PERCENT {
        flaws.push(format!(
            "{lost} samples were lost to a full ring buffer or a full window, and this profile has {samples}; try a lower --frequency or a larger sample_buffer_kib"
        ));
    }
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
    let profile_type = request::profile_type(summary.profile_type).unwrap_or_default();
    flaws.extend(show_gaps(&summary.gaps, profile_type));
    flaws.extend(Absent::from(summary).describe_gaps(profile_type));
    flaws
}

pub(crate) fn show_gaps(gaps: &[TimeRange], profile_type: ProfileType) -> Option<String> {
    let shown = gaps
        .iter()
        .filter_map(ends)
        .map(|(start, end)| format!("from {}", time::show_range(start, end)));
    let hint = "; it has off-CPU time only from while `off_cpu = true` was set in profd.toml";
    let hint = if profile_type.has_off_cpu() { hint } else { "" };
    (!gaps.is_empty()).then(|| format!("there is a gap in the history {}{hint}", some_of(shown)))
}

pub(crate) fn gaps_to_json(gaps: &[TimeRange]) -> Value {
    let gaps = gaps.iter().filter_map(ends);
    gaps.map(|(start, end)| json!({ "start": start.to_string(), "end": end.to_string() })).collect()
}

pub(crate) fn timestamp(time: Option<prost_types::Timestamp>) -> Option<Timestamp> {
    time.and_then(|time| Timestamp::new(time.seconds, time.nanos).ok())
}
