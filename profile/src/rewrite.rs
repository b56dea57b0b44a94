//! Leaving frames out of stacks, depending on their callers.

use std::ops::Range;

use crate::{
    calls::Direction,
    copier::Copier,
    frame::Frame,
    frame_kind::FrameKind,
    function::Function,
    index::Map,
    locations::LocationId,
    model::{Profile, Sample},
    roles::Roles,
    stacks::StackId,
};

/// The frames of a location that stay, counted from the innermost.
type Kept = Range<usize>;

const ALL: Kept = 0..usize::MAX;
const NONE: Kept = 0..0;

/// What a location is, as far as leaving out a runtime's machinery goes.
#[derive(Clone, Copy)]
enum Class {
    /// Code that a runtime runs.
    Managed(FrameKind),
    /// With the frame that enters the garbage collector.
    Machinery(FrameKind, Option<usize>),
    CLibrary {
        is_helper: bool,
    },
    Other,
}

/// What the frame before was.
#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Runtime,
    Helper,
    Other,
}

/// How much of a function's surroundings [`Profile::around`] keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// The function, and all of its callers or callees.
    Whole,
    /// Stacks end in the frame next to it, which so has their self time.
    Neighbour,
}

impl Profile {
    /// Without each runtime's machinery in the stacks that have that runtime's frames, nor the memory and
    /// string functions that it calls. `None` if there are no such stacks.
    pub(crate) fn without_machinery(&self) -> Option<Self> {
        let locations = &self.tables.locations;
        locations.ids().find(|&id| locations.position(id).kind.is_runtime())?;
        let roles = Roles::of(self);
        let class = |id| {
            let outermost = self.frames_at(id).next_back()?;
            Some(match roles.machinery(&outermost) {
                Some(kind) => Class::Machinery(
                    kind,
                    self.frames_at(id).position(|it| it.enters_collector(kind)),
                ),
                None if outermost.kind.is_runtime() => Class::Managed(outermost.kind),
                None if outermost.is_in_c_library() => {
                    Class::CLibrary { is_helper: outermost.is_helper() }
                }
                None => Class::Other,
            })
        };
        let classes: Vec<_> = locations.ids().map(|id| class(id).unwrap_or(Class::Other)).collect();
        let runtimes =
            self.tables.stacks.fold(0_u32, |runtimes, id| match classes[id.0 as usize] {
                Class::Managed(kind) => runtimes | 1 << kind as u32,
                _ => runtimes,
            });
        let start = |sample: &Sample<'_>| Some((runtimes[sample.stack.0 as usize], Caller::Other));
        Some(self.rewritten(start, |(runtimes, caller), id| {
            let kept;
            (*caller, kept) = match (classes[id.0 as usize], *caller) {
                (Class::Machinery(kind, collector), _) if *runtimes >> kind as u32 & 1 == 1 => {
                    (Caller::Runtime, collector.map_or(NONE, |it| it..it + 1))
                }
                (Class::Managed(kind), _) if kind != FrameKind::Jit => (Caller::Runtime, ALL),
                (Class::CLibrary { is_helper: true }, Caller::Runtime)
                | (Class::CLibrary { .. }, Caller::Helper) => (Caller::Helper, NONE),
                _ => (Caller::Other, ALL),
            };
            kept
        }))
    }

