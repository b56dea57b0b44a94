//! Names frames by their ids. V8 runs meanwhile, so each fingerprint is compared after the rest is read.

mod classes;
mod code;
mod deoptimization;
mod function;
mod heap;
mod positions;
mod script;
mod source_map;
mod wasm;

use zerocopy::{FromZeros, IntoBytes};

use self::{
    code::{Code, Kind},
    function::SharedFunction,
    heap::Heap,
    positions::SourcePosition,
    script::Scripts,
};
use super::{
    id::{self, COMPILED, INTERPRETED, KIND_BITS, OTHER, TRANSITION, WASM},
    layout::Identity,
    versions::Version,
};
use crate::{
    hash::mix,
    memory::{Cached, Memory},
    runtime::{FileOpener, Function, Location, Symbolizer},
    step::FrameId,
};

const REGULAR_EXPRESSION: &str = "(regular expression)";

/// What one binary's V8 is like.
pub(super) struct Build {
    pub version: &'static Version,
    pub types: Types,
    /// Empty if they are not known. Baseline code then has no lines.
    pub bytecode_sizes: Vec<u8>,
}

/// The numbers of the types of objects, which depend on build options.
pub(super) struct Types {
    pub bytecode: u64,
    pub code: u64,
    pub function: u64,
    pub scope: u64,
    pub script: u64,
}

/// A function in a frame, which may be inlined.
#[derive(PartialEq, Eq)]
struct Scope {
    function: u64,
    position: Option<SourcePosition>,
}

impl Scope {
    /// It stands for inlined functions that V8 has no record of.
    const UNKNOWN: Self = Self { function: 0, position: None };
}

pub(super) struct V8Symbolizer {
    build: Build,
    scripts: Scripts,
}

impl V8Symbolizer {
    pub(super) fn new(build: Build, open_file: FileOpener) -> Self {
        Self { build, scripts: Scripts::new(open_file) }
    }

    fn identity(&self, memory: &dyn Memory, function: u64) -> Option<u64> {
        let read = |address, buffer: &mut [u8]| memory.read(address, buffer).is_some();
        Identity::new_zeroed().read(function, &self.build.version.layout(), read)
    }

    fn describe(&self, heap: Heap, scope: &Scope) -> Option<(Function, u32)> {
        if *scope == Scope::UNKNOWN {
            return Some((Function::default(), 0));
        }
        let function = SharedFunction::read(heap, scope.function)?;
        let offset = scope.position.map(|position| position.offset().unwrap_or(function.start));
        Some(self.scripts.get(heap, function.script)?.describe(&function, offset))
    }

    fn interpreted(&self, heap: Heap, memory: &dyn Memory, frame: FrameId) -> Option<Location> {
        let function = id::object(frame);
        let array = function::bytecode(heap, function)?;
        let is_same = || {
            let hash = mix(self.identity(memory, function)?, array);
            (id::fingerprint(hash) == frame.fingerprint).then_some(())
        };
        is_same()?;
        // V8 counts from the tagged pointer.
        let first = self.build.version.bytecode_start.cast_signed() - 1;
        let found = code::in_bytecode(heap, array, i64::from(frame.position) - first);
        let (position, offsets) = found.unzip();
        let frames = vec![self.describe(heap, &Scope { function, position })?];
        is_same()?;
        let to_position = |offset: i64| u32::try_from(offset.saturating_add(first).max(0));
        let positions = offsets.map_or(0..u32::MAX, |offsets| {
            to_position(offsets.start).unwrap_or(0)..to_position(offsets.end).unwrap_or(u32::MAX)
        });
        Some(Location { positions, frames, hides_callers: false })
    }

    fn generated(&self, heap: Heap, memory: &dyn Memory, frame: FrameId) -> Option<Location> {
        let (kind, object, address) =
            (frame.object & KIND_BITS, id::object(frame), id::address(frame));
        let is_same = || {
            let mut code = [0_u64; 2];
            memory.read(address.checked_sub(16)?, code.as_mut_bytes())?;
            let mut hash = id::hash_code(code);
            if kind == COMPILED {
                hash = mix(self.identity(memory, object)?, hash);
            }
            (id::fingerprint(hash) == frame.fingerprint).then_some(())
        };
        is_same()?;
        let frames = if kind == WASM {
            vec![(wasm::function(heap, &self.scripts, object, address)?, 0)]
        } else {
            let code = Code::find(heap, address)?;
            match (kind, code.kind) {
                (_, Kind::RegExp) => {
                    vec![(Function { name: REGULAR_EXPRESSION.into(), ..Function::default() }, 0)]
                }
                (OTHER, Kind::Stub) => Vec::new(),
                (OTHER, _) => return None,
                _ => {
                    let scopes = code.scopes(heap, object)?;
                    scopes.iter().map(|scope| self.describe(heap, scope)).collect::<Option<_>>()?
                }
            }
        };
        is_same()?;
        let positions = frame.position..frame.position.saturating_add(1);
        Some(Location { positions, frames, hides_callers: false })
    }
}

impl Symbolizer for V8Symbolizer {
    fn symbolize(&self, memory: &dyn Memory, frame: FrameId) -> Option<Location> {
        let heap = Heap { memory: &Cached::new(memory), build: &self.build };
        match frame.object & KIND_BITS {
            INTERPRETED => self.interpreted(heap, memory, frame),
            COMPILED | WASM | OTHER => self.generated(heap, memory, frame),
            TRANSITION => {
                Some(Location { positions: 0..1, frames: Vec::new(), hides_callers: false })
            }
            _ => None,
        }
    }

    fn cached_bytes(&self) -> usize {
        self.scripts.bytes()
    }

    fn clear_cache(&self) {
        self.scripts.clear();
    }
}
