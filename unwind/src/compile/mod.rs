//! Compiles a binary into unwind rules.

mod binary;
mod cfi;
mod expression;
mod infer;
mod spans;
mod stubs;
#[cfg(test)]
mod tests;

use std::ops::Range;

use self::{binary::Binary, spans::Spans};
use crate::{
    LinkAddress, Rule, WordSize,
    table::{self, Span},
};

/// Gathers a binary's rules. Where sources overlap, the first of these wins: rules from
/// [`Self::add`], `.eh_frame`, `.debug_frame`, well-known stubs, and what the machine code shows.
pub struct TableBuilder<'data> {
    binary: Option<Binary<'data>>,
    added: Vec<Span>,
}

impl<'data> TableBuilder<'data> {
    /// Starts on `file`. Damaged parts, and code for other processors, get no rules.
    pub fn for_binary(file: &object::File<'data>) -> Self {
        Self { binary: Binary::read(file), added: Vec::new() }
    }

    /// Adds a rule from a source that only the caller can read.
    pub fn add(&mut self, range: Range<LinkAddress>, rule: Rule) {
        self.added.push(Span { start: range.start.0, end: range.end.0, rule });
    }

    /// Marks `range` as the trampoline to which signal handlers return.
    pub fn add_signal_return(&mut self, range: Range<LinkAddress>) {
        let span = |word| stubs::signal_return(range.start.0..range.end.0, word);
        self.added.extend(self.word_size().map(span));
    }

    /// `None` for code that rules cannot describe.
    pub fn word_size(&self) -> Option<WordSize> {
        self.binary.as_ref().map(|binary| binary.word)
    }

    /// The bytes of the [`crate::Table`].
    pub fn finish(self) -> Vec<u8> {
        let mut spans = Spans::default();
        spans.fill(self.added);
        if let Some(binary) = &self.binary {
            let described = cfi::compile(binary);
            spans.fill(stubs::coroutine_roots(binary, &described.function_starts));
            spans.fill(stubs::realigned_epilogues(binary, &described));
            spans.fill(described.eh_frame);
            spans.fill(described.debug_frame);
            spans.fill(stubs::recognize(binary, &spans));
            spans.fill(infer::rules(binary, &spans));
        }
        table::serialize(spans.as_slice())
    }
}
