//! The database. `docs/internals/history-format.md` describes its tables.

use std::{
    cell::Cell,
    ops::{Range, RangeInclusive},
    path::Path,
};

use profd_profile::{BySampleType, SampleType, SampleTypes};
use profd_query::time::Nanos;
use rusqlite::{
    Connection, Error, ErrorCode, OpenFlags, OptionalExtension, Params, Result, Row, ffi,
    params_from_iter,
    types::{Value, ValueRef},
};

use crate::{
    dictionary::Section,
    directory::{APPLICATION_ID, VERSION},
    header::{EncodedWindow, Header, Level},
    window::Quality,
};

pub(crate) const TABLES: [&str; 6] =
    ["state", "windows", "counts", "additions", "unnamed", "times"];
const SCHEMA: &str = "
    CREATE TABLE state (id INTEGER PRIMARY KEY, history, last, wall, age_clock);
    CREATE TABLE windows (id INTEGER PRIMARY KEY, first, previous, volume, start, duration, closed,
        period, lost, bytes, types, checksum);
    CREATE TABLE counts (id INTEGER PRIMARY KEY, tasks, stacks);
    CREATE TABLE additions (id INTEGER PRIMARY KEY, chunk);
    CREATE TABLE unnamed (id INTEGER PRIMARY KEY, key, quality);
    CREATE INDEX unnamed_keys ON unnamed (key);";
const TIMES: &str = "CREATE TABLE IF NOT EXISTS times (id INTEGER PRIMARY KEY, chunk)";
/// The write-ahead log is emptied at half of this size.
pub(crate) const LOG_BYTES: u64 = 1 << 20;
const PAGE_BYTES: u64 = 4096;
/// The ids in `additions` and `unnamed` begin with their segment.
const SEGMENT_SHIFT: u32 = 24;

/// What the last write knew.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Saved {
    /// Tells this history's cursors from those of others.
    pub history: i64,
    pub last: i64,
    pub wall: Nanos,
    pub age_clock: Nanos,
}

pub(crate) struct Database {
    pub connection: Connection,
    /// Whether it is known to be of the current format.
    is_migrated: Cell<bool>,
}

