//! The labels of containers that real runtimes start.

use std::{fs, path::Path, process::Command};

use profd_tests::{World, assert_whole, eventually};

const IN_WORK: &str = "_start;*;main;work";

/// With a root file system in `image`, and a `/var/lib` of its own.
fn world_with(runtime: &[&str]) -> Option<World> {
    let world = World::new(&[&["gcc", "runc"], runtime].concat())?;
    fs::create_dir(world.path("image")).unwrap();
    world.gcc("work.c", "image/work", &["-static"]);
    world.script("mount -t tmpfs lib /var/lib; mount -t tmpfs shm /dev/shm");
    Some(world)
}

/// Runtimes remove a container's cgroups, but not their parents.
fn remove_cgroup(name: &str) {
    let hierarchies = fs::read_dir("/sys/fs/cgroup").unwrap().map(|entry| entry.unwrap().path());
    for directory in hierarchies.chain([Path::new("/sys/fs/cgroup").into()]) {
        fs::remove_dir(directory.join(name).join("conmon")).ok();
        fs::remove_dir(directory.join(name)).ok();
    }
}

#[test]
fn a_podman_container_has_its_name_and_is_selected_by_its_short_id() {
    let Some(world) = world_with(&["podman"]) else { return };
    let daemon = world.daemon(&[]);
    let parent = format!("profd-test-{}", std::process::id());
    let run = world.script(&format!(
        "pod() {{ podman --runtime runc --cgroup-manager cgroupfs --events-backend none --storage-driver vfs \"$@\"; }}
        tar -C image -cf image.tar .; pod import -q image.tar work >&2
        pod run --name shop-db --network none --cgroup-parent /{parent} \\
            --ulimit nofile=1024 --ulimit nproc=1024 localhost/work /work 1000
        pod ps --all --format '{{{{.ID}}}}' >id"
    ));
    let id = fs::read_to_string(world.path("id")).unwrap();
    assert_eq!(id.trim().len(), 12);
    for condition in [format!("container={}", id.trim()), "container_name=shop-db".to_owned()] {
        let profile = daemon.profile(&["--where", &condition, "--comm", "work"]);
        assert_whole(&profile, IN_WORK, run.time_in("work"));
    }
    remove_cgroup(&parent);
}

#[test]
fn a_containerd_container_has_its_plain_name() {
    let Some(world) = world_with(&["containerd", "ctr"]) else { return };
    let settings = "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']";
    fs::write(world.path("containerd.toml"), settings).unwrap();
    let _containerd = world.spawn(Command::new("containerd").args(["--config", "containerd.toml"]));
    eventually("containerd", || world.run("ctr", &["version"]).status.success().then_some(()));
    let daemon = world.daemon(&[]);
    let namespace = format!("profd-test-{}-tasks", std::process::id());
    let run =
        world.script(&format!("ctr -n {namespace} run --rm --rootfs $PWD/image web-1 /work 1000"));
    for condition in ["container=web-1", "container_name=web-1"] {
        let profile = daemon.profile(&["--where", condition, "--comm", "work"]);
        assert_whole(&profile, IN_WORK, run.time_in("work"));
    }
    remove_cgroup(&namespace);
}
