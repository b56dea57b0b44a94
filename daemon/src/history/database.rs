//! The database. `docs/internals/history-format.md` describes its tables.

use std::{
    ops::{Range, RangeInclusive},
    path::Path,
};

use profd_rpc::losses::Losses;
use rusqlite::{
    Connection, Error, ErrorCode, OpenFlags, OptionalExtension, Params, Result, Row, ffi,
    params_from_iter,
};

use super::{
    dictionary::{Part, Quality},
    directory::{APPLICATION_ID, VERSION},
    span::{Level, Nanos, Packed, Span},
};

pub(super) const TABLES: [&str; 5] = ["state", "windows", "counts", "additions", "unnamed"];
const SCHEMA: &str = "
    CREATE TABLE state (id INTEGER PRIMARY KEY, history, last, wall, age_clock);
    CREATE TABLE windows (id INTEGER PRIMARY KEY, first, previous, volume, start, duration, closed,
        period, lost, bytes, off_cpu, checksum);
    CREATE TABLE counts (id INTEGER PRIMARY KEY, tasks, stacks);
    CREATE TABLE additions (id INTEGER PRIMARY KEY, chunk);
    CREATE TABLE unnamed (id INTEGER PRIMARY KEY, key, quality);
    CREATE INDEX unnamed_keys ON unnamed (key);";
/// The write-ahead log is emptied at half of this size.
pub(super) const LOG_BYTES: u64 = 1 << 20;
const PAGE_BYTES: u64 = 4096;
/// The ids in `additions` and `unnamed` begin with their volume.
const VOLUME_SHIFT: u32 = 24;
/// From here on, the column `off_cpu` counts the lost switches, and `lost` has only ticks.
const NO_LOST_SWITCHES: i64 = 2;

/// What the last write knew.
#[derive(Clone, Copy, Debug)]
pub(super) struct Saved {
    /// Tells this history's cursors from those of others.
    pub history: i64,
    pub last: i64,
    pub wall: Nanos,
    pub age_clock: Nanos,
}

pub(super) struct Database(pub Connection);

/// Whether the file's structure is broken, so that only copying the rest out of it helps.
pub(super) fn is_corruption(error: &Error) -> bool {
    let is_wrong_value = matches!(error, Error::InvalidColumnType(..) | Error::Utf8Error(..));
    is_wrong_value
        || matches!(
            error.sqlite_error_code(),
            // The last is what a missing table or column gives.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
        )
        || matches!(error, Error::SqlInputError { .. })
}

