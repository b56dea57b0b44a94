//! Turns the program's ring-buffer records into events.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{Array, MapData, PerCpuArray, RingBuf},
};
use foldhash::HashSet;
use profd_ebpf::records::{
    self, Counter, Handover, STACK_PAGE, SampleHeader, StackPage, WAIT, Wait,
};
use zerocopy::FromBytes;

use super::{
    load::take_map,
    sample::{Preceding, SampleRecord},
    weights::Weights,
};
use crate::{
    clock::Timestamp,
    sampler::{Drained, Event, EventKind, Progress, TaskName, WaitId, Waker, Weighting},
};

/// This many events stay in the processor's cache while they are handled, and reuse the memory of
/// those before.
const BATCH: usize = 512;

/// Room for the stack copies of about 100 ms in which every sample misses, at 997 Hz.
pub(super) fn default_bytes(cpus: usize) -> u32 {
    u32::try_from(cpus.clamp(4, 32).next_power_of_two() << 20).unwrap_or(u32::MAX)
}

pub(super) struct Ring {
    records: RingBuf<MapData>,
    capacity: usize,
    pub counters: Arc<Counters>,
    reported_lost: u64,
    /// When the last drain began.
    drained_at: Timestamp,
    unfinished: Option<Drain>,
    polling: Array<MapData, u64>,
    /// What that map holds.
    is_polling: bool,
    /// Set by each urgent sample that is drained.
    pub has_urgent: bool,
    preceding: Preceding,
    pub weights: Weights,
    /// The CPUs whose timers have given samples.
    pub ticked: HashSet<u32>,
}

pub(super) struct Counters(PerCpuArray<MapData, u64>);

impl Counters {
    pub(super) fn get(&self, counter: Counter) -> u64 {
        self.0.get(&(counter as u32), 0).map_or(0, |per_cpu| per_cpu.iter().sum())
    }
}

struct Drain {
    /// When the one before it began.
    since: Timestamp,
    bytes: usize,
}

impl Ring {
    pub(super) fn take(ebpf: &mut Ebpf, bytes: u32) -> Result<Self> {
        Ok(Self {
            records: take_map(ebpf, "RING")?,
            capacity: bytes as usize,
            counters: Counters(take_map(ebpf, "COUNTERS")?).into(),
            reported_lost: 0,
            drained_at: Timestamp::now(),
            unfinished: None,
            polling: take_map(ebpf, "POLLING")?,
            is_polling: false,
            has_urgent: false,
            preceding: Preceding::default(),
            weights: Weights::default(),
            ticked: HashSet::default(),
        })
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }

    /// While the daemon polls, a miss does not wake it.
    pub(super) fn set_polling(&mut self, is_polling: bool) {
        if is_polling != self.is_polling && self.polling.set(0, u64::from(is_polling), 0).is_ok() {
            self.is_polling = is_polling;
        }
    }

    pub(super) fn outside_namespace(&self) -> u64 {
        self.counters.get(Counter::OutsideNamespace)
    }

    pub(super) fn skipped(&self) -> u64 {
        self.counters.get(Counter::Skipped)
    }

    pub(super) fn lost_switches(&self) -> u64 {
        self.counters.get(Counter::LostSwitches)
    }

    pub(super) fn time_in_kernel(&self) -> Duration {
        Duration::from_nanos(self.counters.get(Counter::Nanoseconds))
    }

    pub(super) fn is_half_drained(&self) -> bool {
        self.unfinished.is_some()
    }

    pub(super) fn drain(&mut self, events: &mut Vec<Event>) -> Drained {
        let mut drain = self.unfinished.take().unwrap_or_else(|| Drain {
            since: std::mem::replace(&mut self.drained_at, Timestamp::now()),
            bytes: 0,
        });
        let first = events.len();
        // One ring's worth holds everything that was there when the drain began.
        while drain.bytes < self.capacity
            && events.len() < first + BATCH
            && let Some(record) = self.records.next()
        {
            drain.bytes += record.len();
            match StackPage::ref_from_bytes(&record) {
                Ok(page) if page.kind == STACK_PAGE => self.preceding.copies.add(page),
                _ if let Some((wait, _)) = decode_wait(&record) => events.push(wait),
                _ if self.preceding.interpreter_stacks.receive(&record, events) => {}
                _ if self.preceding.contexts.receive(&record) => {}
                _ if let Some(sample) = SampleRecord::parse(&record) => {
                    self.ticked.extend(sample.is_tick().then_some(sample.header.cpu));
                    events.extend(sample.decode(&mut self.preceding, &self.weights));
                }
                _ => {}
            }
        }
        self.has_urgent |= events[first..].iter().any(is_urgent);
        if let Some(last) = events.get(first + BATCH - 1) {
            self.unfinished = Some(drain);
            return Drained::UpTo(last.time);
        }
        // Only a ring that was nearly full can have refused a sample.
        if drain.bytes + size_of::<(Handover, SampleHeader)>() + (16 << 10) >= self.capacity / 2 {
            let lost = self.counters.get(Counter::Lost).saturating_sub(self.reported_lost);
            self.reported_lost += lost;
            let event = || Event { time: drain.since, kind: EventKind::LostSamples(lost) };
            events.extend((lost > 0).then(event));
        }
        Drained::All
    }
}

fn is_urgent(event: &Event) -> bool {
    matches!(&event.kind, EventKind::Sample(sample) if sample.is_urgent())
}

/// The same records as in the ring, one after the other, and with no user frames.
pub(super) fn decode_census(mut records: &[u8], events: &mut Vec<Event>) -> Option<()> {
    while !records.is_empty() {
        let (event, rest) = decode_wait(records).or_else(|| {
            let (sample, rest) = SampleRecord::parse_first(records)?;
            Some((sample.decode(&mut Preceding::default(), &Weights::default())?, rest))
        })?;
        events.push(event);
        records = rest;
    }
    Some(())
}

/// Also gives what follows it.
fn decode_wait(records: &[u8]) -> Option<(Event, &[u8])> {
    let (wait, rest) = Wait::ref_from_prefix(records).ok().filter(|(it, _)| it.kind == WAIT)?;
    let progress = Progress {
        id: wait.id.into(),
        woken: (wait.woken != 0).then_some(Timestamp(wait.woken)),
        weighting: match wait.weight {
            0 => Weighting::NoWait,
            1 => Weighting::Once,
            weight => Weighting::Drawn { weight, overhead: wait.overhead },
        },
        totals: (wait.totals.since != 0).then_some(wait.totals),
        began_with_a_switch: wait.switches != 0,
        is_over: wait.is_over != 0,
        throttled: Duration::from_nanos(wait.throttled),
        waker: match wait.waker.kind {
            records::Waker::THREAD => {
                Some(Waker::Thread(TaskName(wait.waker.name), wait.waker.tid))
            }
            records::Waker::INTERRUPT => Some(Waker::Interrupt),
            records::Waker::OUTSIDE => Some(Waker::Outside),
            _ => None,
        },
    };
    Some((Event { time: Timestamp(wait.until), kind: EventKind::Wait(progress.into()) }, rest))
}

impl From<records::WaitId> for WaitId {
    fn from(id: records::WaitId) -> Self {
        Self { thread: id.thread, began: Timestamp(id.began) }
    }
}
