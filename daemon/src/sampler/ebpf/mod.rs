//! The Linux sampler: an eBPF program on every CPU's clock, and perf's side-band records.

mod alarm;
mod btf;
mod cpus;
mod filter;
mod hazard;
mod inferred;
mod interpreters;
mod load;
mod perf;
mod pool;
pub(super) mod privileges;
mod process_bell;
mod process_map;
mod ring;
mod rule_cache;
mod sample;
mod scheduler;
mod sideband;
mod throttling;
mod timers;
mod weights;

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use anyhow::{Context, Result};
use aya::programs::ProgramInfo;
use profd_ebpf::interpreter::Interpreter;
use profd_symbols::Layout;
use profd_unwind::{Inference, LinkAddress};
use rustix::{
    buffer::spare_capacity,
    event::{Timespec, epoll},
};

use self::{
    alarm::Alarm, cpus::Cpus, filter::KernelFilter, interpreters::Interpreters, load::Program,
    ring::Ring, rule_cache::RuleCache, scheduler::Tracepoints, throttling::Throttling,
    timers::Timers,
};
use super::{
    Code, Drained, Event, Incarnation, Options, Pid, ProcessFilter, RoutineNames, Sampler,
    SamplerStatus, Scheduler, System,
    linux::{self, Linux},
};
use crate::clock::Timestamp;

pub(super) struct EbpfSampler {
    cpus: Cpus,
    throttling: Throttling,
    /// The rate in force, and the stall after each tick that its timers make up for.
    rate: Option<(u32, Duration)>,
    tracepoints: Tracepoints,
    program: Program,
    /// Whether it was asked to, rather than left no choice by the kernel.
    copies_stacks: bool,
    ring: Ring,
    alarm: Alarm,
    filter: KernelFilter,
    interpreters: Interpreters,
    /// `None` if the program walks no stack.
    rules: Option<RuleCache>,
    system: Linux,
}

impl EbpfSampler {
    pub(super) fn open(options: &Options) -> Result<Self> {
        let system = Linux::open()?;
        privileges::require()?;
        if !options.allows_unsafe_kernel {
            hazard::refuse_a_kernel_that_can_hang()?;
        }
        let program = if options.copies_stacks { Program::Copying } else { Program::best() };
        let usual_bytes = ring::default_bytes(perf::online_cpus()?.len());
        let page_bytes = u32::try_from(rustix::param::page_size())?;
        let ring_bytes = options.sample_buffer_bytes.unwrap_or(usual_bytes).max(page_bytes);
        let capacity = load::cpu_capacity()?;
        let (mut ebpf, ticks) = load::load(program, ring_bytes, capacity, system.pid_namespace())?;
        let ring = Ring::take(&mut ebpf, ring_bytes)?;
        let filter = KernelFilter::take(&mut ebpf)?;
        let interpreters = Interpreters::take(&mut ebpf)?;
        let rules =
            (program == Program::Walking).then(|| RuleCache::take(&mut ebpf)).transpose()?;
        let cpus = Cpus::open(Timers::new(ticks), capacity, options)?;
        let alarm = Alarm::take(&mut ebpf, ring.descriptor())?;
        let (nothing, readable) = (epoll::EventData::new_u64(0), epoll::EventFlags::IN);
        epoll::add(&cpus.doorbell, alarm.descriptor(), nothing, readable)?;
        let tracepoints = Tracepoints::new(ebpf, program)?;
        Ok(Self {
            cpus,
            throttling: Throttling::open(),
            rate: None,
            tracepoints,
            program,
            copies_stacks: options.copies_stacks,
            ring,
            alarm,
            filter,
            interpreters,
            rules,
            system,
        })
    }
}

/// Takes back what the `members` of an epoll set have rung so far.
fn silence(set: BorrowedFd, members: usize) {
    let mut rung = Vec::with_capacity(members);
    // If this fails, the next round only comes early.
    epoll::wait(set, spare_capacity(&mut rung), Some(&Timespec::default())).ok();
}

impl Sampler for EbpfSampler {
    fn set_frequency(&mut self, hertz: u32) -> Result<()> {
        let stall = self.throttling.limit().stall;
        self.ring.weights.set_frequency(hertz, Timestamp::now());
        self.cpus.timers.set_frequency(hertz, stall).context("cannot set the timers")?;
        self.rate = Some((hertz, stall));
        Ok(())
    }

