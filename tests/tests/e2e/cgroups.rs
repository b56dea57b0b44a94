//! Labels from cgroups, and sampling that is limited to chosen processes.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use profd_profile::Profile;
use profd_tests::{
    Daemon, Finished, World, assert_whole, built, count, eventually, has_frame, read_profile, skip,
};
use rustix::process::Signal;

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const IN_WORK: &str = "_start;*;main;work";
/// Whichever of these are mounted: v2, v2 beside v1, and systemd's v1.
const HIERARCHIES: [&str; 3] =
    ["/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"];

/// A cgroup of the test's own, which is removed with all that is below it.
pub(crate) struct Subtree {
    pub directory: PathBuf,
    /// Its path in the hierarchy.
    path: String,
}

impl Subtree {
    pub(crate) fn new(world: &World, mount: &Path) -> Option<Self> {
        let name = world.path("").file_name().unwrap().to_str().unwrap().to_owned();
        // In a cgroup namespace, the mounts do not show the paths that the kernel has.
        let sees_all =
            fs::read_link("/proc/self/ns/cgroup").unwrap() == Path::new("cgroup:[4026531835]");
        let directory = mount.join(&name);
        (sees_all && mount.join("cgroup.procs").exists() && fs::create_dir(&directory).is_ok())
            .then(|| Self { directory, path: format!("/{name}") })
    }

    fn in_each_hierarchy(world: &World) -> Vec<Self> {
        let subtrees: Vec<_> =
            HIERARCHIES.iter().filter_map(|it| Self::new(world, Path::new(it))).collect();
        if subtrees.is_empty() {
            skip::<()>("no cgroup can be made in the host's hierarchies");
        }
        subtrees
    }

    /// Runs a shell command in a cgroup below it, which exists only for that time.
    fn run(&self, world: &World, cgroup: &str, command: &str) -> Finished {
        let directory = self.directory.join(cgroup);
        fs::create_dir_all(&directory).unwrap();
        let procs = directory.join("cgroup.procs");
        let finished = world.script(&format!("echo 0 >'{}'; exec {command}", procs.display()));
        remove(&self.directory.join(cgroup.split('/').next().unwrap()));
        finished
    }
}

impl Drop for Subtree {
    fn drop(&mut self) {
        remove(&self.directory);
    }
}

fn remove(cgroup: &Path) {
    let below = fs::read_dir(cgroup).unwrap().map(|entry| entry.unwrap().path());
    below.filter(|path| path.is_dir()).for_each(|path| remove(&path));
    eventually("an empty cgroup", || fs::remove_dir(cgroup).ok());
}

/// Builds `work`, with a link for each name by which its runs are told apart.
fn world_with(names: &str) -> Option<World> {
    let world = World::new(&["gcc"])?;
    world.gcc("work.c", "work", &[]);
    world.script(&format!("for name in {names}; do ln work $name; done"));
    Some(world)
}

fn samples_of(profile: &Profile, comm: &str) -> u64 {
    count(profile, |sample| sample.label("comm") == Some(comm))
}

#[track_caller]
fn assert_sampled(daemon: &Daemon, comm: &str, run: &Finished) {
    assert_whole(&daemon.profile(&["--comm", comm]), IN_WORK, run.time_in("work"));
}

#[test]
fn pods_and_containers_get_their_names_from_files_on_the_node() {
    let Some(world) = world_with("in_pod in_docker") else { return };
    for subtree in Subtree::in_each_hierarchy(&world) {
        world.script(&format!(
            r#"rm -rf state; mount -t tmpfs log /var/log; mount -t tmpfs lib /var/lib
            mkdir -p /var/log/{{containers,pods/shop_web-0_1858680e-b044-4fd5-9dd4-f137e30e2180}}
            mkdir -p /var/lib/docker/containers/{ID}
            echo '{{"Name": "/db"}}' >/var/lib/docker/containers/{ID}/config.v2.json"#
        ));
        let daemon = world.daemon(&[]);
        let in_docker = subtree.run(&world, &format!("docker/{ID}"), "./in_docker 300");
        let selection = ["--where", "container_name=db", "--where", "pod=", "--comm", "in_docker"];
        assert_whole(&daemon.profile(&selection), IN_WORK, in_docker.time_in("work"));

        // The kubelet makes its link once the container runs.
        let pod = "kubepods.slice/kubepods-pod1858680e_b044_4fd5_9dd4_f137e30e2180.slice";
        let link = format!("ln -s nowhere /var/log/containers/web-0_shop_app-{ID}.log");
        let command = format!("./in_pod 300 sh -c '{link}; exec sleep 2'");
        let unit = format!("cri-containerd-{ID}.scope");
        let in_pod = subtree.run(&world, &format!("{pod}/{unit}"), &command);
        let (unit, container) = (format!("unit={unit}"), format!("container={ID}"));
        let labels = ["comm=in_pod", "pod=web-0", "namespace=shop", &unit, &container];
        let selection = labels.map(|label| ["--where", label]).concat();
        assert_whole(&daemon.profile(&selection), IN_WORK, in_pod.time_in("work"));

        let inside = format!("{}/{pod}/{}", subtree.directory.display(), &unit["unit=".len()..]);
        let script = format!("mkdir -p {inside}; echo 0 >{inside}/cgroup.procs; exec ./work 300");
        let record = ["record", "--where", "container_name=app", "-o", "app.pb.gz", "--"];
        let recorded = world.profctl(&[&record[..], &["sh", "-c", &script]].concat()).ok();
        let profile = read_profile(world.path("app.pb.gz"));
        assert_whole(&profile, IN_WORK, recorded.time_in("work"));
        daemon.stop().ok();
    }
}

