//! The timers that run the program on each CPU, and the thread that varies their periods.

use std::{
    collections::BTreeMap,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    sync::{Arc, Weak},
    thread::{self, Thread},
    time::Duration,
};

use aya::programs::ProgramFd;
use parking_lot::Mutex;
use perf_event::{Counter, events::Software};
use rustix::ioctl::{Opcode, Setter, ioctl, opcode};

use super::{perf::on_cpu, weights::IDLE_PERIODS};
use crate::{
    clock::{Timestamp, nanoseconds},
    sampler::jitter::{Jitter, TimerPair},
};

const PERF_EVENT_IOC_PERIOD: Opcode = opcode::write::<u64>(b'$', 4);

/// What the timers run.
pub(super) struct TickPrograms {
    pub busy: ProgramFd,
    /// `None` where the idle task is outside the daemon's PID namespace.
    pub idle: Option<ProgramFd>,
}

pub(super) struct Timers {
    programs: TickPrograms,
    state: Arc<Mutex<State>>,
    /// Started with the first rate, by when the daemon has given up its privileges.
    restarter: Option<Thread>,
    /// How many CPUs have timers.
    count: usize,
}

#[derive(Default)]
struct State {
    timers: BTreeMap<u32, CpuTimers>,
    schedule: Option<Schedule>,
}

/// Those of one CPU. Dropping them stops its sampling.
struct CpuTimers {
    busy: [Counter; 2],
    /// For softirqs on an idle CPU. The kernel throttles a timer that samples an idle CPU for long,
    /// and the others would then miss the start of each task.
    idle: Option<Counter>,
}

struct Schedule {
    busy: TimerPair,
    idle: Jitter,
    /// How long the kernel stops a timer after each tick.
    stall: Duration,
}

impl Timers {
    pub(super) fn new(programs: TickPrograms) -> Self {
        Self { programs, state: Arc::default(), restarter: None, count: 0 }
    }

    pub(super) fn ticking(&self) -> usize {
        if self.restarter.is_some() { self.count } else { 0 }
    }

    pub(super) fn add(&mut self, cpu: u32) -> io::Result<()> {
        let busy = || open(cpu, &self.programs.busy, Idle::Excluded);
        let idle = self.programs.idle.as_ref().map(|program| open(cpu, program, Idle::Included));
        let mut timers = CpuTimers { busy: [busy()?, busy()?], idle: idle.transpose()? };
        let mut state = self.state.lock();
        if let Some(schedule) = &mut state.schedule {
            timers.restart(schedule)?;
            timers.enable()?;
        }
        state.timers.insert(cpu, timers);
        self.count = state.timers.len();
        Ok(())
    }

    pub(super) fn remove(&mut self, cpu: u32) {
        let mut state = self.state.lock();
        state.timers.remove(&cpu);
        self.count = state.timers.len();
    }

    /// `stall` is how long the kernel stops a timer after each tick, on average.
    pub(super) fn set_frequency(&mut self, hertz: u32, stall: Duration) -> io::Result<()> {
        let mut state = self.state.lock();
        let busy = TimerPair::start(Jitter::new(hertz), Timestamp::now());
        let mut schedule = Schedule { busy, idle: Jitter::new(hertz), stall };
        for timers in state.timers.values_mut() {
            timers.restart(&mut schedule)?;
            timers.enable()?;
        }
        state.schedule = Some(schedule);
        if let Some(restarter) = &self.restarter {
            restarter.unpark();
        } else {
            let state = Arc::downgrade(&self.state);
            let builder = thread::Builder::new().name("jitter".into());
            self.restarter = Some(builder.spawn(move || keep_restarting(&state))?.thread().clone());
        }
        Ok(())
    }
}

/// On a thread of its own, since the sampling thread's rounds are rarer, and follow the wall clock.
fn keep_restarting(state: &Weak<Mutex<State>>) {
    while let Some(next) = state.upgrade().and_then(|state| state.lock().restart_if_due()) {
        thread::park_timeout(next.since(Timestamp::now()));
    }
}

impl State {
    /// Gives the time of the next restart.
    fn restart_if_due(&mut self) -> Option<Timestamp> {
        let (schedule, now) = (self.schedule.as_mut()?, Timestamp::now());
        if schedule.busy.restart_at <= now {
            schedule.busy.restart(now);
            for timers in self.timers.values() {
                // The same call has succeeded before. A timer that fails it keeps its period.
                timers.restart(schedule).ok();
            }
        }
        Some(schedule.busy.restart_at)
    }
}

impl CpuTimers {
    fn restart(&self, schedule: &mut Schedule) -> io::Result<()> {
        for (timer, period) in self.busy.iter().zip(schedule.busy.periods) {
            set_period(timer, period.saturating_sub(schedule.stall))?;
        }
        let restart = |timer| set_period(timer, schedule.idle.period() * IDLE_PERIODS);
        self.idle.as_ref().map_or(Ok(()), restart)
    }

    fn enable(&mut self) -> io::Result<()> {
        self.busy.iter_mut().chain(&mut self.idle).try_for_each(Counter::enable)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Idle {
    Included,
    Excluded,
}

/// It is disabled, and its period is yet to be set.
fn open(cpu: u32, program: &ProgramFd, idle: Idle) -> io::Result<Counter> {
    let mut builder = on_cpu(Software::CPU_CLOCK, cpu);
    let mut timer = builder.sample_period(1 << 30).exclude_idle(idle == Idle::Excluded).build()?;
    timer.set_bpf(program.as_fd().as_raw_fd())?;
    Ok(timer)
}

/// The timer next fires a whole period from now, also if it was throttled.
#[allow(unsafe_code, reason = "the perf crate lacks this ioctl")]
fn set_period(timer: &Counter, period: Duration) -> io::Result<()> {
    // SAFETY: the counter keeps its descriptor open, and this ioctl reads one `u64`.
    unsafe {
        let request = Setter::<PERF_EVENT_IOC_PERIOD, u64>::new(nanoseconds(period));
        Ok(ioctl(BorrowedFd::borrow_raw(timer.as_raw_fd()), request)?)
    }
}
