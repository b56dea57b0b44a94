//! Names WebAssembly's functions, whose code is described by C++ objects outside the heap.
//!
//! The layout of a `NativeModule` depends on the C++ library, so each of its words is tried.

use std::collections::HashMap;

use super::{
    heap::Heap,
    positions::take_number,
    script::{Script, Scripts},
};
use crate::runtime::Function;

const SCRIPT_MODULE: u64 = 80;
const MODULE_WORDS: u64 = 64;
/// Of libstdc++'s `std::map`.
const NODE_LEFT: u64 = 16;
const NODE_RIGHT: u64 = 24;
const NODE_KEY: u64 = 32;
const NODE_VALUE: u64 = 40;
const MAX_TREE_DEPTH: usize = 48;
const MAX_NEW_FUNCTIONS: u64 = 1 << 16;
const CODE_MODULE: u64 = 0;
const CODE_START: u64 = 8;

const MAGIC: u64 = u64::from_le_bytes(*b"\0asm\x01\0\0\0");
const MAX_SECTIONS: usize = 256;
const MAX_NAMES_BYTES: u64 = 16 << 20;
const MAX_NAMES: u64 = 1 << 17;
const MAX_NAME_BYTES: usize = 1024;
const CUSTOM_SECTION: u64 = 0;
const FUNCTION_NAMES: u64 = 1;

pub(super) fn function(
    heap: Heap,
    scripts: &Scripts,
    instance: u64,
    address: u64,
) -> Option<Function> {
    let (offsets, memory) = (&heap.build.version.wasm, heap.memory);
    let script =
        offsets.script.iter().try_fold(instance, |object, &at| heap.pointer(object, at))?;
    heap.is(script, heap.build.types.script).then_some(())?;
    // A wrapper in the heap, its destructor, and a `shared_ptr`.
    let destructor = heap.word(heap.pointer(script, SCRIPT_MODULE)?, 8)?;
    let module = memory.word(memory.word(destructor, 24)?, 0)?;

    let code = find_code(heap, module, address)?;
    let index = memory.number(code.checked_add(offsets.code_index)?, 4)?;
    let index = u32::try_from(index).ok().filter(|&index| index != u32::MAX)?;
    let script = scripts.get_or_read(heap, script, || {
        let mut script = Script::without_source(heap, script)?;
        script.function_names =
            words(heap, module).find_map(|it| names(heap, it)).unwrap_or_default();
        Some(script)
    })?;
    let name = script.function_names.get(&index).cloned();
    let name = name.unwrap_or_else(|| format!("wasm-function[{index}]"));
    Some(Function { name, file: script.file.clone(), first_line: 0 })
}

fn words(heap: Heap, module: u64) -> impl Iterator<Item = u64> {
    (0..MODULE_WORDS).map_while(move |index| heap.memory.word(module, 8 * index))
}

/// A module keeps its code in a tree by address, and the newest in a vector until it needs the tree.
fn find_code(heap: Heap, module: u64, address: u64) -> Option<u64> {
    let memory = heap.memory;
    let holds_address = |&code: &u64| {
        let size = memory.number(code.wrapping_add(heap.build.version.wasm.code_size), 4);
        let offset = memory.word(code, CODE_START).and_then(|start| address.checked_sub(start));
        offset.zip(size).is_some_and(|(offset, size)| offset < size)
    };
    let is_own = |&code: &u64| memory.word(code, CODE_MODULE) == Some(module);
    let in_tree = |mut node: u64| {
        let mut last_before = None;
        for _ in 0..MAX_TREE_DEPTH {
            let Some(code) = memory.word(node, NODE_VALUE).filter(is_own) else { break };
            let is_before = memory.word(node, NODE_KEY)? <= address;
            last_before = is_before.then_some(code).or(last_before);
            node = memory.word(node, if is_before { NODE_RIGHT } else { NODE_LEFT })?;
        }
        last_before.filter(holds_address)
    };
    let in_vector = |(start, end): (u64, u64)| {
        let length = Some(end.checked_sub(start)? / 8).filter(|&it| it <= MAX_NEW_FUNCTIONS)?;
        (0..length)
            .map_while(|index| memory.word(start, 8 * index).filter(is_own))
            .find(holds_address)
    };
    let all = || words(heap, module);
    all().find_map(in_tree).or_else(|| all().zip(all().skip(1)).find_map(in_vector))
}

/// `None` unless `vector` points to the address and length of a module's bytes, with a name section.
fn names(heap: Heap, vector: u64) -> Option<HashMap<u32, String>> {
    let memory = heap.memory;
    let start = memory.word(vector, 0).filter(|&start| memory.word(start, 0) == Some(MAGIC))?;
    let (mut next, end) = (start + 8, start.checked_add(memory.word(vector, 8)?)?);
    for _ in 0..MAX_SECTIONS {
        let header = memory.bytes(next, end.checked_sub(next)?.min(16).try_into().ok()?)?;
        let mut rest = &header[..];
        let (id, size) = (take_number(&mut rest)?, take_number(&mut rest)?);
        let contents = next + (header.len() - rest.len()) as u64;
        if id == CUSTOM_SECTION && rest.starts_with(b"\x04name") && size <= MAX_NAMES_BYTES {
            return parse_names(memory.bytes(contents, size.try_into().ok()?)?.get(5..)?);
        }
        next = contents.checked_add(size)?;
    }
    None
}

fn parse_names(mut section: &[u8]) -> Option<HashMap<u32, String>> {
    fn take_entry<'a>(bytes: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
        let (number, length) = (take_number(bytes)?, take_number(bytes)?);
        Some((number, bytes.split_off(..usize::try_from(length).ok()?)?))
    }
    let mut subsections = std::iter::from_fn(|| take_entry(&mut section));
    let (_, mut names) = subsections.find(|&(id, _)| id == FUNCTION_NAMES)?;
    (0..take_number(&mut names)?.min(MAX_NAMES))
        .map(|_| {
            let (index, name) = take_entry(&mut names)?;
            let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]);
            Some((index.try_into().ok()?, name.into()))
        })
        .collect()
}
