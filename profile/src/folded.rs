//! Folded text: `comm;root;...;leaf COUNT`, one stack a line.

use std::{collections::BTreeMap, fmt::Write, ops::AddAssign};

use crate::{
    frame::{AddressKind, Mapping, SourceLine},
    frame_kind::FrameKind,
    locations::{LocationId, Locations},
    measure::{Measure, WHOLE, fraction},
    model::{Header, Profile},
    stacks::StackId,
    tables::Tables,
    text::printable,
    weight::Weight,
};

const KERNEL_SUFFIX: &str = "_[k]";
/// The first line of a file whose stacks all end in a number, and so seem to have two counts.
const ONE_COUNT: &str = "# one count a line";
const MAX_WRITTEN_BYTES: usize = 2 << 30;

/// Why text cannot be read as folded stacks.
#[derive(Debug, thiserror::Error)]
pub enum FoldedError {
    /// The line with this number is no stack and count.
    #[error("line {0}: expected a stack and a number, such as `main;work 12`")]
    Malformed(usize),
    /// The line with this number is a comment or a stack.
    #[error(
        "line {0}: it may be a comment or a stack; put a blank after its `#`, or take that away"
    )]
    Ambiguous(usize),
    /// It compares two profiles.
    #[error(
        "each line has two counts, as in the output of `diff`; read the two profiles themselves, or if the names end in numbers, begin the file with `{ONE_COUNT}`"
    )]
    TwoCounts,
}

/// A profile is too large to be written as folded text.
#[derive(Debug, thiserror::Error)]
#[error("as folded text it is over {} GiB; select less, or save it as pprof", MAX_WRITTEN_BYTES >> 30)]
pub struct FoldedTooLarge;

impl Profile {
    /// Sorted lines of `comm;root;...;leaf COUNT`. A `;` in a name becomes `:`.
    ///
    /// CPU time is counted in samples at the highest rate that was in force, and off-CPU and wall
    /// time in microseconds.
    pub fn to_folded(&self) -> Result<String, FoldedTooLarge> {
        let stacks = self.samples().filter(|it| it.weight() != Weight::default());
        let stacks = stacks.map(|sample| (sample.path(true), sample.weight()));
        let write = |mut text: String, (stack, weight): (String, Weight)| {
            let _ = match self.measure() {
                Measure::Fractions => writeln!(text, "{stack} {}", fraction(weight.value)),
                _ => writeln!(text, "{stack} {}", weight.counted_in(self.folded_unit())),
            };
            text
        };
        let lines = sum_by_line(stacks)?;
        let is_ambiguous = !lines.is_empty() && lines.keys().all(|it| split_count(it).is_some());
        let start = if is_ambiguous { format!("{ONE_COUNT}\n") } else { String::new() };
        Ok(lines.into_iter().fold(start, write))
    }

    /// Reads folded text, without its blank lines and its comments.
    ///
    /// Some tools begin a line with the process and some with a function, so the first name is
    /// kept both as the `comm` label and as the root frame.
    pub fn from_folded(text: &str) -> Result<Self, FoldedError> {
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        let stacks =
            lines.zip(1..).filter_map(|(line, number)| parse_line(line, number).transpose());
        let (mut has_fractions, mut has_one_count) = (false, None);
        for stack in stacks.clone() {
            let (stack, count) = stack?;
            has_fractions |= count.millionths > 0;
            *has_one_count.get_or_insert(false) |= split_count(stack).is_none();
        }
        if has_one_count == Some(false) && !text.contains(ONE_COUNT) {
            return Err(FoldedError::TwoCounts);
        }
        let (measure, period) =
            if has_fractions { (Measure::Fractions, WHOLE) } else { (Measure::Samples, 1) };
        let mut tables = Tables::default();
        for (stack, Count { whole, millionths }) in stacks.flatten() {
            let value = whole.saturating_mul(period).saturating_add(millionths);
            let count = Weight { count: 0, value }.counted_in(period);
            add_stack(&mut tables, stack, Weight { count, value });
        }
        Ok(Self { tables, header: Header { measure, period, ..Header::default() } })
    }
}

