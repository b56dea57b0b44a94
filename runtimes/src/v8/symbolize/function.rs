//! A function's name, its place in its script, and its bytecode.

use super::heap::Heap;
use crate::v8::versions::ScopeForm;

/// Its bytecode, its baseline code, or what is left of it once those are flushed.
const FUNCTION_DATA: u64 = 8;
/// In what takes the place of the bytecode under `--interpreted-frames-native-stack`.
const WRAPPED_BYTECODE: u64 = 8;
/// In what takes the place of the script while a function is debugged, up to Node.js 20.
const DEBUGGED_SCRIPT: u64 = 24;

const SCOPE_FLAGS: u64 = 8;
const SCOPE_VARIABLES: u64 = 24;
const SCOPE_HEADER_END: u64 = 32;
const HAS_NAME: u64 = 3 << 12;
const HAS_INFERRED_NAME: u64 = 1 << 14;

pub(super) struct SharedFunction {
    /// Empty if it has none.
    pub name: String,
    /// What it is assigned to, such as `Cart.total`.
    pub inferred_name: String,
    pub script: u64,
    /// Where its parameters begin, in the script's source.
    pub start: u32,
}

impl SharedFunction {
    /// `None` also if its bytecode has been flushed, since it then has no scope.
    pub(super) fn read(heap: Heap, function: u64) -> Option<Self> {
        let (version, types) = (heap.build.version, &heap.build.types);
        let scope = heap.pointer(function, version.function.name)?;
        (heap.is(function, types.function) && heap.is(scope, types.scope)).then_some(())?;
        let (flags, mut next) = match version.scope {
            ScopeForm::AfterNames => (heap.integer(scope, SCOPE_FLAGS)?, SCOPE_HEADER_END),
            ScopeForm::InHeader => (heap.number(scope, SCOPE_FLAGS, 4)?, SCOPE_HEADER_END + 16),
        };
        // Each variable has its name and its flags. Many have one table for their names.
        let variables = heap.integer(scope, SCOPE_VARIABLES)?;
        let has_table = variables != 0 && !heap.is_string(heap.word(scope, next)?)?;
        next += 8 * (variables + if has_table { 1 } else { variables });
        let mut take = |flag, bytes| {
            if flags & flag == 0 {
                return Some(String::new());
            }
            next += bytes;
            heap.name(scope, next - bytes)
        };
        let name = take(HAS_NAME, 16)?;
        let inferred_name = take(HAS_INFERRED_NAME, 8)?;
        let start = if version.scope == ScopeForm::InHeader { SCOPE_HEADER_END } else { next };
        let start = heap.integer(scope, start).unwrap_or(0).try_into().ok()?;

        let mut script = heap.pointer(function, version.function.script)?;
        if !heap.is(script, types.script) {
            script = heap.pointer(script, DEBUGGED_SCRIPT)?;
        }
        heap.is(script, types.script).then_some(Self { name, inferred_name, script, start })
    }
}

pub(super) fn bytecode(heap: Heap, function: u64) -> Option<u64> {
    let data = heap.pointer(function, FUNCTION_DATA)?;
    if heap.is(data, heap.build.types.code) {
        baseline_bytecode(heap, data)
    } else {
        unwrap_bytecode(heap, data)
    }
}

/// What baseline code was compiled from.
pub(super) fn baseline_bytecode(heap: Heap, code: u64) -> Option<u64> {
    unwrap_bytecode(heap, heap.pointer(code, heap.build.version.code.deoptimization)?)
}

fn unwrap_bytecode(heap: Heap, data: u64) -> Option<u64> {
    let is_bytecode = |&object: &u64| heap.is(object, heap.build.types.bytecode);
    Some(data)
        .filter(is_bytecode)
        .or_else(|| heap.pointer(data, WRAPPED_BYTECODE).filter(is_bytecode))
}
