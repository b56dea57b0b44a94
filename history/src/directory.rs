//! The files in the state directory.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

/// The version of the format that `docs/internals/history-format.md` describes.
pub(crate) const VERSION: u32 = 2;
pub(crate) const APPLICATION_ID: u32 = u32::from_be_bytes(*b"prfd");

const DATABASE: &str = "history.db";
const LOCK: &str = "lock";
const LOG: &str = "history.db-wal";
const REPLACEMENT: &str = "history.new";
pub(crate) const DAMAGED: &str = "history.damaged";

/// A state directory that no other daemon has.
pub(crate) struct Directory {
    path: PathBuf,
    lock: Mutex<File>,
}

impl Drop for Directory {
    /// Closing is not enough while a child that has yet to exec shares the descriptor.
    fn drop(&mut self) {
        self.lock.lock().unlock().ok();
    }
}

impl Directory {
    pub(crate) fn lock(path: &Path) -> Result<Self> {
        let lock = create_and_lock(path)?.into();
        let directory = Self { path: std::path::absolute(path)?, lock };
        directory.check_version()?;
        Ok(directory)
    }

    /// Makes the directory and its lock again, if they have been deleted.
    pub(crate) fn restore(&self) -> Result<()> {
        let mut lock = self.lock.lock();
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        if fs::metadata(self.path.join(LOCK)).map(identity).ok() != Some(identity(lock.metadata()?))
        {
            *lock = create_and_lock(&self.path)?;
        }
        Ok(())
    }

    /// Reads the header itself, since merely opening a database can write to it.
    fn check_version(&self) -> Result<()> {
        let mut header = [0; 72];
        let read = File::open(self.database()).and_then(|mut file| file.read_exact(&mut header));
        let field = |at: usize| u32::from_be_bytes(header.as_chunks().0[at / 4]);
        let is_ours = header.starts_with(b"SQLite format 3\0") && field(68) == APPLICATION_ID;
        let version = field(60);
        ensure!(
            read.is_err() || !is_ours || version <= VERSION,
            "{} has format {version}, and this profd knows only formats up to {VERSION}; upgrade profd, or choose another --state-dir",
            self.database().display()
        );
        Ok(())
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.path.join(DATABASE)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.size(DATABASE) + self.log_bytes()
    }

    pub(crate) fn log_bytes(&self) -> u64 {
        self.size(LOG)
    }

    fn size(&self, name: &str) -> u64 {
        fs::metadata(self.path.join(name)).map_or(0, |file| file.len())
    }

    /// Makes a whole new database with `fill`, and only then puts it in the old one's place.
    ///
    /// The old one must be closed by the time that `fill` returns.
    pub(crate) fn replace(&self, fill: impl FnOnce(&Path) -> Result<Old>) -> Result<()> {
        let new = self.path.join(REPLACEMENT);
        create_private(&new)?.set_len(0)?;
        let old = fill(&new).inspect_err(|_| drop(fs::remove_file(&new)))?;
        File::open(&new)?.sync_all()?;
        if old == Old::Keep {
            fs::rename(self.database(), self.path.join(DAMAGED))?;
        }
        match fs::remove_file(self.path.join(LOG)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            _ => fs::rename(new, self.database())?,
        }
        Ok(File::open(&self.path)?.sync_all()?)
    }
}

/// What becomes of a database that is replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Old {
    Discard,
    /// It could not be read, but other tools may get something out of it.
    Keep,
}

fn create_and_lock(path: &Path) -> Result<File> {
    let name = path.display();
    let advice = || format!("cannot keep the history in {name}; choose another --state-dir");
    DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(advice)?;
    let lock = create_private(&path.join(LOCK)).with_context(advice)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(
            "the history in {name} is in use by another profd; stop that one, or choose another --state-dir"
        ),
        locked => locked.with_context(advice).map(|()| lock),
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().create(true).write(true).truncate(false).mode(0o600).open(path)
}
