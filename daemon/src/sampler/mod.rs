//! The interface to the operating system. No other module knows which one this is.

mod cpu_list;
#[cfg(target_os = "linux")]
mod ebpf;
mod event;
mod features;
pub(crate) mod filter;
mod jitter;
#[cfg(any(test, target_os = "macos"))]
#[cfg_attr(not(target_os = "macos"), allow(dead_code, reason = "its tests use only a part of it"))]
mod kperf;
#[cfg(target_os = "linux")]
mod linux;
mod memory;
mod stack_copy;
mod system;
mod wait;

use std::{ops::Range, os::fd::BorrowedFd, path::PathBuf, sync::Arc, time::Duration};

use profd_runtimes::{Unwinder, context::ContextSource, interpreter::Interpreter};
use profd_symbols::ModuleInfo;
use profd_unwind::{Inference, LinkAddress, RuntimeAddress};

pub use self::features::KernelSupport;
#[cfg(target_os = "macos")]
pub(crate) use self::kperf::run_guardian_if_asked;
pub(crate) use self::{
    cpu_list::CpuList,
    event::*,
    filter::ProcessFilter,
    memory::{MemorySources, Prober},
    stack_copy::StackCopy,
    system::*,
    wait::Woken,
};
use crate::clock::Timestamp;

/// Where the defaults for this machine will not do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Options {
    pub sample_buffer_bytes: Option<u32>,
    /// For each CPU.
    pub process_buffer_bytes: Option<u32>,
    /// These get no timers.
    pub excluded_cpus: CpuList,
    pub copies_stacks: bool,
    pub allows_unsafe_kernel: bool,
    /// Where kperf's raw records are written.
    pub record_dump: Option<PathBuf>,
}

/// This system's sampler. It reports process events at once, and samples once it has a frequency.
pub(crate) fn open(options: &Options) -> anyhow::Result<Box<dyn Sampler>> {
    // Each CPU takes five descriptors, which on a large machine is past the usual soft limit.
    profd_rpc::allow_many_descriptors();
    #[cfg(target_os = "linux")]
    let sampler = ebpf::EbpfSampler::open(options)?;
    #[cfg(target_os = "macos")]
    let sampler = kperf::open(options)?;
    Ok(Box::new(sampler))
}

/// Gives up for good what an open sampler does not need. No other thread may have started.
#[cfg_attr(target_os = "macos", expect(clippy::unnecessary_wraps, reason = "libproc needs root"))]
pub(crate) fn shed_privileges() -> anyhow::Result<()> {
    #[cfg(target_os = "linux")]
    ebpf::privileges::shed()?;
    Ok(())
}

/// A source of samples and process events.
pub(crate) trait Sampler: Send {
    /// Takes this many samples a second on each busy CPU from now on, at varying intervals.
    fn set_frequency(&mut self, hertz: u32) -> anyhow::Result<()>;

    /// The highest rate that the kernel does not throttle. It can change at any time.
    fn frequency_limit(&mut self) -> anyhow::Result<u32> {
        Ok(u32::MAX)
    }

    /// Skips the ticks of all other processes from now on.
    fn set_filter(&mut self, filter: ProcessFilter) -> anyhow::Result<()> {
        anyhow::ensure!(
            filter == ProcessFilter::default(),
            "only_units, only_cgroups and only_executables need Linux; leave them out"
        );
        Ok(())
    }

    /// What reports time off the CPUs, or why nothing can.
    fn scheduler(&mut self) -> anyhow::Result<&mut dyn Scheduler> {
        anyhow::bail!("that needs Linux; on macOS only CPU time can be profiled")
    }

    /// What reports memory, or why nothing can.
    fn memory(&mut self) -> anyhow::Result<&mut dyn MemorySources> {
        anyhow::bail!("that needs Linux; on macOS only CPU time can be profiled")
    }

    /// Gives samples the applications' own labels that have these keys, from now on.
    fn admit_labels(&mut self, _: &[&str]) -> anyhow::Result<()> {
        anyhow::bail!("an application's own labels need Linux; leave out --app-label")
    }

    /// How many stacks and ends of waits have been dropped so far.
    fn lost_switches(&self) -> u64 {
        0
    }

    /// Keeps up with CPUs that go and come, and gives those that it has begun to sample.
    fn follow_cpus(&mut self) -> anyhow::Result<Vec<u32>>;

