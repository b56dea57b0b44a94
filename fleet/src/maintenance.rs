//! Keeps the rollups current, and deletes what is too old.

use std::{collections::BTreeMap, time::Duration};

use profd_rpc::problems::Problems;
use tokio::time::sleep;

use crate::{
    store::{LENGTHS, Result, SliceTotals, Store, Table},
    time::{self, HOUR, Seconds},
};

const PAUSE: Duration = Duration::from_secs(5);
const EXPIRY_INTERVAL: Duration = Duration::from_hours(1);
/// A daemon holds a window back for up to 30 s, for its names.
const SETTLING_TIME: Seconds = 40;
/// An insert is stamped when it begins, and shows when it ends.
const IN_FLIGHT: Seconds = 20;
/// Bounds what one statement groups.
const ROLLUPS_AT_ONCE: usize = 30;
const RETRY_EXPIRY: Duration = Duration::from_mins(1);
const NO_ROLLUPS: &str = "the rollups cannot be built";
const NOT_EXPIRED: &str = "old days cannot be deleted";

/// Neither task waits for the other, or ends with its failure.
pub(crate) async fn run(store: Store, problems: Problems) -> anyhow::Result<()> {
    let note = |failure: &str, outcome: Result<()>| match &outcome {
        Ok(()) => problems.withdraw(failure),
        Err(error) => problems.report(format!("{failure}: {error}")),
    };
    let expiring = async {
        loop {
            let outcome = store.expire().await;
            let pause = if outcome.is_ok() { EXPIRY_INTERVAL } else { RETRY_EXPIRY };
            note(NOT_EXPIRED, outcome);
            sleep(pause).await;
        }
    };
    let rolling_up = async {
        let mut maintenance =
            RollupBuilder { store: store.clone(), arrived_since: 0, hours: BTreeMap::new() };
        loop {
            note(NO_ROLLUPS, maintenance.pass().await);
            sleep(PAUSE).await;
        }
    };
    tokio::select! {
        never = expiring => never,
        never = rolling_up => never,
    }
}

struct RollupBuilder {
    store: Store,
    /// On ClickHouse's clock.
    arrived_since: Seconds,
    /// Those that may have work left, with their totals at the last pass.
    hours: BTreeMap<Seconds, SliceTotals>,
}

impl RollupBuilder {
    async fn pass(&mut self) -> Result<()> {
        self.find_arrivals().await?;
        for hour in self.hours.keys().rev().copied().collect::<Vec<_>>() {
            self.sum(hour).await?;
        }
        Ok(())
    }

    async fn find_arrivals(&mut self) -> Result<()> {
        let (server, windows) = (self.store.server(), self.store.name(Table::Windows));
        let now = server.all::<Seconds>("SELECT toUInt64(now())").await?.pop().unwrap_or(0);
        let (since, kept) = (self.arrived_since, self.store.oldest_kept());
        let sql = format!(
            "SELECT DISTINCT intDiv(slice, {HOUR}) * {HOUR} FROM {windows}
            WHERE arrived >= {since} AND slice >= {kept} AND slice < {now}"
        );
        for hour in server.all(&sql).await? {
            self.hours.entry(hour).or_default();
        }
        self.arrived_since = now.saturating_sub(IN_FLIGHT);
        Ok(())
    }

    /// A time whose windows are still arriving waits, since its rollup would soon be stale.
    async fn sum(&mut self, hour: Seconds) -> Result<()> {
        let (slices, settled) = (hour..hour + HOUR, time::now().saturating_sub(SETTLING_TIME));
        let totals = self.store.slice_totals(&slices).await?;
        let before = self.hours.insert(hour, totals.clone()).unwrap_or_default();
        let mut marks = self.store.marks(&slices).await?;
        for length in LENGTHS {
            let is_quiet = |&start: &Seconds| {
                let time = start..start + length;
                time.end <= settled && totals.range(time.clone()).eq(before.range(time))
            };
            let starts: Vec<_> =
                (0..HOUR / length).map(|it| hour + it * length).filter(is_quiet).collect();
            for starts in starts.chunks(ROLLUPS_AT_ONCE) {
                self.store.roll_up(length, starts, &totals, &mut marks).await?;
            }
        }
        if slices.end <= settled && totals == before {
            self.hours.remove(&hour);
        }
        Ok(())
    }
}
