//! Who was running when a sample was taken.

use std::{
    borrow::Cow,
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock},
};

use crate::{
    binaries::Binary,
    sampler::{Pid, TaskName},
};

/// The labels that come from a [`Task`].
pub(crate) const TASK_LABELS: [&str; 9] =
    ["pid", "tid", "comm", "thread", "exe", "build_id", "cgroup", "unit", "container"];

/// One program run by one process. During exec it has samples before it has an executable.
#[derive(Debug, Default)]
pub(crate) struct Image {
    pub pid: Pid,
    pub path: OnceLock<String>,
    pub binary: OnceLock<Arc<Binary>>,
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Task {
    pub image: Arc<Image>,
    pub tid: u32,
    pub process_name: TaskName,
    pub thread_name: TaskName,
    pub cgroup: Option<Arc<str>>,
}

impl Task {
    /// The value of one of [`TASK_LABELS`], empty if the task lacks it.
    pub(crate) fn label(&self, name: &str) -> Cow<'_, str> {
        let cgroup = self.cgroup.as_deref().unwrap_or_default();
        match name {
            "pid" => self.image.pid.to_string().into(),
            // A thread gives up its number just before its very end.
            "tid" if self.tid != 0 => self.tid.to_string().into(),
            "comm" => self.process_name.text(),
            "thread" => self.thread_name.text(),
            "exe" => self.image.path.get().map_or("", String::as_str).into(),
            "build_id" => self.image.binary.get().map_or("", |binary| binary.build_id()).into(),
            "cgroup" => cgroup.into(),
            "unit" => unit(cgroup).unwrap_or_default().into(),
            "container" => container(cgroup).unwrap_or_default().into(),
            _ => "".into(),
        }
    }

    /// Whether a label has its final value as soon as the task has a sample.
    pub(crate) fn knows_at_once(label: &str) -> bool {
        TASK_LABELS.contains(&label) && !matches!(label, "exe" | "build_id")
    }
}

/// The innermost systemd unit, so that a user's service is not just `user@1000.service`.
fn unit(cgroup: &str) -> Option<&str> {
    cgroup.rsplit('/').find(|part| matches!(part.rsplit_once('.'), Some((_, "service" | "scope"))))
}

/// Every runtime puts its 64 hex digits in the path, between separators of its own choice.
fn container(cgroup: &str) -> Option<&str> {
    let is_id = |word: &&str| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let parts = cgroup.rsplit('/').filter(|part| !part.contains("-conmon-"));
    parts.flat_map(|part| part.split(['-', '.', ':'])).find(is_id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_containers_come_from_the_cgroup() {
        let id = "0123456789abcdef".repeat(4);
        let scope = format!("docker-{id}.scope");
        for (cgroup, expected_unit, is_container) in [
            ("/".to_owned(), None, false),
            ("/system.slice/nginx.service/workers".to_owned(), Some("nginx.service"), false),
            (
                "/user.slice/user@1000.service/app.slice/a.service".to_owned(),
                Some("a.service"),
                false,
            ),
            (format!("/system.slice/{scope}"), Some(scope.as_str()), true),
            (format!("/docker/{id}"), None, true),
            (format!("/kubepods/pod1/crio-conmon-{id}"), None, false),
            (format!("/system.slice/pod1.slice:cri-containerd:{id}"), None, true),
        ] {
            assert_eq!(unit(&cgroup), expected_unit, "{cgroup}");
            assert_eq!(container(&cgroup), is_container.then_some(id.as_str()), "{cgroup}");
        }
    }
}
