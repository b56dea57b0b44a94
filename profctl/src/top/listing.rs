//! The rows of the views that are tables.

use profd_profile::{
    Direction, Frame, Key, Order, Profile, ROOT, SELF, Split, Table, TableOptions, Weight,
};

use crate::summary::{self, Column};

/// Nobody scrolls further; a search finds the rest.
const MOST_ROWS: usize = 2000;
/// From the most to the least telling.
pub(super) const GROUP_LABELS: [&str; 5] = ["unit", "pod", "container_name", "container", "cgroup"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Function {
    pub(super) name: String,
    pub(super) binary: String,
}

/// Where Enter leads from a row: to the samples with these labels, and to one function in them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Link {
    pub(super) labels: Vec<(String, String)>,
    pub(super) function: Option<Function>,
}

#[derive(Default)]
pub(super) struct Listing {
    pub(super) number_headings: [&'static str; 3],
    pub(super) sorted_by: usize,
    pub(super) headings: Vec<String>,
    pub(super) rows: Vec<Row>,
    pub(super) left_out: usize,
}

#[derive(Default)]
pub(super) struct Row {
    /// The heading that it stands under, or is.
    pub(super) section: &'static str,
    pub(super) numbers: [String; 3],
    /// Empty for a heading.
    pub(super) cells: Vec<String>,
    /// Of the whole, from 0 to 1.
    pub(super) share: f64,
    pub(super) link: Option<Link>,
}

/// Whether `text` holds `search`, in any case.
pub(super) fn is_found(search: &str, text: &str) -> bool {
    search.is_empty() || text.to_lowercase().contains(&search.to_lowercase())
}

impl Listing {
    pub(super) fn functions(
        profile: &Profile,
        group_by: &[String],
        order: Order,
        search: &str,
    ) -> Self {
        let columns = [Column::SelfShare, Column::Total, Column::Load];
        let listing = Self::new(profile, &Key::functions_by(group_by), columns, order, search);
        Self { sorted_by: usize::from(order == Order::TotalFirst), ..listing }
    }

    /// By those of `labels` that some sample has, or else by the first.
    pub(super) fn labels(profile: &Profile, labels: &[&str], search: &str) -> Self {
        let is_used = |label: &&&str| profile.samples().any(|sample| sample.label(label).is_some());
        let mut used: Vec<_> = labels.iter().filter(is_used).take(3).collect();
        used.extend(labels.first().filter(|_| used.is_empty()));
        let keys: Vec<_> = used.into_iter().map(|&label| Key::Label(label.to_owned())).collect();
        let columns = [Column::SelfShare, Column::Load, Column::Samples];
        let listing = Self::new(profile, &keys, columns, Order::SelfFirst, search);
        let [_, load, count] = listing.number_headings;
        Self { number_headings: ["SHARE", load, count], ..listing }
    }

    fn new(
        profile: &Profile,
        keys: &[Key],
        columns: [Column; 3],
        order: Order,
        search: &str,
    ) -> Self {
        let options = TableOptions { keys: keys.to_vec(), order, ..TableOptions::default() };
        let Table { overview, rows: mut found, .. } = profile.table(&options);
        found.retain(|row| row.cells.iter().any(|cell| is_found(search, cell)));
        let rows = found.iter().take(MOST_ROWS).map(|row| Row {
            section: "",
            numbers: columns
                .map(|it| it.cell([row.own, row.total], overview.total, overview.duration)),
            cells: row.cells.clone(),
            share: fraction(row.own, overview.total),
            link: Some(link(keys, &row.cells)),
        });
        Self {
            number_headings: columns.map(|column| column.heading(profile.measure())),
            sorted_by: 0,
            headings: keys.iter().map(summary::heading).collect(),
            rows: rows.collect(),
            left_out: found.len().saturating_sub(MOST_ROWS),
        }
    }

    /// One function's callers, callees and source lines.
    pub(super) fn function(profile: &Profile, function: &Function, search: &str) -> Self {
        let is_wanted =
            |frame: &Frame<'_>| (frame.name, frame.module()) == (&function.name, &function.binary);
        let neighbours = |direction| {
            describe(profile.neighbours(is_wanted, direction), |(name, binary)| {
                let function = Function { name: name.to_owned(), binary: binary.to_owned() };
                let is_code = ![ROOT, SELF].contains(&name);
                (vec![binary.to_owned(), name.to_owned()], is_code.then_some(function))
            })
        };
        let lines = describe(profile.lines(is_wanted), |place| {
            let text = match place {
                ("", _) => "[no line information]".to_owned(),
                (file, 0) => file.to_owned(),
                (path, line) => match path.rsplit_once('/') {
                    Some((directory, file)) => format!("{file}:{line} in {directory}"),
                    None => format!("{path}:{line}"),
                },
            };
            (vec![function.binary.clone(), text], None)
        });
        let whole = profile.total();
        let mut listing = Self {
            number_headings: ["SHARE", "TOTAL", Column::Load.heading(profile.measure())],
            headings: vec![summary::heading(&Key::Binary), "NAME".to_owned()],
            ..Self::default()
        };
        for (section, (total, mut parts)) in [
            ("Callers", neighbours(Direction::Callers)),
            ("Callees", neighbours(Direction::Callees)),
            ("Source lines", lines),
        ] {
            parts.retain(|((cells, _), _)| cells.iter().any(|cell| is_found(search, cell)));
            listing.left_out += parts.len().saturating_sub(MOST_ROWS);
            listing.rows.push(Row { section, ..Row::default() });
            listing.rows.extend(parts.into_iter().take(MOST_ROWS).map(
                |((cells, function), amount)| Row {
                    section,
                    numbers: [
                        summary::share(amount, total),
                        summary::share(amount, whole),
                        Column::Load.cell([amount, total], whole, profile.duration()),
                    ],
                    cells,
                    share: fraction(amount, total),
                    link: function.map(|it| Link { labels: Vec::new(), function: Some(it) }),
                },
            ));
        }
        listing
    }
}

fn describe<T, U>((total, parts): Split<T>, describe: impl Fn(T) -> U) -> Split<U> {
    (total, parts.into_iter().map(|(part, amount)| (describe(part), amount)).collect())
}

fn fraction(part: Weight, whole: Weight) -> f64 {
    part.value as f64 / whole.value.max(1) as f64
}

fn link(keys: &[Key], cells: &[String]) -> Link {
    let mut link = Link::default();
    let mut binary = "";
    for (key, cell) in keys.iter().zip(cells) {
        match key {
            Key::Label(label) => link.labels.push((label.clone(), cell.clone())),
            Key::Binary => binary = cell,
            Key::Function => {
                link.function = Some(Function { name: cell.clone(), binary: binary.to_owned() });
            }
            Key::Line => {}
        }
    }
    link
}
