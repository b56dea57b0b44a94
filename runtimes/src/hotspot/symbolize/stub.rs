//! The names of generated code that is no method.

use std::ops::Range;

use crate::{
    hotspot::id::CALLER_IS_INTERPRETED,
    memory::Memory,
    runtime::{Function, Location},
};

const MAX_STUBS: usize = 4096;
/// These replace a compiled frame by interpreted ones, which they fill in only afterwards.
const DEOPTIMIZING: [&str; 2] = ["DeoptimizationBlob", "UncommonTrapBlob"];

pub(super) struct Stubs {
    /// The address of the head of a list of `StubCodeDesc`s. Each has the next, a group and a name.
    list: Option<u64>,
    /// Where its start and its end are.
    range_offset: u64,
}

impl Stubs {
    pub(super) fn new(list: Option<u64>, version: u64) -> Self {
        Self { list, range_offset: if version == 8 { 32 } else { 24 } }
    }

    /// Of a position in the blob that has this name and block.
    pub(super) fn locate(
        &self,
        memory: &dyn Memory,
        block: u64,
        blob: &str,
        position: u32,
    ) -> Location {
        let flag = position & CALLER_IS_INTERPRETED;
        let (range, name) = if blob.starts_with("StubRoutines") && self.list.is_some() {
            let offset = position & (CALLER_IS_INTERPRETED - 1);
            self.routine(memory, block, offset).unwrap_or((offset..offset + 1, blob.into()))
        } else {
            (0..CALLER_IS_INTERPRETED, blob.into())
        };
        Location {
            positions: range.start + flag..range.end + flag,
            frames: vec![(Function { name, ..Function::default() }, 0)],
            hides_callers: flag != 0 && DEOPTIMIZING.contains(&blob),
        }
    }

    /// One blob holds many routines: intrinsics, copy loops, and the way from the VM into Java.
    fn routine(
        &self,
        memory: &dyn Memory,
        block: u64,
        offset: u32,
    ) -> Option<(Range<u32>, String)> {
        let next = |&entry: &u64| memory.word(entry, 0).filter(|&next| next != 0);
        std::iter::successors(self.list, next).skip(1).take(MAX_STUBS).find_map(|entry| {
            let bound = |field| {
                let address = memory.word(entry, self.range_offset + field)?;
                u32::try_from(address.checked_sub(block)?)
                    .ok()
                    .filter(|&it| it < CALLER_IS_INTERPRETED)
            };
            let range = Some(bound(0)?..bound(8)?).filter(|range| range.contains(&offset))?;
            Some((range, memory.c_string(memory.word(entry, 16)?)?))
        })
    }
}
