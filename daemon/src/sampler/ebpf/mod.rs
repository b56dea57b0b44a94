//! The Linux sampler: an eBPF program on every CPU's clock, and perf's side-band records.

mod btf;
mod load;
mod pool;
mod ring;
mod rule_cache;
mod sideband;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use perf_event::{Builder, Counter, events::Software};
use profd_symbols::Layout;
use profd_unwind::LinkAddress;
use rustix::event::epoll;

use self::{ring::Ring, rule_cache::RuleCache, sideband::Sideband};
use super::{
    BufferSizes, Code, Event, Incarnation, Pid, Sampler, SamplerStatus, System,
    linux::{self, Linux},
};

pub(super) struct EbpfSampler {
    /// One for each CPU. Dropping them stops the sampling.
    clocks: Vec<Counter>,
    cpus: Vec<u32>,
    ebpf: Ebpf,
    ring: Ring,
    sideband: Sideband,
    rules: RuleCache,
    doorbell: OwnedFd,
    system: Linux,
}

impl EbpfSampler {
    pub(super) fn open(sizes: BufferSizes) -> Result<Self> {
        let system = Linux::open()?;
        let cpus =
            aya::util::online_cpus().map_err(|(path, error)| anyhow::anyhow!("{path}: {error}"))?;
        let ring_bytes = sizes.samples.unwrap_or_else(|| ring::default_bytes(cpus.len()));
        let mut ebpf = load::load(ring_bytes, system.pid_namespace())?;
        let ring = Ring::take(&mut ebpf, ring_bytes)?;
        let rules = RuleCache::take(&mut ebpf)?;
        let sideband =
            Sideband::open(&cpus, sizes.process_events).map_err(load::explain_perf_error)?;

        let doorbell = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for source in sideband.descriptors().chain([ring.descriptor()]) {
            epoll::add(&doorbell, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        Ok(Self { clocks: Vec::new(), cpus, ebpf, ring, sideband, rules, doorbell, system })
    }

    fn open_clock(&self, cpu: u32, hertz: u32) -> Result<Counter> {
        let mut clock = on_cpu(Software::CPU_CLOCK, cpu)
            .sample_period(1_000_000_000 / u64::from(hertz))
            .exclude_idle(true)
            .build()
            .map_err(load::explain_perf_error)?;
        let program = load::program(&self.ebpf)?.fd()?;
        clock.set_bpf(program.as_fd().as_raw_fd()).context("cannot attach the eBPF program")?;
        Ok(clock)
    }
}

/// An event that sees everything on one CPU.
fn on_cpu(event: Software, cpu: u32) -> Builder<'static> {
    let mut builder = Builder::new(event);
    builder.any_pid().one_cpu(cpu as usize).include_kernel().include_hv();
    builder
}

impl Sampler for EbpfSampler {
    // A running clock's period can be changed, but its samples go on reporting the old one.
    fn set_frequency(&mut self, hertz: u32) -> Result<()> {
        let clocks = self.cpus.iter().map(|&cpu| self.open_clock(cpu, hertz));
        let mut clocks = clocks.collect::<Result<Vec<_>>>()?;
        let mut old_clocks = self.clocks.iter_mut();
        for clock in &mut clocks {
            old_clocks.next().map(Counter::disable).transpose()?;
            clock.enable()?;
        }
        self.clocks = clocks;
        Ok(())
    }

    fn doorbell(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }

    fn drain(&mut self, events: &mut Vec<Event>) {
        // In this order, each sample comes with the mappings that it ran in.
        self.ring.drain(events);
        self.sideband.drain(events);
    }

    fn system(&mut self) -> &mut dyn System {
        &mut self.system
    }

    fn load_rules(&mut self, layout: &Layout, address: LinkAddress) {
        self.rules.load_rules(layout, address);
    }

    fn load_mappings(&mut self, pid: Pid, incarnation: Incarnation, code: &[Code]) {
        self.rules.load_mappings(pid, incarnation, code);
    }

    fn unload_mappings(&mut self, pid: Pid) {
        self.rules.unload_mappings(pid);
    }

    fn status(&self) -> SamplerStatus {
        let info = load::program(&self.ebpf).ok().and_then(|program| program.info().ok());
        SamplerStatus {
            name: "ebpf",
            cpus: self.cpus.len().try_into().unwrap_or(u32::MAX),
            outside_namespace: self.ring.outside_namespace(),
            kernel_memory_bytes: linux::locked_bytes(),
            kernel_time: info
                .as_ref()
                .map(aya::programs::ProgramInfo::run_time)
                .unwrap_or_default(),
            kernel_runs: info.map(|info| info.run_count()).unwrap_or_default(),
        }
    }
}
