//! A profile added up by function, binary, line or label.

use std::{borrow::Cow, cmp::Ordering, convert::Infallible, ops::AddAssign, str::FromStr};

use crate::{
    forest::{Forest, TreeBuilder},
    frame::base_name,
    frame_kind::FrameKind,
    index::{Set, narrow},
    labels::is_standard_label,
    locations::{LocationId, Locations, StoredFrame},
    model::{Profile, Sample},
    overview::Overview,
    strings::StringId,
    weight::Weight,
};

/// Rows past this are omitted, in a table that has a limit.
const MAX_CELL_BYTES: usize = 128 << 20;

/// What rows are told apart by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    /// The file's name, or the runtime.
    Binary,
    /// The frame as it reads.
    Function,
    /// The source file and line.
    Line,
    /// The value of this label.
    Label(String),
}

impl FromStr for Key {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text.trim().to_lowercase().as_str() {
            "dso" | "binary" => Self::Binary,
            "symbol" | "sym" | "function" => Self::Function,
            "line" | "srcline" => Self::Line,
            standard if is_standard_label(standard) => Self::Label(standard.to_owned()),
            _ => Self::Label(text.trim().to_owned()),
        })
    }
}

impl Key {
    /// The labels, then the binary and the function.
    pub fn functions_by(labels: &[String]) -> Vec<Self> {
        labels.iter().cloned().map(Self::Label).chain([Self::Binary, Self::Function]).collect()
    }

    /// As `--sort` spells it.
    pub fn name(&self) -> &str {
        match self {
            Self::Binary => "dso",
            Self::Function => "symbol",
            Self::Line => "line",
            Self::Label(label) => label,
        }
    }
}

/// Which weight of a row comes first in ordering.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// [`Row::own`].
    #[default]
    SelfFirst,
    /// [`Row::total`].
    TotalFirst,
}

/// Which table is wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TableOptions {
    /// A row for each combination of these.
    pub keys: Vec<Key>,
    /// Rows are always largest first.
    pub order: Order,
    /// `None` gives all rows.
    pub limit: Option<usize>,
    /// Whether to leave out the rows that have weight only through what they call.
    pub self_only: bool,
}

impl TableOptions {
    /// The labels among the keys.
    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().filter_map(|key| if let Key::Label(it) = key { Some(&**it) } else { None })
    }
}

/// The weight of one combination of keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// The value of each key; empty where it has none.
    pub cells: Vec<String>,
    /// Self weight: samples taken right here, and waits that began here.
    pub own: Weight,
    /// Samples taken here or in anything called from here, each counted once.
    pub total: Weight,
    /// The longest wait among those, or 0 if that is not known.
    pub longest_wait: u64,
}

/// The heaviest rows of a profile.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    /// Of the whole profile.
    pub overview: Overview,
    /// Largest first.
    pub rows: Vec<Row>,
    /// The rows that the limit left out.
    pub omitted: usize,
}

/// The parts of a frame that the keys ask for. The default is that of a sample without frames.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct FrameKey {
    /// A position in [`FrameKeys::modules`].
    module: u32,
    function: StringId,
    file: StringId,
    line: u32,
}

struct FrameKeys<'a> {
    locations: &'a Locations,
    wanted: &'a [Key],
    keys: Set<FrameKey>,
    modules: Set<&'a str>,
    of_mappings: Vec<u32>,
}

impl<'a> FrameKeys<'a> {
    fn new(locations: &'a Locations, wanted: &'a [Key]) -> Self {
        let mut modules = Set::from_iter([""]);
        let names = locations.mappings.iter().map(|it| locations.strings.get(it.path));
        let module = |path| narrow(modules.insert_full(base_name(path)).0);
        let of_mappings = names.map(module).collect();
        Self {
            locations,
            wanted,
            keys: Set::from_iter([FrameKey::default()]),
            modules,
            of_mappings,
        }
    }

    fn of(&mut self, location: LocationId, frame: &StoredFrame) -> u32 {
        let (position, mut key) = (self.locations.position(location), FrameKey::default());
        for wanted in self.wanted {
            match (wanted, position.mapping, position.kind.module()) {
                (Key::Binary, Some(mapping), _) => {
                    key.module = self.of_mappings[mapping.0 as usize];
                }
                (Key::Binary, _, Some(name)) => {
                    key.module = narrow(self.modules.insert_full(name).0);
                }
                (Key::Function, ..) => key.function = frame.text,
                (Key::Line, ..)
                    if frame.source.file != StringId::EMPTY
                        && position.kind != FrameKind::Label =>
                {
                    (key.file, key.line) = (frame.source.file, frame.source.line);
                }
                _ => {}
            }
        }
        narrow(self.keys.insert_full(key).0)
    }

