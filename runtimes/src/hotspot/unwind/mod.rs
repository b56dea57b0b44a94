//! One step through HotSpot's frames.
//!
//! Every complete frame ends as a native one does, with the caller's frame pointer below the return
//! address. A compiled frame has the size that its blob states, and an interpreted one is found by
//! the frame pointer. A leaf may be building or removing its frame, which the machines' modules tell.
//!
//! eBPF allows eight nested calls, so only what is called from several places is kept out of line.

mod arm64;
mod stub;
mod x86;

use profd_unwind::{CodeAddress, Cursor, Machine, Register, RuntimeAddress};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{
    id::{AT_ENTRY, COMPILED, IN_EPILOGUE, INTERPRETED, KIND_BITS, NOWHERE, STUB, TRANSITION},
    layout::{Header, Layout, MethodChain},
};
use crate::step::{FrameId, SampledMemory, Step};

/// A hop spans up to 254 segments, and fewer where free blocks were joined.
const MAX_HOPS: u32 = if cfg!(target_arch = "bpf") { 12 } else { 4096 };
const FREE_SEGMENT: u8 = 0xff;
/// An interpreted method can have 65,535 locals, and as many operands.
const MAX_FRAME_BYTES: u64 = 1 << 20;
/// How far below the frame pointer an interpreted frame keeps these.
const SENDER_SP_SLOT: u64 = 8;
const LAST_SP_SLOT: u64 = 16;
const METHOD_SLOT: u64 = 24;

/// Loops and results are kept here, since the verifier does not follow the contents of maps.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct State {
    /// The frame's own registers.
    pc: u64,
    sp: u64,
    fp: u64,
    caller: Caller,
    block: u64,
    blob: Header,
    method: MethodChain,
    code: Code,
    /// Where a stub was entered.
    entry: u64,
    /// Room for a small read, such as of the code before a return address.
    call: [u8; 16],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Caller {
    pc: u64,
    sp: u64,
    fp: u64,
}

/// The code around a leaf's instruction pointer.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Code {
    before: [u8; 64],
    after: [u64; 2],
}

/// One step in the making. Its methods that give a `bool` say whether they have found the caller.
struct Frame<'a, Memory> {
    layout: &'a Layout,
    state: &'a mut State,
    id: &'a mut FrameId,
    cursor: &'a Cursor,
    memory: &'a mut Memory,
}

#[inline]
pub(crate) fn step(
    layout: &Layout,
    state: &mut State,
    id: &mut FrameId,
    cursor: &mut Cursor,
    memory: &mut impl SampledMemory,
) -> Step {
    let (CodeAddress::Interrupted(pc) | CodeAddress::Return(pc)) = cursor.pc();
    (state.pc, state.sp) = (pc.0, cursor.stack_pointer());
    state.fp = cursor.get(Register::BP).unwrap_or(0);
    let step = Frame { layout, state, id, cursor, memory }.step();
    if step == Step::Caller {
        let Caller { pc, sp, fp } = state.caller;
        cursor.reset(CodeAddress::Return(RuntimeAddress(pc)), cursor.machine());
        cursor.set(Register::SP, sp);
        cursor.set(Register::BP, fp);
    }
    step
}

