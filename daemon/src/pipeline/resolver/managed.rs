//! The frames of one sample that a managed runtime's unwinder identifies.

use std::rc::Rc;

use profd_runtimes::{FrameId, WalkedFrame};
use profd_unwind::MAX_FRAMES;

use super::{frames::Halt, quality::Truncation};
use crate::{
    clock::Timestamp,
    readers::Slot,
    runtimes::{LateWalk, ManagedProcess, Readiness, Symbolized},
    sampler::{Miss, UserStack},
    tally::{Frame, Marker},
};

pub(super) struct ManagedFrames {
    process: Rc<ManagedProcess>,
    /// Of the sample.
    time: Timestamp,
    /// With their depths, leaf first.
    ids: Vec<(usize, FrameId)>,
    /// The depths of those that were left by decoding their code.
    decoded: Vec<usize>,
    late: Option<Slot<LateWalk>>,
}

/// How far the runtime has taken a walk.
pub(super) struct Progress {
    pub frames: Vec<WalkedFrame>,
    /// `None` if the cursor is at a frame that is not the runtime's.
    pub halt: Option<Halt>,
}

impl ManagedFrames {
    pub(super) fn new(
        process: Rc<ManagedProcess>,
        ids: Vec<(usize, FrameId)>,
        time: Timestamp,
    ) -> Self {
        Self { process, time, ids, decoded: Vec::new(), late: None }
    }

    /// What stands for each of its frames until [`expand`].
    pub(super) fn placeholder(&self) -> Frame {
        Frame::Marker(Marker::Unknown(self.process.runtime.kind))
    }

    pub(super) fn has(&self, depth: usize) -> bool {
        self.ids.binary_search_by_key(&depth, |&(depth, _)| depth).is_ok()
    }

    /// A frame has been put in before all of them.
    pub(super) fn deepen(&mut self) {
        self.ids
            .iter_mut()
            .map(|(depth, _)| depth)
            .chain(&mut self.decoded)
            .for_each(|it| *it += 1);
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.ids)
    }

    /// Walks on from the frame at `depth`, at which a sample has missed. `None` if that is not the
    /// runtime's. It `may_be` before the runtime's code is known.
    pub(super) fn walk(
        &mut self,
        miss: &mut Miss,
        depth: usize,
        may_be: bool,
        may_wait: bool,
    ) -> Option<Progress> {
        let halt = |halt| Some(Progress { frames: Vec::new(), halt: Some(halt) });
        let too_late = Halt::Truncated(Truncation::RulesTooLate);
        if self.late.is_none() {
            let time = if may_be { self.time } else { Timestamp::default() };
            match self.process.readiness(time) {
                Readiness::Attached(it)
                    if it.attachment.code.contains(&miss.cursor.pc().instruction().0) => {}
                Readiness::Pending if may_be && may_wait => return halt(Halt::Waiting),
                _ => return None,
            }
            if depth >= MAX_FRAMES {
                return halt(Halt::Truncated(Truncation::DepthLimit));
            }
            self.late = self.process.walk(miss, self.time, MAX_FRAMES - depth);
        }
        let Some(late) = self.late.take_if(|late| late.get().is_some()) else {
            return halt(if may_wait && self.late.is_some() { Halt::Waiting } else { too_late });
        };
        let LateWalk { walked, is_current } = late.get()?;
        // Code that was there both before the sample and after it was there at the sample.
        let is_sure = |it: &&WalkedFrame| *is_current || self.process.had_before(it.id, self.time);
        let mut frames: Vec<_> = walked.frames.iter().take_while(is_sure).copied().collect();
        let halt = match (walked.frames.get(frames.len()), walked.caller) {
            (Some(&unsure), _) => {
                frames.push(WalkedFrame { id: FrameId::UNKNOWN, ..unsure });
                Some(too_late)
            }
            (None, Some(caller)) => {
                miss.cursor = caller;
                None
            }
            (None, None) if miss.stack.over_budget => Some(Halt::Truncated(Truncation::OverBudget)),
            (None, None) => Some(Halt::Truncated(Truncation::GeneratedCode)),
        };
        self.ids.extend((depth..).zip(frames.iter().map(|frame| frame.id)));
        self.decoded.extend((depth..).zip(&frames).filter(|(_, it)| it.is_decoded).map(|it| it.0));
        Some(Progress { frames, halt })
    }

    /// By depth. `None` while their names are being read, if it `may_wait`.
    pub(super) fn symbolize(&self, may_wait: bool) -> Option<Vec<(usize, Symbolized)>> {
        let all =
            self.process.symbolize(self.ids.iter().map(|&(_, id)| id), self.time, may_wait)?;
        let finish = |(&(depth, _), mut symbolized): (_, Symbolized)| {
            symbolized.hides_callers &= !self.decoded.contains(&depth);
            (depth, symbolized)
        };
        Some(self.ids.iter().zip(all).map(finish).collect())
    }
}

/// Replaces each placeholder by its functions, which all get its address and its stack pointer.
/// Says whether the frames beyond one of them had to go.
pub(super) fn expand(
    frames: &mut Vec<Frame>,
    stack: &mut UserStack,
    managed: &[(usize, Symbolized)],
) -> bool {
    let (mut managed, mut depths, mut is_cut) = (managed.iter().peekable(), Vec::new(), false);
    for (depth, frame) in std::mem::take(frames).into_iter().enumerate() {
        match managed.next_if(|(at, _)| *at == depth) {
            Some((_, symbolized)) => {
                frames.extend_from_slice(&symbolized.frames);
                is_cut = symbolized.hides_callers;
            }
            None => frames.push(frame),
        }
        depths.resize(frames.len(), depth);
        if is_cut {
            break;
        }
    }
    stack.frames = depths.iter().map(|&depth| stack.frames[depth]).collect();
    if let Some(interpreted) = &mut stack.interpreted {
        let pointers = depths.iter().map_while(|&depth| interpreted.stack_pointers.get(depth));
        interpreted.stack_pointers = pointers.copied().collect();
    }
    is_cut
}
