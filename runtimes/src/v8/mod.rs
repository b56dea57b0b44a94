//! V8, as Node.js 18 to 26 embed it.
//!
//! A function is a *shared function info*, whichever closure runs it. Its *bytecode* is interpreted,
//! or compiled one to one into *baseline* code, or optimized. The interpreter is one of the
//! *builtins*, which are part of the binary and are unwound as native code.

#[cfg(feature = "std")]
mod attach;
mod id;
mod layout;
#[cfg(feature = "std")]
mod symbolize;
#[cfg(all(test, feature = "std"))]
mod tests;
mod unwind;
#[cfg(feature = "std")]
mod versions;

pub(crate) use self::unwind::{State, step};

const MAJOR_SYMBOL: &str = "_ZN2v88internal7Version6major_E";
const MINOR_SYMBOL: &str = "_ZN2v88internal7Version6minor_E";
/// A stripped Node.js 24 lacks it.
const BYTECODE_SIZES_SYMBOL: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";
const POINTER_SIZE_SYMBOL: &str = "v8dbg_TaggedSize";
const BYTECODE_TYPE_SYMBOL: &str = "v8dbg_type_BytecodeArray__BYTECODE_ARRAY_TYPE";
const CODE_TYPE_SYMBOL: &str = "v8dbg_type_Code__CODE_TYPE";
const FUNCTION_TYPE_SYMBOL: &str = "v8dbg_type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE";
const SCOPE_TYPE_SYMBOL: &str = "v8dbg_type_ScopeInfo__SCOPE_INFO_TYPE";
const SCRIPT_TYPE_SYMBOL: &str = "v8dbg_type_Script__SCRIPT_TYPE";
/// Up to Node.js 18 the second is a pointer to the first.
const BUILTINS_SYMBOLS: [&str; 2] =
    ["v8_Default_embedded_blob_code_data_", "v8_Default_embedded_blob_code_"];
const BUILTINS_SIZE_SYMBOL: &str = "v8_Default_embedded_blob_code_size_";
pub(crate) const SYMBOLS: [&str; 12] = [
    BUILTINS_SYMBOLS[0],
    BUILTINS_SYMBOLS[1],
    BUILTINS_SIZE_SYMBOL,
    MAJOR_SYMBOL,
    MINOR_SYMBOL,
    BYTECODE_SIZES_SYMBOL,
    POINTER_SIZE_SYMBOL,
    BYTECODE_TYPE_SYMBOL,
    CODE_TYPE_SYMBOL,
    FUNCTION_TYPE_SYMBOL,
    SCOPE_TYPE_SYMBOL,
    SCRIPT_TYPE_SYMBOL,
];

#[cfg(feature = "std")]
pub(crate) const RUNTIME: crate::Runtime = crate::Runtime {
    kind: profd_profile::FrameKind::V8,
    name: "Node.js",
    marker: MAJOR_SYMBOL,
    is_usual_file: |name| matches!(name, b"node" | b"nodejs") || name.starts_with(b"libnode.so"),
    generated_code: crate::GeneratedCode::KeepsFramePointers,
    has_heap_per_thread: true,
    perf_map: crate::PerfMap::Live,
    copied_code: attach::builtins,
    attach: attach::attach,
};