impl<Memory: SampledMemory> Frame<'_, Memory> {
    #[inline]
    fn step(&mut self) -> Step {
        if self.is_leaf() {
            let code = self.state.code.as_mut_bytes();
            if !self.memory.read(self.state.pc.wrapping_sub(64), code) {
                return Step::Unsure;
            }
        }
        let has_caller = if self.layout.interpreter.contains(self.instruction()) {
            match (self.is_leaf(), self.is_arm()) {
                (false, _) => self.leave_interpreted(0),
                (true, false) => self.leave_interpreted_leaf_x86(),
                (true, true) => self.leave_interpreted_leaf_arm64(),
            }
        } else if !self.find_blob() {
            false
        } else if self.layout.blob.is_nmethod(&self.state.blob) {
            self.leave_compiled()
        } else {
            return self.leave_stub();
        };
        if has_caller { Step::Caller } else { Step::Unsure }
    }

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

    /// Of a leaf, where all are known.
    #[inline]
    fn register(&self, register: Register) -> u64 {
        self.cursor.value(register)
    }

    #[inline]
    fn below_fp(&mut self, bytes: u64) -> u64 {
        self.memory.stack(self.state.fp.wrapping_sub(bytes))
    }

    /// Whether `address` is at most this far up the stack.
    #[inline]
    fn is_above_sp(&self, address: u64, bytes: u64) -> bool {
        address.wrapping_sub(self.state.sp) <= bytes
    }

    /// Proposes a caller, and says whether it can be one.
    #[inline(never)]
    fn return_to(&mut self, pc: u64, sp: u64, fp: u64) -> bool {
        self.state.caller = Caller { pc: self.cursor.without_signature(pc), sp, fp };
        self.layout.code_cache.contains(self.state.caller.pc)
            && self.is_above_sp(sp, MAX_FRAME_BYTES)
    }

    /// Leaves a complete frame that ends below `top`.
    #[inline(never)]
    fn leave_frame_below(&mut self, top: u64) -> bool {
        let (pc, fp) =
            (self.memory.stack(top.wrapping_sub(8)), self.memory.stack(top.wrapping_sub(16)));
        self.return_to(pc, top, fp) && top > self.state.sp
    }

    #[inline]
    fn leave_by_frame_pointer(&mut self) -> bool {
        self.leave_frame_below(self.state.fp.wrapping_add(16))
    }

    #[inline(never)]
    fn leave_by_frame_size(&mut self) -> bool {
        let words = self.state.blob.signed(self.layout.blob.frame_words);
        self.leave_frame_below(self.state.sp.wrapping_add_signed(words << 3))
    }

    /// `running` is the bytecode pointer in a leaf's register, which is newer than the saved one.
    #[inline(never)]
    fn leave_interpreted(&mut self, running: u64) -> bool {
        let method = self.below_fp(METHOD_SLOT);
        if !self.is_above_sp(self.state.fp, MAX_FRAME_BYTES) || !self.identify_method(method) {
            return false;
        }
        let saved = self.below_fp(self.layout.bytecode_slot.into());
        let (chain, offsets) = (&self.state.method, &self.layout.method);
        let start = chain.const_method.wrapping_add(offsets.const_method_bytes.into());
        let size = chain.header.get(offsets.code_size);
        // During a collection, JDK 8 saves the index in place of the pointer.
        let indexes = [running.wrapping_sub(start), saved.wrapping_sub(start), saved];
        self.id.position = match indexes.into_iter().find(|&index| index < size) {
            Some(index) => (index & 0xffff) as u32,
            None if size == 0 => NOWHERE,
            None => {
                *self.id = FrameId::UNKNOWN;
                return false;
            }
        };
        let sender_sp = self.below_fp(SENDER_SP_SLOT);
        self.leave_by_frame_pointer() && self.use_sender_sp(sender_sp)
    }

    /// The interpreter extends its caller's frame by its locals, and notes where that frame ended.
    #[inline]
    fn use_sender_sp(&mut self, sender_sp: u64) -> bool {
        self.state.caller.sp = sender_sp;
        self.is_above_sp(sender_sp, MAX_FRAME_BYTES)
    }

    #[inline(never)]
    fn identify_method(&mut self, method: u64) -> bool {
        let Self { layout, state, memory, .. } = self;
        let is_method = method & KIND_BITS == 0
            && state.method.follow(method, layout, |address, buffer| memory.read(address, buffer));
        if is_method {
            let fingerprint = (state.method.fingerprint & 0xffff_ffff) as u32;
            *self.id = FrameId { object: method | INTERPRETED, fingerprint, position: AT_ENTRY };
        }
        is_method
    }

    #[inline]
    fn identify_transition(&mut self) {
        *self.id = FrameId { object: TRANSITION, ..FrameId::UNKNOWN };
    }

    /// Reads the header of the blob that holds the frame's code, and identifies the frame by it.
    #[inline(never)]
    fn find_blob(&mut self) -> bool {
        let (address, layout) = (self.instruction(), self.layout);
        let Some(heap) = layout.heaps.iter().find(|heap| heap.memory.contains(address)) else {
            return false;
        };
        let Self { state, memory, .. } = self;
        let bits = layout.segment_bits % 64;
        state.block = address.wrapping_sub(heap.memory.start) >> bits;
        for _ in 0..MAX_HOPS {
            let entry = heap.segment_map.wrapping_add(state.block);
            if !memory.read(entry, &mut state.call[..1])
                || matches!(state.call[0], 0 | FREE_SEGMENT)
            {
                break;
            }
            state.block = state.block.wrapping_sub(state.call[0].into());
        }
        state.block = heap.memory.start.wrapping_add(state.block << bits);
        let is_blob = state.call[0] == 0
            && memory.read(state.block, state.blob.buffer(layout.blob.header_bytes()))
            && state.blob.get(layout.blob.is_used) != 0;
        if is_blob {
            let kind = if layout.blob.is_nmethod(&state.blob) { COMPILED } else { STUB };
            *self.id = FrameId {
                object: state.block | kind,
                fingerprint: layout.blob.fingerprint(&state.blob),
                position: position(address.wrapping_sub(state.block)),
            };
        }
        is_blob
    }

    #[inline]
    fn blob_address(&self) -> u64 {
        self.state.block.wrapping_add(self.layout.blob.block_bytes.into())
    }

    /// Whether `address` is in the method's own code, which its stubs follow.
    #[inline]
    fn is_in_body(&self, address: u64) -> bool {
        address.wrapping_sub(self.blob_address()) < self.state.blob.get(self.layout.blob.stubs)
    }

    #[inline]
    fn leave_compiled(&mut self) -> bool {
        let (blob, offsets) = (&self.state.blob, &self.layout.blob);
        let code = blob.address(offsets.code, self.blob_address());
        let is_in_prologue =
            self.instruction() < code.wrapping_add_signed(blob.signed(offsets.frame_complete));
        if is_in_prologue {
            self.id.position = AT_ENTRY;
        }
        if !self.is_leaf() {
            // A frame that is going to be deoptimized returns to a stub, and keeps its real address.
            if !self.is_in_body(self.state.pc) {
                let slot = self.state.sp.wrapping_add_signed(blob.signed(offsets.original_pc));
                let original = self.memory.stack(slot).wrapping_sub(1);
                let offset = position(original.wrapping_sub(self.state.block));
                self.id.position = if self.is_in_body(original) { offset } else { NOWHERE };
            }
            return self.leave_by_frame_size();
        }
        if blob.signed(offsets.frame_words) <= 0 {
            // A method handle's intrinsic only jumps on.
            self.identify_transition();
            return self.leave_without_frame();
        }
        if !self.is_in_body(self.state.pc) {
            // The stub through which the method calls the interpreter, or a distant callee.
            let is_call = self.leave_without_frame() && self.is_in_body(self.state.caller.pc);
            self.identify_transition();
            return is_call;
        }
        if is_in_prologue {
            return if self.is_arm() {
                self.leave_prologue_arm64()
            } else {
                self.leave_prologue_x86()
            };
        }
        if self.is_arm() { self.leave_body_arm64() } else { self.leave_body_x86() }
    }

    /// Of a leaf that has not touched the stack.
    #[inline(never)]
    fn leave_without_frame(&mut self) -> bool {
        let State { sp, fp, .. } = *self.state;
        if self.is_arm() {
            self.return_to(self.register(Register::LINK), sp, fp)
        } else {
            let pc = self.memory.stack(sp);
            self.return_to(pc, sp.wrapping_add(8), fp)
        }
    }

    #[inline]
    fn mark_epilogue(&mut self) {
        self.id.position |= IN_EPILOGUE;
    }
}

/// No blob is so large that its offsets reach the flags.
#[inline]
fn position(offset: u64) -> u32 {
    (offset & 0x3fff_ffff) as u32
}
