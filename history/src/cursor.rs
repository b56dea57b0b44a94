//! Walks through the windows in the order in which they were closed.

use std::{fmt, time::SystemTime};

use profd_profile::ProfileType;
use profd_query::{
    Answer, Query, Result, TimeRange, WatchPlan, engine,
    time::{Interval, Nanos, since_epoch},
};

use crate::{
    handle::History, header::Header, scan::HistoryScan, selection::Selection, snapshot::Snapshot,
};

/// A place between two windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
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
pub enum Next {
    /// No further window is settled yet.
    Nothing,
    /// This time is no longer there as it was.
    Expired(Interval),
    /// The next window.
    Window(Box<Answer>),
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
    pub fn source_id(&self) -> String {
        let machine = std::fs::read("/etc/machine-id").unwrap_or_default();
        // The machine id itself is meant to stay on the machine.
        let machine = blake3::hash(&[&self.shared.id.to_le_bytes()[..], &machine].concat());
        format!("{:x}/{}", self.shared.id, &machine.to_hex()[..16])
    }

    /// Before the window that is open now, in a daemon that `started` then.
    pub fn cursor_now(&self, started: SystemTime) -> Cursor {
        let (after, end) = self.shared.inbox.lock().last;
        let bound = Bound::Until(since_epoch(end.unwrap_or(started)));
        Cursor { history: self.shared.id, after, bound }
    }

    /// Before the first window that starts at or after `time`.
    pub fn cursor_since(&self, time: Nanos) -> Cursor {
        Cursor { history: self.shared.id, after: 0, bound: Bound::Since(time) }
    }

    /// `None` unless this history can have given it out.
    pub fn parse_cursor(&self, text: &str) -> Option<Cursor> {
        let number = |text| i64::from_str_radix(text, 16).ok();
        let [history, after, kind, time] =
            text.splitn(4, '-').collect::<Vec<_>>().try_into().ok()?;
        let (history, after, time) = (number(history)?, number(after)?, number(time)?.max(0));
        let bound = match kind {
            "s" => Bound::Since(time),
            "u" => Bound::Until(time),
            _ => return None,
        };
        let newest = self.shared.inbox.lock().last.0.max(self.shared.numbering.first - 1);
        (history == self.shared.id && after <= newest).then_some(Cursor { history, after, bound })
    }

    /// It must be taken before the snapshot that it is used with.
    pub fn settled(&self) -> Settled {
        Settled(self.progress.borrow().settled)
    }

    /// Waits for a later window. False if there will be none.
    pub async fn settles_after(&self, Settled(seen): Settled) -> bool {
        self.progress.clone().wait_for(|progress| progress.settled > seen).await.is_ok()
    }
}

/// The last window that a crash can no longer take back, unless writing it has failed.
#[derive(Clone, Copy)]
pub struct Settled(i64);

impl Snapshot<'_> {
    /// What follows `cursor`, and the cursor after that.
    pub fn next(
        &self,
        cursor: Cursor,
        settled: Settled,
        &WatchPlan { ref criteria, ref labels, with_times, .. }: &WatchPlan,
    ) -> Result<(Next, Cursor)> {
        let (since, from) = match cursor.bound {
            Bound::Since(time) => (time, time),
            Bound::Until(time) => (0, time),
        };
        let first = "id >= ? AND start >= ? ORDER BY id LIMIT 1";
        let stored = self.stored(first, [Header::first_id(cursor.after + 1), since])?;
        let unsaved =
            self.unsaved().filter(|header| header.last > cursor.after && header.start >= since);
        let after = |after, end| Cursor { after, bound: Bound::Until(end), ..cursor };
        let Some(header) =
            stored.into_iter().chain(unsaved).next().filter(|it| it.last <= settled.0)
        else {
            return Ok((Next::Nothing, cursor));
        };
        let expired = |until: Nanos| Next::Expired(from.min(until)..until);
        if header.first <= cursor.after {
            return Ok((expired(header.end()), after(header.last, header.end())));
        }
        if header.previous > cursor.after && matches!(cursor.bound, Bound::Until(_)) {
            return Ok((expired(header.start), after(header.previous, header.start)));
        }
        let range = TimeRange { start: Some(from), end: Some(header.end()), now: header.end() };
        let mut query = Query { range, criteria: criteria.clone(), with_times };
        // So that one stream has all that was collected.
        query.criteria.profile_type = match criteria.profile_type {
            ProfileType::Wall if !header.has(ProfileType::Wall) => ProfileType::CPU,
            ProfileType::Several(wanted) => ProfileType::Several(
                wanted.iter().filter(|&it| header.collected.contains(it)).collect(),
            ),
            wanted => wanted,
        };
        let timed = if with_times { self.timed()? } else { <_>::default() };
        let selection = Selection { windows: vec![header], timed, ..Selection::default() };
        let mut scan = HistoryScan::of_one_window(self, &query, selection);
        let mut answer = engine::profile(&mut scan, &query, labels)?;
        if !header.has(query.criteria.profile_type) {
            answer.summary.coverage.gaps.push(header.time());
            answer.summary.coverage.covered = <_>::default();
            answer.content.set_duration(<_>::default());
            answer.content.add_comment(criteria.profile_type.not_collected().to_owned());
        }
        let next =
            if scan.is_damaged() { expired(header.end()) } else { Next::Window(answer.into()) };
        Ok((next, after(header.last, header.end())))
    }
}
