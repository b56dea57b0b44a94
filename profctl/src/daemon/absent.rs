//! The hosts that are missing from a result, wholly or for a time.

use anyhow::{Result, bail};
use profd_profile::ProfileType;
use profd_query::{HostFailure, HostGaps, Summary};
use serde_json::{Value, json};

use super::{gaps_to_json, show_gaps};
use crate::console::{self, PartialResult, some_of};

/// Past this, gaps would drown the other warnings. JSON has them all.
const MOST_HOSTS_WITH_GAPS: usize = 10;

#[derive(Default)]
pub(crate) struct Absent {
    pub(crate) failed: Vec<HostFailure>,
    pub(crate) gaps: Vec<HostGaps>,
}

impl Absent {
    pub(crate) fn from(Summary { coverage, .. }: &Summary) -> Self {
        Self { failed: coverage.failed_hosts.clone(), gaps: coverage.host_gaps.clone() }
    }

    /// Names each failed host, with the cause.
    pub(crate) fn warn_of_failures(&self) {
        for HostFailure { host, reason } in &self.failed {
            console::warn(format_args!("{host} is missing: {reason}"));
        }
    }

    pub(crate) fn describe_failures(&self) -> Option<String> {
        let names = some_of(self.failed.iter().map(|failure| &failure.host));
        match self.failed.len() {
            0 => None,
            1 => Some(format!("1 host did not answer: {names}")),
            many => Some(format!("{many} hosts did not answer: {names}")),
        }
    }

    pub(crate) fn describe_gaps(&self, profile_type: ProfileType) -> Vec<String> {
        let describe =
            |it: &HostGaps| Some(format!("{}: {}", it.host, show_gaps(&it.gaps, profile_type)?));
        let (shown, others) = self.gaps.split_at(self.gaps.len().min(MOST_HOSTS_WITH_GAPS));
        let others = (!others.is_empty()).then(|| format!("{} more hosts have gaps", others.len()));
        shown.iter().filter_map(describe).chain(others).collect()
    }

    /// The exit status, for after the output.
    pub(crate) fn check(&self) -> Result<()> {
        match self.describe_failures() {
            Some(failures) => bail!(PartialResult(format!("the result is partial; {failures}"))),
            None => Ok(()),
        }
    }

    pub(crate) fn to_json(&self) -> [(&'static str, Value); 2] {
        let failed = self.failed.iter().map(|it| json!({ "host": it.host, "reason": it.reason }));
        let gaps =
            self.gaps.iter().map(|it| json!({ "host": it.host, "gaps": gaps_to_json(&it.gaps) }));
        [("failed_hosts", failed.collect()), ("host_gaps", gaps.collect())]
    }
}