    /// Without the frames that `is_dropped` picks and all that they call, as pprof's `drop_frames` has it.
    /// Those at the root of a stack stay.
    #[must_use]
    pub fn pruned(&self, is_dropped: impl Fn(&Frame<'_>) -> bool) -> Self {
        #[derive(Clone, Copy, PartialEq)]
        enum Part {
            Root,
            Kept,
            Dropped,
        }
        let outermost = self.outermost(is_dropped);
        self.rewritten(
            |_| Some(Part::Root),
            |part, id| {
                let is_whole = |found| self.frames_at(id).count() == found + 1;
                let kept;
                (*part, kept) = match (*part, outermost[id.0 as usize]) {
                    (Part::Dropped, _) => (Part::Dropped, NONE),
                    (Part::Root, Some(found)) if is_whole(found) => (Part::Root, ALL),
                    (_, Some(found)) => (Part::Dropped, found + 1..usize::MAX),
                    (_, None) => (Part::Kept, ALL),
                };
                kept
            },
        )
    }

    /// The stacks that have the function, up to its outermost call or from that on.
    #[must_use]
    pub fn around(&self, function: &Function, direction: Direction, reach: Reach) -> Self {
        #[derive(Clone, Copy, PartialEq)]
        enum Part {
            Before,
            Callee,
            After,
        }
        let outermost = self.outermost(|frame| function.holds(frame));
        let has_it =
            self.tables.stacks.fold(false, |has, id| has || outermost[id.0 as usize].is_some());
        let start = |sample: &Sample<'_>| has_it[sample.stack.0 as usize].then_some(Part::Before);
        self.rewritten(start, |part, id| {
            let kept;
            (*part, kept) = match (*part, outermost[id.0 as usize], direction, reach) {
                (Part::Before, None, Direction::Callers, _) => (Part::Before, ALL),
                (Part::Before, None, Direction::Callees, _) => (Part::Before, NONE),
                (Part::Before, Some(at), Direction::Callers, Reach::Whole) => {
                    (Part::After, at..usize::MAX)
                }
                (Part::Before, Some(at), Direction::Callers, _) => {
                    (Part::After, at + 1..usize::MAX)
                }
                (Part::Before, Some(at), _, Reach::Whole) => (Part::Callee, 0..at + 1),
                (Part::Before, Some(0), ..) => (Part::Callee, 0..1),
                (Part::Before, Some(at), ..) => (Part::After, at - 1..at + 1),
                (Part::Callee, _, _, Reach::Whole) => (Part::Callee, ALL),
                (Part::Callee, ..) => (Part::After, self.frames_at(id).count() - 1..usize::MAX),
                (Part::After, ..) => (Part::After, NONE),
            };
            kept
        })
    }

    /// For each location, the outermost of its frames that `is_wanted` picks, counted from the innermost.
    fn outermost(&self, is_wanted: impl Fn(&Frame<'_>) -> bool) -> Vec<Option<usize>> {
        let found = |id| self.frames_at(id).enumerate().filter(|(_, it)| is_wanted(it)).last();
        self.tables.locations.ids().map(|id| Some(found(id)?.0)).collect()
    }

    /// Walks each stack from its root, with the state that `start` gives its sample. Without one, the
    /// sample is left out.
    fn rewritten<State: Copy + PartialEq>(
        &self,
        start: impl Fn(&Sample<'_>) -> Option<State>,
        step: impl Fn(&mut State, LocationId) -> Kept,
    ) -> Self {
        // For each stack: the state with which it was last begun, the one at its leaf, and its copy.
        let mut known = vec![None; self.tables.stacks.len()];
        let (mut parts, mut new) = (Map::default(), Vec::new());
        let mut location = |copier: &mut Copier<'_>, id, kept: Kept| match kept {
            ALL => copier.location(id),
            NONE => None,
            _ => *parts.entry((id, kept.clone())).or_insert_with(|| {
                let frames: Vec<_> = self.frames_at(id).take(kept.end).skip(kept.start).collect();
                (!frames.is_empty()).then(|| copier.to.locations.add_frames(&frames))
            }),
        };
        self.derive(|copier, sample| {
            let (start, mut stack) = (start(&sample)?, sample.stack);
            let (mut state, mut copy) = loop {
                match (known[stack.0 as usize], self.tables.stacks.leaf(stack)) {
                    (Some((begun, state, copy)), _) if begun == start => break (state, copy),
                    (_, None) => break (start, StackId::EMPTY),
                    (_, Some(leaf)) => {
                        new.push((std::mem::replace(&mut stack, leaf.caller), leaf.location));
                    }
                }
            };
            while let Some((stack, id)) = new.pop() {
                let kept = step(&mut state, id);
                copy = location(copier, id, kept).map_or(copy, |it| copier.to.call(copy, it));
                known[stack.0 as usize] = Some((start, state, copy));
            }
            Some((copier.series(sample, |_| true), copier.or_hidden(copy, sample)))
        })
    }
}
