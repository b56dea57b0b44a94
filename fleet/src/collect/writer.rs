//! Writes batches in order, and skips none.

use std::time::Duration;

use profd_rpc::problems::Problems;
use tokio::{sync::mpsc, time::sleep};

use super::{batch::Batch, targets::Targets};
use crate::{
    store::{
        Result, Store, Table,
        rows::{self, new_ids},
    },
    time::Seconds,
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const FAILED: &str = "windows wait in the daemons, since they cannot be written";

/// It ends, without writing more, once ClickHouse may have lost some of what it had confirmed.
pub(super) async fn run(
    mut batches: mpsc::Receiver<Batch>,
    store: Store,
    targets: Targets,
    problems: Problems,
) {
    let mut confirmed = Confirmed::default();
    while let Some(batch) = batches.recv().await {
        let mut pause = FIRST_PAUSE;
        loop {
            let written = match confirmed.is_intact(&store).await {
                Ok(true) => write(&store, &batch).await,
                Ok(false) => return problems.withdraw(FAILED),
                Err(error) => Err(error),
            };
            let Err(error) = written else { break };
            problems.report(format!("{FAILED}: {error}"));
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
            // Each try would leave rows that never count on the shards that are up.
            while store.id().await.is_err() {
                sleep(FIRST_PAUSE).await;
            }
        }
        confirmed.add(&batch);
        problems.withdraw(FAILED);
        let samples =
            batch.windows.iter().map(|window| window.samples).fold(0, u64::saturating_add);
        targets.count_written(batch.windows.len() as u64, samples);
    }
}

/// ClickHouse confirms an insert before that is on its disk, and later batches build on earlier ones.
#[derive(Default)]
struct Confirmed {
    /// When the servers had started, as of the first batch.
    starts: Option<Vec<Seconds>>,
    /// The last entry that was written to each dictionary.
    latest: [Option<(Table, u64)>; 3],
}

impl Confirmed {
    fn add(&mut self, batch: &Batch) {
        let new = [
            batch.frames.last().map(|row| (Table::Frames, row.id)),
            batch.stacks.last().map(|row| (Table::Stacks, row.id)),
            batch.series.last().map(|row| (Table::Series, row.id)),
        ];
        self.latest.iter_mut().zip(new).for_each(|(latest, new)| *latest = new.or(*latest));
    }

    /// Not if a server has been restarted, or a table has been emptied or put back to a backup.
    async fn is_intact(&mut self, store: &Store) -> Result<bool> {
        let now = store.starts().await?;
        let before = self.starts.get_or_insert_with(|| now.clone());
        if before.iter().zip(now).any(|(before, now)| before.abs_diff(now) > 1) {
            return Ok(false);
        }
        for &(table, id) in self.latest.iter().flatten() {
            if !store.has(table, id).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Each try writes new copies, since nobody knows how much of the last one landed.
async fn write(store: &Store, batch: &Batch) -> Result<()> {
    let first = new_ids();
    store.insert(Table::Frames, batch.frames.clone()).await?;
    store.insert(Table::Stacks, batch.stacks.clone()).await?;
    store.insert(Table::Series, batch.series.clone()).await?;
    let samples = batch.samples.iter().map(|&row| rows::Sample { copy: first + row.copy, ..row });
    store.insert(Table::Samples, samples.collect()).await?;
    let totals = batch.totals.iter().map(|&row| rows::Total { copy: first + row.copy, ..row });
    store.insert(Table::Totals, totals.collect()).await?;
    let windows =
        (first..).zip(&batch.windows).map(|(copy, row)| rows::Window { copy, ..row.clone() });
    store.insert(Table::Windows, windows.collect()).await
}
