//! Decodes as much of an instruction as it takes to follow control flow.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, Register};
use object::Architecture;

#[derive(Clone, Copy)]
pub(super) enum InstructionSet {
    X86 { bits: u32 },
    Arm64,
}

/// Where control goes from an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Next,
    /// The callee is known unless it is computed.
    Call(Option<u64>),
    Jump(u64),
    /// There, or to the next instruction.
    Branch(u64),
    /// To a computed address: a `switch`, or a tail call.
    Dispatch,
    Return,
    /// A trap, or no instruction at all.
    Stop,
}

#[derive(Clone, Copy)]
pub(super) struct Instruction {
    pub(super) end: u64,
    pub(super) flow: Flow,
    pub(super) is_padding: bool,
    /// Functions begin with it, and little else does.
    pub(super) is_prologue: bool,
}

impl InstructionSet {
    pub(super) fn of(architecture: Architecture) -> Option<Self> {
        match architecture {
            Architecture::X86_64 | Architecture::X86_64_X32 => Some(Self::X86 { bits: 64 }),
            Architecture::I386 => Some(Self::X86 { bits: 32 }),
            Architecture::Aarch64 => Some(Self::Arm64),
            _ => None,
        }
    }

    /// The instruction that starts `bytes`.
    pub(super) fn decode(self, address: u64, bytes: &[u8]) -> Option<Instruction> {
        let instruction = match self {
            Self::X86 { bits } => {
                x86(&Decoder::with_ip(bits, bytes, address, DecoderOptions::NONE).iter().next()?)
            }
            Self::Arm64 => arm64(address, u32::from_le_bytes(*bytes.first_chunk()?)),
        };
        (instruction.end > address).then_some(instruction)
    }
}

fn x86(instruction: &iced_x86::Instruction) -> Instruction {
    let (end, target) = (instruction.next_ip(), instruction.near_branch_target());
    let mnemonic = instruction.mnemonic();
    let flow = match instruction.flow_control() {
        // 32-bit code calls the next instruction to learn its own address.
        FlowControl::Call if instruction.is_call_near() && target != end => {
            Flow::Call(Some(target))
        }
        FlowControl::IndirectCall => Flow::Call(None),
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::ConditionalBranch => Flow::Branch(target),
        FlowControl::IndirectBranch => Flow::Dispatch,
        FlowControl::Return => Flow::Return,
        FlowControl::Exception => Flow::Stop,
        _ if matches!(mnemonic, Mnemonic::Int3 | Mnemonic::Hlt) => Flow::Stop,
        _ => Flow::Next,
    };
    // 32-bit assemblers pad with `lea esi, [esi]`.
    let moves_nothing = mnemonic == Mnemonic::Lea
        && instruction.op0_register() == instruction.memory_base()
        && (instruction.memory_index(), instruction.memory_displacement64()) == (Register::None, 0);
    Instruction {
        end,
        flow,
        is_padding: moves_nothing || matches!(mnemonic, Mnemonic::Nop | Mnemonic::Int3),
        is_prologue: matches!(mnemonic, Mnemonic::Endbr64 | Mnemonic::Endbr32),
    }
}

fn arm64(address: u64, bits: u32) -> Instruction {
    let is = |mask: u32, pattern: u32| bits & mask == pattern;
    let target = |low: u32, width: u32| {
        let words = (bits << (32 - low - width)).cast_signed() >> (32 - width);
        address.wrapping_add_signed(4 * i64::from(words))
    };
    let flow = match () {
        () if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        // In an object file, a call leads to itself until it is relocated.
        () if is(0xfc00_0000, 0x9400_0000) => {
            Flow::Call(Some(target(0, 26)).filter(|&callee| callee != address))
        }
        // `b.cond`, `cbz` and `cbnz`
        () if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Flow::Branch(target(5, 19))
        }
        // `tbz` and `tbnz`
        () if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
        // `br` and `blr`, with or without authentication
        () if is(0xfee0_0000, 0xd600_0000) => Flow::Dispatch,
        () if is(0xfee0_0000, 0xd620_0000) => Flow::Call(None),
        () if is(0xfe00_0000, 0xd600_0000) => Flow::Return,
        // `brk` and `hlt`; `udf`
        () if is(0xff00_0003, 0xd400_0000) || bits >> 16 == 0 => Flow::Stop,
        () => Flow::Next,
    };
    Instruction {
        end: address.wrapping_add(4),
        flow,
        is_padding: matches!(bits, 0xd503_201f | 0),
        // `bti c`, `paciasp`, `pacibsp`, and `stp x29, x30, [sp, -N]!`
        is_prologue: matches!(bits, 0xd503_245f | 0xd503_233f | 0xd503_237f)
            || is(0xffe0_7fff, 0xa9a0_7bfd),
    }
}
