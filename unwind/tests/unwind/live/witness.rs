//! Holds each stack of a single-stepped program against the calls that it really made.

use std::collections::BTreeMap;

use profd_unwind::Stop;

use super::process::Process;

/// Stack pointers that are further apart than this belong to different stacks.
const STACK_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Witness {
    /// Each call in progress on the current stack: the stack pointer before it, and where it returns.
    pub calls: Vec<(u64, u64)>,
    /// An address in each stack, and its calls while it is suspended. The first is the main stack.
    stacks: Vec<(u64, Vec<(u64, u64)>)>,
    current: usize,
    steps: u32,
    whole: u32,
    /// One example for each frame at which a stack went wrong, or was cut.
    wrong: BTreeMap<u64, String>,
    cut: BTreeMap<u64, String>,
}

impl Witness {
    /// Says that the program has started, returned or jumped, with this stack pointer. Until then,
    /// code that switches stacks still has the callers of the old one.
    pub(super) fn arrive(&mut self, sp: u64) {
        let known = self.stacks.iter().position(|(address, _)| address.abs_diff(sp) < STACK_BYTES);
        let next = known.unwrap_or_else(|| {
            self.stacks.push((sp, Vec::new()));
            self.stacks.len() - 1
        });
        if next != self.current {
            // On arm64 `swapcontext` has no frame, and is resumed past its call of `setcontext`.
            self.calls.dedup_by_key(|call| call.0);
            self.stacks[self.current].1 = std::mem::take(&mut self.calls);
            (self.calls, self.current) = (std::mem::take(&mut self.stacks[next].1), next);
        }
    }

    pub(super) fn judge(&mut self, process: &mut Process, pc: u64, registers: [u64; 16]) {
        let callers = self.calls.iter().rev().map(|&(_, address)| address);
        let expected: Vec<_> = std::iter::once(pc).chain(callers).collect();
        let (frames, stop) = process.walk(pc, registers);
        self.steps += 1;
        // On 32-bit x86, `_start` calls a few instructions of its own.
        let is_in_entry_point = expected.len() == 2 && expected[0].abs_diff(expected[1]) < 64;
        // A coroutine's first function has a return address, although nothing called it.
        let has_planted_root =
            self.current > 0 && frames.split_last().is_some_and(|it| it.1 == expected);
        if (frames == expected || has_planted_root) && stop == Stop::Root {
            self.whole += 1;
        } else if expected.starts_with(&frames) && (stop != Stop::Root || is_in_entry_point) {
            self.cut.entry(frames[frames.len() - 1]).or_insert_with(|| process.describe(&frames));
        } else {
            let same = std::iter::zip(&frames, &expected).take_while(|(a, b)| a == b).count();
            self.wrong.entry(frames[same - 1]).or_insert_with(|| process.describe(&frames));
        }
    }

    /// No stack may have a wrong caller, and at least `least_whole` of them have to be whole.
    pub(super) fn assert_right(self, compiler: &str, least_whole: f64) {
        let Self { steps, whole, wrong, cut, .. } = self;
        println!("{compiler}: {whole} of {steps} stacks are whole");
        let show = |stacks: BTreeMap<u64, String>| {
            stacks.into_values().take(8).collect::<Vec<_>>().join("\n")
        };
        assert!(wrong.is_empty(), "{compiler} gives wrong callers:\n{}", show(wrong));
        let is_enough = f64::from(whole) >= least_whole * f64::from(steps);
        assert!(steps > 5000 && is_enough, "{}", show(cut));
    }
}