/// Adds up the stacks that read the same as text.
pub(crate) fn sum_by_line<'a, W: Default + AddAssign>(
    stacks: impl Iterator<Item = (Vec<(&'a str, bool)>, W)>,
) -> Result<BTreeMap<String, W>, FoldedTooLarge> {
    let (mut lines, mut bytes) = (BTreeMap::new(), 0);
    for (path, weight) in stacks {
        let sum = lines.entry(fold(path)).or_insert_with_key(|line: &String| {
            bytes += line.len();
            W::default()
        });
        *sum += weight;
        if bytes > MAX_WRITTEN_BYTES {
            return Err(FoldedTooLarge);
        }
    }
    Ok(lines)
}

fn fold(path: Vec<(&str, bool)>) -> String {
    let mut line = String::new();
    for (name, is_kernel) in path {
        line.extend(printable(name.trim()).chars().map(|c| if c == ';' { ':' } else { c }));
        line.extend([if is_kernel { KERNEL_SUFFIX } else { "" }, ";"]);
    }
    line.pop();
    match after_comment_mark(&line) {
        Some(rest) => format!("{}{rest}", '#'.escape_unicode()),
        None if line.is_empty() => "[unknown]".to_owned(),
        None => line,
    }
}

/// Ruby names the methods of an anonymous class like `#<Class:0x1>#run`.
fn after_comment_mark(line: &str) -> Option<&str> {
    line.strip_prefix('#').filter(|rest| !rest.starts_with('<'))
}

/// `None` for a blank line or a comment.
fn parse_line(line: &str, number: usize) -> Result<Option<(&str, Count)>, FoldedError> {
    let line = line.trim();
    let could_be_stack = |rest: &str| {
        !rest.starts_with([' ', '\t', '#']) && rest.contains(';') && split_count(rest).is_some()
    };
    match after_comment_mark(line) {
        Some(rest) if could_be_stack(rest) => Err(FoldedError::Ambiguous(number)),
        Some(_) => Ok(None),
        None if line.is_empty() => Ok(None),
        None => split_count(line).map(Some).ok_or(FoldedError::Malformed(number)),
    }
}

struct Count {
    whole: u64,
    millionths: u64,
}

fn split_count(line: &str) -> Option<(&str, Count)> {
    let (stack, count) = line.rsplit_once([' ', '\t'])?;
    Some((stack.trim_end(), parse_count(count)?))
}

/// Scripts write counts as `12`, `2.5` or `1e+06`.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "its range is checked")]
fn parse_count(text: &str) -> Option<Count> {
    if let Ok(whole) = text.parse() {
        return Some(Count { whole, millionths: 0 });
    }
    let number = text.parse::<f64>().ok().filter(|it| (0.0..fraction(u64::MAX)).contains(it))?;
    let value = ((number * WHOLE as f64).round() as u64).max((number > 0.0).into());
    Some(Count { whole: value / WHOLE, millionths: value % WHOLE })
}

fn add_stack(tables: &mut Tables, stack: &str, weight: Weight) {
    let mut names = stack.split(';');
    let first = names.next().unwrap_or_default();
    let root = SourceLine { file: "comm", ..SourceLine::named(first) };
    let root = tables.locations.add_marker(FrameKind::Label, root);
    let stack = names.fold(tables.call(StackId::EMPTY, root), |caller, name| {
        let location = add_frame(&mut tables.locations, name);
        tables.call(caller, location)
    });
    let series = tables.add_series(<_>::default(), &[("comm", first)]);
    tables.add_sample(series, stack, weight);
}

fn add_frame(locations: &mut Locations, name: &str) -> LocationId {
    let kernel =
        Mapping { path: "[kernel]", build_id: "", is_kernel: true, addresses: AddressKind::Linked };
    let (name, mapping) = match name.strip_suffix(KERNEL_SUFFIX) {
        Some(name) => (name, Some(locations.add_mapping(kernel))),
        None => (name, None),
    };
    let line = locations.store(&SourceLine::named(name));
    locations.add(FrameKind::Native, mapping, 0, &[line])
}
