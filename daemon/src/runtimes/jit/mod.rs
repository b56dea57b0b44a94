//! Symbolizes generated code from the perf maps and jitdump files that JIT compilers write.
//!
//! The sampling thread gives each frame a number (`frame_table`), and never reads a file. A reading
//! thread (`reader`) follows each process's file (`search`), and symbolizes those frames.

mod follower;
mod frame_table;
mod jitdump;
mod listing;
mod memory;
mod perf_map;
mod process;
mod reader;
mod record;
mod search;
mod source;
mod status;
mod table;
mod trampolines;
mod unnamed;

use std::{os::unix::ffi::OsStrExt, sync::Arc, time::Duration};

use foldhash::HashMap;
use profd_profile::FrameKind;
use profd_runtimes::{GeneratedCode, PerfMap};

use self::{
    follower::Follower,
    listing::FileState,
    memory::Share,
    process::{Following, Phase, Process},
    reader::Reader,
};
use super::{FramePointers, Interest, Runtime, RuntimeStatus, Stack};
use crate::{
    binaries::LateSymbols,
    clock::Timestamp,
    labels::Image,
    problems::Problems,
    sampler::{CodeMapping, FileMapping, Life, Pid, System},
};

/// Each holds up to three descriptors.
const MAX_FOLLOWED: usize = 256;
const MAX_PROCESSES: usize = 4096;
/// Samples wait up to 10 s for rules, and the history takes new names as often.
const LINGER: Duration = Duration::from_secs(25);
/// For this long after a sample, a process's file is polled with every sweep.
const BUSY: Duration = Duration::from_secs(2);
/// How often a process without samples is checked on.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(10);

