//! The perf events on each CPU. They die when it goes offline, and are opened again when it is back.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use aya::programs::ProgramFd;
use foldhash::HashSet;
use perf_event::{Builder, Counter, events::Software};
use rustix::event::epoll;

use super::{load::explain_perf_error, process_bell::ProcessBell, sideband::Sideband};
use crate::{
    clock::Timestamp,
    sampler::{Event, EventKind},
};

/// Each check interrupts its CPU, so on a large machine they take turns.
const CHECKS_AT_A_TIME: usize = 16;

pub(super) struct Cpus {
    sampled: BTreeMap<u32, Cpu>,
    program: ProgramFd,
    hertz: Option<u32>,
    sideband_bytes: Option<u32>,
    /// An epoll set with every CPU's bell.
    pub doorbell: OwnedFd,
    /// Whether a side-band buffer would fill within a second, at its last pace.
    pub is_crowded: bool,
    drained_at: Timestamp,
    checks: usize,
    /// What CPUs that have gone left in their buffers, and news of the records that were missed.
    backlog: Vec<Event>,
}

struct Cpu {
    /// Dropping it stops the sampling.
    clock: Option<Counter>,
    sideband: Sideband,
    bell: ProcessBell,
    age_at_last_check: Duration,
}

/// An event that sees everything on one CPU.
pub(super) fn on_cpu(event: Software, cpu: u32) -> Builder<'static> {
    let mut builder = Builder::new(event);
    builder.any_pid().one_cpu(cpu as usize).include_kernel().include_hv();
    builder
}

pub(super) fn online() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| anyhow!("{path}: {error}"))
}

fn unless_offline<T>(opened: io::Result<T>) -> Result<Option<T>> {
    match opened {
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        opened => opened.map(Some).map_err(explain_perf_error),
    }
}

impl Cpus {
    pub(super) fn open(program: ProgramFd, sideband_bytes: Option<u32>) -> Result<Self> {
        let doorbell = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let (sampled, hertz, is_crowded, drained_at, checks, backlog) = Default::default();
        let mut cpus = Self {
            sampled,
            program,
            hertz,
            sideband_bytes,
            doorbell,
            is_crowded,
            drained_at,
            checks,
            backlog,
        };
        online()?.into_iter().try_for_each(|number| cpus.add(number))?;
        Ok(cpus)
    }

    pub(super) fn len(&self) -> usize {
        self.sampled.len()
    }

    /// How many have a clock.
    pub(super) fn ticking(&self) -> usize {
        self.sampled.values().filter(|cpu| cpu.clock.is_some()).count()
    }

    // A running clock's period can be changed, but its samples go on reporting the old one.
    pub(super) fn set_frequency(&mut self, hertz: u32) -> Result<()> {
        let clocks = self.sampled.keys().map(|&number| self.open_clock(number, hertz));
        let clocks = clocks.collect::<Result<Vec<_>>>()?;
        for (cpu, clock) in self.sampled.values_mut().zip(clocks) {
            cpu.clock = clock;
            cpu.clock.as_mut().map(Counter::enable).transpose()?;
        }
        self.hertz = Some(hertz);
        Ok(())
    }

    pub(super) fn drain(&mut self, events: &mut Vec<Event>) {
        events.append(&mut self.backlog);
        let shares = self.sampled.values_mut().map(|cpu| cpu.sideband.drain(events));
        let (fullest, now) = (shares.fold(0.0, f64::max), Timestamp::now());
        self.is_crowded = fullest > now.since(self.drained_at).as_secs_f64();
        self.drained_at = now;
    }

    /// Has the next records ring the doorbell, unless some have come already.
    pub(super) fn armed_doorbell(&mut self) -> Option<BorrowedFd<'_>> {
        if self.has_records() {
            return None;
        }
        self.sampled.values_mut().for_each(|cpu| cpu.bell.arm());
        // One that came just now may have found its bell full.
        (!self.has_records()).then(|| self.doorbell.as_fd())
    }

    fn has_records(&mut self) -> bool {
        self.sampled.values_mut().any(|cpu| cpu.sideband.has_records())
    }

    /// Gives the CPUs that were online without being sampled, and now are. Those that have
    /// `ticked` since the last call need no check.
    pub(super) fn follow(&mut self, ticked: &HashSet<u32>) -> Result<Vec<u32>> {
        let online = online()?;
        let (turns, mut position) = (self.sampled.len().div_ceil(CHECKS_AT_A_TIME), 0);
        self.checks += 1;
        self.sampled.retain(|number, cpu| {
            position += 1;
            // One that left and came back since the last look is only known by its dead events.
            let is_due = position % turns == self.checks % turns && !ticked.contains(number);
            let is_alive = online.binary_search(number).is_ok()
                && cpu.clock.is_some()
                && (!is_due || cpu.has_aged());
            if !is_alive {
                cpu.sideband.drain(&mut self.backlog);
            }
            is_alive
        });
        let mut new = online;
        new.retain(|number| !self.sampled.contains_key(number));
        let outcomes: Vec<_> = new.iter().map(|&number| self.add(number)).collect();
        new.retain(|number| self.sampled.contains_key(number));
        if !new.is_empty() {
            self.backlog
                .push(Event { time: Timestamp::now(), kind: EventKind::LostProcessEvents(0) });
        }
        outcomes.into_iter().collect::<Result<()>>().map(|()| new)
    }

    fn add(&mut self, number: u32) -> Result<()> {
        // The kernel serves the newest event first, so a record is there when its bell rings.
        let Some(bell) = unless_offline(ProcessBell::open(number))? else { return Ok(()) };
        let Some(sideband) = unless_offline(Sideband::open(number, self.sideband_bytes))? else {
            return Ok(());
        };
        let (nothing, readable) = (epoll::EventData::new_u64(0), epoll::EventFlags::IN);
        epoll::add(&self.doorbell, bell.descriptor(), nothing, readable)?;
        let mut clock = self.hertz.map_or(Ok(None), |hertz| self.open_clock(number, hertz))?;
        clock.as_mut().map(Counter::enable).transpose()?;
        self.sampled
            .insert(number, Cpu { clock, sideband, bell, age_at_last_check: Duration::ZERO });
        Ok(())
    }

    fn open_clock(&self, number: u32, hertz: u32) -> Result<Option<Counter>> {
        let clock = on_cpu(Software::CPU_CLOCK, number)
            .sample_period(1_000_000_000 / u64::from(hertz))
            .exclude_idle(true)
            .build();
        let Some(mut clock) = unless_offline(clock)? else { return Ok(None) };
        let program = self.program.as_fd().as_raw_fd();
        clock.set_bpf(program).context("cannot attach the eBPF program")?;
        Ok(Some(clock))
    }
}

impl Cpu {
    fn has_aged(&mut self) -> bool {
        let age = self.sideband.age();
        std::mem::replace(&mut self.age_at_last_check, age) < age
    }
}
