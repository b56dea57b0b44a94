//! The functions that the sampler has described lately.

use std::{cell::Cell, time::Duration};

use foldhash::HashMap;
use profd_ebpf::interpreter::METADATA_AGE_BITS;
use profd_profile::FrameKind;
use profd_runtimes::interpreter::{Definition, Described, Lines};
use profd_unwind::LinkAddress;

use super::sources::Sources;
use crate::{
    binaries::{Binary, LocalBinary, Symbols},
    clock::Timestamp,
    sampler::{ForkGroup, Pid},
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
    /// Until its name has been looked for.
    definition: Cell<Option<Definition>>,
    bytes: usize,
    described: Timestamp,
}

impl Function {
    /// `position` is as the sampler reports it.
    pub(super) fn frame(&self, position: u64) -> Option<Frame> {
        let line = self.lines.at(((position & 0xffff_ffff) as u32).cast_signed());
        Some(Frame::Code(self.binary.clone()?, LinkAddress(line.into())))
    }

    /// `pid` is a process that has run it.
    pub(super) fn look_for_name(&self, sources: &Sources, pid: Pid) {
        if let Some((binary, definition)) = self.binary.as_ref().zip(self.definition.get())
            && sources.name(pid, binary, definition)
        {
            self.definition.set(None);
        }
    }

    fn new(
        kind: FrameKind,
        Described { function, lines, definition, .. }: Described,
        now: Timestamp,
    ) -> Self {
        let texts = function.as_ref().map_or(0, |it| it.name.len() + it.file.len());
        let (bytes, module) =
            (BYTES_OF_EACH + texts + lines.bytes(), kind.module().unwrap_or_default());
        let binary =
            function.map(|it| Binary::runtime(kind, module, Symbols::Script(it.into())).into());
        Self { binary, lines, definition: definition.into(), bytes, described: now }
    }
}

impl Functions {
    pub(super) fn get(&self, fork_group: ForkGroup, id: u64) -> Option<&Function> {
        self.known.get(&(fork_group, id))
    }

    pub(super) fn add(
        &mut self,
        fork_group: ForkGroup,
        kind: FrameKind,
        described: Described,
        now: Timestamp,
    ) {
        let key = (fork_group, described.id);
        let function = Function::new(kind, described, now);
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
    use super::*;

    const KIND: FrameKind = FrameKind::Python;

    fn described(id: u64, name_bytes: usize) -> Described {
        let function =
            profd_runtimes::Function { name: "f".repeat(name_bytes), ..Default::default() };
        Described { id, function: Some(function), lines: Lines::default(), definition: None }
    }

    #[test]
    fn a_program_that_makes_functions_without_end_loses_only_its_own() {
        let mut functions = Functions::default();
        functions.add(ForkGroup(1), KIND, described(7, 1), Timestamp(0));
        (0..40_000)
            .for_each(|id| functions.add(ForkGroup(2), KIND, described(id, 1000), Timestamp(0)));
        assert!(functions.bytes <= MAX_BYTES && functions.get(ForkGroup(2), 0).is_none());
        assert!(functions.get(ForkGroup(1), 7).is_some());
    }

    #[test]
    fn a_function_is_kept_for_as_long_as_it_is_described_again() {
        let (mut functions, start) = (Functions::default(), Timestamp(0));
        for (id, time) in [(1, start), (2, start), (2, start + KEEP / 2)] {
            functions.add(ForkGroup(1), KIND, described(id, 1), time);
        }
        functions.sweep(start + KEEP);
        assert_eq!([1, 2].map(|id| functions.get(ForkGroup(1), id).is_some()), [false, true]);
    }
}
