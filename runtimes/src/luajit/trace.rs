//! Finds where a trace is, by its snapshots. Each has the pc at which the interpreter would go on,
//! and the links of the frames that the trace has inlined.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{
    jit::is_pointer,
    layout::{OBJECT_TYPE, TRACE},
};
use crate::interpreter::{
    Sample,
    memory::{Fields, element, search, word},
};

const SNAPSHOT_COUNT: u16 = 10;
const CONSTANTS: u16 = 32;
const SNAPSHOTS: u16 = 48;
const ENTRIES: u16 = 56;
const CODE_BYTES: u16 = 84;
const CODE: u16 = 88;
const STACK_BYTES: u16 = 102;
const NUMBER: u16 = 104;

const SNAPSHOT_BYTES: u64 = 12;
const SNAPSHOT_CODE: u64 = 6;
const SNAPSHOT_ENTRIES: u16 = 10;
/// An entry's flags for a frame's link, and for the pc of a metamethod's caller.
const IS_LINK: u64 = 0x3_0000;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Trace {
    fields: Fields,
    /// Where the snapshot's entries start, and how many are left to read.
    entries: u64,
    left: u64,
}

impl Trace {
    /// Gives the innermost pc, or 0. The array of traces is among the 32 words at `compiler`.
    #[inline(never)]
    pub(super) fn begin(
        &mut self,
        sample: &mut impl Sample,
        compiler: u64,
        number: u64,
        c_frame: u64,
    ) -> u64 {
        self.left = 0;
        if self.read(sample, compiler, number).is_none() {
            return 0;
        }
        let (code, bytes) = (self.fields.at(CODE), self.fields.half(CODE_BYTES));
        let mut offset = sample.leaf().pc().instruction().0.wrapping_sub(code);
        if offset >= bytes {
            // It has called C. The interpreter has saved two registers on the way in.
            let sp = c_frame.wrapping_sub(16 + (self.fields.at(STACK_BYTES) & 0xffff));
            offset = word(sample, sp.wrapping_sub(8), 0).wrapping_sub(code).wrapping_sub(1);
        }
        if offset >= bytes {
            return 0;
        }
        let (all, count) = (self.fields.at(SNAPSHOTS), self.fields.at(SNAPSHOT_COUNT) & 0xffff);
        let index = search::<SNAPSHOT_BYTES, 0xffff>(
            sample,
            all.wrapping_add(SNAPSHOT_CODE),
            count,
            offset,
        );
        let snapshot = all.wrapping_add(index.wrapping_mul(SNAPSHOT_BYTES));
        let first = word(sample, snapshot, 0) & 0xffff_ffff;
        self.entries = self.fields.at(ENTRIES).wrapping_add(first << 2);
        self.left = word(sample, snapshot, SNAPSHOT_ENTRIES) & 0xff;
        // It follows the entries, and points at its instruction.
        (word(sample, self.entries.wrapping_add(self.left << 2), 0) >> 8) + 4
    }

    /// The array moves from one release to the next. It is followed by a free number and its size.
    #[inline]
    fn read(&mut self, sample: &mut impl Sample, compiler: u64, number: u64) -> Option<()> {
        self.fields.read(sample, compiler, 8 * 31)?;
        let fields = &self.fields;
        let is_array = |&at: &u16| {
            let (free, size) = (fields.half(at + 8), fields.half(at + 12));
            free != 0 && free.max(number) <= size && size <= 0xffff && is_pointer(fields.at(at))
        };
        let array = fields.at((0..core::hint::black_box(31_u64))
            .map(|index| 8 * (index & 0xff) as u16)
            .find(is_array)?);
        let trace = element(sample, array, number);
        self.fields.read(sample, trace, NUMBER)?;
        (self.fields.at(OBJECT_TYPE) & 0xff == TRACE && self.fields.at(NUMBER) & 0xffff == number)
            .then_some(())
    }

    #[inline]
    pub(super) fn has_entries(&self) -> bool {
        self.left != 0
    }

    /// Gives the pc of an inlined frame's caller, or 0 if the entry is another slot's.
    #[inline]
    pub(super) fn next_entry(&mut self, sample: &mut impl Sample) -> u64 {
        self.left = self.left.wrapping_sub(1);
        let entry = word(sample, self.entries.wrapping_add(self.left << 2), 0) & 0xffff_ffff;
        // Slot 1 is the link of the frame that the trace began in, which is on the stack.
        if entry & IS_LINK == 0 || entry >> 24 <= 1 {
            return 0;
        }
        let link = element(sample, self.fields.at(CONSTANTS), (entry & 0xffff) + 1);
        if link.is_multiple_of(4) { link } else { 0 }
    }
}
