//! Each network or FUSE file system has threads of its own, so that one which stalls holds up no other.

use std::{
    io,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{
    file::OpenFile,
    jobs::{Queues, Runner, Stage},
    pools::spawn,
};
use crate::{clock::Timestamp, sampler::RemoteMount};

const MAX_FILE_SYSTEMS: usize = 64;
/// A file system is stalled once a probe has had no answer for this long.
const STALL: Duration = Duration::from_millis(1500);
/// Longer than from one look for better debug information to the next.
const KEEP_IDLE: Duration = Duration::from_mins(2);

/// By device.
#[derive(Default)]
pub(super) struct Remotes(HashMap<String, Remote>);

struct Remote {
    /// How the problem of a stall begins.
    subject: String,
    queues: Arc<Queues>,
    /// Those of its jobs that have not ended.
    files: Vec<Weak<OpenFile>>,
    probe: Option<Probe>,
    is_stalled: Arc<AtomicBool>,
    last_busy: Timestamp,
}

/// A job may just be slow, so while there are any, a request that is always quick is timed.
struct Probe {
    sent: Timestamp,
    is_answered: Arc<Mutex<bool>>,
}

impl Remotes {
    /// Whether there was room for it.
    pub(super) fn add(
        &mut self,
        runner: &Arc<Runner>,
        mount: &RemoteMount,
        file: Arc<OpenFile>,
        stage: Stage,
    ) -> bool {
        if !self.0.contains_key(&mount.device) {
            if self.0.len() >= MAX_FILE_SYSTEMS {
                self.0.retain(|_, remote| remote.is_busy());
            }
            let has_room = self.0.len() < MAX_FILE_SYSTEMS;
            let new = has_room.then(|| Remote::start(runner).ok()).flatten();
            self.0.extend(new.map(|new| (mount.device.clone(), new)));
        }
        let Some(remote) = self.0.get_mut(&mount.device) else { return false };
        if !remote.is_busy() {
            // Its device number may have gone to another file system.
            remote.subject = format!("the mount {} does not answer", mount.name);
        }
        file.binary.follow_stalls(&remote.is_stalled);
        remote.files.push(Arc::downgrade(&file));
        remote.queues.add(file, stage)
    }

    pub(super) fn sweep(&mut self, runner: &Arc<Runner>, now: Timestamp) {
        self.0.retain(|_, remote| {
            remote.watch(runner, now);
            now < remote.last_busy + KEEP_IDLE
        });
    }
}

impl Remote {
    fn start(runner: &Arc<Runner>) -> io::Result<Self> {
        Ok(Self {
            subject: String::new(),
            queues: Queues::start(runner, 1)?,
            files: Vec::new(),
            probe: None,
            is_stalled: Arc::default(),
            last_busy: Timestamp::now(),
        })
    }

    fn is_busy(&self) -> bool {
        self.files.iter().any(|file| file.strong_count() > 0)
    }

    fn watch(&mut self, runner: &Arc<Runner>, now: Timestamp) {
        if !self.files.is_empty() {
            self.last_busy = now;
        }
        self.files.retain(|file| file.strong_count() > 0);
        if let Some(Probe { sent, is_answered }) = &self.probe
            // The lock keeps the report from coming after its withdrawal.
            && let is_answered = is_answered.lock()
            && !*is_answered
        {
            if now > *sent + STALL {
                let effect = "stacks end at its programs' code, which has no names until it does";
                runner.problems.report(format!("{}: {effect}", self.subject));
                if !self.is_stalled.swap(true, SeqCst) {
                    (runner.on_progress)();
                }
            }
            return;
        }
        let file = self.files.iter().find_map(Weak::upgrade);
        self.probe = file.and_then(|file| self.send_probe(runner.clone(), file, now).ok());
    }

    fn send_probe(
        &self,
        runner: Arc<Runner>,
        file: Arc<OpenFile>,
        sent: Timestamp,
    ) -> io::Result<Probe> {
        let probe = Probe { sent, is_answered: Arc::default() };
        let (is_answered, is_stalled) = (probe.is_answered.clone(), self.is_stalled.clone());
        let subject = self.subject.clone();
        spawn("probe", move || {
            file.probe(&runner.cache);
            drop(file);
            *is_answered.lock() = true;
            if is_stalled.swap(false, SeqCst) {
                runner.problems.withdraw(&subject);
            }
        })?;
        Ok(probe)
    }
}
