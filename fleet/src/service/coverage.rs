//! What the windows in a scope cover.

use std::{collections::BTreeMap, ops::Range};

use profd_profile::ProfileType;
use profd_proto::v1::{HostGaps, TimeRange};
use profd_rpc::losses::Losses;

use super::scope::Scope;
use crate::{
    store::{Error, Result, Store, Table, sql},
    time::{self, HOUR, LONGEST_WINDOW, Nanos, SECOND, SLICE, Seconds},
};

/// Time this recent may still be on its way, and is no gap yet.
const ON_ITS_WAY: Nanos = 60 * SECOND;
const MOST_HOSTS_WITH_GAPS: usize = 100;
/// Keeps the summary within one message.
const MOST_GAPS_OF_A_HOST: usize = 1000;

/// The windows of one slice, added up.
#[derive(clickhouse::Row, serde::Deserialize)]
pub(super) struct Windows {
    pub slice: Seconds,
    start: Nanos,
    end: Nanos,
    period: Nanos,
    pub samples: u64,
    pub nanoseconds: Nanos,
    lost_ticks: u64,
    lost_switches: u64,
    lost_of_either: u64,
}

impl Windows {
    pub(super) fn lost(&self, profile_type: ProfileType) -> Losses {
        Losses { ticks: self.lost_ticks, switches: self.lost_switches, either: self.lost_of_either }
            .of(profile_type)
    }
}

pub(super) struct Coverage {
    pub slices: Vec<Windows>,
    /// The time in which any host has a window.
    pub covered: Vec<Range<Nanos>>,
    /// The time in which windows are due.
    due: Range<Nanos>,
}

/// Every window has CPU time.
fn of_any_type(scope: &Scope) -> Scope {
    let mut scope = scope.clone();
    scope.profile_type = ProfileType::Cpu;
    scope
}

impl Coverage {
    pub(super) async fn read(store: &Store, scope: &Scope) -> Result<Self> {
        let sql = format!(
            "SELECT slice, min(start_ns), max(end_ns), minIf(period, period > 0), sum({}),
            sum({}), {} FROM {} FINAL WHERE {} GROUP BY slice",
            sql::of_window("samples", scope.profile_type),
            sql::of_window("nanoseconds", scope.profile_type),
            sql::losses(),
            store.name(Table::Windows),
            scope.windows()
        );
        let slices: Vec<Windows> = store.server().all(&sql).await?;
        if slices.is_empty() && scope.profile_type.has_off_cpu() && scope.arrived.is_none() {
            let (windows, any) = (store.name(Table::Windows), of_any_type(scope).windows());
            // One with the type may have arrived by now, so this looks at both in one go.
            let has_type = sql::has_type(scope.profile_type);
            let sql = format!("SELECT count(), countIf({has_type}) FROM {windows} WHERE {any}");
            if let [(1.., 0)] = store.server().all::<(u64, u64)>(&sql).await?[..] {
                return Err(Error::NotCollected);
            }
        }
        let covered = time::union(slices.iter().map(|slice| slice.start..slice.end));
        let start = scope.start.or(covered.first().map(|first| first.start)).unwrap_or(scope.end);
        let end = (scope.slices.end * SECOND).min(scope.end).min(time::now() * SECOND - ON_ITS_WAY);
        let due = if scope.arrived.is_some() { 0..0 } else { start..end };
        Ok(Self { slices, covered, due })
    }

    pub(super) fn extent(&self) -> Option<Range<Nanos>> {
        Some(self.covered.first()?.start..self.covered.last()?.end)
    }

    pub(super) fn gaps(&self) -> Vec<TimeRange> {
        time::gaps(&self.due, &self.covered)
    }

    pub(super) fn lost(&self, profile_type: ProfileType) -> Losses {
        self.slices.iter().map(|slice| slice.lost(profile_type)).sum()
    }

    /// That of the highest rate in force.
    pub(super) fn period(&self) -> Nanos {
        self.slices.iter().map(|slice| slice.period).filter(|&period| period > 0).min().unwrap_or(0)
    }

    pub(super) fn resolution(&self) -> Seconds {
        let is_coarse = |slice: &Windows| slice.end.saturating_sub(slice.start) > SLICE * SECOND;
        if self.slices.iter().any(is_coarse) { LONGEST_WINDOW } else { SLICE }
    }

