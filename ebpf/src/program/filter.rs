//! Decides whether a task is among those to which sampling is limited.
//!
//! It goes by the names in the kernel's own structures, and needs nothing of the daemon. So a
//! cgroup or a file that did not exist a moment ago counts from its first tick.

use aya_ebpf::{
    helpers::generated as helpers,
    macros::map,
    maps::{Array, LpmTrie, lpm_trie::Key},
};
use profd_ebpf::filter::{KEY_BYTES, MAX_KEYS, NO_FILTER, Subject};
use profd_runtimes::mix;

use crate::{
    maps::settings,
    task::{MAX_HIERARCHIES, Task, read},
};

#[map]
static FILTER_ID: Array<u64> = Array::with_max_entries(1, 0);
#[map]
static FILTER_KEYS: LpmTrie<[u8; KEY_BYTES], u8> = LpmTrie::with_max_entries(2 * MAX_KEYS, 0);
#[map]
static FILTER_CACHE: Array<u64> = Array::with_max_entries(CACHE_SLOTS, 0);

const CACHE_SLOTS: u32 = 4096;
/// A cached result lasts for up to 2^32 ns. That bounds the error after a rename, or a reused address.
const CACHE_AGE_BITS: u32 = 32;
const MAX_DEPTH: usize = 32;
/// Paths are written backwards from here, where they end. A power of two, for masking.
const PATH_END: usize = MAX_DEPTH * KEY_BYTES;
#[allow(clippy::cast_possible_truncation, reason = "a small constant")]
const TEXT_BYTES: u32 = KEY_BYTES as u32 - 1;

#[repr(C)]
pub(crate) struct State {
    path_start: usize,
    key: Key<[u8; KEY_BYTES]>,
    path: [u8; PATH_END + KEY_BYTES],
}

#[inline]
pub(crate) fn admits(task: Task, time: u64, state: &mut State) -> bool {
    FILTER_ID.get(0).is_none_or(|&filter| filter == NO_FILTER || matches(filter, task, time, state))
}

#[inline(never)]
fn matches(filter: u64, task: Task, time: u64, state: &mut State) -> bool {
    let offsets = &settings().offsets;
    let process = mix(0, read(task.field(offsets.task_group_leader), offsets.task_start_time));
    let (cgroups, execs) =
        (task.field(offsets.task_cgroups), task.field(offsets.task_self_exec_id));
    // A thread that is exiting has let go of the executable, so it cannot speak for the others.
    let running = mix(mix(process, task.field(offsets.task_mm)), execs);
    let cache_key = mix(mix(mix(running, cgroups), filter), time >> CACHE_AGE_BITS) & !1;

    // The key and its result share one word, so CPUs need no lock.
    let Some(slot) = FILTER_CACHE.get_ptr_mut((process >> 32) as u32 % CACHE_SLOTS) else {
        return true;
    };
    // SAFETY: the slot is a map value, and aligned.
    let known = unsafe { slot.read_volatile() };
    if known & !1 == cache_key {
        return known & 1 == 1;
    }
    let is_match = executable_matches(task, state) || any_cgroup_matches(cgroups, state);
    // SAFETY: as above.
    unsafe { slot.write_volatile(cache_key | u64::from(is_match)) };
    is_match
}

/// A file that was deleted or replaced keeps its name and its parent for as long as it runs.
#[inline(never)]
fn executable_matches(task: Task, state: &mut State) -> bool {
    let offsets = &settings().offsets;
    let file: u64 = read(task.field(offsets.task_mm), offsets.mm_exe_file);
    if file == 0 {
        return false;
    }
    let [root_mount, root]: [u64; 2] = read(task.field(offsets.task_fs), offsets.fs_root);
    let [mut mount, mut entry]: [u64; 2] = read(file, offsets.file_path);
    state.read_name(read(entry, offsets.dentry_name));
    if state.is_match(Subject::ExecutableName) {
        return true;
    }
    state.clear_path();
    for _ in 0..MAX_DEPTH {
        if (mount ^ root_mount) | (entry ^ root) == 0 {
            return state.path_matches(Subject::ExecutablePath);
        }
        if entry != read(mount, offsets.vfsmount_root) {
            let length = state.read_name(read(entry, offsets.dentry_name));
            state.prepend_name(length);
            entry = read(entry, offsets.dentry_parent);
            continue;
        }
        let outer = mount.wrapping_sub(offsets.mount_vfsmount.into());
        let parent: u64 = read(outer, offsets.mount_parent);
        // The process has changed its root to one that does not hold its executable.
        if parent == outer {
            return state.path_matches(Subject::ExecutablePath);
        }
        entry = read(outer, offsets.mount_mountpoint);
        mount = parent.wrapping_add(offsets.mount_vfsmount.into());
    }
    false
}