/// Whether the file's structure is broken, so that only copying the rest out of it helps.
pub(crate) fn is_corruption(error: &Error) -> bool {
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
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = OFF;
             PRAGMA synchronous = OFF; PRAGMA application_id = {APPLICATION_ID};
             PRAGMA user_version = {VERSION}; {SCHEMA} {TIMES}"
        ))?;
        Ok(Self { connection, is_migrated: false.into() })
    }

    /// Reads on where the file is cut short, or where the entry of one table is damaged.
    pub(crate) fn open_damaged(path: &Path) -> Result<Self> {
        Self::connect(path, "PRAGMA writable_schema = ON;")
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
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
        Ok(Self { connection, is_migrated: false.into() })
    }

    /// Lets readers run beside the writer. The file remembers it.
    pub(crate) fn start_log(&self) -> Result<()> {
        self.connection.execute_batch("PRAGMA journal_mode = WAL")
    }

    /// Waits a few seconds for readers. While theirs overlap, nothing else stops the log growing.
    pub(crate) fn empty_log(&self) -> Result<()> {
        self.number("PRAGMA wal_checkpoint(TRUNCATE)", []).map(drop)
    }

    /// From now on, this connection sees no further writes.
    pub(crate) fn freeze(&self) -> Result<()> {
        self.connection.execute_batch("BEGIN; PRAGMA schema_version")
    }

    /// Rows of format 1 stay as they are, so this takes next to no room, and one that fails or is
    /// killed leaves a file that can be read, and migrated later.
    fn migrate(&self) -> Result<()> {
        let is_old = "SELECT count(*) FROM pragma_table_info('windows') WHERE name = 'off_cpu'";
        if self.number(is_old, [])? > 0 {
            // An older daemon looks only at the file's own header, so that has to say so first.
            self.connection.execute_batch(&format!("PRAGMA user_version = {VERSION}"))?;
            if self.number("PRAGMA wal_checkpoint(TRUNCATE)", [])? != 0 {
                return Err(Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_BUSY), None));
            }
            self.connection.execute_batch("ALTER TABLE windows RENAME COLUMN off_cpu TO types")?;
        }
        self.connection.execute_batch(TIMES)?;
        self.is_migrated.set(true);
        Ok(())
    }

    /// Every write goes through this, so that no new row lands in a file of an older format.
    pub(crate) fn atomically<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.is_migrated.get() {
            self.migrate()?;
        }
        let transaction = self.connection.unchecked_transaction()?;
        let outcome = change()?;
        transaction.commit().map(|()| outcome)
    }

    /// The size of the file once the log is written to it.
    pub(crate) fn bytes(&self) -> Result<u64> {
        Ok(self.number("PRAGMA page_count", [])?.cast_unsigned() * PAGE_BYTES)
    }

    pub(crate) fn saved(&self) -> Result<Option<Saved>> {
        let saved = |row: &Row| {
            let (history, last, wall, age_clock) = row.try_into()?;
            Ok(Saved { history, last, wall, age_clock })
        };
        self.connection
            .query_row("SELECT history, last, wall, age_clock FROM state", [], saved)
            .optional()
    }

    pub(crate) fn set_saved(&self, Saved { history, last, wall, age_clock }: Saved) -> Result<()> {
        self.run("REPLACE INTO state VALUES (0, ?, ?, ?, ?)", [history, last, wall, age_clock])
    }

    /// The windows for which an SQL condition holds. It may go on with ORDER BY and LIMIT.
    pub(crate) fn headers(&self, condition: &str, values: impl Params) -> Result<Vec<Header>> {
        let mut select =
            self.connection.prepare_cached(&format!("SELECT * FROM windows WHERE {condition}"))?;
        let corrupt = || Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), None);
        select.query_map(values, |row| header(row).ok_or_else(corrupt))?.collect()
    }

    /// How many windows there are, apart from rollups of others.
    pub(crate) fn window_count(&self) -> Result<u64> {
        let count = "SELECT count(*) FROM windows AS outer WHERE id & 3 = 0 OR NOT EXISTS
            (SELECT 1 FROM windows WHERE id BETWEEN outer.first * 4 AND outer.id - 1)";
        self.number(count, []).map(i64::cast_unsigned)
    }

    pub(crate) fn bytes_at(&self, level: Level) -> Result<u64> {
        let sum = "SELECT coalesce(sum(bytes), 0) FROM windows WHERE id & 3 = ?";
        self.number(sum, [level as i64]).map(i64::cast_unsigned)
    }

    /// Empty if it is missing.
    pub(crate) fn counts(&self, header: &Header, section: Section) -> Result<Vec<u8>> {
        let mut select = self.connection.prepare_cached(match section {
            Section::Tasks => "SELECT tasks FROM counts WHERE id = ?",
            Section::Stacks => "SELECT stacks FROM counts WHERE id = ?",
        })?;
        let chunk = select.query_row([header.id()], |row| Ok(blob(row, 0).to_vec()));
        Ok(chunk.optional()?.unwrap_or_default())
    }

    pub(crate) fn insert(
        &self,
        EncodedWindow { header, chunks: [tasks, stacks], times }: &EncodedWindow,
    ) -> Result<()> {
        let (numbers, types) = (numbers(header), types(header));
        let checksum = checksum(&numbers, &types);
        self.run(
            "REPLACE INTO windows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params_from_iter(
                numbers.map(Value::from).into_iter().chain([types.into(), checksum.into()]),
            ),
        )?;
        times.iter().try_for_each(|chunk| {
            self.run("REPLACE INTO times VALUES (?, ?)", (header.id(), chunk))
        })?;
        self.run("REPLACE INTO counts VALUES (?, ?, ?)", (header.id(), tasks, stacks))
    }

    pub(crate) fn delete(&self, header: &Header) -> Result<()> {
        self.run("DELETE FROM windows WHERE id = ?", [header.id()])?;
        self.delete_times(header.id())?;
        self.run("DELETE FROM counts WHERE id = ?", [header.id()])
    }

    /// The ids of the windows that have their samples' times, in order. A file that has not been
    /// migrated has none.
    pub(crate) fn timed(&self, limit: &str) -> Result<Vec<i64>> {
        if self.number("SELECT count(*) FROM sqlite_schema WHERE name = 'times'", [])? == 0 {
            return Ok(Vec::new());
        }
        let mut select =
            self.connection.prepare_cached(&format!("SELECT id FROM times ORDER BY id {limit}"))?;
        select.query_map([], |row| row.get(0))?.collect()
    }

    /// Empty if it is missing.
    pub(crate) fn times(&self, header: &Header) -> Result<Vec<u8>> {
        let mut select = self.connection.prepare_cached("SELECT chunk FROM times WHERE id = ?")?;
        Ok(select
            .query_row([header.id()], |row| Ok(blob(row, 0).to_vec()))
            .optional()?
            .unwrap_or_default())
    }

    pub(crate) fn bytes_of_times(&self) -> Result<u64> {
        self.number("SELECT coalesce(sum(length(chunk)), 0) FROM times", []).map(i64::cast_unsigned)
    }

    pub(crate) fn delete_times(&self, id: i64) -> Result<()> {
        self.run("DELETE FROM times WHERE id = ?", [id])
    }

    /// The id that the next chunk of a dictionary's section gets.
    pub(crate) fn next_addition(&self, segment: i64, section: Section) -> Result<i64> {
        let Range { start, end } = addition_ids(segment, section);
        let next = "SELECT coalesce(max(id) + 1, ?1) FROM additions WHERE id >= ?1 AND id < ?2";
        self.number(next, [start, end])
    }

    pub(crate) fn append(&self, segment: i64, section: Section, chunk: &[u8]) -> Result<()> {
        self.run(
            "REPLACE INTO additions VALUES (?, ?)",
            (self.next_addition(segment, section)?, chunk),
        )
    }

    /// Visits the chunks of a dictionary's section in order, each with its id.
    pub(crate) fn additions(
        &self,
        segment: i64,
        section: Section,
        mut visit: impl FnMut(i64, &[u8]),
    ) -> Result<()> {
        let Range { start, end } = addition_ids(segment, section);
        let mut select = self
            .connection
            .prepare_cached("SELECT * FROM additions WHERE id >= ? AND id < ? ORDER BY id")?;
        let mut rows = select.query([start, end])?;
        while let Some(row) = rows.next()? {
            visit(row.get(0)?, blob(row, 1));
        }
        Ok(())
    }

    /// Notes how well the worst symbolized frame of one of a segment's modules is named.
    pub(crate) fn set_quality(
        &self,
        segment: i64,
        module: u32,
        key: &str,
        least: Quality,
    ) -> Result<()> {
        let id = (segment << SEGMENT_SHIFT) + i64::from(module);
        if least < Quality::LINES {
            self.run("REPLACE INTO unnamed VALUES (?, ?, ?)", (id, key, least.0))
        } else {
            self.run("DELETE FROM unnamed WHERE id = ?", [id])
        }
    }

    /// The segments in which frames of a binary are symbolized worse than `quality`.
    pub(crate) fn segments_below(&self, key: &str, quality: Quality) -> Result<Vec<i64>> {
        let mut select = self
            .connection
            .prepare_cached("SELECT id FROM unnamed WHERE key = ? AND quality < ?")?;
        select
            .query_map((key, quality.0), |row| Ok(row.get::<_, i64>(0)? >> SEGMENT_SHIFT))?
            .collect()
    }

    /// The frames of a binary in a segment are symbolized as well as they can be with `quality`.
    pub(crate) fn raise_quality(&self, segment: i64, key: &str, quality: Quality) -> Result<()> {
        self.run(
            "UPDATE unnamed SET quality = max(quality, ?) WHERE key = ? AND id >> ? = ?",
            (quality.0, key, SEGMENT_SHIFT, segment),
        )
    }

    pub(crate) fn delete_segments_before(&self, segment: i64) -> Result<()> {
        self.run("DELETE FROM additions WHERE id < ?", [segment << SEGMENT_SHIFT])?;
        self.run("DELETE FROM unnamed WHERE id < ?", [segment << SEGMENT_SHIFT])
    }

    pub(crate) fn delete_segments_from(&self, segment: i64) -> Result<()> {
        self.run("DELETE FROM additions WHERE id >= ?", [segment << SEGMENT_SHIFT])
    }

    fn run(&self, sql: &str, values: impl Params) -> Result<()> {
        self.connection.prepare_cached(sql)?.execute(values).map(drop)
    }

    fn number(&self, sql: &str, values: impl Params) -> Result<i64> {
        self.connection.prepare_cached(sql)?.query_row(values, |row| row.get(0))
    }
}

