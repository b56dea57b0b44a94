//! Which method each piece of precompiled code is.

use std::{collections::BTreeMap, ops::Range};

use profd_runtimes::dotnet::il_offsets;

use super::{Image, metadata::Blob, number};

/// The types of the header's sections.
const PARTS: u32 = 102;
const METHOD_ENTRIES: u32 = 103;
const DEBUG_INFO: u32 = 105;
const INSTANCE_ENTRIES: u32 = 109;
/// Of the format. The first has maps in bits, and is the last whose maps are known.
const PACKED_VERSION: u32 = 16;

/// The flags of a method's signature.
const HAS_ARGUMENTS: u32 = 0x04;
const IS_ELSEWHERE: u32 = 0x08 | 0x10 | 0x80;
const HAS_CONSTRAINT: u32 = 0x20;
const HAS_OWNER: u32 = 0x40;
const HAS_MODULE: u32 = 0x80;
const TYPE_OF_OTHER_MODULE: u8 = 0x3f;
const DEEPEST_TYPE: u32 = 64;

pub(super) struct ReadyToRun<'a> {
    image: Image<'a>,
    version: u32,
    sections: &'a [u8],
}

/// A method's body, or one of its handlers of exceptions, which follow that.
pub(super) struct Part {
    pub range: Range<u32>,
    pub unwind_info: u32,
}

pub(super) struct Code {
    /// Its row, or 0 if that is another assembly's.
    pub method: u32,
    pub first_part: u32,
    pub range: Range<u64>,
}

impl<'a> ReadyToRun<'a> {
    pub(super) fn parse(image: Image<'a>, header: &'a [u8]) -> Option<Self> {
        let sections = header.strip_prefix(b"RTR\0")?.get(12..)?;
        Some(Self { image, version: number(header, 4, 2)?, sections })
    }

    fn entry(&self, kind: u32) -> Option<&'a [u8]> {
        self.sections.chunks_exact(12).find(|entry| number(entry, 0, 4) == Some(kind))
    }

    fn section(&self, kind: u32) -> Option<Packed<'a>> {
        Some(Packed(self.image.at(number(self.entry(kind)?, 4, 4)?)?))
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = Part> {
        let table = self.entry(PARTS).and_then(|entry| self.image.directory(entry, 4));
        table.unwrap_or_default().chunks_exact(12).map_while(|part| {
            Some(Part {
                range: number(part, 0, 4)?..number(part, 4, 4)?,
                unwind_info: number(part, 8, 4)?,
            })
        })
    }

    pub(super) fn methods(&self) -> Vec<Code> {
        let mut starts = BTreeMap::new();
        if let Some(entries) = self.section(METHOD_ENTRIES) {
            let entry = |index| Some((entries.first_part(entries.element(index)?)?, index + 1));
            starts.extend((0..entries.length().unwrap_or(0)).filter_map(entry));
        }
        if let Some(entries) = self.section(INSTANCE_ENTRIES) {
            starts.extend(
                entries.values().into_iter().flatten().filter_map(|at| entries.instance(at)),
            );
        }
        let mut methods = Vec::<Code>::new();
        for (index, Part { range, .. }) in (0..).zip(self.parts()) {
            let range = range.start.into()..range.end.into();
            match (starts.get(&index), methods.last_mut()) {
                (Some(&method), _) => methods.push(Code { method, first_part: index, range }),
                (None, Some(last)) if last.range.end == range.start => last.range.end = range.end,
                _ => {}
            }
        }
        methods
    }

    pub(super) fn il_offsets(&self, first_part: u32) -> Option<Vec<(u32, u32)>> {
        let all = self.section(DEBUG_INFO).filter(|_| self.version <= PACKED_VERSION)?;
        let entry = all.element(first_part)?;
        // Equal ones are stored once.
        let (back, next) = all.unsigned(entry)?;
        let start = if back == 0 { next } else { entry.checked_sub(back as usize)? };
        il_offsets(all.0.get(start..)?, self.version == PACKED_VERSION)
    }
}

/// A sparse array or a hash table, in the runtime's "native format".
struct Packed<'a>(&'a [u8]);

