//! The contents of a file, and the one place where files are mapped.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::path::Path;

use memmap2::{Mmap, MmapOptions, UncheckedAdvice};

pub(crate) enum Bytes {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

impl Bytes {
    #[expect(unsafe_code, reason = "mapping a file")]
    pub(crate) fn map(file: &File) -> io::Result<Self> {
        // Plain `fstat` takes no path, so the sandbox can allow it.
        let length = usize::try_from(rustix::fs::fstat(file)?.st_size).map_err(io::Error::other)?;
        // SAFETY: a file with a name may change, so only a worker maps one, and its output is not
        // trusted. Any other process maps only files that nobody else can open.
        unsafe { MmapOptions::new().len(length).map_copy_read_only(file) }.map(Self::Mapped)
    }

    /// Leaves the pages that have been read to the page cache, where they count for no process.
    #[expect(unsafe_code, reason = "unmapping pages")]
    pub(crate) fn release_pages(&self) {
        if let Self::Mapped(map) = self {
            // SAFETY: the mapping is never written to, so its pages come back with the same contents.
            unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) }.ok();
        }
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

/// A filled file that no other process can open. It lies on the disk of `directory`, so that the
/// kernel can drop its pages, or in memory if that disk is full or is no local one.
pub(crate) fn private_file(
    directory: &Path,
    mut fill: impl FnMut(&File) -> io::Result<()>,
) -> io::Result<File> {
    let mut filled = |file: File| fill(&file).map(|()| file);
    unnamed_in(directory).and_then(&mut filled).or_else(|_| filled(anonymous_file()?))
}

#[cfg(target_os = "linux")]
fn unnamed_in(directory: &Path) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags};
    let flags = OFlags::TMPFILE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
    Ok(rustix::fs::open(directory, flags, Mode::RUSR | Mode::WUSR)?.into())
}

#[cfg(not(target_os = "linux"))]
fn unnamed_in(directory: &Path) -> io::Result<File> {
    tempfile::tempfile_in(directory)
}
