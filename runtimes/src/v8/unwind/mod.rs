//! One step through V8's frames, all of which keep a frame pointer.
//!
//! Below it, a function's frame holds its context and its closure. Any other has a marker, which is
//! even, in the context's place. A leaf may be building or removing its frame, which the machines'
//! modules tell.

mod arm64;
mod x86;

use core::ops::Range;

use profd_unwind::{CodeAddress, Cursor, Machine, Register, RuntimeAddress};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{
    id::{self, COMPILED, INTERPRETED, OTHER, TRANSITION, WASM},
    layout::{Identity, Layout, field, is_pointer},
};
use crate::{
    hash::mix,
    step::{FrameId, SampledMemory, Step},
};

/// How far below the frame pointer these are. WebAssembly has its instance in the closure's place.
const CONTEXT_SLOT: u64 = 8;
const CLOSURE_SLOT: u64 = 16;
const BYTECODE_SLOT: u64 = 32;
const POSITION_SLOT: u64 = 40;
/// Positions count from before the bytecode's header, and no function has this much of it.
const POSITIONS: Range<u64> = 53..1 << 24;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct State {
    code: Code,
    function: u64,
    identity: Identity,
    /// What [`Identity::read`] has given for `function`.
    hash: u64,
    shape: Shape,
}

/// The code around a frame's instruction.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Code {
    before: [u64; 3],
    after: [u64; 6],
}

/// Where a frame's parts are.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Shape {
    /// Its caller's registers.
    pc: u64,
    sp: u64,
    fp: u64,
    /// The frame pointer that its slots count from, or 0 if they are not filled.
    slots: u64,
    /// Then the closure, if that is known.
    closure: u64,
}

struct Frame<'a, Memory> {
    layout: &'a Layout,
    state: &'a mut State,
    cursor: &'a Cursor,
    memory: &'a mut Memory,
}

/// `depth` is 0 for the leaf.
#[inline]
pub(crate) fn step(
    layout: &Layout,
    state: &mut State,
    id: &mut FrameId,
    cursor: &mut Cursor,
    depth: usize,
    memory: &mut impl SampledMemory,
) -> Step {
    let mut frame = Frame { layout, state, cursor, memory };
    if !frame.find_shape() {
        return Step::Unsure;
    }
    frame.identify(id, depth);
    let Shape { pc, sp, fp, .. } = state.shape;
    // Only a leaf may leave the stack pointer where it is.
    if pc == 0 || sp < cursor.stack_pointer().wrapping_add(u64::from(depth != 0)) {
        return Step::End;
    }
    let pc = RuntimeAddress(cursor.without_signature(pc));
    cursor.reset(CodeAddress::Return(pc), cursor.machine());
    cursor.set(Register::SP, sp);
    cursor.set(Register::BP, fp);
    // Compiled code may have left its caller's bytecode in the register, but not the position in it.
    cursor.set(bytecode_registers(cursor).0, 0);
    Step::Caller
}

/// Those in which the interpreter keeps the bytecode, and the position in it.
#[inline]
fn bytecode_registers(cursor: &Cursor) -> (Register, Register) {
    if cursor.machine() == Machine::Arm64 {
        arm64::BYTECODE_REGISTERS
    } else {
        x86::BYTECODE_REGISTERS
    }
}

