//! Line programs and their tables of files.

use std::ops::Range;

use super::UnitRef;
use crate::code::Code;
use crate::index::{IndexBuilder, LocationId, StringId};

/// A unit's source files. A path is put together when it is first used.
pub(super) struct FileTable<'u, 'a> {
    unit: UnitRef<'u, 'a>,
    paths: Vec<Option<StringId>>,
}

impl<'u, 'a> FileTable<'u, 'a> {
    pub(super) fn new(unit: UnitRef<'u, 'a>) -> Self {
        // Before DWARF 5, files count from 1.
        let count =
            unit.line_program.as_ref().map_or(0, |program| program.header().file_names().len() + 1);
        Self { unit, paths: vec![None; count] }
    }

    pub(super) fn location(
        &mut self,
        builder: &mut IndexBuilder,
        file: Option<u64>,
        line: u64,
    ) -> LocationId {
        let path =
            file.and_then(|file| {
                let slot = self.paths.get_mut(usize::try_from(file).ok()?)?;
                Some(*slot.get_or_insert_with(|| {
                    builder.string(&path(self.unit, file).unwrap_or_default())
                }))
            });
        builder.location(path.unwrap_or_default(), line.try_into().unwrap_or(0))
    }
}

fn path(unit: UnitRef<'_, '_>, index: u64) -> Option<Vec<u8>> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index).filter(|_| index > 0 || header.version() >= 5)?;
    // Directory 0 is the compilation directory itself.
    let mut path = Vec::new();
    if file.directory_index() != 0 {
        push(&mut path, unit.comp_dir.map_or(&[], |directory| directory.slice()));
    }
    if let Some(directory) = file.directory(header) {
        push(&mut path, unit.attr_string(directory).ok()?.slice());
    }
    push(&mut path, unit.attr_string(file.path_name()).ok()?.slice());
    Some(path)
}

fn push(path: &mut Vec<u8>, part: &[u8]) {
    if part.starts_with(b"/") {
        path.clear();
    } else if !path.is_empty() && !path.ends_with(b"/") {
        path.push(b'/');
    }
    path.extend_from_slice(part);
}

pub(super) fn read(
    builder: &mut IndexBuilder,
    unit: UnitRef<'_, '_>,
    files: &mut FileTable<'_, '_>,
    code: &Code,
) -> gimli::Result<Vec<(Range<u64>, LocationId)>> {
    let mut lines = Vec::new();
    let Some(program) = unit.line_program.clone() else { return Ok(lines) };
    let mut rows = program.rows();
    let mut sequence: Vec<(u64, u64, u64)> = Vec::new();
    while let Some((_, row)) = rows.next_row()? {
        sequence.push((row.address(), row.file_index(), row.line().map_or(0, u64::from)));
        if !row.end_sequence() {
            continue;
        }
        // Discarded code starts at 0, and can be long enough to reach into code that was kept. Some JIT
        // compilers write rows that lead nowhere near their function.
        if code.has_functions(&(sequence[0].0..row.address())) {
            for &[(start, file, line), (end, ..)] in
                sequence.array_windows().filter(|[row, next]| row.0 < next.0)
            {
                lines.push((start..end, files.location(builder, Some(file), line)));
            }
        }
        sequence.clear();
    }
    Ok(lines)
}
