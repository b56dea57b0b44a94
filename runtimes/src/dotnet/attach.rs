//! Finds out which version a process runs. From .NET 9 on, a *contract* in JSON says so, with some offsets.

use profd_unwind::Machine;
use serde_json::Value;

use super::{
    CONTRACT_SYMBOL, GLOBALS_SYMBOL,
    code_map::{HEAP_START, SECTION_FLAGS, SECTION_HEAP},
    symbolize::{Build, DotnetSymbolizer},
    unwind::HEADER_METHOD,
};
use crate::{
    memory::Memory,
    runtime::{Attachment, Claim, Library, Refusal},
    step::{DOTNET, LAYOUT_WORDS, Unwinder},
};

const MAX_CONTRACT_BYTES: u64 = 1 << 20;
/// What the unwinder takes for granted, and a contract must not contradict.
const FIXED_OFFSETS: [(&str, u64); 4] = [
    ("/types/RangeSection/Flags", SECTION_FLAGS),
    ("/types/RangeSection/HeapList", SECTION_HEAP),
    ("/types/CodeHeapListNode/StartAddress", HEAP_START),
    ("/types/RealCodeHeader/MethodDesc", HEADER_METHOD),
];

pub(super) fn attach(memory: &dyn Memory, library: &Library) -> Result<Attachment, Refusal> {
    let unsupported = || Refusal::Unsupported {
        reason:
            "only a perf map names its functions: use .NET 8 to 10 for x86-64, or start it with \
            DOTNET_PerfMapEnabled=1"
                .into(),
        keeps_frame_pointers: false,
    };
    (library.machine == Machine::X86_64).then_some(()).ok_or_else(unsupported)?;
    let (version, module_name) = match library.symbol(CONTRACT_SYMBOL) {
        Some(descriptor) => {
            let contract = contract(memory, descriptor).ok_or(Refusal::NotReady)?;
            from_contract(&contract).ok_or_else(unsupported)?
        }
        None => (8, 264),
    };
    // The table's first entry is filled as the runtime starts.
    let tree = library.symbol(GLOBALS_SYMBOL).and_then(|table| memory.word(table, 0));
    let tree = tree.filter(|&tree| memory.word(tree, 0) > Some(0)).ok_or(Refusal::NotReady)?;
    match has_sections(memory, tree) {
        Some(true) => {}
        Some(false) => return Err(unsupported()),
        None => return Err(Refusal::NotReady),
    }
    let mut layout = [0; LAYOUT_WORDS];
    layout[0] = tree;
    let build = Build { module_name, version };
    Ok(Attachment {
        name: format!(".NET {version}"),
        claim: Claim::Generated,
        unwinder: Unwinder { runtime: DOTNET, collections: 0, layout },
        symbolizer: Box::new(DotnetSymbolizer::new(build, library.open_assembly.clone())),
        keeps_frame_pointers: false,
    })
}

fn contract(memory: &dyn Memory, descriptor: u64) -> Option<Value> {
    let bytes = (memory.word(descriptor, 8)? >> 32).min(MAX_CONTRACT_BYTES);
    let text = memory.bytes(memory.word(descriptor, 16)?, bytes.try_into().ok()?)?;
    serde_json::Deserializer::from_slice(&text).into_iter().next()?.ok()
}

/// Gives the version, and the offset of a module's name, which precedes its path.
fn from_contract(contract: &Value) -> Option<(u32, u64)> {
    let number = |path| contract.pointer(path).and_then(Value::as_u64);
    let version = match (number("/contracts/ExecutionManager"), number("/contracts/DebugInfo")) {
        (None, None) => 9,
        (Some(2), None) => 10,
        _ => return None,
    };
    let agrees =
        FIXED_OFFSETS.iter().all(|&(path, offset)| number(path).is_none_or(|it| it == offset));
    Some((version, number("/types/Module/Path")?.checked_sub(8)?)).filter(|_| agrees)
}

/// Whether the tree's first leaf is a fragment of a section of code. Before .NET 8 it was a list.
fn has_sections(memory: &dyn Memory, tree: u64) -> Option<bool> {
    let mut node = tree;
    for _ in 0..5 {
        let Some(level) = memory.bytes(node, 256 * 8) else { return Some(false) };
        node =
            level.as_chunks().0.iter().copied().map(u64::from_le_bytes).find(|&it| it != 0)? & !1;
    }
    let start = memory.word(node, 24).and_then(|section| memory.word(section, 0));
    Some(start.is_some() && start == memory.word(node, 8))
}
