//! The executable mappings of a process.

use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
    ops::Range,
    rc::Rc,
    time::Duration,
};

use profd_symbols::{CodeSegment, ModuleInfo};
use profd_unwind::{FileOffset, LinkAddress, RuntimeAddress};
use rustix::param::page_size;

use crate::{
    clock::Timestamp,
    pipeline::files::CodeFile,
    sampler::{CodeMapping, FileMapping, Origin, Snapshot},
};

pub(super) const MAX_REGIONS: usize = 4096;
/// Making room takes a look at every region, so it is made for many at once.
const KEPT_REGIONS: usize = MAX_REGIONS / 4 * 3;
/// A region that has had a sample within this time is the last to go.
const IN_USE: Duration = Duration::from_mins(1);
/// Code that took the place of other code may soon be replaced in turn, and the sampler would
/// walk it with the wrong rules until the daemon hears of that. So it gets none for this long.
const WITHHOLD: Duration = Duration::from_secs(1);

/// V8 leaves a gap of less than this between its pages of code.
const GUARD_BYTES: u64 = 32 << 10;

/// V8 puts a copy of its builtins at a multiple of this, and other code a few pages past one.
const COPY_ALIGNMENT: u64 = 256 << 10;

/// What one `mmap` call mapped. Forked processes share it.
pub(in crate::pipeline) struct Mapping {
    /// `None` for anonymous memory.
    pub file: Option<FileMapping>,
    pub is_shared: bool,
    /// Found at the first sample.
    pub code: RefCell<Option<Rc<CodeFile>>>,
    pub last_hit: Cell<Timestamp>,
    /// Whether it has ever been uploaded to the sampler.
    pub was_uploaded: Cell<bool>,
    /// Frames that the sampler walked here before this time were walked with other code's rules.
    pub withheld_until: Timestamp,
}

/// What is left of a mapping.
#[derive(Clone)]
pub(in crate::pipeline) struct Region {
    pub range: Range<RuntimeAddress>,
    pub mapping: Rc<Mapping>,
}

/// Sorted and disjoint. A clone is cheap, and does not see later changes.
#[derive(Clone, Default)]
pub(in crate::pipeline) struct AddressSpace(Rc<Vec<Region>>);

/// Whether the sampler's copy of the mappings has become wrong.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::pipeline) enum SamplerCopy {
    Valid,
    Outdated,
}

impl AddressSpace {
    pub(in crate::pipeline) fn regions(&self) -> &[Region] {
        &self.0
    }

    pub(in crate::pipeline) fn find(&self, address: RuntimeAddress) -> Option<&Region> {
        let region = self.0.get(self.0.partition_point(|region| region.range.end <= address))?;
        (region.range.start <= address).then_some(region)
    }

    /// The anonymous regions that are not withheld at `now`, joined across guard pages.
    pub(in crate::pipeline) fn generated_code(&self, now: Timestamp) -> Vec<Range<RuntimeAddress>> {
        let is_generated =
            |it: &Region| it.mapping.file.is_none() && it.mapping.withheld_until <= now;
        let runs = self.0.chunk_by(|first, second| {
            let gap = second.range.start.0 - first.range.end.0;
            is_generated(first) && is_generated(second) && gap <= GUARD_BYTES
        });
        let whole = |run: &[Region]| run[0].range.start..run[run.len() - 1].range.end;
        runs.filter(|run| is_generated(&run[0])).map(whole).collect()
    }

    pub(in crate::pipeline) fn overlapping(&self, range: &Range<RuntimeAddress>) -> &[Region] {
        &self.0[self.positions(range)]
    }

    fn positions(&self, range: &Range<RuntimeAddress>) -> Range<usize> {
        let first = self.0.partition_point(|region| region.range.end <= range.start);
        first..self.0.partition_point(|region| region.range.start < range.end).max(first)
    }

    /// Unmapping is not reported, so code stays until other code takes its place.
    pub(super) fn insert(&mut self, new: CodeMapping, now: Timestamp) -> SamplerCopy {
        let CodeMapping { range, file, is_shared } = new;
        let positions = self.positions(&range);
        let covered = &self.0[positions.clone()];
        // A JIT compiler makes the same memory executable again and again.
        let same_kind = file.is_none() && covered.iter().all(|old| old.mapping.file.is_none());
        if range.is_empty()
            || same_kind
                && matches!(covered, [old] if old.range.start <= range.start && range.end <= old.range.end)
        {
            return SamplerCopy::Valid;
        }
        let is_live =
            |old: &Region| old.mapping.was_uploaded.get() || old.mapping.withheld_until > now;
        let mut outdated = !same_kind && covered.iter().any(is_live);
        let mapping = Rc::new(Mapping {
            file,
            is_shared,
            code: RefCell::default(),
            last_hit: Cell::default(),
            was_uploaded: Cell::new(same_kind && covered.iter().any(is_live)),
            withheld_until: if outdated { now + WITHHOLD } else { Timestamp::default() },
        });
        let part = |old: &Region, range| Region { range, mapping: old.mapping.clone() };
        let before = covered.first().map(|old| part(old, old.range.start..range.start));
        let after = covered.last().map(|old| part(old, range.end..old.range.end));
        let pieces = [before, Some(Region { range, mapping }), after];
        let regions = Rc::make_mut(&mut self.0);
        regions.splice(
            positions,
            pieces.into_iter().flatten().filter(|piece| !piece.range.is_empty()),
        );
        if regions.len() > MAX_REGIONS {
            outdated |= make_room(regions, now) == SamplerCopy::Outdated;
        }
        if outdated { SamplerCopy::Outdated } else { SamplerCopy::Valid }
    }

