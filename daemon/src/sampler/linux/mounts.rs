//! Tells which files lie on a network or FUSE file system, without asking that file system.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    os::fd::AsFd,
};

use rustix::fs::{AtFlags, StatxFlags};

use crate::sampler::{Pid, RemoteMount};

const FUSE: [&str; 2] = ["fuse", "virtiofs"];
const NETWORK: [&str; 12] = [
    "9p", "afs", "beegfs", "ceph", "cifs", "gpfs", "lustre", "nfs", "nfs4", "pvfs2", "smb3",
    "vboxsf",
];

/// The file's mount is looked for among those that each of `tids` sees.
pub(super) fn remote(file: impl AsFd, tids: impl Iterator<Item = Pid>) -> Option<RemoteMount> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let stat = rustix::fs::statx(file, "", flags, StatxFlags::MNT_ID).ok()?;
    // Any other number is that of a block device.
    if stat.stx_dev_major != 0 {
        return None;
    }
    let id = format!("{} ", stat.stx_mnt_id);
    let mut tables = tids.filter_map(|tid| File::open(format!("/proc/{tid}/mountinfo")).ok());
    let line = tables.find_map(|table| {
        let mut lines = BufReader::new(table).split(b'\n').map_while(Result::ok);
        lines.find(|line| line.starts_with(id.as_bytes()))
    })?;
    parse(&String::from_utf8_lossy(&line))
}

/// A line of `mountinfo`, as `proc_pid_mountinfo(5)` describes it.
fn parse(line: &str) -> Option<RemoteMount> {
    let (mount, file_system) = line.split_once(" - ")?;
    let [_, _, device, _, point] = *mount.split(' ').collect::<Vec<_>>().first_chunk()?;
    let [kind, source] = *file_system.split(' ').collect::<Vec<_>>().first_chunk()?;
    let family = kind.split('.').next()?;
    let is_fuse = FUSE.contains(&family);
    (is_fuse || NETWORK.contains(&family)).then(|| RemoteMount {
        device: device.to_owned(),
        name: format!("{point} ({kind} from {source})").replace("\\040", " "),
        is_fuse,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_network_and_fuse_file_systems_are_remote() {
        let mount = |kind| {
            let line = format!("36 35 0:61 / /my\\040apps rw shared:1 - {kind} files:/apps rw");
            parse(&line).map(|mount| (mount.name, mount.is_fuse))
        };
        assert_eq!(mount("nfs4"), Some(("/my apps (nfs4 from files:/apps)".into(), false)));
        assert!(["fuse", "fuse.sshfs", "virtiofs"].iter().all(|kind| mount(kind).unwrap().1));
        assert!(["overlay", "tmpfs", "btrfs", "fusectl"].iter().all(|kind| mount(kind).is_none()));
    }
}
