//! The contents of a file, and the one place where files are mapped.

use std::fs::File;
use std::io;
use std::ops::Deref;

use memmap2::{Mmap, MmapOptions};

pub(crate) enum Bytes {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Bytes {
    #[expect(unsafe_code, reason = "mapping a file")]
    pub(crate) fn map(file: &File) -> io::Result<Self> {
        // Plain `fstat` takes no path, so the sandbox can allow it.
        let length = usize::try_from(rustix::fs::fstat(file)?.st_size).map_err(io::Error::other)?;
        // SAFETY: cache entries are replaced by renaming and never written in place. Other people's
        // files may change, so only a worker maps them, and its output is not trusted.
        unsafe { MmapOptions::new().len(length).map_copy_read_only(file) }.map(Self::Mapped)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

/// A file without a name, which needs no room on any disk.
pub(crate) fn anonymous_file() -> io::Result<File> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::memfd_create("profd-symbols", rustix::fs::MemfdFlags::CLOEXEC)?.into());
    #[cfg(not(target_os = "linux"))]
    return tempfile::tempfile();
}
