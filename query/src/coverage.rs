//! How much of a range of time has history.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    losses::Losses,
    time::{self, Interval},
};

/// A host covers a range if it has this share of the history that the best host has.
const LEAST_SHARE: f64 = 0.9;

/// A host that was asked, and gave no answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostFailure {
    /// As the user named it.
    pub host: String,
    /// For people to read.
    pub reason: String,
}

/// A host that lacks history which others have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostGaps {
    /// As the user named it or, from a collector, its label.
    pub host: String,
    /// In order.
    pub gaps: Vec<Interval>,
}

/// What the windows in a range cover, and what is missing from them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// The time that they really span. `None` if there are none.
    pub range: Option<Interval>,
    /// Their summed lengths. Of many hosts, that of the longest, so that CPU time over it is the
    /// fleet's busy cores.
    pub covered: Duration,
    /// The parts of the requested range for which there is no history.
    pub gaps: Vec<Interval>,
    /// The length of the coarsest windows. `None` for a recording.
    pub resolution: Option<Duration>,
    /// Whether all of them have their samples' times, so that the range is as it was asked for.
    pub is_exact: bool,
    /// The samples of any process that were dropped in this time.
    pub lost: Losses,
    /// How many hosts have windows. 0 from a daemon, which is one host.
    pub hosts: u32,
    /// Ordered by name. A collector gives them only with a profile.
    pub host_gaps: Vec<HostGaps>,
    /// Ordered by name.
    pub failed_hosts: Vec<HostFailure>,
    /// How much each host covers. Only [`ProfileSource::coverage`](crate::ProfileSource::coverage)
    /// gives it, and only for many hosts.
    pub by_host: BTreeMap<String, Duration>,
}

impl Coverage {
    /// Adds that of another host over the same time, which may itself be a collector.
    pub fn add_host(&mut self, host: &str, one: Self) {
        self.range = time::hull(self.range.take().into_iter().chain(one.range));
        self.covered = self.covered.max(one.covered);
        self.resolution = self.resolution.max(one.resolution);
        self.is_exact = one.is_exact && (self.is_exact || self.hosts == 0);
        self.lost = self.lost + one.lost;
        self.hosts = self.hosts.saturating_add(one.hosts.max(1));
        self.failed_hosts.extend(one.failed_hosts);
        let own =
            (!one.gaps.is_empty()).then(|| HostGaps { host: host.to_owned(), gaps: one.gaps });
        for gaps in one.host_gaps.into_iter().chain(own) {
            let position = self.host_gaps.partition_point(|it| it.host <= gaps.host);
            self.host_gaps.insert(position, gaps);
        }
    }
}

/// The hosts that cover both of two ranges, and then the others, each ordered by name. A host that
/// is in only one side of a comparison would read as a change.
pub fn hosts_covering_both(sides: &[Coverage; 2]) -> (Vec<&str>, Vec<&str>) {
    let names = sides.iter().flat_map(|side| side.by_host.keys());
    let times = |host| sides.each_ref().map(|it| it.by_host.get(host).copied().unwrap_or_default());
    let hosts: BTreeMap<_, _> = names.map(|host| (host.as_str(), times(host))).collect();
    let is_in_both = |times: &[Duration; 2]| !times.contains(&Duration::ZERO);
    let best = [0, 1].map(|side| {
        hosts.values().filter(|it| is_in_both(it)).map(|it| it[side]).max().unwrap_or_default()
    });
    let covers = |host: &&str| {
        let times = &hosts[host];
        is_in_both(times) && (0..2).all(|side| times[side] >= best[side].mul_f64(LEAST_SHARE))
    };
    hosts.keys().copied().partition(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_needs_nearly_the_history_of_the_best_in_both_ranges() {
        let times = [
            ("gone", [9000, 0]),
            ("joined midway", [500, 1000]),
            ("new", [0, 1000]),
            ("restarted", [1000, 950]),
            ("steady", [1000, 1000]),
        ];
        let sides = [0, 1].map(|side| Coverage {
            by_host: times
                .map(|(host, it)| (host.to_owned(), Duration::from_secs(it[side])))
                .into(),
            ..Coverage::default()
        });
        let others = vec!["gone", "joined midway", "new"];
        assert_eq!(hosts_covering_both(&sides), (vec!["restarted", "steady"], others));
    }
}
