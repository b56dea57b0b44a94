//! Hashes that name things: file contents, and files as the file system tells them apart.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// A BLAKE3 hash, cut to 160 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Digest([u8; 20]);

impl Digest {
    pub(crate) fn of(value: &impl Serialize) -> Self {
        let mut hasher = blake3::Hasher::new();
        serde_json::to_writer(&mut hasher, value).expect("plain data serializes");
        Self::from(&hasher)
    }
}

impl From<&blake3::Hasher> for Digest {
    fn from(hasher: &blake3::Hasher) -> Self {
        let mut bytes = [0; 20];
        hasher.finalize_xof().fill(&mut bytes);
        Self(bytes)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

/// What the file system says of a file. While it stays the same, so do the contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(file: &File) -> io::Result<Self> {
        let status = file.metadata()?;
        Ok(Self {
            device: status.dev(),
            inode: status.ino(),
            size: status.size(),
            modified: (status.mtime(), status.mtime_nsec()),
            changed: (status.ctime(), status.ctime_nsec()),
        })
    }

    /// Unlike `!=`, this ignores a file being renamed or deleted.
    pub(crate) fn was_written_since(&self, earlier: &Self) -> bool {
        (self.size, self.modified) != (earlier.size, earlier.modified)
    }

    /// Whether other contents are sure to have another stamp. They are not within the clock tick of
    /// the last write, nor in reproducible images, whose times are all near zero.
    pub(crate) fn is_telling(&self) -> bool {
        const YEAR_2000: u64 = 946_684_800;
        const TICK: Duration = Duration::from_millis(20);
        let (Ok(seconds @ YEAR_2000..), Ok(nanoseconds)) =
            (self.changed.0.try_into(), self.changed.1.try_into())
        else {
            return false;
        };
        SystemTime::UNIX_EPOCH
            .elapsed()
            .is_ok_and(|now| now.abs_diff(Duration::new(seconds, nanoseconds)) > TICK)
    }
}
