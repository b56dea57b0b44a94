//! The cache directory: atomic writes, checked reads, and eviction of what was used longest ago.

mod entry;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

pub(crate) use self::entry::{Body, Entry};
use crate::digest::Digest;

/// In bytes.
pub const DEFAULT_CACHE_LIMIT: u64 = 2 << 30;
/// Holds the last size limit that was given, for the processes that were given none.
const LIMIT_FILE: &str = "limit";

/// What a file of the cache holds. Its name is a digest with one of these as the extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Which build a file on disk is.
    Identity,
    ModuleInfo,
    Index,
    /// A file from a debuginfod server.
    Download,
    /// A server did not give a file. Holds the reason, unless the server has no such file.
    Miss,
    /// A write in progress, or one that a crash cut short.
    Partial,
}

impl Kind {
    const ALL: [Self; 6] =
        [Self::Identity, Self::ModuleInfo, Self::Index, Self::Download, Self::Miss, Self::Partial];

    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::ModuleInfo => "layout",
            Self::Index => "index",
            Self::Download => "download",
            Self::Miss => "miss",
            Self::Partial => "partial",
        }
    }
}

pub(crate) struct StoredFile {
    pub(crate) path: PathBuf,
    pub(crate) kind: Kind,
    pub(crate) size: u64,
    pub(crate) last_used: SystemTime,
}

pub(crate) struct Store {
    directory: PathBuf,
    own_limit: Option<u64>,
    /// How much more may be written before the directory is measured again.
    allowance: AtomicU64,
}

impl Store {
    pub(crate) fn new(directory: PathBuf, own_limit: Option<u64>) -> Self {
        Self { directory, own_limit, allowance: AtomicU64::new(0) }
    }

    pub(crate) fn create_directory(&self) -> io::Result<()> {
        // Indexes hold the names inside binaries that other users may not read.
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        if let Some(limit) = self.own_limit.filter(|&own| self.recorded_limit() != Some(own)) {
            let mut file = self.partial(Digest::of(&LIMIT_FILE))?;
            writeln!(file.as_file_mut(), "{limit}")?;
            // Without it, other processes only fall back on the default.
            let _ = file.persist(self.directory.join(LIMIT_FILE));
        }
        Ok(())
    }

    fn recorded_limit(&self) -> Option<u64> {
        let file = crate::open::open_regular(None, &self.directory.join(LIMIT_FILE)).ok()?;
        io::read_to_string(file.take(32)).ok()?.strip_suffix('\n')?.parse().ok()
    }

    fn size_limit(&self) -> u64 {
        self.own_limit.or_else(|| self.recorded_limit()).unwrap_or(DEFAULT_CACHE_LIMIT)
    }

    fn partial(&self, name: Digest) -> io::Result<NamedTempFile> {
        tempfile::Builder::new()
            .prefix(&name.to_string())
            .suffix(&format!(".{}", Kind::Partial.extension()))
            .tempfile_in(&self.directory)
    }

    pub(crate) fn path(&self, kind: Kind, name: Digest) -> PathBuf {
        self.directory.join(format!("{name}.{}", kind.extension()))
    }

    /// A damaged entry is as good as none: the caller builds it again.
    pub(crate) fn get<S: DeserializeOwned>(&self, kind: Kind, name: Digest) -> Option<Entry<S>> {
        let path = self.path(kind, name);
        let file = crate::open::open_regular(None, &path).ok()?;
        let entry = Entry::read(&file, &path).ok()?;
        let _ = file.set_modified(SystemTime::now());
        Some(entry)
    }

    /// Stores an entry, and gives it even if the disk refuses.
    pub(crate) fn put<S: Serialize + DeserializeOwned>(
        &self,
        kind: Kind,
        name: Digest,
        summary: &S,
        mut body: impl Read + Seek,
    ) -> io::Result<Entry<S>> {
        let path = self.path(kind, name);
        self.write_atomically(kind, name, |file| entry::write(file, &path, summary, &mut body))
            .and_then(|file| Entry::read(&file, &path))
            .or_else(|_| self.private(summary, body))
    }

    /// An entry that is not stored.
    pub(crate) fn private<S: Serialize + DeserializeOwned>(
        &self,
        summary: &S,
        body: impl Read + Seek,
    ) -> io::Result<Entry<S>> {
        Entry::private(&self.directory, summary, body)
    }

    pub(crate) fn write_atomically(
        &self,
        kind: Kind,
        name: Digest,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<File> {
        self.create_directory()?;
        let (partial, limit) = (self.partial(name)?, self.size_limit());
        write(partial.as_file())?;
        let size = size_on_disk(&partial.as_file().metadata()?);
        if size > limit {
            // It serves this process from its unlinked file, and pushes nothing else out.
            return Ok(partial.into_file());
        }
        // Room is made first, so that finished entries never take more than the limit.
        if self
            .allowance
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(size))
            .is_err()
        {
            self.evict(limit);
        }
        match partial.persist(self.path(kind, name)) {
            // It was evicted itself.
            Err(failed) if failed.error.kind() == io::ErrorKind::NotFound => {
                Ok(failed.file.into_file())
            }
            persisted => Ok(persisted?),
        }
    }

    fn evict(&self, limit: u64) {
        let mut files = self.files().unwrap_or_default();
        files.sort_by_key(|file| file.last_used);
        let mut total: u64 = files.iter().map(|file| file.size).sum();
        // Making room for just one file would have every write measure the directory.
        let goal = if total > limit { limit / 16 * 15 } else { total };
        for file in files {
            if total > goal {
                let _ = fs::remove_file(file.path);
                total -= file.size;
            }
        }
        // Other processes write here too, so look again well before the room is used up.
        self.allowance.store((limit - total) / 8, Ordering::Relaxed);
    }

