//! The rows of the views that are tables.

use profd_profile::{
    Direction, Frame, Key, Order, Profile, ROOT, SELF, Split, Table, TableOptions, Weight,
};

use crate::{
    annotation::{self, Annotation},
    summary::{self, Column, Layout},
};

/// Nobody scrolls further; a search finds the rest.
const MOST_ROWS: usize = 2000;
/// From the most to the least telling.
pub(super) const GROUP_LABELS: [&str; 5] = ["unit", "pod", "container_name", "container", "cgroup"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Function {
    pub(super) name: String,
    /// `None` for one that was typed.
    pub(super) binary: Option<String>,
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
    pub(super) fn functions(profile: &Profile, layout: &Layout, search: &str) -> Self {
        let columns = [Column::SelfShare, Column::Total, Column::Load];
        let mut listing = Self::new(profile, &layout.keys, columns, layout.order, search);
        listing.left_out +=
            listing.rows.drain(layout.limit.unwrap_or(MOST_ROWS).min(listing.rows.len())..).count();
        Self { sorted_by: usize::from(layout.order == Order::TotalFirst), ..listing }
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
        let columns =
            columns.map(|it| if it == Column::Load { Column::load(&overview) } else { it });
        found.retain(|row| row.cells.iter().any(|cell| is_found(search, cell)));
        let rows = found.iter().take(MOST_ROWS).map(|row| Row {
            section: "",
            numbers: columns.map(|it| it.cell(row, &overview)),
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
    pub(super) fn function(
        profile: &Profile,
        function: &profd_profile::Function,
        binary: Option<&str>,
        search: &str,
    ) -> Self {
        let is_wanted = |frame: &Frame<'_>| {
            function.holds(frame) && binary.is_none_or(|it| it == frame.module())
        };
        let neighbours = |direction| {
            describe(profile.neighbours(is_wanted, direction), |(name, binary)| {
                let function = Function { name: name.to_owned(), binary: Some(binary.to_owned()) };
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
            (vec![binary.unwrap_or_default().to_owned(), text], None)
        });
        let overview = profile.overview();
        let (whole, load) = (overview.total, Column::load(&overview));
        let mut listing = Self {
            number_headings: ["SHARE", "TOTAL", load.heading(profile.measure())],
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
                        load.cell(&summary::bare_row(amount), &overview),
                    ],
                    cells,
                    share: fraction(amount, total),
                    link: function.map(|it| Link { labels: Vec::new(), function: Some(it) }),
                },
            ));
        }
        listing
    }

    /// Its source lines, or else its instructions.
    pub(super) fn annotation(
        annotation: &Annotation,
        is_code: bool,
        profile: &Profile,
        search: &str,
    ) -> Self {
        let (overview, total) = (profile.overview(), annotation.share.total);
        let load = Column::load(&overview);
        let remark = |text| Row { cells: vec![" ".to_owned(), text], ..Row::default() };
        let row = |row| match row {
            annotation::Row::File(text) | annotation::Row::Remark(text) => remark(text),
            annotation::Row::Code { place, text, share } => {
                let cell = |part: Weight, text| {
                    if part == Weight::default() { String::new() } else { text }
                };
                let numbers = [
                    cell(share.own, summary::share(share.own, total)),
                    cell(share.total, summary::share(share.total, total)),
                    cell(share.total, load.cell(&summary::bare_row(share.total), &overview)),
                ];
                Row {
                    numbers,
                    cells: vec![place, text + " "],
                    share: fraction(share.total, total),
                    ..Row::default()
                }
            }
        };
        let rows = if is_code { annotation.instruction_rows() } else { annotation.source_rows() };
        Self {
            number_headings: ["SELF", "TOTAL", load.heading(profile.measure())],
            sorted_by: usize::MAX,
            headings: if is_code { ["ADDRESS", "INSTRUCTION"] } else { ["LINE", "SOURCE"] }
                .map(str::to_owned)
                .into(),
            rows: rows.into_iter().map(row).filter(|it| is_found(search, &it.cells[1])).collect(),
            left_out: 0,
        }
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
    let mut binary = None;
    for (key, cell) in keys.iter().zip(cells) {
        match key {
            Key::Label(label) => link.labels.push((label.clone(), cell.clone())),
            Key::Binary => binary = Some(cell),
            Key::Function => {
                link.function = Some(Function { name: cell.clone(), binary: binary.cloned() });
            }
            Key::Line => {}
        }
    }
    link
}
