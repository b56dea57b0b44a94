//! Tells the language runtimes what processes have loaded.

use std::{rc::Rc, sync::Arc};

use profd_unwind::RuntimeAddress;

use super::{binaries, frames::Context};
use crate::{
    binaries::{BlockingIndexer, LateSymbols, Priority},
    clock::Timestamp,
    labels::Image,
    pipeline::{
        files::{CodeFile, UnwindInfo},
        processes::{Process, address_space::SamplerCopy},
    },
    problems::Problems,
    runtimes::{self, Interest, Loaded, ManagedProcess, Runtime},
    sampler::{CodeMapping, Pid, Sampler, System},
};

/// Further processes are attached to at their first sample.
const MAX_EXPECTED: usize = 4096;

pub(super) struct Runtimes {
    pub all: Vec<Box<dyn Runtime>>,
    pub late_symbols: Arc<dyn LateSymbols>,
    /// Files that a runtime wants to see as soon as they are indexed.
    expected: Vec<(Pid, Rc<CodeFile>)>,
}

impl Runtimes {
    pub(super) fn new(
        system: &dyn System,
        indexer: BlockingIndexer,
        problems: &Problems,
        on_progress: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let (all, late_symbols) = runtimes::all(system, indexer, problems, on_progress);
        Self { all, late_symbols, expected: Vec::new() }
    }

    pub(super) fn managed(&self, image: &Arc<Image>) -> Option<Rc<ManagedProcess>> {
        self.all.iter().find_map(|runtime| runtime.managed(image))
    }

    pub(super) fn adopt_copies(
        &self,
        sampler: &mut dyn Sampler,
        process: &mut Process,
        now: Timestamp,
    ) {
        if let Some(code) = self.managed(&process.image).and_then(|it| it.copied_code())
            && process.space.adopt_copies(RuntimeAddress(code.start)..RuntimeAddress(code.end), now)
                == SamplerCopy::Outdated
        {
            sampler.unload_mappings(process.image.pid);
        }
    }

    /// `new` is in the process's address space already.
    pub(super) fn mapped(
        &mut self,
        context: &mut Context,
        process: &Process,
        new: &CodeMapping,
        time: Timestamp,
    ) {
        let system = context.sampler.system();
        let interest = self.all.iter_mut().map(|it| it.mapped(system, &process.image, new, time));
        if interest.max() == Some(Interest::AtOnce)
            && self.expected.len() < MAX_EXPECTED
            && let Some(region) = process.space.find(new.range.start)
            && let Some(file) = &region.mapping.file
        {
            let code = context.code(&process.pids(), &region.mapping, file, Priority::High);
            self.expected.push((process.image.pid, code));
        }
    }

    /// The processes whose expected files have been indexed since the last call.
    pub(super) fn take_indexed(&mut self) -> Vec<Pid> {
        let is_indexed = |(_, code): &mut (Pid, Rc<CodeFile>)| {
            !matches!(code.unwind_info(), UnwindInfo::Pending)
        };
        self.expected.extract_if(.., is_indexed).map(|(pid, _)| pid).collect()
    }

    pub(super) fn expects(&self, pid: Pid) -> bool {
        self.expected.iter().any(|(expected, _)| *expected == pid)
    }

    /// One of the process's expected files has been indexed, and the runtimes have seen it.
    pub(super) fn note_indexed(&mut self, process: &Process) {
        if !self.expects(process.image.pid) {
            self.all.iter_mut().for_each(|runtime| runtime.indexed(&process.image));
        }
    }

    /// Gives the processes that have to be attached to again.
    pub(super) fn sweep(&mut self, system: &dyn System, now: Timestamp) -> Vec<Pid> {
        let sweep = |runtime: &mut Box<dyn Runtime>| {
            runtime.sweep(system, now);
            runtime.take_forgotten()
        };
        self.all.iter_mut().flat_map(sweep).collect()
    }

    /// Shows the runtimes those of a process's binaries that have their marker symbols.
    pub(super) fn attach(&mut self, sampler: &mut dyn Sampler, process: &Process) {
        let marked: Vec<_> =
            binaries::indexed(process, |it| !it.marker_symbols().is_empty()).collect();
        let loaded: Vec<_> = marked
            .iter()
            .map(|it| Loaded { binary: &it.binary, module: &it.module, bias: it.bias })
            .collect();
        if !loaded.is_empty() {
            for runtime in &mut self.all {
                runtime.loaded(sampler, &process.image, process.incarnation, &loaded);
            }
        }
    }
}
