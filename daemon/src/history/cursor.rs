//! Walks through the windows in the order in which they were closed.

use std::{fmt, time::SystemTime};

use profd_profile::ProfileType;
use profd_proto::v1::TimeRange;
use profd_rpc::server::request::NOT_COLLECTED;

use super::{
    History,
    profile::{Draft, Parts, View},
    reading::{Reading, Result},
    selection::{Range, Selection},
    span::{Nanos, Span, since_epoch, time_range},
};
use crate::locks::lock;

/// A place between two windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    history: i64,
    /// The number of the window before it.
    after: i64,
    bound: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bound {
    /// Windows that start before this time are passed over.
    Since(Nanos),
    /// Where the window before ended. None after it may be missed.
    Until(Nanos),
}

/// What follows a cursor.
pub(crate) enum Next {
    Nothing,
    Expired(TimeRange),
    Window(Box<Draft>),
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, time) = match self.bound {
            Bound::Since(time) => ('s', time),
            Bound::Until(time) => ('u', time),
        };
        write!(f, "{:x}-{:x}-{kind}-{time:x}", self.history, self.after)
    }
}

impl History {
    /// An image can carry a history to many machines, each of which gets a new machine id.
    pub(crate) fn source_id(&self) -> String {
        let machine = std::fs::read("/etc/machine-id").unwrap_or_default();
        // The machine id itself is meant to stay on the machine.
        let machine = blake3::hash(&[&self.shared.id.to_le_bytes()[..], &machine].concat());
        format!("{:x}/{}", self.shared.id, &machine.to_hex()[..16])
    }

    /// Before the window that is open now, in a daemon that `started` then.
    pub(crate) fn cursor_now(&self, started: SystemTime) -> Cursor {
        let (after, end) = lock(&self.shared.inbox).last;
        let bound = Bound::Until(since_epoch(end.unwrap_or(started)));
        Cursor { history: self.shared.id, after, bound }
    }

    pub(crate) fn cursor_since(&self, time: SystemTime) -> Cursor {
        Cursor { history: self.shared.id, after: 0, bound: Bound::Since(since_epoch(time)) }
    }

    /// `None` unless this history can have given it out.
    pub(crate) fn parse_cursor(&self, text: &str) -> Option<Cursor> {
        let number = |text| i64::from_str_radix(text, 16).ok();
        let [history, after, kind, time] =
            text.splitn(4, '-').collect::<Vec<_>>().try_into().ok()?;
        let (history, after, time) = (number(history)?, number(after)?, number(time)?.max(0));
        let bound = match kind {
            "s" => Bound::Since(time),
            "u" => Bound::Until(time),
            _ => return None,
        };
        let newest = lock(&self.shared.inbox).last.0.max(self.shared.numbering.first - 1);
        (history == self.shared.id && after <= newest).then_some(Cursor { history, after, bound })
    }

    /// It must be taken before the reading that it is used with.
    pub(crate) fn settled(&self) -> Settled {
        Settled(self.progress.borrow().settled)
    }

    /// Waits for a later window. False if there will be none.
    pub(crate) async fn settles_after(&self, Settled(seen): Settled) -> bool {
        self.progress.clone().wait_for(|progress| progress.settled > seen).await.is_ok()
    }
}

/// The last window that a crash can no longer take back, unless writing it has failed.
#[derive(Clone, Copy)]
pub(crate) struct Settled(i64);

impl Reading<'_> {
    /// What follows `cursor`, and the cursor after that.
    pub(crate) fn next(
        &self,
        cursor: Cursor,
        settled: Settled,
        view: &View,
        parts: &mut dyn Parts,
    ) -> Result<(Next, Cursor)> {
        let (since, from) = match cursor.bound {
            Bound::Since(time) => (time, time),
            Bound::Until(time) => (0, time),
        };
        let first = "id >= ? AND start >= ? ORDER BY id LIMIT 1";
        let stored = self.stored(first, [Span::first_id(cursor.after + 1), since])?;
        let unsaved = self.unsaved().filter(|span| span.last > cursor.after && span.start >= since);
        let after = |after, end| Cursor { after, bound: Bound::Until(end), ..cursor };
        let Some(span) = stored.into_iter().chain(unsaved).next().filter(|it| it.last <= settled.0)
        else {
            return Ok((Next::Nothing, cursor));
        };
        let expired = |until: Nanos| Next::Expired(time_range(from.min(until)..until));
        if span.first <= cursor.after {
            return Ok((expired(span.end()), after(span.last, span.end())));
        }
        if span.previous > cursor.after && matches!(cursor.bound, Bound::Until(_)) {
            return Ok((expired(span.start), after(span.previous, span.start)));
        }
        let range = Range { start: Some(from), end: Some(span.end()), now: span.end() };
        let mut selection = Selection { range, windows: vec![span], ..Selection::default() };
        let (mut view, wanted) = (view.clone(), view.criteria.profile_type);
        if wanted == ProfileType::Wall && !span.has(wanted) {
            view.criteria.profile_type = ProfileType::Cpu;
        }
        let mut draft = self.draft(&mut selection, &view, Some(parts))?;
        if !span.has(view.criteria.profile_type) {
            draft.summary.gaps.push(time_range(span.start..span.end()));
            draft.profile.add_comment(NOT_COLLECTED.to_owned());
        }
        let is_damaged = !selection.skipped.is_empty();
        let next = if is_damaged { expired(span.end()) } else { Next::Window(draft.into()) };
        Ok((next, after(span.last, span.end())))
    }
}
