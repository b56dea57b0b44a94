//! Loads the program, and says what to do when the kernel refuses.

use std::io;

use anyhow::{Context, Result, anyhow};
use aya::{
    Ebpf, EbpfLoader,
    maps::Map,
    programs::{PerfEvent, ProgramType},
    sys::{BpfHelper, is_helper_supported},
};
use procfs::process::Process;
use profd_ebpf::settings::Settings;
use zerocopy::IntoBytes;

use super::btf;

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

    fn name(self) -> &'static str {
        match self {
            Self::Walking => "sample",
            Self::Copying => "sample_by_copy",
        }
    }

    pub(super) fn of(self, ebpf: &Ebpf) -> Result<&PerfEvent> {
        Ok(ebpf.program(self.name()).context("no eBPF program")?.try_into()?)
    }
}

pub(super) fn load(program: Program, ring_bytes: u32, pid_namespace: u32) -> Result<Ebpf> {
    // The main stack is at the top of the address space.
    let own = Process::myself().and_then(|own| own.stat()).context("cannot read /proc/self")?;
    let spare_address_bits = own.startstack.leading_zeros();
    let offsets = btf::kernel_offsets()?;
    let possible_cpus = aya::util::nr_cpus().map_err(|(path, error)| anyhow!("{path}: {error}"))?;
    let possible_cpus = u32::try_from(possible_cpus)?;
    let (daemon_pid, census_scratch) = (std::process::id(), possible_cpus);
    let settings = Settings {
        offsets,
        pid_namespace,
        ring_bytes,
        spare_address_bits,
        daemon_pid,
        census_scratch,
    };
    let mut ebpf = EbpfLoader::new()
        // Task storage, which only the programs touch.
        .allow_unsupported_maps()
        .override_global("SETTINGS", settings.as_bytes(), true)
        .map_max_entries("RING", ring_bytes)
        .map_max_entries("SCRATCH", census_scratch + 1)
        .load(profd_ebpf::OBJECT)
        .context("the kernel refused the eBPF maps; a container needs to be privileged")?;
    let program: &mut PerfEvent =
        ebpf.program_mut(program.name()).context("no eBPF program")?.try_into()?;
    program
        .load()
        .context("the kernel refused the eBPF program, which needs Linux 5.15 or later")?;
    Ok(ebpf)
}

pub(super) fn take_map<Typed>(ebpf: &mut Ebpf, name: &str) -> Result<Typed>
where
    Typed: TryFrom<Map, Error = aya::maps::MapError>,
{
    Ok(ebpf.take_map(name).with_context(|| format!("no eBPF map {name}"))?.try_into()?)
}

pub(super) fn explain_perf_error(error: io::Error) -> anyhow::Error {
    let advice = if error.kind() == io::ErrorKind::PermissionDenied {
        "the kernel refused a perf event: run it with sudo, or lower kernel.perf_event_paranoid to 2"
    } else {
        "the kernel refused a perf event"
    };
    anyhow::Error::new(error).context(advice)
}

#[cfg(test)]
mod tests {
    use super::{super::scheduler, *};

    const CALL: u8 = 0x85;

    /// Helpers are numbered in the order in which the kernel gained them.
    fn newest_helper(program: Program) -> i32 {
        let mut object = aya_obj::Object::parse(profd_ebpf::OBJECT).unwrap();
        let code = object.functions.keys().map(|&(section, _)| section).collect();
        object.relocate_calls(&code).unwrap();
        let names = scheduler::hooks(program).map(|(name, _)| name);
        let names = names.into_iter().chain([program.name(), scheduler::CENSUS]);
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
