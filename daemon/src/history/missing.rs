//! Says why the processes in a profile lack frames of their language runtimes.

use std::collections::BTreeSet;

use foldhash::HashMap;
use profd_proto::v1::MissingFrames;
use profd_rpc::summary::add_missing_frames;

use super::{counts::Sums, dictionary::Dictionary, naming::JIT};
use crate::labels::Lack;

/// A pid and its program.
type Process<'a> = (&'a str, &'a str);

/// The best that a process's stacks show of generated code.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Generated {
    #[default]
    Absent,
    Unnamed,
    Named,
}

/// Adds the causes of `tasks`, which are those of one volume that the profile takes.
pub(super) fn explain(
    dictionary: &Dictionary,
    sums: &Sums,
    tasks: impl Iterator<Item = u32>,
    all: &mut Vec<MissingFrames>,
) {
    let affected: HashMap<u32, Process> = tasks
        .filter(|&task| dictionary.causes(task).next().is_some())
        .map(|task| {
            let label = |name| dictionary.label(task, name);
            let program = label("exe").or_else(|| label("comm"));
            (task, (label("pid").unwrap_or_default(), program.unwrap_or_default()))
        })
        .collect();
    let generated = generated_code(dictionary, sums, &affected);
    let mut causes = BTreeSet::new();
    for (&task, process @ (_, program)) in &affected {
        // A perf map that came later has named the stored frames too.
        let is_unnamed = generated.get(process) == Some(&Generated::Unnamed);
        let holding = dictionary.causes(task).filter(|it| it.0 == Lack::Frames || is_unnamed);
        causes.extend(holding.map(|(_, runtime, reason)| (runtime, reason, *program)));
    }
    for (runtime, reason, program) in causes {
        let (runtime, reason, programs) = (runtime.into(), reason.into(), vec![program.into()]);
        add_missing_frames(all, MissingFrames { runtime, reason, programs, hosts: Vec::new() });
    }
}

/// Of the processes that lacked names.
fn generated_code<'a>(
    dictionary: &Dictionary,
    sums: &Sums,
    affected: &HashMap<u32, Process<'a>>,
) -> HashMap<Process<'a>, Generated> {
    let mut lacking = affected.clone();
    lacking.retain(|&task, _| dictionary.causes(task).any(|(lack, ..)| lack == Lack::Symbols));
    let mut found = HashMap::<_, Generated>::default();
    for (series, _) in sums.rows().take_while(|_| !lacking.is_empty()) {
        let series = dictionary.series(series);
        if let Some(&process) = lacking.get(&series.task) {
            let frames = dictionary.stack(series.stack).filter_map(|id| classify(dictionary, id));
            let best = found.entry(process).or_default();
            *best = frames.fold(*best, Generated::max);
        }
    }
    found
}

/// `None` for any other frame.
fn classify(dictionary: &Dictionary, frame: u32) -> Option<Generated> {
    let frame = dictionary.frames.get(frame as usize)?;
    if dictionary.texts.get(dictionary.lines(frame).first()?.name) == JIT {
        return Some(Generated::Unnamed);
    }
    (dictionary.builds.get(frame.build as usize)?.path == JIT).then_some(Generated::Named)
}
