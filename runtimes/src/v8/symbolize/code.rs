//! Finds the compiled code at an address, and the functions that run there.
//!
//! A closure's current code may not be the code that a frame runs, as after on-stack replacement.

use super::{
    Scope, deoptimization,
    function::{SharedFunction, baseline_bytecode, bytecode},
    heap::Heap,
    positions::{self, SourcePosition},
};
use crate::v8::{layout::is_pointer, versions::CodeHeader};

/// Instructions start at a multiple of this.
const ALIGNMENT: u64 = 32;
const MAX_CODE_BYTES: u64 = 2 << 20;
const HEADER_CODE: u64 = 8;
const CODE_START: u64 = 40;
const KIND_BITS: u64 = 15;

/// Indexes in the deoptimization data, from that of its literals.
const OUTER_FUNCTION: u64 = 4;
const INLINED_CALLS: u64 = 5;
const EXITS_START: u64 = 6;
/// Each has a bytecode offset, the start of its translation, and an address.
const FIRST_POINT: u64 = 9;
const WRAPPED_FUNCTION: u64 = 8;
const MAX_INLINED_DEPTH: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Baseline,
    Maglev,
    TurboFan,
    RegExp,
    Stub,
}

pub(super) struct Code {
    object: u64,
    pub kind: Kind,
    /// The one that it was found by, and how far that is into it.
    address: u64,
    offset: u64,
}

impl Code {
    /// Searches backwards for a header.
    pub(super) fn find(heap: Heap, address: u64) -> Option<Self> {
        let offsets = &heap.build.version.code;
        let (CodeHeader::Code(size) | CodeHeader::PointerToCode(size)) = offsets.header;
        for steps in 0..MAX_CODE_BYTES / ALIGNMENT {
            let start = (address / ALIGNMENT).checked_sub(steps)? * ALIGNMENT;
            let header = start.checked_sub(size)? + 1;
            if !is_pointer(heap.word(header, 0)?) {
                continue;
            }
            let object = match offsets.header {
                CodeHeader::Code(_) => Some(header),
                CodeHeader::PointerToCode(_) => heap
                    .pointer(header, HEADER_CODE)
                    .filter(|&code| heap.word(code, CODE_START) == Some(start)),
            };
            let Some(object) = object.filter(|&it| heap.is(it, heap.build.types.code)) else {
                continue;
            };
            let kind = match heap.number(object, offsets.flags, 1)? & KIND_BITS {
                kind if kind == offsets.regexp_kind => Kind::RegExp,
                kind if kind == offsets.baseline_kind => Kind::Baseline,
                kind if kind == offsets.baseline_kind + 1 => Kind::Maglev,
                kind if kind == offsets.baseline_kind + 2 => Kind::TurboFan,
                _ => Kind::Stub,
            };
            let offset = address - start;
            return (offset < heap.number(object, offsets.size, 4)?).then_some(Self {
                object,
                kind,
                address,
                offset,
            });
        }
        None
    }

    /// Innermost first. `None` unless this is code of `function`.
    pub(super) fn scopes(&self, heap: Heap, function: u64) -> Option<Vec<Scope>> {
        let table = heap.pointer(self.object, heap.build.version.code.positions);
        let table = table.and_then(|table| heap.byte_array(table)).unwrap_or_default();
        match self.kind {
            Kind::Baseline => Some(vec![self.baseline_scope(heap, function, &table)?]),
            Kind::Maglev | Kind::TurboFan => self.optimized_scopes(heap, function, &table),
            Kind::RegExp | Kind::Stub => None,
        }
    }

    /// Whether the address is the last byte of `call rcx`, or on arm64 of `blr x2`.
    fn is_at_call_of_function(&self, heap: Heap) -> bool {
        let bytes = heap.memory.number(self.address.wrapping_sub(3), 4);
        bytes.is_some_and(|bytes| bytes >> 16 == 0xd1ff || bytes == 0xd63f_0040)
    }

    fn baseline_scope(&self, heap: Heap, function: u64, lengths: &[u8]) -> Option<Scope> {
        let array = baseline_bytecode(heap, self.object)?;
        (bytecode(heap, function)? == array).then_some(())?;
        let bytecode = heap.bytes_from(array, heap.build.version.bytecode_start)?;
        let sizes = &heap.build.bytecode_sizes;
        let offset = positions::bytecode_offset(lengths, &bytecode, sizes, self.offset);
        let position = offset.and_then(|offset| Some(in_bytecode(heap, array, offset)?.0));
        Some(Scope { function, position })
    }

