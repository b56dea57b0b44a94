//! Names a frame of the JIT's code: its header leads to its method's row in an assembly, and to its IL.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    bounds::il_offsets,
    il_address,
    unwind::{HEADER_METHOD, STUB, fingerprint},
};
use crate::{
    memory::{Cached, Memory},
    runtime::{Assembly, AssemblyOpener, Function, Location, Symbolizer},
    step::FrameId,
};

const METHOD_KIND: u64 = 7 << 48;
const DYNAMIC_METHOD: u64 = 7 << 48;
const DYNAMIC_NAME: u64 = 32;
/// Methods lie in chunks, behind a head that has their class and the upper bits of their rows.
const CHUNK_BYTES: u64 = 24;
const CHUNK_ROWS: u64 = 18;
const CLASS_MODULE: u64 = 24;

/// The flags with which debug information begins, for what comes before the map.
const HAS_PATCHPOINTS: u64 = 1;
const HAS_INLINING: u64 = 2;
/// From the number of locals on. A word of 32 bits follows for each.
const PATCHPOINT_BYTES: u64 = 24;
/// Most maps are small, and memory may end soon after one.
const MAP_BYTES: [usize; 3] = [256, 4 << 10, 64 << 10];
const MAX_ASSEMBLIES: usize = 1024;

pub(super) struct Build {
    /// The offset of a module's name, which points into its assembly's file.
    pub module_name: u64,
    pub version: u32,
}

pub(super) struct DotnetSymbolizer {
    build: Build,
    open: AssemblyOpener,
    assemblies: Mutex<HashMap<ModuleName, Option<Arc<dyn Assembly>>>>,
}

/// Its address, and its text.
type ModuleName = (u64, String);

impl Symbolizer for DotnetSymbolizer {
    fn symbolize(&self, memory: &dyn Memory, frame: FrameId) -> Option<Location> {
        let location =
            |positions, frames| Some(Location { positions, frames, hides_callers: false });
        if frame == STUB {
            return location(0..1, Vec::new());
        }
        let memory: &dyn Memory = &Cached::new(memory);
        let header = memory.word(frame.object.checked_sub(8)?, 0)?;
        let method = memory.word(header, HEADER_METHOD)?;
        (fingerprint(header, method) == frame.fingerprint).then_some(())?;
        let flags = memory.word(method, 0)?;
        if flags & METHOD_KIND == DYNAMIC_METHOD {
            // The runtime's own stubs stay. Any other may be freed, and the next gets all its addresses.
            let name = memory.word(method, DYNAMIC_NAME).and_then(|name| memory.c_string(name));
            let name =
                name.filter(|it| it.starts_with("IL_STUB")).unwrap_or("(dynamic method)".into());
            return location(0..u32::MAX, vec![(Function { name, ..Function::default() }, 0)]);
        }
        let chunk = method.checked_sub(CHUNK_BYTES + (flags >> 16 & 0xff) * 8)?;
        let row =
            u32::try_from((memory.word(chunk, CHUNK_ROWS)? & 0xfff) << 12 | flags & 0xfff).ok()?;
        let map = self.il_offsets(memory, header).unwrap_or_default();
        let next = map.partition_point(|&(start, _)| start <= frame.position);
        let (start, offset) = next.checked_sub(1).map_or((0, 0), |last| map[last]);
        let module = memory.word(memory.word(chunk, 0)?, CLASS_MODULE)?;
        let (function, line) =
            self.assembly(memory, module)?.function_at(il_address(row, offset))?;
        let line = if map.is_empty() { 0 } else { line };
        location(start..map.get(next).map_or(u32::MAX, |it| it.0), vec![(function, line)])
    }
}

impl DotnetSymbolizer {
    pub(super) fn new(build: Build, open: AssemblyOpener) -> Self {
        Self { build, open, assemblies: Mutex::default() }
    }

    fn assembly(&self, memory: &dyn Memory, module: u64) -> Option<Arc<dyn Assembly>> {
        let name = memory.word(module, self.build.module_name)?;
        let key = (name, memory.c_string(name)?);
        let mut all = self.assemblies.lock();
        if all.len() >= MAX_ASSEMBLIES {
            all.clear();
        }
        all.entry(key).or_insert_with(|| (self.open)(name)).clone()
    }

    fn il_offsets(&self, memory: &dyn Memory, header: u64) -> Option<Vec<(u32, u32)>> {
        let info = memory.word(header, 0)?;
        let (flags, mut start) = (memory.number(info, 1)?, info.checked_add(1)?);
        if flags & HAS_PATCHPOINTS != 0 {
            let locals = start.checked_add(if self.build.version < 10 { 8 } else { 16 })?;
            start = locals.checked_add(PATCHPOINT_BYTES + 4 * memory.number(locals, 4)?)?;
        }
        if flags & HAS_INLINING != 0 {
            start = start.checked_add(4 + memory.number(start, 4)?)?;
        }
        MAP_BYTES
            .into_iter()
            .find_map(|bytes| il_offsets(&memory.bytes(start, bytes)?, self.build.version >= 10))
    }
}
