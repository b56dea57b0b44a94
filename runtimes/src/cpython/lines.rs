//! Decodes a code object's line table. The interpreter's source describes the formats, in
//! `Objects/lnotab_notes.txt` and `InternalDocs/code_objects.md`.

use crate::interpreter::Lines;

/// Each run of instructions, as its length in bytes and how far the line moves before it.
type Run = (u32, i32);

/// An instruction that has no line counts with those before it.
pub(super) fn decode(minor: u32, first: u32, table: &[u8]) -> Lines {
    let pairs = table
        .as_chunks()
        .0
        .iter()
        .map(|&[bytes, lines]| (bytes.into(), lines.cast_signed().into()));
    let runs: Vec<Run> = match minor {
        // A pair ends a run, and moves the line for the next. The last run has none.
        ..=9 => {
            let mut next_move = 0;
            let pairs = pairs.chain([(u32::MAX, 0)]);
            pairs.map(|(bytes, lines)| (bytes, std::mem::replace(&mut next_move, lines))).collect()
        }
        10 => pairs.map(|(bytes, lines)| (bytes, if lines == -128 { 0 } else { lines })).collect(),
        _ => table.chunk_by(|_, next| next & 0x80 == 0).map(location).collect(),
    };
    let (mut end, mut line, mut rows) = (0_u32, first, Vec::<(u32, u32)>::new());
    for (bytes, lines) in runs {
        (end, line) = (end.saturating_add(bytes), line.wrapping_add_signed(lines));
        rows.pop_if(|last| last.1 == line);
        rows.push((end, line));
    }
    Lines { first, rows: Some(rows.into()) }
}

/// An entry of the table that 3.11 brought, whose first byte alone has its high bit set.
fn location(entry: &[u8]) -> Run {
    let lines = match entry[0] >> 3 & 0xf {
        form @ 10..=12 => i32::from(form - 10),
        13 | 14 => signed_varint(&entry[1..]),
        _ => 0,
    };
    (2 * u32::from((entry[0] & 7) + 1), lines)
}

/// Six bits to a byte, the low ones first. The lowest bit of all is the sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let value = bytes[..length]
        .iter()
        .rev()
        .fold(0_u32, |value, &byte| value << 6 | u32::from(byte & 0x3f));
    let size = (value >> 1).cast_signed();
    if value & 1 == 1 { -size } else { size }
}
