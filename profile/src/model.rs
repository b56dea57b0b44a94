//! A finished profile, and the views through which it is read.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use crate::{
    columns::Columns,
    frame::Frame,
    frame_kind::FrameKind,
    labels::LONGEST_WAIT,
    locations::LocationId,
    measure::{MICROSECOND, Measure, WHOLE},
    profile_type::ProfileType,
    sample_type::{SampleType, Unit},
    stacks::{Root, StackId},
    tables::{Labels, SeriesId, Tables},
    weight::Weight,
};

/// Weighted, labelled stacks over a span of time.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub(crate) tables: Tables,
    pub(crate) header: Header,
}

/// What a profile has besides its samples.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs, reason = "the fields are those that `Profile` has methods for")]
pub struct Header {
    pub measure: Measure,
    pub start: Option<SystemTime>,
    pub duration: Duration,
    pub period: u64,
    pub comments: Vec<String>,
    pub columns: Option<Columns>,
}

impl Profile {
    /// A profile without samples.
    pub fn empty(profile_type: ProfileType) -> Self {
        let header = Header { measure: Measure::Of(profile_type), ..Header::default() };
        Self { tables: Tables::default(), header }
    }

    /// One entry for each distinct pair of series and stack.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample<'_>> {
        (0..self.tables.samples.len()).map(|position| self.sample(position))
    }

    /// The entry at this position in [`Self::samples`].
    #[expect(clippy::missing_panics_doc, reason = "as indexing does")]
    pub fn sample(&self, position: usize) -> Sample<'_> {
        let (&(series, stack), &Weight { count, value }) =
            self.tables.samples.get_index(position).expect("the profile has that many samples");
        Sample { count, value, tables: &self.tables, series, stack }
    }

    /// The samples of which more is known than their sum. Most profiles have none.
    pub fn occurrences(&self) -> impl ExactSizeIterator<Item = Occurrence<'_>> {
        self.tables.occurrences.iter().map(|it| Occurrence {
            sample: self.sample(it.sample.0 as usize),
            time: it.time,
            value: it.value,
            context: &self.tables.contexts[it.context as usize],
        })
    }

    /// The frames at one of [`Sample::locations`], innermost first. There is at least one.
    pub fn frames_at(&self, location: LocationId) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        self.tables.locations.frames(location)
    }

    /// The sum of the samples.
    pub fn total(&self) -> Weight {
        self.tables.samples.values().copied().sum()
    }

    /// The sum of the samples' counts.
    pub fn total_count(&self) -> u64 {
        self.total().count
    }

    /// The sum of the samples' values.
    pub fn total_value(&self) -> u64 {
        self.total().value
    }

    /// The sum of the counts of the samples that are [truncated](Sample::is_truncated).
    pub fn truncated_count(&self) -> u64 {
        self.samples().filter(Sample::is_truncated).map(|it| it.weight()).sum::<Weight>().count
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

    /// All sample types of another tool's profile, unless they are those that profd would write.
    pub fn columns(&self) -> Option<&Columns> {
        self.header.columns.as_ref()
    }

    pub(crate) fn drop_columns(&mut self) {
        (self.header.columns, self.tables.columns) = (None, Vec::new());
    }

    /// An estimate of the memory that holding and encoding it takes.
    pub fn bytes(&self) -> usize {
        self.tables.bytes()
    }

    /// Adds free text about the profile.
    pub fn add_comment(&mut self, text: String) {
        self.header.comments.push(text);
    }

    /// Removes all free text.
    pub(crate) fn clear_comments(&mut self) {
        self.header.comments.clear();
    }

    /// Corrects the time that it spans, such as to leave out gaps.
    pub fn set_duration(&mut self, duration: Duration) {
        self.header.duration = duration;
    }

    /// What a count of one is worth in folded text; 0 if that is not known.
    pub(crate) fn folded_unit(&self) -> u64 {
        match self.measure() {
            Measure::Of(own) if own.has_waits() => MICROSECOND,
            Measure::Of(own) if own.unit() == Unit::Nanoseconds => self.period(),
            Measure::Fractions => WHOLE,
            _ => 1,
        }
    }
}

/// One stack in one series.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    /// How often it was seen.
    pub count: u64,
    /// What that is worth in the profile's [`Measure`]: nanoseconds, for any time.
    pub value: u64,
    tables: &'a Tables,
    /// The same for the samples of a profile that have the same type and labels.
    pub series: SeriesId,
    /// The same for the samples of a profile that have the same stack.
    pub stack: StackId,
}

impl<'a> Sample<'a> {
    /// Its count and its value.
    pub fn weight(&self) -> Weight {
        Weight { count: self.count, value: self.value }
    }

    /// In another tool's profile, the default.
    pub fn sample_type(&self) -> SampleType {
        self.tables.series[self.series.0 as usize].0
    }

    /// Whether its thread was not running.
    pub fn is_wait(&self) -> bool {
        self.sample_type().definition().is_wait
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&'a str> {
        self.labels().find(|&(name, _)| name == key).map(|(_, value)| value)
    }

    /// All labels, ordered by key.
    pub fn labels(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.tables.labels(&self.tables.series[self.series.0 as usize].1)
    }

    /// From root to leaf, inlined functions included.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame<'a>> + use<'a> {
        let (locations, leaf_first) =
            (&self.tables.locations, self.locations().collect::<Vec<_>>());
        leaf_first.into_iter().rev().flat_map(move |location| locations.frames(location).rev())
    }

    /// From leaf to root. Work that is done once for each location is cheaper than
    /// [`Self::frames`].
    pub fn locations(&self) -> impl Iterator<Item = LocationId> + use<'a> {
        self.tables.stacks.locations(self.stack)
    }

    /// The longest of the waits that it adds up, or 0 if that is not known.
    pub fn longest_wait(&self) -> u64 {
        let label = self.is_wait().then(|| self.label(LONGEST_WAIT)).flatten();
        label.and_then(|it| it.parse().ok()).unwrap_or(0)
    }

    /// Whether the stack could not be followed to its root.
    pub fn is_truncated(&self) -> bool {
        self.tables.stacks.root(self.stack) == Root::Truncated
    }

    /// The location whose self time this is: its leaf. Every wait ends in the scheduler, so a wait
    /// is that of the last user code or, without any, of what called the scheduler.
    pub fn self_location(&self) -> Option<LocationId> {
        let (leaf, locations) = (self.locations().next(), &self.tables.locations);
        if !self.is_wait() {
            return leaf;
        }
        let code = || self.locations().filter(|&id| locations.position(id).kind.is_code());
        let name = |id| locations.strings.get(locations.stored_frames(id)[0].text);
        (code().find(|&id| locations.position(id).kind != FrameKind::Kernel))
            .or_else(|| code().find(|&id| !name(id).contains("schedule")))
            .or(leaf)
    }
}

impl fmt::Debug for Sample<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let frames: Vec<_> = self.frames().map(|frame| frame.name).collect();
        write!(f, "{} of {frames:?} {:?}", self.count, self.labels().collect::<Vec<_>>())
    }
}

/// One of the samples that a [`Sample`] adds up.
#[derive(Clone, Copy, Debug)]
pub struct Occurrence<'a> {
    /// Its series and stack, and the sum that it is a part of.
    pub sample: Sample<'a>,
    /// When it was taken, or when the wait began.
    pub time: SystemTime,
    /// What it alone is worth.
    pub value: u64,
    context: &'a Labels,
}

impl<'a> Occurrence<'a> {
    /// What the application was doing, such as `trace_id`, ordered by key.
    pub fn context(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.sample.tables.labels(self.context)
    }
}
