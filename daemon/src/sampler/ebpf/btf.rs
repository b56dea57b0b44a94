//! Finds the offsets of kernel fields in the kernel's description of its own types.
//!
//! The format is in the kernel's `Documentation/bpf/btf.rst`. `aya-obj` parses it too, but keeps a
//! structure's members private.

use anyhow::{Context, Result};
use profd_ebpf::settings::KernelOffsets;
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned, native_endian::U32};

pub(super) const PATH: &str = "/sys/kernel/btf/vmlinux";
const MAGIC: u16 = 0xeb9f;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;

pub(super) fn kernel_offsets() -> Result<KernelOffsets> {
    let bytes = std::fs::read(PATH).with_context(|| {
        format!(
            "this kernel has no BTF type information: boot one built with CONFIG_DEBUG_INFO_BTF=y, \
             as the distributions' are, or in a container mount the host's /sys. Reading {PATH}"
        )
    })?;
    let types = Types::parse(&bytes).with_context(|| format!("{PATH} is not valid BTF"))?;
    let bits = |structure: &str, path: &str| {
        types.bit_offset(structure, path).with_context(|| {
            format!("this kernel is not supported: it has no field {path} in struct {structure}")
        })
    };
    let bytes = |structure, path| bits(structure, path).map(|bits| bits / 8);
    let task = |path| bytes("task_struct", path);
    let is_x86 = cfg!(target_arch = "x86_64");
    let queue = |path| bytes("cfs_rq", path);
    // The first is there from 6.6 on, and the second from 5.19.
    let clocks =
        ["throttled_clock_self_time", "throttled_clock_pelt_time", "throttled_clock_task_time"];
    let quotas = || {
        Some([
            task("se.cfs_rq").ok()?,
            queue("throttle_count").ok()?,
            clocks.iter().find_map(|it| queue(it).ok())?,
        ])
    };
    let [task_run_queue, queue_throttle_count, queue_throttled_time] = quotas().unwrap_or_default();
    // An array of counters for each CPU from 6.2 on, and before that of plain ones.
    let (count, last) = (bytes("percpu_counter", "count"), bytes("percpu_counter", "counters"));
    let pages = |counter: u32| match bytes("mm_struct", "rss_stat.count") {
        Ok(first) => Some(first + 8 * counter),
        Err(_) if types.has_array_of("mm_struct", "rss_stat", "percpu_counter") => Some(
            bytes("mm_struct", "rss_stat").ok()?
                + counter * (last.as_ref().ok()? + 8)
                + count.as_ref().ok()?,
        ),
        Err(_) => None,
    };
    let [mm_file_pages, mm_anonymous_pages, mm_shared_pages] =
        [0, 1, 3].map(|it| pages(it).unwrap_or(0));
    Ok(KernelOffsets {
        mm_file_pages,
        mm_anonymous_pages,
        mm_shared_pages,
        mm_pages_are_atomics: bytes("mm_struct", "rss_stat.count").is_ok().into(),
        task_run_queue,
        queue_throttle_count,
        queue_throttled_time,
        task_cgroups: task("cgroups")?,
        task_comm: task("comm")?,
        task_flags: task("flags")?,
        task_fs: task("fs")?,
        task_group_leader: task("group_leader")?,
        task_in_execve: bits("task_struct", "in_execve")?,
        task_mm: task("mm")?,
        task_on_cpu: task("on_cpu").unwrap_or(0),
        task_pid: task("pid")?,
        task_real_parent: task("real_parent")?,
        task_sas_ss_size: task("sas_ss_size")?,
        task_sas_ss_sp: task("sas_ss_sp")?,
        task_self_exec_id: task("self_exec_id")?,
        task_stack: task("stack")?,
        task_start_time: task("start_time")?,
        task_state: task("__state")?,
        task_tgid: task("tgid")?,
        task_thread_pid: task("thread_pid")?,
        task_thread_pointer: task(if is_x86 { "thread.fsbase" } else { "thread.uw.tp_value" })?,
        task_tls_array: if is_x86 { task("thread.tls_array")? } else { 0 },
        mm_exe_file: bytes("mm_struct", "exe_file")?,
        mm_start_stack: bytes("mm_struct", "start_stack")?,
        pid_level: bytes("pid", "level")?,
        pid_numbers: bytes("pid", "numbers")?,
        pid_namespace_inum: bytes("pid_namespace", "ns.inum")?,
        fs_root: bytes("fs_struct", "root")?,
        file_path: bytes("file", "f_path")?,
        dentry_name: bytes("dentry", "d_name")? + bytes("qstr", "name")?,
        dentry_parent: bytes("dentry", "d_parent")?,
        vfsmount_root: bytes("vfsmount", "mnt_root")?,
        mount_vfsmount: bytes("mount", "mnt")?,
        mount_parent: bytes("mount", "mnt_parent")?,
        mount_mountpoint: bytes("mount", "mnt_mountpoint")?,
        css_set_links: bytes("css_set", "cgrp_links")?,
        link_list: bytes("cgrp_cset_link", "cgrp_link")?,
        link_cgroup: bytes("cgrp_cset_link", "cgrp")?,
        css_set_default: bytes("css_set", "dfl_cgrp")?,
        // `self` comes first, so a pointer to the parent's is one to the parent.
        cgroup_parent: bytes("cgroup", "self.parent")?,
        cgroup_root: bytes("cgroup", "root")?,
        root_hierarchy_id: bytes("cgroup_root", "hierarchy_id")?,
        cgroup_node: bytes("cgroup", "kn")?,
        node_id: bytes("kernfs_node", "id")?,
        node_name: bytes("kernfs_node", "name")?,
    })
}

