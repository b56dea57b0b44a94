//! Stores a dictionary as a log of what was added to it.
//!
//! Each chunk says where its entries belong, so that a damaged one costs only those entries, and
//! what later chunks build on them.

use std::sync::Arc;

use profd_profile::{STATE, SampleType};

use crate::{
    chunk::{self, Damaged, steps, walk},
    dictionary::{
        Dictionary, Frame, LOST, Line, MAX_ENTRIES, Node, SampleKey, Section, StoredModule,
        StoredTask, Texts, narrow,
    },
    window::Quality,
};

/// The lengths of a dictionary's tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Watermark {
    task_texts: usize,
    tasks: usize,
    texts: usize,
    modules: usize,
    frames: usize,
    symbolizations: usize,
    nodes: usize,
    sample_keys: usize,
}

#[derive(prost::Message)]
struct TaskDelta {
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
    /// Format 1 has none: there, time off a CPU is that with the label `state`.
    #[prost(uint32, repeated, tag = 6)]
    sample_types: Vec<u32>,
}

#[derive(prost::Message)]
struct StackDelta {
    #[prost(uint32, tag = 1)]
    first_text: u32,
    #[prost(string, repeated, tag = 2)]
    texts: Vec<String>,
    #[prost(uint32, tag = 3)]
    first_module: u32,
    #[prost(message, repeated, tag = 4)]
    modules: Vec<StoredModule>,
    #[prost(uint32, tag = 5)]
    first_frame: u32,
    #[prost(uint32, repeated, tag = 6)]
    frame_modules: Vec<u32>,
    #[prost(uint64, repeated, tag = 7)]
    frame_addresses: Vec<u64>,
    #[prost(sint32, repeated, tag = 8)]
    symbolized_frames: Vec<i32>,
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
    first_key: u32,
    #[prost(sint32, repeated, tag = 16)]
    key_tasks: Vec<i32>,
    #[prost(sint32, repeated, tag = 17)]
    key_stacks: Vec<i32>,
}

impl Dictionary {
    pub(crate) fn watermark(&self) -> Watermark {
        Watermark {
            task_texts: self.task_texts.0.len(),
            tasks: self.tasks.len(),
            texts: self.texts.0.len(),
            modules: self.modules.len(),
            frames: self.frames.len(),
            symbolizations: self.symbolizations.len(),
            nodes: self.nodes.len(),
            sample_keys: self.sample_keys.len(),
        }
    }

    /// The chunk with what one section has gained since `watermark`, if anything.
    pub(crate) fn delta(&self, section: Section, watermark: Watermark) -> Option<Vec<u8>> {
        let now = self.watermark();
        match section {
            Section::Tasks if now.tasks > watermark.tasks => {
                Some(chunk::pack(&self.added_tasks(watermark)))
            }
            Section::Stacks
                if now
                    != (Watermark {
                        task_texts: now.task_texts,
                        tasks: now.tasks,
                        ..watermark
                    }) =>
            {
                Some(chunk::pack(&self.added_stacks(watermark)))
            }
            _ => None,
        }
    }

    /// The modules in which frames were added or symbolized since `watermark`.
    pub(crate) fn changed_modules(&self, watermark: Watermark) -> Vec<u32> {
        let named = self.symbolizations[watermark.symbolizations..].iter();
        let named = named.filter_map(|symbolization| self.frames.get(symbolization.frame as usize));
        let mut modules: Vec<_> =
            self.frames[watermark.frames..].iter().chain(named).map(|frame| frame.module).collect();
        modules.sort_unstable();
        modules.dedup();
        modules
    }

    /// Chunks must come in the order in which they were made.
    pub(crate) fn apply(&mut self, section: Section, chunk: &[u8]) -> Result<(), Damaged> {
        match section {
            Section::Tasks => self.apply_tasks(chunk::unpack(chunk)?),
            Section::Stacks => self.apply_stacks(chunk::unpack(chunk)?),
        }
    }

    fn added_tasks(&self, watermark: Watermark) -> TaskDelta {
        let tasks = &self.tasks[watermark.tasks..];
        TaskDelta {
            first_text: narrow(watermark.task_texts),
            texts: self.task_texts.since(watermark.task_texts),
            first_task: narrow(watermark.tasks),
            label_counts: tasks.iter().map(|task| narrow(task.attributes.len())).collect(),
            labels: tasks.iter().flat_map(|task| task.attributes.as_flattened()).copied().collect(),
            sample_types: tasks.iter().map(|task| task.sample_type as u32).collect(),
        }
    }

