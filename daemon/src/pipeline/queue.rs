//! Puts the sampler's events in order of time.

use std::time::Duration;

use crate::{
    clock::Timestamp,
    sampler::{Drained, Event, EventKind, Pid, Sample, Sampler, Snapshot},
};

/// A sample can be stamped this long before it shows in the sampler's buffer.
pub(super) const IN_FLIGHT: Duration = Duration::from_millis(20);

pub(super) enum Entry {
    Event(EventKind),
    Snapshot(Pid, Box<Snapshot>),
    /// A sample, and when it was taken, that was put behind a snapshot of its process.
    Deferred(Box<Sample>, Timestamp),
}

/// Between rounds it holds only what is too recent to be handled, since earlier events may still come.
#[derive(Default)]
pub(super) struct EventQueue {
    entries: Vec<(Timestamp, Entry)>,
}

impl EventQueue {
    pub(super) fn push(&mut self, time: Timestamp, entry: Entry) {
        self.entries.push((time, entry));
    }

    pub(super) fn extend(&mut self, events: Vec<Event>) {
        self.entries.extend(events.into_iter().map(|it| (it.time, Entry::Event(it.kind))));
    }

    /// Takes a batch of events from the sampler.
    pub(super) fn fill(&mut self, sampler: &mut dyn Sampler) -> Drained {
        let mut events = Vec::new();
        let mut drained = sampler.drain(&mut events);
        // Otherwise a long queue would be sorted again for each small batch.
        while drained != Drained::All && events.len() < self.entries.len() {
            drained = sampler.drain(&mut events);
        }
        self.extend(events);
        drained
    }

    /// In order of time. Those of equal time keep the order in which they came.
    pub(super) fn take_until(&mut self, end: Timestamp) -> Vec<(Timestamp, Entry)> {
        self.entries.sort_by_cached_key(|(time, _)| *time);
        let later = self.entries.split_off(self.entries.partition_point(|(time, _)| *time <= end));
        std::mem::replace(&mut self.entries, later)
    }

    /// When the oldest deferred sample was taken.
    pub(super) fn oldest_deferred(&self) -> Timestamp {
        let taken = self.entries.iter().filter_map(|(_, entry)| match entry {
            Entry::Deferred(_, taken) => Some(*taken),
            Entry::Event(_) | Entry::Snapshot(..) => None,
        });
        taken.min().unwrap_or(Timestamp::NEVER)
    }

    /// Whether it holds an urgent sample or a change of a process, which should be handled soon.
    pub(super) fn has_urgent(&self) -> bool {
        self.entries.iter().any(|(_, entry)| match entry {
            Entry::Event(EventKind::Sample(sample)) => sample.is_urgent(),
            Entry::Event(EventKind::Wait(_)) => false,
            _ => true,
        })
    }
}
