//! Takes in a process's new mappings, one at a time or as a snapshot.

use super::{
    Pipeline,
    files::Novelty,
    space::{self, MAX_REGIONS, SamplerCopy},
};
use crate::{
    clock::Timestamp,
    sampler::{CodeMapping, Pid, Snapshot},
};

/// Following a process that has more is exempt from the CPU budget.
pub(super) const MANY_MAPPINGS: usize = 1024;

impl Pipeline {
    pub(super) fn map(&mut self, pid: Pid, mapping: &CodeMapping, time: Timestamp) {
        let (began, process) = (Timestamp::now(), self.processes.entry(pid, time));
        let regions = process.space.regions().len();
        if let Some(file) = &mapping.file
            && self.files.hold(self.sampler.system(), &process.pids(), file) == Novelty::New
        {
            self.pace.hurry(self.now);
        }
        let copy = process.map(mapping.clone(), began);
        if regions == MAX_REGIONS && process.space.regions().len() < regions {
            self.report_too_many(pid);
        }
        self.unload_if(copy, pid);
        // In this order, since the first to ask for a file decides on its precedence.
        self.announce(pid, mapping, time);
        self.identify_executable(pid);
        if regions > MANY_MAPPINGS {
            self.budget.exempt(Timestamp::now().since(began));
        }
    }

    pub(super) fn apply(&mut self, pid: Pid, mut snapshot: Snapshot, time: Timestamp) {
        let (began, count) = (Timestamp::now(), snapshot.mappings.len());
        if count > MAX_REGIONS {
            space::trim(&mut snapshot);
        }
        let mappings = snapshot.mappings.clone();
        let copy = self.processes.entry(pid, time).apply(snapshot, time, began);
        self.unload_if(copy, pid);
        for mapping in &mappings {
            self.announce(pid, mapping, time);
        }
        if count > MAX_REGIONS {
            self.report_too_many(pid);
        }
        if count > MANY_MAPPINGS {
            self.budget.exempt(Timestamp::now().since(began));
        }
    }

    fn unload_if(&mut self, copy: SamplerCopy, pid: Pid) {
        if copy == SamplerCopy::Outdated {
            self.sampler.unload_mappings(pid);
        }
    }

    fn report_too_many(&self, pid: Pid) {
        let path = self.processes.get(pid).and_then(|process| process.image.path.get());
        self.problems.report(format!(
            "{} has mapped code in over {MAX_REGIONS} places; its stacks can end in the smallest",
            path.map_or("a process", String::as_str)
        ));
    }
}