    /// How many are being sampled.
    fn cpus(&self) -> u32;

    /// What taking samples has cost the interrupted CPUs so far.
    fn time_in_kernel(&self) -> Duration;

    /// Sleeps until it is time to drain: events need handling, `waker` is readable, or `deadline`
    /// has come. While events are many, it may overshoot the deadline by one polling interval.
    fn wait(&mut self, deadline: Timestamp, waker: BorrowedFd) -> Woken;

    /// Appends the events so far, in no particular order. If it leaves some, it must be called again.
    fn drain(&mut self, events: &mut Vec<Event>) -> Drained;

    /// The time of the oldest sample that has been taken, but is left for a later drain.
    fn oldest_withheld(&self) -> Timestamp {
        Timestamp::NEVER
    }

    /// What the operating system knows of running processes.
    fn system(&mut self) -> &mut dyn System;

    /// Uploads the rules around `address`, so that later stacks are finished without a copy.
    fn load_rules(&mut self, module: &ModuleInfo, address: LinkAddress);

    /// Likewise for one frame of generated code.
    fn load_inferred_rule(&mut self, _: Pid, _: &Inference) {}

    /// Uploads a process's mappings, most wanted first, in place of any earlier ones.
    fn load_mappings(
        &mut self,
        pid: Pid,
        incarnation: Incarnation,
        code: &[Code],
        unwinder: Option<&Unwinder>,
        context: ContextSource,
    );

    /// Removes a process's mappings.
    fn unload_mappings(&mut self, pid: Pid);

    /// Gives the samples of a process, and of all that it forks, an [`InterpreterStack`] from now on.
    fn read_interpreter(
        &mut self,
        _: Pid,
        _: Option<Incarnation>,
        _: Interpreter,
    ) -> anyhow::Result<()> {
        anyhow::bail!("reading an interpreter needs Linux")
    }

    /// What [`Self::read_interpreter`] was last given for the process.
    fn interpreter(&self, _: Pid) -> Option<Interpreter> {
        None
    }

    /// Removes all that was uploaded for a process, whose program has ended.
    fn forget(&mut self, _: Pid) {}

    fn status(&self) -> SamplerStatus;
}

/// How far a drain has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Drained {
    All,
    /// To an event of this time. Those that are left were reported after it.
    UpTo(Timestamp),
}

/// Work that may take too long for the sampling thread. Once it has succeeded it takes no time.
pub(crate) type Preparation = Arc<dyn Fn() -> anyhow::Result<()> + Send + Sync>;

/// While it is attached, the sampler's events include a sample and the end of each wait.
pub(crate) trait Scheduler {
    /// What has to be done before anything else.
    fn preparation(&self) -> Preparation;

    /// Threads that exist already are followed from the first census on.
    fn attach(&mut self, rate: u32) -> anyhow::Result<()>;

    /// Records this many switches a second of each thread, and samples the rest with weights.
    fn set_rate(&mut self, rate: u32) -> anyhow::Result<()>;

    /// Appends the progress of every wait that is going on, after its sample if it has had none.
    fn take_census(&mut self, events: &mut Vec<Event>) -> anyhow::Result<()>;

    fn detach(&mut self) -> anyhow::Result<()>;
}

/// Code that a process has mapped.
pub(crate) struct Code<'a> {
    pub range: Range<RuntimeAddress>,
    pub rules: Rules<'a>,
}

/// How the frames in some code are left.
#[derive(Clone, Copy)]
pub(crate) enum Rules<'a> {
    /// Those of a binary, in which the code starts at this address.
    Of(&'a ModuleInfo, LinkAddress),
    FramePointers,
    /// Those from [`Sampler::load_inferred_rule`].
    Inferred,
    /// By a managed runtime's unwinder, of which a process has one at most.
    Managed,
    /// By the `JitUnwinder` of the process's interpreter.
    InterpreterJit,
    None,
}

#[derive(Default)]
pub(crate) struct SamplerStatus {
    pub name: &'static str,
    pub outside_namespace: u64,
    pub filter: ProcessFilter,
    pub excluded_cpus: CpuList,
    pub skipped: u64,
    pub kernel_memory_bytes: u64,
    pub kernel_time: Duration,
    pub kernel_runs: u64,
}
