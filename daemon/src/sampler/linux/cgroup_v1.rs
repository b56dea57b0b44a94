//! The paths of the v1 cgroups that samples give by hierarchy and inode.

use std::{
    fs,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use procfs::{
    ProcessCGroup,
    process::{MountInfo, Process},
};
use profd_ebpf::settings::V1Hierarchies;

use crate::{
    clock::{Timestamp, thread_cpu_time},
    sampler::Pid,
};

const MAX_REMEMBERED: usize = 8192;
const MAX_SEARCHED: usize = MAX_REMEMBERED / 2;
/// Searches may take one part in this many of a CPU.
const SEARCH_SHARE: u32 = 100;
/// They may take this much at once.
const SEARCH_BURST: Duration = Duration::from_millis(20);

/// Those that are mounted now.
pub(in crate::sampler) fn v1_hierarchies() -> V1Hierarchies {
    let own = own_cgroups();
    let with = |name: &str| {
        let found = own.iter().find(|it| it.controllers.iter().any(|it| it == name));
        found.map_or(0, |cgroup| cgroup.hierarchy)
    };
    let any = own.iter().any(|cgroup| cgroup.hierarchy != 0).into();
    V1Hierarchies { any, systemd: with("name=systemd"), cpu: with("cpu") }
}

#[derive(Default)]
pub(super) struct V1Cgroups {
    /// By hierarchy and inode. `None` if a search did not find it.
    paths: HashMap<(u32, u64), Option<Arc<str>>>,
    /// By hierarchy. `None` if the daemon does not see its root.
    mounts: HashMap<u32, Option<PathBuf>>,
    /// When the searches so far will have been within their share.
    searches_paid_at: Timestamp,
}

impl V1Cgroups {
    /// `pid` was in the cgroup at its sample, and may since have moved or ended.
    pub(super) fn path(&mut self, pid: Pid, hierarchy: u32, inode: u64) -> Option<Arc<str>> {
        if self.paths.len() >= MAX_REMEMBERED {
            self.paths.clear();
            self.mounts.clear();
        }
        let mount = self.mounts.entry(hierarchy).or_insert_with(|| mount_of(hierarchy)).clone();
        let inode_at = |path: &str| {
            // In a cgroup namespace, such a path leads out of the mount.
            let path = Some(path).filter(|path| !path.starts_with("/.."))?;
            Some(mount.as_ref()?.join(path.trim_start_matches('/')).metadata().ok()?.ino())
        };
        let known = self.paths.get(&(hierarchy, inode)).cloned();
        // Under v1 a cgroup can be renamed.
        if let Some(Some(path)) = &known
            && inode_at(path) == Some(inode)
        {
            return Some(path.clone());
        }
        if let Some(path) = current_path(pid, hierarchy) {
            match inode_at(&path) {
                Some(found) if found == inode => {
                    self.paths.insert((hierarchy, inode), Some(path.clone()));
                    return Some(path);
                }
                Some(_) => {}
                None => return known.flatten().or(Some(path)),
            }
        }
        known.unwrap_or_else(|| self.search(&mount?, hierarchy, inode))
    }

    /// Lists the hierarchy, which is in the kernel's memory, and remembers all that it comes across.
    fn search(&mut self, mount: &Path, hierarchy: u32, inode: u64) -> Option<Arc<str>> {
        let (now, before) = (Timestamp::now(), thread_cpu_time());
        if self.searches_paid_at > now + SEARCH_SHARE * SEARCH_BURST {
            return None;
        }
        let (mut pending, mut room) = (vec![Arc::<str>::from("")], MAX_SEARCHED);
        while !self.paths.contains_key(&(hierarchy, inode))
            && let Some(parent) = pending.pop()
        {
            for (name, inode) in children(&mount.join(parent.trim_start_matches('/'))).take(room) {
                let path: Arc<str> = format!("{parent}/{name}").into();
                self.paths.insert((hierarchy, inode), Some(path.clone()));
                pending.push(path);
                room -= 1;
            }
        }
        let spent = thread_cpu_time().saturating_sub(before);
        self.searches_paid_at = self.searches_paid_at.max(now) + SEARCH_SHARE * spent;
        self.paths.entry((hierarchy, inode)).or_default().clone()
    }
}

/// The names and inodes of the cgroups right below one.
fn children(cgroup: &Path) -> impl Iterator<Item = (String, u64)> + use<> {
    // A directory has two links, and one more for each that it holds.
    let has_any = cgroup.metadata().is_ok_and(|it| it.nlink() > 2);
    let entries = has_any.then(|| fs::read_dir(cgroup).ok()).flatten().into_iter().flatten();
    let directories = entries.flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
    directories.map(|it| (it.file_name().to_string_lossy().into_owned(), it.ino()))
}

/// `None` also for the root, in which a thread shows that is exiting.
fn current_path(pid: Pid, hierarchy: u32) -> Option<Arc<str>> {
    let of = |thread| {
        let mut cgroups = super::process(thread)?.cgroups().ok()?.0.into_iter();
        cgroups.find(|it| it.hierarchy == hierarchy && it.pathname != "/")
    };
    super::existing(pid)?;
    let cgroup = of(pid).or_else(|| of(super::live_thread(pid).filter(|&it| it != pid)?))?;
    Some(cgroup.pathname.into())
}

fn own_cgroups() -> Vec<ProcessCGroup> {
    Process::myself().and_then(|own| own.cgroups()).map(|own| own.0).unwrap_or_default()
}

fn mount_of(hierarchy: u32) -> Option<PathBuf> {
    let own = own_cgroups().into_iter().find(|cgroup| cgroup.hierarchy == hierarchy)?;
    let controller = own.controllers.first()?;
    let (option, value) = controller
        .split_once('=')
        .map_or((&**controller, None), |(name, value)| (name, Some(value)));
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let mount = mounts.lines().filter_map(|line| MountInfo::from_line(line).ok()).find(|it| {
        (&*it.fs_type, &*it.root) == ("cgroup", "/")
            && it.super_options.get(option).is_some_and(|it| it.as_deref() == value)
    });
    Some(mount?.mount_point)
}
