//! Loads and attaches the programs for uprobes.
//!
//! They use the links of Linux 6.6, which aya lacks. One takes all of a file's functions at once, and unlike
//! a perf event it needs no `CAP_SYS_ADMIN`.

#![allow(unsafe_code, reason = "it makes the system call itself")]

use std::{
    ffi::CString,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use anyhow::{Context, Result, bail, ensure};
use aya::{Ebpf, maps::Map, util::KernelVersion};
use aya_obj::{
    Object,
    generated::{
        bpf_attach_type::BPF_TRACE_UPROBE_MULTI, bpf_attr, bpf_cmd,
        bpf_prog_type::BPF_PROG_TYPE_KPROBE,
    },
};
use profd_runtimes::allocator::Signature;

use crate::sampler::{Pid, PinnedFile};

const ON_RETURN: u32 = 1;
/// It is the number of no [`Signature`].
const RETURN_COOKIE: u64 = u64::MAX;
const UNSUPPORTED: &str = "this kernel lacks uprobes of the kind that came with Linux 6.6 (CONFIG_UPROBE_EVENTS); --type memory needs none";

/// The maps of the loaded object, by name.
pub(in crate::sampler::ebpf) struct Maps(Vec<(String, OwnedFd)>);

impl Maps {
    /// Before any is taken out of `ebpf`.
    pub(in crate::sampler::ebpf) fn of(ebpf: &Ebpf) -> Result<Self> {
        let copy = |(name, map): (&str, &Map)| {
            let (Map::Array(data)
            | Map::HashMap(data)
            | Map::LpmTrie(data)
            | Map::LruHashMap(data)
            | Map::PerCpuArray(data)
            | Map::ProgramArray(data)
            | Map::RingBuf(data)
            | Map::Unsupported(data)) = map
            else {
                bail!("the eBPF map {name} is of an unknown kind");
            };
            Ok((name.to_owned(), data.fd().as_fd().try_clone_to_owned()?))
        };
        ebpf.maps().map(copy).collect::<Result<_>>().map(Self)
    }

    /// One of the object's programs.
    pub(in crate::sampler::ebpf) fn load(&self, name: &str) -> Result<OwnedFd> {
        refuse_a_kernel_that_kills()?;
        let mut object = Object::parse(profd_ebpf::OBJECT)?;
        let features = aya::features().btf().context(UNSUPPORTED)?;
        let types =
            object.fixup_and_sanitize_btf(features)?.context("the object has no BTF")?.to_bytes();
        let (definitions, code) =
            (std::mem::take(&mut object.maps), object.functions.keys().map(|it| it.0).collect());
        let maps = self.0.iter().filter_map(|(name, map)| {
            Some((name.as_str(), map.as_raw_fd(), definitions.get(name)?))
        });
        object.relocate_maps(maps, &code)?;
        object.programs.retain(|it, _| it == name);
        object.relocate_calls(&code)?;
        let program = object.programs.get(name).context("no eBPF program")?;
        let function = &object.functions[&program.function_key()];

        let mut request = zeroed();
        request.__bindgen_anon_7.btf = types.as_ptr() as u64;
        request.__bindgen_anon_7.btf_size = types.len().try_into()?;
        // SAFETY: the request points at `types`, and gives their length.
        let types = unsafe { create(bpf_cmd::BPF_BTF_LOAD, &request) }?;

        let (mut request, functions) = (zeroed(), function.func_info.func_info_bytes());
        // SAFETY: all zeros are valid for each member.
        let load = unsafe { &mut request.__bindgen_anon_3 };
        (load.prog_type, load.expected_attach_type) =
            (BPF_PROG_TYPE_KPROBE as u32, BPF_TRACE_UPROBE_MULTI as u32);
        (load.insns, load.insn_cnt) =
            (function.instructions.as_ptr() as u64, function.instructions.len().try_into()?);
        (load.license, load.prog_btf_fd) =
            (program.license.as_ptr() as u64, types.as_raw_fd().try_into()?);
        (load.func_info, load.func_info_cnt) =
            (functions.as_ptr() as u64, function.func_info.len().try_into()?);
        load.func_info_rec_size = function.func_info_rec_size.try_into()?;
        // SAFETY: the request points at data that outlive it, and gives their lengths.
        unsafe { create(bpf_cmd::BPF_PROG_LOAD, &request) }
            .with_context(|| format!("the kernel refused {name}"))
    }

    /// Makes `program` the target of the tail calls to `index` in an array.
    pub(in crate::sampler::ebpf) fn set_program(
        &self,
        array: &str,
        index: u32,
        program: BorrowedFd,
    ) -> Result<()> {
        let (_, map) = self.0.iter().find(|(name, _)| name == array).context("no eBPF map")?;
        let (mut request, value) = (zeroed(), program.as_raw_fd());
        request.__bindgen_anon_2.map_fd = map.as_raw_fd().try_into()?;
        request.__bindgen_anon_2.key = (&raw const index) as u64;
        request.__bindgen_anon_2.__bindgen_anon_1.value = (&raw const value) as u64;
        // SAFETY: an array of programs has keys and values of four bytes.
        unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, &request) }?;
        Ok(())
    }
}

