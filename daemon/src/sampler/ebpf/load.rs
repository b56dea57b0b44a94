//! Loads the program, and says what to do when the kernel refuses.

use std::io;

use anyhow::{Context, Result, anyhow, bail};
use aya::{Ebpf, EbpfLoader, maps::Map, programs::PerfEvent};
use profd_ebpf::{rules::RECENT_RULES, settings::Settings};
use rustix::thread::CapabilitySet;
use zerocopy::IntoBytes;

use super::btf;

const PROGRAM: &str = "sample";
const NEEDS_ROOT: &str =
    "sampling needs root, or the capabilities CAP_BPF and CAP_PERFMON: run it with sudo";

pub(super) fn load(ring_bytes: u32, pid_namespace: u32) -> Result<Ebpf> {
    let held = rustix::thread::capabilities(None)?.effective;
    if !held.contains(CapabilitySet::SYS_ADMIN)
        && !held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    {
        bail!(NEEDS_ROOT);
    }
    let settings = Settings { offsets: btf::kernel_offsets()?, pid_namespace, ring_bytes };
    let possible_cpus = aya::util::nr_cpus().map_err(|(path, error)| anyhow!("{path}: {error}"))?;
    let possible_cpus = u32::try_from(possible_cpus)?;
    let mut ebpf = EbpfLoader::new()
        .override_global("SETTINGS", settings.as_bytes(), true)
        .map_max_entries("RING", ring_bytes)
        .map_max_entries("SCRATCH", possible_cpus)
        .map_max_entries("RECENT_RULES", possible_cpus * RECENT_RULES)
        .load(profd_ebpf::OBJECT)
        .context("the kernel refused the eBPF maps; a container needs to be privileged")?;
    let program: &mut PerfEvent =
        ebpf.program_mut(PROGRAM).context("no eBPF program")?.try_into()?;
    program
        .load()
        .context("the kernel refused the eBPF program, which needs Linux 5.17 or later")?;
    Ok(ebpf)
}

pub(super) fn program(ebpf: &Ebpf) -> Result<&PerfEvent> {
    Ok(ebpf.program(PROGRAM).context("no eBPF program")?.try_into()?)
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
