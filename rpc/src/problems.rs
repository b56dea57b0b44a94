//! Recent trouble, for `status` and the log.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

const MAX_KEPT: usize = 16;
const MAX_CHARACTERS: usize = 1000;

/// Clones share one list.
#[derive(Clone, Default)]
pub struct Problems(Arc<Mutex<Recent>>);

#[derive(Default)]
struct Recent {
    kept: VecDeque<String>,
    /// How many at the end of `kept` are not in the log yet.
    unlogged: usize,
}

impl Problems {
    /// Never blocks for long, so that the sampling path may call it. Repeats are dropped.
    pub fn report(&self, text: impl AsRef<str>) {
        let text: String =
            profd_profile::printable(text.as_ref()).chars().take(MAX_CHARACTERS).collect();
        let mut recent = self.lock();
        if !recent.kept.contains(&text) {
            if recent.kept.len() == MAX_KEPT {
                recent.kept.pop_front();
            }
            recent.kept.push_back(text);
            recent.unlogged += 1;
        }
    }

    /// Drops those that begin with `start`, since they no longer hold.
    pub fn withdraw(&self, start: &str) {
        self.log();
        self.lock().kept.retain(|text| !text.starts_with(start));
    }

    /// Oldest first.
    pub fn recent(&self) -> Vec<String> {
        self.lock().kept.iter().cloned().collect()
    }

    /// Logs those that are new since the last call.
    pub fn log(&self) {
        let mut recent = self.lock();
        let unlogged = std::mem::take(&mut recent.unlogged);
        let first = recent.kept.len().saturating_sub(unlogged);
        let new: Vec<_> = recent.kept.range(first..).cloned().collect();
        drop(recent);
        if unlogged > new.len() {
            tracing::warn!("{} problems came too fast to be logged", unlogged - new.len());
        }
        for text in new {
            tracing::warn!("{text}");
        }
    }

    fn lock(&self) -> MutexGuard<'_, Recent> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_latest_distinct_ones_as_plain_text() {
        let problems = Problems::default();
        for number in 0..100 {
            problems.report(format!("file {}\x1b[2J", number / 2));
        }
        let recent = problems.recent();
        assert_eq!(recent.len(), MAX_KEPT);
        assert!(recent[0].starts_with("file 34") && recent[15].starts_with("file 49"));
        assert!(!recent.concat().contains('\x1b'));
    }
}
