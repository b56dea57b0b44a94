//! Why a process's stacks lack the frames of a language runtime.

use std::sync::Mutex;

use profd_history::{Cause, Lack};

use crate::locks::lock;

/// What a process's runtimes last said. The history stores it with each window's samples, so it
/// outlasts the process and the daemon.
#[derive(Debug, Default)]
pub(crate) struct Missing(Mutex<Vec<Cause>>);

impl Missing {
    /// Replaces what `runtime` said before. Repeating it is cheap enough for each sample.
    ///
    /// A reason says what is missing and what to do. Equal ones are shown once, so it names no process.
    pub(crate) fn set(&self, runtime: &str, reasons: &[(Lack, &str)]) {
        let mut causes = lock(&self.0);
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

    pub(crate) fn causes(&self) -> Vec<Cause> {
        lock(&self.0).clone()
    }
}