impl Database {
    /// Gives an empty file its tables. It has no journal until it is opened again.
    pub(super) fn create(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = OFF;
             PRAGMA synchronous = OFF; PRAGMA application_id = {APPLICATION_ID};
             PRAGMA user_version = {VERSION}; {SCHEMA}"
        ))?;
        Ok(Self(connection))
    }

    /// Reads on where the file is cut short, or where the entry of one table is damaged.
    pub(super) fn open_damaged(path: &Path) -> Result<Self> {
        Self::connect(path, "PRAGMA writable_schema = ON;")
    }

    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::connect(path, "")
    }

    fn connect(path: &Path, first: &str) -> Result<Self> {
        // This VFS keeps the log's index in memory, where a full disk cannot fault on it.
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags_and_vfs(path, flags, "unix-excl")?;
        connection.execute_batch(&format!(
            "{first} PRAGMA cache_size = 64; PRAGMA cell_size_check = ON; PRAGMA temp_store = MEMORY;
             PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = {LOG_BYTES};
             PRAGMA wal_autocheckpoint = {};",
            LOG_BYTES / 2 / PAGE_BYTES
        ))?;
        Ok(Self(connection))
    }

    /// Lets readers run beside the writer. The file remembers it.
    pub(super) fn start_log(&self) -> Result<()> {
        self.0.execute_batch("PRAGMA journal_mode = WAL")
    }

    /// Waits a few seconds for readers. While theirs overlap, nothing else stops the log growing.
    pub(super) fn empty_log(&self) -> Result<()> {
        self.number("PRAGMA wal_checkpoint(TRUNCATE)", []).map(drop)
    }

    /// From now on, this connection sees no further writes.
    pub(super) fn freeze(&self) -> Result<()> {
        self.0.execute_batch("BEGIN; PRAGMA schema_version")
    }

    pub(super) fn atomically<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction = self.0.unchecked_transaction()?;
        let outcome = change()?;
        transaction.commit().map(|()| outcome)
    }

    /// The size of the file once the log is written to it.
    pub(super) fn bytes(&self) -> Result<u64> {
        Ok(self.number("PRAGMA page_count", [])?.cast_unsigned() * PAGE_BYTES)
    }

    pub(super) fn saved(&self) -> Result<Option<Saved>> {
        let saved = |row: &Row| {
            let (history, last, wall, age_clock) = row.try_into()?;
            Ok(Saved { history, last, wall, age_clock })
        };
        self.0.query_row("SELECT history, last, wall, age_clock FROM state", [], saved).optional()
    }

    pub(super) fn set_saved(&self, Saved { history, last, wall, age_clock }: Saved) -> Result<()> {
        self.run("REPLACE INTO state VALUES (0, ?, ?, ?, ?)", [history, last, wall, age_clock])
    }

    /// The windows for which an SQL condition holds. It may go on with ORDER BY and LIMIT.
    pub(super) fn spans(&self, condition: &str, values: impl Params) -> Result<Vec<Span>> {
        let mut select =
            self.0.prepare_cached(&format!("SELECT * FROM windows WHERE {condition}"))?;
        let corrupt = || Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), None);
        select.query_map(values, |row| span(row).ok_or_else(corrupt))?.collect()
    }

    /// How many windows there are, apart from the sums of others.
    pub(super) fn window_count(&self) -> Result<u64> {
        let count = "SELECT count(*) FROM windows AS outer WHERE id & 3 = 0 OR NOT EXISTS
            (SELECT 1 FROM windows WHERE id BETWEEN outer.first * 4 AND outer.id - 1)";
        self.number(count, []).map(i64::cast_unsigned)
    }

    pub(super) fn bytes_at(&self, level: Level) -> Result<u64> {
        let sum = "SELECT coalesce(sum(bytes), 0) FROM windows WHERE id & 3 = ?";
        self.number(sum, [level as i64]).map(i64::cast_unsigned)
    }

    /// Empty if it is missing.
    pub(super) fn counts(&self, span: &Span, part: Part) -> Result<Vec<u8>> {
        let mut select = self.0.prepare_cached(match part {
            Part::Tasks => "SELECT tasks FROM counts WHERE id = ?",
            Part::Stacks => "SELECT stacks FROM counts WHERE id = ?",
        })?;
        let chunk = select.query_row([span.id()], |row| Ok(blob(row, 0).to_vec()));
        Ok(chunk.optional()?.unwrap_or_default())
    }

    pub(super) fn insert(&self, Packed { span, chunks: [tasks, stacks] }: &Packed) -> Result<()> {
        let columns = columns(span);
        self.run(
            "REPLACE INTO windows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params_from_iter(columns.into_iter().chain([checksum(&columns)])),
        )?;
        self.run("REPLACE INTO counts VALUES (?, ?, ?)", (span.id(), tasks, stacks))
    }

    pub(super) fn delete(&self, span: &Span) -> Result<()> {
        self.run("DELETE FROM windows WHERE id = ?", [span.id()])?;
        self.run("DELETE FROM counts WHERE id = ?", [span.id()])
    }

    /// The id that the next chunk of a dictionary's part gets.
    pub(super) fn next_addition(&self, volume: i64, part: Part) -> Result<i64> {
        let Range { start, end } = addition_ids(volume, part);
        let next = "SELECT coalesce(max(id) + 1, ?1) FROM additions WHERE id >= ?1 AND id < ?2";
        self.number(next, [start, end])
    }

    pub(super) fn append(&self, volume: i64, part: Part, chunk: &[u8]) -> Result<()> {
        self.run("REPLACE INTO additions VALUES (?, ?)", (self.next_addition(volume, part)?, chunk))
    }

    /// Visits the chunks of a dictionary's part in order, each with its id.
    pub(super) fn additions(
        &self,
        volume: i64,
        part: Part,
        mut visit: impl FnMut(i64, &[u8]),
    ) -> Result<()> {
        let Range { start, end } = addition_ids(volume, part);
        let mut select = self
            .0
            .prepare_cached("SELECT * FROM additions WHERE id >= ? AND id < ? ORDER BY id")?;
        let mut rows = select.query([start, end])?;
        while let Some(row) = rows.next()? {
            visit(row.get(0)?, blob(row, 1));
        }
        Ok(())
    }

    /// Notes how well the worst named frame of one of a volume's builds is named.
    pub(super) fn set_quality(
        &self,
        volume: i64,
        build: u32,
        key: &str,
        least: Quality,
    ) -> Result<()> {
        let id = (volume << VOLUME_SHIFT) + i64::from(build);
        if least < Quality::LINES {
            self.run("REPLACE INTO unnamed VALUES (?, ?, ?)", (id, key, least.0))
        } else {
            self.run("DELETE FROM unnamed WHERE id = ?", [id])
        }
    }

    /// The volumes in which frames of a binary are named worse than `quality`.
    pub(super) fn volumes_below(&self, key: &str, quality: Quality) -> Result<Vec<i64>> {
        let mut select =
            self.0.prepare_cached("SELECT id FROM unnamed WHERE key = ? AND quality < ?")?;
        select
            .query_map((key, quality.0), |row| Ok(row.get::<_, i64>(0)? >> VOLUME_SHIFT))?
            .collect()
    }

    /// The frames of a binary in a volume are named as well as they can be with `quality`.
    pub(super) fn raise_quality(&self, volume: i64, key: &str, quality: Quality) -> Result<()> {
        self.run(
            "UPDATE unnamed SET quality = max(quality, ?) WHERE key = ? AND id >> ? = ?",
            (quality.0, key, VOLUME_SHIFT, volume),
        )
    }

    pub(super) fn delete_volumes_before(&self, volume: i64) -> Result<()> {
        self.run("DELETE FROM additions WHERE id < ?", [volume << VOLUME_SHIFT])?;
        self.run("DELETE FROM unnamed WHERE id < ?", [volume << VOLUME_SHIFT])
    }

    pub(super) fn delete_volumes_from(&self, volume: i64) -> Result<()> {
        self.run("DELETE FROM additions WHERE id >= ?", [volume << VOLUME_SHIFT])
    }

    fn run(&self, sql: &str, values: impl Params) -> Result<()> {
        self.0.prepare_cached(sql)?.execute(values).map(drop)
    }

    fn number(&self, sql: &str, values: impl Params) -> Result<i64> {
        self.0.prepare_cached(sql)?.query_row(values, |row| row.get(0))
    }
}

