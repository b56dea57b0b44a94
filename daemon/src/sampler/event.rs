//! What a sampler reports.

use std::{borrow::Cow, ops::Range, path::PathBuf, time::Duration};

use profd_ebpf::{memory::Block, rate_limit::Totals, records::StackHints};
use profd_profile::{SampleType, SpanId};
use profd_runtimes::FrameId;
use profd_runtimes::interpreter::{JitUnwinder, UnwinderId};
use profd_symbols::Part;
use profd_unwind::{Action, Cursor, FileOffset, Leaf, Register, Rule, RuntimeAddress, Saved, Stop};

use super::StackCopy;
use crate::clock::Timestamp;

/// A process, as the daemon's PID namespace numbers it.
pub(crate) type Pid = u32;

pub(crate) struct Event {
    pub time: Timestamp,
    pub kind: EventKind,
}

pub(crate) enum EventKind {
    Sample(Box<Sample>),
    /// How far a wait has got by the time of the event. It comes after that wait's sample.
    Wait(Box<Progress>),
    /// `parent` is 0 if it is outside the daemon's PID namespace.
    Fork {
        parent: Pid,
        child: Pid,
    },
    Exec(Pid),
    /// The main thread ended. Others may go on.
    Exit(Pid),
    Mapped(Pid, Box<CodeMapping>),
    /// Mappings that the process turned out to have, besides those reported before.
    #[cfg_attr(not(target_os = "macos"), allow(dead_code, reason = "only kperf reports it"))]
    Found(Pid, Box<Snapshot>),
    /// The kernel generated code, or freed it if there is no name.
    KernelCode {
        range: Range<RuntimeAddress>,
        name: Option<String>,
    },
    CodeMetadata(CodeMetadata),
    LostSamples(u64),
    /// Forks, execs, exits or mappings may be missing from here on. How many may not be known yet.
    LostProcessEvents(u64),
}

/// One program run by one process. An exec or a reused pid gives another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Incarnation {
    pub start_time: u64,
    pub exec_count: u64,
}

/// A process's or thread's name, padded with NULs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct TaskName(pub [u8; 16]);

impl TaskName {
    /// The first 16 bytes of a name, which ends at a NUL.
    #[cfg(any(test, target_os = "macos"))]
    pub(crate) fn new(bytes: impl AsRef<[u8]>) -> Self {
        let mut name = Self::default();
        let text = bytes.as_ref().iter().take_while(|&&byte| byte != 0);
        name.0.iter_mut().zip(text).for_each(|(place, &byte)| *place = byte);
        name
    }

    pub(crate) fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.0.split(|&byte| byte == 0).next().unwrap_or_default())
    }
}

/// What a sample stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// This much CPU time.
    Tick { period_nanoseconds: u64 },
    /// The time that is going to be reported for this wait.
    Wait(WaitId),
    /// This much memory that became resident.
    Growth { bytes: u64 },
    /// This much that was allocated. Only a `block` can be freed.
    Allocation { bytes: u64, block: Option<Block> },
    /// Its process has this much resident.
    Resident { bytes: u64 },
    /// The OOM killer has chosen its process at this size.
    OomKill { bytes: u64 },
}

impl Cause {
    pub(crate) fn sample_type(self) -> SampleType {
        match self {
            Self::Tick { .. } => SampleType::Cpu,
            Self::Wait(_) => SampleType::OffCpu,
            Self::Growth { .. } => SampleType::Memory,
            Self::Allocation { .. } => SampleType::Alloc,
            Self::Resident { .. } => SampleType::Resident,
            Self::OomKill { .. } => SampleType::OomKill,
        }
    }
}

/// One stay of one thread off the CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WaitId {
    /// Differs between threads that exist at the same time.
    pub thread: u64,
    pub began: Timestamp,
}

#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub id: WaitId,
    /// When the thread became runnable, unless it is still blocked.
    pub woken: Option<Timestamp>,
    pub weighting: Weighting,
    /// Otherwise the thread was new, or was found waiting.
    pub began_with_a_switch: bool,
    pub is_over: bool,
    /// Those of its thread, once that has switched often enough to have its waits sampled.
    pub totals: Option<Totals>,
    /// At most this much of its runnable time was for its cgroup's quota.
    pub throttled: Duration,
    pub waker: Option<Waker>,
}

/// What ended a thread's blocked time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Waker {
    /// With its id, or 0.
    Thread(TaskName, u32),
    /// A timer, a device or a network packet.
    Interrupt,
    /// A thread outside the daemon's PID namespace.
    Outside,
}

/// What a reported wait counts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Weighting {
    /// Its own time.
    Once,
    /// It was drawn, with a chance of one in `weight`, and its time is in the totals. In its first
    /// `overhead` nanoseconds, its stack was being taken.
    Drawn { weight: u64, overhead: u64 },
    /// The report only brings the totals up to `id.began`. If it `is_over`, they are the last.
    NoWait,
}

pub(crate) struct Sample {
    pub pid: Pid,
    pub tid: u32,
    pub process_name: TaskName,
    pub thread_name: TaskName,
    pub cgroup_id: u64,
    pub cause: Cause,
    /// Leaf first, each inside the instruction that its frame is executing.
    pub kernel_frames: Vec<RuntimeAddress>,
    /// `None` for a kernel thread, a process in exec or exit, and a wait that is already over.
    pub user: Option<UserStack>,
}

