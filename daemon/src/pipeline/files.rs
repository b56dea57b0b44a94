//! Finds the file behind a mapping, and has it compiled once.

use std::{
    cell::{Cell, OnceCell},
    path::PathBuf,
    rc::Rc,
    sync::{Arc, OnceLock},
    time::Duration,
};

use foldhash::HashMap;
use profd_symbols::{Layout, Part};

use crate::{
    binaries::{Binary, Failure, Indexer, LayoutSlot, LocalBinary, OpenFile, Priority, Symbols},
    clock::Timestamp,
    problems::Problems,
    sampler::{
        FileMapping, FileName, FileVersion, MappedInode, Pid, PinError, PinnedFile, RemoteMount,
        System,
    },
};

/// A file is kept in existence for the samples that come this long after it was last mapped.
const HOLD: Duration = Duration::from_secs(2);
const MAX_HELD: usize = 256;
/// Beyond this many files, those that no process maps are forgotten at once.
const MAX_FILES: usize = 2048;
/// Each takes two of the 65,530 mappings that the kernel allows a process.
const MAX_FILES_IN_USE: usize = 16_384;
const KEEP_UNUSED: Duration = Duration::from_mins(10);
const RETRY_TRANSIENT: Duration = Duration::from_secs(1);
const RETRY_PERMANENT: Duration = Duration::from_mins(10);
/// Waiting samples hold up windows and queries, so none waits for a file that has taken this long.
const INDEX_TIMEOUT: Duration = Duration::from_secs(30);
/// Better debug information is looked for this long after the first sample, then ever more rarely.
const FIRST_REFRESH: Duration = Duration::from_secs(10);
const LONGEST_REFRESH_INTERVAL: Duration = Duration::from_mins(1);

/// One content of one file.
pub(super) struct CodeFile {
    pub binary: LocalBinary,
    layout: LayoutSlot,
    version: Option<FileVersion>,
    mount: Option<RemoteMount>,
    /// Stands for the binary in frames that could not wait for its layout.
    by_offset: OnceCell<LocalBinary>,
    found: Timestamp,
    last_used: Cell<Timestamp>,
    next_refresh: Cell<Timestamp>,
}

#[derive(Clone, Copy)]
pub(super) enum UnwindInfo<'a> {
    Pending,
    Failed,
    Ready(&'a Layout),
}

impl CodeFile {
    fn new(
        binary: Arc<Binary>,
        layout: LayoutSlot,
        version: Option<FileVersion>,
        mount: Option<RemoteMount>,
        now: Timestamp,
    ) -> Rc<Self> {
        let (last_used, next_refresh) = (Cell::new(now), Cell::new(now + FIRST_REFRESH));
        Rc::new(Self {
            binary: binary.into(),
            layout,
            version,
            mount,
            by_offset: OnceCell::new(),
            found: now,
            last_used,
            next_refresh,
        })
    }

    pub(super) fn unwind_info(&self) -> UnwindInfo<'_> {
        self.layout.get().map_or(UnwindInfo::Pending, |layout| {
            layout.as_ref().map_or(UnwindInfo::Failed, UnwindInfo::Ready)
        })
    }

    /// Whether samples should wait for its layout.
    pub(super) fn is_worth_waiting_for(&self, now: Timestamp) -> bool {
        !self.binary.is_stalled() && now < self.found + INDEX_TIMEOUT
    }

    /// For frames of which only the file offset is known, which must never be looked up as an address.
    pub(super) fn by_offset(&self) -> LocalBinary {
        let key = |version| format!("offsets-{}", blake3::hash(format!("{version:?}").as_bytes()));
        self.by_offset.get_or_init(|| self.binary.by_offset(self.version.map(key)).into()).clone()
    }

    /// Whether it failed long enough ago to be worth another try.
    pub(super) fn is_due_for_retry(&self, now: Timestamp) -> bool {
        match self.layout.get() {
            Some(Err(Failure::Transient)) => now > self.found + RETRY_TRANSIENT,
            Some(Err(Failure::Permanent)) => now > self.found + RETRY_PERMANENT,
            Some(Ok(_)) | None => false,
        }
    }
}

pub(super) struct Files {
    pub indexer: Indexer,
    problems: Problems,
    held: HashMap<FileName, (PinnedFile, Timestamp)>,
    /// Links and mounts give a file many paths, and its frames show the one that was mapped.
    /// An unconfirmed file stands only for the inode that it was taken for.
    known: HashMap<(FileVersion, Option<MappedInode>, PathBuf, Part), Rc<CodeFile>>,
}

impl Files {
    pub(super) fn new(indexer: Indexer, problems: Problems) -> Self {
        Self { indexer, problems, held: HashMap::default(), known: HashMap::default() }
    }

