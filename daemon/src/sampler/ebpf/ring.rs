//! Turns the program's ring-buffer records into samples.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{MapData, PerCpuArray, RingBuf},
};
use foldhash::{HashMap, HashSet};
use profd_ebpf::records::{
    Counter, MAX_KERNEL_FRAMES, Outcome, QUIET_NANOSECONDS, STACK_PAGE, SampleHeader, StackPage,
    WAIT, Wait,
};
use profd_unwind::{CodeAddress, RuntimeAddress};
use zerocopy::FromBytes;

use super::{interpreters::Captures, load::take_map};
use crate::{
    clock::Timestamp,
    sampler::{
        Cause, Event, EventKind, Incarnation, Miss, Progress, Sample, StackCopy, TaskName,
        UserStack, WaitId, WalkEnd, stack_copy::RecentPieces,
    },
};

/// Room for the stack copies of about 100 ms in which every sample misses, at 997 Hz.
pub(super) fn default_bytes(cpus: usize) -> u32 {
    u32::try_from(cpus.clamp(4, 32).next_power_of_two() << 20).unwrap_or(u32::MAX)
}

pub(super) struct Ring {
    records: RingBuf<MapData>,
    capacity: usize,
    counters: PerCpuArray<MapData, u64>,
    reported_lost: u64,
    drained_at: Timestamp,
    /// Up to this time, misses may come without a wakeup.
    quiet_until: Timestamp,
    /// By CPU, the pages of the sample that is still to come, and its time.
    copies: HashMap<u32, (u64, StackCopy)>,
    recent_pages: RecentPieces,
    captures: Captures,
    /// The CPUs whose clocks have given samples.
    pub ticked: HashSet<u32>,
}

impl Ring {
    pub(super) fn take(ebpf: &mut Ebpf, bytes: u32) -> Result<Self> {
        Ok(Self {
            records: take_map(ebpf, "RING")?,
            capacity: bytes as usize,
            counters: take_map(ebpf, "COUNTERS")?,
            reported_lost: 0,
            drained_at: Timestamp::now(),
            quiet_until: Timestamp::default(),
            copies: HashMap::default(),
            recent_pages: RecentPieces::default(),
            captures: Captures::default(),
            ticked: HashSet::default(),
        })
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }

    pub(super) fn drain_by(&self) -> Timestamp {
        if self.quiet_until > self.drained_at { self.quiet_until } else { Timestamp::NEVER }
    }

    pub(super) fn outside_namespace(&self) -> u64 {
        self.count(Counter::OutsideNamespace)
    }

    pub(super) fn skipped(&self) -> u64 {
        self.count(Counter::Skipped)
    }

    pub(super) fn lost_switches(&self) -> u64 {
        self.count(Counter::LostSwitches)
    }

    pub(super) fn time_in_kernel(&self) -> Duration {
        Duration::from_nanos(self.count(Counter::Nanoseconds))
    }

    fn count(&self, counter: Counter) -> u64 {
        self.counters.get(&(counter as u32), 0).map_or(0, |per_cpu| per_cpu.iter().sum())
    }

    pub(super) fn drain(&mut self, events: &mut Vec<Event>) {
        let (start, first, mut drained) = (self.drained_at, events.len(), 0);
        self.drained_at = Timestamp::now();
        // One ring's worth holds everything that was there when the drain began.
        while drained < self.capacity
            && let Some(record) = self.records.next()
        {
            drained += record.len();
            match StackPage::ref_from_bytes(&record) {
                Ok(page) if page.kind == STACK_PAGE => {
                    let (time, copy) = self.copies.entry(page.cpu).or_default();
                    if std::mem::replace(time, page.time) != page.time {
                        *copy = StackCopy::default();
                    }
                    copy.add(page.address, &page.bytes, &mut self.recent_pages);
                }
                _ if let Some((wait, _)) = decode_wait(&record) => events.push(wait),
                _ if self.captures.receive(&record, events) => {}
                _ => {
                    let header = SampleHeader::ref_from_prefix(&record).ok();
                    self.ticked
                        .extend(header.filter(|it| it.0.wait.thread == 0).map(|it| it.0.cpu));
                    events.extend(decode_sample(&record, &mut self.copies, &mut self.captures));
                }
            }
        }
        let quiet = events[first..].iter().filter_map(quiet_after);
        self.quiet_until = quiet.fold(self.quiet_until, Timestamp::max);
        // Only a ring that was nearly full can have refused a sample.
        if drained + size_of::<SampleHeader>() + (16 << 10) >= self.capacity / 2 {
            let lost = self.count(Counter::Lost).saturating_sub(self.reported_lost);
            self.reported_lost += lost;
            let event = || Event { time: start, kind: EventKind::LostSamples(lost) };
            events.extend((lost > 0).then(event));
        }
    }
}

