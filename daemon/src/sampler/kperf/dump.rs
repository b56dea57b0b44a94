//! A file of the records as the kernel gave them.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use zerocopy::IntoBytes;

use super::record::Record;

const MAX_RECORDS: usize = (256 << 20) / size_of::<Record>();

pub(super) struct Dump {
    file: File,
    path: PathBuf,
    room: usize,
}

impl Dump {
    /// For its owner alone, since it tells what every process ran and where.
    pub(super) fn create(path: &Path) -> Result<Self> {
        let file = File::options().write(true).create_new(true).mode(0o600).open(path);
        let file =
            file.with_context(|| format!("cannot create {} for the records", path.display()))?;
        Ok(Self { file, path: path.into(), room: MAX_RECORDS })
    }

    pub(super) fn append(&mut self, records: &[Record]) {
        if self.room == 0 {
            return;
        }
        let records = &records[..records.len().min(self.room)];
        self.room -= records.len();
        if let Err(error) = self.file.write_all(records.as_bytes()) {
            self.room = 0;
            tracing::warn!("{} gets no more records: {error}", self.path.display());
        } else if self.room == 0 {
            tracing::warn!(
                "{} has reached its limit, and gets no more records",
                self.path.display()
            );
        }
    }
}
