//! .NET assemblies: PE files with metadata (ECMA-335), and perhaps with precompiled code.

mod metadata;
mod names;
mod pdb;
mod ready_to_run;
mod rules;

use std::ops::Range;

use object::{
    LittleEndian, pe,
    read::pe::{ImageNtHeaders, PeFile, SectionTable},
};
use profd_runtimes::dotnet::{MAX_IL_BYTES, il_address};

use self::{metadata::Metadata, pdb::Pdb, ready_to_run::ReadyToRun};
use crate::{
    digest::Digest,
    files::{Files, usable},
    index::{Binding, Detail, Findings, IndexBuilder, Reach},
    module_info::Identity,
    want::Want,
};

/// In the header of the runtime, the directories of the metadata and of the precompiled code's header.
const METADATA_DIRECTORY: usize = 8;
const READY_TO_RUN_DIRECTORY: usize = 64;
/// That of x86-64, as precompiled code for Linux disguises it.
const LINUX_X86_64: u16 = pe::IMAGE_FILE_MACHINE_AMD64 ^ 0x7b79;

pub(crate) struct Assembly<'a> {
    image: Image<'a>,
    metadata: Metadata<'a>,
    ready_to_run: Option<ReadyToRun<'a>>,
    /// What its PDB has to begin with.
    pdb_id: Option<[u8; 16]>,
    debug_directory: &'a [u8],
}

/// The file, by the addresses that it has once it is loaded.
#[derive(Clone, Copy)]
struct Image<'a> {
    data: &'a [u8],
    sections: SectionTable<'a>,
}

impl<'a> Image<'a> {
    /// Up to the end of its section.
    fn at(&self, address: u32) -> Option<&'a [u8]> {
        self.sections.pe_data_at(self.data, address)
    }

    /// What an address and a size at `offset` in `bytes` stand for.
    fn directory(&self, bytes: &[u8], offset: usize) -> Option<&'a [u8]> {
        self.at(number(bytes, offset, 4)?)?.get(..number(bytes, offset + 4, 4)? as usize)
    }
}

/// Of up to four bytes.
fn number(bytes: &[u8], offset: usize, width: usize) -> Option<u32> {
    Some(
        bytes
            .get(offset..)?
            .get(..width)?
            .iter()
            .rev()
            .fold(0, |sum, &byte| sum << 8 | u32::from(byte)),
    )
}

impl<'a> Assembly<'a> {
    pub(crate) fn parse(data: &'a [u8]) -> Result<Self, String> {
        (Self::read::<pe::ImageNtHeaders64>(data)
            .or_else(|| Self::read::<pe::ImageNtHeaders32>(data)))
        .ok_or("it is a PE file, but no .NET assembly".into())
    }

    fn read<Headers: ImageNtHeaders>(data: &'a [u8]) -> Option<Self> {
        let file = PeFile::<Headers>::parse(data).ok()?;
        let image = Image { data, sections: file.section_table() };
        let directory = |index| file.data_directory(index)?.data(data, &image.sections).ok();
        let header = directory(pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR)?;
        let is_readable = file.nt_headers().file_header().machine.get(LittleEndian) == LINUX_X86_64;
        let code = image.directory(header, READY_TO_RUN_DIRECTORY).filter(|_| is_readable);
        let debug_directory = directory(pe::IMAGE_DIRECTORY_ENTRY_DEBUG).unwrap_or_default();
        Some(Self {
            image,
            metadata: Metadata::parse(image.directory(header, METADATA_DIRECTORY)?)?,
            ready_to_run: code.and_then(|header| ReadyToRun::parse(image, header)),
            pdb_id: pdb::id(data, debug_directory),
            debug_directory,
        })
    }

    pub(crate) fn identity(&self) -> Identity {
        let key = Digest::from(&*blake3::Hasher::new().update(self.image.data));
        Identity {
            key,
            key_covers_dwarf: true,
            build_id: self.pdb_id.map_or_else(|| key.to_string(), hex::encode),
            segments: Identity::usable_segments(self.segments()),
            marker_symbols: Vec::new(),
            is_assembly: true,
            internals: <_>::default(),
        }
    }

