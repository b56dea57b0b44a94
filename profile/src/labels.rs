//! The labels that the daemon gives samples by itself.

use crate::span_id::SpanId;

/// The label of time off a CPU: `blocked` or `runnable`. Time on a CPU lacks it.
pub const STATE: &str = "state";

/// The label of off-CPU time that is a share of sampled waits: about how many nanoseconds each drawn
/// wait stands for. Multiplied by a value, it gives that value's variance.
pub const NS_PER_SAMPLE: &str = "ns_per_sample";

/// The label of runnable time in which the thread's cgroup had used up its CPU quota: `true`.
pub const THROTTLED: &str = "throttled";

/// The label of blocked time: the name of the thread that ended it.
pub const WAKER: &str = "waker";

/// The id of that thread.
pub const WAKER_TID: &str = "waker_tid";

/// The label of off-CPU time: the longest of the waits that it adds up, rounded.
pub const LONGEST_WAIT: &str = "longest_wait_ns";

/// A process's ancestors and then itself, such as `1/812/815`.
pub const PID_PATH: &str = "pid_path";

/// The `service.name` that a process states in its OpenTelemetry process context.
pub const OTEL_SERVICE: &str = "otel_service";

/// Those that come from the thread. The operator's own labels cannot have these names.
pub const TASK_LABELS: [&str; 20] = [
    "pid",
    "tid",
    "comm",
    "thread",
    "exe",
    "build_id",
    "cgroup",
    "unit",
    "container",
    "container_name",
    "pod",
    "namespace",
    STATE,
    NS_PER_SAMPLE,
    THROTTLED,
    WAKER,
    WAKER_TID,
    LONGEST_WAIT,
    PID_PATH,
    OTEL_SERVICE,
];

/// Whether it is `host`, the id of a trace or a span, or one of [`TASK_LABELS`].
pub fn is_standard_label(name: &str) -> bool {
    name == "host" || SpanId::is_label(name) || TASK_LABELS.contains(&name)
}

/// Whether leaving out the labels `dropped` leaves out `label`. One that holds an id goes with that id.
pub fn is_dropped(label: &str, dropped: &[String]) -> bool {
    dropped.iter().any(|name| {
        name == label || matches!((&**name, label), ("pid", PID_PATH) | ("tid", WAKER_TID))
    })
}