/// The ids of the windows inside a rollup.
pub(crate) fn ids_inside(rollup: &Header) -> RangeInclusive<i64> {
    Header::first_id(rollup.first)..=rollup.id() - 1
}

pub(crate) fn addition_ids(segment: i64, section: Section) -> Range<i64> {
    let length = 1 << (SEGMENT_SHIFT - 1);
    let start = (segment << SEGMENT_SHIFT) + section as i64 * length;
    start..start + length
}

/// Empty if damage has changed its type.
fn blob<'a>(row: &'a Row, column: usize) -> &'a [u8] {
    row.get_ref(column).ok().and_then(|value| value.as_blob().ok()).unwrap_or_default()
}

fn numbers(header: &Header) -> [i64; 10] {
    let Header { first, previous, segment, start, duration, closed, .. } = *header;
    let [period, lost, bytes] =
        [header.period, header.lost_of_any_type, header.bytes].map(u64::cast_signed);
    [header.id(), first, previous, segment, start, duration, closed, period, lost, bytes]
}

/// For each type that was collected: its number in one byte, and its lost samples in eight.
fn types(header: &Header) -> Vec<u8> {
    let entry = |of: SampleType| [of as u8].into_iter().chain(header.lost[of].to_le_bytes());
    header.collected.iter().flat_map(entry).collect()
}