    /// Keeps a file that has just been mapped from vanishing with its process.
    pub(super) fn hold(&mut self, system: &dyn System, pids: &[Pid], file: &FileMapping) {
        if let Some((held, last_mapped)) = self.held.get_mut(&file.name) {
            // It may be another container's file, which must not stand in the way for long.
            if held.unconfirmed.is_some()
                && let Ok(pinned) = system.pin(pids, file)
            {
                *held = pinned;
            }
            *last_mapped = file.seen;
            return;
        }
        if let Ok(pinned) = system.pin(pids, file) {
            if self.held.len() >= MAX_HELD {
                let oldest = self.held.values().map(|(_, last_mapped)| *last_mapped).min();
                self.held.retain(|_, (_, last_mapped)| Some(*last_mapped) != oldest);
            }
            self.held.insert(file.name.clone(), (pinned, file.seen));
        }
    }

    /// The file that one of `pids` has mapped. If it is new, compiling it starts.
    pub(super) fn find(
        &mut self,
        system: &dyn System,
        pids: &[Pid],
        file: &FileMapping,
        priority: Priority,
        now: Timestamp,
    ) -> Rc<CodeFile> {
        let path = || file.name.path.to_string_lossy().into_owned();
        let reason = match self.pin(system, pids, file) {
            Ok(pinned) => {
                let version = pinned.version;
                let key =
                    (version, pinned.unconfirmed, file.name.path.clone(), file.name.part.clone());
                if let Some(known) =
                    self.known.get(&key).filter(|known| !known.is_due_for_retry(now))
                {
                    return known.clone();
                }
                let binary = Binary::user(path(), Symbols::Pending);
                let mount = system.remote_mount(pids, &pinned);
                let opened = open(system, pids, file, &binary, pinned, mount.clone());
                if self.known.len() < MAX_FILES_IN_USE
                    && let Some(layout) = self.indexer.index(opened, priority)
                {
                    let new = CodeFile::new(binary, layout, Some(version), mount, now);
                    self.known.insert(key, new.clone());
                    return new;
                }
                "too many binaries are in use, or waiting to be indexed".to_owned()
            }
            Err(error) => error.to_string(),
        };
        self.problems.report(format!("{} has no names: {reason}", path()));
        let layout = Arc::new(OnceLock::from(Err(Failure::Transient)));
        CodeFile::new(Binary::user(path(), Symbols::Unavailable), layout, None, None, now)
    }

    /// Notes a sample in `code`, and now and then looks for better debug information.
    pub(super) fn touch(
        &mut self,
        system: &dyn System,
        pids: &[Pid],
        file: &FileMapping,
        code: &CodeFile,
        now: Timestamp,
    ) {
        code.last_used.set(now);
        if now < code.next_refresh.get() {
            return;
        }
        code.next_refresh.set(now + now.since(code.found).min(LONGEST_REFRESH_INTERVAL));
        if let UnwindInfo::Ready(layout) = code.unwind_info()
            && !(code.binary.is_pending() || code.binary.is_stalled())
            && let Ok(pinned) = system.pin(pids, file)
        {
            let opened = open(system, pids, file, &code.binary, pinned, code.mount.clone());
            self.indexer.refresh(opened, layout.clone());
        }
    }

    /// A sample that waits for one file has yet to ask for those of its callers.
    pub(super) fn sweep(&mut self, now: Timestamp, oldest_waiting: Timestamp) {
        self.indexer.sweep(now);
        self.held.retain(|_, (_, last_mapped)| now.min(oldest_waiting) < *last_mapped + HOLD);
        let keep = if self.known.len() > MAX_FILES { HOLD } else { KEEP_UNUSED };
        let unused = self.known.extract_if(|_, code| {
            Rc::strong_count(code) == 1 && now >= code.last_used.get() + keep
        });
        self.indexer
            .release(unused.map(|(_, code)| (code.binary.shared(), code.layout.clone())).collect());
    }

    fn pin(
        &self,
        system: &dyn System,
        pids: &[Pid],
        file: &FileMapping,
    ) -> Result<PinnedFile, PinError> {
        let Some((held, _)) = self.held.get(&file.name) else { return system.pin(pids, file) };
        // On a stacked file system, files in different layers can be mapped under the same numbers.
        let is_unique =
            (held.version.device, held.version.inode) == (file.name.device, file.name.inode);
        if is_unique {
            // This spares the search through a process that has most likely gone.
            system.pin_again(held, file).or_else(|error| system.pin(pids, file).or(Err(error)))
        } else {
            system.pin(pids, file).or_else(|_| system.pin_again(held, file))
        }
    }
}

fn open(
    system: &dyn System,
    pids: &[Pid],
    file: &FileMapping,
    binary: &Arc<Binary>,
    pinned: PinnedFile,
    mount: Option<RemoteMount>,
) -> OpenFile {
    let root = pids.iter().find_map(|&pid| system.root(pid));
    let FileName { path, part, .. } = file.name.clone();
    OpenFile { binary: binary.clone(), pinned, path, root, part, mount }
}
