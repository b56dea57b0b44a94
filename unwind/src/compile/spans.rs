//! Layers rules from several sources into one sorted list.

use std::ops::Range;

use crate::{Action, Rule, table::Span};

/// A span whose rule restores no register.
pub(super) fn span(range: Range<u64>, action: Action) -> Span {
    Span { start: range.start, end: range.end, rule: Rule::plain(action) }
}

/// Sorted spans that do not overlap.
#[derive(Default)]
pub(super) struct Spans(Vec<Span>);

impl Spans {
    pub(super) fn as_slice(&self) -> &[Span] {
        &self.0
    }

    /// Adds the parts of `layer` that nothing covers yet.
    pub(super) fn fill(&mut self, mut layer: Vec<Span>) {
        layer.sort_by_key(|span| span.start);
        let mut reached = 0;
        let mut additions = Vec::with_capacity(layer.len());
        for span in layer {
            let uncovered = self.gaps(span.start.max(reached)..span.end);
            additions.extend(uncovered.map(|gap| Span { start: gap.start, end: gap.end, ..span }));
            reached = reached.max(span.end);
        }
        self.0.append(&mut additions);
        self.0.sort_by_key(|span| span.start);
    }

    pub(super) fn rule_at(&self, address: u64) -> Option<Rule> {
        let span = self.from(address).first()?;
        (span.start <= address).then_some(span.rule)
    }

    /// The parts of `range` that no span covers.
    pub(super) fn gaps(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let mut spans = self.from(range.start).iter();
        let mut at = range.start;
        std::iter::from_fn(move || {
            while at < range.end {
                let (next, after) = spans.next().map_or((u64::MAX, u64::MAX), |s| (s.start, s.end));
                let gap = at..next.min(range.end);
                at = after;
                if !gap.is_empty() {
                    return Some(gap);
                }
            }
            None
        })
    }

    fn from(&self, address: u64) -> &[Span] {
        &self.0[self.0.partition_point(|span| span.end <= address)..]
    }
}
