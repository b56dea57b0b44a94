//! What x86 needs beyond its tables.

mod infer;
pub(super) mod instruction;
pub(super) mod operation;
pub(super) mod stubs;
mod v8;

use std::ops::Range;

use iced_x86::Mnemonic;

use self::instruction::{instructions, is_padding};
use super::{
    binary::{Binary, Region},
    cfi::Described,
    interpreter, jumps,
    spans::{Spans, span},
};
use crate::{Action, table::Span};

/// Fills `spans` from each source in turn. The tables do not count for the `traced` functions.
pub(super) fn fill(
    spans: &mut Spans,
    binary: &Binary,
    described: Described,
    traced: &[Range<u64>],
) {
    if !traced.is_empty() {
        spans.fill(infer::functions(binary, traced));
        spans.fill(traced.iter().map(|code| span(code.clone(), Action::Missing)).collect());
    }
    spans.fill(stubs::coroutine_roots(binary, &described.functions));
    spans.fill(jumps::in_described_code(binary, &described));
    spans.fill(stubs::realigned_epilogues(binary, &described));
    spans.fill(described.eh_frame);
    spans.fill(described.debug_frame);
    spans.fill(stubs::recognize(binary, spans));
    let builtins = v8::rules(binary, spans);
    spans.fill(interpreter::rules(binary, spans));
    spans.fill(builtins);
    spans.fill(jumps::in_undescribed_code(binary, spans));
    spans.fill(infer::rules(binary, spans));
    spans.fill(padding(binary, spans));
}

/// Assembly can fall through the no-ops between two functions, as glibc's `__memcpy_chk` does. They
/// change nothing, so they have the rule of what follows.
fn padding(binary: &Binary, known: &Spans) -> Vec<Span> {
    let with_next_rule = |gap: Region| {
        let Range { start, end } = gap.range();
        let rule = known.rule_at(end)?;
        let mut code = instructions(gap, binary.word());
        code.all(|it| is_padding(&it) && it.mnemonic() != Mnemonic::Int3).then_some(Span {
            start,
            end,
            rule,
        })
    };
    binary.undescribed(known).filter_map(with_next_rule).collect()
}