#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    magic: [u8; 2],
    version_and_flags: [u8; 2],
    length: U32,
    types: [U32; 2],
    strings: [U32; 2],
}

#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Type {
    name: U32,
    info: U32,
    size: U32,
}

#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Member {
    name: U32,
    type_id: U32,
    offset: U32,
}

/// A struct or union.
struct Composite<'a> {
    id: u32,
    name: u32,
    has_bit_fields: bool,
    members: &'a [Member],
}

struct Types<'a> {
    composites: Vec<Composite<'a>>,
    /// The id of each array, and that of its elements.
    arrays: Vec<(u32, u32)>,
    strings: &'a [u8],
}

impl<'a> Types<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, _) = Header::ref_from_prefix(bytes).ok()?;
        let body = bytes.get(header.length.get() as usize..)?;
        let section = |[start, length]: [U32; 2]| {
            body.get(start.get() as usize..)?.get(..length.get() as usize)
        };
        let mut rest = section(header.types).filter(|_| header.magic == MAGIC.to_ne_bytes())?;
        let (mut composites, mut arrays) = (Vec::new(), Vec::new());
        for id in 1.. {
            let Ok((head, tail)) = Type::ref_from_prefix(rest) else { break };
            let info = head.info.get();
            let (kind, count) = (info >> 24 & 0x1f, (info & 0xffff) as usize);
            let (tail, next) = tail.split_at_checked(tail_length(kind, count)?)?;
            if kind == STRUCT || kind == UNION {
                let members = <[Member]>::ref_from_bytes(tail).ok()?;
                let (name, has_bit_fields) = (head.name.get(), info >> 31 == 1);
                composites.push(Composite { id, name, has_bit_fields, members });
            } else if kind == ARRAY {
                arrays.push((id, u32::from_ne_bytes(*tail.first_chunk()?)));
            }
            rest = next;
        }
        Some(Self { composites, arrays, strings: section(header.strings)? })
    }

    /// The offset of a dotted `path` of fields.
    fn bit_offset(&self, structure: &str, path: &str) -> Option<u32> {
        let mut id = self.composites.iter().find(|found| self.is_named(found.name, structure))?.id;
        let mut total = 0;
        for field in path.split('.') {
            let (offset, type_id) = self.member(id, field)?;
            (total, id) = (total + offset, type_id);
        }
        Some(total)
    }

    fn has_array_of(&self, structure: &str, field: &str, element: &str) -> bool {
        let id = |name| {
            self.composites.iter().find(|found| self.is_named(found.name, name)).map(|it| it.id)
        };
        let array = id(structure).and_then(|it| self.member(it, field)).map(|(_, array)| array);
        array.zip(id(element)).is_some_and(|it| self.arrays.contains(&it))
    }

    /// A member's offset and type. Members of anonymous members count.
    fn member(&self, id: u32, field: &str) -> Option<(u32, u32)> {
        let composite =
            &self.composites[self.composites.binary_search_by_key(&id, |c| c.id).ok()?];
        let mask = if composite.has_bit_fields { 0xff_ffff } else { u32::MAX };
        composite.members.iter().find_map(|member| {
            let (offset, type_id) = (member.offset.get() & mask, member.type_id.get());
            if member.name == 0 {
                self.member(type_id, field).map(|(inner, type_id)| (offset + inner, type_id))
            } else {
                self.is_named(member.name.get(), field).then_some((offset, type_id))
            }
        })
    }

    fn is_named(&self, name: u32, wanted: &str) -> bool {
        let rest =
            self.strings.get(name as usize..).and_then(|s| s.strip_prefix(wanted.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }
}

/// How many bytes follow a type's head, by `BTF_KIND_*`.
fn tail_length(kind: u32, count: usize) -> Option<usize> {
    match kind {
        2 | 7..=12 | 16 | 18 => Some(0),
        1 | 14 | 17 => Some(4),
        3 => Some(12),
        6 | 13 => Some(8 * count),
        STRUCT | UNION | 15 | 19 => Some(12 * count),
        _ => None,
    }
}
