//! The binaries that frames lie in, and the threads that compile them.

mod compiler;
mod lanes;

use std::{
    ops::Deref,
    rc::Rc,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
};

use profd_symbols::Index;
use profd_unwind::LinkAddress;

pub(crate) use self::compiler::{Compiler, LayoutSlot, OpenFile, Precedence};
use crate::{locks::lock, runtimes::Sites};

/// Unique for as long as the daemon runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BinaryId(u64);

impl From<BinaryId> for u64 {
    fn from(id: BinaryId) -> Self {
        id.0
    }
}

/// A file or a part of the kernel. Its build-id and names arrive after its first samples.
#[derive(Debug)]
pub(crate) struct Binary {
    pub id: BinaryId,
    pub path: String,
    pub is_kernel: bool,
    build_id: OnceLock<String>,
    key: OnceLock<String>,
    names: Mutex<Names>,
    revision: AtomicU32,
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

#[derive(Clone, Debug)]
pub(crate) enum Names {
    Pending,
    Indexed(Index),
    /// All of it is this one function.
    Function(Arc<str>),
    /// All of it is this function of an interpreted program, and an address is a line number.
    Script(Arc<ScriptFunction>),
    /// Its addresses are the numbers of frames in generated code.
    Generated(Arc<Sites>),
    Unavailable,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ScriptFunction {
    pub name: String,
    pub file: String,
    pub first_line: u32,
}

impl ScriptFunction {
    /// Line 0 is an unknown one.
    pub(crate) fn frame_name(&self, line: u32) -> String {
        let Self { name, file, .. } = self;
        let file = file.rsplit_once('/').map_or(file.as_str(), |(_, last)| last);
        if line == 0 { format!("{name} ({file})") } else { format!("{name} ({file}:{line})") }
    }
}

impl Binary {
    pub(crate) fn user(path: String, names: Names) -> Arc<Self> {
        Self::new(path, false, OnceLock::new(), names)
    }

    pub(crate) fn kernel(name: String, build_id: String, names: Names) -> Arc<Self> {
        Self::new(name, true, build_id.into(), names)
    }

    fn new(path: String, is_kernel: bool, build_id: OnceLock<String>, names: Names) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = BinaryId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let (key, revision) = Default::default();
        Arc::new(Self { id, path, is_kernel, build_id, key, names: Mutex::new(names), revision })
    }

    pub(crate) fn identify(&self, build_id: &str, key: &str) {
        self.build_id.get_or_init(|| build_id.to_owned());
        self.key.get_or_init(|| key.to_owned());
    }

    /// Equal only for files with equal contents. A file has it before any frame lies in it.
    pub(crate) fn key(&self) -> Option<&str> {
        self.key.get().map(String::as_str)
    }

    /// Changes whenever its names do.
    pub(crate) fn revision(&self) -> u32 {
        self.revision.load(Ordering::SeqCst)
    }

    /// Empty until it is known.
    pub(crate) fn build_id(&self) -> &str {
        self.build_id.get().map_or("", String::as_str)
    }

    pub(crate) fn names(&self) -> Names {
        lock(&self.names).clone()
    }

    /// Also while its names are pending.
    pub(crate) fn lacks_name_at(&self, address: LinkAddress) -> bool {
        !matches!(self.names(), Names::Indexed(index) if index.lookup(address).next().is_some())
    }

    pub(crate) fn is_pending(&self) -> bool {
        matches!(self.names(), Names::Pending)
    }

    pub(crate) fn set_names(&self, names: Names) {
        let mut current = lock(&self.names);
        *current = names;
        self.revision.fetch_add(1, Ordering::SeqCst);
    }
}
