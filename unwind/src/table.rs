//! A binary's rules, sorted by address, in a form that is used straight from a mapped file.
//!
//! ```text
//! Header | rules: [Rule; rows] | starts: [u32; rows]
//! ```
//!
//! Row `i` holds from `base + starts[i]` up to the next row. Gaps and the end are explicit rows
//! with [`Rule::MISSING`].

use std::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{LinkAddress, Rule};

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    version: u32,
    rows: u32,
    base: u64,
}

/// The unwind rules of one binary.
#[derive(Clone, Copy, Debug)]
pub struct Table<'a> {
    base: u64,
    starts: &'a [u32],
    rules: &'a [Rule],
}

impl<'a> Table<'a> {
    /// Changes whenever the format does, or the compiler gives other rules for the same binary.
    pub const VERSION: u32 = 9;

    /// Borrows a table from 8-aligned bytes, in constant time.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = Header::ref_from_prefix(bytes).ok()?;
        let rows = usize::try_from(header.rows).ok()?;
        let (rules, rest) = <[Rule]>::ref_from_prefix_with_elems(rest, rows).ok()?;
        let (starts, _) = <[u32]>::ref_from_prefix_with_elems(rest, rows).ok()?;
        (header.version == Self::VERSION).then_some(Self { base: header.base, starts, rules })
    }

    /// Whether the rows are in order, which lookups rely on.
    pub fn is_valid(&self) -> bool {
        self.starts.is_sorted_by(|earlier, later| earlier < later)
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// Whether there is no rule at all.
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// The addresses from the first rule to the end of the last.
    pub fn addresses(&self) -> Range<LinkAddress> {
        let end = self.starts.last().map_or(0, |&start| u64::from(start));
        LinkAddress(self.base)..LinkAddress(self.base.saturating_add(end))
    }

    /// The rule of the instruction at `address`.
    pub fn rule_at(&self, address: LinkAddress) -> Rule {
        self.rows_up_to(address).checked_sub(1).map_or(Rule::MISSING, |row| self.rules[row])
    }

    /// The rule at the start of `range`, then each change of rule within it.
    pub fn rows(&self, range: Range<LinkAddress>) -> impl Iterator<Item = (LinkAddress, Rule)> {
        let next = self.rows_up_to(range.start);
        let changes = std::iter::zip(&self.starts[next..], &self.rules[next..])
            .map(|(&start, &rule)| (LinkAddress(self.base.saturating_add(start.into())), rule))
            .take_while(move |(start, _)| *start < range.end);
        std::iter::once((range.start, self.rule_at(range.start))).chain(changes)
    }

    fn rows_up_to(&self, address: LinkAddress) -> usize {
        let Some(offset) = address.0.checked_sub(self.base) else { return 0 };
        let has_begun = |start: &u32| u64::from(*start) <= offset;
        let (mut first, mut size) = (0, self.starts.len());
        // Far from one another the rows are cold, and the probes of one step wait for memory together.
        while size > 128 {
            let eighth = size / 8;
            first +=
                eighth * (1..8).filter(|it| has_begun(&self.starts[first + it * eighth])).count();
            size -= 7 * eighth;
        }
        first + self.starts[first..first + size].partition_point(has_begun)
    }
}

/// One rule over a range of link addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: u64,
    pub end: u64,
    pub rule: Rule,
}

/// Writes sorted, disjoint spans as a table. Code past the first 4 GiB gets no rules.
pub(crate) fn serialize(spans: &[Span]) -> Vec<u8> {
    let base = spans.first().map_or(0, |span| span.start);
    let mut starts = Vec::<u32>::new();
    let mut rules = Vec::new();
    for span in spans {
        let (Ok(start), Ok(end)) =
            (u32::try_from(span.start - base), u32::try_from(span.end - base))
        else {
            break;
        };
        if starts.last() == Some(&start) {
            starts.pop();
            rules.pop();
        }
        if rules.last() != Some(&span.rule) {
            starts.push(start);
            rules.push(span.rule);
        }
        starts.push(end);
        rules.push(Rule::MISSING);
    }
    let rows = u32::try_from(starts.len()).unwrap_or(u32::MAX);
    let header = Header { version: Table::VERSION, rows, base };
    [header.as_bytes(), rules.as_bytes(), starts.as_bytes()].concat()
}
