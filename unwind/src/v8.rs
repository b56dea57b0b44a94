//! Instructions that V8 generates, as both its builtins' rules and its own unwinder know them.

use crate::Machine;

/// Whether these eight bytes end with the interpreter's call of a bytecode's handler.
#[inline]
pub fn is_dispatch(machine: Machine, bytes: u64) -> bool {
    match machine {
        // The end of `movzx r10d, byte [r12 + r9]`; `mov rcx, [r15 + 8 * r10]`; `call rcx`.
        Machine::X86_64 => bytes == 0xd1ff_d70c_8b4b_0c14,
        // `ldr x2, [x21, x1]`; `blr x2`.
        Machine::Arm64 => bytes == 0xd63f_0040_f861_6aa2,
        Machine::X86 | Machine::Arm => false,
    }
}

/// Whether arm64 code that goes on with these instructions is about to build its frame, or to
/// return without one.
#[inline]
pub fn lacks_frame_arm64(code: &[u64; 6]) -> bool {
    const SET_FRAME_POINTER: u64 = 0x9100_03fd;
    const POP_FRAME: u64 = 0xa8c1_7bfd;
    const RETURN: u64 = 0xd65f_03c0;
    /// Optimized code branches around this one when it has not been deoptimized.
    const JUMP_TO_BUILTIN: u64 = 0xd61f_0220;
    for index in 0..12 {
        let word = code[index / 2] >> (index % 2 * 32) & 0xffff_ffff;
        if word == SET_FRAME_POINTER || word == RETURN {
            return true;
        }
        let jumps = word & 0x7c00_0000 == 0x1400_0000 || word & 0xfe00_0000 == 0xd600_0000;
        if word == POP_FRAME || jumps && word != JUMP_TO_BUILTIN {
            break;
        }
    }
    false
}
