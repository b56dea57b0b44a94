//! The tables that lead from machine code to bytecode, and from either to the source.

use std::ops::Range;

use crate::v8::versions::PositionForm;

/// Opcodes below this are prefixes, which widen the next one's operands to 2, 4, 2 and 4 bytes.
const PREFIXES: usize = 4;

/// A place in a script, in a function that may be inlined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct SourcePosition(pub u64);

impl SourcePosition {
    pub(super) fn offset(self) -> Option<u32> {
        ((self.0 >> 1 & 0x3fff_ffff) as u32).checked_sub(1)
    }

    /// The number of the inlined call that it is in.
    pub(super) fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31 & 0xffff) as u16).checked_sub(1)
    }
}

/// Takes a LEB128 number off the front of `bytes`.
pub(super) fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..length)?.iter().rev();
    Some(digits.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

/// The position of the code at `offset`, and all offsets that have it.
pub(super) fn find(
    mut table: &[u8],
    form: PositionForm,
    offset: i64,
) -> (SourcePosition, Range<i64>) {
    // Offsets count from -1, which stands for the function's entry.
    let (mut position, mut start, mut code) = (SourcePosition::default(), i64::MIN, -1_i64);
    while let Some((distance, change)) = take_number(&mut table).zip(take_number(&mut table)) {
        let flag_bits = if form == PositionForm::InSign { 1 } else { 2 };
        code = code.saturating_add((distance >> flag_bits).cast_signed());
        if code > offset {
            return (position, start..code);
        }
        position.0 = position.0.wrapping_add(change >> 1 ^ (change & 1).wrapping_neg());
        start = code;
    }
    (position, start..i64::MAX)
}

/// The offset of the bytecode that baseline code at `offset` was compiled from, or -1 in the prologue.
///
/// `lengths` has the length of the prologue, and then that of each bytecode's machine code. `sizes`
/// has the size of each opcode, for each of the three widths of operands.
pub(super) fn bytecode_offset(
    mut lengths: &[u8],
    bytecode: &[u8],
    sizes: &[u8],
    offset: u64,
) -> Option<i64> {
    let (mut end, mut at, opcodes) = (take_number(&mut lengths)?, 0, sizes.len() / 3);
    if offset < end {
        return Some(-1);
    }
    loop {
        end = end.checked_add(take_number(&mut lengths)?)?;
        if offset < end {
            return at.try_into().ok();
        }
        let mut opcode = usize::from(*bytecode.get(at)?);
        if opcode < PREFIXES {
            at += 1;
            opcode = (1 + opcode % 2) * opcodes + usize::from(*bytecode.get(at)?);
        }
        at += usize::from(*sizes.get(opcode)?);
    }
}
