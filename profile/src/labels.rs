//! The labels that the daemon gives samples by itself.

/// The label of time off a CPU: `blocked` or `runnable`. Time on a CPU lacks it.
pub const STATE: &str = "state";

/// The label of off-CPU time that is a share of sampled waits: about how many nanoseconds each drawn
/// wait stands for. Multiplied by a value, it gives that value's variance.
pub const NS_PER_SAMPLE: &str = "ns_per_sample";

/// Those that come from the thread. The operator's own labels cannot have these names.
pub const TASK_LABELS: [&str; 14] = [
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
];

/// Whether it is `host`, or one of [`TASK_LABELS`].
pub fn is_standard_label(name: &str) -> bool {
    name == "host" || TASK_LABELS.contains(&name)
}
