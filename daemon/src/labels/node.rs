//! Finds the names of containers and pods in the files that their managers keep on the node.
//!
//! A rootless runtime's files are its user's to write, so none is trusted.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::unistd::User;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, de::DeserializeOwned};

use super::cgroup::{Cgroup, Pod};
use crate::problems::Problems;

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_ENTRIES: usize = 16_384;
/// Kubernetes allows no longer one.
const MAX_NAME_BYTES: usize = 253;
/// The kubelet cuts the names of its links to this length, at the cost of the container's id.
const MAX_LINK_BYTES: usize = 255;
const SHORTEST_ID: usize = 12;

/// The files under one root directory.
pub(crate) struct Node<'a> {
    pub root: &'a Path,
    pub problems: &'a Problems,
}

#[derive(Deserialize)]
struct DockerSettings {
    #[serde(rename = "data-root")]
    data_root: PathBuf,
}

#[derive(Deserialize)]
struct DockerContainer {
    #[serde(rename = "Name")]
    name: String,
}

#[derive(Deserialize)]
struct PodmanContainer {
    id: String,
    #[serde(default)]
    names: Vec<String>,
}

/// Where a runtime keeps its state, and the user who has to own those files, if it is rootless.
struct Store {
    directory: PathBuf,
    owner: Option<u32>,
}

impl Node<'_> {
    /// Gives the cgroup those of its missing names that are here. It waits for the disk.
    pub(crate) fn name(&self, cgroup: &Cgroup) {
        let uid = cgroup.pod_uid();
        if let Some(pod) = uid.as_ref().and_then(|uid| self.pod(uid)) {
            cgroup.pod.get_or_init(|| pod);
        }
        if let Some((namespace, id)) = cgroup.containerd_task()
            && let Some(name) = checked(id).filter(|_| self.is_containerd_namespace(namespace))
        {
            cgroup.is_containerd_task.get_or_init(|| ());
            cgroup.container_name.get_or_init(|| name);
        }
        let Some(id) = cgroup.generated_id() else { return };
        if let Some((pod, name)) = self.kubelet_container(id) {
            cgroup.pod.get_or_init(|| pod);
            cgroup.container_name.get_or_init(|| name);
        } else if uid.is_none() {
            // In a pod, a runtime's own name for a container is not the one that people know.
            let user = cgroup.user().and_then(|uid| User::from_uid(uid.into()).ok()?);
            let name = self.docker(id, user.as_ref()).or_else(|| self.podman(id, user.as_ref()));
            if let Some(name) = name {
                cgroup.container_name.get_or_init(|| name);
            }
        }
    }

    /// From the directory `NAMESPACE_POD_UID`, which is there before any of the pod's containers.
    fn pod(&self, uid: &str) -> Option<Pod> {
        self.list(Path::new("/var/log/pods")).find_map(|entry| {
            let (namespace, name) = entry.strip_suffix(uid)?.strip_suffix('_')?.split_once('_')?;
            Some(Pod { namespace: checked(namespace)?, name: checked(name)? })
        })
    }

    /// From the link `POD_NAMESPACE_CONTAINER-ID.log`, which is made once the container runs.
    fn kubelet_container(&self, id: &str) -> Option<(Pod, String)> {
        self.list(Path::new("/var/log/containers")).find_map(|entry| {
            let (names, its_id) = entry.strip_suffix(".log")?.rsplit_once('-')?;
            let is_cut = entry.len() == MAX_LINK_BYTES && its_id.len() >= SHORTEST_ID;
            let names = (its_id == id || is_cut && id.starts_with(its_id)).then_some(names)?;
            let mut names = names.splitn(3, '_').map(checked);
            Some((Pod { name: names.next()??, namespace: names.next()?? }, names.next()??))
        })
    }

    /// Unlike that of a task, a namespace's directory outlasts the container.
    fn is_containerd_namespace(&self, name: &str) -> bool {
        let configured = self.setting("/etc/containerd/config.toml", &["state"]);
        let mut states = configured.into_iter().chain(["/run/containerd".into()]);
        let tasks = |state: PathBuf| state.join("io.containerd.runtime.v2.task").join(name);
        name == "default" || states.any(|state| self.inside(&tasks(state)).is_dir())
    }

    fn docker(&self, id: &str, user: Option<&User>) -> Option<String> {
        let settings = self.json::<DockerSettings>(Path::new("/etc/docker/daemon.json"), None);
        let usual = ["/var/lib/docker", "/var/snap/docker/common/var-lib-docker"];
        let mut stores = stores(settings.map(|it| it.data_root), usual, user, "docker");
        stores.find_map(|Store { directory, owner }| {
            let path = directory.join("containers").join(id).join("config.v2.json");
            checked(self.json::<DockerContainer>(&path, owner)?.name.trim_start_matches('/'))
        })
    }

    /// Each storage driver has a list of containers, and another of those run with `--rm`.
    fn podman(&self, id: &str, user: Option<&User>) -> Option<String> {
        let usual = ["/var/lib/containers/storage", "/run/containers/storage"];
        let configured = self.setting("/etc/containers/storage.conf", &["storage", "graphroot"]);
        let mut stores = stores(configured, usual, user, "containers/storage");
        stores.find_map(|Store { directory, owner }| {
            let drivers = ["overlay", "btrfs", "vfs", "zfs"].into_iter();
            let lists = drivers.flat_map(|driver| {
                ["", "volatile-"].map(|kind| format!("{driver}-containers/{kind}containers.json"))
            });
            let lists = lists
                .filter_map(|list| self.json::<Vec<PodmanContainer>>(&directory.join(list), owner));
            checked(lists.flatten().find(|container| container.id == id)?.names.first()?)
        })
    }

    /// A path in a TOML file.
    fn setting(&self, file: &str, keys: &[&str]) -> Option<PathBuf> {
        let settings =
            toml::Value::Table(toml::from_slice(&self.read(Path::new(file), None)?).ok()?);
        Some(keys.iter().try_fold(&settings, |table, key| table.get(key))?.as_str()?.into())
    }

    fn list(&self, directory: &Path) -> impl Iterator<Item = String> {
        let entries = self.unless_missing(directory, fs::read_dir(self.inside(directory)));
        let entries = entries.into_iter().flatten().take(MAX_ENTRIES);
        entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok())
    }

    fn json<T: DeserializeOwned>(&self, path: &Path, owner: Option<u32>) -> Option<T> {
        serde_json::from_slice(&self.read(path, owner)?).ok()
    }

    fn read(&self, path: &Path, owner: Option<u32>) -> Option<Vec<u8>> {
        let read = || {
            // A user's link could lead to a device, and a FIFO would never open.
            let link = if owner.is_some() { OFlags::NOFOLLOW } else { OFlags::empty() };
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC | link;
            let file = File::from(rustix::fs::open(self.inside(path), flags, Mode::empty())?);
            let metadata = file.metadata()?;
            if !metadata.is_file() || owner.is_some_and(|owner| owner != metadata.uid()) {
                return Err(io::Error::other("it is no plain file of the runtime's user"));
            }
            if metadata.len() > MAX_FILE_BYTES {
                return Err(io::Error::other("it is over 8 MiB"));
            }
            let mut bytes = Vec::new();
            file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).map(|_| bytes)
        };
        self.unless_missing(path, read())
    }

    fn inside(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Most nodes have only some of these files, so a missing one is no problem.
    fn unless_missing<T>(&self, path: &Path, outcome: io::Result<T>) -> Option<T> {
        let report = |error: &io::Error| {
            if error.kind() != io::ErrorKind::NotFound {
                let path = path.display();
                self.problems.report(format!("cannot read containers' names in {path}: {error}"));
            }
        };
        outcome.inspect_err(report).ok()
    }
}

