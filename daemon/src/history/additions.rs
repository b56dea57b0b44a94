//! Stores a dictionary as a log of what was added to it.
//!
//! Each chunk says where its entries belong, so that a damaged one costs only those entries, and
//! what later chunks build on them.

use std::sync::Arc;

use super::{
    chunk::{self, Damaged, steps, walk},
    dictionary::{
        Build, Dictionary, Frame, LOST, Line, MAX_ENTRIES, Node, Part, Quality, Series, Texts,
        narrow,
    },
};

/// The lengths of a dictionary's tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Mark {
    task_texts: usize,
    tasks: usize,
    texts: usize,
    builds: usize,
    frames: usize,
    namings: usize,
    nodes: usize,
    series: usize,
}

#[derive(prost::Message)]
struct TaskAdditions {
    #[prost(uint32, tag = 1)]
    first_text: u32,
    #[prost(string, repeated, tag = 2)]
    texts: Vec<String>,
    #[prost(uint32, tag = 3)]
    first_task: u32,
    #[prost(uint32, repeated, tag = 4)]
    label_counts: Vec<u32>,
    #[prost(uint32, repeated, tag = 5)]
    labels: Vec<u32>,
}

#[derive(prost::Message)]
struct StackAdditions {
    #[prost(uint32, tag = 1)]
    first_text: u32,
    #[prost(string, repeated, tag = 2)]
    texts: Vec<String>,
    #[prost(uint32, tag = 3)]
    first_build: u32,
    #[prost(message, repeated, tag = 4)]
    builds: Vec<Build>,
    #[prost(uint32, tag = 5)]
    first_frame: u32,
    #[prost(uint32, repeated, tag = 6)]
    frame_builds: Vec<u32>,
    #[prost(uint64, repeated, tag = 7)]
    frame_addresses: Vec<u64>,
    #[prost(sint32, repeated, tag = 8)]
    named_frames: Vec<i32>,
    #[prost(uint32, repeated, tag = 9)]
    qualities: Vec<u32>,
    #[prost(uint32, repeated, tag = 10)]
    line_counts: Vec<u32>,
    #[prost(uint32, repeated, tag = 11)]
    lines: Vec<u32>,
    #[prost(uint32, tag = 12)]
    first_node: u32,
    /// How far each node's caller lies before the node before it.
    #[prost(uint32, repeated, tag = 13)]
    node_callers: Vec<u32>,
    #[prost(sint32, repeated, tag = 14)]
    node_frames: Vec<i32>,
    #[prost(uint32, tag = 15)]
    first_series: u32,
    #[prost(sint32, repeated, tag = 16)]
    series_tasks: Vec<i32>,
    #[prost(sint32, repeated, tag = 17)]
    series_stacks: Vec<i32>,
}

impl Dictionary {
    pub(super) fn mark(&self) -> Mark {
        Mark {
            task_texts: self.task_texts.0.len(),
            tasks: self.tasks.len(),
            texts: self.texts.0.len(),
            builds: self.builds.len(),
            frames: self.frames.len(),
            namings: self.namings.len(),
            nodes: self.nodes.len(),
            series: self.series.len(),
        }
    }

    /// The chunk with what one part has gained since `mark`, if anything.
    pub(super) fn additions(&self, part: Part, mark: Mark) -> Option<Vec<u8>> {
        let now = self.mark();
        match part {
            Part::Tasks if now.tasks > mark.tasks => Some(chunk::pack(&self.added_tasks(mark))),
            Part::Stacks
                if now != (Mark { task_texts: now.task_texts, tasks: now.tasks, ..mark }) =>
            {
                Some(chunk::pack(&self.added_stacks(mark)))
            }
            _ => None,
        }
    }

    /// The builds in which frames were added or named since `mark`.
    pub(super) fn changed_builds(&self, mark: Mark) -> Vec<u32> {
        let named = self.namings[mark.namings..].iter();
        let named = named.filter_map(|naming| self.frames.get(naming.frame as usize));
        let mut builds: Vec<_> =
            self.frames[mark.frames..].iter().chain(named).map(|frame| frame.build).collect();
        builds.sort_unstable();
        builds.dedup();
        builds
    }

    /// Chunks must come in the order in which they were made.
    pub(super) fn apply(&mut self, part: Part, chunk: &[u8]) -> Result<(), Damaged> {
        match part {
            Part::Tasks => self.apply_tasks(chunk::unpack(chunk)?),
            Part::Stacks => self.apply_stacks(chunk::unpack(chunk)?),
        }
    }

