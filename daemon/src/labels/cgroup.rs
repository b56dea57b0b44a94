//! What a cgroup's path says: its unit, its container and its pod.

use std::{
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock},
};

/// The names are not in the path. They are filled in as they are found on the node.
#[derive(Debug, Default)]
pub(crate) struct Cgroup {
    pub path: Arc<str>,
    pub container_name: OnceLock<String>,
    /// Set once [`Self::containerd_task`] is known to be one.
    pub is_containerd_task: OnceLock<()>,
    pub pod: OnceLock<Pod>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Pod {
    pub namespace: String,
    pub name: String,
}

impl Cgroup {
    pub(crate) fn new(path: impl Into<Arc<str>>) -> Arc<Self> {
        Arc::new(Self { path: path.into(), ..Self::default() })
    }

    /// The innermost systemd unit, so that a user's service is not just `user@1000.service`.
    pub(super) fn unit(&self) -> Option<&str> {
        let is_unit = |part: &&str| {
            matches!(
                part.rsplit_once('.'),
                Some((_, "service" | "scope" | "socket" | "mount" | "swap"))
            )
        };
        // systemd puts `_` before a name that could be taken for a controller's file.
        self.path.rsplit('/').find(is_unit).map(|unit| unit.strip_prefix('_').unwrap_or(unit))
    }

    pub(super) fn container(&self) -> Option<&str> {
        self.generated_id()
            .or_else(|| Some(self.is_containerd_task.get().and(self.containerd_task())?.1))
    }

    /// The namespace and the id, if this is `/NAMESPACE/ID`. containerd lets its client choose the id.
    pub(super) fn containerd_task(&self) -> Option<(&str, &str)> {
        let mut parts = self.path.strip_prefix('/')?.split('/');
        let (namespace, id) = parts.next().zip(parts.next())?;
        let is_managed = [".slice", ".scope", ".service"].iter().any(|it| namespace.ends_with(it));
        (!is_managed && self.generated_id().is_none()).then_some((namespace, id))
    }

    /// Every runtime ends a part of the path with its 64 hex digits, but for a `.scope`.
    pub(super) fn generated_id(&self) -> Option<&str> {
        // conmon watches a container from outside.
        let parts = self.path.rsplit('/').take_while(|part| !part.contains("conmon"));
        parts
            .filter_map(|part| part.trim_end_matches(".scope").rsplit(['-', ':']).next())
            .find(|word| word.len() == 64 && is_hex(word))
    }

    /// The kubelet writes `pod` and the uid, under systemd with `_` for `-`. That of a static pod
    /// is a hash, without either.
    pub(super) fn pod_uid(&self) -> Option<String> {
        let below_kubelet = self.path.split_once("kubepods")?.1;
        below_kubelet.rsplit(['/', ':']).find_map(|part| {
            let uid = part.trim_end_matches(".slice").rsplit_once("pod")?.1.replace('_', "-");
            (uid.len() >= 32 && uid.split('-').all(is_hex)).then_some(uid)
        })
    }

    /// The user in whose part of the tree it lies, where rootless containers are.
    pub(super) fn user(&self) -> Option<u32> {
        self.path.strip_prefix("/user.slice/user-")?.split_once(".slice/")?.0.parse().ok()
    }

    /// Whether it has a container or a pod whose name is not known.
    pub(crate) fn lacks_names(&self) -> bool {
        self.container_name.get().is_none()
            && (self.generated_id().is_some() || self.containerd_task().is_some())
            || self.pod.get().is_none() && self.pod_uid().is_some()
    }
}

fn is_hex(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl PartialEq for Cgroup {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl Eq for Cgroup {}

impl Hash for Cgroup {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "1858680e-b044-4fd5-9dd4-f137e30e2180";

    #[test]
    fn the_layouts_of_each_runtime_and_driver_are_understood() {
        let id = "0123456789abcdef".repeat(4);
        let fill = |text: &str| {
            text.replace("U_ID", &UID.replace('-', "_")).replace("UID", UID).replace("ID", &id)
        };
        // The path, its unit, whether it is in the container, and whether in the pod.
        for (path, unit, in_container, in_pod) in [
            ("/", "", false, false),
            ("/system.slice/nginx.service/workers", "nginx.service", false, false),
            ("/system.slice/_cpu.service", "cpu.service", false, false),
            ("/system.slice/mnt-ID.mount", "mnt-ID.mount", false, false),
            ("/user.slice/user@1000.service/app.slice/a.service", "a.service", false, false),
            // Docker, and containerd by itself.
            ("/docker/ID", "", true, false),
            ("/system.slice/docker-ID.scope", "docker-ID.scope", true, false),
            ("/system.slice/docker-ID.scope/init.scope", "init.scope", true, false),
            ("/default/ID", "", true, false),
            // Podman, with a Quadlet, a health check and the monitors of its own pods.
            ("/libpod_parent/libpod-ID", "", true, false),
            ("/machine.slice/libpod-ID.scope/container", "libpod-ID.scope", true, false),
            ("/system.slice/web.service/libpod-payload-ID", "web.service", true, false),
            ("/system.slice/ID.service", "ID.service", false, false),
            ("/libpod_parent/ID/conmon", "", false, false),
            (
                "/machine-libpod_pod_ID.slice/libpod-conmon-ID.scope",
                "libpod-conmon-ID.scope",
                false,
                false,
            ),
            // The kubelet, with containerd and CRI-O.
            ("/kubepods/burstable/podUID/ID", "", true, true),
            ("/kubepods/podUID/crio-ID", "", true, true),
            ("/kubepods/podUID/ID/libpod_parent/libpod-ID", "", true, true),
            ("/kubepods/podUID/crio-conmon-ID", "", false, true),
            (
                "/kubepods.slice/kubepods-podU_ID.slice/crio-ID.scope/container",
                "crio-ID.scope",
                true,
                true,
            ),
            (
                "/kubelet-kubepods-besteffort-podU_ID.slice/cri-containerd-ID.scope",
                "cri-containerd-ID.scope",
                true,
                true,
            ),
            (
                "/containerd.service/kubepods-podU_ID.slice:cri-containerd:ID",
                "containerd.service",
                true,
                true,
            ),
            ("/kubepods.slice/kubepods-burstable.slice", "", false, false),
        ] {
            let cgroup = Cgroup::new(fill(path));
            assert_eq!(cgroup.unit().unwrap_or_default(), fill(unit), "{path}");
            assert_eq!(cgroup.container(), in_container.then_some(id.as_str()), "{path}");
            assert_eq!(cgroup.pod_uid().as_deref(), in_pod.then_some(UID), "{path}");
        }
    }
}
