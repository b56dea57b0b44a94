//! Enters a window's tasks and stacks in a dictionary, symbolizing each distinct frame once.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use profd_profile::{FrameKind, SourceLine, Weight};

use crate::{
    dictionary::{
        Dictionary, EMPTY_STACK, Frame, LOST, Line, Node, SampleKey, Section, StoredModule,
        StoredTask, Texts, cause_prefix, narrow,
    },
    times::{Timed, Times},
    window::{Module, Occurrence, Quality, Row, Samples, SymbolTable, Symbols, Task},
};

/// `host`, and the labels that the operator gave.
pub type HostLabels = BTreeMap<String, String>;

/// Tells apart the modules that have no key.
#[derive(PartialEq, Eq, Hash)]
enum Variant {
    None,
    Content(String),
    Id(u64),
}

/// Which frames a module's new symbols are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resymbolize {
    /// Those that were symbolized with less.
    Worse,
    /// Also those of the same quality, since this index replaces theirs.
    WorseOrEqual,
}

/// Finds the entries that it has made in one dictionary.
#[derive(Default)]
pub(crate) struct Interner {
    task_texts: TextIds,
    tasks: HashMap<StoredTask, u32>,
    texts: TextIds,
    /// From a linkage name.
    demangled: HashMap<u32, u32>,
    modules: HashMap<(StoredModule, Variant), u32>,
    frames: HashMap<(u32, u64), u32>,
    nodes: HashMap<Node, u32>,
    sample_keys: HashMap<SampleKey, u32>,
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

impl Interner {
    /// An estimate of the memory that it and its dictionary hold.
    pub(crate) fn bytes(&self, dictionary: &Dictionary) -> usize {
        self.task_texts.bytes
            + self.texts.bytes
            + 160 * self.tasks.len()
            + 600 * self.modules.len()
            + 52 * self.frames.len()
            + 20 * (dictionary.lines.len() + dictionary.symbolizations.len())
            + 28 * (self.nodes.len() + self.sample_keys.len())
    }

    /// The weights by task or by sample key, in ascending order. The latter come with their times.
    pub(crate) fn enter(
        &mut self,
        dictionary: &mut Dictionary,
        samples: &Samples,
        host_labels: &HostLabels,
        section: Section,
    ) -> (Vec<(u32, Weight)>, Times) {
        let tasks: Vec<_> =
            samples.tasks.iter().map(|it| self.task(dictionary, it, host_labels)).collect();
        let (mut rows, mut times) = (samples.rows.clone(), Times::default());
        let mut weights: Vec<_> = match section {
            Section::Tasks => rows.iter().map(|row| (tasks[row.task], row.weight)).collect(),
            Section::Stacks => {
                let stacks = self.stacks(dictionary, samples);
                // New keys get their ids in this order, which compresses well.
                rows.sort_unstable_by_key(|row| (row.stack, row.task));
                let mut id = |row: &Row| {
                    let stack = row.stack.map_or(EMPTY_STACK, |node| stacks[node as usize]);
                    let key = SampleKey { task: tasks[row.task], stack };
                    let new = || push(&mut dictionary.sample_keys, key);
                    *self.sample_keys.entry(key).or_insert_with(new)
                };
                let weights = rows.iter().map(|row| (id(row), row.weight)).collect();
                let entry = |&Occurrence { row, millisecond, span_id }| Timed {
                    span_id,
                    id: id(&row),
                    millisecond,
                    weight: row.weight,
                };
                times = Times {
                    entries: samples.occurrences.iter().map(entry).collect(),
                    span_ids: samples.span_ids.clone(),
                };
                weights
            }
        };
        weights.sort_unstable_by_key(|&(id, _)| id);
        weights.dedup_by(|later, kept| (later.0 == kept.0).then(|| kept.1 += later.1).is_some());
        (weights, times)
    }

    /// Gives the frames in the stored modules with this one's key the symbols that it has now.
    pub(crate) fn resymbolize(
        &mut self,
        dictionary: &mut Dictionary,
        module: &dyn Module,
        which: Resymbolize,
    ) {
        let symbols = module.symbols();
        let (Some(key), Some(table)) = (module.key(), symbols.table()) else { return };
        let quality = if table.is_final() { table.quality() } else { Quality::LINES };
        let is_same: Vec<_> = dictionary.modules.iter().map(|module| module.key == key).collect();
        for id in 0..dictionary.frames.len() {
            let frame = &dictionary.frames[id];
            if is_same.get(frame.module as usize) == Some(&true) {
                let had = dictionary.quality(frame);
                if had < quality || (had == quality && which == Resymbolize::WorseOrEqual) {
                    self.symbolize(dictionary, narrow(id), table);
                }
            }
        }
    }

