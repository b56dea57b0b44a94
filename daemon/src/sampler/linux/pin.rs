//! Gets hold of the very file that a process has mapped.

use std::{
    fs::{self, File},
    io::{self, Write},
    ops::Range,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    path::Path,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use profd_unwind::RuntimeAddress;
use rustix::{
    fs::{
        AtFlags, FileType, MemfdFlags, Mode, OFlags, ResolveFlags, Statx, StatxFlags,
        StatxTimestamp,
    },
    time::{ClockId, clock_getres},
};

use super::{live_thread, maps, mounts, overlay, root_of_thread};
use crate::sampler::{FileMapping, FileVersion, MappedInode, Pid, PinError, PinnedFile};

/// `O_PATH` opens no device and waits for no FIFO, whatever a process has put in the file's place.
pub(super) const PIN: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const OVERLAYFS: u64 = 0x794c_7630;
const BTRFS: u64 = 0x9123_683e;
const MAX_VDSO_BYTES: u64 = 1 << 20;

/// A regular file that may be the one which the kernel reported.
struct Candidate {
    descriptor: OwnedFd,
    stat: Statx,
    /// Set if `stat` cannot tell, so that it has to be confirmed when it is opened.
    unconfirmed: Option<MappedInode>,
}

impl Candidate {
    fn pin(self) -> PinnedFile {
        PinnedFile { unconfirmed: self.unconfirmed, ..pinned(self.descriptor, &self.stat) }
    }
}

pub(super) fn pin(pids: &[Pid], file: &FileMapping) -> Result<PinnedFile, PinError> {
    let found = search(pids, file);
    if matches!(found, Err(PinError::Gone)) {
        // The search holds two descriptors at a time, and finds nothing if it cannot get them.
        rustix::fs::open("/", PIN, Mode::empty()).map_err(io::Error::from)?.try_clone()?;
    }
    found
}

fn search(pids: &[Pid], file: &FileMapping) -> Result<PinnedFile, PinError> {
    let threads = || pids.iter().filter_map(|&pid| live_thread(pid));
    if file.name.path == Path::new(maps::VDSO) {
        return pin_vdso(|| threads().next(), file);
    }
    // The first try nearly always works, and is the cheapest.
    let tids = pids.iter().copied().take(1).chain(threads());
    let mapped = tids.filter_map(|tid| while_mapped(tid, file)).map(Ok);
    // A daemon in a container or a sandbox sees the host's files only through the first process.
    let named = threads().chain([std::process::id(), 1]).filter_map(|tid| by_name(tid, file));
    // With the mapping gone, the inode may have been rewritten, or freed and used again.
    let named = named.filter_map(|found| {
        match ensure_before_mapping(found.stat.stx_ctime, stamp_lag(), file) {
            Ok(()) => Some(Ok(found)),
            Err(error) => found.unconfirmed.is_none().then_some(Err(error)),
        }
    });
    let mut likeliest = None;
    for found in mapped.chain(named) {
        match found? {
            sure if sure.unconfirmed.is_none() => return Ok(sure.pin()),
            unconfirmed => _ = likeliest.get_or_insert(unconfirmed),
        }
    }
    likeliest.map(Candidate::pin).ok_or(PinError::Gone)
}

fn by_name(tid: Pid, file: &FileMapping) -> Option<Candidate> {
    let descriptor = by_path(&root_of_thread(tid)?, &file.name.path)?;
    // `verify` asks the file system about a file with other numbers, which a server could stall.
    let FileVersion { device, inode, .. } = version(&cached_stat(&descriptor).ok()?);
    if (device, inode) != (file.name.device, file.name.inode) && is_remote(&descriptor, tid) {
        return None;
    }
    verify(descriptor, file)
}

fn is_remote(descriptor: &OwnedFd, tid: Pid) -> bool {
    mounts::remote(descriptor, std::iter::once(tid)).is_some()
}

fn while_mapped(tid: Pid, file: &FileMapping) -> Option<Candidate> {
    let found = verify(by_mapping(tid, file)?, file)?;
    if ensure_before_mapping(found.stat.stx_ctime, stamp_lag(), file).is_ok() {
        return Some(found);
    }
    // A write copies the file up, and the process goes on running the lower layer's.
    let was_written = ensure_before_mapping(found.stat.stx_mtime, Duration::ZERO, file).is_err();
    if was_written
        && !is_remote(&found.descriptor, tid)
        && file_system(&found.descriptor)? == OVERLAYFS
    {
        return None;
    }
    // Between the open and the `stat`, the process may have ended and the file been rewritten.
    verify(by_mapping(tid, file)?, file).map(|_| found)
}

pub(super) fn pin_again(held: &PinnedFile, file: &FileMapping) -> Result<PinnedFile, PinError> {
    let descriptor = held.descriptor.try_clone()?;
    if file.name.path == Path::new(maps::VDSO) {
        return Ok(PinnedFile { descriptor, ..*held });
    }
    let found = verify(descriptor, file).ok_or(PinError::Gone)?;
    let stat = &found.stat;
    // A held inode cannot be used again, and deleting it sets its change time.
    if (version(stat).modified, stat.stx_size) == (held.version.modified, held.version.size) {
        ensure_before_mapping(stat.stx_mtime, Duration::ZERO, file)?;
    } else {
        // `cp -p` dates its writes back, but cannot do that to the change time.
        let change = if stat.stx_nlink > 0 { stat.stx_ctime } else { stat.stx_mtime };
        ensure_before_mapping(change, stamp_lag(), file)?;
    }
    Ok(found.pin())
}

/// How long before a write its stamp may lie: files are stamped with the time of the last tick.
fn stamp_lag() -> Duration {
    clock_getres(ClockId::RealtimeCoarse).try_into().unwrap_or_default()
}

fn ensure_before_mapping(
    change: StatxTimestamp,
    lag: Duration,
    file: &FileMapping,
) -> Result<(), PinError> {
    let change = Duration::new(change.tv_sec.cast_unsigned(), change.tv_nsec);
    let since_mapping = (file.seen - lag).wall()..SystemTime::now();
    if SystemTime::UNIX_EPOCH.checked_add(change).is_some_and(|at| since_mapping.contains(&at)) {
        return Err(PinError::Rewritten);
    }
    Ok(())
}

/// Looks only at what the kernel has cached, since a stalled file system must not stop the sampling.
fn by_path(root: &OwnedFd, path: &Path) -> Option<OwnedFd> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS | ResolveFlags::CACHED;
    let open = || rustix::fs::openat2(root, path, PIN, Mode::empty(), resolve);
    // A mount or rename anywhere can make one try fail.
    std::iter::repeat_with(open).take(3).find_map(Result::ok)
}

