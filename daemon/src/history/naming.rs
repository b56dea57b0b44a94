//! Enters a tally's tasks and stacks in a dictionary, naming each distinct frame once.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use profd_profile::FrameKind;
use profd_symbols::{Detail, demangle};
use profd_unwind::{FileOffset, LinkAddress};

use super::dictionary::{
    Build, Dictionary, EMPTY_STACK, Frame, LOST, Line, Node, Part, Quality, Series, Texts,
    cause_prefix, narrow,
};
use crate::{
    binaries::{Binary, BinaryId, ScriptFunction, Symbols},
    labels::{TASK_LABELS, Task},
    tally::{FrameKey, Marker, Tally, Weight},
};

pub(super) const JIT: &str = "[jit]";

/// `host`, and the labels that the operator gave.
pub(crate) type HostLabels = BTreeMap<String, String>;

/// Tells apart the builds that have no key.
#[derive(PartialEq, Eq, Hash)]
enum Variant {
    None,
    Function(Arc<str>),
    Script(Arc<ScriptFunction>),
    Binary(BinaryId),
}

/// Which frames a binary's new names are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rename {
    /// Those that were named with less.
    Worse,
    /// Also those of the same quality, since this index replaces theirs.
    WorseOrEqual,
}

/// Finds the entries that it has made in one dictionary.
#[derive(Default)]
pub(super) struct Namer {
    task_texts: TextIds,
    tasks: HashMap<Arc<[[u32; 2]]>, u32>,
    texts: TextIds,
    /// From a linkage name.
    demangled: HashMap<u32, u32>,
    builds: HashMap<(Build, Variant), u32>,
    frames: HashMap<(u32, u64), u32>,
    nodes: HashMap<Node, u32>,
    series: HashMap<Series, u32>,
}

#[derive(Default)]
struct TextIds {
    ids: HashMap<Arc<str>, u32>,
    bytes: usize,
}

impl TextIds {
    fn id(&mut self, texts: &mut Texts, text: &str) -> u32 {
        if let Some(&id) = self.ids.get(text) {
            return id;
        }
        self.bytes += text.len() + 72;
        let text = Arc::<str>::from(text);
        *self.ids.entry(text.clone()).or_insert(push(&mut texts.0, text))
    }
}

fn push<T>(table: &mut Vec<T>, entry: T) -> u32 {
    table.push(entry);
    narrow(table.len() - 1)
}

impl Quality {
    pub(super) fn of(names: &Symbols) -> Self {
        match names {
            Symbols::Pending | Symbols::Unavailable => Self::NOTHING,
            Symbols::Function(_) => Self::FUNCTIONS,
            // Generated frames are stored as `FUNCTIONS`, so each revision is tried on them all.
            Symbols::Script(_) | Symbols::Generated(_) => Self::LINES,
            Symbols::Indexed(index) | Symbols::ByOffset(index, _) => match index.detail() {
                Detail::Exports => Self::EXPORTS,
                Detail::Functions => Self::FUNCTIONS,
                Detail::Lines => Self::LINES,
            },
        }
    }
}

impl Namer {
    /// An estimate of the memory that it and its dictionary hold.
    pub(super) fn bytes(&self, dictionary: &Dictionary) -> usize {
        self.task_texts.bytes
            + self.texts.bytes
            + 160 * self.tasks.len()
            + 600 * self.builds.len()
            + 52 * self.frames.len()
            + 20 * (dictionary.lines.len() + dictionary.namings.len())
            + 28 * (self.nodes.len() + self.series.len())
    }

