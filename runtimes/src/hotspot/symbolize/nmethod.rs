//! Which methods an nmethod is running at an address.
//!
//! It has a `PcDesc` for each call and safepoint, sorted by address. That points into a chain of
//! *scopes*, from the innermost inlined method outwards.

use std::ops::Range;

use profd_unwind::Machine;

use super::{pushes, stream::Encoding};
use crate::{
    hotspot::{
        id::{AT_ENTRY, IN_EPILOGUE, NOWHERE},
        layout::{BlobLayout, Field, Header},
        tables::{Missing, Result, Tables},
    },
    memory::Memory,
};

const DESCRIPTOR_BYTES: u16 = 16;
/// Of the descriptors, and of the code between two of them.
const MAX_READ_BYTES: u64 = 1 << 20;
/// Well past HotSpot's own limits on inlining.
const MAX_SCOPES: usize = 128;
/// Three numbers of up to five bytes.
const SCOPE_BYTES: usize = 15;

/// A `Method`, and a position in it.
pub(super) type Scope = (u64, u32);

/// A part of an nmethod: a pointer, or an offset from the blob, and perhaps another offset.
#[derive(Clone, Copy)]
struct Section(Field, Option<Field>);

pub(super) struct Nmethods {
    blob: BlobLayout,
    machine: Machine,
    encoding: Encoding,
    method: Field,
    descriptors: Section,
    descriptors_end: Section,
    scopes: Section,
    metadata: Section,
}

/// A `PcDesc`.
#[derive(Clone, Copy)]
struct Descriptor {
    /// The position just past its instruction.
    end: u32,
    scope: u32,
}

impl Nmethods {
    pub(super) fn new(
        tables: &Tables,
        blob: BlobLayout,
        machine: Machine,
        encoding: Encoding,
    ) -> Result<Self> {
        let field = |names| tables.field(blob.block_bytes, names);
        let plain = |names| Ok(Section(field(names)?, None));
        let sum = |base, offset| Ok(Section(field(base)?, Some(field(offset)?)));
        if tables.size("PcDesc")? != DESCRIPTOR_BYTES {
            return Err(Missing("PcDesc".into()));
        }
        // JDK 23 moved the debug information out of the code cache, and JDK 25 the metadata.
        let (descriptors, descriptors_end, scopes, metadata) =
            if tables.has("nmethod::_immutable_data") {
                let scopes = sum("nmethod::_immutable_data", "nmethod::_scopes_data_offset")?;
                let metadata = sum("CodeBlob::_mutable_data", "CodeBlob::_relocation_size")
                    .or_else(|_| sum("CodeBlob::_data_offset", "nmethod::_metadata_offset"))?;
                (
                    sum("nmethod::_immutable_data", "nmethod::_scopes_pcs_offset")?,
                    scopes,
                    scopes,
                    metadata,
                )
            } else {
                (
                    plain("nmethod::_scopes_pcs_offset")?,
                    plain("nmethod::_dependencies_offset")?,
                    plain("CompiledMethod::_scopes_data_begin|nmethod::_scopes_data_offset")?,
                    plain("nmethod::_metadata_offset")?,
                )
            };
        let method = field("CompiledMethod::_method|nmethod::_method")?;
        Ok(Self { blob, machine, encoding, method, descriptors, descriptors_end, scopes, metadata })
    }

    /// An nmethod whose classes may have been unloaded has none.
    pub(super) fn has_method(&self, header: &Header) -> bool {
        header.get(self.method) != 0
    }

    /// Innermost first, with the positions that have the same.
    pub(super) fn scopes(
        &self,
        memory: &dyn Memory,
        block: u64,
        header: &Header,
        position: u32,
    ) -> Option<(Range<u32>, Vec<Scope>)> {
        let own = |position| vec![(header.get(self.method), position)];
        if matches!(position, AT_ENTRY | NOWHERE) {
            return Some((position..position + 1, own(position)));
        }
        let (flag, offset) = (position & IN_EPILOGUE, position & (IN_EPILOGUE - 1));
        let descriptors = self.descriptors(memory, block, header)?;
        let next = descriptors.partition_point(|it| it.end <= offset);
        let (before, after) = (descriptors.get(next.wrapping_sub(1)), descriptors.get(next));
        let positions =
            before.map_or(0, |it| it.end) + flag..after.map_or(IN_EPILOGUE, |it| it.end) + flag;
        // HotSpot itself takes the next one. What follows an epilogue has nothing to do with it.
        let scopes = match (after.filter(|_| flag == 0), before) {
            (Some(after), _) => self.chain(memory, block, header, after.scope)?,
            (None, Some(before)) => vec![self.chain(memory, block, header, before.scope)?.pop()?],
            (None, None) => own(AT_ENTRY),
        };
        Some((positions, scopes))
    }

