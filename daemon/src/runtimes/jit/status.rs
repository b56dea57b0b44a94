//! What `status`, `doctor` and a profile's summary say of the processes with generated code.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use profd_history::Lack;
use profd_runtimes::PerfMap;

use super::{
    listing::FileState,
    process::{Phase, Process},
};
use crate::{labels::Image, runtimes::RuntimeStatus};

const MAX_ENTRIES: usize = 64;
const MAX_PIDS: usize = 16;

/// One entry for all the processes of a binary that have the same problem, or none.
pub(super) fn summarize<'a>(
    processes: impl Iterator<Item = (&'a Image, &'a Process)>,
) -> Vec<RuntimeStatus> {
    let mut entries = BTreeMap::<_, RuntimeStatus>::new();
    for (image, process) in processes {
        let Some(name) = name(process) else { continue };
        let path = image.path.get().cloned().unwrap_or_default();
        let is_running = process.phase == Phase::Running;
        let problem = if is_running { problem(process) } else { String::new() };
        let entry = entries.entry((name, path, problem)).or_default();
        let named = process.named_samples.load(Relaxed);
        let unnamed = process.whole_samples.saturating_sub(named);
        entry.samples += named;
        entry.incomplete_samples += process.truncated_samples + unnamed;
        entry.unnamed_samples += unnamed;
        entry.pids.extend(is_running.then_some(image.pid));
    }
    let finish = |((name, path, problem), mut entry): ((&str, _, _), RuntimeStatus)| {
        entry.pids.sort_unstable();
        entry.pids.truncate(MAX_PIDS);
        RuntimeStatus { name: name.to_owned(), path, problem, ..entry }
    };
    entries.into_iter().take(MAX_ENTRIES).map(finish).collect()
}

/// Gives a process that has had samples in generated code the reasons for what those lack.
pub(super) fn explain(image: &Image, process: &Process) {
    let Some(name) = name(process).filter(|_| process.sampled.is_some()) else { return };
    let FileState::Refused(report) = &process.file_state else {
        return image.missing.set(name, &[]);
    };
    // The report begins with the file's name, which differs for each process.
    let why = report.split_once(": ").map_or(report.as_str(), |(_, why)| why);
    let reason = format!("its code reads [jit], since its perf map or jitdump is refused: {why}");
    image.missing.set(name, &[(Lack::Symbols, &reason)]);
}

/// `None` for a process whose generated code no file is expected to name.
fn name(process: &Process) -> Option<&'static str> {
    match process.kind.perf_map() {
        Some(PerfMap::Live) if process.file_state == FileState::Absent => None,
        Some(PerfMap::Snapshot) if process.dump.is_none() => None,
        _ => process.sampled.map(|_| "JIT"),
    }
}

/// Empty if it has none.
fn problem(process: &Process) -> String {
    let listing = process.following.follower().and_then(|it| it.listing.try_read());
    let file_state = listing.as_ref().map_or(&process.file_state, |listing| &listing.file_state);
    if let FileState::Refused(reason) = file_state { reason.clone() } else { String::new() }
}
