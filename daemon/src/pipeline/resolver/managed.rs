//! The frames of one sample that a managed runtime's unwinder identifies.

use std::rc::Rc;

use profd_runtimes::{Claim, FrameId, GeneratedCode, WalkedFrame};
use profd_unwind::MAX_FRAMES;

use super::{
    frames::{Halt, Place},
    quality::Truncation,
};
use crate::{
    clock::Timestamp,
    pipeline::processes::address_space::AddressSpace,
    readers::Slot,
    runtimes::{LateWalk, ManagedProcess, Readiness, Symbolized},
    sampler::{Miss, UserStack},
    tally::{Frame, Marker},
};

pub(super) struct ManagedFrames {
    process: Rc<ManagedProcess>,
    /// Of the sample.
    time: Timestamp,
    thread: u32,
    /// Leaf first.
    entries: Vec<Entry>,
    late: Option<Slot<LateWalk>>,
}

struct Entry {
    depth: usize,
    id: FrameId,
    /// Whether it was left by decoding its code.
    is_decoded: bool,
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
        thread: u32,
        time: Timestamp,
    ) -> Self {
        let entries = ids.into_iter().map(|(depth, id)| Entry { depth, id, is_decoded: false });
        Self { process, time, thread, entries: entries.collect(), late: None }
    }

    /// What stands for each of its frames until [`expand`].
    pub(super) fn placeholder(&self) -> Frame {
        Frame::Marker(Marker::Unknown(self.process.runtime.kind))
    }

    pub(super) fn has(&self, depth: usize) -> bool {
        self.entries.binary_search_by_key(&depth, |entry| entry.depth).is_ok()
    }

    /// A frame has been put in before all of them.
    pub(super) fn deepen(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.depth += 1);
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.entries)
    }

    /// Walks on from the frame at `depth`, at which a sample has missed. `None` if that is not the
    /// runtime's.
    pub(super) fn walk(
        &mut self,
        miss: &mut Miss,
        depth: usize,
        place: Place,
        space: &AddressSpace,
        may_wait: bool,
    ) -> Option<Progress> {
        let halt = |halt| Some(Progress { frames: Vec::new(), halt: Some(halt) });
        let too_late = Halt::Truncated(Truncation::RulesTooLate);
        if self.late.is_none() {
            let readiness = match place {
                Place::Native => Readiness::Attached(self.process.session()?),
                Place::Generated | Place::Interpreter => self.process.readiness(self.time),
            };
            let session = match readiness {
                Readiness::Attached(session) => session,
                Readiness::Pending if may_wait => return halt(Halt::Waiting),
                Readiness::Pending | Readiness::Unavailable => return None,
            };
            let address = miss.cursor.pc().instruction().0;
            let code = match &session.attachment.claim {
                Claim::Range(range) if range.contains(&address) => vec![range.clone()],
                Claim::Generated if place != Place::Native => {
                    if place == Place::Interpreter {
                        self.process.note_interpreter_call(address);
                    }
                    let code = space.generated_code(Timestamp::NEVER).into_iter();
                    code.map(|range| range.start.0..range.end.0).collect()
                }
                _ => return None,
            };
            if depth >= MAX_FRAMES {
                return halt(Halt::Truncated(Truncation::DepthLimit));
            }
            self.late = self.process.walk(miss, code, depth, self.time);
            // Frame pointers still lead to the callers.
            if self.late.is_none()
                && self.process.runtime.generated_code == GeneratedCode::KeepsFramePointers
            {
                return None;
            }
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
        let entry =
            |(depth, it): (_, &WalkedFrame)| Entry { depth, id: it.id, is_decoded: it.is_decoded };
        self.entries.extend((depth..).zip(&frames).map(entry));
        Some(Progress { frames, halt })
    }

    /// By depth. `None` while their names are being read, if it `may_wait`.
    pub(super) fn symbolize(&self, may_wait: bool) -> Option<Vec<(usize, Symbolized)>> {
        let ids = self.entries.iter().map(|entry| entry.id);
        let all = self.process.symbolize(ids, self.thread, self.time, may_wait)?;
        let finish = |(entry, mut symbolized): (&Entry, Symbolized)| {
            symbolized.hides_callers &= !entry.is_decoded;
            (entry.depth, symbolized)
        };
        Some(self.entries.iter().zip(all).map(finish).collect())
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
