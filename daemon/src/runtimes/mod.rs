//! Language runtimes, whose frames native unwinding alone cannot name.
//!
//! Each way of getting their frames is a [`Runtime`], listed in [`all`]. The sampling thread calls them,
//! so none may wait.

mod interpreters;
mod jit;
mod managed;

use std::{rc::Rc, sync::Arc};

use profd_runtimes::{LANGUAGES, Symbol};
use profd_symbols::ModuleInfo;
use profd_unwind::RuntimeAddress;

pub(crate) use self::managed::{LateWalk, ManagedProcess, Readiness, Symbolized};
use crate::{
    binaries::{Binary, BlockingIndexer, LateSymbols},
    clock::Timestamp,
    labels::Image,
    problems::Problems,
    sampler::{CodeMapping, CodeMetadata, Incarnation, InterpreterStack, Pid, Sampler, System},
    tally::Frame,
};

/// Also gives the source of the symbols that come after their samples.
/// Other threads call `on_progress` when pending samples may be able to go on.
pub(crate) fn all(
    system: &dyn System,
    indexer: BlockingIndexer,
    problems: &Problems,
    on_progress: impl Fn() + Send + Sync + 'static,
) -> (Vec<Box<dyn Runtime>>, Arc<dyn LateSymbols>) {
    let managed = managed::Managed::new(system, indexer, on_progress);
    let jit = jit::Jit::new(problems);
    let late_symbols = jit.late_symbols();
    let mut all: Vec<Box<dyn Runtime>> = vec![Box::new(managed), Box::new(jit)];
    let interpreted = |language| Box::new(interpreters::Interpreted::new(language, system)) as _;
    all.extend(LANGUAGES.iter().map(interpreted));
    (all, late_symbols)
}

pub(crate) trait Runtime {
    /// A process has mapped code, or turns out to have.
    fn mapped(
        &mut self,
        system: &dyn System,
        image: &Arc<Image>,
        mapping: &CodeMapping,
        time: Timestamp,
    ) -> Interest;

    /// A process has these binaries with marker symbols, its executable first. It may be told so again.
    fn loaded(
        &mut self,
        _: &mut dyn Sampler,
        _: &Arc<Image>,
        _: Option<Incarnation>,
        _: &[Loaded],
    ) {
    }

    /// No more is going to be heard of the files of a process that were wanted at once.
    fn indexed(&mut self, _: &Arc<Image>) {}

    /// What takes part in the walk of a process's stacks.
    fn managed(&self, _: &Arc<Image>) -> Option<Rc<ManagedProcess>> {
        None
    }

    /// The sampler has read something that later samples refer to.
    fn add_metadata(&mut self, _: &CodeMetadata, _now: Timestamp) {}

    /// Whether a process's generated code can be left by its frame pointer. The first to know decides.
    fn frame_pointers(&self, _: &Arc<Image>) -> Option<FramePointers> {
        None
    }

    /// Puts its own frames into a user stack that has been walked. If it cannot, it gives the
    /// reason to [`Image::missing`], from where `record` and `query` show it.
    fn refine(&mut self, system: &dyn System, stack: &mut Stack);

    /// Sees a stack with generated code again, once every runtime has put in its frames.
    fn finish(&mut self, _: &mut Stack) {}

    /// Processes that it wants to be told of again, since the sampler seems to have forgotten them.
    fn take_forgotten(&mut self) -> Vec<Pid> {
        Vec::new()
    }

    /// A process's main thread has ended. Samples of it may still follow.
    fn exited(&mut self, _: Pid) {}

    /// Called about once a second.
    fn sweep(&mut self, system: &dyn System, now: Timestamp);

    fn status(&self) -> Vec<RuntimeStatus>;
}

/// How one installation of a runtime is doing, for `status`.
#[derive(Clone, Default)]
pub(crate) struct RuntimeStatus {
    pub name: String,
    pub path: String,
    /// Empty if it has none.
    pub problem: String,
    pub pids: Vec<Pid>,
    /// Those that have all of the runtime's frames.
    pub samples: u64,
    pub incomplete_samples: u64,
    /// Those of the incomplete ones that only lack symbols.
    pub unnamed_samples: u64,
}

/// When a mapped file is to be indexed, and so to reach [`Runtime::loaded`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Interest {
    OnceSampled,
    AtOnce,
}

/// What generated code does with the register of the frame pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FramePointers {
    Kept,
    /// It will soon be known.
    InDoubt,
    /// It may hold anything, such as a frame further out, which would skip callers unnoticed.
    Omitted,
    /// Nothing is known of its compiler, so rules have to be inferred from the code itself.
    Unknown,
}

impl FramePointers {
    pub(crate) fn of(runtimes: &[Box<dyn Runtime>], image: &Arc<Image>) -> Self {
        runtimes.iter().find_map(|runtime| runtime.frame_pointers(image)).unwrap_or(Self::Kept)
    }
}

/// A binary in a process.
pub(crate) struct Loaded<'a> {
    pub binary: &'a Arc<Binary>,
    pub module: &'a ModuleInfo,
    /// What turns its link addresses into runtime addresses, wrapping.
    pub bias: u64,
}

impl Loaded<'_> {
    fn symbols(&self) -> Vec<Symbol> {
        self.module.marker_symbols().iter().map(|symbol| symbol.loaded(self.bias)).collect()
    }
}

/// The user part of a sample. All of it is leaf first.
pub(crate) struct Stack<'a> {
    pub image: &'a Arc<Image>,
    pub time: Timestamp,
    pub frames: &'a mut Vec<Frame>,
    /// Of the native frames. So runtimes that add frames come after those that only rename them.
    pub addresses: &'a [RuntimeAddress],
    pub interpreted: Option<&'a InterpreterStack>,
    /// Whether a native frame lies in no file.
    pub has_generated_code: bool,
    /// Whether a managed runtime's frames all have names. `None` if it has no such frames.
    pub are_managed_named: Option<bool>,
    /// Whether the last frame is the root. A runtime that has to cut the stack clears it.
    pub is_whole: bool,
}
