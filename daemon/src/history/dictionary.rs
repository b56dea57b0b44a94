//! What the ids in a volume's counts stand for. Its tables only grow.

use std::{ops::Range, sync::Arc};

use profd_profile::SourceLine;

use crate::labels::Lack;

/// No table is longer.
pub(super) const MAX_ENTRIES: u32 = 1 << 24;
/// Refers to an entry that was in a damaged chunk.
pub(super) const LOST: u32 = u32::MAX;
/// The stack without frames. Any other stack's id is one more than its leaf's place in `nodes`.
pub(super) const EMPTY_STACK: u32 = 0;

/// No label's name can begin with it.
const CAUSE_MARK: char = '!';

/// A cause of missing frames is stored like a label: this and the runtime, and then the reason.
pub(super) fn cause_prefix(lack: Lack) -> &'static str {
    match lack {
        Lack::Frames => "!frames ",
        Lack::Symbols => "!names ",
    }
}

/// Dictionaries and counts are stored in two parts, since timelines and labels need no stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Tasks = 0,
    Stacks = 1,
}

impl Part {
    pub(super) const BOTH: [Self; 2] = [Self::Tasks, Self::Stacks];
}

#[derive(Clone, Debug, Default)]
pub(super) struct Dictionary {
    pub task_texts: Texts,
    /// Each task's labels and causes of missing frames, as names and values in `task_texts`.
    pub tasks: Vec<Arc<[[u32; 2]]>>,
    pub texts: Texts,
    pub builds: Vec<Build>,
    pub frames: Vec<Frame>,
    /// Each time that a frame got names. Its last one counts.
    pub namings: Vec<Naming>,
    pub lines: Vec<Line>,
    pub nodes: Vec<Node>,
    pub series: Vec<Series>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Texts(pub Vec<Arc<str>>);

impl Texts {
    pub(super) fn get(&self, id: u32) -> &str {
        self.0.get(id as usize).map_or("", |text| text)
    }
}

/// A binary. The path is empty for the frames that lie in none.
#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub(super) struct Build {
    #[prost(string, tag = 1)]
    pub path: String,
    #[prost(string, tag = 2)]
    pub id: String,
    /// Equal only for equal contents. Without one, its frames are never named again.
    #[prost(string, tag = 3)]
    pub key: String,
    #[prost(bool, tag = 4)]
    pub is_kernel: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
    pub build: u32,
    pub address: u64,
    /// Its latest entry in `namings`, or [`LOST`] while it has none.
    pub naming: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Naming {
    pub frame: u32,
    pub quality: Quality,
    /// Innermost first.
    pub lines: Range<u32>,
}

/// How much was known of a binary when a frame was named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Quality(pub u32);

impl Quality {
    pub(super) const NOTHING: Self = Self(0);
    pub(super) const EXPORTS: Self = Self(1);
    pub(super) const FUNCTIONS: Self = Self(2);
    pub(super) const LINES: Self = Self(3);
}

/// A [`SourceLine`] whose strings are in `texts`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    pub name: u32,
    pub linkage_name: u32,
    pub file: u32,
    pub number: u32,
    pub start: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Node {
    /// A stack whose id is lower than this node's.
    pub caller: u32,
    pub frame: u32,
}

/// One task's samples with one stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Series {
    pub task: u32,
    pub stack: u32,
}

impl Node {
    pub(super) const LOST: Self = Self { caller: EMPTY_STACK, frame: LOST };
}

impl Series {
    pub(super) const LOST: Self = Self { task: LOST, stack: LOST };
}

pub(super) fn narrow(index: usize) -> u32 {
    u32::try_from(index).expect("a volume ends long before a table has 2^32 entries")
}

impl Dictionary {
    pub(super) fn labels(&self, task: u32) -> impl Iterator<Item = (&str, &str)> {
        self.attributes(task).filter(|(name, _)| !name.starts_with(CAUSE_MARK))
    }

    /// What it lacks, from which runtime, and why.
    pub(super) fn causes(&self, task: u32) -> impl Iterator<Item = (Lack, &str, &str)> {
        self.attributes(task).filter_map(|(name, reason)| {
            let runtime = |lack| Some((lack, name.strip_prefix(cause_prefix(lack))?, reason));
            runtime(Lack::Frames).or_else(|| runtime(Lack::Symbols))
        })
    }

    fn attributes(&self, task: u32) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.tasks.get(task as usize).map_or(&[][..], |pairs| pairs);
        pairs.iter().map(|&[name, value]| (self.task_texts.get(name), self.task_texts.get(value)))
    }

    pub(super) fn label(&self, task: u32, wanted: &str) -> Option<&str> {
        self.labels(task).find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    pub(super) fn series(&self, id: u32) -> Series {
        self.series.get(id as usize).copied().unwrap_or(Series::LOST)
    }

    /// The ids of its frames, leaf first.
    pub(super) fn stack(&self, mut stack: u32) -> impl Iterator<Item = u32> {
        std::iter::from_fn(move || {
            let node = self.nodes.get(stack.checked_sub(1)? as usize).unwrap_or(&Node::LOST);
            stack = node.caller;
            Some(node.frame)
        })
    }

    pub(super) fn quality(&self, frame: &Frame) -> Quality {
        self.namings.get(frame.naming as usize).map_or(Quality::NOTHING, |naming| naming.quality)
    }

    pub(super) fn lines(&self, frame: &Frame) -> &[Line] {
        let range = self.namings.get(frame.naming as usize).map_or(0..0, |it| it.lines.clone());
        &self.lines[range.start as usize..range.end as usize]
    }

    pub(super) fn source_line(&self, line: &Line) -> SourceLine<'_> {
        SourceLine {
            name: self.texts.get(line.name),
            linkage_name: self.texts.get(line.linkage_name),
            file: self.texts.get(line.file),
            line: line.number,
            start_line: line.start,
        }
    }

    pub(super) fn name(&mut self, frame: u32, quality: Quality, lines: &[Line]) {
        let start = narrow(self.lines.len());
        self.lines.extend(lines);
        if let Some(frame) = self.frames.get_mut(frame as usize) {
            frame.naming = narrow(self.namings.len());
        }
        self.namings.push(Naming { frame, quality, lines: start..narrow(self.lines.len()) });
    }

    /// For each build, the quality of its worst named frame.
    pub(super) fn least_qualities(&self) -> Vec<Quality> {
        let mut least = vec![Quality::LINES; self.builds.len()];
        for frame in &self.frames {
            if let Some(least) = least.get_mut(frame.build as usize) {
                *least = self.quality(frame).min(*least);
            }
        }
        least
    }
}
