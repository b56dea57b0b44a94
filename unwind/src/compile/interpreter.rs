//! Marks the call by which V8's interpreter runs a function's bytecode.

use super::{binary::Binary, spans::Spans};
use crate::{Rule, table::Span, v8::is_dispatch};

/// Each covers the last byte of a call. So it holds for a caller, and never for a leaf, whose frame
/// may be incomplete. `described` is what the tables cover, which leaves V8's builtins out.
pub(super) fn rules(binary: &Binary, described: &Spans) -> Vec<Span> {
    let rule = Rule::by_frame_pointer(binary.machine).interpreted();
    let ends_call = |(end, bytes): (u64, &[u8; 8])| {
        is_dispatch(binary.machine, u64::from_le_bytes(*bytes)).then(|| Span {
            start: end - 1,
            end,
            rule,
        })
    };
    let gaps = binary.has_v8.then(|| binary.undescribed(described)).into_iter().flatten();
    gaps.flat_map(|gap| (gap.address + 8..).zip(gap.bytes.array_windows()))
        .filter_map(ends_call)
        .collect()
}
