//! Putting a profile together.

use std::time::{Duration, SystemTime};

use crate::{
    model::{AddressKind, Header, Mapping, Profile, SourceLine, TRUNCATED},
    profile_type::ProfileType,
    tables::{LabelsId, LocationId, MappingId, StoredLine, StringId, Tables, Weight},
};

/// Builds a profile. Equal things get equal ids.
#[derive(Debug, Default)]
pub struct ProfileBuilder {
    profile_type: ProfileType,
    tables: Tables,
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
        self.tables.add_mapping(Mapping {
            path,
            build_id,
            is_kernel: false,
            addresses: AddressKind::Linked,
        })
    }

    /// A part of the kernel, such as `[kernel]`, `[ext4]` or `[bpf]`.
    pub fn kernel_mapping(&mut self, name: &str, build_id: &str) -> MappingId {
        self.tables.add_mapping(Mapping {
            path: name,
            build_id,
            is_kernel: true,
            addresses: AddressKind::Linked,
        })
    }

    /// A place in code.
    ///
    /// `address` is the binary's own link-time address (in the kernel, an offset in its image),
    /// never a runtime address. `lines` run from the innermost inlined function outwards; without
    /// any, the frame reads `libfoo.so+0x1a2b`.
    pub fn location(
        &mut self,
        mapping: Option<MappingId>,
        address: u64,
        lines: &[SourceLine<'_>],
    ) -> LocationId {
        self.tables.add_location(mapping, address, lines)
    }

    /// A text for [`named_location`](Self::named_location).
    pub fn string(&mut self, text: &str) -> StringId {
        self.tables.add_string(text)
    }

    /// Like [`location`](Self::location), but quicker where many places share long names.
    /// `None` unless there are lines, and each has a name.
    pub fn named_location(
        &mut self,
        mapping: Option<MappingId>,
        address: u64,
        lines: Box<[StoredLine]>,
    ) -> Option<LocationId> {
        self.tables.add_stored_location(mapping, address, lines)
    }

    /// The root of a stack that could not be followed to its real one.
    pub fn truncated(&mut self) -> LocationId {
        self.location(None, 0, &[SourceLine::named(TRUNCATED)])
    }

    /// A set of labels. Their order does not matter, and an empty value is the same as none.
    pub fn labels(&mut self, labels: &[(&str, &str)]) -> LabelsId {
        self.tables.add_labels(labels)
    }

    /// Counts a stack. Equal labels and stacks add up.
    pub fn sample(
        &mut self,
        labels: LabelsId,
        leaf_first: &[LocationId],
        count: u64,
        nanoseconds: u64,
    ) {
        self.tables.add_sample(labels, leaf_first, Weight { count, value: nanoseconds });
    }

    /// An estimate of the memory that building the profile and writing it as pprof takes.
    pub fn bytes(&self) -> usize {
        self.tables.bytes()
    }

    /// Where rates were mixed, `period_nanoseconds` is that of the highest.
    pub fn finish(self, start: SystemTime, duration: Duration, period_nanoseconds: u64) -> Profile {
        let Self { profile_type, tables } = self;
        let header = Header {
            measure: profile_type.measure(),
            start: Some(start),
            duration,
            period: profile_type.period(period_nanoseconds),
            comments: Vec::new(),
        };
        Profile { tables, header }
    }
}
