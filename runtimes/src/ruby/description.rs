//! Decodes what the unwinder sends of a function, and names it as Ruby 3.4's backtraces do.

use super::layout::{
    BASE_LABEL, CLASS, DIRECT_RANKS, IS_BLOCK_METHOD, IS_SINGLETON, LABEL, LINE_ENTRY_BYTES, LINES,
    METHOD, PATH, RANK_BLOCK_WORDS, RANKS,
};
use crate::{
    interpreter::{
        Described, Lines,
        description::{Description, text},
    },
    runtime::Function,
};

pub(super) fn decode(bytes: &[u8]) -> Option<Described> {
    let (Description { id, numbers: [place, marks], .. }, parts) = Description::parse(bytes)?;
    let [label, base, file, class, method] =
        [LABEL, BASE_LABEL, PATH, CLASS, METHOD].map(|part| text(parts[part]));
    let (first_line, size) = ((place & 0xffff_ffff) as u32, (place >> 32) as u32);
    // Such as "block in ".
    let prefix = label.strip_suffix(&base).filter(|_| marks & IS_BLOCK_METHOD == 0);
    let (prefix, method) = (prefix.unwrap_or(""), if method.is_empty() { &base } else { &method });
    let is_constant = class.starts_with(char::is_uppercase)
        && class.chars().all(|it| it.is_alphanumeric() || matches!(it, '_' | ':'));
    let name = match (is_constant, marks & IS_SINGLETON != 0) {
        (false, _) => format!("{prefix}{method}"),
        (true, false) => format!("{prefix}{class}#{method}"),
        (true, true) => format!("{prefix}{class}.{method}"),
    };
    let lines = lines(first_line, size, parts[RANKS], parts[LINES]);
    let function = (!method.is_empty()).then_some(Function { name, file, first_line });
    Some(Described { id, function, lines, definition: None })
}

/// A position's rank counts the entries that begin at it or before.
#[expect(clippy::cast_possible_truncation, reason = "small constants")]
fn lines(first_line: u32, size: u32, ranks: &[u8], entries: &[u8]) -> Lines {
    let line = |rank: usize| {
        let entry = entries.get(rank.checked_sub(1)? * LINE_ENTRY_BYTES as usize..)?;
        u32::try_from(i32::from_le_bytes(*entry.first_chunk()?)).ok()
    };
    if entries.len() == LINE_ENTRY_BYTES as usize {
        return Lines { first: first_line, rows: Some([(size, line(1).unwrap_or(0))].into()) };
    }
    let words: Vec<_> = ranks.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let (direct, blocks) = words.split_at(words.len().min(DIRECT_RANKS as usize / 9));
    let direct =
        direct.iter().flat_map(|word| (0..9).map(move |at| (word >> (7 * at) & 0x7f) as usize));
    let bits = (blocks.chunks_exact(RANK_BLOCK_WORDS as usize).flat_map(|block| &block[2..]))
        .flat_map(|word| (0..64).map(move |at| (word >> at & 1) as usize));
    let later = bits.scan(direct.clone().last().unwrap_or(0), |rank, bit| {
        *rank += bit;
        Some(*rank)
    });
    Lines::of_each(first_line, direct.chain(later).take(size as usize).map_while(line))
}
