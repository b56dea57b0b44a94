//! What the program sends through the `RING` map, and counts in `COUNTERS`.
//!
//! A sample is a [`SampleHeader`] followed by its frames, eight bytes each: the kernel's, then the
//! user's, leaf first. If the daemon has work to do on its stack, the record begins with a
//! [`Handover`]. A sample that missed is preceded by [`StackPage`]s with its CPU and time.
//! A frame in a managed runtime's code is marked with [`MANAGED_FRAME`], and followed by its id.
//!
//! Time off a CPU comes as [`Wait`]s, which follow the sample that says who waits, and where.

use profd_unwind::{Cursor, Leaf, Stop};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::rate_limit::Totals;

/// The unit in which stacks are copied.
pub const PAGE_BYTES: usize = 4096;
/// The most pages copied for one sample.
pub const MAX_COPIED_PAGES: u32 = 64;
/// Leaf functions keep data this far below the stack pointer.
pub const RED_ZONE: u64 = 128;
/// A known top further away than this belongs to another stack.
pub const MAX_STACK_BYTES: u64 = 8 << 20;
/// The kernel's own default limit, `perf_event_max_stack`.
pub const MAX_KERNEL_FRAMES: usize = 127;

/// A CPU adds to [`Counter::Nanoseconds`] once it has spent this much, which spares it cache misses.
pub const UNCOUNTED_NANOSECONDS: u64 = 250_000;

/// The highest byte of a frame that a [`FrameId`](profd_runtimes::FrameId) follows. No address has it.
pub const MANAGED_FRAME: u64 = 0x80 << 56;

/// The first field of a [`SampleHeader`] of a tick or a wait.
pub const SAMPLE: u32 = 1;
/// That of one of memory that became resident.
pub const GROWTH: u32 = 8;
/// That of a block from an allocator.
pub const ALLOCATION: u32 = 9;
/// That of a Java object.
pub const JAVA_OBJECT: u32 = 10;
/// That of a process's resident size.
pub const RESIDENT: u32 = 11;
/// That of the size at which the OOM killer has chosen a process.
pub const OOM_KILL: u32 = 12;
/// The first field of a [`StackPage`].
pub const STACK_PAGE: u32 = 2;
/// The first field of a [`Handover`].
pub const HANDOVER: u32 = 5;
/// The first field of a [`Wait`].
pub const WAIT: u32 = 16;

/// One program run by one process. An exec or a reused pid gives another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Incarnation {
    /// When the process started.
    pub start_time: u64,
    /// Goes up with each exec.
    pub exec_count: u64,
}

/// One stay of one thread off the CPUs.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct WaitId {
    /// Differs between threads that exist at the same time, and is never 0.
    pub thread: u64,
    /// When it left its CPU, or was first seen.
    pub began: u64,
}

/// How far a wait has got.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Wait {
    /// [`WAIT`].
    pub kind: u32,
    /// 1 if the thread runs again.
    pub is_over: u32,
    /// That of its sample.
    pub id: WaitId,
    /// When the thread became runnable, or 0 if it is still blocked.
    pub woken: u64,
    /// The time of this record.
    pub until: u64,
    /// 1 if it counts once, and otherwise the inverse of its chance to be drawn. 0 if there is no wait,
    /// and only the totals are meant; with `is_over`, they are the last.
    pub weight: u64,
    /// 1 if it began with a switch, and 0 if the thread was new or found waiting.
    pub switches: u64,
    /// The nanoseconds that taking its stack took, if it was drawn.
    pub overhead: u64,
    /// The thread's sampled waits so far, this one included if it was drawn.
    pub totals: Totals,
    /// At most this many of its runnable nanoseconds were for its cgroup's quota.
    pub throttled: u64,
    /// What ended its blocked time, if it had any and is over.
    pub waker: Waker,
}

/// What woke a thread.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(8))]
pub struct Waker {
    /// The name of a [`Self::THREAD`], padded with NULs.
    pub name: [u8; 16],
    /// Its id, as the daemon's PID namespace numbers it.
    pub tid: u32,
    /// 0 if it is not known.
    pub kind: u32,
}

impl Waker {
    /// A thread.
    pub const THREAD: u32 = 1;
    /// A timer, a device or a network packet.
    pub const INTERRUPT: u32 = 2;
    /// A thread outside the daemon's PID namespace.
    pub const OUTSIDE: u32 = 3;
}

