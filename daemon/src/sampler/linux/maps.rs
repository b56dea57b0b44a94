//! A process's executable mappings.

use std::{
    ffi::OsStr,
    fs,
    io::{self, Read},
    ops::Range,
    os::unix::ffi::OsStrExt,
};

use procfs::{
    FromBufRead,
    process::{MMPermissions, MemoryMap, MemoryMaps},
};
use profd_symbols::Source;
use profd_unwind::{FileOffset, RuntimeAddress};

use crate::{
    clock::Timestamp,
    sampler::{CodeMapping, FileMapping, FileName, Origin, Pid, Snapshot},
};

pub(super) const VDSO: &str = "[vdso]";
/// Executable pages that the kernel puts into any process. None has generated them.
const KERNEL_PAGES: [&str; 5] =
    ["[vsyscall]", "[uprobes]", "[uprobes-trampoline]", "[vectors]", "[sigpage]"];
const DELETED: &[u8] = b" (deleted)";
/// Names under which the kernel shows anonymous memory as a file.
const ANONYMOUS: [&str; 3] = ["/anon_hugepage", "/dev/zero", "/SYSV"];
/// A JIT compiler shares such a file with a writable mapping. A loader never maps a binary so.
const IN_MEMORY: [&str; 2] = ["/memfd:", "/dev/shm/"];
/// `vm.max_map_count` lines of ordinary length.
const MAX_MAPS_BYTES: u64 = 16 << 20;

/// A mapping as `/proc` or a perf record describes it, unless it is one of the kernel's own pages.
pub(crate) fn code_mapping(
    range: Range<RuntimeAddress>,
    mut name: FileName,
    mut offset: FileOffset,
    is_shared: bool,
    seen: Timestamp,
) -> Option<CodeMapping> {
    let path = name.path.as_os_str().as_bytes();
    if KERNEL_PAGES.iter().any(|page| path == page.as_bytes()) {
        return None;
    }
    let is_among = |prefixes: &[&str]| prefixes.iter().any(|it| path.starts_with(it.as_bytes()));
    let is_file = name.inode != 0 && !is_among(&ANONYMOUS) && !(is_shared && is_among(&IN_MEMORY));
    let is_vdso = name.inode == 0 && path == VDSO.as_bytes();
    if let Some(path) = path.strip_suffix(DELETED) {
        name.path = OsStr::from_bytes(path).into();
    }
    if is_vdso {
        // There is one image for each word size, which serves as its inode.
        name.inode = if u32::try_from(range.start.0).is_ok() { 32 } else { 64 };
        offset = FileOffset(0);
    }
    let file = FileMapping { name, range: range.clone(), origin: Origin::Offset(offset), seen };
    Some(CodeMapping { range, file: (is_file || is_vdso).then_some(file), is_shared })
}

pub(super) fn snapshot(tid: Pid) -> Option<Snapshot> {
    let seen = Timestamp::now();
    let process = super::process(tid)?;
    let mut text = Vec::new();
    process.open_relative("maps").ok()?.take(MAX_MAPS_BYTES).read_to_end(&mut text).ok()?;
    let stat = process.stat().ok()?;
    let lines = || text.split(|&byte| byte == b'\n');

    let mut snapshot = Snapshot {
        parent: stat.ppid.try_into().ok()?,
        name: stat.comm,
        mappings: Vec::new(),
        executable: None,
    };
    for (map, name) in lines().filter(|line| is_executable(line)).filter_map(parse_line) {
        let (offset, is_shared) =
            (FileOffset(map.offset), map.perms.contains(MMPermissions::SHARED));
        let Some(mut mapping) = code_mapping(range(&map), name, offset, is_shared, seen) else {
            continue;
        };
        if map.address.0 < stat.endcode && stat.startcode < map.address.1 {
            // Programs move their own code onto huge pages. The rest of the file stays mapped.
            let origin = Origin::CodeStart(RuntimeAddress(stat.startcode));
            mapping.file = mapping
                .file
                .or_else(|| Some(FileMapping { origin, ..executable(tid, lines(), seen)? }));
            snapshot.executable.get_or_insert(snapshot.mappings.len());
        }
        snapshot.mappings.push(mapping);
    }
    Some(snapshot)
}

