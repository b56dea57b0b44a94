//! As much of A64 as it takes to follow control flow, the stack pointer and saved registers.
//!
//! The encodings are those of the Arm Architecture Reference Manual, chapter C4.

use crate::compile::binary::{Binary, Region};

pub(crate) const BYTES: u64 = 4;

/// The `n` of `xn`, or [`SP`].
pub(crate) type Number = usize;
pub(super) const FRAME_POINTER: Number = 29;
pub(super) const LINK: Number = 30;
pub(super) const SP: Number = 31;

#[derive(Clone, Copy)]
pub(crate) struct Instruction {
    pub address: u64,
    pub bits: u32,
}

/// Where control goes from an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    /// The callee is known unless it is in a register.
    Call(Option<u64>),
    Jump(u64),
    /// There, or to the next instruction.
    Branch(u64),
    /// Through a register: a `switch`, or a tail call.
    Dispatch,
    Return,
    /// A trap, or no instruction at all.
    Halt,
}

/// What an instruction does to the general registers.
#[derive(Clone, Copy)]
pub(crate) enum Effect {
    /// It gives these, one bit each, values that are not followed.
    Overwrite(u32),
    Set {
        target: Number,
        value: i32,
    },
    Add {
        target: Number,
        source: Number,
        amount: i32,
    },
    AddRegister {
        target: Number,
        source: Number,
        other: Number,
        sign: i32,
    },
    Transfer(Transfer),
}

/// A load or store at a constant distance from a register.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub is_load: bool,
    /// The general registers among its operands.
    pub registers: [Option<Number>; 2],
    /// Whether it moves all 64 bits of each.
    pub is_whole: bool,
    pub base: Number,
    pub offset: i32,
    /// What it then adds to the base.
    pub advance: i32,
}

/// The aligned words of `code`.
pub(in crate::compile) fn instructions(code: Region) -> impl Iterator<Item = Instruction> + Clone {
    let words = if code.address.is_multiple_of(BYTES) { code.bytes.as_chunks().0 } else { &[] };
    (words.iter().enumerate()).map(move |(index, word)| Instruction {
        address: code.address + index as u64 * BYTES,
        bits: u32::from_le_bytes(*word),
    })
}

pub(super) fn instructions_from<'a>(
    binary: &Binary<'a>,
    address: u64,
) -> impl Iterator<Item = Instruction> + Clone + use<'a> {
    binary.code_from(address).into_iter().flat_map(instructions)
}

impl Instruction {
    pub(super) fn end(self) -> u64 {
        self.address + BYTES
    }

    /// `nop`, or zeros.
    pub(in crate::compile) fn is_padding(self) -> bool {
        matches!(self.bits, 0xd503_201f | 0)
    }

    /// `nop`, `bti`, `paciasp` and their like.
    pub(super) fn is_hint(self) -> bool {
        self.is(0xffff_f01f, 0xd503_201f)
    }

    pub(crate) fn flow(self) -> Flow {
        let target = |low, width| {
            self.address
                .wrapping_add_signed(i64::from(self.signed(low, width)) * BYTES.cast_signed())
        };
        match () {
            () if self.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
            () if self.is(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(target(0, 26))),
            // `b.cond`, `cbz` and `cbnz`
            () if self.is(0xff00_0000, 0x5400_0000) || self.is(0x7e00_0000, 0x3400_0000) => {
                Flow::Branch(target(5, 19))
            }
            // `tbz` and `tbnz`
            () if self.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
            // `br`, `blr` and `ret`, with or without authentication
            () if self.is(0xfe00_0000, 0xd600_0000) => match self.field(21, 3) {
                0 => Flow::Dispatch,
                1 => Flow::Call(None),
                2 => Flow::Return,
                _ => Flow::Halt,
            },
            // `brk`, `hlt`, `udf`, and two unallocated groups
            () if self.is(0xff00_0003, 0xd400_0000)
                || self.is(0x9e00_0000, 0)
                || self.is(0x1a00_0000, 0x0200_0000) =>
            {
                Flow::Halt
            }
            () => Flow::Next,
        }
    }

    pub(crate) fn effect(self) -> Effect {
        let writes_target = match self.field(25, 4) {
            0b1000 | 0b1001 => return self.with_immediate(),
            0b0101 | 0b1101 => return self.with_registers(),
            0b0100 | 0b0110 | 0b1100 | 0b1110 => return self.with_memory(),
            // `svc`
            0b1010 if self.is(0xff00_0000, 0xd400_0000) => return Effect::Overwrite(1),
            // `mrs`
            0b1010 => self.is(0xffe0_0000, 0xd520_0000),
            // Conversions from floating point, `smov` and `umov`
            0b0111 | 0b1111 => {
                (self.is(0x5f20_fc00, 0x1e20_0000) && !matches!(self.field(16, 3), 2 | 3 | 7))
                    || self.is(0x5f3e_0000, 0x1e18_0000)
                    || self.is(0xbfe0_ec00, 0x0e00_2c00)
            }
            // `addvl` and `addpl`, which size a frame by the length of a vector
            0b0010 if self.is(0xffa0_f000, 0x0420_5000) => return self.overwrite_with_sp(0),
            // `rdvl`, and the counts of a vector's elements
            0b0010 => self.is(0xffe0_f000, 0x04a0_5000) || self.is(0xff20_e000, 0x0420_e000),
            _ => false,
        };
        self.overwrite(if writes_target { &[0] } else { &[] })
    }