    fn added_tasks(&self, mark: Mark) -> TaskAdditions {
        let tasks = &self.tasks[mark.tasks..];
        TaskAdditions {
            first_text: narrow(mark.task_texts),
            texts: self.task_texts.since(mark.task_texts),
            first_task: narrow(mark.tasks),
            label_counts: tasks.iter().map(|labels| narrow(labels.len())).collect(),
            labels: tasks.iter().flat_map(|labels| labels.as_flattened()).copied().collect(),
        }
    }

    fn apply_tasks(&mut self, added: TaskAdditions) -> Result<(), Damaged> {
        self.task_texts.apply(added.first_text, added.texts)?;
        pad(&mut self.tasks, added.first_task, Arc::default())?;
        let mut labels = added.labels.as_chunks().0;
        for count in added.label_counts {
            self.tasks.push(labels.split_off(..count as usize).ok_or(Damaged)?.into());
        }
        Ok(())
    }

    fn added_stacks(&self, mark: Mark) -> StackAdditions {
        let (frames, namings) = (&self.frames[mark.frames..], &self.namings[mark.namings..]);
        let (nodes, series) = (&self.nodes[mark.nodes..], &self.series[mark.series..]);
        let lines = namings.first().map_or(&[][..], |it| &self.lines[it.lines.start as usize..]);
        let fields = |it: &Line| [it.name, it.linkage_name, it.file, it.number, it.start];
        StackAdditions {
            first_text: narrow(mark.texts),
            texts: self.texts.since(mark.texts),
            first_build: narrow(mark.builds),
            builds: self.builds[mark.builds..].to_vec(),
            first_frame: narrow(mark.frames),
            frame_builds: frames.iter().map(|frame| frame.build).collect(),
            frame_addresses: frames.iter().map(|frame| frame.address).collect(),
            named_frames: steps(namings.iter().map(|naming| naming.frame)),
            qualities: namings.iter().map(|naming| naming.quality.0).collect(),
            line_counts: namings.iter().map(|naming| narrow(naming.lines.len())).collect(),
            lines: lines.iter().flat_map(fields).collect(),
            first_node: narrow(mark.nodes),
            node_callers: (narrow(mark.nodes)..)
                .zip(nodes)
                .map(|(at, it)| at - it.caller)
                .collect(),
            node_frames: steps(nodes.iter().map(|node| node.frame)),
            first_series: narrow(mark.series),
            series_tasks: steps(series.iter().map(|series| series.task)),
            series_stacks: steps(series.iter().map(|series| series.stack)),
        }
    }

    fn apply_stacks(&mut self, added: StackAdditions) -> Result<(), Damaged> {
        self.texts.apply(added.first_text, added.texts)?;
        pad(&mut self.builds, added.first_build, Build::default())?;
        self.builds.extend(added.builds);

        let frame = |(build, address)| Frame { build, address, naming: LOST };
        pad(&mut self.frames, added.first_frame, frame((LOST, 0)))?;
        self.frames.extend(added.frame_builds.into_iter().zip(added.frame_addresses).map(frame));

        let line = |&[name, linkage_name, file, number, start]: &[u32; 5]| Line {
            name,
            linkage_name,
            file,
            number,
            start,
        };
        let lines: Vec<_> = added.lines.as_chunks().0.iter().map(line).collect();
        let mut lines = lines.as_slice();
        let namings = walk(&added.named_frames).zip(added.qualities).zip(added.line_counts);
        for ((frame, quality), count) in namings {
            self.name(frame, Quality(quality), lines.split_off(..count as usize).ok_or(Damaged)?);
        }

        pad(&mut self.nodes, added.first_node, Node::LOST)?;
        for (distance, frame) in added.node_callers.into_iter().zip(walk(&added.node_frames)) {
            let caller = narrow(self.nodes.len()).checked_sub(distance).ok_or(Damaged)?;
            self.nodes.push(Node { caller, frame });
        }

        pad(&mut self.series, added.first_series, Series::LOST)?;
        let series = walk(&added.series_tasks).zip(walk(&added.series_stacks));
        self.series.extend(series.map(|(task, stack)| Series { task, stack }));
        Ok(())
    }
}

impl Texts {
    fn since(&self, first: usize) -> Vec<String> {
        self.0[first..].iter().map(ToString::to_string).collect()
    }

    fn apply(&mut self, first: u32, texts: Vec<String>) -> Result<(), Damaged> {
        pad(&mut self.0, first, Arc::default())?;
        self.0.extend(texts.into_iter().map(Arc::from));
        Ok(())
    }
}

/// Fills the place of the entries that damaged chunks held.
fn pad<T: Clone>(table: &mut Vec<T>, length: u32, lost: T) -> Result<(), Damaged> {
    let fits = (narrow(table.len())..MAX_ENTRIES).contains(&length);
    fits.then(|| table.resize(length as usize, lost)).ok_or(Damaged)
}