#[test]
fn chosen_units_and_cgroups_count_from_their_first_tick_and_no_others_do() {
    let Some(world) = world_with("first again instance escaped below other") else { return };
    for subtree in Subtree::in_each_hierarchy(&world) {
        world.script("rm -rf state");
        let cgroup = format!("{}/batch", subtree.path);
        let units = "profd-test-web,profd-test-job@.service,cpu.profd-test.scope";
        let daemon = world.daemon(&["--only-unit", units, "--only-cgroup", &cgroup]);
        for cgroup in ["profd-test-web.service2", "batches", "deeper/batch"] {
            subtree.run(&world, cgroup, "./other 100");
        }
        let status = daemon.status();
        assert_eq!(status["samples"]["total"], 0, "{status:#}");
        assert_eq!(status["binaries"]["indexed"], 0, "{status:#}");
        assert!(daemon.counter("/samples/skipped") > 150, "{status:#}");

        for (comm, cgroup) in [
            ("first", "system.slice/profd-test-web.service"),
            ("again", "system.slice/profd-test-web.service/workers"),
            ("instance", "profd-test-job@7.service"),
            ("escaped", "_cpu.profd-test.scope"),
            ("below", "batch/a/b"),
        ] {
            assert_sampled(&daemon, comm, &subtree.run(&world, cgroup, &format!("./{comm} 200")));
        }
        daemon.stop().ok();
    }
}

#[test]
fn a_running_process_counts_once_it_is_moved_into_a_chosen_cgroup() {
    let Some(world) = world_with("moved") else { return };
    for subtree in Subtree::in_each_hierarchy(&world) {
        world.script("rm -rf state");
        let daemon = world.daemon(&["--only-cgroup", &subtree.path]);
        let moved = world.spawn(Command::new("./moved").arg("600000"));
        std::thread::sleep(std::time::Duration::from_millis(200));
        assert_eq!(daemon.counter("/samples/total"), 0);
        fs::write(subtree.directory.join("cgroup.procs"), moved.id().to_string()).unwrap();
        eventually("samples", || (daemon.counter("/samples/total") > 50).then_some(()));
    }
}

#[test]
fn samples_from_before_a_move_do_not_get_the_new_cgroup() {
    let Some(world) = world_with("before after") else { return };
    for subtree in Subtree::in_each_hierarchy(&world) {
        world.script("rm -rf state");
        let daemon = world.daemon(&[]);
        daemon.process.signal(Signal::STOP);
        let script = format!(
            "mkdir {0}/old {0}/new; echo 0 >{0}/old/cgroup.procs
        exec ./before 200 sh -c 'echo 0 >{0}/new/cgroup.procs; echo moved; exec ./after 600000'",
            subtree.directory.display()
        );
        let moving = world.spawn(Command::new("bash").args(["-ec", &script]));
        moving.wait_for("moved");
        daemon.process.signal(Signal::CONT);

        let selection = format!("cgroup={}/new", subtree.path);
        let in_new = || Some(daemon.profile(&["--where", &selection]));
        let in_new = eventually("samples", || in_new().filter(|it| samples_of(it, "after") > 0));
        assert_eq!(samples_of(&in_new, "before"), 0);
        assert!(samples_of(&daemon.profile(&[]), "before") > 100);
    }
}

#[test]
fn under_v1_processes_that_moved_and_ended_unseen_have_their_new_unit() {
    let Some(world) = world_with("parent first second") else { return };
    let is_v1 = |subtree: &Subtree| !subtree.directory.join("cgroup.type").exists();
    // A host with v2 alone has none.
    for subtree in Subtree::in_each_hierarchy(&world).into_iter().filter(is_v1) {
        let daemon = world.daemon(&[]);
        let script = format!(
            "cd {}; mkdir {{parent,first,second}}.service; echo 0 >parent.service/cgroup.procs
            {1}/parent 100; echo started; until [ -e {1}/go ]; do sleep 0.05; done
            for it in first second first second; do
                (echo 0 >$it.service/cgroup.procs; exec {1}/$it 30)
            done
            echo ended; exec sleep 600",
            subtree.directory.display(),
            world.path("").display()
        );
        let parent = world.spawn(Command::new("bash").args(["-ec", &script]));
        parent.wait_for("started");
        daemon.profile(&[]);
        daemon.process.signal(Signal::STOP);
        fs::write(world.path("go"), "").unwrap();
        parent.wait_for("ended");
        daemon.process.signal(Signal::CONT);

        let profile = daemon.profile(&[]);
        for comm in ["parent", "first", "second"] {
            let own = profile.samples().filter(|it| it.label("comm") == Some(comm));
            let units: HashSet<_> = own.map(|it| it.label("unit")).collect();
            assert_eq!(units, [Some(&*format!("{comm}.service"))].into());
        }
    }
}

