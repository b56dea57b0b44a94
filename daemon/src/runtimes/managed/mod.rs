//! The runtimes in [`profd_runtimes::ALL`], whose own unwinders take part in the walk.
//!
//! All that reads a process runs on [`Readers`], and the samples that need it wait.

mod assemblies;
mod locations;
mod process;
mod session;

use std::{
    collections::BTreeMap,
    os::unix::ffi::OsStrExt,
    path::Path,
    rc::Rc,
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use profd_history::Lack;
use profd_runtimes::{ALL, Library};
use profd_unwind::Machine;

pub(crate) use self::{
    locations::Symbolized,
    process::{ManagedProcess, Readiness},
    session::LateWalk,
};
use super::{FramePointers, Interest, Loaded, Runtime, RuntimeStatus, Stack};
use crate::{
    binaries::BlockingIndexer,
    clock::Timestamp,
    labels::Image,
    readers::Readers,
    sampler::{
        CodeMapping, FileOpener, Incarnation, MappedFileOpener, MemoryOpener, Pid, Sampler, System,
    },
};

/// Each holds a descriptor. Further ones are treated as any other generated code.
const MAX_PROCESSES: usize = 1024;
/// For the names of all processes. The one that has most loses its own, and reads them again.
const MAX_BYTES: usize = 64 << 20;
const MAX_LISTED: usize = 32;
const MAX_LISTED_PIDS: usize = 16;
const TOO_BRIEF: &str =
    "its functions read [jit]: it ended before its runtime was indexed; profile it again";

pub(super) struct Managed {
    /// By the address of the image, which the `Weak` keeps from being used again.
    processes: HashMap<usize, Entry>,
    readers: Rc<Readers<usize>>,
    open_memory: MemoryOpener,
    open_file: FileOpener,
    open_mapped_file: MappedFileOpener,
    indexer: BlockingIndexer,
}

struct Entry {
    image: Weak<Image>,
    process: Rc<ManagedProcess>,
    /// Of the binary that holds the runtime.
    path: String,
    has_exited: bool,
    named_samples: u64,
    unnamed_samples: u64,
    truncated_samples: u64,
}

fn key(image: &Arc<Image>) -> usize {
    Arc::as_ptr(image).addr()
}

impl Managed {
    pub(super) fn new(
        system: &dyn System,
        indexer: BlockingIndexer,
        on_progress: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            processes: HashMap::default(),
            readers: Readers::new(on_progress).into(),
            open_memory: system.memory_opener(),
            open_file: system.file_opener(),
            open_mapped_file: system.mapped_file_opener(),
            indexer,
        }
    }

    /// A process has one runtime at most: the first that is heard of.
    fn entry(
        &mut self,
        image: &Arc<Image>,
        runtime: &'static profd_runtimes::Runtime,
    ) -> Option<&mut Entry> {
        let key = key(image);
        (self.processes.len() < MAX_PROCESSES || self.processes.contains_key(&key)).then_some(())?;
        let entry = self.processes.entry(key).or_insert_with(|| Entry {
            image: Arc::downgrade(image),
            process: ManagedProcess::new(
                runtime,
                image.pid,
                key,
                self.readers.clone(),
                self.open_memory,
            )
            .into(),
            path: String::new(),
            has_exited: false,
            named_samples: 0,
            unnamed_samples: 0,
            truncated_samples: 0,
        });
        (entry.process.runtime.kind == runtime.kind).then_some(entry)
    }
}

impl Runtime for Managed {
    /// A runtime under any other name is found at its first sample.
    fn mapped(
        &mut self,
        _: &dyn System,
        image: &Arc<Image>,
        mapping: &CodeMapping,
        _: Timestamp,
    ) -> Interest {
        let Some(path) = mapping.file.as_ref().map(|file| &file.name.path) else {
            return Interest::OnceSampled;
        };
        let name = path.file_name().unwrap_or_default().as_bytes();
        let runtime = ALL.iter().find(|runtime| (runtime.is_usual_file)(name));
        match runtime.filter(|_| cfg!(target_os = "linux")).and_then(|it| self.entry(image, it)) {
            Some(entry) => {
                if entry.process.expect_library() {
                    entry.path = path.to_string_lossy().into_owned();
                }
                Interest::AtOnce
            }
            None => Interest::OnceSampled,
        }
    }

