//! Threads that read processes' memory, which may block. There is one, and another whenever all are
//! stuck. Processes take turns, so that each bears its own cost.

use std::{
    collections::VecDeque,
    hash::Hash,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use crate::clock::{Timestamp, thread_cpu_time};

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

/// Where a response is going to be.
pub(crate) type Slot<Response> = Arc<OnceLock<Response>>;

/// With the memory that it holds.
type Request<State> = (Box<dyn FnOnce(&mut State) + Send>, usize);

#[derive(Default)]
struct Process<State> {
    requests: VecDeque<Request<State>>,
    bytes: usize,
    state: State,
    /// Only one thread works for it at a time, and holds its state meanwhile.
    busy_since: Option<Timestamp>,
    /// When it last had a turn, and when it last made a request.
    served: Timestamp,
    requested: Timestamp,
    debt_until: Timestamp,
}

impl<State> Process<State> {
    fn is_stuck(&self, now: Timestamp) -> bool {
        self.busy_since.is_some_and(|since| since + STUCK < now)
    }

    fn is_idle(&self) -> bool {
        self.busy_since.is_none() && self.requests.is_empty()
    }
}

struct Schedule<Key, State> {
    processes: HashMap<Key, Process<State>>,
    threads: usize,
    is_stopped: bool,
}

struct Shared<Key, State> {
    schedule: Mutex<Schedule<Key, State>>,
    has_work: Condvar,
    on_response: Box<dyn Fn() + Send + Sync>,
}

/// `Key` tells processes apart. Each has a `State`, which is dropped when it has been idle.
pub(crate) struct Readers<Key, State = ()>(Arc<Shared<Key, State>>);

impl<Key: Copy + Eq + Hash + Send + 'static, State: Default + Send + 'static> Readers<Key, State> {
    pub(crate) fn new(on_response: impl Fn() + Send + Sync + 'static) -> Self {
        let schedule = Schedule { processes: HashMap::default(), threads: 0, is_stopped: false };
        Self(Arc::new(Shared {
            schedule: Mutex::new(schedule),
            has_work: Condvar::new(),
            on_response: Box::new(on_response),
        }))
    }

    /// `None` if the process has used up its share, or its memory cannot be waited for.
    /// `work` holds about `bytes` of memory.
    pub(crate) fn submit<Response: Send + Sync + 'static>(
        &self,
        key: Key,
        bytes: usize,
        work: impl FnOnce(&mut State) -> Response + Send + 'static,
    ) -> Option<Slot<Response>> {
        let now = Timestamp::now();
        let Schedule { processes, threads, .. } = &mut *self.0.schedule.lock();
        if processes.values().filter(|it| it.is_stuck(now)).count() >= *threads {
            let shared = self.0.clone();
            (*threads < MAX_THREADS).then_some(())?;
            thread::Builder::new().name("memory reader".into()).spawn(move || shared.run()).ok()?;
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
        let slot = Slot::default();
        let filled = slot.clone();
        let request = move |state: &mut State| {
            filled.get_or_init(|| work(state));
        };
        process.bytes += bytes;
        process.requests.push_back((Box::new(request), bytes));
        self.0.has_work.notify_one();
        Some(slot)
    }

    pub(crate) fn sweep(&self, now: Timestamp) {
        self.0.schedule.lock().processes.retain(|_, it| !it.is_idle() || now < it.requested + IDLE);
    }
}

impl<Key, State> Drop for Readers<Key, State> {
    fn drop(&mut self) {
        self.0.schedule.lock().is_stopped = true;
        self.0.has_work.notify_all();
    }
}

impl<Key: Copy + Eq + Hash, State: Default> Shared<Key, State> {
    fn run(&self) {
        let mut schedule = self.schedule.lock();
        while !schedule.is_stopped {
            let next = (schedule.processes.iter_mut())
                .filter(|(_, it)| it.busy_since.is_none() && !it.requests.is_empty())
                .min_by_key(|(_, process)| process.served)
                .and_then(|(&key, process)| Some((key, process.requests.pop_front()?, process)));
            let Some((key, (work, bytes), process)) = next else {
                self.has_work.wait(&mut schedule);
                continue;
            };
            let (began, cpu_before) = (Timestamp::now(), thread_cpu_time());
            (process.busy_since, process.served) = (Some(began), began);
            process.bytes -= bytes;
            let mut state = std::mem::take(&mut process.state);
            drop(schedule);

            work(&mut state);
            (self.on_response)();

            let debt = DEBT_FACTOR * thread_cpu_time().saturating_sub(cpu_before);
            schedule = self.schedule.lock();
            if let Some(process) = schedule.processes.get_mut(&key) {
                (process.state, process.busy_since) = (state, None);
                process.debt_until = process.debt_until.max(began) + debt;
            }
        }
    }
}
