//! Unwind rules for Go.

mod arm64;
mod x86;

use std::ops::Range;

use profd_unwind::{Action, LinkAddress, Machine, Rule, TableBuilder};

use super::Program;

/// Where goroutines and threads start, and where a thread leaves a goroutine for good.
const ROOTS: [&[u8]; 5] = [
    b"runtime.goexit",
    b"runtime.mstart",
    b"runtime.rt0_go",
    b"runtime.mcall",
    b"runtime.morestack",
];
/// The process starts here, with no return address on its stack.
const ENTRY_POINTS: [&[u8]; 6] = [
    b"_rt0_amd64_linux",
    b"_rt0_amd64",
    b"_rt0_386_linux",
    b"_rt0_386",
    b"_rt0_arm64_linux",
    b"_rt0_arm64",
];
/// The signal handler makes it look as if the interrupted instruction had called these.
const INJECTED: [&[u8]; 3] = [b"runtime.asyncPreempt", b"runtime.sigpanic", b"runtime.sigpanic0"];

impl Program<'_> {
    pub(crate) fn add_rules(&self, builder: &mut TableBuilder<'_>) {
        let Some(machine) = builder.machine() else { return };
        for function in self.table.functions() {
            let length = usize::try_from(function.code.end - function.code.start).ok();
            let bytes = self.image.from(function.code.start).and_then(|it| it.get(..length?));
            let Some(bytes) = bytes else { continue };
            let name = function.name();
            if ROOTS.contains(&name) || ENTRY_POINTS.contains(&name) {
                builder.add(linked(function.code.clone()), Rule::plain(Action::Root));
            } else if machine == Machine::Arm64 {
                arm64::describe(&function, bytes, builder);
            } else {
                x86::describe(&function, bytes, machine.word_size(), builder);
            }
        }
    }
}

fn linked(code: Range<u64>) -> Range<LinkAddress> {
    LinkAddress(code.start)..LinkAddress(code.end)
}
