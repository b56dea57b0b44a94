//! A finished profile, and the views through which it is read.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use crate::{
    profile_type::ProfileType,
    tables::{LabelsId, LocationId, StackId, Tables},
};

pub(crate) const TRUNCATED: &str = "[truncated]";

/// Weighted, labelled stacks over a span of time.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub(crate) tables: Tables,
    pub(crate) header: Header,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Header {
    pub(crate) measure: Measure,
    pub(crate) start: Option<SystemTime>,
    pub(crate) duration: Duration,
    pub(crate) period: u64,
    pub(crate) comments: Vec<String>,
}

/// What the values of a profile's samples stand for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Measure {
    /// Nanoseconds on a CPU.
    #[default]
    Cpu,
    /// Nanoseconds blocked or waiting for a CPU. Counts are of waits that began.
    OffCpu,
    /// Nanoseconds on a CPU and off it. The label [`STATE`](crate::STATE) tells which.
    Wall,
    /// Samples of unknown worth, as in folded text.
    Samples,
    /// Millionths of those, from folded text whose counts have fractions.
    Fractions,
    /// Another tool's sample type.
    Other {
        /// Such as `inuse_space`.
        name: String,
        /// Such as `bytes`.
        unit: String,
    },
}

impl Measure {
    /// Never [`Self::Wall`], since the name alone does not promise the label.
    pub(crate) fn new(name: &str, unit: &str) -> Self {
        match (name, unit) {
            ("cpu", "nanoseconds") => Self::Cpu,
            ("off_cpu", "nanoseconds") => Self::OffCpu,
            ("samples", "count") => Self::Samples,
            ("weight", "millionths") => Self::Fractions,
            _ => Self::Other { name: name.to_owned(), unit: unit.to_owned() },
        }
    }

    /// `None` unless it is threads' time, in nanoseconds.
    pub fn profile_type(&self) -> Option<ProfileType> {
        ProfileType::ALL.into_iter().find(|it| it.measure() == *self)
    }

    /// Whether it is off-CPU or wall time, of which a count of samples says little.
    pub fn has_off_cpu(&self) -> bool {
        matches!(self, Self::OffCpu | Self::Wall)
    }

    /// The name and unit, as pprof spells them.
    pub fn name_and_unit(&self) -> (&str, &str) {
        match self {
            Self::Cpu => ("cpu", "nanoseconds"),
            Self::OffCpu => ("off_cpu", "nanoseconds"),
            Self::Wall => ("wall", "nanoseconds"),
            Self::Samples => ("samples", "count"),
            Self::Fractions => ("weight", "millionths"),
            Self::Other { name, unit } => (name, unit),
        }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("CPU time"),
            Self::OffCpu => f.write_str("off-CPU time"),
            Self::Wall => f.write_str("wall time"),
            Self::Samples | Self::Fractions => f.write_str("bare samples"),
            Self::Other { name, unit } => write!(f, "{name}/{unit}"),
        }
    }
}

impl Profile {
    /// One entry for each distinct pair of labels and stack.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample<'_>> {
        self.tables.samples.iter().map(|(&(labels, stack), weight)| Sample {
            count: weight.count,
            value: weight.value,
            tables: &self.tables,
            labels,
            stack,
        })
    }

    /// The frames at one of [`Sample::locations`], innermost first. There is at least one.
    pub fn frames_at(&self, location: LocationId) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        self.tables.frames(location)
    }

    /// The sum of the samples' counts.
    pub fn total_count(&self) -> u64 {
        self.samples().map(|sample| sample.count).fold(0, u64::saturating_add)
    }

    /// The sum of the samples' values.
    pub fn total_value(&self) -> u64 {
        self.samples().map(|sample| sample.value).fold(0, u64::saturating_add)
    }

    /// The sum of the counts of the samples that are [truncated](Sample::is_truncated).
    pub fn truncated_count(&self) -> u64 {
        let truncated = self.samples().filter(Sample::is_truncated);
        truncated.map(|sample| sample.count).fold(0, u64::saturating_add)
    }

    /// What the values stand for.
    pub fn measure(&self) -> &Measure {
        &self.header.measure
    }

    /// When it began, if that is known.
    pub fn start(&self) -> Option<SystemTime> {
        self.header.start
    }

    /// The time that it spans, or zero if that is not known.
    pub fn duration(&self) -> Duration {
        self.header.duration
    }

    /// The value of one sample at the highest rate that was in force, or 0 if that is not known.
    pub fn period(&self) -> u64 {
        self.header.period
    }

    /// Its free text.
    pub fn comments(&self) -> &[String] {
        &self.header.comments
    }

    /// Adds free text about the profile.
    pub fn add_comment(&mut self, text: String) {
        self.header.comments.push(text);
    }

    /// Removes all free text.
    pub fn clear_comments(&mut self) {
        self.header.comments.clear();
    }

    /// Corrects the time that it spans, such as to leave out gaps.
    pub fn set_duration(&mut self, duration: Duration) {
        self.header.duration = duration;
    }
}

