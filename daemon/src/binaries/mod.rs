//! The binaries that frames lie in, and the threads that index them.

mod file;
mod indexer;
mod jobs;
mod pools;
mod remote;
mod symbols;

use std::{
    ops::Deref,
    rc::Rc,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use profd_profile::FrameKind;
use profd_symbols::ModuleInfo;
use profd_unwind::LinkAddress;

pub(crate) use self::{
    file::OpenFile,
    indexer::{BlockingIndexer, Indexer},
    jobs::{Failure, IndexCounts, ModuleSlot, Priority},
    symbols::{LateSymbols, Segments, Symbolizer, Symbols},
};

/// Unique for as long as the daemon runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BinaryId(u64);

impl From<BinaryId> for u64 {
    fn from(id: BinaryId) -> Self {
        id.0
    }
}

/// A file, a part of the kernel, or a runtime's code. Its build-id and symbols can arrive after its
/// first samples.
#[derive(Debug)]
pub(crate) struct Binary {
    pub id: BinaryId,
    pub path: String,
    pub kind: FrameKind,
    build_id: OnceLock<String>,
    key: OnceLock<String>,
    symbols: Mutex<Symbols>,
    revision: AtomicU32,
    is_assembly: AtomicBool,
    segments: OnceLock<Segments>,
    /// Set for a file on a remote file system.
    is_stalled: OnceLock<Arc<AtomicBool>>,
    /// Set if its addresses are file offsets in this other binary, whose symbols it has.
    original: Option<Arc<Binary>>,
}

/// A binary as frames hold it. Counting atomically for each frame would be a fifth of a sample's cost.
#[derive(Clone, Debug)]
#[expect(clippy::redundant_allocation, reason = "the outer count is the cheap one")]
pub(crate) struct LocalBinary(Rc<Arc<Binary>>);

impl LocalBinary {
    pub(crate) fn shared(&self) -> Arc<Binary> {
        Arc::clone(self)
    }
}

impl From<Arc<Binary>> for LocalBinary {
    fn from(binary: Arc<Binary>) -> Self {
        Self(binary.into())
    }
}

impl Deref for LocalBinary {
    type Target = Arc<Binary>;

    fn deref(&self) -> &Arc<Binary> {
        &self.0
    }
}

impl Binary {
    pub(crate) fn user(path: String, symbols: Symbols) -> Arc<Self> {
        Arc::new(Self::new(path, symbols))
    }

    /// Code that lies in no file. `name` stands for its path.
    pub(crate) fn runtime(kind: FrameKind, name: &str, symbols: Symbols) -> Arc<Self> {
        Arc::new(Self { kind, ..Self::new(name.into(), symbols) })
    }

    pub(crate) fn kernel(name: String, build_id: String, symbols: Symbols) -> Arc<Self> {
        Arc::new(Self {
            kind: FrameKind::Kernel,
            build_id: build_id.into(),
            ..Self::new(name, symbols)
        })
    }

    /// Stands for this binary in frames of which only the file offset is known. It has no build-id,
    /// so that nobody takes those for addresses.
    pub(crate) fn by_offset(self: &Arc<Self>, key: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            key: key.map(OnceLock::from).unwrap_or_default(),
            original: Some(self.clone()),
            ..Self::new(self.path.clone(), Symbols::Unavailable)
        })
    }

    fn new(path: String, symbols: Symbols) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: BinaryId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            path,
            kind: FrameKind::Native,
            build_id: OnceLock::new(),
            key: OnceLock::new(),
            symbols: Mutex::new(symbols),
            revision: AtomicU32::new(0),
            is_assembly: AtomicBool::new(false),
            segments: OnceLock::new(),
            is_stalled: OnceLock::new(),
            original: None,
        }
    }

    /// That of its frames. A file's is known before any frame lies in it.
    pub(crate) fn frame_kind(&self) -> FrameKind {
        if self.is_assembly.load(Ordering::SeqCst) { FrameKind::Dotnet } else { self.kind }
    }

    fn describe(&self, module: &ModuleInfo) {
        self.is_assembly.store(module.is_assembly(), Ordering::SeqCst);
        self.identify(module.build_id(), &module.key().to_string());
        self.segments.get_or_init(|| Segments(module.code_segments().into()));
    }

    fn follow_stalls(&self, is_stalled: &Arc<AtomicBool>) {
        self.is_stalled.get_or_init(|| is_stalled.clone());
    }

    /// Whether its file system does not answer.
    pub(crate) fn is_stalled(&self) -> bool {
        let flag = self.original.as_deref().unwrap_or(self).is_stalled.get();
        flag.is_some_and(|flag| flag.load(Ordering::SeqCst))
    }

    pub(crate) fn identify(&self, build_id: &str, key: &str) {
        self.build_id.get_or_init(|| build_id.to_owned());
        self.key.get_or_init(|| key.to_owned());
    }

    /// Equal only for files with equal contents. A file has it before any frame lies in it.
    pub(crate) fn key(&self) -> Option<&str> {
        self.key.get().map(String::as_str)
    }

    /// Changes whenever its symbols do.
    pub(crate) fn revision(&self) -> u32 {
        self.original.as_deref().unwrap_or(self).revision.load(Ordering::SeqCst)
    }

    /// Empty until it is known.
    pub(crate) fn build_id(&self) -> &str {
        self.build_id.get().map_or("", String::as_str)
    }

    pub(crate) fn symbols(&self) -> Symbols {
        let Some(original) = &self.original else { return self.symbols.lock().clone() };
        match (original.symbols(), original.segments.get()) {
            (Symbols::Indexed(index), Some(segments)) => Symbols::ByOffset(index, segments.clone()),
            (Symbols::Pending, _) => Symbols::Pending,
            _ => Symbols::Unavailable,
        }
    }

    /// Also while its symbols are pending.
    pub(crate) fn lacks_symbol_at(&self, address: LinkAddress) -> bool {
        !matches!(self.symbols(), Symbols::Indexed(index) if index.lookup(address).next().is_some())
    }

    /// Whether its symbols are worth waiting for.
    pub(crate) fn is_pending(&self) -> bool {
        matches!(self.symbols(), Symbols::Pending) && !self.is_stalled()
    }

    pub(crate) fn set_symbols(&self, symbols: Symbols) {
        let mut current = self.symbols.lock();
        *current = symbols;
        self.revision.fetch_add(1, Ordering::SeqCst);
    }
}