    /// Takes each anonymous region that has just the pages for a copy of `original` to be that code.
    pub(in crate::pipeline) fn adopt_copies(
        &mut self,
        original: Range<RuntimeAddress>,
        now: Timestamp,
    ) -> SamplerCopy {
        let Some(Region { mapping, .. }) = self.find(original.start).cloned() else {
            return SamplerCopy::Valid;
        };
        let size = (original.end.0 - original.start.0).next_multiple_of(page_size() as u64);
        let is_copy = |Region { range, mapping }: &&Region| {
            mapping.file.is_none()
                && range.end.0 - range.start.0 == size
                && range.start.0.is_multiple_of(COPY_ALIGNMENT)
        };
        let as_file = |Region { range, .. }: &Region| {
            let file = mapping.file.as_ref()?;
            let origin = Origin::Offset(file_offset(file, original.start)?);
            let file = Some(FileMapping { range: range.clone(), origin, ..file.clone() });
            Some(CodeMapping { range: range.clone(), file, is_shared: false })
        };
        let copies: Vec<_> = self.0.iter().filter(is_copy).filter_map(as_file).collect();
        let starts: Vec<_> = copies.iter().map(|copy| copy.range.start).collect();
        let sampler_copy = self.merge(copies, now);
        // The file cannot be reached through an anonymous mapping.
        for copy in starts.into_iter().filter_map(|start| self.find(start)) {
            copy.mapping.code.borrow_mut().clone_from(&mapping.code.borrow());
        }
        sampler_copy
    }

    /// Adds whatever it lacks of the mappings that a process has now.
    pub(super) fn merge(&mut self, current: Vec<CodeMapping>, now: Timestamp) -> SamplerCopy {
        let mut copy = SamplerCopy::Valid;
        for new in current {
            let is_known = self.find(new.range.start).is_some_and(|old| {
                let files = old.mapping.file.as_ref().zip(new.file.as_ref());
                new.range.end <= old.range.end
                    && files.is_some_and(|(old, new)| is_same_code(old, new))
            });
            if !is_known && self.insert(new, now) == SamplerCopy::Outdated {
                copy = SamplerCopy::Outdated;
            }
        }
        copy
    }
}

/// Keeps the regions that are in use, then files before anonymous code, and then the largest.
fn make_room(regions: &mut Vec<Region>, now: Timestamp) -> SamplerCopy {
    regions.select_nth_unstable_by_key(KEPT_REGIONS, |Region { range, mapping }| {
        let last_hit = mapping.last_hit.get();
        let is_in_use = last_hit > Timestamp::default() && now < last_hit + IN_USE;
        Reverse((is_in_use, mapping.file.is_some(), last_hit, range.end.0 - range.start.0))
    });
    let was_uploaded =
        regions.drain(KEPT_REGIONS..).any(|region| region.mapping.was_uploaded.get());
    regions.sort_unstable_by_key(|region| region.range.start);
    if was_uploaded { SamplerCopy::Outdated } else { SamplerCopy::Valid }
}

/// Leaves no more mappings than a process may have: files before anonymous code, and then the largest.
pub(super) fn trim(snapshot: &mut Snapshot) {
    let Snapshot { mappings, executable, .. } = snapshot;
    let own = executable.map(|position| mappings[position].range.start);
    mappings.select_nth_unstable_by_key(KEPT_REGIONS, |CodeMapping { range, file, .. }| {
        Reverse((Some(range.start) == own, file.is_some(), range.end.0 - range.start.0))
    });
    mappings.truncate(KEPT_REGIONS);
    mappings.sort_unstable_by_key(|mapping| mapping.range.start);
    *executable = mappings.iter().position(|mapping| Some(mapping.range.start) == own);
}

fn is_same_code(old: &FileMapping, new: &FileMapping) -> bool {
    let same_place = match new.origin {
        Origin::Offset(offset) => file_offset(old, new.range.start) == Some(offset),
        Origin::CodeStart(_) => true,
    };
    same_place && (old.name.device, old.name.inode) == (new.name.device, new.name.inode)
}

