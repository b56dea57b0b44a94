//! The index as it lies in a file: seven packed tables, then the text of the strings.
//!
//! | Table | Columns |
//! | --- | --- |
//! | starts | the first address of each range, ascending |
//! | ranges | scope, location |
//! | scopes | function, the scope that it was inlined into, the location of that call |
//! | functions | name, first line, binding |
//! | locations | file, line |
//! | unnamed | the start and the length of each function without a name, ascending |
//! | strings | where each ends in the text |
//!
//! Row 0 of scopes, functions, locations and strings stands for "none". Every access is checked and chains are bounded, so
//! whatever the bytes are, a lookup ends and stays in bounds.

use std::ops::Range;

use super::Frame;
use super::packed::Packed;

/// How a function's symbol is bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Binding {
    #[default]
    Unknown,
    Local,
    Global,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tables {
    starts: Packed<1>,
    ranges: Packed<2>,
    scopes: Packed<3>,
    functions: Packed<3>,
    locations: Packed<2>,
    unnamed: Packed<2>,
    strings: Packed<1>,
    text: usize,
}

impl Tables {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let position = &mut 0;
        let tables = Self {
            starts: Packed::parse(bytes, position)?,
            ranges: Packed::parse(bytes, position)?,
            scopes: Packed::parse(bytes, position)?,
            functions: Packed::parse(bytes, position)?,
            locations: Packed::parse(bytes, position)?,
            unnamed: Packed::parse(bytes, position)?,
            strings: Packed::parse(bytes, position)?,
            text: *position,
        };
        (tables.starts.len() == tables.ranges.len()).then_some(tables)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) tables: &'a Tables,
    pub(crate) bytes: &'a [u8],
}

impl<'a> View<'a> {
    #[inline]
    pub(crate) fn start(self, range: usize) -> Option<u64> {
        self.tables.starts.get(self.bytes, range).map(|[start]| start)
    }

    /// The last range that starts at or before `address`.
    pub(crate) fn find(self, address: u64) -> Option<usize> {
        let (mut low, mut size) = (0, self.tables.starts.len());
        // The probes of one step wait for memory together.
        while size >= 8 {
            let (eighth, mut passed) = (size / 8, 0);
            for probe in 1..8 {
                passed += usize::from(self.start(low + probe * eighth)? <= address);
            }
            low += passed * eighth;
            size -= 7 * eighth;
        }
        while size > 1 {
            let middle = low + size / 2;
            low = std::hint::select_unpredictable(self.start(middle)? <= address, middle, low);
            size -= size / 2;
        }
        (self.start(low)? <= address).then_some(low)
    }

    /// The function without a name that holds `address`.
    pub(crate) fn unnamed(self, address: u64) -> Option<Range<u64>> {
        let row = |position| self.tables.unnamed.get(self.bytes, position);
        let (mut low, mut high) = (0, self.tables.unnamed.len());
        while low < high {
            let middle = low.midpoint(high);
            if row(middle)?[0] <= address { low = middle + 1 } else { high = middle }
        }
        let [start, length] = row(low.checked_sub(1)?)?;
        Some(start..start.checked_add(length)?).filter(|it| it.contains(&address))
    }

    pub(crate) fn frames(self, range: Option<usize>) -> Frames<'a> {
        let [scope, location] =
            range.and_then(|range| self.tables.ranges.get(self.bytes, range)).unwrap_or_default();
        Frames { view: self, scope, location, depth: 0 }
    }

    fn row<const N: usize>(self, table: &Packed<N>, id: u64) -> Option<[u64; N]> {
        table.get(self.bytes, id.try_into().ok()?)
    }

    fn string(self, id: u64) -> Option<&'a str> {
        let [start] = self.row(&self.tables.strings, id.checked_sub(1)?)?;
        let [end] = self.row(&self.tables.strings, id)?;
        let text = self.bytes.get(self.tables.text..)?;
        str::from_utf8(text.get(start.try_into().ok()?..end.try_into().ok()?)?).ok()
    }
}

pub(crate) struct Frames<'a> {
    view: View<'a>,
    scope: u64,
    location: u64,
    depth: u32,
}

impl Frames<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.scope == 0
    }

    /// Moves one scope outwards. Gives the function's row and the location inside it.
    fn step(&mut self) -> Option<([u64; 3], u64)> {
        let Self { view, scope, location, depth } = *self;
        let [function, parent, call] = view
            .row(&view.tables.scopes, scope)
            .filter(|_| scope != 0 && depth < super::DEEPEST_CHAIN)?;
        (self.scope, self.location, self.depth) = (parent, call, depth + 1);
        Some((view.row(&view.tables.functions, function)?, location))
    }

    /// The binding of the outermost function.
    pub(crate) fn binding(mut self) -> Binding {
        let code = std::iter::from_fn(|| self.step()).last().map(|([_, _, binding], _)| binding);
        [Binding::Local, Binding::Global]
            .into_iter()
            .find(|&binding| code == Some(binding as u64))
            .unwrap_or_default()
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    fn next(&mut self) -> Option<Frame<'a>> {
        let ([name, start_line, _], location) = self.step()?;
        let [file, line] = self.view.row(&self.view.tables.locations, location)?;
        Some(Frame {
            name: self.view.string(name)?,
            file: self.view.string(file).unwrap_or_default(),
            line: line.try_into().ok()?,
            start_line: start_line.try_into().ok()?,
        })
    }
}
