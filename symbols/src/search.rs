//! Finds the files that a worker asks for. What it asks for comes out of an untrusted binary, so every
//! path stays inside the root of the process that ran it, and only ELF files are handed over.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::digest::{Digest, Stamp};
use crate::error::{Context, Error};

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

/// A binary, and where to look for its debug information.
#[derive(Debug)]
pub struct Source {
    /// The binary. Its file offset is neither used nor moved.
    pub file: File,
    /// Its path as the process sees it.
    pub path: PathBuf,
    /// The root directory of the process. `None` is the host's.
    pub root: Option<OwnedFd>,
}

impl Source {
    /// A binary on the host. Anything but a regular file is refused without blocking.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = open_regular(None, path).to(format!("open {}", path.display()))?;
        Ok(Self { file, path: path.canonicalize().unwrap_or_else(|_| path.into()), root: None })
    }
}

/// A file that a worker would like to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Want {
    /// The debug file for this build-id, from a `.build-id` tree.
    BuildId(String),
    /// The file that `.gnu_debuglink` names.
    DebugLink(String),
}

/// A request and a digest of the files that answered it. While that holds, so does the index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Input {
    want: Want,
    answer: Digest,
}

/// A path at which something was found: the file, or why it is not handed over.
pub(crate) struct Candidate {
    pub(crate) path: String,
    pub(crate) file: Result<File, String>,
}

impl Input {
    pub(crate) fn new(want: Want, candidates: &[Candidate]) -> Self {
        let stamps: Vec<_> =
            candidates.iter().map(|it| it.file.as_ref().map(|file| Stamp::of(file).ok())).collect();
        Self { want, answer: Digest::of(&stamps) }
    }
}

pub(crate) struct Search<'a> {
    pub(crate) source: &'a Source,
    pub(crate) debug_dirs: &'a [PathBuf],
}

/// A path, and the directory that it may not leave.
type Place<'a> = (Option<BorrowedFd<'a>>, PathBuf);

impl Search<'_> {
    /// How the same requests would be answered now.
    pub(crate) fn repeat(&self, inputs: &[Input]) -> Vec<Input> {
        inputs.iter().map(|input| Input::new(input.want.clone(), &self.find(&input.want))).collect()
    }

    pub(crate) fn find(&self, want: &Want) -> Vec<Candidate> {
        let mut seen = Vec::from_iter(Stamp::of(&self.source.file));
        let mut candidates = Vec::new();
        for (root, path) in self.places(want) {
            let file = match open_elf(root, &path) {
                Ok((stamp, _)) if seen.contains(&stamp) => continue,
                Ok((stamp, file)) => {
                    seen.push(stamp);
                    Ok(file)
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                    ) =>
                {
                    continue;
                }
                Err(error) => Err(error.to_string()),
            };
            candidates.push(Candidate { path: path.display().to_string(), file });
        }
        candidates
    }

    fn places(&self, want: &Want) -> Vec<Place<'_>> {
        let root = self.source.root.as_ref().map(AsFd::as_fd);
        let directory = self.source.path.parent().unwrap_or(Path::new("/"));
        match want {
            Want::BuildId(id)
                if id.len() > 2 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
            {
                self.in_debug_dirs(format!(".build-id/{}/{}.debug", &id[..2], &id[2..]).as_ref())
            }
            Want::DebugLink(name) if is_file_name(name) => {
                let mut places =
                    vec![(root, directory.join(name)), (root, directory.join(".debug").join(name))];
                places.extend(self.in_debug_dirs(&directory.join(name)));
                places.extend(self.debug_dirs.iter().map(|directory| (None, directory.join(name))));
                places
            }
            _ => Vec::new(),
        }
    }

    /// `path` under each of the host's debug directories, then under the process's own.
    fn in_debug_dirs(&self, path: &Path) -> Vec<Place<'_>> {
        let relative: PathBuf = path
            .components()
            .filter(|part| matches!(part, std::path::Component::Normal(_)))
            .collect();
        let system = Path::new(SYSTEM_DEBUG_DIR);
        let host = self
            .debug_dirs
            .iter()
            .map(PathBuf::as_path)
            .chain([system])
            .map(|directory| (None, directory));
        let own = self.source.root.iter().map(|root| (Some(root.as_fd()), system));
        host.chain(own).map(|(root, directory)| (root, directory.join(&relative))).collect()
    }
}

fn is_file_name(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|last| last == name)
}

fn open_elf(root: Option<BorrowedFd<'_>>, path: &Path) -> io::Result<(Stamp, File)> {
    let file = open_regular(root, path)?;
    let mut magic = [0; 4];
    if file.read_exact_at(&mut magic, 0).is_err() || magic != object::elf::ELFMAG {
        return Err(io::Error::other("it is not an ELF file"));
    }
    Ok((Stamp::of(&file)?, file))
}

/// Looks before it opens: opening a FIFO blocks, and opening a device can have effects.
#[cfg(target_os = "linux")]
pub(crate) fn open_regular(root: Option<BorrowedFd<'_>>, path: &Path) -> io::Result<File> {
    use std::os::fd::AsRawFd;

    use rustix::fs::ResolveFlags;

    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let handle = File::from(match root {
        Some(root) => rustix::fs::openat2(
            root,
            path,
            flags,
            Mode::empty(),
            ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
        )?,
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

#[cfg(not(target_os = "linux"))]
pub(crate) fn open_regular(root: Option<BorrowedFd<'_>>, path: &Path) -> io::Result<File> {
    if root.is_some() {
        return Err(io::ErrorKind::Unsupported.into());
    }
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?
        .into())
}
