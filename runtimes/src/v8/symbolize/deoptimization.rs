//! What optimized code records so that it can be deoptimized at a call: each function that runs there,
//! and where in its bytecode. It is read where V8 has made no table of positions.

use super::positions::take_number;
use crate::memory::Memory;

/// The opcodes below this describe an interpreted frame, by its offset and its function.
const INTERPRETED_FRAMES: u8 = 2;
const BEGIN: [u8; 2] = [14, 15];
const MAX_OPERATIONS: usize = 1 << 16;

const SAFEPOINT_COUNT: u64 = 4;
const SAFEPOINT_WIDTHS: u64 = 8;
const SAFEPOINT_HEADER_BYTES: u64 = 16;
const MAX_SAFEPOINTS: u64 = 1 << 16;

/// The index of the deoptimization point of the call that returns to `offset`, by Maglev's table.
pub(super) fn point_of_call(memory: &dyn Memory, table: u64, offset: u64) -> Option<u64> {
    let count = memory.number(table + SAFEPOINT_COUNT, 4).filter(|&it| it <= MAX_SAFEPOINTS)?;
    let widths = memory.number(table + SAFEPOINT_WIDTHS, 4).filter(|it| it & 1 != 0)?;
    let [registers, pc, index] = [1, 4, 7].map(|shift| (widths >> shift & 7) as usize);
    let size = 2 * pc + index + 1 + registers;
    let entries =
        memory.bytes(table + SAFEPOINT_HEADER_BYTES, usize::try_from(count).ok()? * size)?;
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |it, &byte| it << 8 | u64::from(byte));
    // A frame that waits to be deoptimized returns to the second address. That and the index count from 1.
    let entry = entries.chunks_exact(size).find(|entry| {
        number(&entry[..pc]) == offset || number(&entry[pc + index..][..pc]) == offset + 1
    })?;
    number(&entry[pc..][..index]).checked_sub(1)
}

/// An opcode, and its first two operands.
type Operation = (u8, [u64; 2]);

/// Outermost first, each as an offset in its bytecode and the index of its function among the literals.
///
/// `operands` has their number for each opcode. The last repeats operations of an earlier translation.
pub(super) fn frames(
    translations: &[u8],
    start: usize,
    operands: &[u8],
) -> Option<Vec<(i64, u64)>> {
    let distance = take_number(&mut translations.get(start.checked_add(1)?..)?)?;
    let basis = match usize::try_from(distance).ok()? {
        0 => Vec::new(),
        distance => decode(translations.get(start.checked_sub(distance)?..)?, &[], operands)?,
    };
    let all = decode(translations.get(start..)?, &basis, operands)?;
    // The lowest bit is the sign, which only the function's entry has.
    let frame = |(_, [offset, function]): Operation| {
        (if offset & 1 == 0 { (offset >> 1).cast_signed() } else { -1 }, function >> 1)
    };
    Some(all.into_iter().filter(|it| it.0 < INTERPRETED_FRAMES).map(frame).collect())
}

fn decode(mut bytes: &[u8], basis: &[Operation], operands: &[u8]) -> Option<Vec<Operation>> {
    let mut all = Vec::new();
    while let Some(&opcode) = bytes.split_off_first() {
        if BEGIN.contains(&opcode) != all.is_empty() {
            break;
        }
        let repeats = match usize::from(opcode).checked_sub(operands.len() - 1) {
            Some(0) => usize::try_from(take_number(&mut bytes)?).ok()?,
            Some(more) => more - 1,
            None => {
                let mut values =
                    (0..operands[usize::from(opcode)]).map(|_| take_number(&mut bytes));
                let first = [(); 2].map(|()| values.next().flatten().unwrap_or(0));
                values.try_for_each(|value| value.map(drop))?;
                all.push((opcode, first));
                0
            }
        };
        all.extend_from_slice(basis.get(all.len()..).unwrap_or_default().get(..repeats)?);
        (all.len() <= MAX_OPERATIONS).then_some(())?;
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::v8::versions::OPERANDS_24;

    #[test]
    fn a_translation_repeats_parts_of_an_earlier_one() {
        let first = [15, 0, 2, 2, 1, 20, 0, 0, 3, 16, 5, 0, 8, 2, 0, 0, 0, 1];
        let second = [15, 18, 2, 2, 47, 0, 30, 4, 0, 0, 0, 1];
        let both = [&first[..], &second].concat();
        assert_eq!(frames(&both, 0, OPERANDS_24), Some(vec![(10, 0), (4, 1)]));
        assert_eq!(frames(&both, 18, OPERANDS_24), Some(vec![(10, 0), (15, 2)]));
    }

    proptest! {
        #[test]
        fn any_bytes_give_few_frames(bytes in prop::collection::vec(0..60_u8, 0..60), start in 0..60_usize) {
            prop_assert!(frames(&bytes, start, OPERANDS_24).is_none_or(|it| it.len() <= bytes.len()));
        }
    }
}