/// The managed runtime that a process has, by the names of its files.
#[derive(Clone, Copy, Default)]
pub(crate) struct Kind(Option<&'static profd_runtimes::Runtime>);

impl Kind {
    fn of(file: &FileMapping) -> Option<Self> {
        let name = file.name.path.file_name()?.as_bytes();
        profd_runtimes::ALL.iter().find(|it| (it.is_usual_file)(name)).map(|it| Self(Some(it)))
    }

    fn is_known(self) -> bool {
        self.0.is_some()
    }

    fn perf_map(self) -> Option<PerfMap> {
        self.0.map(|runtime| runtime.perf_map)
    }

    fn has_live_map(self) -> bool {
        self.perf_map() == Some(PerfMap::Live)
    }

    fn frame_kind(self) -> FrameKind {
        self.0.map_or(FrameKind::Jit, |runtime| runtime.kind)
    }

    fn frame_pointers(self) -> FramePointers {
        match self.0.map(|runtime| runtime.generated_code) {
            Some(GeneratedCode::KeepsFramePointers) => FramePointers::Kept,
            Some(GeneratedCode::Opaque) => FramePointers::Omitted,
            // Its ABI demands them, and its sampler follows nothing else.
            _ if cfg!(target_os = "macos") => FramePointers::Kept,
            _ => FramePointers::Unknown,
        }
    }
}

pub(super) struct Jit {
    processes: HashMap<Arc<Image>, Process>,
    /// Those that are not known to have ended.
    running: HashMap<Pid, Arc<Image>>,
    followed: Vec<Arc<Image>>,
    reader: Arc<Reader>,
    table_memory: Share,
    /// Apart from the tables', so that no file can take the frames of other processes away.
    frame_memory: Share,
    problems: Problems,
    next_idle_poll: Timestamp,
}

impl Jit {
    pub(super) fn new(problems: &Problems) -> Self {
        let reader = Reader::new(problems.clone());
        Self {
            processes: HashMap::default(),
            running: HashMap::default(),
            followed: Vec::new(),
            reader,
            table_memory: Share::default(),
            frame_memory: Share::default(),
            problems: problems.clone(),
            next_idle_poll: Timestamp::default(),
        }
    }

    pub(super) fn late_symbols(&self) -> Arc<dyn LateSymbols> {
        self.reader.clone()
    }

    fn entry(&mut self, image: &Arc<Image>) -> Option<&mut Process> {
        if !self.processes.contains_key(image) {
            if self.processes.len() >= MAX_PROCESSES {
                self.processes.retain(|_, process| !matches!(process.phase, Phase::Ended(_)));
            }
            if self.processes.len() >= MAX_PROCESSES {
                self.problems.report("too many processes have generated code; some have no names");
                return None;
            }
            self.running.entry(image.pid).or_insert_with(|| image.clone());
        }
        Some(self.processes.entry(image.clone()).or_default())
    }

    /// Opens a process's `/tmp` while it lives, and starts to read its perf map.
    fn follow(&mut self, system: &dyn System, image: &Arc<Image>, now: Timestamp) -> Option<()> {
        let process = self.processes.get_mut(image)?;
        match (&mut process.following, process.phase) {
            (Following::Active(_), _) | (_, Phase::Ended(_)) => return None,
            (Following::Inactive { retry_at, .. }, _) if now < *retry_at => return None,
            (Following::Inactive { retry_at, .. }, _) => *retry_at = now + IDLE_POLL_INTERVAL,
        }
        let Some(process_tmp) = system.process_tmp(image.pid) else {
            let is_refused = process.kind.is_known() && system.life(image.pid) != Life::Ended;
            if is_refused && process.sampled.is_some() && cfg!(target_os = "linux") {
                self.problems.report(
                    "generated code has no names: reaching a process's /tmp needs CAP_SYS_PTRACE",
                );
            }
            return None;
        };
        self.make_room(now)?;
        let process = self.processes.get_mut(image)?;
        let follower =
            Follower::new(image.pid, process_tmp, process.kind, self.table_memory.another());
        let follower = Arc::new(follower);
        self.reader.add(&follower);
        self.followed.push(image.clone());
        process.following = Following::Active(follower);
        process.update_follower(system, image.pid, &self.reader);
        Some(())
    }

    fn make_room(&mut self, now: Timestamp) -> Option<()> {
        #[allow(clippy::mutable_key_type, reason = "an image is hashed by its address")]
        let processes = &mut self.processes;
        self.followed.retain(|image| processes.get(image).is_some_and(Process::is_followed));
        if self.followed.len() < MAX_FOLLOWED {
            return Some(());
        }
        let last_use = |image: &Arc<Image>| {
            let process = &processes[image];
            let sampled = process.sampled.map_or_else(Timestamp::default, |(_, last)| last);
            (process.phase == Phase::Running).then_some(sampled)
        };
        let idlest = self.followed.iter().min_by_key(|image| last_use(image));
        let Some(image) = idlest.filter(|image| last_use(image) < Some(now - IDLE_POLL_INTERVAL))
        else {
            self.problems.report(format!(
                "more than {MAX_FOLLOWED} processes are running generated code; some have no names"
            ));
            return None;
        };
        let process = processes.get_mut(image)?;
        process.stop_following(&self.reader);
        if process.phase == Phase::Running {
            process.following = Following::default();
        }
        Some(())
    }

    fn end(&mut self, pid: Pid, now: Timestamp) {
        if let Some(process) = self.running.remove(&pid).and_then(|it| self.processes.get_mut(&it))
        {
            process.end(&self.reader, now);
        }
    }
}

impl Runtime for Jit {
    fn mapped(
        &mut self,
        system: &dyn System,
        image: &Arc<Image>,
        mapping: &CodeMapping,
        time: Timestamp,
    ) -> Interest {
        if self.running.get(&image.pid).is_some_and(|known| known != image) {
            self.end(image.pid, time);
        }
        let file = mapping.file.as_ref();
        let (kind, dump) = (file.and_then(Kind::of), file.and_then(process::dump_pid));
        if (file.is_none() || kind.is_some() || dump.is_some())
            && let Some(process) = self.entry(image)
            && !(file.is_none() && process.has_generated_code)
        {
            match kind {
                Some(kind) => process.kind = kind,
                None if dump.is_some() => process.dump = file.cloned(),
                None => process.has_generated_code = true,
            }
            if process.is_followed() {
                if let Some(process) = self.processes.get_mut(image) {
                    process.update_follower(system, image.pid, &self.reader);
                }
            } else if process.has_generated_code || process.dump.is_some() {
                self.follow(system, image, time);
            }
        }
        Interest::OnceSampled
    }

    fn frame_pointers(&self, image: &Arc<Image>) -> Option<FramePointers> {
        Some(
            self.processes
                .get(image)
                .map_or(Kind::default(), |process| process.kind)
                .frame_pointers(),
        )
    }

    fn refine(&mut self, system: &dyn System, stack: &mut Stack) {
        if !stack.has_generated_code {
            let process = self.processes.get_mut(stack.image);
            if let Some(process) = process.filter(|it| it.kind.has_live_map()) {
                process.assign_frames(system, stack, &self.reader, &self.frame_memory);
            }
            return;
        }
        // A forked process has its parent's code, and is first heard of here.
        self.entry(stack.image);
        self.follow(system, stack.image, stack.time);
        if let Some(process) = self.processes.get_mut(stack.image) {
            process.refine(system, stack, &self.reader, &self.frame_memory);
            status::explain(stack.image, process);
        }
    }

    fn finish(&mut self, stack: &mut Stack) {
        if let Some(process) = self.processes.get_mut(stack.image) {
            process.finish(stack);
        }
    }

    fn exited(&mut self, pid: Pid) {
        if let Some(process) = self.running.get(&pid).and_then(|it| self.processes.get_mut(it)) {
            process.phase = Phase::WithoutMainThread;
            process
                .following
                .follower()
                .into_iter()
                .for_each(|follower| self.reader.request_poll(follower));
        }
    }

    fn sweep(&mut self, system: &dyn System, now: Timestamp) {
        let polls_idle = now >= self.next_idle_poll;
        if polls_idle {
            self.next_idle_poll = now + IDLE_POLL_INTERVAL;
        }
        let mut ended = Vec::new();
        self.processes.retain(|image, process| {
            process.update_file_state();
            status::explain(image, process);
            let is_current = self.running.get(&image.pid) == Some(image);
            if !is_current {
                let ended = process.end(&self.reader, now);
                let has_use = process.sampled.is_some()
                    || process.kind.is_known()
                    || process.file_state != FileState::Absent;
                return has_use && now < ended + LINGER;
            }
            if (polls_idle || process.phase == Phase::WithoutMainThread)
                && system.life(image.pid) == Life::Ended
            {
                ended.push(image.pid);
            }
            let is_busy = process.sampled.is_some_and(|(_, last)| now < last + BUSY);
            if let Some(follower) = process.following.follower().filter(|_| polls_idle || is_busy) {
                // It may have become another user, or mounted another `/tmp`.
                let is_refused = matches!(process.file_state, FileState::Refused(_));
                if is_refused || polls_idle && process.file_state == FileState::Absent {
                    let process_tmp = system.process_tmp(image.pid);
                    follower.updates.lock().process_tmp = process_tmp;
                }
                self.reader.request_poll(follower);
            }
            true
        });
        for pid in ended {
            self.end(pid, now);
        }
        self.reader.ensure_thread(now);
    }

    fn status(&self) -> Vec<RuntimeStatus> {
        status::summarize(self.processes.iter().map(|(image, process)| (&**image, process)))
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        self.reader.stop();
    }
}