    /// The tally's weights by task or by series, in ascending order.
    pub(super) fn enter(
        &mut self,
        dictionary: &mut Dictionary,
        tally: &Tally,
        host_labels: &HostLabels,
        part: Part,
    ) -> Vec<(u32, Weight)> {
        let tasks: Vec<_> =
            tally.tasks().map(|it| self.task(dictionary, it, host_labels)).collect();
        let mut rows: Vec<_> = tally.rows().collect();
        let mut weights: Vec<_> = match part {
            Part::Tasks => rows.iter().map(|row| (tasks[row.task], row.weight)).collect(),
            Part::Stacks => {
                let stacks = self.stacks(dictionary, tally);
                // New series get their ids in this order, which compresses well.
                rows.sort_unstable_by_key(|row| (row.stack, row.task));
                let weights = rows.iter().map(|row| {
                    let stack = row.stack.map_or(EMPTY_STACK, |node| stacks[node as usize]);
                    let series = Series { task: tasks[row.task], stack };
                    let new = || push(&mut dictionary.series, series);
                    (*self.series.entry(series).or_insert_with(new), row.weight)
                });
                weights.collect()
            }
        };
        weights.sort_unstable_by_key(|&(id, _)| id);
        weights.dedup_by(|later, kept| (later.0 == kept.0).then(|| kept.1 += later.1).is_some());
        weights
    }

    /// Gives the frames in the builds with this binary's key the names that it has now.
    pub(super) fn rename(&mut self, dictionary: &mut Dictionary, binary: &Binary, which: Rename) {
        let (Some(key), names) = (binary.key(), binary.symbols()) else { return };
        let quality = Quality::of(&names);
        let is_same: Vec<_> = dictionary.builds.iter().map(|build| build.key == key).collect();
        for id in 0..dictionary.frames.len() {
            let frame = &dictionary.frames[id];
            if is_same.get(frame.build as usize) == Some(&true) {
                let had = dictionary.quality(frame);
                if had < quality || (had == quality && which == Rename::WorseOrEqual) {
                    self.name(dictionary, narrow(id), &names);
                }
            }
        }
    }

    fn task(&mut self, dictionary: &mut Dictionary, task: &Task, host_labels: &HostLabels) -> u32 {
        let own = TASK_LABELS.map(|name| (name, task.label(name)));
        let own = own.iter().map(|(name, value)| [*name, value]);
        let shared = host_labels.iter().map(|(name, value)| [name.as_str(), value]);
        let causes = task.image.missing.causes().into_iter();
        let causes: Vec<_> =
            causes.map(|it| [cause_prefix(it.lack).to_owned() + &it.runtime, it.reason]).collect();
        let causes = causes.iter().map(|cause| cause.each_ref().map(String::as_str));
        let labels = own.chain(shared).chain(causes).filter(|[_, value]| !value.is_empty());
        let mut id = |text| self.task_texts.id(&mut dictionary.task_texts, text);
        let labels: Arc<[_]> = labels.map(|label| label.map(&mut id)).collect();
        *self.tasks.entry(labels.clone()).or_insert_with(|| push(&mut dictionary.tasks, labels))
    }

    /// The dictionary's id for each of the tally's stacks.
    fn stacks(&mut self, dictionary: &mut Dictionary, tally: &Tally) -> Vec<u32> {
        let mut builds = HashMap::default();
        let mut stacks = Vec::new();
        for (caller, place) in tally.nodes() {
            let (source, address) = match place {
                FrameKey::Code(binary, address) => (Ok(binary), address.0),
                FrameKey::Marker(marker) => (Err(marker), 0),
            };
            let (build, names) = builds.entry(source).or_insert_with(|| {
                let (build, variant, names) =
                    source.map_or_else(describe_marker, |id| describe(tally.binary(id)));
                let known = self.builds.entry((build.clone(), variant));
                (*known.or_insert_with(|| push(&mut dictionary.builds, build)), names)
            });
            let frame = self.frame(dictionary, *build, address, names);
            let node = Node { caller: caller.map_or(EMPTY_STACK, |it| stacks[it as usize]), frame };
            let new = || push(&mut dictionary.nodes, node) + 1;
            stacks.push(*self.nodes.entry(node).or_insert_with(new));
        }
        stacks
    }

    fn frame(
        &mut self,
        dictionary: &mut Dictionary,
        build: u32,
        address: u64,
        names: &Symbols,
    ) -> u32 {
        if let Some(&known) = self.frames.get(&(build, address)) {
            return known;
        }
        let id = push(&mut dictionary.frames, Frame { build, address, naming: LOST });
        self.frames.insert((build, address), id);
        self.name(dictionary, id, names);
        id
    }

