//! Writes batches in order, and gives up none.

use std::time::Duration;

use profd_rpc::problems::Problems;
use tokio::{sync::mpsc, time::sleep};

use super::{batch::Batch, board::Board};
use crate::store::{
    Result, Store, Table,
    rows::{self, new_ids},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const FAILED: &str = "windows wait in the daemons, since they cannot be written";

pub(super) async fn run(
    mut batches: mpsc::Receiver<Batch>,
    store: Store,
    board: Board,
    problems: Problems,
) {
    while let Some(batch) = batches.recv().await {
        let mut pause = FIRST_PAUSE;
        while let Err(error) = write(&store, &batch).await {
            problems.report(format!("{FAILED}: {error}"));
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
            // Each try would leave rows that never count on the shards that are up.
            while store.id().await.is_err() {
                sleep(FIRST_PAUSE).await;
            }
        }
        problems.withdraw(FAILED);
        let samples =
            batch.windows.iter().map(|window| window.samples).fold(0, u64::saturating_add);
        board.count_written(batch.windows.len() as u64, samples);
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
