//! Reads what a selection's windows counted, segment by segment.

use std::ops::Range;

use profd_profile::{Span, SpanId};
use profd_query::Result;

use crate::{
    counts::Counts,
    dictionary::{Dictionary, Section},
    header::Header,
    selection::Selection,
    snapshot::Snapshot,
    times,
};

/// What is wanted of each window.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    /// Whose ids the rows have.
    pub section: Section,
    /// Otherwise times are read only to cut a window.
    pub with_times: bool,
}

impl Reading {
    pub(crate) fn sums(section: Section) -> Self {
        Self { section, with_times: false }
    }

    fn needs_times(self, selection: &Selection, header: &Header) -> bool {
        if self.with_times || !selection.span_ids.is_empty() {
            selection.part(header).is_some()
        } else {
            selection.is_cut(header)
        }
    }
}

impl Snapshot<'_> {
    /// Calls `visit` for each segment of a selection, and notes there which windows are damaged.
    pub(crate) fn segments(
        &self,
        selection: &mut Selection,
        reading: Reading,
        mut visit: impl FnMut(&Dictionary, &mut SegmentRows) -> Result<()>,
    ) -> Result<()> {
        let (mut start, mut skipped) = (0, Vec::new());
        for windows in selection.windows.chunk_by(|one, next| one.segment == next.segment) {
            self.budget.check(0)?;
            // Times are kept by sample key.
            let has_keys = windows.iter().any(|it| reading.needs_times(selection, it));
            let dictionary = &*self
                .dictionary(windows, if has_keys { Section::Stacks } else { reading.section })?;
            let positions = start..start + windows.len();
            start = positions.end;
            let skipped = &mut skipped;
            visit(
                dictionary,
                &mut SegmentRows {
                    snapshot: self,
                    selection,
                    dictionary,
                    reading,
                    positions,
                    skipped,
                },
            )?;
        }
        selection.skipped = skipped;
        Ok(())
    }
}

/// The rows of the selected windows of one segment.
pub(crate) struct SegmentRows<'a> {
    snapshot: &'a Snapshot<'a>,
    selection: &'a Selection,
    dictionary: &'a Dictionary,
    reading: Reading,
    positions: Range<usize>,
    skipped: &'a mut Vec<usize>,
}

impl SegmentRows<'_> {
    /// Visits the rows of each window once: by themselves, or inside a rollup that `may_use` allows. A row
    /// that is read without its times lies at its window's start.
    pub(crate) fn each(
        &mut self,
        may_use: impl Fn(&Header) -> bool,
        mut visit: impl FnMut(u32, Span, SpanId) -> Result<()>,
    ) -> Result<()> {
        let Self { snapshot, selection, reading, .. } = *self;
        let segment = selection.windows[self.positions.start].segment;
        let mut is_done = vec![false; self.positions.end];
        for rollup in selection.rollups.iter().filter(|it| it.segment == segment && may_use(it)) {
            let inside = selection.inside(rollup);
            if !is_done[inside.clone()].contains(&true)
                && !selection.windows[inside.clone()]
                    .iter()
                    .any(|it| reading.needs_times(selection, it))
                && let Some(counts) = snapshot.counts(rollup, reading.section)?
            {
                sums(rollup, &counts, &mut visit)?;
                is_done[inside].fill(true);
            }
        }
        for position in self.positions.clone().filter(|&position| !is_done[position]) {
            if self.window(&selection.windows[position], &mut visit)?.is_none() {
                self.skipped.push(position);
            }
        }
        Ok(())
    }

    /// `None` if it is damaged.
    fn window(
        &self,
        header: &Header,
        visit: &mut impl FnMut(u32, Span, SpanId) -> Result<()>,
    ) -> Result<Option<()>> {
        let Self { snapshot, selection, dictionary, reading, .. } = *self;
        let needs_times = reading.needs_times(selection, header);
        let section = if needs_times { Section::Stacks } else { reading.section };
        let Some(counts) = snapshot.counts(header, section)? else { return Ok(None) };
        if !needs_times {
            return sums(header, &counts, visit).map(Some);
        }
        let Some(entries) = snapshot.times(header, &counts)? else { return Ok(None) };
        let task = |id| dictionary.sample_key(id).task;
        let is_wait = |id| dictionary.sample_type(task(id)).definition().is_wait;
        let range = selection.range.clone().unwrap_or(0..i64::MAX);
        for (id, span, ids) in times::spans(&header.time(), &counts, entries, is_wait) {
            if !selection.span_ids.iter().all(|it| it.matches(&ids.label(it.label()))) {
                continue;
            }
            let id = match reading.section {
                // A task that was in a damaged chunk has no id of its own.
                Section::Tasks => task(id).min(crate::dictionary::narrow(dictionary.tasks.len())),
                Section::Stacks => id,
            };
            span.within(&range).map_or(Ok(()), |part| visit(id, part, ids))?;
        }
        Ok(Some(()))
    }
}

fn sums(
    header: &Header,
    counts: &Counts,
    visit: &mut impl FnMut(u32, Span, SpanId) -> Result<()>,
) -> Result<()> {
    counts.rows().try_for_each(|(id, weight)| {
        visit(id, Span { time: header.start..header.start, weight, is_exact: false }, SpanId::NONE)
    })
}