impl Packed<'_> {
    /// The low bits of its first byte count the further ones. Also gives the offset behind it.
    fn unsigned(&self, at: usize) -> Option<(u32, usize)> {
        match self.0.get(at)?.trailing_ones() as usize {
            more @ 0..4 => Some((number(self.0, at, more + 1)? >> (more + 1), at + more + 1)),
            _ => Some((number(self.0, at + 1, 4)?, at + 5)),
        }
    }

    fn length(&self) -> Option<u32> {
        Some((self.unsigned(0)?.0 >> 2).min(u32::try_from(self.0.len()).ok()?.saturating_mul(16)))
    }

    /// An array has a binary tree for each block of 16 indexes.
    fn element(&self, index: u32) -> Option<usize> {
        let (head, base) = self.unsigned(0).filter(|(head, _)| index < head >> 2)?;
        let width = 1 << (head & 3).min(2);
        let mut at = base + number(self.0, base + index as usize / 16 * width, width)? as usize;
        for bit in [8, 4, 2, 1] {
            let (node, next) = self.unsigned(at)?;
            at = match (index & bit != 0, node & 3) {
                (true, 2 | 3) => at + (node >> 2) as usize,
                (false, 1 | 3) => next,
                // The only element of its subtree.
                (_, 0) if node >> 2 == index % 16 => return Some(next),
                _ => return None,
            };
        }
        Some(at)
    }

    /// A hash table's buckets lie one after another. An entry is a byte of hash and a signed distance.
    fn values(&self) -> Option<impl Iterator<Item = usize>> {
        let head = *self.0.first()?;
        let (width, buckets) = (1 << (head & 3).min(2), 1_usize << (head >> 2).min(31));
        let [start, end] = [0, buckets]
            .map(|bucket| Some(1 + number(self.0, 1 + bucket * width, width)? as usize));
        let (mut at, end) = (start?, end?);
        Some(std::iter::from_fn(move || {
            let (distance, next) = self.unsigned(at + 1).filter(|_| at < end)?;
            let spare = 32_usize.saturating_sub(7 * (next - at - 1));
            let value =
                (at + 1).checked_add_signed(((distance << spare).cast_signed() >> spare) as isize);
            at = next;
            value
        }))
    }

    /// Its lowest bits say whether a list of fixups follows.
    fn first_part(&self, at: usize) -> Option<u32> {
        self.unsigned(at).map(|(entry, _)| entry >> (1 + (entry & 1)))
    }

    /// The first part and the row of a generic method's instance, whose entry follows its signature.
    fn instance(&self, at: usize) -> Option<(u32, u32)> {
        let mut signature = Blob(self.0.get(at..)?);
        let flags = signature.unsigned()?;
        let mut is_own = flags & IS_ELSEWHERE == 0;
        if flags & HAS_MODULE != 0 {
            signature.unsigned()?;
        }
        if flags & HAS_OWNER != 0 {
            is_own &= signature.0.first() != Some(&TYPE_OF_OTHER_MODULE);
            skip_types(&mut signature, 1, 0)?;
        }
        let method = signature.unsigned()?;
        let arguments = if flags & HAS_ARGUMENTS == 0 { 0 } else { signature.unsigned()? };
        skip_types(&mut signature, arguments + u32::from(flags & HAS_CONSTRAINT != 0), 0)?;
        Some((self.first_part(self.0.len() - signature.0.len())?, if is_own { method } else { 0 }))
    }
}

/// By their element types (ECMA-335, II.23.1.16), and those that the runtime adds.
fn skip_types(signature: &mut Blob<'_>, count: u32, depth: u32) -> Option<()> {
    let depth = Some(depth + 1).filter(|&it| it < DEEPEST_TYPE)?;
    for _ in 0..count {
        let kind = signature.byte()?;
        if matches!(kind, 0x11..=0x13 | 0x1e..=0x20 | 0x3b | TYPE_OF_OTHER_MODULE) {
            signature.unsigned()?;
        }
        if matches!(
            kind,
            0x0f | 0x10 | 0x14 | 0x15 | 0x1d | 0x1f | 0x20 | 0x3d | 0x45 | TYPE_OF_OTHER_MODULE
        ) {
            skip_types(signature, 1, depth)?;
        }
        match kind {
            // An array has a rank, and lists of sizes and lower bounds.
            0x14 if signature.unsigned()? != 0 => {
                for _ in 0..2 {
                    (0..signature.unsigned()?).try_for_each(|_| signature.unsigned().map(drop))?;
                }
            }
            0x15 => signature
                .unsigned()
                .and_then(|arguments| skip_types(signature, arguments, depth))?,
            // A pointer to a function.
            0x1b => return None,
            _ => {}
        }
    }
    Some(())
}
