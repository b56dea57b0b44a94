//! Where the kernel's code lies. Frames leave here as offsets, which reveal nothing of KASLR.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, OnceLock},
    time::Duration,
};

use foldhash::HashMap;
use profd_symbols::KernelImage;
use profd_unwind::{LinkAddress, RuntimeAddress};

use crate::{
    binaries::{Binary, Indexer, LocalBinary, Symbols},
    clock::Timestamp,
    tally::{Frame, Marker},
};

const CORE: &str = "[kernel]";
const MAX_RANGES: usize = 1 << 16;
const BPF: &str = "[bpf]";
/// Nothing reports a module that comes or goes, so a frame in one, or in unknown code, calls for
/// another reading after this long. That is cheap while nothing has changed.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);
/// The function that has the tracepoint for switches. Compilers may add a suffix.
const SCHEDULER: &str = "__schedule";
/// Tracing puts fewer frames than this on top of it.
const MAX_TRACING_FRAMES: usize = 12;

struct CodeRange {
    end: RuntimeAddress,
    binary: LocalBinary,
}

#[derive(Default)]
pub(super) struct Kernel {
    /// What the last reading found, by start address.
    images: BTreeMap<RuntimeAddress, CodeRange>,
    /// What the kernel has reported generating. It is newer than any reading.
    generated: BTreeMap<RuntimeAddress, CodeRange>,
    reading: Option<Arc<OnceLock<Vec<KernelImage>>>>,
    next_reading: Timestamp,
    /// Whether code that the last reading found may have been freed.
    may_be_stale: bool,
    /// Whether addresses in the kernel's own code lie in [`SCHEDULER`].
    in_scheduler: HashMap<RuntimeAddress, bool>,
}

impl Kernel {
    /// If the cache has the kernel itself, the symbols are only read for a frame outside it.
    pub(super) fn start(indexer: &Indexer, now: Timestamp) -> Self {
        let mut kernel = Self::default();
        match indexer.cached_kernel() {
            Some(core) => kernel.adopt(&[core]),
            None => kernel.read(indexer, now),
        }
        kernel
    }

    /// Starts reading the kernel's symbols, unless that is under way or was just done.
    fn read(&mut self, indexer: &Indexer, now: Timestamp) {
        if self.reading.is_none() && now >= self.next_reading {
            self.reading = indexer.read_kernel(self.may_be_stale);
            self.may_be_stale &= self.reading.is_none();
        }
    }

    /// Takes over a reading that has finished.
    pub(super) fn poll(&mut self, now: Timestamp) {
        let Some(reading) = self.reading.take_if(|reading| reading.get().is_some()) else {
            return;
        };
        self.adopt(reading.get().map_or(&[], Vec::as_slice));
        self.next_reading = now + REREAD_INTERVAL;
    }

    fn adopt(&mut self, images: &[KernelImage]) {
        let mut before = std::mem::take(&mut self.images);
        for KernelImage { name, build_id, range, index } in images {
            let same =
                before.remove(&range.start).filter(|code| code.binary.build_id() == build_id);
            let new = || {
                Binary::kernel(name.clone(), build_id.clone(), Symbols::Indexed(index.clone()))
                    .into()
            };
            let binary = same.map_or_else(new, |code| code.binary);
            self.images.insert(range.start, CodeRange { end: range.end, binary });
        }
    }

    pub(super) fn set_generated(&mut self, range: Range<RuntimeAddress>, name: Option<String>) {
        let is_replaced = |start: &RuntimeAddress, code: &CodeRange| {
            *start < range.end && range.start < code.end && code.binary.path != CORE
        };
        self.may_be_stale |=
            self.images.extract_if(.., |start, code| is_replaced(start, code)).count() > 0;
        self.generated.remove(&range.start);
        if let Some(name) = name.filter(|_| self.generated.len() < MAX_RANGES) {
            let binary = Binary::kernel(BPF.into(), String::new(), Symbols::Function(name.into()));
            self.generated.insert(range.start, CodeRange { end: range.end, binary: binary.into() });
        }
    }

    /// Some of the reports that [`Self::set_generated`] gets are missing.
    pub(super) fn lose_events(&mut self) {
        self.generated.clear();
        self.may_be_stale = true;
    }

    /// Leaf first, like `addresses`. `None` while `may_wait` and a reading may yet explain one.
    pub(super) fn frames(
        &mut self,
        addresses: &[RuntimeAddress],
        indexer: &Indexer,
        may_wait: bool,
        now: Timestamp,
    ) -> Option<Vec<Frame>> {
        let mut frames = Vec::new();
        for &address in addresses {
            if let Some((binary, offset)) = self.find(address) {
                let is_module = binary.path != CORE && binary.path != BPF;
                frames.push(Frame::Code(binary.clone(), offset));
                if is_module {
                    self.read(indexer, now);
                }
                continue;
            }
            self.read(indexer, now);
            if may_wait && self.reading.is_some() {
                return None;
            }
            if !matches!(frames.last(), Some(Frame::Marker(Marker::Kernel))) {
                frames.push(Frame::Marker(Marker::Kernel));
            }
        }
        Some(frames)
    }

    /// Leaves out the frames that are only there because a switch is being traced.
    pub(super) fn without_tracing<'a>(
        &mut self,
        addresses: &'a [RuntimeAddress],
    ) -> &'a [RuntimeAddress] {
        let mut innermost = addresses.iter().take(MAX_TRACING_FRAMES);
        let tracing = innermost.position(|&address| self.is_in_scheduler(address));
        // Where the kernel hides its addresses, only generated code is known.
        let is_generated = |it: &&_| self.find(**it).is_some_and(|(binary, _)| binary.path == BPF);
        &addresses[tracing.unwrap_or_else(|| addresses.iter().take_while(is_generated).count())..]
    }

    fn is_in_scheduler(&mut self, address: RuntimeAddress) -> bool {
        if let Some(&known) = self.in_scheduler.get(&address) {
            return known;
        }
        let Some((core, offset)) = self.find(address).filter(|(it, _)| it.path == CORE) else {
            return false;
        };
        let Symbols::Indexed(index) = core.symbols() else { return false };
        let found = index.lookup(offset).any(|it| it.name.split('.').next() == Some(SCHEDULER));
        if self.in_scheduler.len() < MAX_RANGES {
            self.in_scheduler.insert(address, found);
        }
        found
    }

    fn find(&self, address: RuntimeAddress) -> Option<(&LocalBinary, LinkAddress)> {
        [&self.generated, &self.images].into_iter().find_map(|ranges| {
            let (start, code) = ranges.range(..=address).next_back()?;
            (address < code.end).then_some((&code.binary, LinkAddress(address.0 - start.0)))
        })
    }
}
