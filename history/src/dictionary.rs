//! What the ids in a segment's counts stand for. Its tables only grow.

use std::{ops::Range, sync::Arc};

use profd_profile::{Criteria, FrameKind, SampleType};

use crate::window::{Lack, Quality};

/// No table is longer.
pub(crate) const MAX_ENTRIES: u32 = 1 << 24;
/// Refers to an entry that was in a damaged chunk.
pub(crate) const LOST: u32 = u32::MAX;
/// The stack without frames. Any other stack's id is one more than its leaf's position in `nodes`.
pub(crate) const EMPTY_STACK: u32 = 0;

/// No label's name can begin with it.
const CAUSE_MARK: char = '!';

/// A cause of missing frames is stored like a label: this and the runtime, and then the reason.
pub(crate) fn cause_prefix(lack: Lack) -> &'static str {
    match lack {
        Lack::Frames => "!frames ",
        Lack::Symbols => "!names ",
    }
}

/// Dictionaries and counts are stored in two parts, since timelines and labels need no stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Section {
    Tasks = 0,
    Stacks = 1,
}

impl Section {
    pub(crate) const BOTH: [Self; 2] = [Self::Tasks, Self::Stacks];
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Dictionary {
    pub task_texts: Texts,
    pub tasks: Vec<StoredTask>,
    pub texts: Texts,
    pub modules: Vec<StoredModule>,
    pub frames: Vec<Frame>,
    /// Each time that a frame was symbolized. Its last one counts.
    pub symbolizations: Vec<Symbolization>,
    pub lines: Vec<Line>,
    pub nodes: Vec<Node>,
    pub sample_keys: Vec<SampleKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StoredTask {
    pub sample_type: SampleType,
    /// Its labels and causes of missing frames, as names and values in `task_texts`.
    pub attributes: Arc<[[u32; 2]]>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Texts(pub Vec<Arc<str>>);

impl Texts {
    pub(crate) fn get(&self, id: u32) -> &str {
        self.0.get(id as usize).map_or("", |text| text)
    }
}

/// A [`Module`](crate::Module). The path is empty for the frames that lie in no binary.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub(crate) struct StoredModule {
    #[prost(string, tag = 1)]
    pub path: String,
    #[prost(string, tag = 2)]
    pub id: String,
    /// Equal only for equal contents. Without one, its frames are never symbolized again.
    #[prost(string, tag = 3)]
    pub key: String,
    #[prost(bool, tag = 4)]
    pub is_kernel: bool,
    /// Format 1 has none, and then the rest implies it.
    #[prost(uint32, tag = 5)]
    pub kind: u32,
}

impl StoredModule {
    pub(crate) fn kind(&self) -> FrameKind {
        FrameKind::from_number(self.kind)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub module: u32,
    pub address: u64,
    /// Its latest entry in `symbolizations`, or [`LOST`] while it has none.
    pub symbolization: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Symbolization {
    pub frame: u32,
    pub quality: Quality,
    /// Innermost first.
    pub lines: Range<u32>,
}

/// A source line whose strings are in `texts`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Line {
    pub name: u32,
    pub linkage_name: u32,
    pub file: u32,
    pub number: u32,
    pub start: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    /// A stack whose id is lower than this node's.
    pub caller: u32,
    pub frame: u32,
}

/// One task's samples with one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SampleKey {
    pub task: u32,
    pub stack: u32,
}

impl Node {
    pub(crate) const LOST: Self = Self { caller: EMPTY_STACK, frame: LOST };
}

impl SampleKey {
    pub(crate) const LOST: Self = Self { task: LOST, stack: LOST };
}

pub(crate) fn narrow(index: usize) -> u32 {
    u32::try_from(index).expect("a segment ends long before a table has 2^32 entries")
}

impl Dictionary {
    pub(crate) fn labels(&self, task: u32) -> impl Iterator<Item = (&str, &str)> {
        self.attributes(task).filter(|(name, _)| !name.starts_with(CAUSE_MARK))
    }

    /// What it lacks, from which runtime, and why.
    pub(crate) fn causes(&self, task: u32) -> impl Iterator<Item = (Lack, &str, &str)> {
        self.attributes(task).filter_map(|(name, reason)| {
            let runtime = |lack| Some((lack, name.strip_prefix(cause_prefix(lack))?, reason));
            runtime(Lack::Frames).or_else(|| runtime(Lack::Symbols))
        })
    }

    fn attributes(&self, task: u32) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.tasks.get(task as usize).map_or(&[][..], |task| &task.attributes);
        pairs.iter().map(|&[name, value]| (self.task_texts.get(name), self.task_texts.get(value)))
    }

    pub(crate) fn sample_type(&self, task: u32) -> SampleType {
        self.tasks.get(task as usize).map(|task| task.sample_type).unwrap_or_default()
    }

    pub(crate) fn matches(&self, task: u32, criteria: &Criteria) -> bool {
        criteria.matches(self.sample_type(task), |name| self.label(task, name))
    }

    pub(crate) fn label(&self, task: u32, wanted: &str) -> Option<&str> {
        self.labels(task).find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    pub(crate) fn sample_key(&self, id: u32) -> SampleKey {
        self.sample_keys.get(id as usize).copied().unwrap_or(SampleKey::LOST)
    }

    /// The ids of its frames, leaf first.
    pub(crate) fn stack(&self, mut stack: u32) -> impl Iterator<Item = u32> {
        std::iter::from_fn(move || {
            let node = self.nodes.get(stack.checked_sub(1)? as usize).unwrap_or(&Node::LOST);
            stack = node.caller;
            Some(node.frame)
        })
    }

    pub(crate) fn quality(&self, frame: &Frame) -> Quality {
        self.symbolizations
            .get(frame.symbolization as usize)
            .map_or(Quality::NOTHING, |symbolization| symbolization.quality)
    }

    pub(crate) fn lines(&self, frame: &Frame) -> &[Line] {
        let range = self
            .symbolizations
            .get(frame.symbolization as usize)
            .map_or(0..0, |it| it.lines.clone());
        &self.lines[range.start as usize..range.end as usize]
    }

    pub(crate) fn set_symbols(&mut self, frame: u32, quality: Quality, lines: &[Line]) {
        let start = narrow(self.lines.len());
        self.lines.extend(lines);
        if let Some(frame) = self.frames.get_mut(frame as usize) {
            frame.symbolization = narrow(self.symbolizations.len());
        }
        self.symbolizations.push(Symbolization {
            frame,
            quality,
            lines: start..narrow(self.lines.len()),
        });
    }

    /// For each module, the quality of its worst symbolized frame.
    pub(crate) fn least_qualities(&self) -> Vec<Quality> {
        let mut least = vec![Quality::LINES; self.modules.len()];
        for frame in &self.frames {
            if let Some(least) = least.get_mut(frame.module as usize) {
                *least = self.quality(frame).min(*least);
            }
        }
        least
    }
}
