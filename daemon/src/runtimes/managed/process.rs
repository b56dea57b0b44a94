//! One process with a managed runtime, as the sampling thread sees it.

use std::{
    cell::{Cell, Ref, RefCell},
    ops::Range,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use profd_runtimes::{FrameId, GeneratedCode, Library, Refusal, Runtime};

use super::{
    locations::{Locations, Symbolized},
    session::{LateWalk, Session},
};
use crate::{
    clock::Timestamp,
    readers::{Readers, Slot},
    runtimes::FramePointers,
    sampler::{MemoryOpener, Miss, Pid},
};

/// Its binary is indexed well within this time, if at all.
const LONGEST_EXPECTED: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);
/// No runtime starts for this long while samples hit its generated code.
const MAX_ATTEMPTS: u32 = 1000;
const MAX_INTERPRETER_CALLS: usize = 16;
const NOT_RECOGNIZED: &str = "its functions read [jit]: profd does not know this implementation";

enum Phase {
    /// A file has the name that the runtime's usually has. Samples wait for it until this time.
    Expected {
        until: Timestamp,
    },
    /// That file has turned out to lack the runtime's symbols.
    Unrecognized,
    Attaching(Library, Timestamp, Slot<Result<Arc<Session>, Refusal>>),
    /// It was still starting at this time.
    Starting(Library, Timestamp),
    Attached(Arc<Session>),
    Refused {
        reason: String,
        keeps_frame_pointers: bool,
    },
}

impl Phase {
    fn expected() -> Self {
        Self::Expected { until: Timestamp::now() + LONGEST_EXPECTED }
    }
}

/// Whether a sample's frames in generated code can be the runtime's.
pub(crate) enum Readiness {
    /// It will soon be known.
    Pending,
    Attached(Arc<Session>),
    Unavailable,
}

pub(crate) struct ManagedProcess {
    pub runtime: &'static Runtime,
    pub(super) pid: Pid,
    /// By which `readers` know it.
    key: usize,
    readers: Rc<Readers<usize>>,
    open_memory: MemoryOpener,
    phase: RefCell<Phase>,
    attempts: Cell<u32>,
    locations: RefCell<Locations>,
    /// The calls in binaries at which its interpreter has been met.
    interpreter_calls: RefCell<Vec<u64>>,
    copied_code: RefCell<Option<Range<u64>>>,
}

impl ManagedProcess {
    pub(super) fn new(
        runtime: &'static Runtime,
        pid: Pid,
        key: usize,
        readers: Rc<Readers<usize>>,
        open_memory: MemoryOpener,
    ) -> Self {
        let phase = RefCell::new(Phase::expected());
        let locations = RefCell::new(Locations::new(runtime.kind));
        let (attempts, interpreter_calls, copied_code) = Default::default();
        Self {
            runtime,
            pid,
            key,
            readers,
            open_memory,
            phase,
            attempts,
            locations,
            interpreter_calls,
            copied_code,
        }
    }

