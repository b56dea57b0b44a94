//! The binaries that frames lie in, and the threads that compile them.

mod compiler;

use std::sync::{
    Arc, Mutex, OnceLock, PoisonError,
    atomic::{AtomicU64, Ordering},
};

use profd_symbols::Index;

pub(crate) use self::compiler::{Compiler, LayoutSlot, OpenFile};

/// Unique for as long as the daemon runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BinaryId(u64);

/// A file or a part of the kernel. Its build-id and names arrive after its first samples.
#[derive(Debug)]
pub(crate) struct Binary {
    pub id: BinaryId,
    pub path: String,
    pub is_kernel: bool,
    build_id: OnceLock<String>,
    names: Mutex<Names>,
}

#[derive(Clone, Debug)]
pub(crate) enum Names {
    Pending,
    Indexed(Index),
    /// All of it is this one function.
    Function(Arc<str>),
    Unavailable,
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
        Arc::new(Self { id, path, is_kernel, build_id, names: Mutex::new(names) })
    }

    /// Empty until it is known.
    pub(crate) fn build_id(&self) -> &str {
        self.build_id.get().map_or("", String::as_str)
    }

    pub(crate) fn names(&self) -> Names {
        self.names.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn is_pending(&self) -> bool {
        matches!(self.names(), Names::Pending)
    }

    fn set_names(&self, names: Names) {
        *self.names.lock().unwrap_or_else(PoisonError::into_inner) = names;
    }
}