fn stores(
    configured: Option<PathBuf>,
    usual: [&str; 2],
    user: Option<&User>,
    in_home: &str,
) -> impl Iterator<Item = Store> {
    let rootless = user.map(|user| Store {
        directory: user.dir.join(".local/share").join(in_home),
        owner: Some(user.uid.as_raw()),
    });
    let directories = configured.into_iter().chain(usual.map(PathBuf::from));
    directories.map(|directory| Store { directory, owner: None }).chain(rootless)
}

/// Passes what Kubernetes, Docker or Podman could have accepted as a name.
fn checked(name: &str) -> Option<String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    (is_plain && (1..=MAX_NAME_BYTES).contains(&name.len())).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    const UID: &str = "fedcba9876543210fedcba9876543210";
    const IN_POD: &str = "/kubepods/pod<uid>/<id>";
    const DOCKER: &str = "var/lib/docker/containers/<id>/config.v2.json";

    /// `NAMESPACE/POD/CONTAINER` and the problems, on a node that has these files.
    fn names(cgroup: &str, files: &[(&str, &str)]) -> String {
        let fill = |text: &str| text.replace("<id>", ID).replace("<uid>", UID);
        let (root, problems) = (tempfile::tempdir().unwrap(), Problems::default());
        for (path, text) in files {
            let path = root.path().join(fill(path));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, fill(text)).unwrap();
        }
        let cgroup = Cgroup::new(fill(cgroup));
        Node { root: root.path(), problems: &problems }.name(&cgroup);
        let pod = cgroup.pod.get().map_or("/".into(), |it| format!("{}/{}", it.namespace, it.name));
        let container = cgroup.container_name.get().map_or("", String::as_str);
        format!("{pod}/{container}{}", problems.recent().concat())
    }

    #[test]
    fn the_kubelet_names_pods_and_their_containers() {
        let pod = ("var/log/pods/shop_web-0_<uid>/app/0.log", "");
        let link = ("var/log/containers/web-0_shop_side-car-<id>.log", "");
        let docker = (DOCKER, r#"{"Name": "/k8s_POD_web-0_shop"}"#);
        assert_eq!(names(IN_POD, &[pod, docker]), "shop/web-0/");
        assert_eq!(names(IN_POD, &[pod, link]), "shop/web-0/side-car");
        assert_eq!(names("/elsewhere/<id>", &[link]), "shop/web-0/side-car");
        assert_eq!(names(IN_POD, &[("var/log/containers/a_b_c-0123456789abcdef.log", "")]), "//");

        let long = "p".repeat(220);
        let cut = format!("var/log/containers/{}.log", &format!("{long}_shop_app-{ID}")[..251]);
        assert_eq!(names(IN_POD, &[(&cut, "")]), format!("shop/{long}/app"));
    }

    #[test]
    fn docker_and_podman_name_theirs_wherever_they_keep_their_state() {
        let (docker, podman) =
            (r#"{"Name": "/db"}"#, r#"[{"id": "0"}, {"id": "<id>", "names": ["db"]}]"#);
        for files in [
            &[(DOCKER, docker)][..],
            &[
                ("etc/docker/daemon.json", r#"{"data-root": "/srv"}"#),
                ("srv/containers/<id>/config.v2.json", docker),
            ],
            &[("var/lib/containers/storage/overlay-containers/containers.json", podman)],
            &[
                ("etc/containers/storage.conf", "[storage]\r\ngraphroot = '/srv'"),
                ("srv/btrfs-containers/volatile-containers.json", podman),
            ],
        ] {
            assert_eq!(names("/docker/<id>", files), "//db", "{files:?}");
        }
    }

    #[test]
    fn a_task_of_containerd_is_named_by_its_id_and_no_other_cgroup_is() {
        let tasks = ("run/containerd/io.containerd.runtime.v2.task/shop/other/log", "");
        assert_eq!(names("/default/web", &[]), "//web");
        assert_eq!(names("/shop/web/inner", &[tasks]), "//web");
        let moved = [
            ("etc/containerd/config.toml", "state = '/srv'"),
            ("srv/io.containerd.runtime.v2.task/shop/other/log", ""),
        ];
        assert_eq!(names("/shop/web", &moved), "//web");
        for path in ["/batch/web", "/shop", "/default/<id>", "/system.slice/web.service"] {
            assert_eq!(names(path, &[tasks]), "//", "{path}");
        }
    }

    #[test]
    fn a_rootless_container_is_named_in_its_users_home() {
        let Some(user) = User::from_uid(nix::unistd::geteuid()).unwrap() else { return };
        let home = user.dir.strip_prefix("/").unwrap().display();
        let list = format!("{home}/.local/share/containers/storage/vfs-containers/containers.json");
        let cgroup = format!("/user.slice/user-{}.slice/libpod-<id>.scope", user.uid);
        assert_eq!(names(&cgroup, &[(&list, r#"[{"id": "<id>", "names": ["db"]}]"#)]), "//db");
    }

    #[test]
    fn a_bad_file_gives_no_name() {
        let long = format!(r#"{{"Name": "{}"}}"#, "a".repeat(254));
        for text in ["", "{", "[1]", r#"{"Name": "/"}"#, r#"{"Name": "\u001b[2J"}"#, &long] {
            assert_eq!(names("/docker/<id>", &[(DOCKER, text)]), "//", "{text}");
        }
        let huge = " ".repeat(9 << 20);
        assert!(names("/docker/<id>", &[(DOCKER, &huge)]).ends_with("it is over 8 MiB"));
    }

    #[test]
    fn a_users_fifo_or_link_and_a_strangers_file_are_refused() {
        let (root, problems) = (tempfile::tempdir().unwrap(), Problems::default());
        let at = |name| root.path().join(name);
        fs::write(at("file"), "text").unwrap();
        std::os::unix::fs::symlink(at("file"), at("link")).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(at("fifo")).status().unwrap().success());
        let node = Node { root: root.path(), problems: &problems };
        let own = nix::unistd::geteuid().as_raw();
        assert!(node.read(Path::new("file"), Some(own)).is_some());
        for (name, owner) in [("file", own + 1), ("link", own), ("fifo", own)] {
            assert_eq!(node.read(Path::new(name), Some(owner)), None, "{name}");
        }
        assert_eq!(problems.recent().len(), 3);
    }
}
