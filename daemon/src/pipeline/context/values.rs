//! Bounds the values of the applications' labels, since each makes series of its own.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};

use crate::{clock::Timestamp, sampler::Pid};

pub(super) const OVERFLOW: &str = "[overflow]";
/// Of one label in one process.
pub(super) const MAX_VALUES: usize = 256;
const MAX_IN_ALL: usize = 65_536;
/// Then the values that are in use take the places again.
const LIFETIME: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(super) struct Values {
    known: HashMap<(Pid, Arc<str>), HashSet<Arc<str>>>,
    count: usize,
    since: Timestamp,
}

impl Values {
    /// `None` if there is no room for it.
    pub(super) fn admit(
        &mut self,
        pid: Pid,
        key: &Arc<str>,
        value: &str,
        now: Timestamp,
    ) -> Option<Arc<str>> {
        if now > self.since + LIFETIME {
            *self = Self { since: now, ..Self::default() };
        }
        let key = (pid, key.clone());
        if let Some(known) = self.known.get(&key).and_then(|it| it.get(value)) {
            return Some(known.clone());
        }
        let own = (self.count < MAX_IN_ALL)
            .then(|| self.known.entry(key).or_default())
            .filter(|it| it.len() < MAX_VALUES)?;
        let value = Arc::<str>::from(value);
        own.insert(value.clone());
        self.count += 1;
        Some(value)
    }

    /// Frees the places of the processes that have ended.
    pub(super) fn retain(&mut self, is_running: impl Fn(Pid) -> bool) {
        self.known.retain(|(pid, _), _| is_running(*pid));
        self.count = self.known.values().map(HashSet::len).sum();
    }
}
