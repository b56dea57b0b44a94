//! The capabilities that sampling takes. `docs/reference/security.md` explains each.

use std::io;

use anyhow::{Result, ensure};
use perf_event::events::Software;
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs},
};

use super::perf;

const FOR_SAMPLING: CapabilitySet = CapabilitySet::BPF.union(CapabilitySet::PERFMON);
/// Without one of these, `CAP_SYS_ADMIN` has to stand in.
const INSTEAD_OF_ADMIN: CapabilitySet = FOR_SAMPLING.union(CapabilitySet::CHECKPOINT_RESTORE);
const FOR_NAMES: CapabilitySet =
    CapabilitySet::SYS_PTRACE.union(CapabilitySet::DAC_READ_SEARCH).union(CapabilitySet::SYSLOG);
/// Root expects to use any directory, priority and buffer size. A service is given its own.
const EXPECTED_OF_ROOT: CapabilitySet = CapabilitySet::DAC_OVERRIDE
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::SYS_NICE)
    .union(CapabilitySet::IPC_LOCK);

pub(super) fn require() -> Result<()> {
    let held = capabilities(None)?.effective;
    ensure!(
        held.contains(CapabilitySet::SYS_ADMIN) || held.contains(FOR_SAMPLING),
        "sampling needs root, or the capabilities CAP_BPF and CAP_PERFMON: run it with sudo"
    );
    Ok(())
}

/// Capabilities belong to threads, so this must come before any other thread starts.
pub(in crate::sampler) fn shed() -> Result<()> {
    let held = capabilities(None)?.effective;
    let mut kept = held & (INSTEAD_OF_ADMIN | FOR_NAMES | EXPECTED_OF_ROOT);
    hold(kept, held)?;
    if !held.contains(INSTEAD_OF_ADMIN) || !may_open_perf_events()? {
        kept |= held & CapabilitySet::SYS_ADMIN;
    }
    if kept.contains(CapabilitySet::SYS_ADMIN) {
        tracing::info!("keeping CAP_SYS_ADMIN, without which this kernel would not let it sample");
    }
    hold(kept, kept)?;
    // A core dump would hold copies of stacks. A limit of 1 also stops those that go to a pipe.
    let least = getrlimit(Resource::Core).maximum.map_or(1, |most| most.min(1));
    setrlimit(Resource::Core, Rlimit { current: Some(least), maximum: Some(least) })?;
    // Otherwise root would get them all back with an exec.
    Ok(set_no_new_privs(true)?)
}

/// With nothing inheritable nothing is ambient either, so workers start without any.
fn hold(effective: CapabilitySet, permitted: CapabilitySet) -> io::Result<()> {
    let inheritable = CapabilitySet::empty();
    Ok(set_capabilities(None, CapabilitySets { effective, permitted, inheritable })?)
}

/// Distributions give `perf_event_paranoid` meanings of their own, so only trying can tell.
fn may_open_perf_events() -> Result<bool> {
    let opens = |cpu| perf::on_cpu(Software::CPU_CLOCK, cpu).build().is_ok();
    Ok(perf::online_cpus()?.into_iter().any(opens))
}
