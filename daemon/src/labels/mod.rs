//! Who was running when a sample was taken.

mod application;
mod cgroup;
mod missing;
mod node;

use std::{
    borrow::Cow,
    hash::{Hash, Hasher},
    num::NonZero,
    slice::from_ref,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

pub(crate) use profd_profile::TASK_LABELS;
use profd_profile::{
    LONGEST_WAIT, NS_PER_SAMPLE, OTEL_SERVICE, PID_PATH, SampleType, THROTTLED, WAKER, WAKER_TID,
};

pub(crate) use self::{
    application::{AppKeys, AppLabels},
    cgroup::Cgroup,
    missing::Missing,
    node::Node,
};
use crate::{
    binaries::Binary,
    sampler::{Pid, TaskName, Waker},
};

/// The scheduler's state of a task. It is a plain label, and selects no sample type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum State {
    OnCpu,
    /// Asleep, until something wakes it.
    Blocked,
    /// Preempted or woken, and waiting for a CPU.
    Runnable,
    /// Runnable, while its cgroup has used up its quota of CPU time.
    Throttled,
}

impl State {
    /// The value of the label `state`.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::OnCpu => "",
            Self::Blocked => "blocked",
            Self::Runnable | Self::Throttled => "runnable",
        }
    }
}

/// About how much time each drawn wait stands for, as a power of two. Finer steps would split a
/// thread into more series, and tell a comparison little more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NsPerSample(u8);

impl NsPerSample {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is clamped")]
    pub(crate) fn near(nanoseconds: f64) -> Self {
        Self(nanoseconds.log2().round().clamp(17.0, 40.0) as u8)
    }
}

/// One program run by one process. During exec it has samples before it has an executable.
#[derive(Debug, Default)]
pub(crate) struct Image {
    pub pid: Pid,
    pub path: OnceLock<String>,
    pub binary: OnceLock<Arc<Binary>>,
    pub missing: Missing,
    /// Its ancestors, and then itself.
    pub pid_path: OnceLock<Arc<[Pid]>>,
    /// From its OpenTelemetry process context.
    pub service: OnceLock<String>,
    /// Whether the OOM killer has chosen it.
    pub was_killed: AtomicBool,
}

impl Image {
    pub(crate) fn new(pid: Pid) -> Arc<Self> {
        Arc::new(Self { pid, ..Self::default() })
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Image {}

impl Hash for Image {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

/// What a row of samples is keyed by, besides its stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Task {
    pub sample_type: SampleType,
    pub image: Arc<Image>,
    pub tid: u32,
    pub process_name: TaskName,
    pub thread_name: TaskName,
    pub cgroup: Option<Arc<Cgroup>>,
    pub state: State,
    /// Only for a share of sampled waits.
    pub ns_per_sample: Option<NsPerSample>,
    pub waker: Option<Waker>,
    /// In nanoseconds. It is set when a tally is closed.
    pub longest_wait: Option<NonZero<u64>>,
    pub app_labels: AppLabels,
}

impl Task {
    /// The value of one of [`TASK_LABELS`], empty if the task lacks it.
    pub(crate) fn label(&self, name: &str) -> Cow<'_, str> {
        let cgroup = self.cgroup.as_deref();
        let pod = cgroup.and_then(|cgroup| cgroup.pod.get());
        match name {
            "pid" => self.image.pid.to_string().into(),
            // A thread gives up its number just before its very end.
            "tid" if self.tid != 0 => self.tid.to_string().into(),
            "comm" => self.process_name.text(),
            "thread" => self.thread_name.text(),
            "exe" => self.image.path.get().map_or("", String::as_str).into(),
            "build_id" => self.image.binary.get().map_or("", |binary| binary.build_id()).into(),
            "cgroup" => cgroup.map_or("", |cgroup| &cgroup.path).into(),
            "unit" => cgroup.and_then(Cgroup::unit).unwrap_or_default().into(),
            "container" => cgroup.and_then(Cgroup::container).unwrap_or_default().into(),
            "container_name" => {
                cgroup.and_then(|it| it.container_name.get()).map_or("", String::as_str).into()
            }
            "pod" => pod.map_or("", |pod| &pod.name).into(),
            "namespace" => pod.map_or("", |pod| &pod.namespace).into(),
            OTEL_SERVICE => self.image.service.get().map_or("", String::as_str).into(),
            "state" => self.state.label().into(),
            NS_PER_SAMPLE if let Some(each) = self.ns_per_sample => {
                (1_u64 << each.0).to_string().into()
            }
            THROTTLED if self.state == State::Throttled => "true".into(),
            WAKER => match &self.waker {
                Some(Waker::Thread(name, _)) => name.text(),
                Some(Waker::Interrupt) => "[interrupt]".into(),
                Some(Waker::Outside) => "[outside]".into(),
                None => "".into(),
            },
            WAKER_TID if let Some(Waker::Thread(_, tid @ 1..)) = self.waker => {
                tid.to_string().into()
            }
            LONGEST_WAIT if let Some(longest) = self.longest_wait => longest.to_string().into(),
            PID_PATH => {
                let pids = self.image.pid_path.get().map_or(from_ref(&self.image.pid), |it| it);
                pids.iter().map(Pid::to_string).collect::<Vec<_>>().join("/").into()
            }
            _ => "".into(),
        }
    }

    /// Whether a label has its final value as soon as the task has a sample.
    pub(crate) fn knows_at_once(label: &str) -> bool {
        TASK_LABELS.contains(&label)
            && !matches!(
                label,
                "exe"
                    | "build_id"
                    | "container"
                    | "container_name"
                    | "pod"
                    | "namespace"
                    | OTEL_SERVICE
                    | NS_PER_SAMPLE
                    | LONGEST_WAIT
                    | THROTTLED
                    | WAKER
                    | WAKER_TID
            )
    }
}
