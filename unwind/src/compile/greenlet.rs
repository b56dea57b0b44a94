//! Rules for Python's greenlet module, on which gevent and eventlet run.
//!
//! All of a thread's greenlets share its stack. A new one starts below the frames that first switched
//! to it, and other greenlets soon reuse that memory. So no walk may pass a greenlet's entry, although
//! the tables there describe an ordinary function.

use object::{File, Object, ObjectSymbol, SymbolKind};

use super::{
    binary::Binary,
    jumps::end_of_run,
    operation::{Effect, operations},
    spans::span,
};
use crate::{Action, table::Span};

/// Since greenlet 1.0, and before.
const MODULE_EXPORTS: [&[u8]; 2] = [b"PyInit__greenlet", b"PyInit_greenlet"];
/// `greenlet::UserGreenlet::inner_bootstrap`, which runs only in the new greenlet and never returns.
/// greenlet 2 and later export it, so stripping keeps the name.
const ENTRY: &[u8] = b"_ZN8greenlet12UserGreenlet15inner_bootstrap";
/// A binary with more code has other things linked in.
const MAX_MODULE_BYTES: usize = 1 << 20;

pub(super) fn rules(file: &File, binary: &Binary) -> Vec<Span> {
    let is_export = |name| MODULE_EXPORTS.contains(&name);
    if !file.dynamic_symbols().any(|it| it.is_definition() && it.name_bytes().is_ok_and(is_export))
    {
        return Vec::new();
    }
    let mut spans: Vec<_> = (file.symbols().chain(file.dynamic_symbols()))
        .filter(|it| it.is_definition() && it.kind() == SymbolKind::Text && it.size() > 0)
        .filter(|it| it.name_bytes().is_ok_and(|name| name.starts_with(ENTRY)))
        .map(|it| span(it.address()..it.address().saturating_add(it.size()), Action::Root))
        .collect();
    if binary.code.iter().map(|it| it.bytes.len()).sum::<usize>() > MAX_MODULE_BYTES {
        return spans;
    }
    if spans.is_empty() {
        // Any of the module's frames may be the entry.
        return binary.code.iter().map(|it| span(it.range(), Action::Unsupported)).collect();
    }
    // A switch moves the stack pointer first, and only then copies the target's frames back.
    let code = binary.code.iter().flat_map(|&it| operations(it, binary.machine));
    for shift in code.filter(|it| it.effect == Effect::ShiftsStackPointer) {
        let end = end_of_run(binary, shift.code.end);
        spans.extend(end.map(|end| span(shift.code.end..end, Action::Unsupported)));
    }
    spans
}
