//! Finds out from a running JVM's tables how to unwind and symbolize its frames.

use std::ops::RangeInclusive;

use profd_unwind::Machine;
use zerocopy::{FromZeros, transmute};

use super::{
    FIELDS_SYMBOL, STUBS_SYMBOL, TYPES_SYMBOL,
    layout::{BlobLayout, Heap, Layout, MAX_HEAPS, MethodLayout, Span},
    symbolize::HotSpotSymbolizer,
    tables::{Missing, Result, Tables},
};
use crate::{
    memory::{Cached, Memory},
    runtime::{Attachment, Claim, Library, Refusal},
    step::{HOTSPOT, Unwinder},
};

/// The tables give neither the slots of an interpreted frame nor the encoding of debug information.
const VERSIONS: RangeInclusive<u64> = 8..=25;
/// HotSpot refuses a larger one.
const MAX_CODE_CACHE_BYTES: u64 = 1 << 31;

pub(super) fn attach(
    memory: &dyn Memory,
    library: &Library,
) -> std::result::Result<Attachment, Refusal> {
    let refuse = |keeps_frame_pointers, reason: &str| Refusal::Unsupported {
        reason: format!("its methods read [jit]: {reason}"),
        keeps_frame_pointers,
    };
    if !matches!(library.machine, Machine::X86_64 | Machine::Arm64) {
        return Err(refuse(false, "it is a 32-bit JVM; use a 64-bit one"));
    }
    let memory = Cached::new(memory);
    let symbols = library.symbol(FIELDS_SYMBOL).zip(library.symbol(TYPES_SYMBOL));
    let tables = symbols.and_then(|(fields, types)| Tables::read(&memory, fields, types));
    let tables = tables.ok_or(Refusal::NotReady)?;
    // The tables are filled in as the library is loaded, and the first thread generates the
    // interpreter before it starts another.
    if !tables.value(0, "Threads::_number_of_threads").is_ok_and(|threads| threads >= 2) {
        return Err(Refusal::NotReady);
    }
    let keeps_frame_pointers = tables.flag("PreserveFramePointer") == Some(true);
    let lacks = |Missing(name)| {
        let reason =
            format!("its tables for debuggers have no usable {name}; use JDK 8, 11, 17, 21 or 25");
        refuse(keeps_frame_pointers, &reason)
    };
    let version = version(&tables).map_err(lacks)?;
    if !VERSIONS.contains(&version) {
        let reason = format!("JDK {version} is not supported; use JDK 8 to 25, or a newer profd");
        return Err(refuse(keeps_frame_pointers, &reason));
    }
    let layout = layout(&tables, version, library.machine).map_err(lacks)?;
    let collections = collections(&tables).map_err(lacks)?;
    let stubs = library.symbol(STUBS_SYMBOL);
    let symbolizer =
        HotSpotSymbolizer::new(&tables, layout, version, library.machine, stubs).map_err(lacks)?;
    let Span { start, length } = layout.code_cache;
    Ok(Attachment {
        name: format!("HotSpot {version}"),
        claim: Claim::Range(start..start + length),
        unwinder: Unwinder { runtime: HOTSPOT, collections, layout: transmute!(layout) },
        symbolizer: Box::new(symbolizer),
        keeps_frame_pointers,
    })
}

fn version(tables: &Tables) -> Result<u64> {
    let major = tables.value(0, "Abstract_VM_Version::_vm_major_version")?;
    // Up to JDK 8, which has one code heap, the VM had numbers of its own.
    Ok(if tables.has("CodeCache::_heap") { major.saturating_sub(17) } else { major })
}

fn collections(tables: &Tables) -> Result<u64> {
    let heap = tables.value(0, "Universe::_collectedHeap")?;
    Ok(heap.wrapping_add(tables.offset("CollectedHeap::_total_collections")?.into()))
}