    /// Only files that are named as ours: the directory may hold others, which are never removed.
    pub(crate) fn files(&self) -> io::Result<Vec<StoredFile>> {
        let stored = |item: fs::DirEntry| {
            let name = item.file_name().into_string().ok()?;
            let (stem, extension) = name.split_once('.')?;
            let kind = Kind::ALL.into_iter().find(|kind| kind.extension() == extension)?;
            let status = item.metadata().ok()?;
            let ours =
                status.is_file() && stem.get(..40)?.bytes().all(|byte| byte.is_ascii_hexdigit());
            ours.then_some(StoredFile {
                path: item.path(),
                kind,
                size: size_on_disk(&status),
                last_used: status.modified().ok()?,
            })
        };
        Ok(fs::read_dir(&self.directory)?.flatten().filter_map(stored).collect())
    }
}

fn size_on_disk(status: &fs::Metadata) -> u64 {
    status.size().next_multiple_of(4096)
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    fn put(store: &Store, number: u8, size: usize) -> Entry<u8> {
        store
            .put(Kind::Index, Digest::of(&number), &number, Cursor::new(vec![number; size]))
            .unwrap()
    }

    fn has(store: &Store, number: u8) -> bool {
        store.get::<u8>(Kind::Index, Digest::of(&number)).is_some()
    }

    #[test]
    fn any_changed_byte_or_length_voids_an_entry() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::new(directory.path().into(), Some(1 << 20));
        put(&store, 1, 40);
        let path = store.path(Kind::Index, Digest::of(&1));
        let intact = fs::read(&path).unwrap();
        for position in 0..intact.len() {
            let mut changed = intact.clone();
            changed[position] ^= 1;
            for bytes in [&changed, &intact[..position], &[&intact[..], b" "].concat()] {
                fs::write(&path, bytes).unwrap();
                assert!(!has(&store, 1), "at byte {position}");
            }
        }
        fs::write(&path, &intact).unwrap();
        fs::write(store.path(Kind::Index, Digest::of(&2)), &intact).unwrap();
        assert!(has(&store, 1) && !has(&store, 2));
    }

    #[test]
    fn an_entry_in_use_is_untouched_by_what_happens_to_its_file() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::new(directory.path().into(), None);
        for (number, size) in [(1, 100), (2, 100_000)] {
            let path = store.path(Kind::Index, Digest::of(&number));
            let written = put(&store, number, size);
            let read = store.get::<u8>(Kind::Index, Digest::of(&number)).unwrap();
            for contents in [vec![0xff; 2 * size], Vec::new()] {
                fs::write(&path, contents).unwrap();
                assert!(*written.body == vec![number; size] && *read.body == *written.body);
            }
        }
    }

    #[test]
    fn a_store_without_a_limit_keeps_to_the_last_that_was_given() {
        let parent = tempfile::tempdir().unwrap();
        let store = |limit| Store::new(parent.path().join("cache"), limit);
        assert_eq!(store(None).size_limit(), DEFAULT_CACHE_LIMIT);
        for limit in [50 << 30, 1 << 20] {
            let owner = store(Some(limit));
            owner.create_directory().unwrap();
            assert_eq!(store(None).size_limit(), limit);
            fs::remove_dir_all(parent.path().join("cache")).unwrap();
            put(&owner, 1, 1);
            assert_eq!(store(None).size_limit(), limit);
        }
    }

    #[test]
    fn what_was_used_longest_ago_is_evicted_and_foreign_files_stay() {
        let directory = tempfile::tempdir().unwrap();
        let foreign = directory.path().join("notes.index");
        fs::write(&foreign, vec![0; 50_000]).unwrap();
        let store = Store::new(directory.path().into(), Some(3 * 4096 + 2048));
        let entries = [1, 2, 3].map(|number| {
            let entry = put(&store, number, 1000);
            let file = File::open(store.path(Kind::Index, Digest::of(&number))).unwrap();
            file.set_modified(
                SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(number.into()),
            )
            .unwrap();
            entry
        });
        assert!(has(&store, 1));
        put(&store, 4, 1000);
        assert_eq!(*put(&store, 5, 20_000).body, vec![5; 20_000]);
        assert_eq!(
            [1, 2, 3, 4, 5].map(|number| has(&store, number)),
            [true, false, true, true, false]
        );
        assert_eq!(*entries[1].body, [2; 1000]);
        assert!(foreign.exists());
    }

    #[test]
    fn an_entry_for_which_no_room_can_be_made_is_still_given() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::new(directory.path().into(), Some(32 * 4096));
        put(&store, 1, 10_000);
        let write = |mut file: &File| file.write_all(&vec![2; 32 * 4096]);
        let file = store.write_atomically(Kind::Download, Digest::of(&2), write).unwrap();
        assert_eq!((file.metadata().unwrap().len(), store.files().unwrap().len()), (32 * 4096, 0));
    }

    #[test]
    fn a_full_cache_is_not_measured_at_every_write() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::new(directory.path().into(), Some(200 * 4096));
        (0..=200).for_each(|number| drop(put(&store, number, 1)));
        assert!(store.allowance.load(Ordering::Relaxed) >= 4096);
    }

    #[test]
    fn a_directory_that_cannot_be_written_still_gives_the_entry() {
        let file = NamedTempFile::new().unwrap();
        let store = Store::new(file.path().join("cache"), Some(1 << 20));
        assert_eq!(*put(&store, 7, 100).body, [7; 100]);
    }
}
