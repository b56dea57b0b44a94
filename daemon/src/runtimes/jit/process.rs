//! What the sampling thread knows of one process with generated code.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use super::{
    Kind,
    follower::Follower,
    frame_table::{FrameTable, Period},
    listing::{FileState, Listing},
    memory::Share,
    reader::Reader,
    table::Answer,
    trampolines,
};
use crate::{
    clock::{Timestamp, nanoseconds},
    runtimes::Stack,
    sampler::{FileMapping, Pid, System},
    tally::{Frame, Marker},
};

/// Samples that are ahead of the file share JIT frames in slices of time: short ones if it is only
/// unread, and ones that grow with the process's age if its writer holds entries back.
const SHORTEST_SLICE: Duration = Duration::from_millis(16);
const LONGEST_SLICE: Duration = Duration::from_mins(10);
/// A runtime that is not known is given this long to write a file. Then its frames are all alike.
const FILE_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct Process {
    pub kind: Kind,
    pub dump: Option<FileMapping>,
    pub has_generated_code: bool,
    pub following: Following,
    /// A copy of the follower's, which is there also while that is locked.
    pub file_state: FileState,
    /// The times of its first and its last sample with generated code.
    pub sampled: Option<(Timestamp, Timestamp)>,
    pub phase: Phase,
    /// Whether its file has named one of Python's trampolines.
    has_trampolines: bool,
    pub truncated_samples: u64,
    pub whole_samples: u64,
    /// Those of the whole ones whose generated frames all have names by now.
    pub named_samples: Arc<AtomicU64>,
}

/// How far a process is from its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Running,
    /// Its exit has been reported, but other threads may go on.
    WithoutMainThread,
    Ended(Timestamp),
}

/// Whether its perf map or jitdump is being read.
pub(super) enum Following {
    Active(Arc<Follower>),
    /// What the `last` follower has read still serves late samples.
    Inactive {
        retry_at: Timestamp,
        last: Option<Arc<Follower>>,
    },
}

impl Following {
    /// The active follower, or the last one.
    pub(super) fn follower(&self) -> Option<&Arc<Follower>> {
        match self {
            Self::Active(follower) => Some(follower),
            Self::Inactive { last, .. } => last.as_ref(),
        }
    }
}

impl Default for Following {
    fn default() -> Self {
        Self::Inactive { retry_at: Timestamp::default(), last: None }
    }
}

/// How one sample's addresses become JIT frames.
#[derive(Clone, Copy)]
enum Plan {
    /// No names are to be expected.
    None,
    FromTable,
    Provisional(Period<'static>),
}

impl Process {
    pub(super) fn is_followed(&self) -> bool {
        matches!(self.following, Following::Active(_))
    }

    /// Gives the time at which it ended, which is `now` unless that was known before.
    pub(super) fn end(&mut self, reader: &Reader, now: Timestamp) -> Timestamp {
        self.stop_following(reader);
        if let Phase::Ended(earlier) = self.phase {
            return earlier;
        }
        self.phase = Phase::Ended(now);
        now
    }

    /// Passes the runtime's kind and its jitdump to the follower.
    pub(super) fn update_follower(&mut self, system: &dyn System, pid: Pid, reader: &Reader) {
        let Following::Active(follower) = &self.following else { return };
        let dump = self
            .dump
            .as_ref()
            .and_then(|dump| Some((dump_pid(dump)?, system.pin(&[pid], dump).ok()?)));
        let mut updates = follower.updates.lock();
        updates.kind = self.kind;
        updates.dump = dump.or(updates.dump.take());
        drop(updates);
        reader.request_poll(follower);
    }

    /// Has the files read once more, and then closed.
    pub(super) fn stop_following(&mut self, reader: &Reader) {
        if let Following::Active(follower) = &self.following {
            follower.updates.lock().is_over = true;
            reader.request_poll(follower);
            self.following = Following::Inactive {
                retry_at: Timestamp::default(),
                last: Some(follower.clone()),
            };
        }
    }

    pub(super) fn update_file_state(&mut self) {
        let follower = self.following.follower();
        if let Some(listing) = follower.and_then(|it| it.listing.try_read()) {
            self.file_state.clone_from(&listing.file_state);
        }
    }

    pub(super) fn refine(
        &mut self,
        system: &dyn System,
        stack: &mut Stack,
        reader: &Reader,
        memory: &Share,
    ) {
        let time = stack.time;
        let (first, last) = self.sampled.unwrap_or((time, time));
        self.sampled = Some((first.min(time), last.max(time)));
        for frame in stack.frames.iter_mut().filter(|frame| frame.is_jit_marker()) {
            *frame = Frame::Marker(Marker::Jit(self.kind.frame_kind()));
        }
        self.assign_frames(system, stack, reader, memory);
    }

