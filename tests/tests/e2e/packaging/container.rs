//! The Dockerfile's last stage, run as the Kubernetes manifest has it run.

use std::process::Command;

use profd_tests::{World, assert_whole, built, project_path, read_json};
use serde_json::Value;

/// No registry is asked: this machine's libraries stand in for the base image, and the programs
/// under test for the stage that compiles.
const BUILD: &str = r#"
buildah() { command buildah --root images --runroot running --storage-driver vfs "$@"; }
mkdir -p base/{dev,proc,run/profd,sys} build/{source/target/release,etc/ssl/certs}
for program in profd profctl profd-fleet; do
    strip -o build/source/target/release/$program "$1/$program"
    ldd "$1/$program" | grep -o '/[^ ]*' | xargs cp --parents -t base
done
touch build/etc/ssl/certs/ca-certificates.crt
base=$(buildah from scratch)
buildah add --quiet "$base" base /
buildah commit --quiet "$base" docker.io/library/debian:bookworm-slim
buildah build --pull-never --isolation chroot --format docker --build-context build=build \
    --tag profd --file "$0/packaging/Dockerfile" "$0"
cp -a "$(buildah mount "$(buildah from --pull-never profd)")" root
buildah inspect --type image profd >image.json
"#;

/// It shares the processes of its host, and none of its files.
const RUN: &str = r#"
mkdir -p root/var/{cache,lib}/profd
mount --bind -o ro root root
for shared in dev proc sys; do mount --rbind /$shared root/$shared; done
for volume in run/profd var/lib/profd var/cache/profd; do mount -t tmpfs volume root/$volume; done
exec env -i PATH="$PATH" chroot root "$@"
"#;

#[test]
fn the_image_profiles_its_host_from_a_read_only_root() {
    let Some(world) = World::new(&["buildah", "chroot", "gcc", "nsenter", "strip"]) else { return };
    let mut build = Command::new("unshare");
    build.args(["--net", "--mount", "bash", "-euo", "pipefail", "-c", BUILD]);
    world.spawn(build.arg(project_path("")).arg(built("profd").parent().unwrap())).finish().ok();
    let image = read_json(world.path("image.json"));
    let words = |pointer| -> Vec<_> {
        let list = image["Docker"]["config"].pointer(pointer).and_then(Value::as_array).unwrap();
        list.iter().map(|word| word.as_str().unwrap()).collect()
    };

    let mut run = Command::new("unshare");
    run.args(["--mount", "bash", "-euc", RUN, "run"]).args(words("/Entrypoint"));
    let daemon = world.daemon_from(run.args(["--frequency", "997"]));
    let enter = ["--mount", "--root", "--target", &daemon.process.inner_pid()];
    world.run("nsenter", &[&enter, &words("/Healthcheck/Test")[1..]].concat()).ok();

    world.gcc("work.c", "work", &[]);
    let run = world.run("./work", &["500"]).ok();
    assert_whole(&daemon.profile(&["--comm", "work"]), "_start;*;main;work", run.time_in("work"));
}
