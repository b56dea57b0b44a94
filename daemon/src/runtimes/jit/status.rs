//! What `status` and `doctor` say of the processes with generated code.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use profd_proto::v1::RuntimeStatus;

use super::{Kind, listing::Finding, process::Process};
use crate::labels::Image;

const MAX_ENTRIES: usize = 64;
const MAX_PIDS: usize = 16;
const NODE_WITHOUT_FILE: &str =
    "its functions read [jit]; start it with --perf-basic-prof or --perf-prof";
const JVM_WITHOUT_EITHER: &str = "its stacks end at a [jit] frame; start it with \
    -XX:+PreserveFramePointer, and for names run `jcmd PID Compiler.perfmap` or add \
    -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
const JVM_WITHOUT_FRAME_POINTERS: &str =
    "its stacks end at their first Java frame; start it with -XX:+PreserveFramePointer";
const JVM_WITHOUT_FILE: &str = "its methods read [jit]; run `jcmd PID Compiler.perfmap`, or start \
    it with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
const JVM_UNREADABLE: &str = "its flags cannot be read, so its stacks end at their first Java \
    frame; use a 64-bit HotSpot with -XX:+PreserveFramePointer, and give profd CAP_SYS_PTRACE";

/// One entry for all the processes of a binary that have the same problem, or none.
pub(super) fn summarize<'a>(
    processes: impl Iterator<Item = (&'a Image, &'a Process)>,
) -> Vec<RuntimeStatus> {
    let mut entries = BTreeMap::<_, RuntimeStatus>::new();
    for (image, process) in processes {
        let name = match process.kind {
            Kind::Node => "Node.js",
            Kind::Jvm => "JVM",
            Kind::Other if process.sampled.is_some() => "JIT",
            Kind::Other => continue,
        };
        let path = image.path.get().cloned().unwrap_or_default();
        let is_running = process.ended.is_none() && !process.has_lost_main_thread;
        let problem = is_running.then(|| problem(process)).flatten().unwrap_or_default();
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

fn problem(process: &Process) -> Option<String> {
    let listing = process.follower.as_ref().and_then(|it| it.listing.try_read().ok());
    let finding = listing.as_ref().map_or(&process.finding, |listing| &listing.finding);
    let lacks_file = *finding == Finding::Absent;
    let advice = match (process.kind, process.flags(), finding) {
        (_, _, Finding::Refused(reason)) => return Some(reason.clone()),
        (Kind::Node, ..) if lacks_file => NODE_WITHOUT_FILE,
        (_, Some(Err(())), _) => JVM_UNREADABLE,
        (_, Some(Ok(flags)), _) => {
            match (flags.preserves_frame_pointer, flags.dumps_map_at_exit || !lacks_file) {
                (false, false) => JVM_WITHOUT_EITHER,
                (false, true) => JVM_WITHOUT_FRAME_POINTERS,
                (true, false) => JVM_WITHOUT_FILE,
                (true, true) => return None,
            }
        }
        _ => return None,
    };
    Some(advice.to_owned())
}
