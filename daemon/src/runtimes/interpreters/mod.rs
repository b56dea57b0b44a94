//! The frames of a [`Language`], which the sampler reads out of its interpreter at each sample.

mod functions;
mod handlers;
mod interleave;
mod sources;

use std::{
    borrow::Cow,
    ops::Range,
    os::unix::ffi::OsStrExt,
    sync::{Arc, Weak},
};

use foldhash::{HashMap, HashSet};
use profd_history::Lack;
use profd_runtimes::interpreter::{CUT_OFF, Calls, END_OF_CALL, Language, WITHOUT_CALL};

use self::{functions::Functions, interleave::Call, sources::Sources};
use super::{Interest, Loaded, Runtime, RuntimeStatus, Stack};
use crate::{
    binaries::{Binary, BinaryId},
    clock::Timestamp,
    labels::Image,
    sampler::{CodeMapping, CodeMetadata, Incarnation, InterpreterStack, Pid, Sampler, System},
    tally::{Frame, Marker},
};

/// `status` lists those with the most samples.
const MAX_LISTED: usize = 32;
const MAX_FORGOTTEN: usize = 4096;
const NOT_READY: &str =
    "it has only native frames from before its interpreter was indexed; profile it again";

pub(super) struct Interpreted {
    language: &'static Language,
    /// One for each binary that is in use, so they are bounded as those are.
    installations: HashMap<BinaryId, Installation>,
    functions: Functions,
    sources: Option<Sources>,
    forgotten: HashSet<Pid>,
}

/// An executable or library that is an interpreter.
struct Installation {
    binary: Weak<Binary>,
    /// Link addresses.
    evaluator: Vec<Range<u64>>,
    calls: Calls,
    /// Earlier samples cannot have its frames.
    known_since: Timestamp,
    status: RuntimeStatus,
}

impl Installation {
    fn evaluates_in(&self, frame: &Frame) -> bool {
        let Frame::Code(binary, address) = frame else { return false };
        std::ptr::eq(self.binary.as_ptr(), Arc::as_ptr(binary))
            && self.evaluator.iter().any(|it| it.contains(&address.0))
    }

    /// Keeps the reason for a process's missing frames up to date, at one of its samples.
    fn explain(&self, stack: &Stack) {
        let RuntimeStatus { name, problem, .. } = &self.status;
        let missing = &stack.image.missing;
        if stack.interpreted.is_some() {
            missing.add_complete_sample(name);
        } else if !problem.is_empty() {
            missing.set(name, &[(Lack::Frames, problem)]);
        } else if stack.time < self.known_since {
            missing.add_early_sample(name, NOT_READY);
        }
    }
}

impl Runtime for Interpreted {
    /// An interpreter under any other name is found at its first sample, which has only native frames.
    fn mapped(
        &mut self,
        _: &dyn System,
        _: &Arc<Image>,
        mapping: &CodeMapping,
        _: Timestamp,
    ) -> Interest {
        let name = mapping.file.as_ref().and_then(|file| file.name.path.file_name());
        let name = name.unwrap_or_default().as_bytes();
        if (self.language.is_usual_file)(name) { Interest::AtOnce } else { Interest::OnceSampled }
    }

    fn loaded(
        &mut self,
        sampler: &mut dyn Sampler,
        image: &Arc<Image>,
        incarnation: Option<Incarnation>,
        binaries: &[Loaded],
    ) {
        // An executable's symbols take the place of those of a second copy in a library.
        let recognize = |loaded: &Loaded| {
            let symbols = loaded.module.marker_symbols();
            let build = (self.language.recognize)(&loaded.symbols(), symbols.first()?.is_64_bit())?;
            let linked = |it: &Range<u64>| {
                it.start.wrapping_sub(loaded.bias)..it.end.wrapping_sub(loaded.bias)
            };
            Some((loaded.binary.clone(), build.evaluator.iter().map(linked).collect(), build))
        };
        let Some((binary, evaluator, build)) = binaries.iter().find_map(recognize) else { return };
        let installation = self.installations.entry(binary.id).or_insert_with(|| Installation {
            binary: Arc::downgrade(&binary),
            evaluator,
            calls: build.calls,
            known_since: Timestamp::now(),
            status: RuntimeStatus {
                name: build.name,
                path: binary.path.clone(),
                ..RuntimeStatus::default()
            },
        });
        let outcome = (build.interpreter.map_err(anyhow::Error::msg))
            .and_then(|interpreter| sampler.read_interpreter(image.pid, incarnation, interpreter));
        installation.status.problem = outcome
            .err()
            .map(|error| format!("it has only native frames: {error:#}"))
            .unwrap_or_default();
    }