/// `cgroups` is a `css_set`, which links to one cgroup in each hierarchy.
#[inline(never)]
fn any_cgroup_matches(cgroups: u64, state: &mut State) -> bool {
    let offsets = &settings().offsets;
    let head = cgroups.wrapping_add(offsets.css_set_links.into());
    let mut link: u64 = read(head, 0);
    for _ in 0..MAX_HIERARCHIES {
        if link == head {
            break;
        }
        let cgroup = read(link.wrapping_sub(offsets.link_list.into()), offsets.link_cgroup);
        if cgroup_matches(cgroup, state) {
            return true;
        }
        link = read(link, 0);
    }
    false
}

#[inline(never)]
fn cgroup_matches(mut cgroup: u64, state: &mut State) -> bool {
    let offsets = &settings().offsets;
    state.clear_path();
    for _ in 0..MAX_DEPTH {
        let parent: u64 = read(cgroup, offsets.cgroup_parent);
        if parent == 0 {
            return state.path_matches(Subject::CgroupPath);
        }
        let length = state.read_name(read(read(cgroup, offsets.cgroup_node), offsets.node_name));
        if state.is_match(Subject::CgroupName) {
            return true;
        }
        state.prepend_name(length);
        cgroup = parent;
    }
    false
}

impl State {
    #[inline]
    fn text(&mut self) -> *mut core::ffi::c_void {
        self.key.data[1..].as_mut_ptr().cast()
    }

    /// Puts a string of the kernel's in the key, and gives its length.
    #[inline]
    fn read_name(&mut self, name: u64) -> u8 {
        // SAFETY: the helper checks the source, and the key has room.
        let with_nul =
            unsafe { helpers::bpf_probe_read_kernel_str(self.text(), TEXT_BYTES, name as _) };
        with_nul.wrapping_sub(1).to_le_bytes()[0]
    }

    #[inline]
    fn is_match(&mut self, subject: Subject) -> bool {
        (self.key.prefix_len, self.key.data[0]) = (8 * (1 + TEXT_BYTES), subject as u8);
        FILTER_KEYS.get(&self.key).is_some()
    }

    #[inline]
    fn clear_path(&mut self) {
        (self.path[PATH_END], self.path[PATH_END + 1]) = (b'/', 0);
        self.path_start = PATH_END;
    }

    /// Puts a `/` and the name that is in the key before the path.
    #[inline]
    fn prepend_name(&mut self, length: u8) {
        let start = self.path_start().wrapping_sub(usize::from(length) + 1) % PATH_END;
        (self.path_start, self.path[start]) = (start, b'/');
        let (name, place) = (self.text(), self.path.as_mut_ptr().wrapping_add(start + 1));
        // SAFETY: `path` has room for the longest name after any start.
        unsafe { helpers::bpf_probe_read_kernel(place.cast(), length.into(), name) };
    }

    #[inline]
    fn path_matches(&mut self, subject: Subject) -> bool {
        let path = self.path.as_ptr().wrapping_add(self.path_start() % (2 * PATH_END));
        // SAFETY: the helper checks the source, and the key has room.
        unsafe { helpers::bpf_probe_read_kernel_str(self.text(), TEXT_BYTES, path.cast()) };
        self.is_match(subject)
    }

    /// Read from the map each time, so that the verifier does not follow each depth apart.
    #[inline]
    fn path_start(&self) -> usize {
        // SAFETY: it comes from a reference.
        unsafe { (&raw const self.path_start).read_volatile() }
    }
}