    /// The time in which each host should have windows.
    fn expected(&self) -> Range<Nanos> {
        let extent = self.extent().unwrap_or_default();
        let start = self.due.start.max(extent.start);
        start..self.due.end.min(extent.end).max(start)
    }

    /// How much of the time that any host covers each one does. The present counts for all.
    pub(super) async fn by_host(
        &self,
        store: &Store,
        scope: &Scope,
    ) -> Result<BTreeMap<String, Nanos>> {
        let present = self.extent().unwrap_or_default().end.saturating_sub(self.expected().end);
        let hosts = self.expected_by_host(store, scope).await?;
        Ok(hosts.into_iter().map(|(host, time)| (host, time + present)).collect())
    }

    async fn expected_by_host(
        &self,
        store: &Store,
        scope: &Scope,
    ) -> Result<BTreeMap<String, Nanos>> {
        let Range { start, end } = self.expected();
        let clamp =
            |column| format!("least(greatest({column}, toUInt64({start})), toUInt64({end}))");
        let (from, to) = (clamp("start_ns"), clamp("end_ns"));
        let windows = format!("{} FINAL WHERE {}", store.name(Table::Windows), scope.windows());
        let sql = format!("SELECT host, toUInt64(sum({to} - {from})) FROM {windows} GROUP BY host");
        Ok(BTreeMap::from_iter(store.server().all::<(String, Nanos)>(&sql).await?))
    }

    /// How many hosts there are, and the gaps of those that lack most of what the others have.
    pub(super) async fn hosts(&self, store: &Store, scope: &Scope) -> Result<(u32, Vec<HostGaps>)> {
        let due = self.expected();
        let (start, end) = (due.start, due.end);
        let windows = format!("{} FINAL WHERE {}", store.name(Table::Windows), scope.windows());
        let mut hosts = self.expected_by_host(store, scope).await?;
        let count = hosts.len().try_into().unwrap_or(u32::MAX);

        // One that was there just before is missed, even if it has no window at all. So is one
        // whose windows lack the type.
        let mut earlier = of_any_type(scope);
        let until =
            if scope.profile_type.has_off_cpu() { scope.slices.end } else { scope.slices.start };
        earlier.slices = scope.slices.start.saturating_sub(HOUR)..until;
        let sql = format!(
            "SELECT DISTINCT host FROM {} WHERE {}",
            store.name(Table::Windows),
            earlier.windows()
        );
        for host in store.server().all::<String>(&sql).await? {
            hosts.entry(host).or_default();
        }

        let overlap = |it: &Range<Nanos>| it.end.min(end).saturating_sub(it.start.max(start));
        let whole: Nanos = self.covered.iter().map(overlap).sum();
        let mut hosts: Vec<_> = hosts.into_iter().filter(|it| it.1 + SECOND < whole).collect();
        hosts.sort_unstable_by(|one, other| (one.1, &one.0).cmp(&(other.1, &other.0)));
        let names: Vec<_> = hosts.into_iter().take(MOST_HOSTS_WITH_GAPS).map(|it| it.0).collect();
        if names.is_empty() {
            return Ok((count, Vec::new()));
        }
        let mut times: BTreeMap<_, Vec<Range<Nanos>>> =
            names.iter().map(|name| (name.clone(), Vec::new())).collect();
        let take = |(host, start, end): (String, Nanos, Nanos)| {
            let ranges = times.entry(host).or_default();
            match ranges.last_mut().filter(|last| last.end == start) {
                Some(last) => last.end = end,
                None => ranges.push(start..end),
            }
            Ok(())
        };
        let is_listed = sql::has_text("host", &names);
        let sql = format!(
            "SELECT host, start_ns, end_ns FROM {windows} AND {is_listed} ORDER BY start_ns"
        );
        store.server().each(&sql, take).await?;
        let of_host = |(host, ranges)| {
            let gaps = time::gaps(&due, &time::union(ranges));
            HostGaps { host, gaps: gaps.into_iter().take(MOST_GAPS_OF_A_HOST).collect() }
        };
        Ok((count, times.into_iter().map(of_host).collect()))
    }
}