    fn add_metadata(&mut self, metadata: &CodeMetadata, now: Timestamp) {
        if metadata.unwinder == self.language.unwinder
            && let Some(described) = (self.language.decode)(&metadata.bytes)
        {
            self.functions.add(metadata.fork_group, self.language.kind, described, now);
        }
    }

    fn refine(&mut self, _: &dyn System, stack: &mut Stack) {
        if self.installations.is_empty() {
            return;
        }
        let interpreted =
            stack.interpreted.filter(|interpreted| interpreted.unwinder == self.language.unwinder);
        let calls = interpreted
            .map(|interpreted| self.calls(interpreted, stack.image.pid))
            .unwrap_or_default();
        let mut installation = self.installation_in(stack.frames);
        let is_evaluator =
            |frame: &Frame| installation.as_ref().is_some_and(|it| it.evaluates_in(frame));
        let is_complete = match interpreted {
            Some(interpreted) if !calls.is_empty() => {
                let is_named =
                    |call: &Call| call.frames.iter().all(|it| matches!(it, Frame::Code(..)));
                let are_named = calls.iter().all(is_named);
                let mut stack_pointers = Cow::from(&interpreted.stack_pointers);
                let kind = installation.as_ref().map_or(Calls::Plain, |it| it.calls);
                if kind == Calls::WithHandlers {
                    handlers::fold(stack.frames, stack_pointers.to_mut(), is_evaluator);
                }
                interleave::interleave(stack, &stack_pointers, calls, kind, is_evaluator)
                    && are_named
            }
            _ if installation.is_some() && stack.frames.iter().any(is_evaluator) => false,
            _ => return,
        };
        if let Some(installation) = &mut installation {
            installation.explain(stack);
            let status = &mut installation.status;
            *if is_complete { &mut status.samples } else { &mut status.incomplete_samples } += 1;
            let is_forgotten = interpreted.is_none() && status.problem.is_empty();
            if is_forgotten && self.forgotten.len() < MAX_FORGOTTEN {
                self.forgotten.insert(stack.image.pid);
            }
        }
    }

    fn take_forgotten(&mut self) -> Vec<Pid> {
        self.forgotten.drain().collect()
    }

    fn sweep(&mut self, _: &dyn System, now: Timestamp) {
        self.installations.retain(|_, installation| installation.binary.strong_count() > 0);
        self.functions.sweep(now);
        self.sources.iter().for_each(|sources| sources.sweep(now));
    }

    fn status(&self) -> Vec<RuntimeStatus> {
        let mut all: Vec<_> = self.installations.values().map(|it| it.status.clone()).collect();
        all.sort_by_key(|it| {
            (std::cmp::Reverse(it.samples + it.incomplete_samples), it.path.clone())
        });
        all.truncate(MAX_LISTED);
        all
    }
}

impl Interpreted {
    pub(super) fn new(language: &'static Language, system: &dyn System) -> Self {
        let (installations, functions, forgotten) = Default::default();
        let sources = language.name_from_source.map(|it| Sources::new(it, system));
        Self { language, installations, functions, sources, forgotten }
    }

    fn installation_in(&mut self, frames: &[Frame]) -> Option<&mut Installation> {
        let mut previous = None;
        let id = frames.iter().find_map(|frame| {
            let Frame::Code(binary, _) = frame else { return None };
            let is_new = previous.replace(binary.id) != Some(binary.id);
            (is_new && self.installations.contains_key(&binary.id)).then_some(binary.id)
        })?;
        self.installations.get_mut(&id)
    }

    fn calls(&self, interpreted: &InterpreterStack, pid: Pid) -> Vec<Call> {
        let (mut calls, mut frames) = (Vec::new(), Vec::new());
        for &[id, value] in interpreted.words.as_chunks().0 {
            match id {
                END_OF_CALL | CUT_OFF => calls.push(Call {
                    frames: std::mem::take(&mut frames),
                    anchor: Some(value).filter(|&address| address != 0),
                    is_cut_off: id == CUT_OFF,
                }),
                WITHOUT_CALL => frames.clear(),
                _ => match self.functions.get(interpreted.fork_group, id) {
                    Some(function) => {
                        self.sources.iter().for_each(|it| function.look_for_name(it, pid));
                        frames.extend(function.frame(value));
                    }
                    None => frames.push(Frame::Marker(Marker::Unknown(self.language.kind))),
                },
            }
        }
        // Frames that no call of the evaluator ends are not linked to their callers, as while a
        // generator yields. Nothing then tells which native frame runs them.
        if frames.is_empty() { calls } else { Vec::new() }
    }
}
