//! Files and lines from a portable PDB, which lies beside its assembly or inside it.

use std::io::Read;

use flate2::read::DeflateDecoder;

use super::{
    metadata::{DOCUMENTS, METHOD_LINES, Metadata},
    number,
};

const DEBUG_ENTRY_BYTES: usize = 28;
/// Types of debug entries, the first with the version that marks a PDB as portable.
const CODE_VIEW: u32 = 2;
const PORTABLE: u32 = 0x504d;
const EMBEDDED: u32 = 17;
const MAX_EMBEDDED_BYTES: u64 = 256 << 20;
const MAX_PATH_BYTES: usize = 4096;

pub(super) struct Pdb<'a>(Metadata<'a>);

#[derive(Clone, Copy)]
pub(super) struct Line {
    /// Its place in [`Pdb::documents`].
    pub document: usize,
    pub number: u32,
}

fn entry<'a>(
    file: &'a [u8],
    directory: &[u8],
    is_wanted: impl Fn(u32, u32) -> bool,
) -> Option<&'a [u8]> {
    directory.chunks_exact(DEBUG_ENTRY_BYTES).find_map(|entry| {
        is_wanted(number(entry, 12, 4)?, number(entry, 10, 2)?).then_some(())?;
        file.get(number(entry, 24, 4)? as usize..)?.get(..number(entry, 16, 4)? as usize)
    })
}

pub(super) fn id(file: &[u8], directory: &[u8]) -> Option<[u8; 16]> {
    let record = entry(file, directory, |kind, version| (kind, version) == (CODE_VIEW, PORTABLE))?;
    record.strip_prefix(b"RSDS")?.first_chunk().copied()
}

pub(super) fn embedded(file: &[u8], directory: &[u8]) -> Option<Vec<u8>> {
    let compressed =
        entry(file, directory, |kind, _| kind == EMBEDDED)?.strip_prefix(b"MPDB")?.get(4..)?;
    let mut bytes = Vec::new();
    DeflateDecoder::new(compressed).take(MAX_EMBEDDED_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

impl<'a> Pdb<'a> {
    pub(super) fn parse(bytes: &'a [u8], id: Option<[u8; 16]>) -> Result<Self, String> {
        let metadata = Metadata::parse(bytes).ok_or("it is damaged")?;
        let own = metadata.stream("#Pdb").and_then(<[u8]>::first_chunk).copied();
        (own == id).then_some(Self(metadata)).ok_or("it is of another build".into())
    }

    /// Their paths. Each is stored as a separator and parts.
    pub(super) fn documents(&self) -> impl Iterator<Item = Vec<u8>> {
        let path = |row| {
            let mut name = self.0.blob(self.0.cell(DOCUMENTS, row, 0)?)?;
            // One that was compiled on Windows then has a base name too.
            let separator = name.byte().filter(|&it| it != 0).map(|_| b'/');
            let mut length = 0;
            let parts =
                std::iter::from_fn(|| Some(self.0.blob(name.unsigned()?)?.0)).take_while(|part| {
                    length += part.len() + 1;
                    length <= MAX_PATH_BYTES
                });
            Some(parts.collect::<Vec<_>>().join(separator.as_slice()))
        };
        self.0.rows(DOCUMENTS).map(move |row| path(row).unwrap_or_default())
    }

    /// A method's sequence points, each with its offset in IL. Hidden ones count for the one before.
    pub(super) fn lines(&self, method: u32) -> Vec<(u32, Line)> {
        let mut lines = Vec::new();
        self.read_lines(method, &mut lines);
        lines
    }

    /// All numbers but the first of each kind are differences.
    fn read_lines(&self, method: u32, lines: &mut Vec<(u32, Line)>) -> Option<()> {
        let mut points = self.0.blob(self.0.cell(METHOD_LINES, method, 1)?)?;
        let _signature = points.unsigned()?;
        let mut document = self
            .0
            .cell(METHOD_LINES, method, 0)
            .filter(|&it| it != 0)
            .or_else(|| points.unsigned())?;
        let (mut offset, mut number) = (None::<u32>, None::<u32>);
        loop {
            let step = points.unsigned()?;
            if step == 0 && offset.is_some() {
                document = points.unsigned()?;
                continue;
            }
            offset = Some(offset.unwrap_or(0).checked_add(step)?);
            if (points.unsigned()?, points.unsigned()?) == (0, 0) {
                continue;
            }
            number = Some(match number {
                Some(last) => last.checked_add_signed(points.signed()?)?,
                None => points.unsigned()?,
            });
            let _column = points.unsigned()?;
            lines.push((
                offset?,
                Line { document: (document as usize).wrapping_sub(1), number: number? },
            ));
        }
    }
}
