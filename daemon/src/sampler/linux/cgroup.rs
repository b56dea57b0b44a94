//! The cgroup that a process is in.

use std::{fs, os::unix::fs::MetadataExt, sync::Arc};

use foldhash::HashMap;
use procfs::ProcessCGroup;

use crate::sampler::Pid;

const MAX_REMEMBERED: usize = 8192;
const V2_MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// Remembers paths by id, so that a process that is already gone still gets its own.
#[derive(Default)]
pub(super) struct Cgroups(HashMap<u64, Arc<str>>);

impl Cgroups {
    pub(super) fn path(&mut self, pid: Pid, id: u64) -> Option<Arc<str>> {
        if let Some(path) = self.0.get(&id) {
            return Some(path.clone());
        }
        let cgroups = super::process(pid)?.cgroups().ok()?.0;
        let telling =
            cgroups.iter().filter(|cgroup| cgroup.pathname != "/").min_by_key(|c| rank(c));
        let path: Arc<str> = telling.map_or("/", |cgroup| &cgroup.pathname).into();
        // The process may have moved since its sample. A v2 cgroup's id is its directory's inode.
        let has_id =
            |mount| fs::metadata(format!("{mount}{path}")).is_ok_and(|dir| dir.ino() == id);
        if telling.is_some_and(|cgroup| cgroup.hierarchy == 0) && V2_MOUNTS.into_iter().any(has_id)
        {
            if self.0.len() >= MAX_REMEMBERED {
                self.0.clear();
            }
            self.0.insert(id, path.clone());
        }
        Some(path)
    }
}

/// Under cgroup v1 a process has a path in each hierarchy. The lower the rank, the more it tells.
fn rank(cgroup: &ProcessCGroup) -> u8 {
    let has = |controller| cgroup.controllers.iter().any(|name| name == controller);
    match cgroup.hierarchy {
        0 => 0,
        _ if has("name=systemd") => 1,
        _ if has("cpu") => 2,
        _ => 3,
    }
}