fn by_mapping(tid: Pid, file: &FileMapping) -> Option<OwnedFd> {
    let directory = format!("/proc/{tid}/map_files");
    let (start, end) = (file.range.start.0, file.range.end.0);
    let open =
        |name: &str| rustix::fs::open(format!("{directory}/{name}"), PIN, Mode::empty()).ok();
    open(&format!("{start:x}-{end:x}")).or_else(|| {
        // The mapping may have been split since, as the dynamic linker does with its first one.
        let prefix = format!("{start:x}-");
        let mut names = fs::read_dir(&directory)
            .ok()?
            .flatten()
            .filter_map(|e| e.file_name().into_string().ok());
        open(&names.find(|name| name.starts_with(&prefix))?)
    })
}

/// Passes a regular file, unless it is surely not the one which the kernel reported.
fn verify(descriptor: OwnedFd, file: &FileMapping) -> Option<Candidate> {
    let stat = cached_stat(&descriptor).ok()?;
    if FileType::from_raw_mode(stat.stx_mode.into()) != FileType::RegularFile {
        return None;
    }
    let same_inode = stat.stx_ino == file.name.inode;
    // Stacked file systems give `stat` other numbers than they give the mapping.
    let unconfirmed = if same_inode && version(&stat).device == file.name.device {
        None
    } else {
        match file_system(&descriptor)? {
            // Its `xino` feature keeps the layer in the highest bits.
            OVERLAYFS if stat.stx_ino << 16 == file.name.inode << 16 => None,
            OVERLAYFS => Some(MappedInode::of(&file.name)),
            BTRFS if same_inode => None,
            _ => return None,
        }
    };
    Some(Candidate { descriptor, stat, unconfirmed })
}

fn file_system(descriptor: &OwnedFd) -> Option<u64> {
    Some(rustix::fs::fstatfs(descriptor).ok()?.f_type.cast_unsigned())
}

fn cached_stat(file: impl AsFd) -> io::Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    Ok(rustix::fs::statx(file, "", flags, StatxFlags::BASIC_STATS)?)
}

pub(in crate::sampler) fn cached_version(file: &File) -> io::Result<FileVersion> {
    cached_stat(file).map(|stat| version(&stat))
}

