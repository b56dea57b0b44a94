//! Tells from the instructions ahead whether x86-64 code that keeps frame pointers has its frame.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

const MAX_INSTRUCTIONS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Frame {
    /// Or nothing says otherwise.
    Built,
    /// `rbp` is the caller's, and the return address is this many words up the stack.
    Absent { return_address: usize },
    /// `rbp` is neither this frame's nor the caller's.
    HalfBuilt,
}

pub(super) fn frame_at(code: &[u8]) -> Frame {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    // How far `rsp` will have moved.
    let mut moved = 0_i64;
    for position in 0..MAX_INSTRUCTIONS {
        let next = decoder.decode();
        match (next.mnemonic(), register(&next, 0), register(&next, 1)) {
            (Mnemonic::Push, Register::RBP, _) => moved -= 8,
            (Mnemonic::Mov, Register::None, Register::RBP)
                if next.memory_base() == Register::RSP => {}
            (Mnemonic::Sub, Register::RSP, _) if let Some(bytes) = immediate(&next) => {
                moved -= bytes;
            }
            // HotSpot makes room first, and then points `rbp` at the top of it.
            (Mnemonic::Mov, Register::RBP, Register::RSP) => {
                return absent(moved + added_to_rbp(&decoder.decode()).unwrap_or(0) + 8);
            }
            _ if position == 0 && added_to_rbp(&next).is_some() => return Frame::HalfBuilt,
            (Mnemonic::Ret, ..) if moved == 0 => return absent(0),
            // A stub calls on through a field. A `switch` or an interpreter would use an index.
            (Mnemonic::Jmp, ..) if moved == 0 && jumps_through_field(&next) => return absent(0),
            _ if leaves_frame_alone(&next) => {}
            _ => break,
        }
    }
    Frame::Built
}

fn absent(offset: i64) -> Frame {
    let word = usize::try_from(offset / 8).ok().filter(|_| offset % 8 == 0);
    word.map_or(Frame::HalfBuilt, |return_address| Frame::Absent { return_address })
}

fn register(instruction: &Instruction, operand: u32) -> Register {
    let is_register =
        operand < instruction.op_count() && instruction.op_kind(operand) == OpKind::Register;
    if is_register { instruction.op_register(operand).full_register() } else { Register::None }
}

fn immediate(instruction: &Instruction) -> Option<i64> {
    instruction.try_immediate(1).ok().map(u64::cast_signed)
}

fn added_to_rbp(instruction: &Instruction) -> Option<i64> {
    let adds = (instruction.mnemonic(), register(instruction, 0)) == (Mnemonic::Add, Register::RBP);
    adds.then(|| immediate(instruction)).flatten()
}

fn jumps_through_field(jump: &Instruction) -> bool {
    jump.op0_kind() == OpKind::Memory
        && jump.memory_index() == Register::None
        && !matches!(jump.memory_base(), Register::None | Register::RIP | Register::RBP)
}

/// Both ways of a branch start with the same frame, so either will do.
fn leaves_frame_alone(instruction: &Instruction) -> bool {
    let target = register(instruction, 0);
    matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
        && !instruction.is_stack_instruction()
        && (target != Register::RSP || instruction.mnemonic() == Mnemonic::Cmp)
        && ![target, register(instruction, 1), instruction.memory_base()].contains(&Register::RBP)
}
