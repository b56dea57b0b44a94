//! Deleting what is too old.

use super::{Error, Result, Server, Store, Table};
use crate::time::DAY;

/// How ClickHouse refuses to drop a large partition.
const TOO_LARGE_TO_DROP: &str = "Code: 359";

impl Store {
    /// Deletes the days that are no longer kept. A failure in one table does not spare the others.
    pub(crate) async fn expire(&self) -> Result<()> {
        let (first_day, mut outcome) = (self.oldest_kept() / DAY, Ok(()));
        for server in self.servers.iter() {
            for table in Table::TIMED {
                outcome = outcome.and(drop_days(server, &self.local_name(table), first_day).await);
            }
            for table in Table::DICTIONARIES {
                // Their entries outlast the days by one, for the queries that are under way.
                let is_old = format!("day + 1 < {first_day}");
                outcome = outcome.and(delete(server, &self.local_name(table), &is_old).await);
            }
        }
        outcome
    }
}

/// The days are found in the table itself, since reading `system.parts` takes a further grant.
async fn drop_days(server: &Server, table: &str, first_day: u64) -> Result<()> {
    let mut is_old = format!("slice < {}", first_day * DAY);
    while let Some(slice) = first(server, "slice", table, &is_old).await? {
        let day = slice / DAY;
        let in_day = format!("slice >= {} AND slice < {}", day * DAY, (day + 1) * DAY);
        match server.execute(&format!("ALTER TABLE {table} DROP PARTITION {day}")).await {
            // An older server has the limit only in its configuration.
            Err(Error::Failed(reason)) if reason.contains(TOO_LARGE_TO_DROP) => {
                delete(server, table, &in_day).await?;
            }
            dropped => dropped?,
        }
        is_old = format!("{is_old} AND NOT ({in_day})");
    }
    Ok(())
}

/// The server goes on with it in the background.
async fn delete(server: &Server, table: &str, condition: &str) -> Result<()> {
    if first(server, "toUInt64(1)", table, condition).await?.is_some() {
        server.execute(&format!("ALTER TABLE {table} DELETE WHERE {condition}")).await?;
    }
    Ok(())
}

async fn first(server: &Server, column: &str, table: &str, condition: &str) -> Result<Option<u64>> {
    Ok(server.all(&format!("SELECT {column} FROM {table} WHERE {condition} LIMIT 1")).await?.pop())
}
