//! Decodes the record of one sample, and joins it to the records that went before it.

use foldhash::HashMap;
use profd_ebpf::memory::Block;
use profd_ebpf::records::{
    self, ALLOCATION, GROWTH, HANDOVER, Handover, JAVA_OBJECT, MANAGED_FRAME, MAX_KERNEL_FRAMES,
    OOM_KILL, Outcome, RESIDENT, SAMPLE, SampleHeader, StackPage,
};
use profd_runtimes::FrameId;
use profd_unwind::{CodeAddress, RuntimeAddress};
use zerocopy::{FromBytes, IntoBytes};

use super::{context::Contexts, interpreters::InterpreterStacks, weights::Weights};
use crate::{
    clock::Timestamp,
    sampler::{
        Cause, Event, EventKind, Incarnation, Miss, Sample, StackCopy, TaskName, UserStack,
        WalkEnd, stack_copy::RecentPieces,
    },
};

#[derive(Default)]
pub(super) struct Copies {
    /// By CPU, the pages of the sample that is still to come, and its time.
    pending: HashMap<u32, (u64, StackCopy)>,
    recent_pages: RecentPieces,
}

impl Copies {
    pub(super) fn add(&mut self, page: &StackPage) {
        let (time, copy) = self.pending.entry(page.cpu).or_default();
        if std::mem::replace(time, page.time) != page.time {
            *copy = StackCopy::default();
        }
        copy.add(page.address, &page.bytes, &mut self.recent_pages);
    }

    fn take(&mut self, header: &SampleHeader) -> StackCopy {
        let copy = self.pending.remove(&header.cpu).filter(|(time, _)| *time == header.time);
        copy.unwrap_or_default().1
    }
}

/// The records that have come ahead of their samples.
#[derive(Default)]
pub(super) struct Preceding {
    pub copies: Copies,
    pub interpreter_stacks: InterpreterStacks,
    pub contexts: Contexts,
}

pub(super) struct SampleRecord<'a> {
    handover: Option<&'a Handover>,
    pub header: &'a SampleHeader,
    kernel: &'a [u64],
    user: &'a [u64],
}

impl<'a> SampleRecord<'a> {
    pub(super) fn parse(record: &'a [u8]) -> Option<Self> {
        let (handover, rest) = match Handover::ref_from_prefix(record) {
            Ok((handover, rest)) if handover.kind == HANDOVER => (Some(handover), rest),
            _ => (None, record),
        };
        let (header, frames) = SampleHeader::ref_from_prefix(rest).ok()?;
        let frames = <[u64]>::ref_from_bytes(frames).ok()?;
        let (kernel, user) = frames.split_at_checked(header.kernel_frames as usize)?;
        Some(Self { handover, header, kernel, user })
    }

    /// For records that follow each other, and have no user frames. Also gives the rest.
    pub(super) fn parse_first(records: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let first = Self::parse(records)?;
        Some((Self { user: &[], ..first }, first.user.as_bytes()))
    }

    pub(super) fn is_tick(&self) -> bool {
        self.header.kind == SAMPLE && self.header.wait.thread == 0
    }

