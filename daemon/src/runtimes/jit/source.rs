//! Reads one of a process's files as it grows. The file is another user's, and is not trusted.

use std::{
    fs::{File, Metadata},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    sync::Arc,
};

use super::{jitdump, perf_map, record::Record};

const CHUNK_BYTES: usize = 64 << 10;
/// This much at either end of what has been read tells a rewritten map from one that grew.
const MARK_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    PerfMap,
    Jitdump,
}

impl Format {
    fn max_bytes(self) -> u64 {
        match self {
            Self::PerfMap => 256 << 20,
            // Most of it is machine code.
            Self::Jitdump => 1 << 30,
        }
    }
}

/// Why a file is not used.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it belongs to user {0}, who is neither the process's user nor root")]
    Owner(u32),
    #[error("it has more than one hard link")]
    Linked,
    #[error("it is larger than {0} MiB")]
    TooLarge(u64),
    #[error("its names take more memory than the daemon has for them")]
    NoMemory,
    #[error("it is damaged at byte {0}, or is no jitdump file")]
    Malformed(u64),
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

/// Changes with every write, and when a file loses its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub size: u64,
    pub changed: (i64, u32),
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let nanoseconds = metadata.ctime_nsec().try_into().unwrap_or_default();
        Self { size: metadata.len(), changed: (metadata.ctime(), nanoseconds) }
    }
}

enum Parser {
    PerfMap(perf_map::Parser),
    Jitdump(jitdump::Parser),
}

pub(super) struct Source {
    pub file: Arc<File>,
    pub format: Format,
    parser: Parser,
    /// Where parsing goes on. In a jitdump that may be past the end.
    offset: u64,
    /// The file's size when it was last read, and the bytes that it then began and ended with.
    seen: (u64, Vec<u8>),
}

impl Source {
    pub(super) fn new(file: Arc<File>, format: Format) -> Self {
        let parser = match format {
            Format::PerfMap => Parser::PerfMap(perf_map::Parser::default()),
            Format::Jitdump => Parser::Jitdump(jitdump::Parser::default()),
        };
        Self { file, format, parser, offset: 0, seen: (0, Vec::new()) }
    }

    /// Anyone can put a file in `/tmp`, or a link to one that they cannot read.
    pub(super) fn check_owner(metadata: &Metadata, users: &[u32]) -> Result<(), Refusal> {
        if metadata.uid() != 0 && !users.contains(&metadata.uid()) {
            return Err(Refusal::Owner(metadata.uid()));
        }
        if metadata.nlink() > 1 { Err(Refusal::Linked) } else { Ok(()) }
    }

    /// Leaves the first `size` bytes unread.
    pub(super) fn skip(&mut self, size: u64) -> io::Result<()> {
        self.offset = size;
        self.seen = (size, self.marks(size)?);
        Ok(())
    }

    pub(super) fn was_rewritten(&self, size: u64) -> io::Result<bool> {
        Ok(size < self.seen.0 || self.marks(self.seen.0)? != self.seen.1)
    }

    fn marks(&self, size: u64) -> io::Result<Vec<u8>> {
        if self.format == Format::Jitdump {
            return Ok(Vec::new());
        }
        let length = size.min(MARK_BYTES);
        Ok([self.read(0, length)?, self.read(size - length, length)?].concat())
    }

    fn read(&self, offset: u64, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(most).unwrap_or(usize::MAX).min(CHUNK_BYTES)];
        let length = self.file.read_at(&mut bytes, offset)?;
        bytes.truncate(length);
        Ok(bytes)
    }

    /// Hands the new records in the first `size` bytes to `take`, and tells it which are the last.
    pub(super) fn read_to(
        &mut self,
        size: u64,
        mut take: impl FnMut(Vec<Record>, bool) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        if size > self.format.max_bytes() {
            return Err(Refusal::TooLarge(self.format.max_bytes() >> 20));
        }
        self.seen = (size, self.marks(size)?);
        while self.offset < size {
            let (bytes, mut records) = (self.read(self.offset, size - self.offset)?, Vec::new());
            let done = match &mut self.parser {
                Parser::PerfMap(parser) => parser.parse(&bytes, &mut records),
                Parser::Jitdump(parser) => parser
                    .parse(&bytes, &mut records)
                    .map_err(|_| Refusal::Malformed(self.offset))?,
            };
            if done == 0 {
                break;
            }
            self.offset += done as u64;
            take(records, self.offset == size)?;
        }
        Ok(())
    }

    /// Whether it ended in the middle of a record, as it does while its writer has more in a buffer.
    pub(super) fn is_cut_off(&self) -> bool {
        self.offset != self.seen.0 || self.format == Format::Jitdump && self.offset == 0
    }
}
