//! What arm64 needs beyond its tables.

pub(super) mod augmentation;
mod frame;
pub(crate) mod instruction;
pub(super) mod operation;
mod stubs;
mod trace;
mod v8;

use std::ops::Range;

use super::{
    binary::Binary,
    cfi::Described,
    interpreter, jumps,
    spans::{Spans, span},
};
use crate::{Action, Rule};

/// Fills `spans` from each source in turn. The tables do not count for the `traced` functions.
pub(super) fn fill(
    spans: &mut Spans,
    binary: &Binary,
    described: Described,
    traced: &[Range<u64>],
) {
    spans.fill(trace::functions(binary, traced));
    spans.fill(traced.iter().map(|code| span(code.clone(), Action::Missing)).collect());
    spans.fill(stubs::system_calls(binary));
    spans.fill(stubs::coroutine_roots(binary, &described.eh_frame));
    spans.fill(jumps::in_described_code(binary, &described));
    spans.fill(stubs::resolvers(binary, &described.eh_frame));
    let entry = stubs::described_entry(binary, &described.eh_frame);
    let is_entry_described = entry.is_some();
    spans.fill(entry.unwrap_or_default());
    spans.fill(described.eh_frame);
    spans.fill(described.debug_frame);
    spans.fill(binary.linkage_tables.iter().copied().flat_map(stubs::linkage_table).collect());
    if !is_entry_described {
        spans.fill(Vec::from_iter(stubs::entry_point(binary)));
    }
    spans.fill(binary.undescribed(spans).flat_map(stubs::fiber_roots).collect());
    spans.fill(stubs::thread_roots(binary));
    let mut traced = trace::undescribed(binary, spans);
    traced.retain(|span| !binary.has_v8 || span.rule != Rule::MISSING);
    let builtins = binary.has_v8.then(|| binary.undescribed(spans).flat_map(v8::starts).collect());
    spans.fill(interpreter::rules(binary, spans));
    spans.fill(traced);
    if let Some(starts) = builtins {
        spans.fill(v8::rules(binary, spans, starts));
    }
}