    pub(super) fn decode(
        &self,
        Preceding { copies, interpreter_stacks, contexts }: &mut Preceding,
        weights: &Weights,
    ) -> Option<Event> {
        let header = self.header;
        let end = match Outcome::unpack(header.outcome)? {
            Outcome::NoUserStack => None,
            Outcome::Stopped(stop) => Some(WalkEnd::Stopped(stop)),
            Outcome::DepthLimit => Some(WalkEnd::DepthLimit),
            missed @ (Outcome::Missed | Outcome::MissedOverBudget | Outcome::Asleep) => {
                let mut stack = copies.take(header);
                stack.over_budget = missed == Outcome::MissedOverBudget;
                let &Handover { cursor, collections, asleep, .. } = self.handover?;
                let asleep = (missed == Outcome::Asleep).then_some(asleep);
                let collections = collections.checked_sub(1);
                Some(WalkEnd::Missed(Box::new(Miss { cursor, stack, collections, asleep })))
            }
        };
        let records::Incarnation { start_time, exec_count } = header.incarnation;
        let (frames, mut managed) = self.user_frames();
        if header.kind == JAVA_OBJECT {
            // It takes the place of the probed function.
            managed.insert(0, (0, profd_runtimes::class_frame(header.address, header.time)));
        }
        let sample = Sample {
            pid: header.pid,
            tid: header.tid,
            process_name: TaskName(header.process_name),
            thread_name: TaskName(header.thread_name),
            cgroup_id: header.cgroup_id,
            cause: self.cause(weights)?,
            kernel_frames: self.kernel_frames(),
            user: end.map(|end| UserStack {
                leaf_caller: None,
                context: contexts.take(header.cpu, header.time),
                interpreted: interpreter_stacks.take(header.cpu, header.time),
                leaf: self.handover.filter(|it| it.leaf.is_taken()).map(|it| it.leaf.into()),
                incarnation: Incarnation { start_time, exec_count },
                frames,
                managed,
                end,
            }),
        };
        Some(Event { time: Timestamp(header.time), kind: EventKind::Sample(Box::new(sample)) })
    }

    fn cause(&self, weights: &Weights) -> Option<Cause> {
        let &SampleHeader { kind, time, weight: bytes, address, wait, incarnation, .. } =
            self.header;
        Some(match kind {
            SAMPLE if self.is_tick() => {
                Cause::Tick { period_nanoseconds: weights.of(Timestamp(time), self.header.weight) }
            }
            SAMPLE => Cause::Wait(wait.into()),
            GROWTH => Cause::Growth { bytes },
            ALLOCATION => Cause::Allocation {
                bytes,
                block: Some(Block { process: incarnation.start_time, address }),
            },
            JAVA_OBJECT => Cause::Allocation { bytes, block: None },
            RESIDENT => Cause::Resident { bytes },
            OOM_KILL => Cause::OomKill { bytes },
            _ => return None,
        })
    }

    fn user_frames(&self) -> (Vec<RuntimeAddress>, Vec<(usize, FrameId)>) {
        if self.header.managed_frames == 0 {
            return (self.user.iter().copied().map(RuntimeAddress).collect(), Vec::new());
        }
        let (mut frames, mut managed, mut rest) = (Vec::new(), Vec::new(), self.user);
        while let Some(&(mut address)) = rest.split_off_first() {
            if address >> 56 << 56 == MANAGED_FRAME
                && let Some((&id, after)) = rest.split_first_chunk::<2>()
            {
                managed.push((frames.len(), zerocopy::transmute!(id)));
                (address, rest) = (address ^ MANAGED_FRAME, after);
            }
            frames.push(RuntimeAddress(address));
        }
        (frames, managed)
    }

    fn kernel_frames(&self) -> Vec<RuntimeAddress> {
        let frame = |(depth, &address): (usize, &u64)| {
            let was_interrupted = depth == 0 && self.is_tick();
            let kind = if was_interrupted { CodeAddress::Interrupted } else { CodeAddress::Return };
            kind(RuntimeAddress(address)).instruction()
        };
        // An address in no code stands for the outer frames, so that the user leaf calls nothing false.
        let cut_off = (self.kernel.len() >= MAX_KERNEL_FRAMES).then_some(RuntimeAddress(0));
        self.kernel.iter().enumerate().map(frame).chain(cut_off).collect()
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn a_kernel_stack_at_the_limit_ends_in_an_unknown_frame() {
        for (depth, outermost) in [(126, 8), (127, 0)] {
            let (header, kernel) = (&SampleHeader::new_zeroed(), &vec![9; depth]);
            let record = SampleRecord { handover: None, header, kernel, user: &[] };
            assert_eq!(record.kernel_frames().last(), Some(&RuntimeAddress(outermost)));
        }
    }
}
