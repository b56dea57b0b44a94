//! Tells the language runtimes what processes have loaded.

use std::rc::Rc;

use super::{
    Pipeline,
    files::{CodeFile, UnwindInfo},
    frames::Context,
    space,
};
use crate::{
    binaries::Priority,
    clock::Timestamp,
    history::History,
    problems::Problems,
    runtimes::{self, Interest, Loaded, Runtime},
    sampler::{CodeMapping, Pid},
};

/// Further processes are introduced at their first sample.
const MAX_EXPECTED: usize = 4096;

pub(super) struct Runtimes {
    pub all: Vec<Box<dyn Runtime>>,
    /// Files that a runtime wants to see as soon as they are compiled.
    expected: Vec<(Pid, Rc<CodeFile>)>,
}

impl Runtimes {
    pub(super) fn new(history: &History, problems: &Problems) -> Self {
        Self { all: runtimes::all(history, problems), expected: Vec::new() }
    }
}

impl Pipeline {
    /// `new` is in the process's table already.
    pub(super) fn announce(&mut self, pid: Pid, new: &CodeMapping, time: Timestamp) {
        let Some(process) = self.processes.get(pid) else { return };
        let system = self.sampler.system();
        let runtimes = self.runtimes.all.iter_mut();
        let interest = runtimes.map(|it| it.mapped(system, &process.image, new, time)).max();
        if interest == Some(Interest::AtOnce) || new.file.is_none() {
            self.pace.watch(self.now);
        }
        if interest == Some(Interest::AtOnce)
            && self.runtimes.expected.len() < MAX_EXPECTED
            && let Some(region) = process.space.find(new.range.start)
            && let Some(file) = &region.mapping.file
        {
            let (sampler, files) = (&mut *self.sampler, &mut self.files);
            let mut context = Context { sampler, files, now: self.now, may_wait: true };
            let code = context.code(&process.pids(), &region.mapping, file, Priority::High);
            self.runtimes.expected.push((pid, code));
        }
    }

    pub(super) fn introduce_expected(&mut self) {
        let is_ready = |(_, code): &mut (Pid, Rc<CodeFile>)| {
            !matches!(code.unwind_info(), UnwindInfo::Pending)
        };
        let ready: Vec<_> = self.runtimes.expected.extract_if(.., is_ready).collect();
        for (pid, _) in ready {
            self.introduce(pid);
        }
    }

    pub(super) fn sweep_runtimes(&mut self) {
        let (system, mut forgotten) = (self.sampler.system(), Vec::new());
        for runtime in &mut self.runtimes.all {
            runtime.sweep(system, self.now);
            forgotten.extend(runtime.take_forgotten());
        }
        for pid in forgotten {
            self.introduce(pid);
        }
    }

    pub(super) fn introduce(&mut self, pid: Pid) {
        let Some(process) = self.processes.get(pid) else { return };
        let others = process.space.regions().iter().map(|region| &region.mapping);
        let marked: Vec<_> = (process.executable.iter().chain(others))
            .filter_map(|mapping| {
                let code = mapping.code.borrow();
                let UnwindInfo::Ready(layout) = code.as_ref()?.unwind_info() else { return None };
                layout.landmarks().first()?;
                let (range, first) = space::segments(mapping.file.as_ref()?, layout).next()?;
                Some((
                    code.as_ref()?.binary.shared(),
                    layout.clone(),
                    range.start.0.wrapping_sub(first.0),
                ))
            })
            .collect();
        let loaded: Vec<_> = marked
            .iter()
            .map(|(binary, layout, bias)| Loaded { binary, layout, bias: *bias })
            .collect();
        if !loaded.is_empty() {
            for runtime in &mut self.runtimes.all {
                runtime.loaded(&mut *self.sampler, pid, process.incarnation, &loaded);
            }
        }
    }
}
