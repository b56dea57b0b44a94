//! The Linux sampler: an eBPF program on every CPU's timers, and perf's side-band records.

mod btf;
mod context;
mod cpus;
mod filter;
mod hazard;
mod inferred;
mod interpreters;
mod load;
mod memory;
mod notifier;
mod perf;
mod pool;
pub(super) mod privileges;
mod process_map;
mod programs;
mod ring;
mod rule_cache;
mod sample;
mod scheduler;
mod sideband;
mod throttling;
mod timers;
mod unwinders;
mod wakeups;
mod weights;

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use aya::programs::ProgramInfo;
use profd_runtimes::{
    context::ContextSource,
    interpreter::{Interpreter, JitUnwinder},
};
use profd_symbols::ModuleInfo;
use profd_unwind::{Inference, LinkAddress};
use rustix::event::epoll;

use self::{
    context::LabelKeys,
    cpus::Cpus,
    filter::KernelFilter,
    interpreters::Interpreters,
    load::Program,
    memory::{Memory, MemoryMaps, uprobes::Maps},
    programs::Programs,
    ring::Ring,
    rule_cache::RuleCache,
    scheduler::Tracepoints,
    throttling::Throttling,
    timers::Timers,
    unwinders::Unwinders,
    wakeups::Wakeups,
};
use super::{
    Code, Drained, Event, EventKind, Incarnation, MemorySources, Options, Pid, ProcessFilter,
    Sampler, SamplerStatus, Scheduler, System, Waker, Woken,
    linux::{self, Linux},
    wait::wait_for,
};
use crate::clock::Timestamp;

pub(super) struct EbpfSampler {
    cpus: Cpus,
    throttling: Throttling,
    /// The rate in force, and the stall after each tick that its timers make up for.
    rate: Option<(u32, Duration)>,
    tracepoints: Tracepoints,
    memory: Memory,
    label_keys: LabelKeys,
    programs: Arc<Programs>,
    program: Program,
    /// Whether it was asked to, rather than left no choice by the kernel.
    copies_stacks: bool,
    ring: Ring,
    wakeups: Wakeups,
    filter: KernelFilter,
    interpreters: Interpreters,
    unwinders: Arc<Unwinders>,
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
        let (mut ebpf, settings) = load::open(ring_bytes, capacity, system.pid_namespace())?;
        let maps = Maps::of(&ebpf)?;
        let label_keys = LabelKeys::take(&mut ebpf)?;
        let ring = Ring::take(&mut ebpf, ring_bytes)?;
        let filter = KernelFilter::take(&mut ebpf)?;
        let interpreters = Interpreters::take(&mut ebpf)?;
        let rules =
            (program == Program::Walking).then(|| RuleCache::take(&mut ebpf)).transpose()?;
        let memory_maps = MemoryMaps::take(&mut ebpf, ring.counters.clone())?;
        let switch_rate = load::take_map(&mut ebpf, "SWITCH_RATE")?;
        let programs = Arc::new(Programs::new(ebpf));
        let ticks = load::tick_programs(&programs, program, system.pid_namespace())?;
        let cpus = Cpus::open(Timers::new(ticks), capacity, options)?;
        // Edge-triggered: a busy ring is never empty, and only its explicit wakeups should count.
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&cpus.epoll, ring.descriptor(), epoll::EventData::new_u64(0), flags)?;
        let unwinders = Unwinders::new(programs.clone(), maps);
        let has_counts = settings.offsets.mm_anonymous_pages != 0;
        let memory =
            Memory::new(programs.clone(), unwinders.clone(), memory_maps, program, has_counts);
        let tracepoints =
            Tracepoints::new(programs.clone(), unwinders.clone(), switch_rate, program);
        Ok(Self {
            cpus,
            throttling: Throttling::open(),
            rate: None,
            tracepoints,
            memory,
            label_keys,
            programs,
            program,
            copies_stacks: options.copies_stacks,
            ring,
            wakeups: Wakeups::new(),
            filter,
            interpreters,
            unwinders,
            rules,
            system,
        })
    }

    fn drain_ring(&mut self, events: &mut Vec<Event>) -> Drained {
        let (first, drained) = (events.len(), self.ring.drain(events));
        // A waker may be a process that is not to be seen.
        if self.filter.filter != ProcessFilter::default() {
            for event in &mut events[first..] {
                if let EventKind::Wait(progress) = &mut event.kind {
                    progress.waker.take_if(|waker| matches!(waker, Waker::Thread(..)));
                }
            }
        }
        drained
    }
}

