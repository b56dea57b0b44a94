//! The names that have been read from one process, and those that are being read.

use std::{collections::VecDeque, ops::Range, rc::Rc, sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use profd_profile::FrameKind;
use profd_runtimes::{FrameId, Function, Location};
use profd_unwind::LinkAddress;

use crate::{
    binaries::{Binary, LocalBinary, Symbols},
    clock::Timestamp,
    readers::Slot,
    tally::{Frame, Marker},
};

/// Past it, all are forgotten and read again.
const MAX_BYTES: usize = 32 << 20;
const FUNCTION_BYTES: usize = 400;
const LOCATION_BYTES: usize = 128;
/// A name may have been unreadable only while the collector moved it. These are the pauses after
/// each failure, of which the last repeats.
const RETRY_MILLISECONDS: [u64; 5] = [0, 0, 4, 20, 100];

/// What one frame id stands for.
#[derive(Clone)]
pub(crate) struct Symbolized {
    /// Innermost first. Without a name, it is one marker.
    pub frames: Rc<[Frame]>,
    pub hides_callers: bool,
}

/// The thread whose heap an id refers to, or 0 if all threads share one.
type Heap = u32;

/// A function, or a piece of compiled code.
struct Code {
    first_sampled: Timestamp,
    /// Sorted by their first positions.
    locations: Vec<(Range<u32>, Symbolized)>,
}

struct Request {
    frames: Vec<FrameId>,
    heap: Heap,
    /// Of the sample that has them.
    time: Timestamp,
    response: Slot<Vec<Option<Location>>>,
}

pub(super) struct Locations {
    kind: FrameKind,
    unnamed: Symbolized,
    /// By object and fingerprint.
    code: HashMap<(Heap, u64, u32), Code>,
    /// How often each could not be read, and from when on a sample has it tried again.
    failed: HashMap<(Heap, FrameId), (usize, Timestamp)>,
    functions: HashMap<Arc<Function>, LocalBinary>,
    bytes: usize,
    /// They are answered in this order.
    requests: VecDeque<Request>,
    requested: HashSet<(Heap, FrameId)>,
}

impl Locations {
    pub(super) fn new(kind: FrameKind) -> Self {
        let frames = [Frame::Marker(Marker::Jit(kind))].into();
        let (code, failed, functions, bytes, requests, requested) = Default::default();
        let unnamed = Symbolized { frames, hides_callers: false };
        Self { kind, unnamed, code, failed, functions, bytes, requests, requested }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn forget(&mut self) {
        (self.code, self.failed, self.functions, self.bytes) = Default::default();
    }

    /// Only for a heap that all threads share.
    pub(super) fn had_before(&self, frame: FrameId, time: Timestamp) -> bool {
        self.code
            .get(&(0, frame.object, frame.fingerprint))
            .is_some_and(|it| it.first_sampled < time)
    }

    /// `request` has frames read, or gives `None` if it cannot. Those then have no names.
    pub(super) fn symbolize(
        &mut self,
        frames: impl Iterator<Item = FrameId>,
        heap: Heap,
        time: Timestamp,
        may_wait: bool,
        request: impl FnOnce(Vec<FrameId>) -> Option<Slot<Vec<Option<Location>>>>,
    ) -> Option<Vec<Symbolized>> {
        self.take_responses();
        let (mut all, mut new, mut is_awaited) = (Vec::new(), Vec::new(), false);
        for frame in frames {
            let known = self.get(heap, frame);
            all.push(known.unwrap_or(&self.unnamed).clone());
            let has_failed =
                || self.failed.get(&(heap, frame)).is_some_and(|&(_, retry)| time < retry);
            if known.is_none() && frame != FrameId::UNKNOWN && !has_failed() {
                if self.requested.contains(&(heap, frame)) {
                    is_awaited = true;
                } else if !new.contains(&frame) {
                    new.push(frame);
                }
            }
        }
        if !new.is_empty()
            && let Some(response) = request(new.clone())
        {
            self.requested.extend(new.iter().map(|&frame| (heap, frame)));
            self.requests.push_back(Request { frames: new, heap, time, response });
            is_awaited = true;
        }
        (!is_awaited || !may_wait).then_some(all)
    }

    fn get(
        &self,
        heap: Heap,
        FrameId { object, fingerprint, position }: FrameId,
    ) -> Option<&Symbolized> {
        let locations = &self.code.get(&(heap, object, fingerprint))?.locations;
        let last =
            locations.partition_point(|(range, _)| range.start <= position).checked_sub(1)?;
        let (range, symbolized) = &locations[last];
        (position == range.start || position < range.end).then_some(symbolized)
    }

    fn take_responses(&mut self) {
        while let Some(request) = self.requests.pop_front_if(|it| it.response.get().is_some()) {
            if self.bytes > MAX_BYTES {
                self.forget();
            }
            for (frame, location) in
                request.frames.iter().zip(request.response.get().into_iter().flatten())
            {
                self.requested.remove(&(request.heap, *frame));
                match location {
                    _ if self.get(request.heap, *frame).is_some() => {}
                    Some(location) => self.add(request.heap, *frame, location, request.time),
                    None => self.note_failure((request.heap, *frame), request.time),
                }
            }
        }
    }

    fn note_failure(&mut self, key: (Heap, FrameId), time: Timestamp) {
        let (failures, retry) = self.failed.entry(key).or_default();
        self.bytes += if *failures == 0 { LOCATION_BYTES } else { 0 };
        *retry = time + Duration::from_millis(RETRY_MILLISECONDS[*failures]);
        *failures = (*failures + 1).min(RETRY_MILLISECONDS.len() - 1);
    }

    fn add(&mut self, heap: Heap, frame: FrameId, location: &Location, time: Timestamp) {
        let frames = location.frames.iter().map(|(function, line)| self.frame(function, *line));
        let symbolized =
            Symbolized { frames: frames.collect(), hides_callers: location.hides_callers };
        self.bytes += LOCATION_BYTES + size_of_val(&*symbolized.frames);
        let new = Code { first_sampled: time, locations: Vec::new() };
        let locations =
            &mut self.code.entry((heap, frame.object, frame.fingerprint)).or_insert(new).locations;
        // It begins after any that is known, so that the lookup of this frame finds it.
        let place = locations.partition_point(|(range, _)| range.start <= frame.position);
        let after_known = place.checked_sub(1).map_or(0, |last| locations[last].0.start + 1);
        let positions = Some(location.positions.clone()).filter(|it| it.contains(&frame.position));
        let positions = positions.unwrap_or(frame.position..frame.position);
        locations.insert(place, (positions.start.max(after_known)..positions.end, symbolized));
    }

    fn frame(&mut self, function: &Function, line: u32) -> Frame {
        if function.name.is_empty() {
            return Frame::Marker(Marker::Jit(self.kind));
        }
        let binary = self.functions.get(function).cloned().unwrap_or_else(|| {
            let (function, module) =
                (Arc::new(function.clone()), self.kind.module().unwrap_or_default());
            self.bytes += FUNCTION_BYTES + function.name.len() + function.file.len();
            let binary = Binary::runtime(self.kind, module, Symbols::Script(function.clone()));
            self.functions.entry(function).or_insert(binary.into()).clone()
        });
        Frame::Code(binary, LinkAddress(line.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_could_not_be_read_is_asked_for_again_at_once_and_then_ever_less_often() {
        let mut locations = Locations::new(FrameKind::V8);
        let id = FrameId { object: 8, fingerprint: 1, position: 0 };
        let mut requests = Vec::new();
        let is_named = |millisecond: &u64| loop {
            let frames = vec![(Function { name: "total".into(), ..Function::default() }, 1)];
            let location = Location { positions: 0..1, frames, hides_callers: false };
            let request = |_| {
                requests.push(*millisecond);
                Some(Arc::new(vec![(*millisecond > 200).then_some(location)].into()))
            };
            let time = Timestamp(millisecond * 1_000_000);
            if let Some(all) = locations.symbolize([id].into_iter(), 0, time, true, request) {
                break !all[0].frames[0].is_jit_marker();
            }
        };
        assert_eq!((0..300).find(is_named), Some(224));
        assert_eq!(requests, [0, 0, 0, 4, 24, 124, 224]);
    }
}