/// The ids of the windows inside a sum.
pub(super) fn ids_inside(sum: &Span) -> RangeInclusive<i64> {
    Span::first_id(sum.first)..=sum.id() - 1
}

pub(super) fn addition_ids(volume: i64, part: Part) -> Range<i64> {
    let length = 1 << (VOLUME_SHIFT - 1);
    let start = (volume << VOLUME_SHIFT) + part as i64 * length;
    start..start + length
}

/// Empty if damage has changed its type.
fn blob<'a>(row: &'a Row, column: usize) -> &'a [u8] {
    row.get_ref(column).ok().and_then(|value| value.as_blob().ok()).unwrap_or_default()
}

fn columns(span: &Span) -> [i64; 11] {
    let Span { first, previous, volume, start, duration, closed, .. } = *span;
    let (lost, off_cpu) = match span.lost.known_switches().filter(|_| span.has_off_cpu) {
        Some(switches) => (span.lost.ticks, NO_LOST_SWITCHES.saturating_add_unsigned(switches)),
        None if span.has_off_cpu => (span.lost.total(), 1),
        None => (span.lost.ticks, 0),
    };
    let [period, lost, bytes] = [span.period, lost, span.bytes].map(u64::cast_signed);
    [span.id(), first, previous, volume, start, duration, closed, period, lost, bytes, off_cpu]
}

fn checksum(columns: &[i64; 11]) -> i64 {
    crc32fast::hash(columns.map(i64::to_le_bytes).as_flattened()).into()
}

/// A row of `windows`, unless it is damaged.
pub(super) fn span(row: &Row) -> Option<Span> {
    let mut columns = [0; 11];
    for (index, column) in columns.iter_mut().enumerate() {
        *column = row.get(index).ok()?;
    }
    let [id, first, previous, volume, start, duration, closed, period, lost, bytes, off_cpu] =
        columns;
    let [period, lost, bytes] = [period, lost, bytes].map(i64::cast_unsigned);
    let lost = match off_cpu {
        0 => Losses { ticks: lost, ..Losses::default() },
        NO_LOST_SWITCHES.. => {
            Losses { ticks: lost, switches: off_cpu.abs_diff(NO_LOST_SWITCHES), either: 0 }
        }
        _ => Losses { either: lost, ..Losses::default() },
    };
    let level = *Level::ALL.get(usize::try_from(id & 3).ok()?)?;
    let span = Span {
        level,
        first,
        last: id >> 2,
        previous,
        volume,
        start,
        duration,
        closed,
        period,
        lost,
        bytes,
        has_off_cpu: off_cpu != 0,
    };
    (row.get(columns.len()) == Ok(checksum(&columns))).then_some(span)
}
