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
    /// The inode of the daemon's PID namespace.
    pub pid_namespace: u32,
    /// The size of the `RING` map.
    pub ring_bytes: u32,
    /// How many high bits no user address has. On arm64, return addresses are signed in those.
    pub spare_address_bits: u32,
    /// As its own namespace numbers it.
    pub daemon_pid: u32,
    /// The entry of `SCRATCH` that belongs to no CPU.
    pub census_scratch: u32,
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
    /// Its `kernfs_node`.
    pub cgroup_node: u32,
    pub node_id: u32,
    pub node_name: u32,
}