    fn optimized_scopes(&self, heap: Heap, function: u64, table: &[u8]) -> Option<Vec<Scope>> {
        let version = heap.build.version;
        let data = heap.pointer(self.object, version.code.deoptimization)?;
        let element = |index| heap.element(data, version.code.literals + index);
        let (mut position, _) =
            positions::find(table, version.positions, self.offset.cast_signed());
        let Some(outer) = element(OUTER_FUNCTION) else {
            // Code that cannot be deoptimized has no data.
            let position = Some(position).filter(|it| it.inlining().is_none());
            return Some(vec![Scope { function, position }]);
        };
        let outer = heap.pointer(data, outer)?;
        (outer == function || heap.pointer(outer, WRAPPED_FUNCTION) == Some(function))
            .then_some(())?;
        if table.is_empty()
            && let Some(scopes) = self.scopes_at_call(heap, data)
        {
            return Some(scopes).filter(|it| it.last().is_some_and(|it| it.function == function));
        }
        // A frame that is going to be deoptimized returns to one of the exits, which have no positions.
        if heap.integer(data, element(EXITS_START)?).is_some_and(|start| self.offset + 1 >= start) {
            return Some(vec![Scope { function, position: None }]);
        }
        let literals = heap.pointer(data, element(0)?)?;
        let calls = heap.byte_array(heap.pointer(data, element(INLINED_CALLS)?)?)?;
        let mut scopes = Vec::new();
        while let Some(inlining) = position.inlining() {
            (scopes.len() < MAX_INLINED_DEPTH).then_some(())?;
            let [call, callee] = *calls.as_chunks::<8>().0.as_chunks().0.get(inlining)?;
            // A function that is inlined into itself has no literal.
            let function = match u64::from_le_bytes(callee) & 0xffff_ffff {
                0xffff_ffff => function,
                literal => heap.pointer(literals, heap.element(literals, literal)?)?,
            };
            scopes.push(Scope { function, position: Some(position) });
            position = SourcePosition(u64::from_le_bytes(call));
        }
        // Where V8 has lost a position it gives none, or the function's start, at which no call can be.
        let is_call = !scopes.is_empty() || !calls.is_empty() && self.is_at_call_of_function(heap);
        let start = SharedFunction::read(heap, function)?.start;
        if is_call && position.offset().is_none_or(|offset| offset == start && start != 0) {
            scopes.extend([Scope::UNKNOWN, Scope { function, position: None }]);
        } else {
            scopes.push(Scope { function, position: (!table.is_empty()).then_some(position) });
        }
        Some(scopes)
    }

    /// By the deoptimization data, for Maglev's code.
    fn scopes_at_call(&self, heap: Heap, data: u64) -> Option<Vec<Scope>> {
        let offsets = &heap.build.version.code;
        let operands = offsets.operands.filter(|_| self.kind == Kind::Maglev)?;
        let end = self.address - self.offset + heap.number(self.object, offsets.size, 4)?;
        let point = deoptimization::point_of_call(heap.memory, end, self.offset + 1)?;
        let start = heap.element(data, offsets.literals + FIRST_POINT + 3 * point + 1)?;
        let start = heap.integer(data, start)?.try_into().ok()?;
        let translations = heap.byte_array(heap.pointer(data, heap.element(data, 0)?)?)?;
        let literals = heap.pointer(data, heap.element(data, offsets.literals)?)?;
        let scope = |(offset, literal)| {
            let function = heap.pointer(literals, heap.element(literals, literal)?)?;
            let position = in_bytecode(heap, bytecode(heap, function)?, offset).map(|it| it.0);
            Some(Scope { function, position })
        };
        let frames = deoptimization::frames(&translations, start, operands)?;
        frames.into_iter().rev().take(MAX_INLINED_DEPTH).map(scope).collect()
    }
}

/// The position of the bytecode at `offset`, and all offsets that have it. V8 may not have made a table.
pub(super) fn in_bytecode(
    heap: Heap,
    array: u64,
    offset: i64,
) -> Option<(SourcePosition, std::ops::Range<i64>)> {
    let version = heap.build.version;
    let table = heap.byte_array(heap.pointer(array, version.bytecode_positions)?)?;
    (!table.is_empty()).then(|| positions::find(&table, version.positions, offset))
}
