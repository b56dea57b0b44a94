//! Which build a file is, and where its code lies.

use std::ops::Range;

use object::{Object, ObjectSection};

use super::Elf;
use crate::digest::Digest;
use crate::internals::GoRuntime;
use crate::module_info::Identity;

/// With more DWARF than this, reading it would keep samples waiting, so the key leaves it out.
const MOST_DWARF_TO_HASH: usize = 64 << 20;

impl Elf<'_> {
    pub(crate) fn identity(&self, go: Option<GoRuntime>) -> Identity {
        let claimed_id = self.claimed_id();
        let mut skipped = self.dwarf_ranges();
        if claimed_id.is_none()
            || skipped.iter().map(Range::len).sum::<usize>() <= MOST_DWARF_TO_HASH
        {
            skipped.clear();
        }
        // The section headers are hashed, so two files with one key also skip the same ranges.
        let mut hasher = blake3::Hasher::new();
        let mut position = 0;
        for range in &skipped {
            hasher.update(&self.data[position..range.start.max(position)]);
            position = range.end.max(position);
        }
        let key = Digest::from(&*hasher.update(&self.data[position..]));
        Identity {
            is_assembly: false,
            internals: self.internals(go),
            key,
            key_covers_dwarf: skipped.is_empty(),
            build_id: claimed_id.unwrap_or_else(|| key.to_string()),
            segments: self.code_segments(),
            marker_symbols: self.marker_symbols(),
        }
    }

    /// The GNU build-id in hex, else the Go build id.
    pub(crate) fn claimed_id(&self) -> Option<String> {
        self.gnu_build_id().or_else(|| self.go_build_id())
    }

    pub(crate) fn gnu_build_id(&self) -> Option<String> {
        self.object.build_id().ok()?.map(hex::encode).filter(|id| is_usable(id))
    }

    /// The address and size of `.text`, which a debug file keeps.
    pub(crate) fn text(&self) -> Option<(u64, u64)> {
        self.object.section_by_name(".text").map(|text| (text.address(), text.size()))
    }

    fn go_build_id(&self) -> Option<String> {
        // A note: two sizes and a type, the owner "Go" padded to four bytes, then the id.
        let note = self.object.section_by_name(".note.go.buildid")?.data().ok()?;
        let id =
            str::from_utf8(note.get(12..)?.strip_prefix(b"Go\0\0")?).ok()?.trim_end_matches('\0');
        is_usable(id).then(|| id.into())
    }

    /// Where the file holds DWARF that plays no part in unwinding, in order.
    fn dwarf_ranges(&self) -> Vec<Range<usize>> {
        let range = |section: object::Section<'_, '_>| {
            section
                .name()
                .ok()
                .filter(|name| name.starts_with(".debug_") && *name != ".debug_frame")?;
            let (offset, size) = section.file_range()?;
            let range = offset.try_into().ok()?..offset.checked_add(size)?.try_into().ok()?;
            self.data.get(range.clone()).map(|_| range)
        };
        let mut ranges: Vec<Range<usize>> = self.object.sections().filter_map(range).collect();
        ranges.sort_by_key(|range| range.start);
        ranges
    }

    pub(super) fn code_segments(&self) -> Vec<(u64, u64, u64)> {
        let mut segments = self.stated_segments();
        if segments.is_empty() || self.segments_contradict_sections() {
            segments = self.section_segments().collect();
        }
        Identity::usable_segments(segments)
    }
}

fn is_usable(id: &str) -> bool {
    (1..=Identity::LONGEST_BUILD_ID).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_graphic())
}