impl Sample {
    /// Whether the daemon has to finish its stack, or may have to read names from its process.
    pub(crate) fn is_urgent(&self) -> bool {
        let is_urgent =
            |it: &UserStack| matches!(it.end, WalkEnd::Missed(_)) || !it.managed.is_empty();
        self.user.as_ref().is_some_and(is_urgent)
    }
}

pub(crate) struct UserStack {
    pub incarnation: Incarnation,
    /// Like [`Sample::kernel_frames`].
    pub frames: Vec<RuntimeAddress>,
    /// Those of the frames that a managed runtime's unwinder has identified, with their depths.
    pub managed: Vec<(usize, FrameId)>,
    /// Only for a stack that was walked by frame pointers.
    pub leaf_caller: Option<LeafCaller>,
    /// Only for a leaf in generated code, where it is left by its frame pointer.
    pub leaf: Option<Box<Leaf>>,
    pub end: WalkEnd,
    pub interpreted: Option<Box<InterpreterStack>>,
    pub context: Option<Box<AppContext>>,
}

/// What the application says that a thread is doing.
#[derive(Default)]
pub(crate) struct AppContext {
    pub ids: SpanId,
    /// Of those with one key, the last holds.
    pub labels: Vec<(AppKey, String)>,
}

#[cfg_attr(target_os = "macos", allow(dead_code, reason = "only eBPF reports it"))]
pub(crate) enum AppKey {
    Name(String),
    /// Its place in the list of OpenTelemetry's process context.
    Number(u8),
}

impl UserStack {
    pub(crate) fn of_sleeper(&self) -> Option<&Miss> {
        if let WalkEnd::Missed(miss) = &self.end { miss.asleep.map(|_| &**miss) } else { None }
    }
}

/// Processes that stem from one exec, and so may share the names of their functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ForkGroup(pub u64);

/// What the sampler read of an interpreter's own stack. Only its runtime knows what the words mean.
#[derive(Clone)]
pub(crate) struct InterpreterStack {
    pub fork_group: ForkGroup,
    pub unwinder: UnwinderId,
    pub jit: JitUnwinder,
    pub words: Vec<u64>,
    /// One for each of the native frames.
    pub stack_pointers: Vec<u64>,
}

/// What a fork group's interpreter stacks refer to, such as a function's name. It comes before them.
pub(crate) struct CodeMetadata {
    pub fork_group: ForkGroup,
    pub unwinder: UnwinderId,
    pub bytes: Vec<u8>,
}

/// Frame pointers skip the caller of a leaf that has no frame. This is that call, if it has none.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_os = "macos"), allow(dead_code, reason = "only kperf reports it"))]
pub(crate) enum LeafCaller {
    InLinkRegister(RuntimeAddress),
    OnTopOfStack(RuntimeAddress),
}

impl LeafCaller {
    pub(crate) fn call(self) -> RuntimeAddress {
        let (Self::InLinkRegister(call) | Self::OnTopOfStack(call)) = self;
        call
    }

    /// Whether a leaf with this rule has no frame, and its return address in that place.
    pub(crate) fn holds_under(self, rule: Rule) -> bool {
        let Action::Offset { base: Register::SP, offset } = rule.action() else { return false };
        match self {
            Self::InLinkRegister(_) => [rule.link(), rule.x29()] == [Saved::Unchanged; 2],
            Self::OnTopOfStack(_) => offset == 8,
        }
    }
}

/// How far the sampler got with a user stack.
pub(crate) enum WalkEnd {
    Stopped(Stop),
    DepthLimit,
    Missed(Box<Miss>),
}

/// The sampler had no rule for the frame at `cursor`, which is not among the frames.
#[derive(Clone)]
pub(crate) struct Miss {
    pub cursor: Cursor,
    pub stack: StackCopy,
    /// The garbage collections that the process's managed runtime had begun by then.
    pub collections: Option<u32>,
    /// Set if the thread was on no CPU. The sampler then cannot copy its stack, and the daemon does.
    pub asleep: Option<StackHints>,
}

/// Executable memory.
#[derive(Clone, Debug)]
pub(crate) struct CodeMapping {
    pub range: Range<RuntimeAddress>,
    /// `None` for anonymous memory.
    pub file: Option<FileMapping>,
    /// Whether other mappings see what is written to it.
    pub is_shared: bool,
}

/// The file behind a mapping, as the kernel reports it.
#[derive(Clone, Debug)]
pub(crate) struct FileMapping {
    pub name: FileName,
    /// The mapping, which is a way to the file that works even after it has been deleted.
    pub range: Range<RuntimeAddress>,
    pub origin: Origin,
    /// A time at which the mapping existed.
    pub seen: Timestamp,
}

/// How the kernel refers to a file. Nearly always that is one content, but not surely so.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FileName {
    /// As the process sees it.
    pub path: PathBuf,
    pub device: u64,
    pub inode: u64,
    /// Tells a reused inode number from its last use. 0 if not known.
    pub generation: u64,
    /// Which binary in the file it is.
    pub part: Part,
}

/// Ties a mapping's addresses to its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The mapping starts at this offset.
    Offset(FileOffset),
    /// The mapping is a copy of an executable whose first code segment was loaded here.
    CodeStart(RuntimeAddress),
}

/// A process as it is at one moment.
pub(crate) struct Snapshot {
    pub parent: Pid,
    pub name: String,
    /// Sorted by address.
    pub mappings: Vec<CodeMapping>,
    /// Which of the mappings belongs to the executable.
    pub executable: Option<usize>,
}
