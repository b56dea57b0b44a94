//! What is kept for each thread while the scheduler is followed. It lives and dies with its task.

use aya_ebpf::{helpers::generated as helpers, macros::btf_map};
use profd_ebpf::{
    rate_limit::{Draw, RateLimiter, Totals},
    records::{SAMPLE, WAIT, Wait, WaitId, Waker},
};
use zerocopy::FromZeros;

use crate::{
    filter,
    maps::settings,
    stack::Scratch,
    storage::TaskStorage,
    task::{Task, read},
};

#[btf_map]
static THREADS: TaskStorage<Thread> = TaskStorage::new();

#[repr(C)]
pub(crate) struct Thread {
    /// When its wait began. 0 while it runs, or has no work to wait for.
    pub began: u64,
    /// When it became runnable. 0 while it is blocked.
    pub woken: u64,
    /// The `began` of the last wait of which the daemon has a sample.
    pub described: u64,
    /// 1 until it first leaves a CPU. If it runs without a wake-up, it was runnable all along.
    pub is_first: u64,
    /// The nanoseconds that taking its last stack took.
    pub overhead: u64,
    pub draw: Draw,
    pub limiter: RateLimiter,
    pub totals: Totals,
    /// What woke it last.
    pub waker: Waker,
    /// The run queue on which it last became runnable, and how long that had been throttled by then.
    run_queue: u64,
    throttled_before: u64,
}

impl Thread {
    #[inline]
    pub(crate) fn of(task: Task) -> Option<&'static mut Self> {
        THREADS.get(task)
    }

    /// Starts to follow a task that has been waiting since `began`, unless it is outside the
    /// daemon's PID namespace. The daemon is left out too: its own waits would keep waking it.
    #[inline]
    pub(crate) fn follow(task: Task, began: u64) -> Option<&'static mut Self> {
        task.ids().filter(|&(pid, _)| pid != settings().daemon_pid)?;
        // SAFETY: the helper takes no arguments.
        let limiter = RateLimiter::new(unsafe { helpers::bpf_get_prandom_u32() }.into());
        let mut new = Self {
            began,
            woken: 0,
            described: 0,
            is_first: 1,
            overhead: 0,
            draw: Draw::CERTAIN,
            limiter,
            totals: Totals::default(),
            waker: Waker::new_zeroed(),
            run_queue: 0,
            throttled_before: 0,
        };
        THREADS.get_or_insert(task, Some(&mut new))
    }

    #[inline]
    pub(crate) fn forget(task: Task) {
        THREADS.remove(task);
    }

    /// This is written last and read first, since a census may be looking on from another CPU.
    #[inline]
    pub(crate) fn begin(&mut self, time: u64) {
        core::hint::black_box(&raw mut *self);
        self.began = time;
    }

    #[inline]
    pub(crate) fn began(&self) -> u64 {
        // SAFETY: it comes from a reference.
        unsafe { (&raw const self.began).read_volatile() }
    }

    #[inline]
    pub(crate) fn become_runnable(&mut self, task: Task, time: u64) {
        (self.run_queue, self.throttled_before) = task.run_queue();
        self.woken = time;
    }

    /// The length of the throttling that has ended since it became runnable.
    #[inline]
    pub(crate) fn throttled(&self) -> u64 {
        if self.run_queue == 0 {
            return 0;
        }
        read::<u64>(self.run_queue, settings().offsets.queue_throttled_time)
            .saturating_sub(self.throttled_before)
    }

    /// Ends its wait, and gives the weight to report that with, or 0.
    #[inline]
    pub(crate) fn end(&mut self, time: u64) -> u64 {
        let woken = if self.woken == 0 { time } else { self.woken.max(self.began).min(time) };
        self.draw.end(woken.wrapping_sub(self.began), time.wrapping_sub(woken), &mut self.totals)
    }

    /// Its wait as it stands.
    #[inline]
    pub(crate) fn wait(&self, task: Task, until: u64) -> Wait {
        // SAFETY: it comes from a reference.
        let (began, woken) = (self.began(), unsafe { (&raw const self.woken).read_volatile() });
        let (id, switches) = (WaitId { thread: task.as_ptr() as u64, began }, self.is_first ^ 1);
        Wait {
            kind: WAIT,
            is_over: 0,
            id,
            woken,
            until,
            weight: 1,
            switches,
            overhead: self.overhead,
            totals: self.totals,
            throttled: 0,
            waker: Waker::new_zeroed(),
        }
    }
}

/// Fills in the header of a sample of the wait that `task` `began`, unless the filter leaves it out.
#[inline]
pub(crate) fn begin_sample(task: Task, began: u64, time: u64, scratch: &mut Scratch) -> Option<()> {
    filter::admits(task, time, &mut scratch.filter).then_some(())?;
    let header = &mut scratch.record.header;
    task.identify(header)?;
    // SAFETY: the helper takes no arguments.
    header.cpu = unsafe { helpers::bpf_get_smp_processor_id() };
    (header.kind, header.time, header.weight) = (SAMPLE, time, 0);
    header.wait = WaitId { thread: task.as_ptr() as u64, began };
    header.cgroup_id = task.cgroup_id();
    (header.kernel_frames, header.user_frames, header.managed_frames) = (0, 0, 0);
    Some(())
}
