//! The threads that serve requests. There is one, and another whenever all are stuck.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use foldhash::HashMap;

use super::{InferenceRequest, ResponseSlot, cache::Cache};
use crate::{
    clock::{Timestamp, thread_cpu_time},
    locks::lock,
    sampler::{Incarnation, MemoryOpener, Pid},
};

const MAX_THREADS: usize = 8;
/// The least recently used one makes room.
const MAX_PROCESSES: usize = 256;
/// What one process's queued requests may take, and those of all.
const MAX_BYTES_OF_ONE: usize = 4 << 20;
const MAX_BYTES: usize = 32 << 20;
/// A response that takes this long waits for a page that does not come.
const STUCK: Duration = Duration::from_millis(300);
/// A token bucket: work puts a process in debt for this many times its CPU time...
const DEBT_FACTOR: u32 = 4;
/// ...and its requests are refused while it owes more than this.
const MAX_DEBT: Duration = Duration::from_secs(2);
/// A process that has not made a request for this long is forgotten.
const IDLE: Duration = Duration::from_mins(1);

#[derive(Default)]
struct Process {
    requests: VecDeque<(InferenceRequest, ResponseSlot)>,
    bytes: usize,
    cache: Cache,
    /// Only one thread works for it at a time, and holds its cache meanwhile.
    busy_since: Option<Timestamp>,
    /// When it last had a turn, and when it last made a request.
    served: Timestamp,
    requested: Timestamp,
    debt_until: Timestamp,
}

impl Process {
    fn is_stuck(&self, now: Timestamp) -> bool {
        self.busy_since.is_some_and(|since| since + STUCK < now)
    }

    fn is_idle(&self) -> bool {
        self.busy_since.is_none() && self.requests.is_empty()
    }
}

#[derive(Default)]
struct Schedule {
    processes: HashMap<(Pid, Incarnation), Process>,
    threads: usize,
    is_stopped: bool,
}

struct Shared {
    schedule: Mutex<Schedule>,
    has_work: Condvar,
    open_memory: MemoryOpener,
    on_response: Box<dyn Fn() + Send + Sync>,
}

pub(crate) struct Inferrer(Arc<Shared>);

impl Inferrer {
    pub(crate) fn new(
        open_memory: MemoryOpener,
        on_response: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let (schedule, has_work) = Default::default();
        Self(Arc::new(Shared {
            schedule,
            has_work,
            open_memory,
            on_response: Box::new(on_response),
        }))
    }

    /// `None` if the process has used up its share, or its memory cannot be waited for.
    pub(crate) fn submit(
        &self,
        pid: Pid,
        incarnation: Incarnation,
        request: InferenceRequest,
    ) -> Option<ResponseSlot> {
        let (now, key) = (Timestamp::now(), (pid, incarnation));
        let Schedule { processes, threads, .. } = &mut *lock(&self.0.schedule);
        if processes.values().filter(|it| it.is_stuck(now)).count() >= *threads {
            let shared = self.0.clone();
            (*threads < MAX_THREADS).then_some(())?;
            thread::Builder::new().name("inference".into()).spawn(move || shared.run()).ok()?;
            *threads += 1;
        }
        if processes.len() >= MAX_PROCESSES && !processes.contains_key(&key) {
            let idle = processes.iter().filter(|(_, process)| process.is_idle());
            let (&idlest, _) = idle.min_by_key(|(_, process)| process.requested)?;
            processes.remove(&idlest);
        }
        let bytes_of_all: usize = processes.values().map(|process| process.bytes).sum();
        let process = processes.entry(key).or_default();
        process.requested = now;
        let has_room = bytes_of_all < MAX_BYTES && process.bytes < MAX_BYTES_OF_ONE;
        if !has_room || process.is_stuck(now) || process.debt_until > now + MAX_DEBT {
            return None;
        }
        let slot = ResponseSlot::default();
        process.bytes += request.bytes();
        process.requests.push_back((request, slot.clone()));
        self.0.has_work.notify_one();
        Some(slot)
    }

    pub(crate) fn sweep(&self, now: Timestamp) {
        lock(&self.0.schedule).processes.retain(|_, it| !it.is_idle() || now < it.requested + IDLE);
    }
}

impl Drop for Inferrer {
    fn drop(&mut self) {
        lock(&self.0.schedule).is_stopped = true;
        self.0.has_work.notify_all();
    }
}

impl Shared {
    /// Processes take turns, one request at a time.
    fn run(&self) {
        let mut schedule = lock(&self.schedule);
        while !schedule.is_stopped {
            let next = (schedule.processes.iter_mut())
                .filter(|(_, it)| it.busy_since.is_none() && !it.requests.is_empty())
                .min_by_key(|(_, process)| process.served)
                .and_then(|(&key, process)| Some((key, process.requests.pop_front()?, process)));
            let Some((key, (request, slot), process)) = next else {
                schedule = self.has_work.wait(schedule).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            let (began, cpu_before) = (Timestamp::now(), thread_cpu_time());
            (process.busy_since, process.served) = (Some(began), began);
            process.bytes -= request.bytes();
            let mut cache = std::mem::take(&mut process.cache);
            drop(schedule);

            slot.get_or_init(|| cache.answer(&request, (self.open_memory)(key.0).as_ref()));
            (self.on_response)();

            let debt = DEBT_FACTOR * thread_cpu_time().saturating_sub(cpu_before);
            schedule = lock(&self.schedule);
            if let Some(process) = schedule.processes.get_mut(&key) {
                (process.cache, process.busy_since) = (cache, None);
                process.debt_until = process.debt_until.max(began) + debt;
            }
        }
    }
}
