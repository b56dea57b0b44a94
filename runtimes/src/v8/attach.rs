//! Finds out from a binary's constants how to unwind and symbolize its frames.

use std::ops::Range;

use profd_unwind::Machine;
use zerocopy::transmute;

use super::{
    BUILTINS_SIZE_SYMBOL, BUILTINS_SYMBOLS, BYTECODE_SIZES_SYMBOL, BYTECODE_TYPE_SYMBOL,
    CODE_TYPE_SYMBOL, FUNCTION_TYPE_SYMBOL, MAJOR_SYMBOL, MINOR_SYMBOL, POINTER_SIZE_SYMBOL,
    SCOPE_TYPE_SYMBOL, SCRIPT_TYPE_SYMBOL,
    symbolize::{Build, Types, V8Symbolizer},
    versions,
};
use crate::{
    memory::Memory,
    runtime::{Attachment, Claim, Library, Refusal, Symbol},
    step::{Unwinder, V8},
};

pub(super) fn attach(_: &dyn Memory, library: &Library) -> Result<Attachment, Refusal> {
    let build = build(library).map_err(|reason| Refusal::Unsupported {
        reason: format!(
            "only a perf map names its functions: {reason}, or start it with --perf-basic-prof"
        ),
        keeps_frame_pointers: true,
    })?;
    let layout = transmute!(build.version.layout());
    Ok(Attachment {
        name: format!("Node.js {}", build.version.node),
        claim: Claim::Generated,
        unwinder: Unwinder { runtime: V8, collections: 0, layout },
        symbolizer: Box::new(V8Symbolizer::new(build, library.open_file.clone())),
        keeps_frame_pointers: true,
    })
}

/// V8 maps them again next to each heap's code. Where it cannot find its file, it copies them.
pub(super) fn builtins(symbols: &[Symbol]) -> Option<Range<u64>> {
    let find = |name| symbols.iter().find(|symbol| symbol.name == name);
    let start = BUILTINS_SYMBOLS.into_iter().find_map(find)?.address;
    let size = u32::from_le_bytes(*find(BUILTINS_SIZE_SYMBOL)?.contents.first_chunk()?);
    Some(start..start.checked_add(size.into())?)
}

fn build(library: &Library) -> Result<Build, String> {
    const ADVICE: &str = "use Node.js 18, 20, 22, or 24 to 26";
    let number = |name| {
        let contents = library.contents(name).and_then(|bytes| bytes.first_chunk());
        contents.map(|bytes| u32::from_le_bytes(*bytes))
    };
    // A zero is not stored in the file.
    let (major, minor) = (number(MAJOR_SYMBOL).unwrap_or(0), number(MINOR_SYMBOL).unwrap_or(0));
    let version = versions::ALL.iter().find(|version| version.v8 == (major, minor));
    let version = version.ok_or(format!("V8 {major}.{minor} is not supported; {ADVICE}"))?;
    let needed = |name| number(name).ok_or(format!("its V8 has no {name}; {ADVICE}"));
    let is_64_bit = matches!(library.machine, Machine::X86_64 | Machine::Arm64);
    if needed(POINTER_SIZE_SYMBOL)? != 8 || !is_64_bit {
        return Err("its V8 has 32-bit pointers; use a 64-bit build without compression".into());
    }
    let types = Types {
        bytecode: needed(BYTECODE_TYPE_SYMBOL)?.into(),
        code: needed(CODE_TYPE_SYMBOL)?.into(),
        function: needed(FUNCTION_TYPE_SYMBOL)?.into(),
        scope: needed(SCOPE_TYPE_SYMBOL)?.into(),
        script: needed(SCRIPT_TYPE_SYMBOL)?.into(),
    };
    let bytecode_sizes = library.contents(BYTECODE_SIZES_SYMBOL).unwrap_or_default().to_vec();
    Ok(Build { version, types, bytecode_sizes })
}