/// The file of the daemon's own mapping that starts at `address`.
pub(super) fn own_file_at(address: u64) -> io::Result<Option<FileName>> {
    let (text, start) = (fs::read("/proc/self/maps")?, format!("{address:08x}-"));
    let line = text.split(|&byte| byte == b'\n').find(|line| line.starts_with(start.as_bytes()));
    Ok(line.and_then(parse_line).map(|(_, name)| name))
}

pub(super) fn open_file_at(pid: Pid, address: u64) -> Option<Source> {
    let (thread, mut text) = (super::live_thread(pid)?, Vec::new());
    super::process(thread)?
        .open_relative("maps")
        .ok()?
        .take(MAX_MAPS_BYTES)
        .read_to_end(&mut text)
        .ok()?;
    let mut maps = text.split(|&byte| byte == b'\n').filter_map(parse_line);
    let (map, FileName { path, part, .. }) =
        maps.find(|(map, _)| range(map).contains(&RuntimeAddress(address)))?;
    let link = format!("/proc/{thread}/map_files/{:x}-{:x}", map.address.0, map.address.1);
    let Source { file, .. } = Source::open(link.as_ref()).ok()?;
    let bytes = path.as_os_str().as_bytes();
    let path = OsStr::from_bytes(bytes.strip_suffix(DELETED).unwrap_or(bytes)).into();
    Some(Source { file, path, root: Some(super::root_of_thread(thread)?), part })
}

/// Parsing a line costs far more, and a database can have a million that are not.
fn is_executable(line: &[u8]) -> bool {
    line.split(|&byte| byte == b' ').nth(1).is_some_and(|permissions| permissions.contains(&b'x'))
}

fn executable<'a>(
    tid: Pid,
    lines: impl Iterator<Item = &'a [u8]>,
    seen: Timestamp,
) -> Option<FileMapping> {
    let path = fs::read_link(format!("/proc/{tid}/exe")).ok()?;
    let (map, name) = lines.filter_map(parse_line).find(|(_, name)| name.path == path)?;
    code_mapping(range(&map), name, FileOffset(map.offset), false, seen)?.file
}

fn range(map: &MemoryMap) -> Range<RuntimeAddress> {
    RuntimeAddress(map.address.0)..RuntimeAddress(map.address.1)
}

/// procfs refuses a whole file for one path that is not UTF-8, so it gets the lines without them.
fn parse_line(line: &[u8]) -> Option<(MemoryMap, FileName)> {
    let path = line.splitn(6, |&byte| byte == b' ').nth(5)?;
    let map = MemoryMaps::from_buf_read(&line[..line.len() - path.len()]).ok()?.0.pop()?;
    let name = FileName {
        path: OsStr::from_bytes(path.trim_ascii_start()).into(),
        device: rustix::fs::makedev(map.dev.0.cast_unsigned(), map.dev.1.cast_unsigned()),
        inode: map.inode,
        ..FileName::default()
    };
    Some((map, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapping_of(path: &str, inode: u64) -> Option<CodeMapping> {
        let name = FileName { path: path.into(), inode, ..FileName::default() };
        code_mapping(RuntimeAddress(0)..RuntimeAddress(1), name, FileOffset(0), false, Timestamp(0))
    }

    #[test]
    fn the_kernels_own_pages_are_not_taken_for_generated_code() {
        for page in ["[vsyscall]", "[uprobes]", "[uprobes-trampoline]", "[vectors]", "[sigpage]"] {
            assert!(mapping_of(page, 0).is_none(), "{page}");
        }
        for anonymous in ["", "//anon", "[anon:code]"] {
            assert!(mapping_of(anonymous, 0).unwrap().file.is_none(), "{anonymous}");
        }
    }

    #[test]
    fn a_deleted_file_keeps_its_path() {
        let file = mapping_of("/bin/app (deleted)", 7).unwrap().file.unwrap();
        assert_eq!(file.name.path.as_os_str(), "/bin/app");
    }

    #[test]
    fn an_ordinary_process_has_no_generated_code() {
        let mappings = snapshot(std::process::id()).unwrap().mappings;
        assert!(
            !mappings.is_empty() && mappings.iter().all(|it| it.file.is_some()),
            "{mappings:#?}"
        );
    }
}