    fn task(&mut self, dictionary: &mut Dictionary, task: &Task, host_labels: &HostLabels) -> u32 {
        let own = task.labels.iter().map(|(name, value)| [*name, value]);
        let admitted =
            task.app_labels.iter().filter(|(name, _)| !host_labels.contains_key(&**name));
        let own = own.chain(admitted.map(|(name, value)| [&**name, &**value]));
        let shared = host_labels.iter().map(|(name, value)| [name.as_str(), value]);
        let keys = task.causes.iter().map(|it| cause_prefix(it.lack).to_owned() + &it.runtime);
        let keys: Vec<_> = keys.collect();
        let causes = keys.iter().zip(&task.causes).map(|(key, it)| [key.as_str(), &it.reason]);
        let attributes = own.chain(shared).chain(causes).filter(|[_, value]| !value.is_empty());
        let mut id = |text| self.task_texts.id(&mut dictionary.task_texts, text);
        let attributes = attributes.map(|attribute| attribute.map(&mut id)).collect();
        let stored = StoredTask { sample_type: task.sample_type, attributes };
        *self.tasks.entry(stored.clone()).or_insert_with(|| push(&mut dictionary.tasks, stored))
    }

    /// The dictionary's id for each of the window's stacks.
    fn stacks(&mut self, dictionary: &mut Dictionary, samples: &Samples) -> Vec<u32> {
        let module = |module: &Arc<dyn Module>| {
            let (stored, variant, symbols) = describe(&**module);
            let known = self.modules.entry((stored.clone(), variant));
            (*known.or_insert_with(|| push(&mut dictionary.modules, stored)), symbols)
        };
        let modules: Vec<_> = samples.modules.iter().map(module).collect();
        let mut stacks = Vec::with_capacity(samples.nodes.len());
        for node in &samples.nodes {
            let (module, symbols) = &modules[node.module];
            let frame = self.frame(dictionary, *module, node.address, symbols);
            let caller = node.caller.map_or(EMPTY_STACK, |it| stacks[it as usize]);
            let new = || push(&mut dictionary.nodes, Node { caller, frame }) + 1;
            stacks.push(*self.nodes.entry(Node { caller, frame }).or_insert_with(new));
        }
        stacks
    }

    fn frame(
        &mut self,
        dictionary: &mut Dictionary,
        module: u32,
        address: u64,
        symbols: &Symbols,
    ) -> u32 {
        if let Some(&known) = self.frames.get(&(module, address)) {
            return known;
        }
        let id = push(&mut dictionary.frames, Frame { module, address, symbolization: LOST });
        self.frames.insert((module, address), id);
        if let Some(table) = symbols.table() {
            self.symbolize(dictionary, id, table);
        }
        id
    }

    fn symbolize(&mut self, dictionary: &mut Dictionary, frame: u32, table: &dyn SymbolTable) {
        let (stored, mut lines) = (dictionary.frames[frame as usize], Vec::new());
        let mut id = |text: &str| self.texts.id(&mut dictionary.texts, text);
        table.lookup(stored.address, &mut |found: SourceLine<'_>| {
            let linkage_name = id(found.linkage_name);
            let name = match found.name {
                "" => *(self.demangled.entry(linkage_name))
                    .or_insert_with(|| id(&table.demangle(found.linkage_name))),
                name => id(name),
            };
            let (number, start) = (found.line, found.start_line);
            lines.push(Line { name, linkage_name, file: id(found.file), number, start });
        });
        let had = dictionary.lines(&stored).iter().map(|line| dictionary.texts.get(line.name));
        // A table that may still change is tried on every frame each time, and mostly says the same.
        if table.is_final() || !had.eq(lines.iter().map(|line| dictionary.texts.get(line.name))) {
            dictionary.set_symbols(frame, table.quality(), &lines);
        }
    }
}

fn describe(module: &dyn Module) -> (StoredModule, Variant, Symbols) {
    let symbols = module.symbols();
    let variant = match &symbols {
        _ if module.key().is_some() => Variant::None,
        Symbols::Unavailable => Variant::None,
        Symbols::Table(table) if let Some(content) = table.content() => Variant::Content(content),
        Symbols::Pending | Symbols::Table(_) => Variant::Id(module.id()),
    };
    let stored = StoredModule {
        path: module.path().to_owned(),
        id: module.build_id().to_owned(),
        key: module.key().unwrap_or_default().to_owned(),
        is_kernel: module.kind() == FrameKind::Kernel,
        kind: module.kind() as u32,
    };
    (stored, variant, symbols)
}
