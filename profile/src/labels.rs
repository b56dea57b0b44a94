//! The labels that the daemon gives samples by itself.

/// The label of time off a CPU: `blocked` or `runnable`. Time on a CPU lacks it.
pub const STATE: &str = "state";

/// Those that come from the thread. The operator's own labels cannot have these names.
pub const TASK_LABELS: [&str; 13] = [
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
];

/// Whether it is `host`, or one of [`TASK_LABELS`].
pub fn is_standard_label(name: &str) -> bool {
    name == "host" || TASK_LABELS.contains(&name)
}
