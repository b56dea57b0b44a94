//! What the search for [non-local jumps](super::jumps) needs of an instruction, on any machine.

use std::ops::Range;

use super::{arm64, binary::Region, x86};
use crate::Machine;

pub(super) struct Operation {
    pub code: Range<u64>,
    pub flow: Flow,
    pub effect: Effect,
}

/// Where control goes from an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    Call,
    Jump(u64),
    /// To `target`, or to the next instruction. `if_equal` is which of them a comparison of equal
    /// values leads to, if the branch tests just that.
    Branch {
        target: u64,
        if_equal: Option<u64>,
    },
    /// A return, a jump through a pointer, or a trap.
    Leave,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// Loads a register that steps restore, from memory outside the frame.
    LoadsSavedRegister,
    /// Loads the stack pointer from memory outside the frame.
    LoadsStackPointer,
    /// Copies a register other than the frame pointer to the stack pointer.
    SetsStackPointer,
    /// Puts an address in the link register, without a call.
    SetsLinkRegister,
    /// Adds a register to the stack pointer.
    ShiftsStackPointer,
    /// Compares the register in which a call returns its result with this constant.
    ComparesResult(u64),
    Other,
}

pub(super) fn operations(
    code: Region,
    machine: Machine,
) -> Box<dyn Iterator<Item = Operation> + '_> {
    if machine == Machine::Arm64 {
        Box::new(arm64::instruction::instructions(code).map(arm64::operation::of))
    } else {
        Box::new(x86::instruction::instructions(code, machine.word_size()).map(x86::operation::of))
    }
}

/// Whether decoding `code` might find an [`Effect`] that loads or sets the stack pointer, or sets the
/// link register. Nearly all code has none, and this is much faster.
pub(super) fn may_switch(code: Region, machine: Machine) -> bool {
    if machine == Machine::Arm64 {
        arm64::instruction::instructions(code).any(arm64::operation::may_switch)
    } else {
        x86::operation::may_move_to_stack_pointer(code.bytes, machine.word_size())
    }
}