    /// Narrows `positions`, which have no safepoint inside, to those whose stack is as at `position`.
    /// Says whether there is more on it than the frame.
    pub(super) fn find_pushes(
        &self,
        memory: &dyn Memory,
        block: u64,
        header: &Header,
        position: u32,
        positions: &mut Range<u32>,
    ) -> Option<bool> {
        let offset = |field| self.start(Section(field, None), block, header).wrapping_sub(block);
        let complete =
            offset(self.blob.code).wrapping_add_signed(header.signed(self.blob.frame_complete));
        let start = u32::try_from(complete).ok()?.max(positions.start);
        let end = u32::try_from(offset(self.blob.stubs)).ok()?.min(positions.end);
        if !(start..end).contains(&position) || u64::from(end - start) > MAX_READ_BYTES {
            return Some(false);
        }
        let code = memory.bytes(block.wrapping_add(start.into()), (end - start) as usize)?;
        let (alike, is_deeper) = pushes::around(self.machine, &code, (position - start) as usize);
        *positions =
            start + u32::try_from(alike.start).ok()?..start + u32::try_from(alike.end).ok()?;
        Some(is_deeper)
    }

    fn start(&self, Section(base, offset): Section, block: u64, header: &Header) -> u64 {
        let base = header.address(base, block.wrapping_add(self.blob.block_bytes.into()));
        base.wrapping_add(offset.map_or(0, |offset| header.get(offset)))
    }

    /// Without those that only mark the two ends.
    fn descriptors(
        &self,
        memory: &dyn Memory,
        block: u64,
        header: &Header,
    ) -> Option<Vec<Descriptor>> {
        let start = self.start(self.descriptors, block, header);
        let length = self.start(self.descriptors_end, block, header).checked_sub(start)?;
        (length <= MAX_READ_BYTES).then_some(())?;
        let bytes = memory.bytes(start, length.try_into().ok()?)?;
        let code = self.start(Section(self.blob.code, None), block, header).wrapping_sub(block);
        let code = u32::try_from(code).ok()?;
        let parse = |bytes: &[u8; DESCRIPTOR_BYTES as usize]| {
            let [offset, scope, _, _]: [u32; 4] = zerocopy::transmute!(*bytes);
            let end = code.checked_add(offset).filter(|&end| end < IN_EPILOGUE && scope != 0)?;
            Some(Descriptor { end, scope })
        };
        let descriptors: Vec<_> = bytes.as_chunks().0.iter().filter_map(parse).collect();
        descriptors.is_sorted_by_key(|it| it.end).then_some(descriptors)
    }

    /// A scope is the offset of its caller's or 0, its method's number from 1, and its bytecode index
    /// plus one.
    fn chain(
        &self,
        memory: &dyn Memory,
        block: u64,
        header: &Header,
        mut next: u32,
    ) -> Option<Vec<Scope>> {
        let [data, metadata] = [self.scopes, self.metadata].map(|it| self.start(it, block, header));
        let mut scopes = Vec::new();
        while next != 0 && scopes.len() < MAX_SCOPES {
            let bytes = memory.bytes(data.wrapping_add(next.into()), SCOPE_BYTES)?;
            let mut rest = bytes.as_slice();
            let [caller, number, index] = [(); 3].map(|()| self.encoding.unsigned(&mut rest));
            let method = memory.word(metadata, 8 * u64::from(number?.checked_sub(1)?))?;
            scopes.push((method, index?.checked_sub(1).unwrap_or(AT_ENTRY)));
            next = caller?;
        }
        (scopes.last()?.0 == header.get(self.method) && next == 0).then_some(scopes)
    }
}