/// The end of the quiet that a miss may have begun, if another sample can fall into it.
fn quiet_after(event: &Event) -> Option<Timestamp> {
    let EventKind::Sample(sample) = &event.kind else { return None };
    let is_rare = matches!(
        sample.cause,
        Cause::Tick { period_nanoseconds } if period_nanoseconds > QUIET_NANOSECONDS
    );
    (sample.missed() && !is_rare).then(|| event.time + Duration::from_nanos(QUIET_NANOSECONDS))
}

/// The same records as in the ring, one after the other, and with no user stacks.
pub(super) fn decode_census(mut records: &[u8], events: &mut Vec<Event>) -> Option<()> {
    while !records.is_empty() {
        let (event, rest) = decode_wait(records).or_else(|| {
            let (header, _) = SampleHeader::ref_from_prefix(records).ok()?;
            let frames = header.kernel_frames as usize * size_of::<u64>();
            let (sample, rest) = records.split_at_checked(size_of::<SampleHeader>() + frames)?;
            Some((decode_sample(sample, &mut HashMap::default(), &mut Captures::default())?, rest))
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
        id: wait_id(wait.id),
        woken: (wait.woken != 0).then_some(Timestamp(wait.woken)),
        weight: wait.weight,
        began_with_a_switch: wait.switches != 0,
        is_over: wait.is_over != 0,
    };
    Some((Event { time: Timestamp(wait.until), kind: EventKind::Wait(progress) }, rest))
}

fn wait_id(id: profd_ebpf::records::WaitId) -> WaitId {
    WaitId { thread: id.thread, began: Timestamp(id.began) }
}

fn decode_sample(
    record: &[u8],
    copies: &mut HashMap<u32, (u64, StackCopy)>,
    captures: &mut Captures,
) -> Option<Event> {
    let (header, frames) = SampleHeader::ref_from_prefix(record).ok()?;
    let frames = <[u64]>::ref_from_bytes(frames).ok()?;
    let (kernel, user) = frames.split_at_checked(header.kernel_frames as usize)?;
    let end = match Outcome::unpack(header.outcome)? {
        Outcome::NoUserStack => None,
        Outcome::Stopped(stop) => Some(WalkEnd::Stopped(stop)),
        Outcome::DepthLimit => Some(WalkEnd::DepthLimit),
        missed @ (Outcome::Missed | Outcome::MissedOverBudget) => {
            let copy = copies.remove(&header.cpu).filter(|(time, _)| *time == header.time);
            let (_, mut stack) = copy.unwrap_or_default();
            stack.over_budget = missed == Outcome::MissedOverBudget;
            Some(WalkEnd::Missed(Box::new(Miss { cursor: header.cursor, stack })))
        }
    };
    let is_tick = header.wait.thread == 0;
    let tick = Cause::Tick { period_nanoseconds: header.period };
    let kernel_frame = |(depth, &address): (usize, &u64)| {
        let kind =
            if depth == 0 && is_tick { CodeAddress::Interrupted } else { CodeAddress::Return };
        kind(RuntimeAddress(address)).instruction()
    };
    // An address in no code stands for the outer frames, so that the user leaf calls nothing false.
    let cut_off = (kernel.len() >= MAX_KERNEL_FRAMES).then_some(RuntimeAddress(0));
    let profd_ebpf::records::Incarnation { start_time, exec_count } = header.incarnation;
    let sample = Sample {
        pid: header.pid,
        tid: header.tid,
        process_name: TaskName(header.process_name),
        thread_name: TaskName(header.thread_name),
        cgroup_id: header.cgroup_id,
        cause: if is_tick { tick } else { Cause::Wait(wait_id(header.wait)) },
        kernel_frames: kernel.iter().enumerate().map(kernel_frame).chain(cut_off).collect(),
        user: end.map(|end| UserStack {
            leaf_caller: None,
            capture: captures.take(header.cpu, header.time),
            leaf: header.leaf.is_taken().then(|| header.leaf.into()),
            incarnation: Incarnation { start_time, exec_count },
            frames: user.iter().copied().map(RuntimeAddress).collect(),
            end,
        }),
    };
    Some(Event { time: Timestamp(header.time), kind: EventKind::Sample(Box::new(sample)) })
}

#[cfg(test)]
mod tests {
    use zerocopy::{FromZeros, IntoBytes};

    use super::*;

    #[test]
    fn a_kernel_stack_at_the_limit_ends_in_an_unknown_frame() {
        for (depth, outermost) in [(126, 8), (127, 0)] {
            let header = SampleHeader { kernel_frames: depth, ..SampleHeader::new_zeroed() };
            let mut record = vec![9_u64; size_of::<SampleHeader>() / 8 + depth as usize];
            header.write_to_prefix(record.as_mut_bytes()).unwrap();
            let event =
                decode_sample(record.as_bytes(), &mut HashMap::default(), &mut Captures::default())
                    .unwrap();
            let EventKind::Sample(sample) = event.kind else { panic!("no sample") };
            assert_eq!(sample.kernel_frames.last(), Some(&RuntimeAddress(outermost)));
        }
    }
}