    fn apply_tasks(&mut self, added: TaskDelta) -> Result<(), Damaged> {
        self.task_texts.apply(added.first_text, added.texts)?;
        pad(&mut self.tasks, added.first_task, StoredTask::default())?;
        let mut labels = added.labels.as_chunks().0;
        for (position, count) in added.label_counts.into_iter().enumerate() {
            let attributes = labels.split_off(..count as usize).ok_or(Damaged)?;
            let has_state = || attributes.iter().any(|&[key, _]| self.task_texts.get(key) == STATE);
            let sample_type = match added.sample_types.get(position) {
                Some(&number) => SampleType::from_number(number).ok_or(Damaged)?,
                None if has_state() => SampleType::OffCpu,
                None => SampleType::Cpu,
            };
            self.tasks.push(StoredTask { sample_type, attributes: attributes.into() });
        }
        Ok(())
    }

    fn added_stacks(&self, watermark: Watermark) -> StackDelta {
        let (frames, symbolizations) =
            (&self.frames[watermark.frames..], &self.symbolizations[watermark.symbolizations..]);
        let (nodes, keys) =
            (&self.nodes[watermark.nodes..], &self.sample_keys[watermark.sample_keys..]);
        let lines =
            symbolizations.first().map_or(&[][..], |it| &self.lines[it.lines.start as usize..]);
        let fields = |it: &Line| [it.name, it.linkage_name, it.file, it.number, it.start];
        StackDelta {
            first_text: narrow(watermark.texts),
            texts: self.texts.since(watermark.texts),
            first_module: narrow(watermark.modules),
            modules: self.modules[watermark.modules..].to_vec(),
            first_frame: narrow(watermark.frames),
            frame_modules: frames.iter().map(|frame| frame.module).collect(),
            frame_addresses: frames.iter().map(|frame| frame.address).collect(),
            symbolized_frames: steps(
                symbolizations.iter().map(|symbolization| symbolization.frame),
            ),
            qualities: symbolizations.iter().map(|symbolization| symbolization.quality.0).collect(),
            line_counts: symbolizations
                .iter()
                .map(|symbolization| narrow(symbolization.lines.len()))
                .collect(),
            lines: lines.iter().flat_map(fields).collect(),
            first_node: narrow(watermark.nodes),
            node_callers: (narrow(watermark.nodes)..)
                .zip(nodes)
                .map(|(at, it)| at - it.caller)
                .collect(),
            node_frames: steps(nodes.iter().map(|node| node.frame)),
            first_key: narrow(watermark.sample_keys),
            key_tasks: steps(keys.iter().map(|key| key.task)),
            key_stacks: steps(keys.iter().map(|key| key.stack)),
        }
    }

    fn apply_stacks(&mut self, added: StackDelta) -> Result<(), Damaged> {
        self.texts.apply(added.first_text, added.texts)?;
        pad(&mut self.modules, added.first_module, StoredModule::default())?;
        self.modules.extend(added.modules);

        let frame = |(module, address)| Frame { module, address, symbolization: LOST };
        pad(&mut self.frames, added.first_frame, frame((LOST, 0)))?;
        self.frames.extend(added.frame_modules.into_iter().zip(added.frame_addresses).map(frame));

        let line = |&[name, linkage_name, file, number, start]: &[u32; 5]| Line {
            name,
            linkage_name,
            file,
            number,
            start,
        };
        let lines: Vec<_> = added.lines.as_chunks().0.iter().map(line).collect();
        let mut lines = lines.as_slice();
        let symbolizations =
            walk(&added.symbolized_frames).zip(added.qualities).zip(added.line_counts);
        for ((frame, quality), count) in symbolizations {
            self.set_symbols(
                frame,
                Quality(quality),
                lines.split_off(..count as usize).ok_or(Damaged)?,
            );
        }

        pad(&mut self.nodes, added.first_node, Node::LOST)?;
        for (distance, frame) in added.node_callers.into_iter().zip(walk(&added.node_frames)) {
            let caller = narrow(self.nodes.len()).checked_sub(distance).ok_or(Damaged)?;
            self.nodes.push(Node { caller, frame });
        }

        pad(&mut self.sample_keys, added.first_key, SampleKey::LOST)?;
        let keys = walk(&added.key_tasks).zip(walk(&added.key_stacks));
        self.sample_keys.extend(keys.map(|(task, stack)| SampleKey { task, stack }));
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
