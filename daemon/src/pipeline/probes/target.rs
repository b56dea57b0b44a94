//! One process whose allocations are followed.

use std::{os::fd::OwnedFd, sync::Arc, time::Duration};

use foldhash::HashMap;
use profd_profile::SampleType;
use profd_runtimes::allocator::Signature;

use super::{
    background::Background,
    go::{self, Heap},
    polling::Polling,
};
use crate::{
    clock::Timestamp,
    pipeline::{processes::Process, resolver::MappedBinary, sample::Attributed},
    readers::Slot,
    sampler::{FileName, Prober, System},
};

const MAX_FILES: usize = 16;
/// A Go process that is no older than this when it is found counts from its start.
const JUST_STARTED: Duration = Duration::from_secs(2);
const NO_ALLOCATOR: &str = "no allocator was recognized, which takes symbols such as malloc and free; use --type memory, which needs none";
const OLD_JVM: &str =
    "its objects are left out, which take JDK 11 or later, and the symbols of libjvm.so";
const NO_JAVA_HEAP: &str = "only --type alloc has its objects, and this has its native memory";

type Links = Slot<Result<Vec<OwnedFd>, String>>;

pub(super) struct Target {
    /// Its labels and recordings. Go's buckets are of no thread.
    pub process: Attributed,
    /// Whether its mappings have to be looked at.
    pub is_stale: bool,
    /// They outlast an exec.
    links: HashMap<FileName, Links>,
    /// The files that its present program has mapped, and that are probed.
    in_use: Vec<FileName>,
    pub go: Option<Polling>,
    has_unknown_go: bool,
    /// For a JVM, whether its objects are seen.
    java: Option<bool>,
}

impl Target {
    pub(super) fn new(process: Attributed) -> Self {
        let mut target = Self {
            process: process.without_user_stack(),
            is_stale: true,
            links: HashMap::default(),
            in_use: Vec::new(),
            go: None,
            has_unknown_go: false,
            java: None,
        };
        target.relabel(process);
        target
    }

    pub(super) fn relabel(&mut self, mut process: Attributed) {
        if !Arc::ptr_eq(&process.task.image, &self.process.task.image) {
            (self.is_stale, self.go) = (true, None);
        }
        let task = &mut process.task;
        (task.sample_type, task.tid, task.thread_name) = (SampleType::Alloc, 0, <_>::default());
        self.process = process;
    }

    /// Probes those of its `binaries` that are new. With `has_begun`, a recording of it is under way.
    pub(super) fn probe(
        &mut self,
        (process, binaries): (&Process, &[MappedBinary]),
        (system, prober, attaching): (&dyn System, &Prober, &mut Background),
        has_begun: bool,
        now: Timestamp,
    ) {
        (self.in_use, self.java, self.has_unknown_go) = (Vec::new(), None, false);
        for binary in binaries {
            let (internals, name) = (binary.module.internals(), &binary.file.name);
            let functions: Vec<_> = internals.allocator().collect();
            if binary
                .module
                .marker_symbols()
                .iter()
                .any(|it| it.name() == profd_runtimes::JVM_SYMBOL)
            {
                self.java = Some(functions.iter().any(|it| it.1 == Signature::JavaObject));
            }
            if let Some(runtime) =
                internals.go.as_ref().filter(|_| binary.is_executable && self.go.is_none())
            {
                let began = Some(process.since).filter(|&it| has_begun && now < it + JUST_STARTED);
                let heap = Heap::new(runtime.clone(), binary.binary.shared(), binary.bias);
                self.go = go::VERSIONS
                    .contains(&runtime.minor)
                    .then(|| Polling::new(heap, binary.binary.clone(), began));
                self.has_unknown_go = self.go.is_none();
            }
            if functions.is_empty() {
                continue;
            }
            self.in_use.push(name.clone());
            if !self.links.contains_key(name) && self.links.len() < MAX_FILES {
                let (pid, file, prober) =
                    (process.image.pid, system.pin(&process.pids(), &binary.file), prober.clone());
                let attach = move || {
                    let links = file
                        .map_err(anyhow::Error::from)
                        .and_then(|file| prober(pid, &file, &functions));
                    links.map_err(|error| format!("its allocator cannot be probed: {error:#}"))
                };
                self.links.insert(name.clone(), attaching.run(attach));
            }
        }
    }

    /// Whether all of its sources are in place, or have failed.
    pub(super) fn is_settled(&self) -> bool {
        !self.is_stale
            && self.links.values().all(|it| it.get().is_some())
            && self.go.as_ref().is_none_or(|go| go.reported.is_some())
    }

    fn outcomes(&self) -> impl Iterator<Item = &Result<Vec<OwnedFd>, String>> {
        self.in_use.iter().filter_map(|name| self.links.get(name)?.get())
    }

    pub(super) fn has_a_source(&self) -> bool {
        self.outcomes().any(Result::is_ok)
            || self.go.as_ref().is_some_and(|go| go.problem.is_none())
    }

    /// Which of its allocations a recording lacks, and why.
    pub(super) fn problem(&self, is_of_heap: bool) -> Option<(&'static str, String)> {
        let (first, last) = (go::VERSIONS.start(), go::VERSIONS.end());
        Some(match (self.go.as_ref().and_then(|go| go.problem), self.java) {
            (Some(problem), _) => ("Go heap", problem.to_owned()),
            _ if self.has_unknown_go => (
                "Go heap",
                format!("only that of Go 1.{first} to 1.{last} can be read; use --type memory"),
            ),
            _ if let Some(error) = self.outcomes().find_map(|it| it.as_ref().err()) => {
                ("native heap", error.clone())
            }
            (_, Some(_)) if is_of_heap => ("Java heap", NO_JAVA_HEAP.to_owned()),
            (_, Some(false)) => ("Java heap", OLD_JVM.to_owned()),
            _ if !self.is_stale && self.in_use.is_empty() && self.go.is_none() => {
                ("native heap", NO_ALLOCATOR.to_owned())
            }
            _ => return None,
        })
    }

    /// Closing a link waits for the kernel.
    pub(super) fn detach(self, detaching: &mut Background) {
        let links = self.links;
        detaching.run(move || drop(links));
    }
}