    /// Takes a stack with generated code once it has the frames that its profile is going to show.
    pub(super) fn finish(&mut self, stack: &mut Stack) {
        let frame_table =
            self.following.follower().and_then(|it| it.frame_tables.lock().last().cloned());
        if self.has_trampolines
            && let Some(frame_table) = &frame_table
        {
            trampolines::remove(stack.frames, frame_table);
        }
        if !stack.is_whole {
            self.truncated_samples += 1;
            return;
        }
        self.whole_samples += 1;
        let lacks_frame = stack.frames.iter().any(Frame::is_jit_marker);
        if let Some(frame_table) = frame_table.filter(|_| !lacks_frame) {
            frame_table.count_once_named(stack.frames);
        }
    }

    pub(super) fn assign_frames(
        &mut self,
        system: &dyn System,
        stack: &mut Stack,
        reader: &Reader,
        memory: &Share,
    ) {
        self.update_file_state();
        let Some(follower) = self.following.follower() else { return };
        let (listing, time) = (follower.listing.try_read(), stack.time);
        let plan = self.plan(system, follower, listing.as_deref(), time);
        if matches!(plan, Plan::None) {
            return;
        }
        let frame_table = current_frame_table(follower, self.kind, memory, &self.named_samples);
        let mut has_all = true;
        for (frame, address) in stack.frames.iter_mut().zip(stack.addresses) {
            let listed = || match listing.as_ref()?.table.find(address.0, &(time..=time)) {
                Answer::Code(code) => Some(Period::In(code)),
                Answer::Nothing | Answer::Forgotten => None,
            };
            let period = match (&*frame, plan) {
                // No unread line can rename a trampoline, whose address is not used again.
                (Frame::Marker(Marker::Jit(_)), _)
                    if !self.kind.is_known()
                        && let Some(Period::In(code)) = listed()
                        && trampolines::is_name_of_one(&code.name) =>
                {
                    self.has_trampolines = true;
                    Some(Period::In(code))
                }
                (Frame::Marker(Marker::Jit(_)), Plan::Provisional(period)) => Some(period),
                (Frame::Marker(Marker::Jit(_)), _) => {
                    listed().or(listing.as_ref().map(|it| Period::Unlisted(it.generation)))
                }
                // V8's builtins are part of its binary, where stripping takes their names.
                (Frame::Code(binary, link), _) if self.kind.has_live_map() => {
                    listed().filter(|_| binary.lacks_symbol_at(*link))
                }
                _ => None,
            };
            match period.map(|period| frame_table.frame(address.0, time, period)) {
                Some(Some(jit_frame)) => *frame = jit_frame,
                Some(None) => has_all = false,
                None => {}
            }
        }
        let is_unread = matches!(plan, Plan::Provisional(Period::From(_)))
            && self.file_state != (FileState::Read { lags: true });
        if is_unread {
            reader.request_poll(follower);
        }
        if !has_all {
            reader
                .problems
                .report("some generated code has no names: its frames take too much memory");
        }
    }

    fn plan(
        &self,
        system: &dyn System,
        follower: &Follower,
        listing: Option<&Listing>,
        time: Timestamp,
    ) -> Plan {
        let slice = |length: Duration| {
            let length = nanoseconds(length.clamp(SHORTEST_SLICE, LONGEST_SLICE));
            Plan::Provisional(Period::From(Timestamp(time.0 >> length.ilog2() << length.ilog2())))
        };
        let Some(listing) = listing else { return slice(SHORTEST_SLICE) };
        let first_sample = self.sampled.map_or(time, |(first, _)| first);
        // A known runtime opens its file before it runs any code.
        let timeout = if self.kind.is_known() { Duration::ZERO } else { FILE_TIMEOUT };
        let has_timed_out = listing.checked > first_sample + timeout;
        match listing.file_state {
            FileState::Absent | FileState::Refused(_) if has_timed_out && time > first_sample => {
                Plan::None
            }
            FileState::Absent | FileState::Refused(_) => {
                Plan::Provisional(Period::Unlisted(listing.generation))
            }
            FileState::Read { lags: true } => slice(time.since(follower.since) / 16),
            FileState::Read { .. } if listing.is_complete_at(system, time) => Plan::FromTable,
            FileState::Read { .. } | FileState::Unchecked => slice(SHORTEST_SLICE),
        }
    }
}

/// The one before it is kept for the names that are on their way.
fn current_frame_table(
    follower: &Follower,
    kind: Kind,
    memory: &Share,
    named_samples: &Arc<AtomicU64>,
) -> FrameTable {
    let mut frame_tables = follower.frame_tables.lock();
    if let Some(frame_table) = frame_tables.last().filter(|frame_table| !frame_table.is_full()) {
        return frame_table.clone();
    }
    let new = FrameTable::new(kind.frame_kind(), memory.another(), named_samples.clone());
    *frame_tables = frame_tables.pop().into_iter().chain([new.clone()]).collect();
    new
}

/// The pid in the name of a jitdump file.
pub(super) fn dump_pid(file: &FileMapping) -> Option<Pid> {
    file.name.path.file_name()?.to_str()?.strip_prefix("jit-")?.strip_suffix(".dump")?.parse().ok()
}
