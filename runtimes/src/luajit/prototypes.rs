//! Reads prototypes, and describes each to the daemon while it still exists.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::layout::{CHUNK_NAME, LINES, OBJECT_TYPE, PROTOTYPE};
use crate::interpreter::{
    AT_START, Sample,
    description::{Description, id_of},
    memory::{Fields, word},
};

const PARAMETERS: u16 = 10;
const INSTRUCTIONS: u16 = 12;
/// This field and the last point to just behind the instructions. Stripped bytecode lacks the last.
const UPVALUES: u64 = 40;
const CHUNK: u16 = 64;
const FIRST_LINE: u16 = 72;
const LINE_TABLE: u16 = 80;
const VARIABLES: u64 = 96;
/// The instructions follow it.
const PROTOTYPE_BYTES: u64 = 104;

const FUNCTION_TAG: i64 = -9;
/// 0 for a function in Lua.
const FUNCTION_BUILTIN: u16 = 10;
const FUNCTION_INSTRUCTIONS: u16 = 32;
const STRING_HASH_AND_LENGTH: u16 = 16;
const STRING_TEXT: u64 = 24;

const WINDOW_WORDS: u16 = 32;
pub(super) const WINDOW_BYTES: u64 = 8 * WINDOW_WORDS as u64;
const MOST_PROTOTYPE_BYTES: u64 = 1 << 20;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Prototypes {
    /// The last that was read.
    address: u64,
    fields: Fields,
    window: Fields,
    description: Description,
}

impl Prototypes {
    /// Reads that of the function in a stack slot. `None` for any other value.
    #[inline(never)]
    pub(super) fn read_function(&mut self, sample: &mut impl Sample, slot: u64) -> Option<()> {
        (slot.cast_signed() >> 47 == FUNCTION_TAG).then_some(())?;
        self.fields.read(sample, slot << 17 >> 17, FUNCTION_INSTRUCTIONS)?;
        (self.fields.at(FUNCTION_BUILTIN).to_le_bytes()[0] == 0).then_some(())?;
        self.read(sample, self.fields.at(FUNCTION_INSTRUCTIONS).wrapping_sub(PROTOTYPE_BYTES))
    }

    /// Whether a stack slot has a builtin function that `pc` is in. Each has one instruction.
    #[inline(never)]
    pub(super) fn is_builtin_at(&mut self, sample: &mut impl Sample, slot: u64, pc: u64) -> bool {
        slot.cast_signed() >> 47 == FUNCTION_TAG
            && self.fields.read(sample, slot << 17 >> 17, FUNCTION_INSTRUCTIONS).is_some()
            && self.fields.at(FUNCTION_BUILTIN).to_le_bytes()[0] != 0
            && self.fields.at(FUNCTION_INSTRUCTIONS).wrapping_add(4) == pc
    }

    /// Reads the one that holds `pc`, if its fields end in the window at `start`.
    #[inline(never)]
    pub(super) fn search(&mut self, sample: &mut impl Sample, start: u64, pc: u64) -> Option<()> {
        self.window.read(sample, start, 8 * (WINDOW_WORDS - 1))?;
        let offsets = (0..core::hint::black_box(u64::from(WINDOW_WORDS)))
            .rev()
            .map(|index| 8 * (index & 0xff) as u16);
        let is_field = |&offset: &u16| {
            start.wrapping_add(offset.into()) < pc
                && self.window.at(offset).wrapping_sub(pc) < MOST_PROTOTYPE_BYTES
        };
        let field = start.wrapping_add(offsets.into_iter().find(is_field)?.into());
        (self.read(sample, field.wrapping_sub(VARIABLES)).filter(|()| self.holds(pc)))
            .or_else(|| self.read(sample, field.wrapping_sub(UPVALUES)).filter(|()| self.holds(pc)))
    }

    #[inline(never)]
    fn read(&mut self, sample: &mut impl Sample, address: u64) -> Option<()> {
        self.address = address;
        self.fields.read(sample, address, LINE_TABLE)?;
        (self.fields.at(OBJECT_TYPE) & 0xff == PROTOTYPE).then_some(())
    }

    /// A pc points behind the instruction that is running, or at the first.
    #[inline]
    fn next_instruction(&self, pc: u64) -> u64 {
        pc.wrapping_sub(self.address).wrapping_sub(PROTOTYPE_BYTES) >> 2
    }

    #[inline]
    pub(super) fn holds(&self, pc: u64) -> bool {
        self.next_instruction(pc) <= self.fields.half(INSTRUCTIONS)
    }

    /// Adds a frame of the last that was read.
    #[inline(never)]
    pub(super) fn push(&mut self, sample: &mut impl Sample, pc: u64) {
        let (chunk, lines) = (self.fields.at(CHUNK), self.fields.at(FIRST_LINE));
        let (name, size) =
            (word(sample, chunk, STRING_HASH_AND_LENGTH), self.fields.half(INSTRUCTIONS));
        let id = id_of([sample.process(), self.address, name, lines, size]);
        sample.push(
            id,
            if self.holds(pc) { self.next_instruction(pc).wrapping_sub(1) } else { AT_START },
        );
        if sample.needs_description(id) {
            let description = &mut self.description;
            description.begin(id, [lines, self.fields.at(PARAMETERS) & 0xff]);
            // Its first character says what it is.
            description.add(
                sample,
                CHUNK_NAME,
                chunk.wrapping_add(STRING_TEXT),
                (name >> 32).min(1024),
            );
            let bytes = size.saturating_sub(1) << line_width_bits(lines >> 32);
            description.add(sample, LINES, self.fields.at(LINE_TABLE), bytes);
            description.send(sample);
        }
    }
}

/// An entry of the line table has 1, 2 or 4 bytes: the fewest that count the function's lines.
#[inline]
pub(super) fn line_width_bits(lines: u64) -> u32 {
    u32::from(lines >= 1 << 8) + u32::from(lines >= 1 << 16)
}
