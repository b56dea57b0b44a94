//! What the windows in a scope cover.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use profd_profile::ProfileType;
use profd_query::{
    ErrorKind, HostGaps, Losses, Window, Windows,
    time::{self, COMPACTED_WINDOW, Interval, WINDOW},
};

use super::scope::Scope;
use crate::{
    store::{Result, Store, Table, sql},
    time::{HOUR, Nanos, SECOND, SLICE, Seconds, signed, unsigned},
};

/// Time this recent may still be on its way, and is no gap yet.
const ON_ITS_WAY: time::Nanos = 60 * time::SECOND;
const MOST_HOSTS_WITH_GAPS: usize = 100;
/// Keeps the summary within one message.
const MOST_GAPS_OF_A_HOST: usize = 1000;

/// The windows of one slice, added up.
#[derive(clickhouse::Row, serde::Deserialize)]
pub(super) struct SliceSum {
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

pub(super) struct Slices {
    pub sums: Vec<SliceSum>,
    /// The time in which any host has a window.
    pub windows: Windows,
    /// The time in which each host should have windows.
    expected: Interval,
}

/// Every window has CPU time.
fn of_any_type(scope: &Scope) -> Scope {
    let mut scope = scope.clone();
    scope.profile_type = ProfileType::CPU;
    scope
}

impl Slices {
    pub(super) async fn read(store: &Store, scope: &Scope) -> Result<Self> {
        let sql = format!(
            "SELECT slice, min(start_ns), max(end_ns), minIf(period, period > 0), sum({}),
            sum({}), {} FROM {} FINAL WHERE {} GROUP BY slice ORDER BY min(start_ns)",
            sql::of_window("samples", scope.profile_type),
            sql::of_window("nanoseconds", scope.profile_type),
            sql::losses(),
            store.name(Table::Windows),
            scope.windows()
        );
        let sums: Vec<SliceSum> = store.server().all(&sql).await?;
        if sums.is_empty() && scope.profile_type != ProfileType::CPU && scope.arrived.is_none() {
            let (windows, any) = (store.name(Table::Windows), of_any_type(scope).windows());
            // One with the type may have arrived by now, so this looks at both in one go.
            let has_type = sql::has_type(scope.profile_type);
            let sql = format!("SELECT count(), countIf({has_type}) FROM {windows} WHERE {any}");
            if let [(1.., 0)] = store.server().all::<(u64, u64)>(&sql).await?[..] {
                return Err(ErrorKind::Precondition
                    .because(scope.profile_type.not_collected())
                    .into());
            }
        }
        let mut covered_until = 0;
        let window = |sum: &SliceSum| {
            // Time that a compacted window holds too counts once.
            let start = sum.start.max(covered_until).min(sum.end);
            covered_until = sum.end.max(covered_until);
            let (ticks, switches, either) = (sum.lost_ticks, sum.lost_switches, sum.lost_of_either);
            let lost = Losses { ticks, switches, either }.of(scope.profile_type);
            Window { time: signed(start)..signed(sum.end), period: sum.period, lost }
        };
        let selected = sums.iter().map(window).collect();
        let is_compacted = |sum: &SliceSum| sum.end.saturating_sub(sum.start) > SLICE * SECOND;
        let due_until = match scope.arrived {
            Some(_) => 0,
            None => signed(scope.slices.end * SECOND).min(scope.range.now - ON_ITS_WAY),
        };
        let windows = Windows {
            is_exact: false,
            selected,
            not_missing: std::iter::once(due_until..time::Nanos::MAX).collect(),
            resolution: if sums.iter().any(is_compacted) { COMPACTED_WINDOW } else { WINDOW },
        };
        let extent = windows.range().unwrap_or_default();
        let start = scope.range.start.unwrap_or(0).max(extent.start);
        let expected = start..due_until.min(scope.range.until()).min(extent.end).max(start);
        Ok(Self { sums, windows, expected })
    }

    /// How much of the time that any host covers each one does. The present counts for all.
    pub(super) async fn by_host(
        &self,
        store: &Store,
        scope: &Scope,
    ) -> Result<BTreeMap<String, Duration>> {
        let present =
            time::length(&(self.expected.end..self.windows.range().map_or(0, |it| it.end)));
        let hosts = self.expected_by_host(store, scope).await?.into_iter();
        Ok(hosts.map(|(host, time)| (host, Duration::from_nanos(time) + present)).collect())
    }

    async fn expected_by_host(
        &self,
        store: &Store,
        scope: &Scope,
    ) -> Result<BTreeMap<String, Nanos>> {
        let Range { start, end } = self.expected;
        let clamp =
            |column| format!("least(greatest({column}, toUInt64({start})), toUInt64({end}))");
        let (from, to) = (clamp("start_ns"), clamp("end_ns"));
        let windows = format!("{} FINAL WHERE {}", store.name(Table::Windows), scope.windows());
        let sql = format!("SELECT host, toUInt64(sum({to} - {from})) FROM {windows} GROUP BY host");
        Ok(BTreeMap::from_iter(store.server().all::<(String, Nanos)>(&sql).await?))
    }

    /// How many hosts there are, and the gaps of those that lack most of what the others have.
    pub(super) async fn hosts(&self, store: &Store, scope: &Scope) -> Result<(u32, Vec<HostGaps>)> {
        let windows = format!("{} FINAL WHERE {}", store.name(Table::Windows), scope.windows());
        let mut hosts = self.expected_by_host(store, scope).await?;
        let count = hosts.len().try_into().unwrap_or(u32::MAX);

        // One that was there just before is missed, even if it has no window at all. So is one
        // whose windows lack the type.
        let mut earlier = of_any_type(scope);
        let until = if scope.profile_type == ProfileType::CPU {
            scope.slices.start
        } else {
            scope.slices.end
        };
        earlier.slices = scope.slices.start.saturating_sub(HOUR)..until;
        let sql = format!(
            "SELECT DISTINCT host FROM {} WHERE {}",
            store.name(Table::Windows),
            earlier.windows()
        );
        for host in store.server().all::<String>(&sql).await? {
            hosts.entry(host).or_default();
        }

        let overlap = |it: &Window| time::length(&time::overlap(&it.time, &self.expected));
        let whole = unsigned(time::nanos(self.windows.selected.iter().map(overlap).sum()));
        let mut hosts: Vec<_> = hosts.into_iter().filter(|it| it.1 + SECOND < whole).collect();
        hosts.sort_unstable_by(|one, other| (one.1, &one.0).cmp(&(other.1, &other.0)));
        let names: Vec<_> = hosts.into_iter().take(MOST_HOSTS_WITH_GAPS).map(|it| it.0).collect();
        if names.is_empty() {
            return Ok((count, Vec::new()));
        }
        let mut times: BTreeMap<_, Vec<Interval>> =
            names.iter().map(|name| (name.clone(), Vec::new())).collect();
        let take = |(host, start, end): (String, Nanos, Nanos)| {
            let (ranges, start, end) = (times.entry(host).or_default(), signed(start), signed(end));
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
            let gaps = time::gaps(&self.expected, ranges);
            HostGaps { host, gaps: gaps.into_iter().take(MOST_GAPS_OF_A_HOST).collect() }
        };
        Ok((count, times.into_iter().map(of_host).collect()))
    }
}
