//! Putting a profile together.

use std::time::{Duration, SystemTime};

use crate::{
    frame::{AddressKind, Mapping, SourceLine},
    frame_kind::{FrameKind, TRUNCATED},
    locations::{LocationId, MappingId, StoredLine},
    measure::Measure,
    model::{Header, Profile},
    profile_type::ProfileType,
    sample_type::SampleType,
    stacks::StackId,
    strings::StringId,
    tables::{SampleId, SeriesId, Tables},
    weight::Weight,
};

/// Builds a profile. Equal things get equal ids.
#[derive(Debug, Default)]
pub struct ProfileBuilder {
    profile_type: ProfileType,
    pub(crate) tables: Tables,
}

impl ProfileBuilder {
    /// An empty profile of CPU time.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty profile of any type.
    pub fn of(profile_type: ProfileType) -> Self {
        Self { profile_type, ..Self::default() }
    }

    /// A binary in user space.
    pub fn mapping(&mut self, path: &str, build_id: &str) -> MappingId {
        self.binary(path, build_id, false)
    }

    /// A part of the kernel, such as `[kernel]`, `[ext4]` or `[bpf]`.
    pub fn kernel_mapping(&mut self, name: &str, build_id: &str) -> MappingId {
        self.binary(name, build_id, true)
    }

    /// A binary of which only offsets in its file are known.
    pub fn unread_mapping(&mut self, path: &str, build_id: &str) -> MappingId {
        let addresses = AddressKind::FileOffset;
        self.tables.locations.add_mapping(Mapping { path, build_id, is_kernel: false, addresses })
    }

    /// In user space or in the kernel.
    pub fn binary(&mut self, path: &str, build_id: &str, is_kernel: bool) -> MappingId {
        let addresses = AddressKind::Linked;
        self.tables.locations.add_mapping(Mapping { path, build_id, is_kernel, addresses })
    }

    /// A position in a binary.
    ///
    /// `address` is the binary's own link-time address (in the kernel, an offset in its image),
    /// never a runtime address. `lines` run from the innermost inlined function outwards; without
    /// any, the frame reads `libfoo.so+0x1a2b`. A function without a symbol is called by
    /// [`unnamed_function`](crate::unnamed_function).
    pub fn location(
        &mut self,
        mapping: Option<MappingId>,
        address: u64,
        lines: &[SourceLine<'_>],
    ) -> LocationId {
        self.location_of_kind(FrameKind::Native, mapping, address, lines)
    }

    /// Like [`location`](Self::location). A runtime's frames keep no mapping and no address.
    pub fn location_of_kind(
        &mut self,
        kind: FrameKind,
        mapping: Option<MappingId>,
        address: u64,
        lines: &[SourceLine<'_>],
    ) -> LocationId {
        let lines: Vec<_> = lines.iter().map(|line| self.tables.locations.store(line)).collect();
        self.stored_location(kind, mapping, address, &lines)
    }

    /// A string for [`stored_location`](Self::stored_location).
    pub fn string(&mut self, text: &str) -> StringId {
        self.tables.locations.strings.add(text)
    }

    /// Like [`location_of_kind`](Self::location_of_kind), but quicker where many share long names.
    pub fn stored_location(
        &mut self,
        kind: FrameKind,
        mapping: Option<MappingId>,
        address: u64,
        lines: &[StoredLine],
    ) -> LocationId {
        self.tables.locations.add(kind, mapping, address, lines)
    }

    /// The root of a stack that could not be followed to its real one.
    pub fn truncated(&mut self) -> LocationId {
        self.tables.locations.add_marker(FrameKind::Truncation, SourceLine::named(TRUNCATED))
    }

    /// What stands for callers that were stored and are lost: `[truncated]`, and then `remark`.
    pub fn lost_callers(&mut self, remark: &str) -> StackId {
        let remark = self.location(None, 0, &[SourceLine::named(remark)]);
        let root_first = [self.truncated(), remark];
        self.tables.add_stack(root_first.into_iter())
    }

    /// The stack that has `location` as its leaf.
    pub fn call(&mut self, caller: StackId, location: LocationId) -> StackId {
        self.tables.call(caller, location)
    }

    /// The order of the labels does not matter, and an empty value is the same as none.
    pub fn series(&mut self, sample_type: SampleType, labels: &[(&str, &str)]) -> SeriesId {
        self.tables.add_series(sample_type, labels)
    }

    /// A [`series`](Self::series) in a profile that has one sample type.
    pub fn labels(&mut self, labels: &[(&str, &str)]) -> SeriesId {
        self.series(self.profile_type.first_part(), labels)
    }

    /// Counts a stack. Equal series and stacks add up. `None` if it weighs nothing.
    pub fn add(&mut self, series: SeriesId, stack: StackId, weight: Weight) -> Option<SampleId> {
        self.tables.add_sample(series, stack, weight)
    }

    /// Like [`add`](Self::add), for a stack that is given whole.
    pub fn sample(&mut self, series: SeriesId, leaf_first: &[LocationId], count: u64, value: u64) {
        let stack = self.tables.add_stack(leaf_first.iter().rev().copied());
        self.add(series, stack, Weight { count, value });
    }

    /// Like [`add`](Self::add), with a value for each of the header's [`Columns`](crate::Columns).
    pub fn add_with_columns(
        &mut self,
        series: SeriesId,
        stack: StackId,
        weight: Weight,
        columns: &[i64],
    ) {
        self.tables.add_with_columns((series, stack), weight, columns);
    }

    /// Gives the time and the context of one of the samples that `sample` has counted.
    pub fn occurrence(
        &mut self,
        sample: SampleId,
        time: SystemTime,
        value: u64,
        context: &[(&str, &str)],
    ) {
        self.tables.add_occurrence(sample, (time, value), context);
    }

    /// An estimate of the memory that building and encoding the profile takes.
    pub fn bytes(&self) -> usize {
        self.tables.bytes()
    }

    /// Where rates were mixed, `period` is that of the highest.
    pub fn finish(self, start: SystemTime, duration: Duration, period: u64) -> Profile {
        let Self { profile_type, tables } = self;
        let header = Header {
            measure: Measure::Of(profile_type),
            start: Some(start),
            duration,
            period: profile_type.period(period),
            ..Header::default()
        };
        Profile { tables, header }
    }

    /// For another tool's profile.
    pub fn finish_with(self, header: Header) -> Profile {
        Profile { tables: self.tables, header }
    }
}