fn checksum(numbers: &[i64; 10], types: &[u8]) -> i64 {
    crc32fast::hash(&[numbers.map(i64::to_le_bytes).as_flattened(), types].concat()).into()
}

/// A row of `windows`, unless it is damaged.
pub(crate) fn header(row: &Row) -> Option<Header> {
    let mut numbers = [0; 10];
    for (index, number) in numbers.iter_mut().enumerate() {
        *number = row.get(index).ok()?;
    }
    let [id, first, previous, segment, start, duration, closed, period, lost, bytes] = numbers;
    let [period, mut lost_of_any_type, bytes] = [period, lost, bytes].map(i64::cast_unsigned);
    let (mut collected, mut lost) = (SampleTypes::default(), BySampleType::default());
    let expected = match row.get_ref(numbers.len()).ok()? {
        ValueRef::Blob(types) => {
            for &[number, ref count @ ..] in types.as_chunks::<9>().0 {
                let sample_type = SampleType::from_number(number.into())?;
                collected.insert(sample_type);
                lost[sample_type] = u64::from_le_bytes(*count);
            }
            checksum(&numbers, types)
        }
        // Format 1 says only whether off-CPU time was collected, and has one count of losses.
        ValueRef::Integer(has_off_cpu) => {
            collected.insert(SampleType::Cpu);
            if has_off_cpu == 0 {
                lost[SampleType::Cpu] = std::mem::take(&mut lost_of_any_type);
            } else {
                collected.insert(SampleType::OffCpu);
            }
            checksum(&numbers, &has_off_cpu.to_le_bytes())
        }
        _ => return None,
    };
    let level = *Level::ALL.get(usize::try_from(id & 3).ok()?)?;
    (row.get(numbers.len() + 1) == Ok(expected)).then_some(Header {
        level,
        first,
        last: id >> 2,
        previous,
        segment,
        start,
        duration,
        closed,
        period,
        collected,
        lost,
        lost_of_any_type,
        bytes,
    })
}