    fn frequency_limit(&mut self) -> Result<u32> {
        let limit = self.throttling.limit();
        if let Some((hertz, stall)) = self.rate
            && stall != limit.stall
        {
            self.set_frequency(hertz.min(limit.hertz))?;
        }
        Ok(limit.hertz)
    }

    fn set_filter(&mut self, filter: ProcessFilter) -> Result<()> {
        self.filter.set(filter)
    }

    fn scheduler(&mut self) -> Result<&mut dyn Scheduler> {
        Ok(&mut self.tracepoints)
    }

    fn lost_switches(&self) -> u64 {
        self.ring.lost_switches()
    }

    fn follow_cpus(&mut self) -> Result<Vec<u32>> {
        self.cpus.follow(&std::mem::take(&mut self.ring.ticked))
    }

    fn cpus(&self) -> u32 {
        self.cpus.timers.ticking().try_into().unwrap_or(u32::MAX)
    }

    fn time_in_kernel(&self) -> Duration {
        self.ring.time_in_kernel()
    }

    fn doorbell(&mut self) -> Option<BorrowedFd<'_>> {
        self.cpus.armed_doorbell()
    }

    fn alarm(&self) -> Option<BorrowedFd<'_>> {
        // A program that walks no stack asks for no rules.
        (self.rules.is_some() && !self.cpus.is_crowded).then(|| self.alarm.descriptor())
    }

    fn set_routine(&mut self, names: RoutineNames) {
        self.alarm.set_routine(names);
    }

    fn drain_by(&self) -> Timestamp {
        let period = self.rate.map(|(hertz, _)| Duration::from_secs(1) / hertz);
        self.ring.drain_by().min(period.map_or(Timestamp::NEVER, |it| self.throttling.due(it)))
    }

    fn drain(&mut self, events: &mut Vec<Event>) -> Drained {
        if self.ring.is_half_drained() {
            return self.ring.drain(events);
        }
        silence(self.alarm.descriptor(), 1);
        silence(self.cpus.doorbell.as_fd(), self.cpus.len() + 1);
        // In this order, each sample so far comes with the mappings that it ran in.
        let drained = self.ring.drain(events);
        self.cpus.drain(events);
        drained
    }

    fn system(&mut self) -> &mut dyn System {
        &mut self.system
    }

    fn load_rules(&mut self, layout: &Layout, address: LinkAddress) {
        if let Some(rules) = &mut self.rules {
            rules.load_rules(layout, address);
        }
    }

    fn load_inferred_rule(&mut self, pid: Pid, inference: &Inference) {
        if let Some(rules) = &mut self.rules {
            rules.inferred.load(pid, inference);
        }
    }

    fn load_mappings(&mut self, pid: Pid, incarnation: Incarnation, code: &[Code]) {
        if let Some(rules) = &mut self.rules {
            rules.load_mappings(pid, incarnation, code);
        }
    }

    fn unload_mappings(&mut self, pid: Pid) {
        if let Some(rules) = &mut self.rules {
            rules.unload_mappings(pid);
        }
    }

    fn read_interpreter(
        &mut self,
        pid: Pid,
        incarnation: Option<Incarnation>,
        interpreter: Interpreter,
    ) -> Result<()> {
        anyhow::ensure!(!self.copies_stacks, "copy_stacks is on; switch it off and restart profd");
        anyhow::ensure!(
            self.rules.is_some(),
            "this kernel lacks bpf_loop; use Linux 5.17 or later"
        );
        self.interpreters.add(&self.system, pid, incarnation, interpreter)
    }

    fn forget(&mut self, pid: Pid) {
        self.unload_mappings(pid);
        self.interpreters.remove(pid);
    }

    fn status(&self) -> SamplerStatus {
        let info =
            self.tracepoints.programs().and_then(|all| self.program.of(&all).ok()?.info().ok());
        SamplerStatus {
            name: if self.rules.is_some() { "ebpf" } else { "ebpf-copy" },
            outside_namespace: self.ring.outside_namespace(),
            filter: self.filter.filter.clone(),
            excluded_cpus: self.cpus.excluded.clone(),
            skipped: self.ring.skipped(),
            kernel_memory_bytes: linux::locked_bytes(),
            kernel_time: info.as_ref().map(ProgramInfo::run_time).unwrap_or_default(),
            kernel_runs: info.map(|info| info.run_count()).unwrap_or_default(),
        }
    }
}
