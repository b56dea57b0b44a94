//! The times that history lacks, and how much of that is tolerated.

use anyhow::{Result, bail};
use jiff::Timestamp;
use profd_profile::ProfileType;
use profd_query::{
    HostGaps,
    time::{Interval, covered},
};
use serde_json::{Value, json};

use super::{Absent, ends};
use crate::{
    console::{self, PartialResult, some_of},
    time::{self, Range, nanos},
};

#[derive(clap::Args)]
pub(crate) struct MinCoverage {
    /// Exit with 3, after the output, if history covers less than this share of the range
    #[arg(long, value_name = "PCT", value_parser = parse_share)]
    min_coverage: Option<f64>,
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    console::parse_percent(text).ok().filter(|&it| it <= 100.0).ok_or("expected 0 to 100")
}

impl MinCoverage {
    /// Each host has to have answered, and to cover enough by itself.
    pub(crate) fn check(&self, range: Range, gaps: &[Interval], absent: &Absent) -> Result<()> {
        absent.check()?;
        self.check_one(range, gaps, "history")?;
        let check =
            |it: &HostGaps| self.check_one(range, &it.gaps, &format!("the history of {}", it.host));
        absent.gaps.iter().try_for_each(check)
    }

    fn check_one(&self, range: Range, gaps: &[Interval], history: &str) -> Result<()> {
        let end = range.end.unwrap_or(Timestamp::MAX).min(Timestamp::now());
        let asked = nanos(range.start)..nanos(end);
        let whole = covered(&asked, &[]);
        let missing = whole.saturating_sub(covered(&asked, gaps));
        let share =
            if whole.is_zero() { 100.0 } else { 100.0 * (1.0 - missing.div_duration_f64(whole)) };
        if let Some(least) = self.min_coverage.filter(|&least| share < least) {
            let range = time::show_range(range.start, end);
            bail!(PartialResult(format!(
                "{history} covers {share:.1}% of {range}, and --min-coverage is {least}%"
            )));
        }
        Ok(())
    }
}

pub(crate) fn show_gaps(gaps: &[Interval], profile_type: ProfileType) -> Option<String> {
    let shown =
        gaps.iter().map(ends).map(|(start, end)| format!("from {}", time::show_range(start, end)));
    let hint = "; it has off-CPU time only from while `off_cpu = true` was set in profd.toml";
    let hint = if profile_type.has_waits() { hint } else { "" };
    (!gaps.is_empty()).then(|| format!("there is a gap in the history {}{hint}", some_of(shown)))
}

pub(crate) fn gaps_to_json(gaps: &[Interval]) -> Value {
    let gaps = gaps.iter().map(ends);
    gaps.map(|(start, end)| json!({ "start": start.to_string(), "end": end.to_string() })).collect()
}
