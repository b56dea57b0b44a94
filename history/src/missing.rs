//! Says why the processes in a profile lack frames of their language runtimes.

use std::collections::BTreeSet;

use foldhash::HashMap;
use profd_profile::UNNAMED_JIT;
use profd_query::MissingFrames;

use crate::{counts::Sums, dictionary::Dictionary, window::Lack};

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

/// Adds the causes of `tasks`, which are those of one segment that the profile takes.
pub(crate) fn explain(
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
        // A perf map that came later has symbolized the stored frames too.
        let is_unnamed = generated.get(process) == Some(&Generated::Unnamed);
        let holding = dictionary.causes(task).filter(|it| it.0 == Lack::Frames || is_unnamed);
        causes.extend(holding.map(|(_, runtime, reason)| (runtime, reason, *program)));
    }
    for (runtime, reason, program) in causes {
        let (runtime, reason, programs) = (runtime.into(), reason.into(), vec![program.into()]);
        MissingFrames { runtime, reason, programs, hosts: Vec::new() }.add_to(all);
    }
}

/// Of the processes that lacked symbols.
fn generated_code<'a>(
    dictionary: &Dictionary,
    sums: &Sums,
    affected: &HashMap<u32, Process<'a>>,
) -> HashMap<Process<'a>, Generated> {
    let mut lacking = affected.clone();
    lacking.retain(|&task, _| dictionary.causes(task).any(|(lack, ..)| lack == Lack::Symbols));
    let mut found = HashMap::<_, Generated>::default();
    for (key, _) in sums.rows().take_while(|_| !lacking.is_empty()) {
        let key = dictionary.sample_key(key);
        if let Some(&process) = lacking.get(&key.task) {
            let frames = dictionary.stack(key.stack).filter_map(|id| classify(dictionary, id));
            let best = found.entry(process).or_default();
            *best = frames.fold(*best, Generated::max);
        }
    }
    found
}

/// `None` for any other frame.
fn classify(dictionary: &Dictionary, frame: u32) -> Option<Generated> {
    let frame = dictionary.frames.get(frame as usize)?;
    if dictionary.texts.get(dictionary.lines(frame).first()?.name) == UNNAMED_JIT {
        return Some(Generated::Unnamed);
    }
    let module = dictionary.modules.get(frame.module as usize)?;
    (module.kind().module().unwrap_or(&module.path) == UNNAMED_JIT).then_some(Generated::Named)
}