    fn loaded(
        &mut self,
        _: &mut dyn Sampler,
        image: &Arc<Image>,
        _: Option<Incarnation>,
        binaries: &[Loaded],
    ) {
        let (open_file, pid) = (self.open_file, image.pid);
        let open_assembly = assemblies::opener(pid, self.open_mapped_file, self.indexer.clone());
        for loaded @ Loaded { binary, module, .. } in binaries {
            let symbols = module.marker_symbols();
            let found = ALL.iter().find_map(|runtime| {
                Some((runtime, symbols.iter().find(|symbol| symbol.name() == runtime.marker)?))
            });
            if let Some((runtime, marker)) = found
                && let Some(entry) =
                    self.entry(image, runtime).filter(|it| it.process.lacks_library())
            {
                let machine = match (cfg!(target_arch = "aarch64"), marker.is_64_bit()) {
                    (false, true) => Machine::X86_64,
                    (false, false) => Machine::X86,
                    (true, true) => Machine::Arm64,
                    (true, false) => Machine::Arm,
                };
                let open_file = Arc::new(move |path: &Path| open_file(pid, path));
                entry.path.clone_from(&binary.path);
                entry.process.attach(Library {
                    machine,
                    symbols: loaded.symbols(),
                    open_file,
                    open_assembly: open_assembly.clone(),
                });
            }
        }
    }

    fn indexed(&mut self, image: &Arc<Image>) {
        if let Some(entry) = self.processes.get(&key(image)) {
            entry.process.stop_expecting();
        }
    }

    fn managed(&self, image: &Arc<Image>) -> Option<Rc<ManagedProcess>> {
        self.processes.get(&key(image)).map(|entry| entry.process.clone())
    }

    fn frame_pointers(&self, image: &Arc<Image>) -> Option<FramePointers> {
        self.processes.get(&key(image)).map(|entry| entry.process.frame_pointers())
    }

    fn refine(&mut self, _: &dyn System, stack: &mut Stack) {
        if stack.are_managed_named.is_none() && !stack.has_generated_code {
            return;
        }
        let Some(entry) = self.processes.get_mut(&key(stack.image)) else { return };
        *match stack.are_managed_named {
            _ if !stack.is_whole => &mut entry.truncated_samples,
            Some(true) => &mut entry.named_samples,
            Some(false) | None => &mut entry.unnamed_samples,
        } += 1;
        let was_too_brief = entry.has_exited && entry.process.session().is_none();
        if let Some(problem) = entry.process.problem().or(was_too_brief.then(|| TOO_BRIEF.into())) {
            stack.image.missing.set(entry.process.runtime.name, &[(Lack::Frames, &problem)]);
        }
    }

    fn exited(&mut self, pid: Pid) {
        for entry in self.processes.values_mut().filter(|entry| entry.process.pid == pid) {
            entry.has_exited = true;
            entry.process.stop_waiting();
        }
    }

    fn sweep(&mut self, _: &dyn System, now: Timestamp) {
        self.processes.retain(|_, entry| entry.image.strong_count() > 0);
        self.readers.sweep(now);
        let processes = || self.processes.values().map(|entry| &entry.process);
        while processes().map(|it| it.name_bytes()).sum::<usize>() > MAX_BYTES {
            processes().max_by_key(|it| it.name_bytes()).inspect(|it| it.forget_names());
        }
    }

    fn status(&self) -> Vec<RuntimeStatus> {
        let mut all = BTreeMap::<_, RuntimeStatus>::new();
        for entry in self.processes.values() {
            let problem = entry.process.problem().filter(|_| !entry.has_exited).unwrap_or_default();
            let status = all.entry((entry.process.name(), &entry.path, problem)).or_default();
            status.samples += entry.named_samples;
            status.unnamed_samples += entry.unnamed_samples;
            status.incomplete_samples += entry.unnamed_samples + entry.truncated_samples;
            status.pids.extend((!entry.has_exited).then_some(entry.process.pid));
        }
        let finish = |((name, path, problem), mut status): ((_, &String, _), RuntimeStatus)| {
            status.pids.sort_unstable();
            status.pids.truncate(MAX_LISTED_PIDS);
            RuntimeStatus { name, path: path.clone(), problem, ..status }
        };
        // A process can end before it has a sample, or a known version.
        let is_in_use =
            |it: &RuntimeStatus| !it.pids.is_empty() || it.samples + it.incomplete_samples > 0;
        all.into_iter().map(finish).filter(is_in_use).take(MAX_LISTED).collect()
    }
}
