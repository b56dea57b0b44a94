//! Folded text: `comm;root;...;leaf COUNT`, one stack a line.

use std::{collections::BTreeMap, fmt::Write};

use crate::{
    model::{AddressKind, Header, Mapping, Measure, Profile, SourceLine, label_file},
    profile_type::MICROSECOND,
    tables::{LocationId, Tables, Weight},
    text::printable,
    tree::Role,
};

const KERNEL_SUFFIX: &str = "_[k]";

/// A line of folded text that is not a stack and a count.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: expected a stack and a whole number, such as `main;work 12`")]
pub struct FoldedError {
    line: usize,
}

impl Profile {
    /// Sorted lines of `comm;root;...;leaf COUNT`. A `;` in a name becomes `:`.
    ///
    /// CPU time is counted in samples at the highest rate that was in force, and off-CPU and wall
    /// time in microseconds.
    pub fn to_folded(&self) -> String {
        let mut weights = BTreeMap::<String, Weight>::new();
        for sample in self.samples() {
            weights.entry(fold(sample.path(true))).or_default().add(sample.weight());
        }
        weights.iter().fold(String::new(), |mut text, (stack, &weight)| {
            let _ = writeln!(text, "{stack} {}", weight.counted_in(self.folded_unit()));
            text
        })
    }

    /// What a count of one is worth; 0 if that is not known.
    pub(crate) fn folded_unit(&self) -> u64 {
        match self.measure() {
            Measure::Cpu => self.period(),
            Measure::OffCpu | Measure::Wall => MICROSECOND,
            Measure::Samples | Measure::Other { .. } => 1,
        }
    }

    /// Reads folded text. Blank lines, and `#` lines that are no stack, are skipped.
    ///
    /// Some tools begin a line with the process and some with a function, so the first name is
    /// kept both as the `comm` label and as the root frame.
    pub fn from_folded(text: &str) -> Result<Self, FoldedError> {
        let mut tables = Tables::default();
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        for (index, line) in lines.map(str::trim).enumerate() {
            match split_count(line) {
                Some((stack, count)) => add_stack(&mut tables, stack, count),
                None if line.is_empty() || line.starts_with('#') => {}
                None => return Err(FoldedError { line: index + 1 }),
            }
        }
        Ok(Self {
            tables,
            header: Header { measure: Measure::Samples, period: 1, ..Header::default() },
        })
    }
}

pub(crate) fn fold<'a>(path: impl Iterator<Item = (&'a str, Role)>) -> String {
    let mut line = String::new();
    for (name, role) in path {
        line.extend(printable(name.trim()).chars().map(|c| if c == ';' { ':' } else { c }));
        line.extend([if role == Role::Kernel { KERNEL_SUFFIX } else { "" }, ";"]);
    }
    line.pop();
    if line.is_empty() { "[unknown]".to_owned() } else { line }
}

fn split_count(line: &str) -> Option<(&str, u64)> {
    let (stack, count) = line.rsplit_once([' ', '\t'])?;
    Some((stack.trim_end(), count.parse().ok()?))
}

fn add_stack(tables: &mut Tables, stack: &str, count: u64) {
    let mut names = stack.split(';');
    let first = names.next().unwrap_or_default();
    let mut locations: Vec<_> = names.rev().map(|name| add_frame(tables, name)).collect();
    let root = SourceLine { file: &label_file("comm"), ..SourceLine::named(first) };
    locations.push(tables.add_location(None, 0, &[root]));
    let labels = tables.add_labels(&[("comm", first)]);
    tables.add_sample(labels, &locations, Weight { count, value: count });
}

fn add_frame(tables: &mut Tables, name: &str) -> LocationId {
    let kernel =
        Mapping { path: "[kernel]", build_id: "", is_kernel: true, addresses: AddressKind::Linked };
    let (name, mapping) = match name.strip_suffix(KERNEL_SUFFIX) {
        Some(name) => (name, Some(tables.add_mapping(kernel))),
        None => (name, None),
    };
    tables.add_location(mapping, 0, &[SourceLine::named(name)])
}