impl Sampler for EbpfSampler {
    fn set_frequency(&mut self, hertz: u32) -> Result<()> {
        let stall = self.throttling.limit().stall;
        self.ring.weights.set_frequency(hertz, Timestamp::now());
        self.cpus.timers.set_frequency(hertz, stall).context("cannot set the timers")?;
        self.wakeups.set_frequency(hertz);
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

    fn memory(&mut self) -> Result<&mut dyn MemorySources> {
        Ok(&mut self.memory)
    }

    fn admit_labels(&mut self, keys: &[&str]) -> Result<()> {
        anyhow::ensure!(
            keys.is_empty() || self.rules.is_some(),
            "an application's own labels need Linux 5.17 or later, and copy_stacks off"
        );
        self.label_keys.set(keys)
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

    fn wait(&mut self, deadline: Timestamp, waker: BorrowedFd) -> Woken {
        let next_poll = self.wakeups.next_poll();
        self.ring.set_polling(next_poll.is_some());
        let deadline = match next_poll {
            Some(next_poll) => next_poll,
            None if self.cpus.arm() => {
                let period = self.rate.map(|(hertz, _)| Duration::from_secs(1) / hertz);
                deadline.min(period.map_or(Timestamp::NEVER, |it| self.throttling.due(it)))
            }
            None => Timestamp::default(),
        };
        wait_for(self.cpus.epoll.as_fd(), waker, deadline, self.wakeups.last_drain)
    }

    fn drain(&mut self, events: &mut Vec<Event>) -> Drained {
        if self.ring.is_half_drained() {
            return self.drain_ring(events);
        }
        let now = Timestamp::now();
        self.cpus.acknowledge();
        // In this order, each sample so far comes with the mappings that it ran in.
        let drained = self.drain_ring(events);
        let had_records = self.cpus.drain(events);
        // Where every stack is copied, a miss asks for no rules, and wakes nobody.
        let had_urgent = std::mem::take(&mut self.ring.has_urgent) && self.rules.is_some();
        self.wakeups.record_drain(now, had_records || had_urgent);
        drained
    }

    fn system(&mut self) -> &mut dyn System {
        &mut self.system
    }

    fn load_rules(&mut self, module: &ModuleInfo, address: LinkAddress) {
        if let Some(rules) = &mut self.rules {
            rules.load_rules(module, address);
        }
    }

    fn load_inferred_rule(&mut self, pid: Pid, inference: &Inference) {
        if let Some(rules) = &mut self.rules {
            rules.inferred.load(pid, inference);
        }
    }

    fn load_mappings(
        &mut self,
        pid: Pid,
        incarnation: Incarnation,
        code: &[Code],
        unwinder: Option<&profd_runtimes::Unwinder>,
        context: ContextSource,
    ) {
        if let Some(rules) = &mut self.rules {
            let jit = self.interpreters.get(pid).map_or(JitUnwinder::NONE, |it| it.jit);
            rules.load_mappings(pid, incarnation, code, unwinder, (jit, context));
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
        self.unwinders.require(interpreter.unwinder)?;
        self.interpreters.add(&self.system, pid, incarnation, interpreter)
    }

    fn interpreter(&self, pid: Pid) -> Option<Interpreter> {
        self.interpreters.get(pid)
    }

    fn forget(&mut self, pid: Pid) {
        self.unload_mappings(pid);
        self.interpreters.remove(pid);
    }

    fn status(&self) -> SamplerStatus {
        let info = self.programs.info(self.program.name()).ok();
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
