//! The layout of Go's table. `runtime/symtab.go` defines it.
//!
//! ```text
//! header | names | units' files | file names | value tables | (entry, record) pairs | records
//! ```

use std::{ffi::CStr, ops::Range};

use gimli::{EndianSlice, LittleEndian, leb128};

use super::locate::read;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Go118,
    /// Adds the line on which each function starts.
    Go120,
}

#[derive(Clone, Copy)]
pub(super) struct Header<'a> {
    format: Format,
    /// The size of the shortest instruction, in which value tables count.
    quantum: u8,
    pub word: usize,
    pub names_offset: usize,
    count: usize,
    names: &'a [u8],
    unit_files: &'a [u8],
    file_names: &'a [u8],
    values: &'a [u8],
    functions: &'a [u8],
}

impl<'a> Header<'a> {
    #[inline]
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [
            version @ (0xf0 | 0xf1),
            0xff,
            0xff,
            0xff,
            0,
            0,
            quantum @ (1 | 2 | 4),
            word @ (4 | 8),
        ] = *bytes.first_chunk()?
        else {
            return None;
        };
        let word = usize::from(word);
        let field = |n: usize| usize::try_from(read(bytes.get(8 + n * word..)?, word)?).ok();
        let part = |n| bytes.get(field(n)?..field(n + 1)?);
        Some(Self {
            format: if version == 0xf0 { Format::Go118 } else { Format::Go120 },
            quantum,
            word,
            names_offset: field(3)?,
            count: field(0)?,
            names: part(3)?,
            unit_files: part(4)?,
            file_names: part(5)?,
            values: part(6)?,
            functions: bytes.get(field(7)?..)?,
        })
    }
}

pub(super) struct Table<'a> {
    header: Header<'a>,
    text: u64,
    /// Each function's offset from `text` and its record's offset, as 32 bits each.
    entries: &'a [[u8; 8]],
}

impl<'a> Table<'a> {
    /// Refuses functions that are out of order, so that none overlap.
    pub(super) fn new(header: &Header<'a>, text: u64) -> Option<Self> {
        text.checked_add(u32::MAX.into())?;
        let entries = header.functions.as_chunks().0.get(..=header.count)?;
        let in_order = entries.is_sorted_by_key(|entry| u32_at(entry, 0));
        in_order.then_some(Self { header: *header, text, entries })
    }

    #[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
    pub(super) fn entries(&self) -> &[[u8; 8]] {
        self.entries
    }

    pub(super) fn end_of_code(&self) -> Option<u64> {
        self.address(self.entries.last()?)
    }

    /// The functions that Go's own tools compiled, in order.
    pub(super) fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        self.entries.array_windows().filter_map(|[entry, next]| {
            let record = self.header.functions.get(u32_at(entry, 4)? as usize..)?;
            let code = self.address(entry)?..self.address(next)?;
            let mut function = Function { header: &self.header, record, code };
            // The rest is padding, or C code that the linker placed here.
            function.code.end = function.frame_sizes().last()?.0.end;
            Some(function)
        })
    }

    fn address(&self, entry: &[u8]) -> Option<u64> {
        Some(self.text + u64::from(u32_at(entry, 0)?))
    }
}

/// A value, and the instructions at which it holds.
pub(super) type Run = (Range<u64>, i32);

/// One function's record.
pub(super) struct Function<'a> {
    header: &'a Header<'a>,
    record: &'a [u8],
    pub code: Range<u64>,
}

/// One call that was inlined.
pub(super) struct InlinedCall<'a> {
    pub name: &'a [u8],
    pub start_line: u32,
    /// An instruction whose position is that of the call.
    pub site: u64,
}

/// Places in a function's record, in bytes.
mod field {
    pub(super) const NAME: usize = 4;
    pub(super) const FRAME_SIZES: usize = 16;
    pub(super) const FILES: usize = 20;
    pub(super) const LINES: usize = 24;
    pub(super) const FURTHER_TABLE_COUNT: usize = 28;
    pub(super) const UNIT: usize = 32;
    pub(super) const START_LINE: usize = 36;
}

/// Which of a record's further value tables numbers its inlined calls.
const INLINED_CALLS_TABLE: usize = 2;
/// Which of a record's data offsets leads to those calls.
const INLINE_TREE_DATA: usize = 3;
const WRITES_STACK_POINTER: u8 = 2;
const ASSEMBLY: u8 = 4;