#[test]
fn a_thread_that_is_exiting_does_not_rule_out_its_process() {
    const CHILDREN: usize = 100;
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("thread_churn.c", "thread_churn", &["-pthread"]);
    let daemon = world.daemon(&["--only-executable", "thread_churn"]);
    world.run("./thread_churn", &[&CHILDREN.to_string()]).ok();
    let profile = daemon.profile(&["--comm", "thread_churn"]);
    let working = profile.samples().filter(|it| has_frame(it, "work"));
    let sampled: HashSet<_> = working.map(|it| it.label("pid").unwrap()).collect();
    assert_eq!(sampled.len(), CHILDREN);
}

#[test]
fn chosen_executables_count_across_upgrades_mounts_and_links() {
    let Some(world) = world_with("by_name by_name_not target other") else { return };
    world.script("mkdir mounted; mount -t tmpfs own mounted; ln -s target link; cp work app");
    let paths = ["app", "mounted", "link"].map(|name| world.path(name).display().to_string());
    let daemon = world.daemon(&["--only-executable", &format!("by_name,{}", paths.join(","))]);

    // The old version waits until it has been replaced, and a reload has voided its verdict.
    let old = world.spawn(Command::new("./app").arg("1500"));
    old.signal(Signal::STOP);
    world.script("cp work new; mv new app; mkdir mounted/bin; cp work mounted/bin/inside");
    daemon.process.signal(Signal::HUP);
    daemon.process.wait_for("reloaded the settings");
    old.signal(Signal::CONT);
    let time = old.finish().ok().time_in("work") + world.run("./app", &["300"]).time_in("work");
    assert_whole(&daemon.profile(&["--comm", "app"]), IN_WORK, time);

    for (comm, path) in
        [("by_name", "./by_name"), ("link", "./link"), ("inside", "mounted/bin/inside")]
    {
        assert_sampled(&daemon, comm, &world.run(path, &["200"]));
    }
    // One process runs all three, and only its time in the second counts.
    let before = samples_of(&daemon.profile(&[]), "by_name");
    world.run("./other", &["100", "./by_name", "200", "./by_name_not", "100"]).ok();
    let profile = daemon.profile(&[]);
    assert!(samples_of(&profile, "by_name") > before + 100);
    let is_working = |sample: &profd_profile::Sample| has_frame(sample, "spin");
    let is_other = |comm: Option<&str>| matches!(comm, Some("other" | "by_name_not"));
    assert_eq!(count(&profile, |it| is_other(it.label("comm")) && is_working(it)), 0);
}

#[test]
fn a_reload_changes_the_limit_and_clients_are_told_of_it() {
    let Some(world) = world_with("one two three") else { return };
    fs::write(world.path("profd.toml"), "only_executables = ['one']").unwrap();
    let daemon = world.daemon_from(Command::new(built("profd")).env("PROFD_CONFIG", "profd.toml"));
    let reload = |settings: &str, executables: serde_json::Value| {
        daemon.reload(settings, |status| status["limit"]["executables"] == executables);
    };
    let status = world.profctl(&["status"]).ok().stdout;
    assert!(status.contains("only_executables: one") && status.contains("skipped"), "{status}");
    let recorded = world.profctl(&["record", "--", "./two", "100"]).ok();
    assert!(recorded.stderr.contains("only_executables: one"), "{recorded:?}");

    reload("only_executables = ['tw*']", ["tw*"].into());
    world.run("./one", &["100"]).ok();
    assert_sampled(&daemon, "two", &world.run("./two", &["300"]));
    assert_eq!(samples_of(&daemon.profile(&[]), "one"), 0);

    reload("", serde_json::Value::Null);
    let recorded = world.profctl(&["record", "--", "./three", "200"]).ok();
    assert!(!recorded.stderr.contains("only_"), "{recorded:?}");
    assert_sampled(&daemon, "three", &recorded);

    fs::write(world.path("profd.toml"), "\nonly_cgroups = ['system.slice']").unwrap();
    let checked = world.run(built("profd"), &["--config", "profd.toml", "--check-config"]);
    checked.fails(1, &["line 2", "no cgroup's path"]);
}
