//! Loads the program, and says what to do when the kernel refuses.

use std::fs;

use anyhow::{Context, Result, anyhow};
use aya::{
    Ebpf, EbpfLoader,
    maps::Map,
    programs::ProgramType,
    sys::{BpfHelper, is_helper_supported},
};
use procfs::process::Process;
use profd_ebpf::settings::{INITIAL_PID_NAMESPACE, Settings};
use zerocopy::IntoBytes;

use super::{btf, perf::online_cpus, programs::Programs, timers::TickPrograms, unwinders};
use crate::sampler::{KernelSupport, linux};

const IDLE_PROGRAM: &str = "sample_idle";
/// How many times as many CPUs as are online there is room for, and for how many at least.
const CPU_GROWTH: u32 = 4;
const LEAST_CPUS: u32 = 32;

/// The object's two ways to take a stack, of which one is loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Program {
    Walking,
    /// Leaves every user stack to the daemon.
    Copying,
}

impl Program {
    pub(super) fn best() -> Self {
        match is_helper_supported(ProgramType::PerfEvent, BpfHelper::BPF_FUNC_loop) {
            Ok(false) => Self::Copying,
            // Loading it will say what is wrong.
            Ok(true) | Err(_) => Self::Walking,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Walking => "sample",
            Self::Copying => "sample_by_copy",
        }
    }
}

/// How many CPUs get scratch space. A small virtual machine may have hundreds of possible ones.
pub(super) fn cpu_capacity() -> Result<u32> {
    let possible = aya::util::nr_cpus().map_err(|(path, error)| anyhow!("{path}: {error}"))?;
    let in_use = online_cpus()?.last().map_or(1, |highest| highest + 1);
    Ok(u32::try_from(possible)?.min((CPU_GROWTH * in_use).max(LEAST_CPUS)))
}

/// Creates the maps.
pub(super) fn open(ring_bytes: u32, cpus: u32, pid_namespace: u32) -> Result<(Ebpf, Settings)> {
    // The main stack is at the top of the address space.
    let own = Process::myself().and_then(|own| own.stat()).context("cannot read /proc/self")?;
    let spare_address_bits = own.startstack.leading_zeros();
    let offsets = btf::kernel_offsets().map_err(with_cause)?;
    let (daemon_pid, census_scratch) = (std::process::id(), cpus);
    let settings = Settings {
        offsets,
        v1_hierarchies: linux::v1_hierarchies(),
        pid_namespace,
        ring_bytes,
        spare_address_bits,
        daemon_pid,
        census_scratch,
        page_bits: rustix::param::page_size().ilog2(),
        has_tail_calls: unwinders::has_tail_calls().into(),
    };
    let ebpf = EbpfLoader::new()
        // Task storage, which only the programs touch.
        .allow_unsupported_maps()
        .override_global("SETTINGS", settings.as_bytes(), true)
        .map_max_entries("RING", ring_bytes)
        .map_max_entries("SCRATCH", 2 * cpus + 1)
        .load(profd_ebpf::OBJECT)
        .context("the kernel refused the eBPF maps; a container needs to be privileged")
        .map_err(with_cause)?;
    Ok((ebpf, settings))
}

pub(super) fn tick_programs(
    programs: &Programs,
    program: Program,
    pid_namespace: u32,
) -> Result<TickPrograms> {
    let load = |name| programs.load_for_ticks(name).map_err(with_cause);
    let sees_idle_task = pid_namespace == INITIAL_PID_NAMESPACE;
    let busy = load(program.name())?;
    Ok(TickPrograms { busy, idle: sees_idle_task.then(|| load(IDLE_PROGRAM)).transpose()? })
}

/// Gives the cause in place of a refusal, if it is one that the user can remove.
fn with_cause(refusal: anyhow::Error) -> anyhow::Error {
    let lockdown = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    if fs::read(btf::PATH).is_ok_and(|btf| KernelSupport::from_btf(&btf) == KernelSupport::TooOld) {
        let uname = rustix::system::uname();
        anyhow!(
            "Linux {} is too old: it lacks the eBPF features of 5.15; upgrade to Linux 5.15 or later",
            uname.release().to_string_lossy()
        )
    } else if lockdown.contains("[confidentiality]") {
        anyhow!(
            "the kernel is locked down, so eBPF may not read its memory; boot with lockdown=integrity"
        )
    } else {
        refusal
    }
}

pub(super) fn take_map<Typed>(ebpf: &mut Ebpf, name: &str) -> Result<Typed>
where
    Typed: TryFrom<Map, Error = aya::maps::MapError>,
{
    Ok(ebpf.take_map(name).with_context(|| format!("no eBPF map {name}"))?.try_into()?)
}

#[cfg(test)]
mod tests {
    use super::{
        super::{memory, scheduler},
        *,
    };

    const CALL: u8 = 0x85;

    /// Helpers are numbered in the order in which the kernel gained them.
    fn newest_helper(program: Program) -> i32 {
        let mut object = aya_obj::Object::parse(profd_ebpf::OBJECT).unwrap();
        let code = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_calls(&code).unwrap();
        let names = scheduler::hooks(program).map(|(name, _)| name);
        let names = names.into_iter().chain([
            program.name(),
            IDLE_PROGRAM,
            scheduler::CENSUS,
            memory::on_resize(program),
            memory::RESIDENTS,
            memory::ON_KILL,
        ]);
        let linked = names.map(|name| &object.functions[&object.programs[name].function_key()]);
        let calls = linked
            .flat_map(|it| &it.instructions)
            .filter(|it| it.code == CALL && it.src_reg() == 0);
        calls.map(|call| call.imm).max().unwrap()
    }

    #[test]
    fn the_programs_call_no_helper_newer_than_linux_5_15_and_5_17() {
        assert!(newest_helper(Program::Copying) <= BpfHelper::BPF_FUNC_task_pt_regs as i32);
        assert_eq!(newest_helper(Program::Walking), BpfHelper::BPF_FUNC_loop as i32);
    }
}
