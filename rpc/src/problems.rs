//! Recent trouble, for `status` and the log.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;

const MAX_KEPT: usize = 16;
const MAX_CHARACTERS: usize = 1000;

/// Clones share one list.
#[derive(Clone, Default)]
pub struct Problems(Arc<Mutex<Recent>>);

#[derive(Default)]
struct Recent {
    kept: VecDeque<String>,
    unlogged: Vec<String>,
    /// How many found no room in `unlogged`.
    shed: usize,
}

impl Problems {
    /// Never blocks for long, so that the sampling path may call it. Repeats are dropped.
    pub fn report(&self, text: impl AsRef<str>) {
        let text: String =
            profd_profile::printable(text.as_ref()).chars().take(MAX_CHARACTERS).collect();
        let mut recent = self.0.lock();
        if !recent.kept.contains(&text) {
            if recent.kept.len() == MAX_KEPT {
                recent.kept.pop_front();
            }
            recent.kept.push_back(text.clone());
            if recent.unlogged.len() < MAX_KEPT {
                recent.unlogged.push(text);
            } else {
                recent.shed += 1;
            }
        }
    }

    /// Drops those that begin with `start`, since they no longer hold. The log still gets them.
    pub fn withdraw(&self, start: &str) {
        self.0.lock().kept.retain(|text| !text.starts_with(start));
    }

    /// Oldest first.
    pub fn recent(&self) -> Vec<String> {
        self.0.lock().kept.iter().cloned().collect()
    }

    /// Logs those that are new since the last call.
    pub fn log(&self) {
        let mut recent = self.0.lock();
        let (new, shed) = (std::mem::take(&mut recent.unlogged), std::mem::take(&mut recent.shed));
        drop(recent);
        for text in new {
            tracing::warn!("{text}");
        }
        if shed > 0 {
            tracing::warn!("{shed} problems came too fast to be logged");
        }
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