    /// File offset, address and size.
    fn segments(&self) -> impl Iterator<Item = (u64, u64, u64)> {
        let is_code = |it: &&pe::ImageSectionHeader| {
            it.characteristics.get(LittleEndian) & pe::IMAGE_SCN_MEM_EXECUTE != 0
        };
        self.image.sections.iter().filter(is_code).map(|section| {
            let (offset, size) = section.pe_file_range();
            (offset.into(), section.virtual_address.get(LittleEndian).into(), size.into())
        })
    }

    pub(crate) fn unwind_table(&self) -> Vec<u8> {
        rules::table(self.image, self.ready_to_run.iter().flat_map(ReadyToRun::parts))
    }

    pub(crate) fn index(&self, files: &mut dyn Files, reach: Reach) -> (Findings, Vec<u8>) {
        let (mut findings, mut builder) = (Findings::default(), IndexBuilder::new());
        let embedded = pdb::embedded(self.image.data, self.debug_directory);
        let wants = self
            .pdb_id
            .filter(|_| embedded.is_none() && reach == Reach::Everything)
            .map(|_| Want::Pdb);
        let parse = |bytes| Pdb::parse(bytes, self.pdb_id);
        let beside = usable(files, wants, &mut findings, |it| {
            Pdb::parse(it.bytes.as_ref()?, self.pdb_id).map(drop)
        })
        .next();
        let pdb = embedded
            .as_deref()
            .or_else(|| beside.as_ref()?.bytes.as_deref().ok())
            .and_then(|it| parse(it).ok());
        findings.detail = if pdb.is_some() { Detail::Lines } else { Detail::Functions };

        let names = names::of_methods(&self.metadata);
        let documents: Vec<_> =
            pdb.iter().flat_map(Pdb::documents).map(|path| builder.string(&path)).collect();
        let lines_of = |method| pdb.as_ref().map(|pdb| pdb.lines(method)).unwrap_or_default();
        let mut add =
            |name: &str, range: Range<u64>, lines: &mut dyn Iterator<Item = (u32, pdb::Line)>| {
                builder.add_symbol(range.clone(), name.as_bytes(), Binding::Unknown);
                let mut lines = lines
                    .map(|(offset, line)| (range.end.min(range.start + u64::from(offset)), line))
                    .peekable();
                // What comes before the first line counts for it.
                let mut start = range.start;
                while let Some((_, line)) = lines.next() {
                    let end = lines.peek().map_or(range.end, |next| next.0);
                    if let Some(&file) = documents.get(line.document) {
                        let location = builder.location(file, line.number);
                        builder.add_line(start..end, location);
                    }
                    start = end;
                }
            };
        for (method, name) in (1..).zip(&names) {
            let start = il_address(method, 0);
            add(name, start..start + u64::from(MAX_IL_BYTES), &mut lines_of(method).into_iter());
        }
        for code in self.ready_to_run.iter().flat_map(ReadyToRun::methods) {
            let Some(name) = names.get((code.method as usize).wrapping_sub(1)) else { continue };
            let lines = lines_of(code.method);
            let line_at =
                |il| Some(lines.get(lines.partition_point(|it| it.0 <= il).saturating_sub(1))?.1);
            let map = if lines.is_empty() {
                None
            } else {
                self.ready_to_run.as_ref().and_then(|it| it.il_offsets(code.first_part))
            };
            let map = map.filter(|it| !it.is_empty()).unwrap_or(vec![(0, 0)]);
            add(
                name,
                code.range,
                &mut map.into_iter().filter_map(|(offset, il)| Some((offset, line_at(il)?))),
            );
        }
        for (_, address, size) in self.segments().filter(|_| self.ready_to_run.is_some()) {
            add("(precompiled code)", address..address + size, &mut std::iter::empty());
        }
        (findings, builder.finish())
    }
}
