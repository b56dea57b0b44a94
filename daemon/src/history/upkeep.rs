//! Sums windows into longer ones, and deletes what is past the limits.
//!
//! Sums are made as soon as their windows are complete, which is what makes long queries quick.
//! Merging old windows is then only deleting those that a sum holds.

use rusqlite::Result;

use super::{
    Limits,
    counts::{Counts, Sums},
    database::{Database, LOG_BYTES, ids_inside},
    dictionary::Part,
    disk::Disk,
    span::{Level, Nanos, Packed, Span, nanos},
};

/// More than any sum holds, and few enough for one transaction to keep the log short.
const BATCH: usize = 64;

#[derive(Default)]
pub(super) struct Upkeep {
    /// How many there are, apart from the sums of others.
    pub windows: u64,
    /// By level, the id up to which windows are in a sum or never will be.
    summed: [Option<i64>; 2],
    /// The id of the last sum whose windows have been deleted.
    merged: i64,
}

impl Upkeep {
    /// Makes one change, if one is due. Volumes from `current` on are still in memory.
    pub(super) fn step(
        &mut self,
        disk: &Disk,
        database: &Database,
        limits: Limits,
        current: i64,
        (wall, age_clock): (Nanos, Nanos),
    ) -> Result<bool> {
        // Both clocks must agree, so that a wrong one deletes nothing.
        let is_older = |span: &Span, age| {
            age_clock.saturating_sub(span.closed).min(wall.saturating_sub(span.end()).abs())
                > nanos(age)
        };
        // SQLite compiles a statement again each time that its limit is bound.
        let oldest = database.spans(&format!("1 ORDER BY id LIMIT {BATCH}"), [])?;
        if let Some(expired) = oldest.iter().take_while(|span| is_older(span, limits.age)).last() {
            return self.delete_through(database, expired, current).map(|()| true);
        }
        for levels in Level::ALL.windows(2) {
            if self.sum(disk, database, levels[0], levels[1])? {
                return Ok(true);
            }
        }
        let excess = (database.bytes()? + LOG_BYTES).saturating_sub(limits.bytes);
        let unmerged = "id > ? AND id & 3 = 1 ORDER BY id LIMIT 1";
        if let Some(sum) = database.spans(unmerged, [self.merged])?.pop()
            && (is_older(&sum, limits.full_resolution_age)
                || excess > 0
                    && database.bytes_at(Level::Sampled)? > database.bytes_at(Level::Minutes)?)
        {
            return self.merge(disk, database, &sum).map(|()| true);
        }
        let mut freed = 0;
        let is_needed = |span: &&Span| {
            let was_short = freed < excess;
            freed += span.bytes;
            was_short
        };
        let Some(last) = oldest.iter().take_while(is_needed).last() else { return Ok(false) };
        self.delete_through(database, last, current).map(|()| true)
    }

    /// Adds up the next complete run of windows, and says whether there was one.
    fn sum(
        &mut self,
        disk: &Disk,
        database: &Database,
        finer: Level,
        level: Level,
    ) -> Result<bool> {
        let newest = || {
            let sums = database.spans("id & 3 = ? ORDER BY id DESC LIMIT 1", [level as i64]);
            sums.map(|sums| sums.first().map_or(0, Span::id))
        };
        let summed = self.summed[finer as usize].map_or_else(newest, Ok)?;
        self.summed[finer as usize] = Some(summed);
        let next = format!("id > ? AND id & 3 = ? ORDER BY id LIMIT {BATCH}");
        let spans = database.spans(&next, [summed, finer as i64])?;
        let Some(run) = spans.chunk_by(|one, next| one.joins(next, level)).next() else {
            return Ok(false);
        };
        let is_at_edge = run[run.len() - 1].end() % level.length() == 0;
        if run.len() == spans.len() && run.len() < BATCH && !is_at_edge {
            return Ok(false);
        }
        let mut sums = [Sums::default(), Sums::default()];
        let (mut total, mut last) = (None::<Span>, summed);
        for span in run {
            last = span.id();
            let [tasks, stacks] = Part::BOTH.map(|part| disk.counts(database, span, part));
            // A damaged window ends the sum, and so stays a gap.
            let (Some(tasks), Some(stacks)) = (tasks?, stacks?) else { break };
            sums[Part::Tasks as usize].add(&tasks);
            sums[Part::Stacks as usize].add(&stacks);
            total = Some(total.map_or(Span { level, ..*span }, |total| total.joined(span)));
        }
        if let Some(total) = total {
            let chunks = sums.map(|sums| Counts::pack(&sums.rows().collect::<Vec<_>>()));
            database.atomically(|| database.insert(&Packed::new(total, chunks)))?;
        }
        self.summed[finer as usize] = Some(last);
        Ok(true)
    }

    /// Deletes the windows that `sum` holds, or else the sum if it is damaged.
    fn merge(&mut self, disk: &Disk, database: &Database, sum: &Span) -> Result<()> {
        let inside = database.spans("id BETWEEN ? AND ?", ids_inside(sum).into_inner())?;
        if !inside.is_empty() {
            let [tasks, stacks] = Part::BOTH.map(|part| disk.counts(database, sum, part));
            if tasks?.is_some() && stacks?.is_some() {
                database.atomically(|| inside.iter().try_for_each(|span| database.delete(span)))?;
                self.windows = self.windows.saturating_sub(inside.len() as u64 - 1);
            } else {
                database.atomically(|| database.delete(sum))?;
            }
        }
        self.merged = sum.id();
        Ok(())
    }

    /// Deletes a window, all before it, and the sums and dictionaries that then have no use.
    fn delete_through(&mut self, database: &Database, last: &Span, current: i64) -> Result<()> {
        let doomed = database.spans("first <= ?", [last.last])?;
        // A sum whose windows are gone comes right after another sum.
        let mut finer = None::<&Span>;
        let mut windows = 0;
        for span in doomed.iter().filter(|span| span.last <= last.last) {
            windows += u64::from(finer.replace(span).is_none_or(|finer| !span.holds(finer)));
        }
        database.atomically(|| {
            doomed.iter().try_for_each(|span| database.delete(span))?;
            let oldest = database.spans("1 ORDER BY id LIMIT 1", [])?.pop();
            database.delete_volumes_before(oldest.map_or(current, |span| span.volume.min(current)))
        })?;
        self.windows = self.windows.saturating_sub(windows);
        Ok(())
    }
}
