//! The cgroup that a process is in.

use std::{fs, io::Read, os::unix::fs::MetadataExt, sync::Arc};

use foldhash::HashMap;
use procfs::{FromBufRead, ProcessCGroup, ProcessCGroups, process::StatFlags};
use profd_ebpf::settings::V1Hierarchies;

use super::cgroup_v1::{V1Cgroups, v1_hierarchies};
use crate::sampler::Pid;

const MAX_REMEMBERED: usize = 8192;
const V2_MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// Remembers paths by v2 id, so that a process that is already gone still gets its own.
#[derive(Default)]
pub(super) struct Cgroups {
    /// Set if v1 was mounted at the start. A sample then gives a v2 id only if that one tells most.
    v1: Option<V1Cgroups>,
    /// `None` if processes with that id differ under v1.
    paths: HashMap<u64, Option<Arc<str>>>,
    /// Whether v1 was mounted later, so that samples say nothing of it.
    has_v1: bool,
    /// A storm's processes are nearly all in one place, and under v1 each has to be read.
    last: Option<Reading>,
}

/// What a process's list of cgroups turned out to mean.
struct Reading {
    id: u64,
    listing: Vec<u8>,
    path: Arc<str>,
}

impl Cgroups {
    pub(super) fn new() -> Self {
        Self { v1: (v1_hierarchies().any != 0).then(V1Cgroups::default), ..Self::default() }
    }

    pub(super) fn path(&mut self, pid: Pid, id: u64) -> Option<Arc<str>> {
        if let Some((hierarchy, inode)) = V1Hierarchies::split(id) {
            return self.v1.as_mut()?.path(pid, hierarchy, inode);
        }
        let remembered = self.paths.get(&id).cloned().flatten();
        if remembered.is_some() && !self.has_v1 {
            return remembered;
        }
        self.read(pid, id).or(remembered)
    }

    fn read(&mut self, pid: Pid, id: u64) -> Option<Arc<str>> {
        let listing = listing(pid)?;
        if let Some(last) = self.last.as_ref().filter(|it| it.id == id && it.listing == listing) {
            return Some(last.path.clone());
        }
        let mut cgroups = ProcessCGroups::from_buf_read(&*listing).ok()?.0;
        cgroups.retain(|cgroup| cgroup.hierarchy == 0 || self.v1.is_none());
        self.has_v1 = cgroups.iter().any(|cgroup| cgroup.hierarchy != 0);
        // Under v1, a thread that is exiting shows as being in the root.
        let mut is_telling = cgroups.iter().any(|it| it.hierarchy != 0 && it.pathname != "/");
        if self.has_v1
            && super::process(pid)?.stat().ok()?.flags & StatFlags::PF_EXITING.bits() != 0
        {
            is_telling = false;
            let other = super::live_thread(pid).filter(|&thread| thread != pid)?;
            cgroups = super::process(other)?.cgroups().ok()?.0;
        }
        let path: Arc<str> = most_telling(&cgroups).into();
        // The process may have moved since its sample. A v2 cgroup's id is its directory's inode.
        let v2 = cgroups.iter().find(|cgroup| cgroup.hierarchy == 0).map(|it| &it.pathname);
        let has_id = |v2: &&String| {
            let directory = |mount| fs::metadata(format!("{mount}{v2}")).ok();
            V2_MOUNTS.into_iter().filter_map(directory).any(|directory| directory.ino() == id)
        };
        if let Some(v2) = v2.filter(has_id) {
            if self.paths.len() >= MAX_REMEMBERED {
                self.paths.clear();
            }
            let remembered = self.paths.entry(id).or_insert_with(|| Some(path.clone()));
            remembered.take_if(|_| *v2 != *path);
        } else if v2.is_some_and(|v2| holds_whole_processes(v2)) {
            return None;
        }
        self.last = is_telling.then(|| Reading { id, listing, path: path.clone() });
        Some(path)
    }
}

fn listing(pid: Pid) -> Option<Vec<u8>> {
    super::existing(pid)?;
    let mut listing = Vec::with_capacity(1000);
    // `take` keeps it from asking for the file's size and position.
    let file = fs::File::open(format!("/proc/{pid}/cgroup")).ok()?;
    file.take(u64::MAX).read_to_end(&mut listing).ok().map(|_| listing)
}

/// Otherwise a thread can have another id than its process, without any move.
fn holds_whole_processes(v2: &str) -> bool {
    let kind = |mount| fs::read_to_string(format!("{mount}{v2}/cgroup.type")).ok();
    V2_MOUNTS.into_iter().find_map(kind).is_some_and(|kind| kind == "domain\n")
}

/// Under v1 a process has a path in each hierarchy. A runtime may then leave v2 alone, where its
/// containers stay in the runtime's own service.
fn most_telling(cgroups: &[ProcessCGroup]) -> &str {
    let rank = |cgroup: &&ProcessCGroup| {
        let has = |controller| cgroup.controllers.iter().any(|name| name == controller);
        (!has("name=systemd"), !has("cpu"), cgroup.hierarchy)
    };
    let telling = cgroups.iter().filter(|cgroup| cgroup.pathname != "/").min_by_key(rank);
    telling.map_or("/", |cgroup| cgroup.pathname.trim_end_matches(" (deleted)"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hierarchy_that_tells_most_gives_the_path() {
        for (listing, expected) in [
            ("0::/", "/"),
            ("0::/a.scope (deleted)", "/a.scope"),
            ("2:cpu,cpuacct:/system.slice\n1:name=systemd:/system.slice/a", "/system.slice/a"),
            ("1:name=systemd:/docker/a\n0::/system.slice/containerd.service", "/docker/a"),
            ("2:memory:/b\n1:cpu:/docker/a\n0::/docker", "/docker/a"),
            ("2:memory:/b\n1:name=systemd:/\n0::/a:b", "/a:b"),
        ] {
            let cgroups = ProcessCGroups::from_buf_read(listing.as_bytes()).unwrap().0;
            assert_eq!(most_telling(&cgroups), expected);
        }
    }
}
