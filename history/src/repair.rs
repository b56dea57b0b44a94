//! Opens the database, and copies what can still be read out of one whose structure is broken.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use rusqlite::{params_from_iter, types::Value};

use crate::{
    database::{self, Database, TABLES, is_corruption},
    directory::{DAMAGED, Directory, Old},
    disk::Disk,
};

/// Opens the database, after creating or repairing it if need be.
pub(crate) fn connect(disk: &Disk) -> Result<Database> {
    let mut is_usable = disk.is_usable.write();
    *is_usable = false;
    disk.directory.restore()?;
    let path = disk.directory.database();
    if !path.exists() {
        disk.directory.replace(|path| Ok(Database::create(path).map(|_| Old::Discard)?))?;
    }
    let open = || {
        let database = Database::open(&path)?;
        database.start_log()?;
        database.saved()?;
        database.headers("1", []).map(|_| database)
    };
    if disk.needs_repair.load(Relaxed) || disk.tolerate(open())?.is_none() {
        // Without room for a copy, what can be read of the old file has to do.
        let outcome = repair(&disk.directory);
        let failure = |error| format!("the history is damaged, and cannot be rebuilt: {error:#}");
        let outcome = outcome.map_err(failure);
        if let Err(failure) = &outcome {
            open().with_context(|| format!("{failure}; free some space, or move it away"))?;
        }
        disk.report(outcome.unwrap_or_else(|failure| failure));
        disk.needs_repair.store(false, Relaxed);
        disk.unload();
    }
    let database = open()?;
    *is_usable = true;
    Ok(database)
}

/// Replaces the database, which nobody may have open. Gives a report for the operator.
fn repair(directory: &Directory) -> Result<String> {
    let mut report = String::new();
    directory.replace(|path| {
        let new = Database::create(path)?;
        match Database::open_damaged(&directory.database()) {
            Ok(old) => {
                new.atomically(|| TABLES.iter().try_for_each(|table| copy(&old, &new, table)))?;
            }
            Err(error) if is_corruption(&error) => {}
            Err(error) => return Err(error.into()),
        }
        let windows = new.window_count()?;
        report = match windows {
            0 => format!("no window could be read, and the old file is now {DAMAGED}"),
            _ => format!("{windows} windows were kept"),
        };
        Ok(if windows == 0 { Old::Keep } else { Old::Discard })
    })?;
    Ok(format!("{} was damaged and has been rebuilt: {report}", directory.database().display()))
}

#[derive(Clone, Copy)]
enum Direction {
    Up,
    Down,
}

fn copy(old: &Database, new: &Database, table: &str) -> rusqlite::Result<()> {
    // A leap over damage may overshoot. The way back finds what it missed.
    for (direction, mut from) in [(Direction::Up, 0), (Direction::Down, i64::MAX)] {
        let (mut is_whole, mut leap) = (true, 0_i64);
        loop {
            let before = from;
            match copy_rows(old, new, table, direction, &mut from) {
                Ok(()) if is_whole => return Ok(()),
                Ok(()) => break,
                Err(error) if is_corruption(&error) => is_whole = false,
                Err(error) => return Err(error),
            }
            leap = if from == before { leap.saturating_add(leap / 16 + 1) } else { 1 };
            let step = leap / 16 + 1;
            let next = match direction {
                Direction::Up => from.checked_add(step),
                Direction::Down => from.checked_sub(step),
            };
            let Some(next @ 0..) = next else { break };
            from = next;
        }
    }
    Ok(())
}

/// Copies the rows from the id `from` on, and moves that past each.
fn copy_rows(
    old: &Database,
    new: &Database,
    table: &str,
    direction: Direction,
    from: &mut i64,
) -> rusqlite::Result<()> {
    let mut select = old.connection.prepare_cached(&match direction {
        Direction::Up => format!("SELECT * FROM {table} WHERE id >= ? ORDER BY id"),
        Direction::Down => format!("SELECT * FROM {table} WHERE id <= ? ORDER BY id DESC"),
    })?;
    let width = select.column_count();
    let marks = vec!["?"; width].join(", ");
    let mut insert =
        new.connection.prepare_cached(&format!("REPLACE INTO {table} VALUES ({marks})"))?;
    let mut rows = select.query([*from])?;
    while let Some(row) = rows.next()? {
        let id: i64 = row.get(0)?;
        let values: rusqlite::Result<Vec<Value>> = (0..width).map(|at| row.get(at)).collect();
        let is_sound = match table {
            "windows" => database::header(row).is_some(),
            "state" => (1..width).all(|at| row.get::<_, i64>(at).is_ok()),
            _ => true,
        };
        if let (Ok(values), true) = (values, is_sound) {
            insert.execute(params_from_iter(values))?;
        }
        *from = match direction {
            Direction::Up => id.saturating_add(1).max(*from),
            Direction::Down => id.saturating_sub(1).min(*from),
        };
    }
    Ok(())
}
