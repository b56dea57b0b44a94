//! What x86 needs beyond its tables.

mod infer;
pub(super) mod instruction;
pub(super) mod operation;
pub(super) mod stubs;
mod v8;

use std::ops::Range;

use super::{
    binary::Binary,
    cfi::Described,
    jumps,
    spans::{Spans, span},
};
use crate::Action;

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
    spans.fill(v8::rules(binary, spans));
    spans.fill(jumps::in_undescribed_code(binary, spans));
    spans.fill(infer::rules(binary, spans));
}
