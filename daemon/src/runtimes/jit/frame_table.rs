//! The frames in generated code, whose names may come long after their samples.
//!
//! An address alone does not say which function a sample was in. So a JIT frame is an
//! address during a period. A process's frames are numbered, and those numbers are the
//! addresses of a [`Binary`].

use std::{
    collections::hash_map::Entry,
    hash::{BuildHasher, RandomState},
    ops::RangeInclusive,
    sync::{Arc, atomic::AtomicU64},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use profd_profile::FrameKind;
use profd_unwind::LinkAddress;

use super::{
    memory::Share,
    table::{Answer, Code, Table},
    unnamed::UnnamedSamples,
};
use crate::{
    binaries::{Binary, Symbolizer, Symbols},
    clock::Timestamp,
    tally::Frame,
};

const MAX_FRAMES: usize = 1 << 17;
const FRAME_BYTES: usize = 128;
/// How many are looked up at a time, while the sampling thread may be waiting.
const BATCH: usize = 256;

/// The samples at one address that are to share a name.
#[derive(Clone, Copy, Debug)]
pub(super) enum Period<'a> {
    /// Those that are known to be in this code.
    In(&'a Code),
    /// Those in the slice of time that starts here.
    From(Timestamp),
    /// Those that this generation of the file has no name for.
    Unlisted(u32),
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Key {
    In(u64),
    From(Timestamp),
    Unlisted(u32),
}

#[derive(Debug)]
struct JitFrame {
    address: u64,
    times: RangeInclusive<Timestamp>,
    name: Option<Arc<str>>,
    awaits: Awaits,
    /// Whether a profile or the history may have its present name.
    is_shown: bool,
}

/// What has to happen for a frame to be looked up again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Awaits {
    #[default]
    Lookup,
    Entries,
    Rewrite,
}

#[derive(Debug)]
struct List {
    frames: Vec<JitFrame>,
    numbers: HashMap<(u64, Key), u32>,
    /// No frame before this one awaits a lookup, so a poll of an unchanged file can start here.
    first_unsymbolized: usize,
    memory: Share,
    /// A table that can grow no further is replaced, which in time frees its memory.
    is_full: bool,
    unnamed: UnnamedSamples,
}

/// The names of a [`FrameTable`]'s binary.
#[derive(Debug)]
struct JitSymbolizer(Mutex<List>);

impl Symbolizer for JitSymbolizer {
    fn symbolize(&self, frame: LinkAddress) -> Option<Arc<str>> {
        let mut list = self.0.lock();
        let entry = list.frames.get_mut(usize::try_from(frame.0).ok()?)?;
        entry.is_shown = true;
        entry.name.clone()
    }
}

/// A process's JIT frames, and the binary that they make up.
#[derive(Clone)]
pub(super) struct FrameTable {
    binary: Arc<Binary>,
    symbolizer: Arc<JitSymbolizer>,
}

impl FrameTable {
    /// It adds to `named_samples`; see [`Self::count_once_named`].
    pub(super) fn new(kind: FrameKind, memory: Share, named_samples: Arc<AtomicU64>) -> Self {
        let list = List {
            frames: Vec::new(),
            numbers: HashMap::default(),
            first_unsymbolized: 0,
            memory,
            is_full: false,
            unnamed: UnnamedSamples::new(named_samples),
        };
        let symbolizer = Arc::new(JitSymbolizer(Mutex::new(list)));
        let binary = Binary::runtime(kind, "[jit]", Symbols::Generated(symbolizer.clone()));
        // No other process may share its names, in this run of the daemon or in a later one.
        let key = [0, 1].map(|half| RandomState::new().hash_one(half));
        binary.identify("", &format!("jit-{:016x}{:016x}", key[0], key[1]));
        Self { binary, symbolizer }
    }

    pub(super) fn is_full(&self) -> bool {
        self.symbolizer.0.lock().is_full
    }

    /// `None` if there is no memory for another frame.
    pub(super) fn frame(&self, address: u64, time: Timestamp, period: Period) -> Option<Frame> {
        let (key, name, awaits) = match period {
            Period::In(code) => (Key::In(code.serial), Some(&code.name), Awaits::Rewrite),
            Period::From(start) => (Key::From(start), None, Awaits::Lookup),
            Period::Unlisted(generation) => (Key::Unlisted(generation), None, Awaits::Entries),
        };
        let List { frames, numbers, first_unsymbolized, memory, is_full, unnamed } =
            &mut *self.symbolizer.0.lock();
        let number = match numbers.entry((address, key)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let number = u32::try_from(frames.len()).ok()?;
                let has_room = memory.resize((frames.len() + 1) * FRAME_BYTES + unnamed.bytes());
                *is_full =
                    if has_room { frames.len() + 1 >= MAX_FRAMES } else { !frames.is_empty() };
                has_room.then_some(())?;
                let (times, name) = (time..=time, name.cloned());
                frames.push(JitFrame { address, times, name, awaits, is_shown: false });
                *new.insert(number)
            }
        };
        let entry = &mut frames[number as usize];
        entry.times = time.min(*entry.times.start())..=time.max(*entry.times.end());
        entry.awaits = entry.awaits.min(awaits);
        if awaits == Awaits::Lookup {
            *first_unsymbolized = (number as usize).min(*first_unsymbolized);
        }
        Some(Frame::Code(self.binary.clone().into(), LinkAddress(number.into())))
    }

    /// Whether `frame` is in this table, and its name, or its lack of one, passes `test`.
    pub(super) fn test_name(&self, frame: &Frame, test: impl Fn(Option<&str>) -> bool) -> bool {
        self.number(frame)
            .is_some_and(|it| test(self.symbolizer.0.lock().frames[it as usize].name.as_deref()))
    }

    /// Counts a sample as named once its JIT frames are, which may be at once.
    pub(super) fn count_once_named(&self, stack: &[Frame]) {
        let List { frames, memory, unnamed, .. } = &mut *self.symbolizer.0.lock();
        let numbers = stack.iter().filter_map(|frame| self.number(frame));
        let mut lacking: Vec<_> =
            numbers.filter(|&it| frames[it as usize].name.is_none()).collect();
        lacking.dedup();
        if lacking.is_empty() || memory.resize(frames.len() * FRAME_BYTES + unnamed.bytes()) {
            unnamed.add(&lacking, 1);
        }
    }

    fn number(&self, frame: &Frame) -> Option<u32> {
        let Frame::Code(binary, number) = frame else { return None };
        number.0.try_into().ok().filter(|_| binary.id == self.binary.id)
    }

    /// Looks up the frames that await `change` or less. The table lacks nothing up to `complete`.
    /// Says whether a name that was shown has changed.
    pub(super) fn symbolize(&self, table: &Table, complete: Timestamp, change: Awaits) -> bool {
        let unsymbolized = {
            let list = &mut *self.symbolizer.0.lock();
            std::mem::replace(&mut list.first_unsymbolized, list.frames.len())
        };
        let start = if change == Awaits::Lookup { unsymbolized } else { 0 };
        let mut has_changed = false;
        for first in (start..).step_by(BATCH) {
            let List { frames, unnamed, .. } = &mut *self.symbolizer.0.lock();
            if first > frames.len() {
                break;
            }
            for number in first..frames.len().min(first + BATCH) {
                let Some(entry) = frames.get_mut(number).filter(|it| it.awaits <= change) else {
                    continue;
                };
                let name = match table.find(entry.address, &entry.times) {
                    Answer::Code(code) => Some(code.name.clone()),
                    Answer::Nothing => None,
                    Answer::Forgotten => entry.name.clone(),
                };
                let is_final = name.is_some() && *entry.times.end() <= complete;
                entry.awaits = if is_final { Awaits::Rewrite } else { Awaits::Entries };
                has_changed |= entry.is_shown && entry.name != name;
                let is_first_name = entry.name.is_none() && name.is_some();
                entry.name = name;
                if is_first_name && let Ok(number) = number.try_into() {
                    unnamed.name(number, |other| frames[other as usize].name.is_some());
                }
            }
        }
        if has_changed {
            self.binary.set_symbols(Symbols::Generated(self.symbolizer.clone()));
        }
        has_changed
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{memory::MAX_BYTES, table::Arrival},
        *,
    };

    #[test]
    fn a_poll_of_an_unchanged_file_symbolizes_the_frames_that_were_hit_since_the_last() {
        let (frame_table, mut table, time) = (
            FrameTable::new(FrameKind::Jit, Share::default(), Arc::default()),
            Table::default(),
            Timestamp(1),
        );
        let hit = |address| frame_table.frame(address, time, Period::From(time)).unwrap();
        let named_after = |table: &Table, change| {
            frame_table.symbolize(table, time, change);
            [0, 1, 2, 3].map(|entry| frame_table.symbolizer.symbolize(LinkAddress(entry)).is_some())
        };
        for address in 0..3 {
            hit(address);
        }
        assert_eq!(named_after(&table, Awaits::Lookup), [false; 4]);

        table.insert(0..4, "f".into(), Arrival { earliest: time, latest: time });
        hit(3);
        hit(1);
        assert_eq!(named_after(&table, Awaits::Lookup), [false, true, false, true]);
        assert_eq!(named_after(&table, Awaits::Entries), [true; 4]);
    }

    #[test]
    fn a_table_that_was_refused_memory_is_full_unless_it_is_empty() {
        let mut others = Share::default();
        let [used, empty] =
            [0, 1].map(|_| FrameTable::new(FrameKind::Jit, others.another(), Arc::default()));
        let frame = |frame_table: &FrameTable, address| {
            frame_table.frame(address, Timestamp(0), Period::Unlisted(0))
        };
        assert!(frame(&used, 1).is_some() && !used.is_full());
        assert!(others.resize(MAX_BYTES - FRAME_BYTES));
        assert!(frame(&used, 2).is_none() && frame(&empty, 2).is_none());
        assert!(used.is_full() && !empty.is_full());
    }
}
