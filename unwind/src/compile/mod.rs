//! Compiles a binary into unwind rules.

mod binary;
mod cfi;
mod expression;
mod infer;
mod spans;
mod stubs;

use std::ops::Range;

use self::{binary::Binary, spans::Spans};
use crate::{
    LinkAddress, Rule,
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

    /// The bytes of the [`crate::Table`].
    pub fn finish(self) -> Vec<u8> {
        let mut spans = Spans::default();
        spans.fill(self.added);
        if let Some(binary) = &self.binary {
            let described = cfi::compile(binary);
            spans.fill(stubs::coroutine_roots(binary, &described.function_starts));
            spans.fill(described.eh_frame);
            spans.fill(described.debug_frame);
            spans.fill(stubs::recognize(binary, &spans));
            spans.fill(infer::rules(binary, &spans));
        }
        table::serialize(spans.as_slice())
    }
}