    fn cells(&self, key: u32, labels: &'a [&str]) -> impl Iterator<Item = Cow<'a, str>> {
        let (FrameKey { module, function, file, line }, mut labels) =
            (self.keys[key as usize], labels.iter());
        let strings = &self.locations.strings;
        self.wanted.iter().map(move |wanted| match wanted {
            Key::Binary => self.modules[module as usize].into(),
            Key::Function => strings.get(function).into(),
            Key::Line if line == 0 => strings.get(file).into(),
            Key::Line => format!("{}:{line}", strings.get(file)).into(),
            Key::Label(_) => labels.next().copied().unwrap_or_default().into(),
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Total {
    weight: Weight,
    longest_wait: u64,
}

impl AddAssign for Total {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.longest_wait = self.longest_wait.max(other.longest_wait);
    }
}

/// A [`Row`] whose cells are still numbers.
struct Sums {
    group: usize,
    key: u32,
    own: Weight,
    total: Total,
}

/// The rows so far. Those of a group are complete before the next group begins.
struct Rows<'a> {
    options: &'a TableOptions,
    keys: FrameKeys<'a>,
    /// By group.
    labels: Vec<&'a [&'a str]>,
    sums: Vec<Sums>,
    /// By key, where its last row was in `sums`.
    positions: Vec<usize>,
    omitted: usize,
}

impl Rows<'_> {
    fn add(&mut self, group: usize, key: u32, own: Weight, total: Total) {
        if self.positions.len() <= key as usize {
            self.positions.resize(key as usize + 1, usize::MAX);
        }
        let position = &mut self.positions[key as usize];
        if let Some(row) =
            self.sums.get_mut(*position).filter(|it| (it.group, it.key) == (group, key))
        {
            row.own += own;
            row.total += total;
        } else if own != Weight::default() || !self.options.self_only {
            *position = self.sums.len();
            self.sums.push(Sums { group, key, own, total });
        }
    }

    fn compare(&self, one: &Sums, other: &Sums) -> Ordering {
        let weights = |Sums { own, total, .. }: &Sums| match self.options.order {
            Order::SelfFirst => (own.value, total.weight.value),
            Order::TotalFirst => (total.weight.value, own.value),
        };
        let cells = |row: &Sums| self.keys.cells(row.key, self.labels[row.group]);
        weights(other).cmp(&weights(one)).then_with(|| cells(one).cmp(cells(other)))
    }

    fn keep_largest(&mut self, limit: usize) {
        let mut sums = std::mem::take(&mut self.sums);
        if sums.len() > limit {
            sums.select_nth_unstable_by(limit, |one, other| self.compare(one, other));
            self.omitted += sums.drain(limit..).count();
        }
        self.sums = sums;
    }

    fn finish(mut self) -> (Vec<Row>, usize) {
        self.keep_largest(self.options.limit.unwrap_or(usize::MAX));
        let mut sums = std::mem::take(&mut self.sums);
        sums.sort_unstable_by(|one, other| self.compare(one, other));
        let mut room = self.options.limit.map_or(usize::MAX, |_| MAX_CELL_BYTES);
        let row = |&Sums { group, key, own, total }: &Sums| {
            let cells: Vec<_> =
                self.keys.cells(key, self.labels[group]).map(Cow::into_owned).collect();
            room = room.checked_sub(cells.iter().map(|it| it.len() + size_of::<String>()).sum())?;
            Some(Row { cells, own, total: total.weight, longest_wait: total.longest_wait })
        };
        let rows: Vec<_> = sums.iter().map_while(row).collect();
        let omitted = self.omitted + sums.len() - rows.len();
        (rows, omitted)
    }
}

impl Profile {
    /// Its samples, added up by the keys. With a limit, the memory for the rows is bounded too.
    pub fn table(&self, options: &TableOptions) -> Table {
        let groups = self.groups(&options.labels().collect::<Vec<_>>());
        let mut rows = Rows {
            options,
            keys: FrameKeys::new(&self.tables.locations, &options.keys),
            labels: groups.keys().map(Vec::as_slice).collect(),
            sums: Vec::new(),
            positions: Vec::new(),
            omitted: 0,
        };
        let (locations, limit) = (&self.tables.locations, options.limit.unwrap_or(usize::MAX));
        let needs_frames = options.keys.iter().any(|key| !matches!(key, Key::Label(_)));
        let (mut forest, mut builder) = (Forest::default(), TreeBuilder::new(self));
        let (mut depths, none) = (Vec::new(), Weight::default());
        let total = |it: &Sample<'_>| Total {
            weight: it.weight(),
            longest_wait: it.longest_wait().min(it.value),
        };
        for (group, positions) in groups.values().enumerate() {
            let samples = || {
                positions
                    .iter()
                    .map(|&position| self.sample(position))
                    .filter(|it| it.weight() != none)
            };
            for sample in samples() {
                match needs_frames.then(|| sample.self_location()).flatten() {
                    Some(own) => {
                        let key = rows.keys.of(own, &locations.stored_frames(own)[0]);
                        rows.add(group, key, sample.weight(), Total::default());
                    }
                    None => rows.add(group, 0, sample.weight(), total(&sample)),
                }
            }
            if needs_frames {
                let stacks = samples().map(|sample| (sample.stack, total(&sample)));
                let root = builder.add_tree(&mut forest, stacks, None, |location, keys| {
                    let frames = locations.stored_frames(location).iter().rev();
                    keys.extend(frames.map(|frame| rows.keys.of(location, frame)));
                });
                forest
                    .take_totals(root, &mut depths, |key, total| rows.add(group, key, none, total));
            }
            if rows.sums.len() / 2 > limit {
                rows.keep_largest(limit);
            }
        }
        let (rows, omitted) = rows.finish();
        Table { overview: self.overview(), rows, omitted }
    }
}