fn version(stat: &Statx) -> FileVersion {
    FileVersion {
        device: rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor),
        inode: stat.stx_ino,
        size: stat.stx_size,
        modified: (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec),
        changed: (stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec),
    }
}

pub(super) fn pinned(descriptor: OwnedFd, stat: &Statx) -> PinnedFile {
    PinnedFile { version: version(stat), descriptor, unconfirmed: None, reopen }
}

fn reopen(pinned: &PinnedFile) -> io::Result<File> {
    // Without NONBLOCK, the file's owner could stall this with a lease.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let link = format!("/proc/self/fd/{}", pinned.descriptor.as_raw_fd());
    let file = rustix::fs::open(link, flags, Mode::empty())?.into();
    if let Some(wanted) = pinned.unconfirmed {
        overlay::confirm(&file, wanted)?;
    }
    Ok(file)
}

/// The vDSO is no file. The daemon's own copy serves, unless the process has another word size.
fn pin_vdso(tid: impl Fn() -> Option<Pid>, file: &FileMapping) -> Result<PinnedFile, PinError> {
    static OWN: OnceLock<PinnedFile> = OnceLock::new();
    if file.name.inode != u64::from(usize::BITS) {
        return copy_vdso(tid().ok_or(PinError::Gone)?, &file.range);
    }
    if let Some(own) = OWN.get() {
        return pin_again(own, file);
    }
    let own = maps::snapshot(std::process::id()).into_iter().flat_map(|own| own.mappings);
    let vdso = own.filter_map(|mapping| mapping.file).find(|own| own.name == file.name);
    let copy = copy_vdso(std::process::id(), &vdso.ok_or(PinError::Gone)?.range)?;
    pin_again(OWN.get_or_init(|| copy), file)
}

fn copy_vdso(tid: Pid, range: &Range<RuntimeAddress>) -> Result<PinnedFile, PinError> {
    let size = (range.end.0 - range.start.0).min(MAX_VDSO_BYTES);
    let mut image = vec![0; usize::try_from(size).unwrap_or_default()];
    File::open(format!("/proc/{tid}/mem"))?.read_exact_at(&mut image, range.start.0)?;
    let mut copy =
        File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC).map_err(io::Error::from)?);
    copy.write_all(&image)?;
    copy.set_modified(SystemTime::UNIX_EPOCH)?;
    // A process can change its own vDSO, which must not change that of the others.
    let mut hasher = std::hash::DefaultHasher::new();
    std::hash::Hasher::write(&mut hasher, &image);
    let version =
        FileVersion { inode: std::hash::Hasher::finish(&hasher), size, ..FileVersion::default() };
    Ok(PinnedFile { version, descriptor: copy.into(), unconfirmed: None, reopen })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use profd_unwind::FileOffset;
    use tempfile::NamedTempFile;

    use super::*;
    use crate::{
        clock::Timestamp,
        sampler::{FileName, Origin},
    };

    /// A file, and its mapping this long after the stamp of its last write.
    fn mapped_after(delay: Duration) -> (NamedTempFile, FileMapping) {
        let mut file = NamedTempFile::new().unwrap();
        file.write_all(b"code").unwrap();
        let metadata = file.as_file().metadata().unwrap();
        let seen = Timestamp::now() - metadata.modified().unwrap().elapsed().unwrap() + delay;
        let name = FileName {
            path: file.path().into(),
            device: metadata.dev(),
            inode: metadata.ino(),
            ..FileName::default()
        };
        let (range, origin) = (RuntimeAddress(0)..RuntimeAddress(1), Origin::Offset(FileOffset(0)));
        (file, FileMapping { name, range, origin, seen })
    }

    #[test]
    fn a_file_stamped_in_the_tick_of_its_mapping_may_have_been_rewritten() {
        let (_file, mapping) = mapped_after(stamp_lag() / 2);
        assert!(matches!(pin(&[], &mapping), Err(PinError::Rewritten)));
    }

    #[test]
    fn a_held_file_is_refused_after_a_write_that_was_dated_back() {
        let delay = Duration::from_millis(200);
        let (mut file, mapping) = mapped_after(delay);
        std::thread::sleep(2 * delay);
        let held = pin(&[], &mapping).unwrap();
        assert!(pin_again(&held, &mapping).is_ok());
        file.write_all(b"more").unwrap();
        file.as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert!(matches!(pin_again(&held, &mapping), Err(PinError::Rewritten)));
    }
}