fn layout(tables: &Tables, version: u64, machine: Machine) -> Result<Layout> {
    let (mut heaps, mut segment_bits) = ([Heap::new_zeroed(); MAX_HEAPS], 0);
    let (mut start, mut end) = (u64::MAX, 0);
    for (slot, heap) in heaps.iter_mut().zip(code_heaps(tables)?) {
        let space = |name| Ok(heap.wrapping_add(tables.offset(name)?.into()));
        let low = tables.value(space("CodeHeap::_memory")?, "VirtualSpace::_low_boundary")?;
        let high = tables.value(space("CodeHeap::_memory")?, "VirtualSpace::_high_boundary")?;
        *slot = Heap {
            memory: Span { start: low, length: high.saturating_sub(low) },
            segment_map: tables
                .value(space("CodeHeap::_segmap")?, "VirtualSpace::_low_boundary")?,
        };
        segment_bits = tables.value(heap, "CodeHeap::_log2_segment_size")?;
        (start, end) = (start.min(low), end.max(high));
    }
    let length = end.checked_sub(start).filter(|&length| length <= MAX_CODE_CACHE_BYTES);
    let queue = tables.value(0, "AbstractInterpreter::_code")?;
    let references = tables.offset("Symbol::_refcount|Symbol::_hash_and_refcount")?;
    // JDK 9 added the method's class to the frame, and arm64 has one more slot from then on.
    let bytecode_slot = match (version, machine) {
        (8, _) => 7,
        (_, Machine::Arm64) => 9,
        _ => 8,
    };
    Ok(Layout {
        code_cache: Span { start, length: length.ok_or(Missing("code cache".into()))? },
        interpreter: Span {
            start: tables.value(queue, "StubQueue::_stub_buffer")?,
            length: tables.value(queue, "StubQueue::_queue_end")?,
        },
        heaps,
        call_stub_return: tables.value(0, "StubRoutines::_call_stub_return_address")?,
        symbol_mask: !(0xffff << (references % 8 * 8)),
        blob: blob_layout(tables)?,
        method: MethodLayout {
            const_method: tables.offset("Method::_constMethod")?,
            const_method_bytes: tables.size("ConstMethod")?,
            constants: tables.field(0, "ConstMethod::_constants")?,
            code_size: tables.field(0, "ConstMethod::_code_size")?,
            name_index: tables.field(0, "ConstMethod::_name_index")?,
            holder: tables.offset("ConstantPool::_pool_holder")?,
            class_name: tables.offset("Klass::_name")?,
        },
        bytecode_slot: 8 * bytecode_slot,
        segment_bits: (segment_bits & 0x3f) as u16,
    })
}

fn code_heaps(tables: &Tables) -> Result<Vec<u64>> {
    if let Ok(only) = tables.value(0, "CodeCache::_heap") {
        return Ok(vec![only]);
    }
    let array = tables.value(0, "CodeCache::_heaps")?;
    let count = tables.value(array, "GrowableArrayBase::_len|GenericGrowableArray::_len")?;
    let first = tables.value(array, "GrowableArray<int>::_data")?;
    let heaps = (0..count).take(MAX_HEAPS + 1).map(|number| tables.memory.word(first, 8 * number));
    let heaps = heaps.collect::<Option<Vec<_>>>().filter(|heaps| heaps.len() <= MAX_HEAPS);
    heaps.ok_or(Missing("CodeCache::_heaps".into()))
}

fn blob_layout(tables: &Tables) -> Result<BlobLayout> {
    let block_bytes = tables.size("HeapBlock")?;
    let field = |names| tables.field(block_bytes, names);
    Ok(BlobLayout {
        block_bytes,
        nmethod_bytes: tables.size("nmethod")?,
        is_used: tables.field(0, "HeapBlock::Header::_used")?,
        name: field("CodeBlob::_name")?,
        header_size: field("CodeBlob::_header_size")?,
        frame_words: field("CodeBlob::_frame_size")?,
        frame_complete: field("CodeBlob::_frame_complete_offset")?,
        code: field("CodeBlob::_code_begin|CodeBlob::_code_offset")?,
        compile_id: field("nmethod::_compile_id")?,
        stubs: field("nmethod::_stub_offset")?,
        original_pc: field("nmethod::_orig_pc_offset")?,
    })
}
