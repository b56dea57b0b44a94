//! Rollups, compaction and retention.
//!
//! Rollups are made as soon as their windows are complete, which is what makes long queries quick.
//! Compacting old windows is then only deleting those that a rollup holds.

use profd_query::time::{Nanos, nanos};
use rusqlite::Result;

use crate::{
    counts::{Counts, Sums},
    database::{Database, LOG_BYTES, ids_inside},
    dictionary::Section,
    disk::Disk,
    header::{EncodedWindow, Header, Level},
    state::Limits,
};

/// More than any rollup of 10 s windows holds, and few enough for one transaction to keep the log short.
const BATCH: usize = 64;
/// In a full history, the samples' times may keep this share.
const SHARES_FOR_TIMES: u64 = 4;

#[derive(Default)]
pub(crate) struct Compaction {
    /// How many there are, apart from rollups of others.
    pub windows: u64,
    /// By level, the id up to which windows are in a rollup or never will be.
    rolled_up: [Option<i64>; 2],
    /// The id of the last rollup whose windows have been deleted.
    merged: i64,
}

impl Compaction {
    /// Makes one change, if one is due. Volumes from `current` on are still in memory.
    pub(crate) fn step(
        &mut self,
        disk: &Disk,
        database: &Database,
        limits: Limits,
        current: i64,
        (wall, age_clock): (Nanos, Nanos),
    ) -> Result<bool> {
        // Both clocks must agree, so that a wrong one deletes nothing.
        let is_older = |header: &Header, age| {
            age_clock.saturating_sub(header.closed).min(wall.saturating_sub(header.end()).abs())
                > nanos(age)
        };
        // SQLite compiles a statement again each time that its limit is bound.
        let oldest = database.headers(&format!("1 ORDER BY id LIMIT {BATCH}"), [])?;
        if let Some(expired) =
            oldest.iter().take_while(|header| is_older(header, limits.age)).last()
        {
            return self.delete_through(database, expired, current).map(|()| true);
        }
        for levels in Level::ALL.windows(2) {
            if self.roll_up(disk, database, levels[0], levels[1])? {
                return Ok(true);
            }
        }
        let excess = (database.bytes()? + LOG_BYTES).saturating_sub(limits.bytes);
        if let Some(id) = database.timed("LIMIT 1")?.pop()
            && (database
                .headers("id = ?", [id])?
                .pop()
                .is_none_or(|it| is_older(&it, limits.times_age))
                || excess > 0 && database.bytes_of_times()? > limits.bytes / SHARES_FOR_TIMES)
        {
            return database.atomically(|| database.delete_times(id)).map(|()| true);
        }
        let unmerged = "id > ? AND id & 3 = 1 ORDER BY id LIMIT 1";
        if let Some(rollup) = database.headers(unmerged, [self.merged])?.pop()
            && (is_older(&rollup, limits.full_resolution_age)
                || excess > 0
                    && database.bytes_at(Level::Sampled)? > database.bytes_at(Level::Minutes)?)
        {
            return self.merge(disk, database, &rollup).map(|()| true);
        }
        let mut freed = 0;
        let is_needed = |header: &&Header| {
            let was_short = freed < excess;
            freed += header.bytes;
            was_short
        };
        let Some(last) = oldest.iter().take_while(is_needed).last() else { return Ok(false) };
        self.delete_through(database, last, current).map(|()| true)
    }

    /// Adds up the next complete run of windows, and says whether there was one.
    fn roll_up(
        &mut self,
        disk: &Disk,
        database: &Database,
        finer: Level,
        level: Level,
    ) -> Result<bool> {
        let newest = || {
            let rollups = database.headers("id & 3 = ? ORDER BY id DESC LIMIT 1", [level as i64]);
            rollups.map(|rollups| rollups.first().map_or(0, Header::id))
        };
        let rolled_up = self.rolled_up[finer as usize].map_or_else(newest, Ok)?;
        self.rolled_up[finer as usize] = Some(rolled_up);
        let next = format!("id > ? AND id & 3 = ? ORDER BY id LIMIT {BATCH}");
        let headers = database.headers(&next, [rolled_up, finer as i64])?;
        let Some(run) = headers.chunk_by(|one, next| one.joins(next, level)).next() else {
            return Ok(false);
        };
        let is_at_edge = run[run.len() - 1].end() % level.length() == 0;
        if run.len() == headers.len() && run.len() < BATCH && !is_at_edge {
            return Ok(false);
        }
        let mut sums = [Sums::default(), Sums::default()];
        let (mut total, mut last) = (None::<Header>, rolled_up);
        for header in run {
            last = header.id();
            let [tasks, stacks] =
                Section::BOTH.map(|section| disk.counts(database, header, section));
            // A damaged window ends the rollup, and so stays a gap.
            let (Some(tasks), Some(stacks)) = (tasks?, stacks?) else { break };
            sums[Section::Tasks as usize].add(&tasks);
            sums[Section::Stacks as usize].add(&stacks);
            total = Some(total.map_or(Header { level, ..*header }, |total| total.joined(header)));
        }
        if let Some(total) = total {
            let chunks = sums.map(|sums| Counts::new(&sums.rows().collect::<Vec<_>>()).pack());
            database.atomically(|| database.insert(&EncodedWindow::new(total, chunks)))?;
        }
        self.rolled_up[finer as usize] = Some(last);
        Ok(true)
    }

    /// Deletes the windows that `rollup` holds, or else the rollup if it is damaged.
    fn merge(&mut self, disk: &Disk, database: &Database, rollup: &Header) -> Result<()> {
        let inside = database.headers("id BETWEEN ? AND ?", ids_inside(rollup).into_inner())?;
        if !inside.is_empty() {
            let [tasks, stacks] =
                Section::BOTH.map(|section| disk.counts(database, rollup, section));
            if tasks?.is_some() && stacks?.is_some() {
                database
                    .atomically(|| inside.iter().try_for_each(|header| database.delete(header)))?;
                self.windows = self.windows.saturating_sub(inside.len() as u64 - 1);
            } else {
                database.atomically(|| database.delete(rollup))?;
            }
        }
        self.merged = rollup.id();
        Ok(())
    }

    /// Deletes a window, all before it, and the rollups and dictionaries that then have no use.
    fn delete_through(&mut self, database: &Database, last: &Header, current: i64) -> Result<()> {
        let expired = database.headers("first <= ?", [last.last])?;
        // A rollup whose windows are gone comes right after another rollup.
        let mut finer = None::<&Header>;
        let mut windows = 0;
        for header in expired.iter().filter(|header| header.last <= last.last) {
            windows += u64::from(finer.replace(header).is_none_or(|finer| !header.holds(finer)));
        }
        database.atomically(|| {
            expired.iter().try_for_each(|header| database.delete(header))?;
            let oldest = database.headers("1 ORDER BY id LIMIT 1", [])?.pop();
            database.delete_segments_before(
                oldest.map_or(current, |header| header.segment.min(current)),
            )
        })?;
        self.windows = self.windows.saturating_sub(windows);
        Ok(())
    }
}
