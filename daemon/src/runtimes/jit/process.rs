//! What the sampling thread knows of one process with generated code.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use super::{
    Kind,
    follower::Follower,
    hotspot::{Flags, FlagsSlot, Probe},
    listing::{Finding, Listing},
    memory::Share,
    reader::Reader,
    sites::{Period, Sheet},
    table::Answer,
    trampolines,
};
use crate::{
    clock::{Timestamp, nanoseconds},
    locks::lock,
    runtimes::{FramePointers, Stack},
    sampler::{FileMapping, Origin, Pid, System},
    tally::{Frame, Marker},
};

/// Samples that are ahead of the file share sites in slices of time: short ones if it is only
/// unread, and ones that grow with the process's age if its writer holds entries back.
const SHORTEST_SLICE: Duration = Duration::from_millis(16);
const LONGEST_SLICE: Duration = Duration::from_mins(10);
/// A runtime that is not known is given this long to write a file. Then its frames are all alike.
const PATIENCE: Duration = Duration::from_mins(1);

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(super) struct Process {
    pub kind: Kind,
    /// The binary that gave its kind away.
    pub engine: Option<FileMapping>,
    pub dump: Option<FileMapping>,
    pub has_generated_code: bool,
    pub follower: Option<Arc<Follower>>,
    /// Whether the follower still looks for news.
    pub is_followed: bool,
    /// No attempt to follow it is made before this.
    pub next_try: Timestamp,
    /// A copy of the follower's, which is there also while that is locked.
    pub finding: Finding,
    flags: Option<FlagsSlot>,
    /// The times of its first and its last sample with generated code.
    pub sampled: Option<(Timestamp, Timestamp)>,
    pub has_lost_main_thread: bool,
    pub ended: Option<Timestamp>,
    /// Whether its file has named one of Python's trampolines.
    has_trampolines: bool,
    pub truncated_samples: u64,
    pub whole_samples: u64,
    /// Those of the whole ones whose generated frames all have names by now.
    pub named_samples: Arc<AtomicU64>,
}

/// How the frames of one sample get their sites.
#[derive(Clone, Copy)]
enum Plan {
    /// No names are to be expected.
    None,
    FromTable,
    Provisional(Period<'static>),
}

impl Process {
    /// `None` while a JVM's are not known, and for other processes.
    pub(super) fn flags(&self) -> Option<Result<Flags, ()>> {
        Some(self.flags.as_ref()?.get()?.ok_or(()))
    }

    pub(super) fn frame_pointers(&self) -> FramePointers {
        match self.flags() {
            None => self.kind.frame_pointers(),
            Some(Ok(flags)) if flags.preserves_frame_pointer => FramePointers::Kept,
            Some(_) => FramePointers::Omitted,
        }
    }

    /// Tells the follower what it does not know yet.
    pub(super) fn brief(&mut self, system: &dyn System, pid: Pid, reader: &Reader) {
        let Some(follower) = self.follower.as_ref().filter(|_| self.is_followed) else { return };
        let dump = self
            .dump
            .as_ref()
            .and_then(|dump| Some((dump_pid(dump)?, system.pin(&[pid], dump).ok()?)));
        let mut probe = None;
        if self.kind == Kind::Jvm && self.has_generated_code && self.flags.is_none() {
            let slot = self.flags.insert(FlagsSlot::default()).clone();
            probe = self.engine.as_ref().and_then(|engine| {
                let Origin::Offset(offset) = engine.origin else { return None };
                Some(Probe {
                    library: system.pin(&[pid], engine).ok()?,
                    code_origin: engine.range.start.0.wrapping_sub(offset.0),
                    memory: system.memory_opener()(pid)?,
                    slot: slot.clone(),
                })
            });
            if probe.is_none() {
                slot.get_or_init(|| None);
            }
        }
        let mut mail = lock(&follower.mail);
        mail.kind = self.kind;
        mail.dump = dump.or(mail.dump.take());
        mail.probe = probe.or(mail.probe.take());
        drop(mail);
        reader.ask(follower);
    }

    /// Has the files read once more, and then closed.
    pub(super) fn stop_following(&mut self, reader: &Reader) {
        if let Some(follower) = self.follower.as_ref().filter(|_| self.is_followed) {
            lock(&follower.mail).is_over = true;
            reader.ask(follower);
        }
        self.is_followed = false;
    }

    /// A probe that the follower had not yet run ends with it.
    pub(super) fn forget_follower(&mut self) {
        self.follower = None;
        self.flags.take_if(|slot| slot.get().is_none());
    }

