//! Opening paths that other people control.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// Looks before it opens: opening a FIFO blocks, and opening a device can have effects.
#[cfg(target_os = "linux")]
pub(crate) fn open_regular(root: Option<BorrowedFd<'_>>, path: &Path) -> io::Result<File> {
    use std::os::fd::AsRawFd;

    use rustix::fs::ResolveFlags;

    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let inside = |root, flags| {
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        rustix::fs::openat2(root, path, flags, Mode::empty(), confined)
    };
    let handle = File::from(match root {
        Some(root) => match inside(root, flags) {
            Err(rustix::io::Errno::NOENT) if inside(root, flags | OFlags::NOFOLLOW).is_ok() => {
                return Err(io::Error::other("it links to nothing inside the root of the process"));
            }
            result => result?,
        },
        None => rustix::fs::open(path, flags, Mode::empty())?,
    });
    // `/proc/kcore` passes for a regular ELF file, and reading `/proc/kmsg` blocks.
    let is_kernel_made =
        [libc::PROC_SUPER_MAGIC, libc::SYSFS_MAGIC, libc::TRACEFS_MAGIC, libc::DEBUGFS_MAGIC]
            .contains(&rustix::fs::fstatfs(&handle)?.f_type);
    if is_kernel_made || !handle.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // Without `NONBLOCK`, the file's owner could stall this with a lease.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty())?
        .into())
}

/// Inside a root, no link is followed at all.
#[cfg(target_os = "macos")]
pub(crate) fn open_regular(root: Option<BorrowedFd<'_>>, path: &Path) -> io::Result<File> {
    use rustix::fs::{AtFlags, CWD, FileType};

    let mut flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let (directory, path) = match root {
        Some(root) => {
            flags |= OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY.cast_unsigned());
            (root, normalize(path).components().skip(1).collect())
        }
        None => (CWD, path.to_owned()),
    };
    if !FileType::from_raw_mode(rustix::fs::statat(directory, &path, AtFlags::empty())?.st_mode)
        .is_file()
    {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(rustix::fs::openat(directory, &path, flags, Mode::empty())?.into())
}

/// An absolute path without `.` and `..`.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    path.components().fold("/".into(), |mut normal: PathBuf, part| {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => _ = normal.pop(),
            _ => {}
        }
        normal
    })
}