impl<'a> Function<'a> {
    pub(super) fn name(&self) -> &'a [u8] {
        self.field(field::NAME).and_then(|at| string(self.header.names, at)).unwrap_or_default()
    }

    pub(super) fn start_line(&self) -> u32 {
        self.field(field::START_LINE).filter(|_| self.header.format == Format::Go120).unwrap_or(0)
    }

    /// Whether it is assembly that sets the stack pointer, which [`Self::frame_sizes`] ignores.
    pub(super) fn writes_stack_pointer(&self) -> bool {
        self.has_flag(WRITES_STACK_POINTER)
    }

    pub(super) fn is_assembly(&self) -> bool {
        self.has_flag(ASSEMBLY)
    }

    /// The bytes between the stack pointer and where it was on entry.
    pub(super) fn frame_sizes(&self) -> impl Iterator<Item = Run> + use<'a> {
        self.runs(self.field(field::FRAME_SIZES))
    }

    /// Numbers for [`Self::file_name`].
    pub(super) fn files(&self) -> impl Iterator<Item = Run> + use<'a> {
        self.runs(self.field(field::FILES))
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = Run> + use<'a> {
        self.runs(self.field(field::LINES))
    }

    /// Numbers for [`Self::inlined_call`], or -1 in the function's own code.
    pub(super) fn inlined_calls(&self) -> impl Iterator<Item = Run> + use<'a> {
        let exists = self.further_table_count() > INLINED_CALLS_TABLE;
        self.runs(self.field(self.fixed_size() + 4 * INLINED_CALLS_TABLE).filter(|_| exists))
    }

    pub(super) fn file_name(&self, number: i32) -> Option<&'a [u8]> {
        let slot = self.field(field::UNIT)?.checked_add(number.try_into().ok()?)?;
        let offset = u32_at(self.header.unit_files, (slot as usize).checked_mul(4)?)?;
        string(self.header.file_names, offset)
    }

    /// How far its inline tree is from the start of the module's function data.
    pub(super) fn inline_tree_offset(&self) -> Option<u32> {
        let data_count = usize::from(*self.record.get(self.fixed_size() - 1)?);
        let slot = self.further_table_count().checked_add(INLINE_TREE_DATA)?.checked_mul(4)?;
        self.field(slot.checked_add(self.fixed_size())?)
            .filter(|&offset| data_count > INLINE_TREE_DATA && offset != u32::MAX)
    }

    pub(super) fn inlined_call(&self, tree: &[u8], number: usize) -> Option<InlinedCall<'a>> {
        let (stride, name, site, start_line) = match self.header.format {
            Format::Go118 => (20, 12, 16, None),
            Format::Go120 => (16, 4, 8, Some(12)),
        };
        let entry = tree.chunks_exact(stride).nth(number)?;
        let site = self.code.start.checked_add(u32_at(entry, site)?.into())?;
        self.code.contains(&site).then_some(InlinedCall {
            name: string(self.header.names, u32_at(entry, name)?)?,
            start_line: start_line.and_then(|at| u32_at(entry, at)).unwrap_or(0),
            site,
        })
    }

    /// Decodes pairs of a change in value and a length. Lengths are never 0, which bounds the work.
    fn runs(&self, offset: Option<u32>) -> impl Iterator<Item = Run> + use<'a> {
        let values = self.header.values;
        let bytes = offset.filter(|&at| at != 0).and_then(|at| values.get(at as usize..));
        let mut reader = EndianSlice::new(bytes.unwrap_or_default(), LittleEndian);
        let mut number = move || u32::try_from(leb128::read::unsigned(&mut reader).ok()?).ok();
        let (code, quantum) = (self.code.clone(), u64::from(self.header.quantum));
        let (mut pc, mut value) = (code.start, -1_i32);
        std::iter::from_fn(move || {
            let zigzag = number().filter(|&change| change != 0 || pc == code.start)?;
            value = value.wrapping_add(((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()).cast_signed());
            let run = pc..pc.saturating_add(u64::from(number()?) * quantum).min(code.end);
            pc = run.end;
            (!run.is_empty()).then_some((run, value))
        })
        .fuse()
    }

    /// The size of the part that ends with an id, flags, padding and the number of data offsets.
    fn fixed_size(&self) -> usize {
        match self.header.format {
            Format::Go118 => 40,
            Format::Go120 => 44,
        }
    }

    fn has_flag(&self, flag: u8) -> bool {
        self.record.get(self.fixed_size() - 3).is_some_and(|flags| flags & flag != 0)
    }

    fn further_table_count(&self) -> usize {
        self.field(field::FURTHER_TABLE_COUNT).unwrap_or(0) as usize
    }

    fn field(&self, offset: usize) -> Option<u32> {
        u32_at(self.record, offset)
    }
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The string that starts at `offset`. An offset into the middle of one is damage.
fn string(strings: &[u8], offset: u32) -> Option<&[u8]> {
    let (before, rest) = strings.split_at_checked(offset as usize)?;
    before.last().is_none_or(|&byte| byte == 0).then_some(())?;
    Some(CStr::from_bytes_until_nul(rest).ok()?.to_bytes())
}
