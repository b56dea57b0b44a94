//! What the history is given: windows of samples, and the modules that symbolize their frames.

use std::{
    borrow::Cow,
    sync::Arc,
    time::{Duration, SystemTime},
};

use profd_profile::{BySampleType, FrameKind, SampleType, SampleTypes, SourceLine, SpanId, Weight};

/// What was counted in a stretch of time.
#[derive(Clone)]
pub struct Window {
    /// Counts the windows of one run from 0, whatever the wall clock does.
    pub sequence: u64,
    /// By the wall clock.
    pub start: SystemTime,
    /// By a clock that nobody can set.
    pub duration: Duration,
    /// The sampling period at the highest rate in force, or 0 without samples.
    pub period: u64,
    /// A type may have been collected although no sample has it.
    pub collected: SampleTypes,
    /// The samples that were dropped.
    pub lost: BySampleType<u64>,
    /// Whether [`Samples::occurrences`] has every tick, and every wait that was recorded.
    pub has_times: bool,
    /// An estimate of the memory that `samples` holds.
    pub bytes: usize,
    /// It is called off the sampling thread, and as late as can be, since some labels arrive late.
    pub samples: Arc<dyn Fn() -> Samples + Send + Sync>,
}

/// Weighted stacks, as a prefix tree of addresses.
#[derive(Clone, Default)]
pub struct Samples {
    /// Those that `nodes` refer to.
    pub modules: Vec<Arc<dyn Module>>,
    /// Each comes after its caller.
    pub nodes: Vec<Node>,
    /// Those that `rows` refer to.
    pub tasks: Vec<Task>,
    /// Those with equal tasks and stacks add up.
    pub rows: Vec<Row>,
    /// The ticks and waits that those add up.
    pub occurrences: Vec<Occurrence>,
    /// Those that `occurrences` refer to.
    pub span_ids: Vec<SpanId>,
}

/// One tick, or the part of a wait that lies in the window.
#[derive(Clone, Copy, Debug)]
pub struct Occurrence {
    /// Its task and stack are those of one of [`Samples::rows`], and its weight is its own.
    pub row: Row,
    /// Since the millisecond in which the window starts.
    pub millisecond: u32,
    /// One more than a position in [`Samples::span_ids`], or 0.
    pub span_id: u32,
}

/// A frame, and its callers.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// A position in [`Samples::nodes`]; `None` for a root.
    pub caller: Option<u32>,
    /// A position in [`Samples::modules`].
    pub module: usize,
    /// What the module's [`SymbolTable`] looks up.
    pub address: u64,
}

/// One task's samples with one stack.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// A position in [`Samples::tasks`].
    pub task: usize,
    /// The position of its leaf in [`Samples::nodes`]; `None` if it has no frames.
    pub stack: Option<u32>,
    /// Their count and value.
    pub weight: Weight,
}

/// A thread, as far as one type of its samples goes.
#[derive(Clone, Debug, Default)]
pub struct Task {
    /// What its rows measure.
    pub sample_type: SampleType,
    /// An empty value is the same as none.
    pub labels: Vec<(&'static str, String)>,
    /// The application's own. The host's labels take precedence.
    pub app_labels: Vec<(Arc<str>, Arc<str>)>,
    /// Why its stacks lack something.
    pub causes: Vec<Cause>,
}

/// Why a process lacks frames of a language runtime, or symbols for them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// Which of the two.
    pub lack: Lack,
    /// Such as `CPython 3.12`.
    pub runtime: String,
    /// What is missing, and what to do about it.
    pub reason: String,
}

/// What a [`Cause`] explains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// The runtime's frames are not in the stacks.
    Frames,
    /// They are, as `[jit]`. Symbols that come later void the cause.
    Symbols,
}

/// A binary, a part of the kernel, or code of a language runtime.
pub trait Module: Send + Sync {
    /// Unique for as long as the process runs.
    fn id(&self) -> u64;

    /// That of its frames.
    fn kind(&self) -> FrameKind;

    /// Empty if it is no binary.
    fn path(&self) -> &str;

    /// Empty if it has none.
    fn build_id(&self) -> &str;

    /// Equal only for equal contents. Without one, its stored frames are never symbolized again.
    fn key(&self) -> Option<&str>;

    /// What it has now.
    fn symbols(&self) -> Symbols;

    /// Changes whenever its symbols do.
    fn revision(&self) -> u32;

    /// Whether its symbols are worth waiting for.
    fn is_pending(&self) -> bool;
}

/// A module's symbols arrive after its first samples.
pub enum Symbols {
    /// They may still come.
    Pending,
    /// It has none.
    Unavailable,
    /// They are here.
    Table(Box<dyn SymbolTable>),
}

impl Symbols {
    pub(crate) fn table(&self) -> Option<&dyn SymbolTable> {
        if let Self::Table(table) = self { Some(&**table) } else { None }
    }
}

/// Turns a module's addresses into functions and lines.
pub trait SymbolTable {
    /// Gives the lines at an address, innermost first. An empty name is the demangled linkage name.
    fn lookup(&self, address: u64, found: &mut dyn FnMut(SourceLine<'_>));

    /// How much it knows.
    fn quality(&self) -> Quality;

    /// It is called once for each distinct name.
    fn demangle<'a>(&self, linkage_name: &'a str) -> Cow<'a, str> {
        linkage_name.into()
    }

    /// False if a later revision may know more at the same quality, as with generated code.
    fn is_final(&self) -> bool {
        true
    }

    /// All that it says, if that is little. Modules without a key are then stored once for each.
    fn content(&self) -> Option<String> {
        None
    }
}

/// How much was known of a module when a frame was symbolized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quality(pub(crate) u32);

impl Quality {
    pub(crate) const NOTHING: Self = Self(0);
    /// Only exported symbols.
    pub const EXPORTS: Self = Self(1);
    /// All functions.
    pub const FUNCTIONS: Self = Self(2);
    /// Source lines and inlined functions too.
    pub const LINES: Self = Self(3);
}

/// The table of a module that is all one function.
pub struct OneFunction(pub Arc<str>);

impl SymbolTable for OneFunction {
    fn lookup(&self, _: u64, found: &mut dyn FnMut(SourceLine<'_>)) {
        found(SourceLine::named(&self.0));
    }

    fn quality(&self) -> Quality {
        Quality::FUNCTIONS
    }

    fn content(&self) -> Option<String> {
        Some(self.0.to_string())
    }
}
