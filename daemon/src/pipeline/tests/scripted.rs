//! A sampler that reports what a test tells it to, and a clock that only the test moves.

use std::{
    fs::{self, File},
    io::{self, PipeReader},
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use profd_symbols::ModuleInfo;
use profd_unwind::LinkAddress;

use crate::{
    clock::{Clock, Timestamp},
    sampler::{
        Code, CodeMapping, Drained, Event, EventKind, FileMapping, FileVersion, Incarnation, Life,
        Pid, PinError, PinnedFile, Preparation, Progress, Sampler, SamplerStatus, Scheduler,
        Snapshot, System, Usage, Woken,
    },
};

/// The one mapped file that can be opened.
pub(super) const REAL_BINARY: &str = "/bin/sh";
pub(super) const PROCESS_NAME: &str = "app";

#[derive(Default)]
pub(super) struct Script {
    pub now: Timestamp,
    /// The wall clock, as the time since the epoch at which the monotonic one was 0.
    pub boot_time: Duration,
    /// What the next drain gives.
    pub events: Vec<Event>,
    /// The processes that can be read.
    pub snapshots: HashMap<Pid, Vec<CodeMapping>>,
    /// What each census finds.
    pub waits: Vec<Progress>,
    pub lost_switches: u64,
    /// Opening [`REAL_BINARY`] blocks until this pipe's other end is closed.
    pub gate: Option<PipeReader>,
    /// Each rate that was set.
    pub frequencies: Vec<u32>,
    /// The number of mappings that were last uploaded for each process.
    pub uploaded: HashMap<Pid, usize>,
    /// `None` unless the scheduler is attached.
    pub switch_rate: Option<u32>,
}

/// The machine as the pipeline sees it. Clones share one script.
#[derive(Clone, Default)]
pub(super) struct Scripted(Arc<Mutex<Script>>);

impl Scripted {
    pub(super) fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock()
    }
}

impl Clock for Scripted {
    fn now(&self) -> Timestamp {
        self.script().now
    }

    fn wall(&self, time: Timestamp) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.script().boot_time + Duration::from_nanos(time.0)
    }

    fn thread_cpu_time(&self) -> Duration {
        Duration::ZERO
    }
}

impl Sampler for Scripted {
    fn set_frequency(&mut self, hertz: u32) -> Result<()> {
        self.script().frequencies.push(hertz);
        Ok(())
    }

    fn scheduler(&mut self) -> Result<&mut dyn Scheduler> {
        Ok(self)
    }

    fn lost_switches(&self) -> u64 {
        self.script().lost_switches
    }

    fn follow_cpus(&mut self) -> Result<Vec<u32>> {
        Ok(Vec::new())
    }

    fn cpus(&self) -> u32 {
        1
    }

    fn time_in_kernel(&self) -> Duration {
        Duration::ZERO
    }

    fn wait(&mut self, deadline: Timestamp, _: BorrowedFd) -> Woken {
        let mut script = self.script();
        script.now = deadline.max(script.now + Duration::from_millis(1));
        Woken::BySampler
    }

    fn drain(&mut self, events: &mut Vec<Event>) -> Drained {
        events.append(&mut self.script().events);
        Drained::All
    }

    fn system(&mut self) -> &mut dyn System {
        self
    }

    fn load_rules(&mut self, _: &ModuleInfo, _: LinkAddress) {}

    fn load_mappings(
        &mut self,
        pid: Pid,
        _: Incarnation,
        code: &[Code],
        _: Option<&profd_runtimes::Unwinder>,
        _: profd_runtimes::context::ContextSource,
    ) {
        self.script().uploaded.insert(pid, code.len());
    }

    fn unload_mappings(&mut self, pid: Pid) {
        self.script().uploaded.remove(&pid);
    }

    fn status(&self) -> SamplerStatus {
        SamplerStatus::default()
    }
}

impl Scheduler for Scripted {
    fn preparation(&self) -> Preparation {
        Arc::new(|| Ok(()))
    }

    fn attach(&mut self, rate: u32) -> Result<()> {
        self.set_rate(rate)
    }

    fn set_rate(&mut self, rate: u32) -> Result<()> {
        self.script().switch_rate = Some(rate);
        Ok(())
    }

    fn take_census(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let script = self.script();
        let report = |&it: &Progress| Event { time: script.now, kind: EventKind::Wait(it.into()) };
        events.extend(script.waits.iter().map(report));
        Ok(())
    }

    fn detach(&mut self) -> Result<()> {
        self.script().switch_rate = None;
        Ok(())
    }
}

impl System for Scripted {
    fn pids(&self) -> Vec<Pid> {
        self.script().snapshots.keys().copied().collect()
    }

    fn snapshot(&self, pid: Pid) -> Option<Snapshot> {
        let mappings = self.script().snapshots.get(&pid)?.clone();
        Some(Snapshot { parent: 0, name: PROCESS_NAME.into(), mappings, executable: Some(0) })
    }

    fn life(&self, _: Pid) -> Life {
        Life::Running
    }

    fn parent(&self, _: Pid) -> Option<Pid> {
        None
    }

    fn cgroup(&mut self, _: Pid, _: u64) -> Option<Arc<str>> {
        None
    }

    fn pin(&self, _: &[Pid], file: &FileMapping) -> Result<PinnedFile, PinError> {
        let script = self.script();
        let gate = script.gate.as_ref().filter(|_| file.name.path == Path::new(REAL_BINARY));
        let descriptor = gate.ok_or(PinError::Gone)?.try_clone()?.into();
        let metadata = fs::metadata(REAL_BINARY)?;
        let modified = (metadata.mtime(), metadata.mtime_nsec().try_into().unwrap());
        let version = FileVersion { size: metadata.size(), modified, ..FileVersion::default() };
        let reopen = |pinned: &PinnedFile| {
            io::copy(&mut File::from(pinned.descriptor.try_clone()?), &mut io::sink())?;
            File::open(REAL_BINARY)
        };
        Ok(PinnedFile { version, descriptor, unconfirmed: None, reopen })
    }

    fn pin_again(&self, _: &PinnedFile, file: &FileMapping) -> Result<PinnedFile, PinError> {
        self.pin(&[], file)
    }

    fn root(&self, _: Pid) -> Option<OwnedFd> {
        None
    }

    fn trim_memory(&self) {}

    fn usage(&self) -> Usage {
        Usage::default()
    }
}
