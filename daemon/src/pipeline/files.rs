//! Finds the file behind a mapping, and has it indexed once.

use std::{
    cell::{Cell, OnceCell},
    path::PathBuf,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use profd_symbols::{ModuleInfo, Part};

use crate::{
    binaries::{Binary, Failure, Indexer, LocalBinary, ModuleSlot, OpenFile, Priority, Symbols},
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
const MAX_UNOPENED: usize = 256;
/// Beyond this many files, those that no process maps are forgotten at once.
const MAX_FILES: usize = 2048;
/// Each takes two of the 65,530 mappings that the kernel allows a process.
const MAX_FILES_IN_USE: usize = 16_384;
const KEEP_UNUSED: Duration = Duration::from_mins(10);
const RETRY_TRANSIENT: Duration = Duration::from_secs(1);
const RETRY_PERMANENT: Duration = Duration::from_mins(10);
/// Waiting samples hold up windows and queries, so none waits for a file that has taken this long.
const INDEX_TIMEOUT: Duration = Duration::from_secs(30);
/// The first check for better debug information comes this long after the first sample. Later ones
/// back off.
const FIRST_REFRESH: Duration = Duration::from_secs(10);
const LONGEST_REFRESH_INTERVAL: Duration = Duration::from_mins(1);

/// One content of one file.
pub(super) struct CodeFile {
    pub binary: LocalBinary,
    module: ModuleSlot,
    /// Set once it has been opened.
    origin: OnceCell<(FileVersion, Option<RemoteMount>)>,
    /// Stands for the binary in frames that could not wait for its module info.
    by_offset: OnceCell<LocalBinary>,
    found: Timestamp,
    last_used: Cell<Timestamp>,
    next_refresh: Cell<Timestamp>,
}

#[derive(Clone, Copy)]
pub(super) enum UnwindInfo<'a> {
    Pending,
    Failed,
    Ready(&'a ModuleInfo),
}

impl CodeFile {
    fn new(name: &FileName, now: Timestamp) -> Rc<Self> {
        let path = name.path.to_string_lossy().into_owned();
        Rc::new(Self {
            binary: Binary::user(path, Symbols::Pending).into(),
            module: ModuleSlot::default(),
            origin: OnceCell::new(),
            by_offset: OnceCell::new(),
            found: now,
            last_used: Cell::new(now),
            next_refresh: Cell::new(now + FIRST_REFRESH),
        })
    }

    pub(super) fn unwind_info(&self) -> UnwindInfo<'_> {
        self.module.get().map_or(UnwindInfo::Pending, |module| {
            module.as_ref().map_or(UnwindInfo::Failed, UnwindInfo::Ready)
        })
    }

    /// Whether samples should wait for its module info.
    pub(super) fn is_worth_waiting_for(&self, now: Timestamp) -> bool {
        !self.binary.is_stalled() && now < self.found + INDEX_TIMEOUT
    }

    /// For frames of which only the file offset is known, which must never be looked up as an address.
    pub(super) fn by_offset(&self) -> LocalBinary {
        let key = |version| format!("offsets-{}", blake3::hash(format!("{version:?}").as_bytes()));
        let version = self.origin.get().map(|(version, _)| *version);
        self.by_offset.get_or_init(|| self.binary.by_offset(version.map(key)).into()).clone()
    }

    fn mount(&self) -> Option<RemoteMount> {
        self.origin.get()?.1.clone()
    }

    /// Whether it failed long enough ago to be worth another try.
    pub(super) fn is_due_for_retry(&self, now: Timestamp) -> bool {
        match self.module.get() {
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
    known: HashMap<FileKey, Rc<CodeFile>>,
    unopened: HashMap<FileName, Unopened>,
}

type FileKey = (FileVersion, Option<MappedInode>, PathBuf, Part);

fn key_of(pinned: &PinnedFile, FileName { path, part, .. }: &FileName) -> FileKey {
    (pinned.version, pinned.unconfirmed, path.clone(), part.clone())
}

/// A file that was found while the daemon was short of descriptors. Its samples wait for it.
struct Unopened {
    pids: Vec<Pid>,
    file: FileMapping,
    priority: Priority,
    code: Rc<CodeFile>,
}

impl Files {
    pub(super) fn new(indexer: Indexer, problems: Problems) -> Self {
        let (held, known, unopened) = Default::default();
        Self { indexer, problems, held, known, unopened }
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

    /// The file that one of `pids` has mapped. If it is new, indexing it starts.
    pub(super) fn find(
        &mut self,
        system: &dyn System,
        pids: &[Pid],
        file: &FileMapping,
        priority: Priority,
        now: Timestamp,
    ) -> Rc<CodeFile> {
        let pinned = self.pin(system, pids, file);
        let known = match &pinned {
            Ok(pinned) => self.known.get(&key_of(pinned, &file.name)),
            Err(_) => self.unopened.get(&file.name).map(|unopened| &unopened.code),
        };
        if let Some(known) = known.filter(|known| !known.is_due_for_retry(now)) {
            return known.clone();
        }
        let code = CodeFile::new(&file.name, now);
        let new = Unopened { pids: pids.into(), file: file.clone(), priority, code: code.clone() };
        self.index(system, new, pinned, now);
        code
    }

    fn retry_unopened(&mut self, system: &dyn System, now: Timestamp) {
        for unopened in std::mem::take(&mut self.unopened).into_values() {
            let pinned = self.pin(system, &unopened.pids, &unopened.file);
            self.index(system, unopened, pinned, now);
            self.indexer.notify_progress();
        }
    }

    /// Starts indexing a file, or puts that off during a shortage, or gives it up.
    fn index(
        &mut self,
        system: &dyn System,
        new: Unopened,
        pinned: Result<PinnedFile, PinError>,
        now: Timestamp,
    ) {
        let Unopened { pids, file, priority, code } = &new;
        let reason = match pinned {
            Ok(pinned) => {
                let key = key_of(&pinned, &file.name);
                code.origin.get_or_init(|| (pinned.version, system.remote_mount(pids, &pinned)));
                let opened = open(system, pids, file, &code.binary, pinned, code.mount());
                if self.known.len() < MAX_FILES_IN_USE
                    && self.indexer.index(opened, code.module.clone(), *priority)
                {
                    self.known.insert(key, new.code);
                    return;
                }
                "too many binaries are in use, or waiting to be indexed".to_owned()
            }
            Err(error)
                if error.is_shortage()
                    && code.is_worth_waiting_for(now)
                    && self.unopened.len() < MAX_UNOPENED =>
            {
                self.problems.report(format!("{} is tried again: {error}", code.binary.path));
                self.unopened.insert(file.name.clone(), new);
                return;
            }
            Err(error) => error.to_string(),
        };
        self.problems.report(format!("{} has no names: {reason}", code.binary.path));
        code.binary.set_symbols(Symbols::Unavailable);
        code.module.get_or_init(|| Err(Failure::Transient));
    }

    /// Records a sample in `code`, and now and then checks for better debug information.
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
        if let UnwindInfo::Ready(module) = code.unwind_info()
            && !(code.binary.is_pending() || code.binary.is_stalled())
            && let Ok(pinned) = system.pin(pids, file)
        {
            let opened = open(system, pids, file, &code.binary, pinned, code.mount());
            self.indexer.refresh(opened, module.clone());
        }
    }

    /// A sample that waits for one file has yet to ask for those of its callers.
    pub(super) fn sweep(&mut self, system: &dyn System, now: Timestamp, oldest_waiting: Timestamp) {
        self.retry_unopened(system, now);
        self.indexer.sweep(now);
        self.held.retain(|_, (_, last_mapped)| now.min(oldest_waiting) < *last_mapped + HOLD);
        let keep = if self.known.len() > MAX_FILES { HOLD } else { KEEP_UNUSED };
        let unused = self.known.extract_if(|_, code| {
            Rc::strong_count(code) == 1 && now >= code.last_used.get() + keep
        });
        self.indexer
            .release(unused.map(|(_, code)| (code.binary.shared(), code.module.clone())).collect());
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
