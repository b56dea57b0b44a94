//! Holds each stack of a single-stepped program against the calls that it really made.

use std::collections::BTreeMap;

use profd_unwind::Stop;

use super::process::Process;

#[derive(Default)]
pub(super) struct Witness {
    /// Each call in progress: the stack pointer before it, and where it returns.
    pub calls: Vec<(u64, u64)>,
    steps: u32,
    whole: u32,
    /// One example for each frame at which a stack went wrong, or was cut.
    wrong: BTreeMap<u64, String>,
    cut: BTreeMap<u64, String>,
}

impl Witness {
    pub(super) fn judge(&mut self, process: &mut Process, pc: u64, registers: [u64; 16]) {
        let callers = self.calls.iter().rev().map(|&(_, address)| address);
        let expected: Vec<_> = std::iter::once(pc).chain(callers).collect();
        let (frames, stop) = process.walk(pc, registers);
        self.steps += 1;
        // On 32-bit x86, `_start` calls a few instructions of its own.
        let is_in_entry_point = expected.len() == 2 && expected[0].abs_diff(expected[1]) < 64;
        if frames == expected && stop == Stop::Root {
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