    fn name(&mut self, dictionary: &mut Dictionary, frame: u32, names: &Symbols) {
        let address = LinkAddress(dictionary.frames[frame as usize].address);
        let mut id = |text: &str| self.texts.id(&mut dictionary.texts, text);
        let lines: Vec<_> = match names {
            Symbols::Pending | Symbols::Unavailable => return,
            Symbols::Function(name) => vec![Line::only(id(name), id(""))],
            Symbols::Generated(sites) => {
                let name = sites.symbolize(address);
                return self.name_generated(dictionary, frame, name.as_deref().unwrap_or(JIT));
            }
            Symbols::Script(function) => {
                let number = address.0.try_into().unwrap_or(0);
                let (name, linkage_name) = (id(&function.frame_name(number)), id(&function.name));
                let (file, start) = (id(&function.file), function.first_line);
                vec![Line { name, linkage_name, file, number, start }]
            }
            Symbols::Indexed(index) | Symbols::ByOffset(index, _) => {
                let address = match names {
                    Symbols::ByOffset(_, segments) => segments.address_of(FileOffset(address.0)),
                    _ => Some(address),
                };
                let line = |found: profd_symbols::Frame<'_>| {
                    let linkage_name = id(found.name);
                    let name = self.demangled.entry(linkage_name);
                    let name = *name.or_insert_with(|| id(&demangle(found.name)));
                    let (number, start) = (found.line, found.start_line);
                    Line { name, linkage_name, file: id(found.file), number, start }
                };
                address.into_iter().flat_map(|address| index.lookup(address)).map(line).collect()
            }
        };
        dictionary.name(frame, Quality::of(names), &lines);
    }

    fn name_generated(&mut self, dictionary: &mut Dictionary, frame: u32, name: &str) {
        let had = dictionary.lines(&dictionary.frames[frame as usize]).first();
        if had.is_none_or(|line| dictionary.texts.get(line.name) != name) {
            let [name, empty] = [name, ""].map(|text| self.texts.id(&mut dictionary.texts, text));
            dictionary.name(frame, Quality::FUNCTIONS, &[Line::only(name, empty)]);
        }
    }
}

impl ScriptFunction {
    /// Line 0 is an unknown one.
    fn frame_name(&self, line: u32) -> String {
        let Self { name, file, .. } = self;
        let file = file.rsplit_once('/').map_or(file.as_str(), |(_, last)| last);
        if line == 0 { format!("{name} ({file})") } else { format!("{name} ({file}:{line})") }
    }
}

impl Line {
    fn only(name: u32, empty: u32) -> Self {
        Self { name, linkage_name: empty, file: empty, number: 0, start: 0 }
    }
}

fn describe(binary: &Arc<Binary>) -> (Build, Variant, Symbols) {
    let names = binary.symbols();
    let variant = match &names {
        _ if binary.key().is_some() => Variant::None,
        Symbols::Unavailable => Variant::None,
        Symbols::Function(name) => Variant::Function(name.clone()),
        Symbols::Script(function) => Variant::Script(function.clone()),
        Symbols::Pending | Symbols::Indexed(_) | Symbols::ByOffset(..) | Symbols::Generated(_) => {
            Variant::Binary(binary.id)
        }
    };
    let build = Build {
        path: binary.path.clone(),
        id: binary.build_id().to_owned(),
        key: binary.key().unwrap_or_default().to_owned(),
        is_kernel: binary.kind == FrameKind::Kernel,
    };
    (build, variant, names)
}

fn describe_marker(marker: Marker) -> (Build, Variant, Symbols) {
    let name = match marker {
        Marker::Truncated => "[truncated]",
        Marker::Jit(_) => JIT,
        Marker::Unknown(_) => "[unknown]",
        Marker::Kernel => "[kernel]",
    };
    let is_kernel = marker.kind() == FrameKind::Kernel;
    let build =
        Build { path: if is_kernel { name } else { "" }.into(), is_kernel, ..Build::default() };
    (build, Variant::Function(name.into()), Symbols::Function(name.into()))
}