/// A kernel that knows such links says `EBADF` for a directory, and others `EINVAL`.
pub(super) fn require(program: &OwnedFd) -> Result<()> {
    let refusal = link(program, c"/".into(), 0, &[(0, 0)], 0).err();
    ensure!(refusal.and_then(|it| it.raw_os_error()) == Some(libc::EBADF), UNSUPPORTED);
    // Its first form saw only a process's main thread, and took any number for a pid.
    let refusal = link(program, c"/".into(), u32::MAX, &[(0, 0)], 0).err();
    ensure!(
        refusal.and_then(|it| it.raw_os_error()) == Some(libc::EINVAL),
        "this kernel's uprobes miss all threads but a process's first; upgrade to Linux 6.6.35, 6.9.5 or later"
    );
    Ok(())
}

/// The returns come first, so that no call is seen to begin and not to end.
pub(super) fn attach(
    program: &OwnedFd,
    pid: Pid,
    file: &PinnedFile,
    functions: &[(u64, Signature)],
) -> Result<Vec<OwnedFd>> {
    let path = CString::new(format!("/proc/self/fd/{}", file.descriptor.as_raw_fd()))?;
    let returns =
        functions.iter().filter(|it| it.1.needs_return_probe()).map(|it| (it.0, RETURN_COOKIE));
    let entries = functions.iter().map(|&(offset, signature)| (offset, signature as u64));
    let kinds = [(returns.collect::<Vec<_>>(), ON_RETURN), (entries.collect(), 0)];
    let kinds = kinds.iter().filter(|(probes, _)| !probes.is_empty());
    kinds.map(|(probes, flags)| Ok(link(program, path.clone(), pid, probes, *flags)?)).collect()
}

/// Each probe is an offset and a cookie.
#[expect(clippy::needless_pass_by_value, reason = "the request points at it")]
fn link(
    program: &OwnedFd,
    path: CString,
    pid: Pid,
    probes: &[(u64, u64)],
    flags: u32,
) -> io::Result<OwnedFd> {
    let ((offsets, cookies), mut request): ((Vec<_>, Vec<_>), _) =
        (probes.iter().copied().unzip(), zeroed());
    request.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd().cast_unsigned();
    request.link_create.attach_type = BPF_TRACE_UPROBE_MULTI as u32;
    // SAFETY: all zeros are valid for each member.
    let link = unsafe { &mut request.link_create.__bindgen_anon_3.uprobe_multi };
    (link.path, link.offsets, link.cookies) =
        (path.as_ptr() as u64, offsets.as_ptr() as u64, cookies.as_ptr() as u64);
    (link.cnt, link.flags, link.pid) =
        (probes.len().try_into().map_err(io::Error::other)?, flags, pid);
    // SAFETY: the request points at a string, and at two arrays of the length that it gives.
    unsafe { create(bpf_cmd::BPF_LINK_CREATE, &request) }
}

/// There, a probe of a return makes a system call that seccomp filters do not know, as in any container.
fn refuse_a_kernel_that_kills() -> Result<()> {
    let (running, version) =
        (KernelVersion::current()?, |minor, patch| KernelVersion::new(6, minor, patch));
    let is_between = |first, fixed| first <= running && running < fixed;
    ensure!(
        !cfg!(target_arch = "x86_64")
            || !(is_between(version(11, 0), version(12, 14))
                || is_between(version(13, 0), version(13, 3))),
        "this kernel's uprobes can crash a process that has a seccomp filter; upgrade to Linux 6.12.14, 6.13.3 or later"
    );
    Ok(())
}

fn zeroed() -> bpf_attr {
    // SAFETY: it holds only integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// The pointers in `request` must be valid for `command`.
unsafe fn bpf(command: bpf_cmd, request: &bpf_attr) -> io::Result<i32> {
    // SAFETY: the caller vouches for the request, whose size this is.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command as u32,
            std::ptr::from_ref(request),
            size_of::<bpf_attr>(),
        )
    };
    i32::try_from(result).ok().filter(|&it| it >= 0).ok_or_else(io::Error::last_os_error)
}

/// # Safety
/// As for [`bpf`], with a command that gives a descriptor.
unsafe fn create(command: bpf_cmd, request: &bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the request, and nothing else owns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, request)?)) }
}