    pub(super) fn update_finding(&mut self) {
        if let Some(listing) = self.follower.as_ref().and_then(|it| it.listing.try_read().ok()) {
            self.finding.clone_from(&listing.finding);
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
        // A JVM maps its code before it has settled all its flags.
        if self.sampled.is_none()
            && self.frame_pointers() == FramePointers::Omitted
            && self.is_followed
        {
            self.flags = None;
            self.brief(system, stack.image.pid, reader);
        }
        self.sampled = Some((first.min(time), last.max(time)));
        self.give_sites(system, stack, reader, memory);
    }

    /// Takes a stack with generated code once it has the frames that its profile is going to show.
    pub(super) fn finish(&mut self, stack: &mut Stack) {
        let sheet = self.follower.as_ref().and_then(|it| lock(&it.sheets).last().cloned());
        if self.has_trampolines
            && let Some(sheet) = &sheet
        {
            trampolines::remove(stack.frames, sheet);
        }
        if !stack.is_whole {
            self.truncated_samples += 1;
            return;
        }
        self.whole_samples += 1;
        let lacks_site = stack.frames.iter().any(|it| matches!(it, Frame::Marker(Marker::Jit)));
        if let Some(sheet) = sheet.filter(|_| !lacks_site) {
            sheet.count_once_named(stack.frames);
        }
    }

    pub(super) fn give_sites(
        &mut self,
        system: &dyn System,
        stack: &mut Stack,
        reader: &Reader,
        memory: &Share,
    ) {
        self.update_finding();
        let Some(follower) = &self.follower else { return };
        let (listing, time) = (follower.listing.try_read().ok(), stack.time);
        let plan = self.plan(system, follower, listing.as_deref(), time);
        if matches!(plan, Plan::None) {
            return;
        }
        let sheet = current_sheet(follower, memory, &self.named_samples);
        let mut has_all = true;
        for (frame, address) in stack.frames.iter_mut().zip(stack.addresses) {
            let listed = || match listing.as_ref()?.table.find(address.0, &(time..=time)) {
                Answer::Code(code) => Some(Period::In(code)),
                Answer::Nothing | Answer::Forgotten => None,
            };
            let period = match (&*frame, plan) {
                // No unread line can rename a trampoline, whose address is not used again.
                (Frame::Marker(Marker::Jit), _)
                    if self.kind == Kind::Other
                        && let Some(Period::In(code)) = listed()
                        && trampolines::is_name_of_one(&code.name) =>
                {
                    self.has_trampolines = true;
                    Some(Period::In(code))
                }
                (Frame::Marker(Marker::Jit), Plan::Provisional(period)) => Some(period),
                (Frame::Marker(Marker::Jit), _) => {
                    listed().or(listing.as_ref().map(|it| Period::Unlisted(it.edition)))
                }
                // V8's builtins are part of its binary, where stripping takes their names.
                (Frame::Code(binary, link), _) if self.kind == Kind::Node => {
                    listed().filter(|_| binary.lacks_name_at(*link))
                }
                _ => None,
            };
            match period.map(|period| sheet.frame(address.0, time, period)) {
                Some(Some(site)) => *frame = site,
                Some(None) => has_all = false,
                None => {}
            }
        }
        let is_unread = matches!(plan, Plan::Provisional(Period::From(_)))
            && self.finding != (Finding::Read { lags: true });
        if is_unread {
            reader.ask(follower);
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
        let is_hopeless = match self.kind {
            // It opens its file before it runs any code.
            Kind::Node => listing.checked > first_sample,
            Kind::Jvm => false,
            Kind::Other => listing.checked > first_sample + PATIENCE,
        };
        match listing.finding {
            Finding::Absent | Finding::Refused(_) if is_hopeless && time > first_sample => {
                Plan::None
            }
            Finding::Absent | Finding::Refused(_) => {
                Plan::Provisional(Period::Unlisted(listing.edition))
            }
            Finding::Read { lags: true } => slice(time.since(follower.since) / 16),
            Finding::Read { .. } if listing.is_complete_at(system, time) => Plan::FromTable,
            Finding::Read { .. } | Finding::NotLookedFor => slice(SHORTEST_SLICE),
        }
    }
}

/// The one before it is kept for the names that are on their way.
fn current_sheet(follower: &Follower, memory: &Share, named_samples: &Arc<AtomicU64>) -> Sheet {
    let mut sheets = lock(&follower.sheets);
    if let Some(sheet) = sheets.last().filter(|sheet| !sheet.is_full()) {
        return sheet.clone();
    }
    let new = Sheet::new(memory.another(), named_samples.clone());
    *sheets = sheets.pop().into_iter().chain([new.clone()]).collect();
    new
}

/// The pid in the name of a jitdump file.
pub(super) fn dump_pid(file: &FileMapping) -> Option<Pid> {
    file.name.path.file_name()?.to_str()?.strip_prefix("jit-")?.strip_suffix(".dump")?.parse().ok()
}
