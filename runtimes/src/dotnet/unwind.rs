//! One step through a frame of the JIT's code, by its unwind codes. Small methods keep no frame
//! pointer, and one that was replaced on the stack has two.
//!
//! A frame's id has its method's start, a hash of its header, and the offset in it.

use profd_unwind::{CodeAddress, Cursor, Register, RuntimeAddress};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{
    code_map::{CodeMap, word},
    frames::Frame,
};
use crate::{
    hash::mix,
    step::{FrameId, SampledMemory, Step},
};

/// In a method's header. The number of its parts follows, and each part's start, end and unwind data.
pub(super) const HEADER_METHOD: u64 = 24;
/// A smaller number in the place of a header's address says what kind of stub it is.
const LEAST_HEADER: u64 = 4096;
/// The id of a stub between a caller and its callee, which counts for the caller.
pub(super) const STUB: FrameId = FrameId { object: 1, fingerprint: 0, position: 0 };

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct State {
    /// That of the last frame's caller, which shows whether a walk goes on.
    stack_pointer: u64,
    map: CodeMap,
    header: [u64; 3],
    code: [u64; 3],
    frame: Frame,
    unwind_info: [u8; Frame::UNWIND_INFO_BYTES],
    padding: u32,
}

#[inline]
pub(super) fn fingerprint(header: u64, method: u64) -> u32 {
    (mix(header, method) >> 32) as u32
}

/// `tree` is that of the runtime's code.
#[inline]
pub(crate) fn step(
    tree: u64,
    state: &mut State,
    id: &mut FrameId,
    cursor: &mut Cursor,
    memory: &mut impl SampledMemory,
) -> Step {
    let (sp, is_leaf) =
        (cursor.stack_pointer(), matches!(cursor.pc(), CodeAddress::Interrupted(_)));
    if is_leaf || state.stack_pointer != sp {
        state.map.forget();
    }
    let address = cursor.pc().instruction().0;
    if state.find_shape(id, memory, tree, address).is_none() || *id == STUB && !is_leaf {
        return Step::End;
    }
    if is_leaf && *id != STUB && memory.read(address.wrapping_sub(8), state.code.as_mut_bytes()) {
        state.frame.read_epilogue(&state.code);
    }
    let bp = cursor.value(Register::BP);
    let (slot, saved_rbp) = match state.frame {
        Frame { uses_rbp: 1.., .. } => (bp.wrapping_add(8), bp),
        Frame { depth, saved_rbp: 0, .. } => (sp.wrapping_add(depth), 0),
        Frame { depth, saved_rbp, .. } => (sp.wrapping_add(depth), sp.wrapping_add(saved_rbp - 1)),
    };
    let pc = memory.stack(slot);
    if pc == 0 || slot < sp {
        return Step::End;
    }
    state.stack_pointer = slot.wrapping_add(8);
    cursor.move_to(CodeAddress::Return(RuntimeAddress(pc)), state.stack_pointer);
    if saved_rbp != 0 {
        cursor.set(Register::BP, memory.stack(saved_rbp));
    }
    Step::Caller
}

impl State {
    #[inline(never)]
    fn find_shape(
        &mut self,
        id: &mut FrameId,
        memory: &mut impl SampledMemory,
        tree: u64,
        address: u64,
    ) -> Option<()> {
        let mut header = 0;
        if self.map.enter(memory, tree, address).is_some() {
            id.object = self.map.method_start(memory, address);
            (id.object != 0).then_some(())?;
            header = word(memory, id.object.wrapping_sub(8));
        }
        if header < LEAST_HEADER {
            (*id, self.frame) = (STUB, Frame::new_zeroed());
            return Some(());
        }
        memory.read(header.wrapping_add(HEADER_METHOD), self.header.as_mut_bytes()).then_some(())?;
        let [method, count_and_start, first_part] = self.header;
        let base = id.object.wrapping_sub(count_and_start >> 32);
        let offset = address.wrapping_sub(id.object);
        (id.fingerprint, id.position) =
            (fingerprint(header, method), (offset & 0xffff_ffff) as u32);
        if address.wrapping_sub(base) >= first_part & 0xffff_ffff {
            // A handler of exceptions runs with its method's frame pointer, and so stands in for it.
            self.frame.uses_rbp = 1;
            return Some(());
        }
        memory.read(base.wrapping_add(first_part >> 32), &mut self.unwind_info).then_some(())?;
        self.frame.read(&self.unwind_info, offset);
        Some(())
    }
}
