//! Keeps the rollups current, and deletes what is too old.

use std::{collections::BTreeMap, time::Duration};

use profd_rpc::problems::Problems;
use tokio::time::{Instant, sleep};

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
const FAILED: &str = "summing or expiring failed";

pub(crate) async fn run(store: Store, problems: Problems) -> anyhow::Result<()> {
    let mut upkeep = Upkeep { store, arrived_since: 0, hours: BTreeMap::new(), expired: None };
    loop {
        match upkeep.pass().await {
            Ok(()) => problems.withdraw(FAILED),
            Err(error) => problems.report(format!("{FAILED}: {error}")),
        }
        sleep(PAUSE).await;
    }
}

struct Upkeep {
    store: Store,
    /// On ClickHouse's clock.
    arrived_since: Seconds,
    /// Those that may have work left, with their totals at the last pass.
    hours: BTreeMap<Seconds, SliceTotals>,
    expired: Option<Instant>,
}

impl Upkeep {
    async fn pass(&mut self) -> Result<()> {
        if self.expired.is_none_or(|last| last.elapsed() > EXPIRY_INTERVAL) {
            self.store.expire().await?;
            self.expired = Some(Instant::now());
        }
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
