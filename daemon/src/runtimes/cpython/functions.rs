//! The code objects that the sampler has described lately.

use std::time::Duration;

use foldhash::HashMap;
use profd_ebpf::{
    cpython::{Description, TextShape},
    interpreter::METADATA_AGE_BITS,
};
use profd_profile::FrameKind;
use profd_unwind::LinkAddress;
use zerocopy::FromBytes;

use super::lines::Lines;
use crate::{
    binaries::{Binary, LocalBinary, Symbols},
    clock::Timestamp,
    sampler::ForkGroup,
    tally::Frame,
};

/// Past it, the fork group that has most loses its own until they are described again.
const MAX_BYTES: usize = 32 << 20;
const BYTES_OF_EACH: usize = 400;
/// Until the sampler describes it again, and then for as long as a sample may wait.
const KEEP: Duration = Duration::from_nanos((1 << METADATA_AGE_BITS) + 15_000_000_000);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Functions {
    known: HashMap<(ForkGroup, u64), Function>,
    bytes: usize,
    next_sweep: Timestamp,
}

pub(super) struct Function {
    /// `None` for the interpreter's own trampolines.
    binary: Option<LocalBinary>,
    lines: Lines,
    bytes: usize,
    described: Timestamp,
}

impl Function {
    /// `position` is as the sampler reports it.
    pub(super) fn frame(&self, position: u64) -> Option<Frame> {
        let line = self.lines.at(((position & 0xffff_ffff) as u32).cast_signed());
        Some(Frame::Code(self.binary.clone()?, LinkAddress(line.into())))
    }

    fn new(description: &Description, mut rest: &[u8], now: Timestamp) -> Option<Self> {
        let mut next =
            |shape: TextShape| Some(text(rest.split_off(..shape.bytes.into())?, shape.width));
        let (name, file) = (next(description.name)?, next(description.file)?);
        let lines = Lines::decode(description.minor, description.first_line, rest);
        let bytes = BYTES_OF_EACH + name.len() + file.len() + lines.bytes();
        // From 3.13 on, this one stands between a class's caller and the real `__init__`.
        let is_trampoline = name == "__init__" && file == name;
        let function = profd_runtimes::Function { name, file, first_line: description.first_line };
        let binary =
            Binary::runtime(FrameKind::Python, "[python]", Symbols::Script(function.into()));
        Some(Self { binary: (!is_trampoline).then(|| binary.into()), lines, bytes, described: now })
    }
}

/// Python stores a string as code points of equal width. Lone surrogates stand for undecodable bytes.
fn text(bytes: &[u8], width: u16) -> String {
    let point =
        |bytes: &[u8]| bytes.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte));
    let points = bytes.chunks_exact(width.max(1).into()).map(point);
    points.map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

impl Functions {
    pub(super) fn get(&self, fork_group: ForkGroup, id: u64) -> Option<&Function> {
        self.known.get(&(fork_group, id))
    }

    pub(super) fn add(&mut self, fork_group: ForkGroup, metadata: &[u8], now: Timestamp) {
        let Ok((description, rest)) = Description::read_from_prefix(metadata) else { return };
        let Some(function) = Function::new(&description, rest, now) else { return };
        let key = (fork_group, description.id);
        // One that stays the same stays one frame in the window. A smaller one lacks its lines.
        let stands =
            |known: &Function| known.lines == function.lines || known.bytes > function.bytes;
        if let Some(known) = self.known.get_mut(&key).filter(|known| stands(known)) {
            known.described = now;
            return;
        }
        self.bytes += function.bytes;
        self.bytes -= self.known.insert(key, function).map_or(0, |old| old.bytes);
        if self.bytes > MAX_BYTES {
            self.make_room();
        }
    }

    pub(super) fn sweep(&mut self, now: Timestamp) {
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            self.retain(|_, function| now < function.described + KEEP);
        }
    }

    fn make_room(&mut self) {
        let mut held = HashMap::<ForkGroup, usize>::default();
        for ((fork_group, _), function) in &self.known {
            *held.entry(*fork_group).or_default() += function.bytes;
        }
        let mut ranked = Vec::from_iter(held.clone());
        ranked.sort_by_key(|&(_, bytes)| bytes);
        let mut kept = 0;
        for (fork_group, bytes) in ranked {
            kept += bytes;
            if kept > MAX_BYTES / 8 * 7 {
                held.remove(&fork_group);
            }
        }
        self.retain(|fork_group, _| held.contains_key(&fork_group));
    }

    fn retain(&mut self, keeps: impl Fn(ForkGroup, &Function) -> bool) {
        self.known.retain(|&(fork_group, _), function| keeps(fork_group, function));
        self.bytes = self.known.values().map(|function| function.bytes).sum();
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use zerocopy::IntoBytes;

    use super::*;

    fn metadata(id: u64, name_bytes: u16) -> Vec<u8> {
        let shape = |bytes| TextShape { bytes, width: 1 };
        let head =
            Description { id, first_line: 1, minor: 12, name: shape(name_bytes), file: shape(0) };
        [head.as_bytes(), &vec![b'f'; name_bytes.into()]].concat()
    }

    #[test]
    fn a_program_that_makes_functions_without_end_loses_only_its_own() {
        let mut functions = Functions::default();
        functions.add(ForkGroup(1), &metadata(7, 1), Timestamp(0));
        (0..40_000).for_each(|id| functions.add(ForkGroup(2), &metadata(id, 1000), Timestamp(0)));
        assert!(functions.bytes <= MAX_BYTES && functions.get(ForkGroup(2), 0).is_none());
        assert!(functions.get(ForkGroup(1), 7).is_some());
    }

    #[test]
    fn a_function_is_kept_for_as_long_as_it_is_described_again() {
        let (mut functions, start) = (Functions::default(), Timestamp(0));
        for (id, time) in [(1, start), (2, start), (2, start + KEEP / 2)] {
            functions.add(ForkGroup(1), &metadata(id, 1), time);
        }
        functions.sweep(start + KEEP);
        assert_eq!([1, 2].map(|id| functions.get(ForkGroup(1), id).is_some()), [false, true]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_forged_description_costs_no_more_than_its_size_allows(
            (minor, first_line, width) in (8..16_u32, any::<u32>(), 0..8_u16),
            rest in vec(any::<u8>(), 8..300),
            position: u64,
        ) {
            let shape = TextShape { bytes: 4, width };
            let description = Description { id: 1, first_line, minor, name: shape, file: shape };
            let function = Function::new(&description, &rest, Timestamp(0)).unwrap();
            prop_assert!(function.frame(position).is_some());
            prop_assert!(function.bytes <= BYTES_OF_EACH + 16 * rest.len());
        }
    }
}
