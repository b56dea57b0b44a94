//! What the daemon tells the program before loading it.

use zerocopy::{Immutable, IntoBytes};

/// The inode of the PID namespace that the kernel starts with.
pub const INITIAL_PID_NAMESPACE: u32 = 0xefff_fffc;

/// The global `SETTINGS`.
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
#[repr(C)]
pub struct Settings {
    /// Where the running kernel keeps what the program reads.
    pub offsets: KernelOffsets,
    /// Those that are mounted when the daemon starts.
    pub v1_hierarchies: V1Hierarchies,
    /// The inode of the daemon's PID namespace.
    pub pid_namespace: u32,
    /// The size of the `RING` map.
    pub ring_bytes: u32,
    /// How many high bits no user address has. On arm64, return addresses are signed in those.
    pub spare_address_bits: u32,
    /// As its own namespace numbers it.
    pub daemon_pid: u32,
    /// The entry of `SCRATCH` that belongs to no CPU. Before it are those for ticks, and after it those for memory.
    pub census_scratch: u32,
    /// A page has 2 to the power of this many bytes.
    pub page_bits: u32,
    /// 0 if the kernel refuses tail calls in programs that have functions.
    pub has_tail_calls: u32,
}

/// The hierarchies of cgroup v1, by the numbers in `/proc/PID/cgroup`.
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
#[repr(C)]
pub struct V1Hierarchies {
    /// 1 if there is any.
    pub any: u32,
    /// That named `systemd`, or 0.
    pub systemd: u32,
    /// That of the CPU controller, or 0.
    pub cpu: u32,
}

impl V1Hierarchies {
    const INODE_BITS: u32 = 46;

    /// A cgroup as samples give it. The v2 hierarchy is number 0, so there the id is the inode.
    #[inline]
    pub const fn cgroup_id(hierarchy: u32, inode: u64) -> u64 {
        (hierarchy as u64 & 0xffff) << Self::INODE_BITS | inode & ((1 << Self::INODE_BITS) - 1)
    }

    /// The hierarchy and the inode of a v1 cgroup.
    #[inline]
    pub const fn split(id: u64) -> Option<(u32, u64)> {
        match (id >> Self::INODE_BITS) as u32 {
            0 => None,
            hierarchy => Some((hierarchy, Self::cgroup_id(0, id))),
        }
    }
}

/// Byte offsets of kernel fields, each named `structure_field`. Rust has no CO-RE relocations.
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
#[repr(C)]
#[allow(missing_docs, reason = "they are named after the kernel's fields")]
pub struct KernelOffsets {
    pub task_cgroups: u32,
    pub task_comm: u32,
    pub task_flags: u32,
    pub task_fs: u32,
    pub task_group_leader: u32,
    /// In bits: this one is a bit field.
    pub task_in_execve: u32,
    pub task_mm: u32,
    /// 0 in a kernel for one CPU, which lacks it.
    pub task_on_cpu: u32,
    pub task_pid: u32,
    pub task_real_parent: u32,
    /// A `cfs_rq`, as in the next two. All are 0 in a kernel without CPU quotas.
    pub task_run_queue: u32,
    pub queue_throttle_count: u32,
    pub queue_throttled_time: u32,
    pub task_sas_ss_size: u32,
    pub task_sas_ss_sp: u32,
    pub task_self_exec_id: u32,
    pub task_stack: u32,
    pub task_start_time: u32,
    pub task_state: u32,
    pub task_tgid: u32,
    pub task_thread_pid: u32,
    /// Where the thread pointer of a 64-bit thread is saved.
    pub task_thread_pointer: u32,
    /// Only on x86.
    pub task_tls_array: u32,
    pub mm_exe_file: u32,
    pub mm_start_stack: u32,
    /// Three of the counts in `rss_stat`. All are 0 if its layout is not known.
    pub mm_file_pages: u32,
    pub mm_anonymous_pages: u32,
    pub mm_shared_pages: u32,
    /// 1 if those are an array of atomics, as before 6.2, in which the verifier allows no direct load.
    pub mm_pages_are_atomics: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inum: u32,
    /// This and the next are a `struct path`: a `vfsmount`, and then a `dentry`.
    pub fs_root: u32,
    pub file_path: u32,
    pub dentry_name: u32,
    pub dentry_parent: u32,
    pub vfsmount_root: u32,
    pub mount_vfsmount: u32,
    pub mount_parent: u32,
    pub mount_mountpoint: u32,
    /// The head of a list of `cgrp_cset_link`s, which is the `link` of the next two.
    pub css_set_links: u32,
    pub link_list: u32,
    pub link_cgroup: u32,
    /// The cgroup in the v2 hierarchy.
    pub css_set_default: u32,
    pub cgroup_parent: u32,
    /// Its hierarchy's `cgroup_root`.
    pub cgroup_root: u32,
    pub root_hierarchy_id: u32,
    /// Its `kernfs_node`.
    pub cgroup_node: u32,
    pub node_id: u32,
    pub node_name: u32,
}
