//! The addresses that hold code, against which symbols and DWARF are checked.

use std::ops::Range;

/// Where a binary's code lies.
pub(crate) struct Code {
    /// Sorted.
    sections: Vec<Range<u64>>,
    /// What the symbols cover. Only known, and needed, if there is code at address 0.
    functions: Vec<Range<u64>>,
}

impl Code {
    pub(crate) fn new(mut sections: Vec<Range<u64>>) -> Self {
        sections.sort_by_key(|range| (range.start, range.end));
        Self { sections, functions: Vec::new() }
    }

    /// The end of the section that holds `address`. Linkers point what they discarded outside all of them.
    pub(crate) fn section_end(&self, address: u64) -> Option<u64> {
        let before =
            &self.sections[..self.sections.partition_point(|range| range.start <= address)];
        before.last().map(|range| range.end).filter(|&end| address < end)
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        self.section_end(address).is_some()
    }

    /// Linkers point discarded code at 0. In firmware live code is there too, and only the symbols
    /// tell them apart.
    pub(crate) fn learn_functions(&mut self, symbols: impl Iterator<Item = Range<u64>>) {
        if self.contains(0) {
            self.functions = symbols.collect();
        }
    }

    /// Whether a function with this range was kept.
    pub(crate) fn has_function(&self, range: &Range<u64>) -> bool {
        self.contains(range.start)
            && (range.start != 0 || self.functions.is_empty() || self.functions.contains(range))
    }

    /// Whether a run of whole functions with this range was kept.
    pub(crate) fn has_functions(&self, range: &Range<u64>) -> bool {
        let is_edge = |at| self.functions.iter().any(|it| it.start == at || it.end == at);
        let ends_between_functions = || {
            (is_edge(range.end) || self.section_end(0) == Some(range.end))
                && !self.functions.iter().any(|it| it.start < range.end && range.end < it.end)
        };
        self.contains(range.start)
            && self.contains(range.end.wrapping_sub(1))
            && (range.start != 0 || self.functions.is_empty() || ends_between_functions())
    }
}