pub(in crate::pipeline) fn file_offset(
    file: &FileMapping,
    address: RuntimeAddress,
) -> Option<FileOffset> {
    let Origin::Offset(start) = file.origin else { return None };
    Some(FileOffset(start.0.checked_add(address.0.checked_sub(file.range.start.0)?)?))
}

/// Where each code segment lies in the process, and its first link address. Each has its own bias.
pub(in crate::pipeline) fn segments<'a>(
    file: &'a FileMapping,
    module: &'a ModuleInfo,
) -> impl Iterator<Item = (Range<RuntimeAddress>, LinkAddress)> + 'a {
    let first = module.code_segments().first().map_or(0, |segment| segment.address.0);
    module.code_segments().iter().filter_map(move |&CodeSegment { file_offset, address, size }| {
        let start = match file.origin {
            Origin::Offset(mapped) => {
                i128::from(file.range.start.0) + i128::from(file_offset.0) - i128::from(mapped.0)
            }
            Origin::CodeStart(start) => {
                i128::from(start.0) + i128::from(address.0) - i128::from(first)
            }
        };
        let start = u64::try_from(start).ok()?;
        Some((RuntimeAddress(start)..RuntimeAddress(start.checked_add(size)?), address))
    })
}

pub(in crate::pipeline) fn link_address(
    file: &FileMapping,
    module: &ModuleInfo,
    address: RuntimeAddress,
) -> Option<LinkAddress> {
    let (range, first) = segments(file, module).find(|(range, _)| range.contains(&address))?;
    Some(LinkAddress(first.0 + (address.0 - range.start.0)))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::sampler::FileName;

    fn mapping(start: u64, length: u64, inode: u64) -> CodeMapping {
        let range = RuntimeAddress(start)..RuntimeAddress(start + length);
        let name = FileName { inode, ..FileName::default() };
        let origin = Origin::Offset(FileOffset(0));
        let file = FileMapping { name, range: range.clone(), origin, seen: Timestamp(0) };
        CodeMapping { range, file: (inode != 0).then_some(file), is_shared: false }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_address_belongs_to_the_last_mapping_that_covered_it(
            mappings in vec((0..40_u64, 0..12_u64, 0..4_u64), 0..20),
        ) {
            let mut space = AddressSpace::default();
            let mut model = [None; 60];
            for (start, length, inode) in mappings {
                let _ = space.insert(mapping(start, length, inode), Timestamp(1));
                for (offset, slot) in (0..length).zip(model.iter_mut().skip(start.try_into().unwrap())) {
                    *slot = Some((inode != 0).then_some((inode, Some(FileOffset(offset)))));
                }
            }
            for (address, expected) in (0..).map(RuntimeAddress).zip(model) {
                let place = |file: &FileMapping| (file.name.inode, file_offset(file, address));
                let found = space.find(address).map(|region| region.mapping.file.as_ref().map(place));
                prop_assert_eq!(found, expected);
            }
        }
    }

    #[test]
    fn replacing_code_that_the_sampler_knows_withholds_the_new_code() {
        let mut space = AddressSpace::default();
        let withheld = |space: &AddressSpace| space.regions()[0].mapping.withheld_until;
        assert_eq!(space.insert(mapping(0, 8, 1), Timestamp(1)), SamplerCopy::Valid);
        assert_eq!(space.insert(mapping(0, 8, 2), Timestamp(2)), SamplerCopy::Valid);
        space.regions()[0].mapping.was_uploaded.set(true);
        assert_eq!(space.merge(vec![mapping(0, 8, 2)], Timestamp(3)), SamplerCopy::Valid);
        assert_eq!(space.insert(mapping(0, 8, 3), Timestamp(4)), SamplerCopy::Outdated);
        assert_eq!(withheld(&space), Timestamp(4) + WITHHOLD);
        let _ = space.insert(mapping(0, 8, 4), Timestamp(5));
        assert_eq!(withheld(&space), Timestamp(5) + WITHHOLD);
    }

    #[test]
    fn anonymous_code_makes_room_before_files_do() {
        let mut space = AddressSpace::default();
        for number in 0..5000 {
            let _ = space.insert(mapping(number * 2, 1, (number == 0).into()), Timestamp(1));
        }
        assert!((KEPT_REGIONS..=MAX_REGIONS).contains(&space.regions().len()));
        assert!(space.find(RuntimeAddress(0)).is_some());
    }

    #[test]
    fn code_in_use_and_large_code_outlast_any_number_of_small_files() {
        let mut space = AddressSpace::default();
        let _ = space.merge(vec![mapping(0, 1, 0), mapping(1 << 20, 99, 1)], Timestamp(1));
        space.regions()[0].mapping.last_hit.set(Timestamp(1));
        for number in 1..20_000 {
            let _ = space.insert(mapping(number * 2, 1, 2), Timestamp(2));
        }
        assert!(space.regions().is_sorted_by_key(|region| region.range.start));
        assert!([0, 1 << 20].iter().all(|&address| space.find(RuntimeAddress(address)).is_some()));
    }
}
