//! Finds the cgroup that labels a process on a host with cgroup v1, where it is in one of each hierarchy.

use aya_ebpf::{helpers::generated as helpers, macros::map, maps::Array};
use profd_ebpf::settings::V1Hierarchies;

use super::{MAX_HIERARCHIES, Task, read};
use profd_runtimes::mix;

use crate::maps::settings;

const SLOTS: u32 = 1024;
/// A cached result lasts for up to 2^30 ns. That bounds the error if a `css_set`'s address is used again.
const AGE_BITS: u32 = 30;
/// While cgroups are compared, the two highest bits of an id hold its hierarchy's rank.
const RANK_SHIFT: u32 = 62;

/// For each process: a hash of the cache key and the id, and the id. So CPUs need no lock.
#[map]
static V1_CGROUPS: Array<[u64; 2]> = Array::with_max_entries(SLOTS, 0);

/// The id of that cgroup, or 0 if it is the one in the v2 hierarchy.
#[inline(never)]
pub(crate) fn v1_id(task: Task) -> u64 {
    let offsets = &settings().offsets;
    let leader: u64 = task.field(offsets.task_group_leader);
    let cgroups = task.process_cgroups(leader);
    let process = mix(0, read(leader, offsets.task_start_time));
    // SAFETY: the helper takes no arguments.
    let age = unsafe { helpers::bpf_ktime_get_ns() } >> AGE_BITS;
    let cache_key = mix(mix(mix(process, task.field(offsets.task_self_exec_id)), cgroups), age);
    let Some(slot) = V1_CGROUPS.get_ptr_mut((process >> 32) as u32 % SLOTS) else { return 0 };
    // SAFETY: the slot is a map value, and aligned.
    let [check, known] = unsafe { slot.read_volatile() };
    if check == mix(cache_key, known) {
        return known;
    }
    let id = most_telling(cgroups);
    // SAFETY: as above.
    unsafe { slot.write_volatile([mix(cache_key, id), id]) };
    id
}

/// The first that is not a root: systemd's, the CPU controller's, that of v2, another controller's.
#[inline(never)]
fn most_telling(cgroups: u64) -> u64 {
    let offsets = &settings().offsets;
    let head = cgroups.wrapping_add(offsets.css_set_links.into());
    let (mut link, mut best): (u64, u64) = (read(head, 0), u64::MAX);
    for _ in 0..MAX_HIERARCHIES {
        if link == head {
            break;
        }
        let cgroup = read(link.wrapping_sub(offsets.link_list.into()), offsets.link_cgroup);
        best = best.min(ranked_id(cgroup));
        link = read(link, 0);
    }
    let id = best & !(3 << RANK_SHIFT);
    if best == u64::MAX || V1Hierarchies::split(id).is_none() { 0 } else { id }
}

#[inline(never)]
fn ranked_id(cgroup: u64) -> u64 {
    let (offsets, hierarchies) = (&settings().offsets, &settings().v1_hierarchies);
    if read::<u64>(cgroup, offsets.cgroup_parent) == 0 {
        return u64::MAX;
    }
    let hierarchy: u32 = read(read(cgroup, offsets.cgroup_root), offsets.root_hierarchy_id);
    let rank: u64 = match hierarchy {
        0 => 2,
        _ if hierarchy == hierarchies.systemd => 0,
        _ if hierarchy == hierarchies.cpu => 1,
        _ => 3,
    };
    let inode = read(read(cgroup, offsets.cgroup_node), offsets.node_id);
    rank << RANK_SHIFT | V1Hierarchies::cgroup_id(hierarchy, inode)
}
