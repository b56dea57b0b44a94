//! Compiles a binary into unwind rules.

pub(crate) mod arm64;
mod binary;
mod cfi;
mod expression;
mod greenlet;
mod interpreter;
mod jumps;
mod operation;
mod spans;
#[cfg(test)]
mod tests;
mod x86;

use std::ops::Range;

use self::{binary::Binary, spans::Spans};
use crate::{
    LinkAddress, Machine, Rule,
    table::{self, Span},
};

/// Gathers a binary's rules. Where sources overlap, the first of these wins: rules from
/// [`Self::add`] and [`Self::trace`], corrections of tables that are known to be wrong,
/// `.eh_frame`, `.debug_frame`, well-known stubs, and what the machine code shows.
pub struct TableBuilder<'data> {
    binary: Option<Binary<'data>>,
    added: Vec<Span>,
    traced: Vec<Range<u64>>,
}

impl<'data> TableBuilder<'data> {
    /// Starts on `file`. Damaged parts, and code for other processors, get no rules.
    pub fn for_binary(file: &object::File<'data>) -> Self {
        let binary = Binary::read(file);
        let added = binary.as_ref().map(|it| greenlet::rules(file, it)).unwrap_or_default();
        Self { added, ..Self::new(binary) }
    }

    /// For a binary of which only the caller can read any rules.
    pub fn empty() -> Self {
        Self::new(None)
    }

    fn new(binary: Option<Binary<'data>>) -> Self {
        Self { binary, added: Vec::new(), traced: Vec::new() }
    }

    /// Adds a rule from a source that only the caller can read.
    pub fn add(&mut self, range: Range<LinkAddress>, rule: Rule) {
        self.added.push(Span { start: range.start.0, end: range.end.0, rule });
    }

    /// Has a function's rules come from its machine code, whatever the tables say of it.
    pub fn trace(&mut self, function: Range<LinkAddress>) {
        self.traced.push(function.start.0..function.end.0);
    }

    /// Marks `range` as the trampoline to which signal handlers return on x86.
    pub fn add_signal_return(&mut self, range: Range<LinkAddress>) {
        let span = |word| x86::stubs::signal_return(range.start.0..range.end.0, word);
        self.added.extend(self.machine().map(Machine::word_size).map(span));
    }

    /// `None` for code that rules cannot describe.
    pub fn machine(&self) -> Option<Machine> {
        self.binary.as_ref().map(|binary| binary.machine)
    }

    /// The bytes of the [`crate::Table`].
    pub fn finish(self) -> Vec<u8> {
        let mut spans = Spans::default();
        spans.fill(self.added);
        if let Some(binary) = &self.binary {
            let described = cfi::compile(binary);
            if binary.machine == Machine::Arm64 {
                arm64::fill(&mut spans, binary, described, &self.traced);
            } else {
                x86::fill(&mut spans, binary, described, &self.traced);
            }
        }
        table::serialize(spans.as_slice())
    }
}