/// One tick that hit a task, or the task and stack of a wait or of some memory.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SampleHeader {
    /// [`SAMPLE`], or what memory it is of.
    pub kind: u32,
    /// The entry of `SCRATCH` that it was made in. For a tick, that is its CPU.
    pub cpu: u32,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// The bytes of memory. From the timer for idle CPUs, the nanoseconds since its previous tick. Otherwise 0.
    pub weight: u64,
    /// That of a block, or of a Java object's class.
    pub address: u64,
    /// Its `thread` is 0 for all but a wait.
    pub wait: WaitId,
    /// The task's cgroup, as [`V1Hierarchies::cgroup_id`](crate::settings::V1Hierarchies::cgroup_id) has it.
    pub cgroup_id: u64,
    /// The process, as the daemon's PID namespace numbers it.
    pub pid: u32,
    /// The thread, likewise.
    pub tid: u32,
    /// Set if the task has a user stack.
    pub incarnation: Incarnation,
    /// The main thread's name, padded with NULs.
    pub process_name: [u8; 16],
    /// This thread's name, likewise.
    pub thread_name: [u8; 16],
    /// A packed [`Outcome`].
    pub outcome: u32,
    /// How many kernel frames follow.
    pub kernel_frames: u32,
    /// How many user frames follow those.
    pub user_frames: u32,
    /// How many of the user frames have an id.
    pub managed_frames: u32,
}

/// What the daemon needs to finish a stack. Most samples go without, since it is twice their header.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Handover {
    /// [`HANDOVER`].
    pub kind: u32,
    /// After a miss, one more than the managed runtime's count of collections, or 0 if it is not known.
    pub collections: u32,
    /// After a miss, the frame from which to go on. It is not among the user frames.
    pub cursor: Cursor,
    /// Set if the innermost user frame is in generated code, or may be.
    pub leaf: Leaf,
    /// For [`Outcome::Asleep`].
    pub asleep: StackHints,
}

/// What tells where a thread's stacks lie, besides its stack pointer.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct StackHints {
    /// Where its process's main stack starts.
    pub main_top: u64,
    /// libc puts a thread's control block, which this points at, just above its stack.
    pub thread_pointer: u64,
    /// The register in which Go code keeps its current `g`.
    pub go_register: u64,
}

/// A page of a stack that the kernel could not finish.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct StackPage {
    /// [`STACK_PAGE`].
    pub kind: u32,
    /// Its sample's CPU.
    pub cpu: u32,
    /// Its sample's time.
    pub time: u64,
    /// Where it was in the process.
    pub address: u64,
    /// What it held.
    pub bytes: [u8; PAGE_BYTES],
}

/// How the walk in the kernel ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A rule ended it, for better or worse.
    Stopped(Stop),
    /// A kernel thread, or a process in exec or exit.
    NoUserStack,
    /// There was no room for another frame.
    DepthLimit,
    /// The kernel lacked a mapping or a rule, and copied the stack.
    Missed,
    /// The same, but the budget for copies allowed only a part of it, or none.
    MissedOverBudget,
    /// The thread was on no CPU, so the kernel could read only its registers.
    Asleep,
}

impl Outcome {
    /// The form that [`SampleHeader::outcome`] has.
    #[inline]
    pub const fn pack(self) -> u32 {
        match self {
            Self::NoUserStack => 0,
            Self::DepthLimit => 1,
            Self::Missed => 2,
            Self::MissedOverBudget => 3,
            Self::Asleep => 4,
            Self::Stopped(stop) => 5 + stop as u32,
        }
    }

    /// The reverse of [`Self::pack`].
    pub fn unpack(packed: u32) -> Option<Self> {
        [Self::NoUserStack, Self::DepthLimit, Self::Missed, Self::MissedOverBudget, Self::Asleep]
            .into_iter()
            .chain(Stop::ALL.map(Self::Stopped))
            .find(|outcome| outcome.pack() == packed)
    }
}

/// The indexes of the per-CPU `COUNTERS` map.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Counter {
    /// Samples for which the ring had no room.
    Lost,
    /// Ticks in tasks that the daemon's PID namespace cannot see.
    OutsideNamespace,
    /// Ticks in tasks that the process filter leaves out.
    Skipped,
    /// The time spent on ticks and recorded switches, but for each CPU's last [`UNCOUNTED_NANOSECONDS`].
    /// The kernel's own statistics take `CAP_SYS_ADMIN`.
    Nanoseconds,
    /// Stacks and ends of waits for which the ring had no room.
    LostSwitches,
    /// Samples of growth for which the ring had no room, and whose bytes could not wait for the next.
    LostGrowth,
    /// Sampled allocations for which the ring or the scratch had no room.
    LostAllocations,
    /// Those for which `BLOCKS` had none.
    LostBlocks,
    /// Like `LostAllocations`.
    LostKills,
}

impl Counter {
    /// How many there are.
    pub const COUNT: u32 = 9;
}
