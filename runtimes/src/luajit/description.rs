//! Decodes what the unwinder sends of a prototype.

use super::{
    layout::{CHUNK_NAME, LINES},
    prototypes::line_width_bits,
};
use crate::{
    interpreter::{
        Definition, Described, Lines,
        description::{Description, text},
    },
    runtime::Function,
};

pub(super) fn decode(bytes: &[u8]) -> Option<Described> {
    let (Description { id, numbers: [place, parameters], .. }, parts) = Description::parse(bytes)?;
    let (first_line, length) = ((place & 0xffff_ffff) as u32, (place >> 32) as u32);
    let chunk = text(parts[CHUNK_NAME]);
    // Without a mark, the name is the source itself, which may hold anything.
    let file = chunk.strip_prefix(['@', '=']).unwrap_or("[string]").to_owned();
    let name =
        if first_line == 0 { "<main>".into() } else { format!("<function at {first_line}>") };
    let definition = (first_line != 0 && chunk.starts_with('@')).then_some(Definition {
        first_line,
        last_line: first_line.saturating_add(length),
        parameters: (parameters & 0xff) as u32,
    });
    let line = |entry: &[u8]| {
        first_line
            .saturating_add(entry.iter().rev().fold(0, |sum, &byte| sum << 8 | u32::from(byte)))
    };
    // The first instruction is the function's header, and has no entry.
    let entries = parts[LINES].chunks_exact(1 << line_width_bits(length.into())).map(line);
    let lines = Lines::of_each(first_line, [first_line].into_iter().chain(entries));
    Some(Described { id, function: Some(Function { name, file, first_line }), lines, definition })
}
