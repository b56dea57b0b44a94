//! The perf events on each CPU. They die when it goes offline, and are opened again when it is back.

use std::{collections::BTreeMap, os::fd::OwnedFd, time::Duration};

use anyhow::{Result, ensure};
use foldhash::HashSet;
use rustix::{
    buffer::spare_capacity,
    event::{Timespec, epoll},
};

use super::{
    notifier::Notifier,
    perf::{online_cpus, unless_offline},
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
    /// Every CPU's notifier and side-band buffer. The sampler adds its ring.
    pub epoll: OwnedFd,
    checks: usize,
    /// What CPUs that have gone left in their buffers, and reports of the records that were missed.
    backlog: Vec<Event>,
}

struct Cpu {
    sideband: Sideband,
    notifier: Notifier,
    age_at_last_check: Duration,
}

impl Cpus {
    pub(super) fn open(timers: Timers, capacity: u32, options: &Options) -> Result<Self> {
        let (online, excluded) = (online_cpus()?, options.excluded_cpus.clone());
        ensure!(
            !online.iter().all(|&number| excluded.contains(number)),
            "exclude_cpus leaves no CPU to sample; name fewer"
        );
        let (sampled, checks, backlog) = Default::default();
        let mut cpus = Self {
            sampled,
            timers,
            excluded,
            capacity,
            sideband_bytes: options.process_buffer_bytes,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            checks,
            backlog,
        };
        online.into_iter().try_for_each(|number| cpus.add(number))?;
        Ok(cpus)
    }

    /// Says whether any CPU had records.
    pub(super) fn drain(&mut self, events: &mut Vec<Event>) -> bool {
        events.append(&mut self.backlog);
        self.sampled.values_mut().fold(false, |any, cpu| cpu.sideband.drain(events) | any)
    }

    /// Has the next records wake the daemon. False if some have come already.
    pub(super) fn arm(&mut self) -> bool {
        self.sampled.values_mut().for_each(|cpu| cpu.notifier.arm());
        // Checked last: one that came just now may have found its notifier full.
        !self.has_records()
    }

    /// Clears what has made the epoll set readable so far.
    pub(super) fn acknowledge(&self) {
        let mut ready = Vec::with_capacity(2 * self.sampled.len() + 1);
        // If this fails, the next drain only comes early.
        epoll::wait(&self.epoll, spare_capacity(&mut ready), Some(&Timespec::default())).ok();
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
            // One that left and came back since the last check is only known by its dead events.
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
        // The kernel serves the newest event first, so a record is there when its notifier fires.
        let Some(notifier) = unless_offline(Notifier::open(number))? else { return Ok(()) };
        let Some(sideband) = unless_offline(Sideband::open(number, self.sideband_bytes))? else {
            return Ok(());
        };
        let (nothing, readable) = (epoll::EventData::new_u64(0), epoll::EventFlags::IN);
        epoll::add(&self.epoll, notifier.descriptor(), nothing, readable)?;
        epoll::add(&self.epoll, sideband.descriptor(), nothing, readable)?;
        let is_excluded = self.excluded.contains(number);
        let has_room = number < self.capacity;
        if !is_excluded && has_room && unless_offline(self.timers.add(number))?.is_none() {
            return Ok(());
        }
        self.sampled.insert(number, Cpu { sideband, notifier, age_at_last_check: Duration::ZERO });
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