impl<Memory: SampledMemory> Frame<'_, Memory> {
    #[inline]
    fn is_leaf(&self) -> bool {
        matches!(self.cursor.pc(), CodeAddress::Interrupted(_))
    }

    #[inline]
    fn is_arm(&self) -> bool {
        self.cursor.machine() == Machine::Arm64
    }

    #[inline]
    fn instruction(&self) -> u64 {
        self.cursor.pc().instruction().0
    }

    /// Fails if the code cannot be read.
    #[inline(never)]
    fn find_shape(&mut self) -> bool {
        let (start, is_leaf) = (self.instruction().wrapping_sub(24), self.is_leaf());
        let code = self.state.code.as_mut_bytes();
        if !self.memory.read(start, if is_leaf { code } else { &mut code[..32] }) {
            return false;
        }
        let fp = self.cursor.get(Register::BP).unwrap_or(0);
        let are_filled = self.cursor.stack_pointer().wrapping_add(CLOSURE_SLOT) <= fp;
        self.state.shape = Shape {
            pc: self.memory.stack(fp.wrapping_add(8)),
            sp: fp.wrapping_add(16),
            fp: self.memory.stack(fp),
            slots: if are_filled { fp } else { 0 },
            closure: 0,
        };
        if self.is_arm() {
            self.amend_shape_arm64();
        } else {
            self.amend_shape_x86();
        }
        true
    }

    /// Of a frame that has not been built, or has been removed.
    #[inline]
    fn return_to(&mut self, pc: u64, sp: u64) {
        let fp = self.cursor.value(Register::BP);
        self.state.shape = Shape { pc, sp, fp, slots: 0, closure: 0 };
    }

    #[inline]
    fn slot(&mut self, offset: u64) -> u64 {
        self.memory.stack(self.state.shape.slots.wrapping_sub(offset))
    }

    #[inline(never)]
    fn identify(&mut self, id: &mut FrameId, depth: usize) {
        let (address, layout) = (self.instruction(), self.layout);
        let [_, code @ ..] = self.state.code.before;
        let code = id::hash_code(code);
        let mut marker = 1;
        if self.state.shape.slots != 0 {
            (marker, self.state.shape.closure) = (self.slot(CONTEXT_SLOT), self.slot(CLOSURE_SLOT));
        }
        let (closure, is_typed) = (self.state.shape.closure, marker & 1 == 0);
        *id = if marker == layout.wasm_marker {
            id::at_address(WASM, closure, address, code)
        } else if is_typed && marker != 0 && !self.is_wrapper(marker) {
            id::at_address(OTHER, 0, address, code)
        } else if is_typed || self.state.shape.slots == 0 && closure == 0 {
            FrameId { object: TRANSITION, ..FrameId::UNKNOWN }
        } else if !self.find_function() {
            id::at_address(OTHER, 0, address, code)
        } else if self.is_interpreted() {
            let bytecode = self.slot(BYTECODE_SLOT);
            let position = self.bytecode_position(bytecode, depth);
            let hash = mix(self.state.hash, bytecode);
            id::at_address(INTERPRETED, self.state.function, position, hash)
        } else {
            id::at_address(COMPILED, self.state.function, address, mix(self.state.hash, code))
        };
    }

    #[inline]
    fn is_wrapper(&self, marker: u64) -> bool {
        let [first, second] = self.layout.wrapper_markers;
        marker == first || marker == second
    }

    /// No type is checked. While the collector moves an object, the old copy lacks only its type.
    #[inline]
    fn find_function(&mut self) -> bool {
        let Self { layout, state, memory, .. } = self;
        let slot = field(state.shape.closure, layout.closure_function);
        let is_found = is_pointer(state.shape.closure)
            && memory.read(slot, state.function.as_mut_bytes())
            && is_pointer(state.function);
        let read = |address, buffer: &mut [u8]| memory.read(address, buffer);
        let hash = is_found.then(|| state.identity.read(state.function, layout, read)).flatten();
        state.hash = hash.unwrap_or(0);
        hash.is_some()
    }

    /// By the code, since V8 may run a copy of its interpreter from anywhere.
    #[inline]
    fn is_interpreted(&self) -> bool {
        let Code { before, after } = &self.state.code;
        let last_bytes = before[2] >> 8 | after[0] << 56;
        !self.is_leaf() && profd_unwind::v8::is_dispatch(self.cursor.machine(), last_bytes)
    }

    /// The interpreter saves it only before a call. Until then, the leaf has it in a register.
    #[inline]
    fn bytecode_position(&mut self, bytecode: u64, depth: usize) -> u64 {
        let (array, position) = bytecode_registers(self.cursor);
        let running = self.cursor.value(position);
        if depth == 1 && self.cursor.value(array) == bytecode && POSITIONS.contains(&running) {
            running
        } else {
            self.slot(POSITION_SLOT) >> 32
        }
    }
}
