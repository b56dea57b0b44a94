//! What x86 needs beyond its tables.

mod infer;
pub(super) mod instruction;
pub(super) mod stubs;
mod v8;

use super::{binary::Binary, cfi::Described, spans::Spans};

/// Fills `spans` from each source in turn.
pub(super) fn fill(spans: &mut Spans, binary: &Binary, described: Described) {
    spans.fill(stubs::coroutine_roots(binary, &described.function_starts));
    spans.fill(stubs::realigned_epilogues(binary, &described));
    spans.fill(described.eh_frame);
    spans.fill(described.debug_frame);
    spans.fill(stubs::recognize(binary, spans));
    spans.fill(v8::rules(binary, spans));
    spans.fill(infer::rules(binary, spans));
}