    pub(super) fn lacks_library(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Expected { .. } | Phase::Unrecognized)
    }

    /// A file with the usual name has been mapped. Says whether the library may be that one.
    pub(super) fn expect_library(&self) -> bool {
        let lacks_one = self.lacks_library();
        if lacks_one {
            self.phase.replace(Phase::expected());
        }
        lacks_one
    }

    /// Whether it will soon be known how to unwind the runtime's frames.
    pub(crate) fn is_pending(&self) -> bool {
        matches!(self.readiness(Timestamp::default()), Readiness::Pending)
    }

    pub(super) fn stop_expecting(&self) {
        if self.lacks_library() {
            self.phase.replace(Phase::Unrecognized);
        }
    }

    /// It has ended, so its library would come too late.
    pub(super) fn stop_waiting(&self) {
        if let Phase::Expected { until } = &mut *self.phase.borrow_mut() {
            *until = Timestamp::default();
        }
    }

    /// The addresses of the code in its binary that it may have copied.
    pub(crate) fn copied_code(&self) -> Option<Range<u64>> {
        self.copied_code.borrow().clone()
    }

    pub(super) fn attach(&self, library: Library) {
        self.copied_code.replace((self.runtime.copied_code)(&library.symbols));
        let (&Self { runtime, pid, open_memory, .. }, copy) = (self, library.clone());
        let attach =
            move |(): &mut ()| Session::attach(runtime, open_memory(pid), &copy).map(Arc::new);
        let now = Timestamp::now();
        self.attempts.update(|attempts| attempts.saturating_add(1));
        self.phase.replace(match self.readers.submit(self.key, size_of::<Library>(), attach) {
            Some(slot) => Phase::Attaching(library, now, slot),
            None => Phase::Starting(library, now),
        });
    }

    /// With any response that has come.
    fn phase(&self) -> Ref<'_, Phase> {
        let next = match &*self.phase.borrow() {
            Phase::Attaching(library, began, slot) => slot.get().map(|response| match response {
                Ok(session) => Phase::Attached(session.clone()),
                Err(Refusal::NotReady) if self.attempts.get() >= MAX_ATTEMPTS => {
                    Phase::Refused { reason: NOT_RECOGNIZED.into(), keeps_frame_pointers: false }
                }
                Err(Refusal::NotReady) => Phase::Starting(library.clone(), *began),
                &Err(Refusal::Unsupported { ref reason, keeps_frame_pointers }) => {
                    Phase::Refused { reason: reason.clone(), keeps_frame_pointers }
                }
            }),
            _ => None,
        };
        if let Some(next) = next {
            self.phase.replace(next);
        }
        self.phase.borrow()
    }

    pub(crate) fn session(&self) -> Option<Arc<Session>> {
        if let Phase::Attached(session) = &*self.phase() { Some(session.clone()) } else { None }
    }

    /// For a sample of this time, which may be reason to try again.
    pub(crate) fn readiness(&self, time: Timestamp) -> Readiness {
        let library = match &*self.phase() {
            Phase::Attached(session) => return Readiness::Attached(session.clone()),
            Phase::Expected { until } if Timestamp::now() < *until => return Readiness::Pending,
            Phase::Attaching(..) => return Readiness::Pending,
            Phase::Starting(library, tried) if time > *tried + RETRY_INTERVAL => library.clone(),
            _ => return Readiness::Unavailable,
        };
        self.attach(library);
        self.readiness(Timestamp::default())
    }

    pub(super) fn frame_pointers(&self) -> FramePointers {
        let are_kept = match &*self.phase() {
            _ if self.runtime.generated_code == GeneratedCode::KeepsFramePointers => true,
            Phase::Refused { .. } | Phase::Unrecognized
                if self.runtime.generated_code == GeneratedCode::Decodable =>
            {
                return FramePointers::Unknown;
            }
            Phase::Expected { .. } | Phase::Attaching(..) | Phase::Starting(..) => {
                return FramePointers::InDoubt;
            }
            Phase::Attached(session) => session.attachment.keeps_frame_pointers,
            &Phase::Refused { keeps_frame_pointers, .. } => keeps_frame_pointers,
            Phase::Unrecognized => false,
        };
        if are_kept { FramePointers::Kept } else { FramePointers::Omitted }
    }

    pub(super) fn name(&self) -> String {
        self.session().map_or_else(|| self.runtime.name.into(), |it| it.attachment.name.clone())
    }

    pub(super) fn problem(&self) -> Option<String> {
        match &*self.phase() {
            Phase::Refused { reason, .. } => Some(reason.clone()),
            Phase::Unrecognized => Some(NOT_RECOGNIZED.into()),
            _ => None,
        }
    }

    pub(crate) fn note_interpreter_call(&self, address: u64) {
        let mut calls = self.interpreter_calls.borrow_mut();
        if !calls.contains(&address) {
            calls.insert(0, address);
            calls.truncate(MAX_INTERPRETER_CALLS);
        }
    }

    /// Has the frames in `code` and in the interpreter walked, from where a sample has missed.
    pub(crate) fn walk(
        &self,
        miss: &Miss,
        mut code: Vec<Range<u64>>,
        depth: usize,
        time: Timestamp,
    ) -> Option<Slot<LateWalk>> {
        code.extend(self.interpreter_calls.borrow().iter().map(|&call| call..call + 1));
        let (session, miss) = (self.session()?, miss.clone());
        let bytes = miss.stack.bytes() + size_of_val(&*code);
        self.readers.submit(self.key, bytes, move |()| session.walk(&miss, &code, depth, time))
    }

    /// Whether a sample from before `time` has had the same code.
    pub(crate) fn had_before(&self, frame: FrameId, time: Timestamp) -> bool {
        self.locations.borrow().had_before(frame, time)
    }

    /// One for each frame of a sample. `None` while names are being read, if it `may_wait`.
    pub(crate) fn symbolize(
        &self,
        frames: impl Iterator<Item = FrameId>,
        thread: u32,
        time: Timestamp,
        may_wait: bool,
    ) -> Option<Vec<Symbolized>> {
        let request = |ids: Vec<FrameId>| {
            let session = self.session()?;
            self.readers.submit(self.key, size_of_val(&*ids), move |()| session.symbolize(&ids))
        };
        let heap = if self.runtime.has_heap_per_thread { thread } else { 0 };
        self.locations.borrow_mut().symbolize(frames, heap, time, may_wait, request)
    }

    pub(super) fn name_bytes(&self) -> usize {
        let cached = self.session().map_or(0, |it| it.attachment.symbolizer.cached_bytes());
        self.locations.borrow().bytes() + cached
    }

    pub(super) fn forget_names(&self) {
        self.locations.borrow_mut().forget();
        self.session().inspect(|it| it.attachment.symbolizer.clear_cache());
    }
}