    fn with_immediate(self) -> Effect {
        let (target, source) = (self.number(0), self.number(5));
        match self.field(23, 9) {
            // 64-bit `add` and `sub`
            opcode @ (0x122 | 0x1a2) => {
                let amount = self.field(10, 12) << (12 * self.field(22, 1));
                Effect::Add {
                    target,
                    source,
                    amount: if opcode == 0x122 { amount } else { -amount },
                }
            }
            // `movz`
            0x0a5 | 0x1a5 if target != SP && self.field(21, 2) == 0 => {
                Effect::Set { target, value: self.field(5, 16) }
            }
            // Arithmetic and logic can write the stack pointer, unless they set flags.
            _ if (self.is(0x3f00_0000, 0x1100_0000))
                || (self.is(0x1f80_0000, 0x1200_0000) && self.field(29, 2) != 3) =>
            {
                self.overwrite_with_sp(0)
            }
            _ => self.overwrite(&[0]),
        }
    }

    fn with_registers(self) -> Effect {
        let (target, source, other) = (self.number(0), self.number(5), self.number(16));
        match () {
            // `mov`
            () if self.is(0xffe0_ffe0, 0xaa00_03e0) && target != SP && other != SP => {
                Effect::Add { target, source: other, amount: 0 }
            }
            // `add` and `sub` in the form that can name the stack pointer
            () if self.is(0xbfe0_fc00, 0x8b20_6000) && other != SP => {
                Effect::AddRegister { target, source, other, sign: 1 - 2 * self.field(30, 1) }
            }
            () if self.is(0x3f20_0000, 0x0b20_0000) => self.overwrite_with_sp(0),
            // `ccmp` and `ccmn`
            () if self.is(0x1fe0_0000, 0x1a40_0000) => self.overwrite(&[]),
            () => self.overwrite(&[0]),
        }
    }

    fn with_memory(self) -> Effect {
        let is_general = self.field(26, 1) == 0;
        let (size, is_single) = (self.field(30, 2), self.is(0x3800_0000, 0x3800_0000));
        let transfer = |is_load, count, is_whole, amount, indexing| {
            let register = |index, low| {
                Some(self.number(low)).filter(|&it| is_general && index < count && it != SP)
            };
            let (offset, advance) = match indexing {
                1 => (0, amount),
                3 => (amount, amount),
                _ => (amount, 0),
            };
            let (registers, base) = ([register(0, 0), register(1, 10)], self.number(5));
            Effect::Transfer(Transfer { is_load, registers, is_whole, base, offset, advance })
        };
        let single = |amount, indexing| {
            let operation = self.field(22, 2);
            transfer(operation != 0, 1, size == 3 && operation < 2, amount, indexing)
        };
        match () {
            // A pair. `stgp` is in the place of a store of signed words.
            () if self.is(0x3800_0000, 0x2800_0000) => {
                let is_load = self.field(22, 1) == 1;
                let scale = match (is_general, size) {
                    (true, 1) if !is_load => 16,
                    (true, _) => 4 << (size / 2),
                    (false, _) => 4 << size,
                };
                transfer(is_load, 2, size == 2, self.signed(15, 7) * scale, self.field(23, 2))
            }
            () if is_single && self.field(24, 1) == 1 => single(self.field(10, 12) << size, 0),
            () if is_single && self.field(21, 1) == 0 => {
                single(self.signed(12, 9), self.field(10, 2))
            }
            // A store at an offset that is in a register
            () if self.is(0x3be0_0c00, 0x3820_0800) => self.overwrite(&[]),
            // Vector structures and memory tags, with a base that advances
            () if self.is(0xbe80_0000, 0x0c80_0000) || self.is(0xff20_0400, 0xd920_0400) => {
                self.overwrite_with_sp(5)
            }
            // Exclusive and ordered accesses
            () if self.is(0x3f00_0000, 0x0800_0000) => self.overwrite(&[0, 10, 16]),
            () => self.overwrite(if is_general { &[0] } else { &[] }),
        }
    }

    /// Overwrites the registers whose numbers start at these bits, where 31 means none.
    fn overwrite(self, fields: &[u32]) -> Effect {
        Effect::Overwrite(
            fields.iter().fold(0, |all, &low| all | 1 << self.number(low)) & !(1 << SP),
        )
    }

    fn overwrite_with_sp(self, low: u32) -> Effect {
        Effect::Overwrite(1 << self.number(low))
    }

    fn is(self, mask: u32, pattern: u32) -> bool {
        self.bits & mask == pattern
    }

    fn number(self, low: u32) -> Number {
        (self.bits >> low & 31) as Number
    }

    fn field(self, low: u32, width: u32) -> i32 {
        (self.bits >> low & ((1 << width) - 1)).cast_signed()
    }

    fn signed(self, low: u32, width: u32) -> i32 {
        (self.bits << (32 - low - width)).cast_signed() >> (32 - width)
    }
}
