//! Why a process's stacks lack the frames of a language runtime.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use profd_history::{Cause, Lack};

/// Samples from before a runtime was indexed are mentioned while they are over one in this many.
const NEGLIGIBLE: u32 = 10;

/// What a process's runtimes last said. The history stores it with each window's samples, so it
/// outlasts the process and the daemon.
#[derive(Debug, Default)]
pub(crate) struct Missing {
    causes: Mutex<Vec<Cause>>,
    /// How many samples with frames it takes until the early ones no longer matter.
    samples_needed: AtomicU32,
}

impl Missing {
    /// Replaces what `runtime` said before. Repeating it is cheap enough for each sample.
    ///
    /// A reason says what is missing and what to do. Equal ones are shown once, so it names no process.
    pub(crate) fn set(&self, runtime: &str, reasons: &[(Lack, &str)]) {
        let mut causes = self.causes.lock();
        let earlier = causes.iter().filter(|cause| cause.runtime == runtime);
        if !earlier.map(|cause| (cause.lack, &*cause.reason)).eq(reasons.iter().copied()) {
            causes.retain(|cause| cause.runtime != runtime);
            causes.extend(reasons.iter().map(|&(lack, reason)| Cause {
                runtime: runtime.to_owned(),
                lack,
                reason: reason.to_owned(),
            }));
        }
    }

    /// Counts a sample that came before `runtime` was indexed.
    pub(crate) fn add_early_sample(&self, runtime: &str, reason: &str) {
        self.samples_needed.fetch_add(NEGLIGIBLE - 1, Relaxed);
        self.set(runtime, &[(Lack::Frames, reason)]);
    }

    /// Counts one that has the frames of `runtime`.
    pub(crate) fn add_complete_sample(&self, runtime: &str) {
        if self.samples_needed.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1)).is_err() {
            self.set(runtime, &[]);
        }
    }

    pub(crate) fn causes(&self) -> Vec<Cause> {
        self.causes.lock().clone()
    }
}