/// One stack with one set of labels.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    /// How often it was seen.
    pub count: u64,
    /// What that is worth in the profile's [`Measure`]: nanoseconds, for any time.
    pub value: u64,
    tables: &'a Tables,
    pub(crate) labels: LabelsId,
    pub(crate) stack: StackId,
}

impl<'a> Sample<'a> {
    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&'a str> {
        self.labels().find(|&(name, _)| name == key).map(|(_, value)| value)
    }

    /// All labels, ordered by key.
    pub fn labels(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.tables.labels(self.labels)
    }

    /// The same for the samples of a profile that have the same labels.
    pub fn labels_id(&self) -> LabelsId {
        self.labels
    }

    /// From root to leaf, inlined functions included.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame<'a>> + use<'a> {
        let tables = self.tables;
        tables
            .stack(self.stack)
            .iter()
            .rev()
            .flat_map(move |&location| tables.frames(location).rev())
    }

    /// From leaf to root. Work that is done once for each location is cheaper than
    /// [`Self::frames`].
    pub fn locations(&self) -> &'a [LocationId] {
        self.tables.stack(self.stack)
    }

    /// Whether the stack could not be followed to its root.
    pub fn is_truncated(&self) -> bool {
        self.frames()
            .find(|frame| frame.label_key().is_none())
            .is_some_and(|root| root.name == TRUNCATED)
    }
}

impl fmt::Debug for Sample<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let frames: Vec<_> = self.frames().map(|frame| frame.name).collect();
        write!(f, "{} of {frames:?} {:?}", self.count, self.labels().collect::<Vec<_>>())
    }
}

/// A function and a place in it. Unknown parts are empty or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceLine<'a> {
    /// Demangled.
    pub name: &'a str,
    /// As the linker knows it.
    pub linkage_name: &'a str,
    /// The source file.
    pub file: &'a str,
    /// The line in that file.
    pub line: u32,
    /// The line on which the function begins.
    pub start_line: u32,
}

impl<'a> SourceLine<'a> {
    /// A function of which only the name is known.
    pub fn named(name: &'a str) -> Self {
        Self { name, ..Self::default() }
    }
}

/// One function's part in a stack. Unknown parts are empty or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame<'a> {
    /// The demangled name, else `libfoo.so+0x1a2b`.
    pub name: &'a str,
    /// As the linker knows it.
    pub linkage_name: &'a str,
    /// The source file.
    pub file: &'a str,
    /// The line in that file.
    pub line: u32,
    /// The line on which the function begins.
    pub start_line: u32,
    /// The binary that holds the code.
    pub mapping: Option<Mapping<'a>>,
    /// The place in that binary; see [`Mapping::addresses`].
    pub address: u64,
    /// False if `name` only states the address.
    pub is_named: bool,
    /// Whether the code was inlined into the frame before it.
    pub is_inlined: bool,
}

impl<'a> Frame<'a> {
    /// Whether this is kernel code.
    pub fn is_kernel(&self) -> bool {
        self.mapping.is_some_and(|mapping| mapping.is_kernel)
    }

    /// False for `[truncated]` and for labels, which only mark a stack.
    pub fn is_code(&self) -> bool {
        self.label_key().is_none() && self.name != TRUNCATED
    }

    /// The label's key, if this frame is no code but a label put there by [`Profile::grouped_by`].
    pub fn label_key(&self) -> Option<&'a str> {
        self.file.strip_prefix("[label ")?.strip_suffix(']').filter(|_| self.mapping.is_none())
    }

    pub(crate) fn source_line(&self) -> SourceLine<'a> {
        let Self { name, linkage_name, file, line, start_line, .. } = *self;
        SourceLine { name, linkage_name, file, line, start_line }
    }
}

/// The file name that marks a frame as standing for the label `key`.
pub(crate) fn label_file(key: &str) -> String {
    format!("[label {key}]")
}

/// A binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mapping<'a> {
    /// Its path, or a name such as `[kernel]`.
    pub path: &'a str,
    /// In hexadecimal; empty if it has none.
    pub build_id: &'a str,
    /// Whether it is part of the kernel.
    pub is_kernel: bool,
    /// What the addresses of its frames mean.
    pub addresses: AddressKind,
}

impl<'a> Mapping<'a> {
    /// The last part of the path.
    pub fn file_name(&self) -> &'a str {
        self.path.rsplit_once('/').map_or(self.path, |(_, name)| name)
    }
}

/// What a frame's address means. It is never a runtime address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AddressKind {
    /// The binary's own link-time address; in the kernel, an offset in its image.
    Linked,
    /// An offset in the file, which is all that other tools' profiles tell.
    FileOffset,
}
