//! The perf events on each CPU. They die when it goes offline, and are opened again when it is back.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use anyhow::{Result, ensure};
use foldhash::HashSet;
use rustix::event::epoll;

use super::{
    perf::{online_cpus, unless_offline},
    process_bell::ProcessBell,
    sideband::Sideband,
    timers::Timers,
};
use crate::{
    clock::Timestamp,
    sampler::{CpuList, Event, EventKind, Options},
};

/// Each check interrupts its CPU, so on a large machine they take turns.
const CHECKS_AT_A_TIME: usize = 16;

pub(super) struct Cpus {
    sampled: BTreeMap<u32, Cpu>,
    pub timers: Timers,
    /// Their process records are followed, but nothing interrupts them for a sample or a check.
    pub excluded: CpuList,
    /// CPUs with this number or a higher one have no scratch space in the program.
    capacity: u32,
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
    sideband: Sideband,
    bell: ProcessBell,
    age_at_last_check: Duration,
}

impl Cpus {
    pub(super) fn open(timers: Timers, capacity: u32, options: &Options) -> Result<Self> {
        let (online, excluded) = (online_cpus()?, options.excluded_cpus.clone());
        ensure!(
            !online.iter().all(|&number| excluded.contains(number)),
            "exclude_cpus leaves no CPU to sample; name fewer"
        );
        let (sampled, is_crowded, drained_at, checks, backlog) = Default::default();
        let mut cpus = Self {
            sampled,
            timers,
            excluded,
            capacity,
            sideband_bytes: options.process_buffer_bytes,
            doorbell: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            is_crowded,
            drained_at,
            checks,
            backlog,
        };
        online.into_iter().try_for_each(|number| cpus.add(number))?;
        Ok(cpus)
    }

    pub(super) fn len(&self) -> usize {
        self.sampled.len()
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
        let online = online_cpus()?;
        let (turns, mut position) = (self.sampled.len().div_ceil(CHECKS_AT_A_TIME), 0);
        self.checks += 1;
        self.sampled.retain(|number, cpu| {
            position += 1;
            // One that left and came back since the last look is only known by its dead events.
            let is_due = position % turns == self.checks % turns
                && !ticked.contains(number)
                && !self.excluded.contains(*number);
            let is_alive = online.binary_search(number).is_ok() && (!is_due || cpu.has_aged());
            if !is_alive {
                self.timers.remove(*number);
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
        let is_excluded = self.excluded.contains(number);
        let has_room = number < self.capacity;
        if !is_excluded && has_room && unless_offline(self.timers.add(number))?.is_none() {
            return Ok(());
        }
        self.sampled.insert(number, Cpu { sideband, bell, age_at_last_check: Duration::ZERO });
        ensure!(is_excluded || has_room, "CPU {number} was added after the start; restart profd");
        Ok(())
    }
}

impl Cpu {
    fn has_aged(&mut self) -> bool {
        let age = self.sideband.age();
        std::mem::replace(&mut self.age_at_last_check, age) < age
    }
}
