//! Generated code: Node, and a small compiler that does what those seldom do.

#[cfg(target_arch = "x86_64")]
mod inferred;

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use profd_profile::{Profile, Sample};
use profd_tests::{
    Daemon, Running, World, built, count, matches, project_path, read_profile, stacks,
};

/// Worlds have the same pids, so each gives its workloads another `/tmp`, and runs them in it.
const IN_OWN_TMP: [&str; 6] =
    ["unshare", "--mount", "sh", "-c", r#"mount --bind tmp /tmp && cd /tmp && exec "$@""#, "sh"];
/// Another user's container: its first process has a `/tmp` that ends with it.
const CONTAINED: &str = "unshare --pid --fork --kill-child --mount-proc sh -c 'cd /mnt && \
    mount -t tmpfs tmp /tmp && exec setpriv --reuid 1234 --regid 1234 --clear-groups \"$@\"' sh";
/// A copy whose V8 profd does not know. It compiles as early on a busy machine as on a quiet one.
const NODE: &str = "env LD_LIBRARY_PATH=. ./node --no-concurrent-recompilation";
const COPY_NODE: &str = r"for it in $(command -v node) $(ldd $(command -v node) | grep -o '/\S*libnode\S*'); do
    sed s/v8dbg_TaggedSize/v8dbg_SomeOtherx/g $it >tmp/${it##*/}; chmod +x tmp/${it##*/}
done";

fn world(tools: &[&str]) -> Option<World> {
    let world = World::new(tools)?;
    fs::create_dir(world.path("tmp")).unwrap();
    fs::set_permissions(world.path("tmp"), fs::Permissions::from_mode(0o1777)).unwrap();
    let sources = project_path("tests/workloads/jit");
    fs::copy(sources.join("hot.js"), world.path("tmp/hot.js")).unwrap();
    if tools.contains(&"gcc") {
        world.gcc("jit/compiler.c", "tmp/compiler", &[]);
    }
    // Unoptimized and on a busy machine, compiling these takes longer than samples wait.
    if tools.contains(&"node") {
        let profctl = built("profctl");
        world.script(&format!(
            "{COPY_NODE}; '{}' cache warm --cache-dir cache tmp/*node*",
            profctl.display()
        ));
    }
    Some(world)
}

/// The script's last command takes over its pid, which is `$$`.
fn start(world: &World, script: &str) -> Running {
    let mut command = Command::new(IN_OWN_TMP[0]);
    world.spawn(command.args(&IN_OWN_TMP[1..]).args(["bash", "-ec", script]))
}

/// With no daemon.
fn record(world: &World, command: &str) -> Profile {
    let words: Vec<_> = command.split(' ').collect();
    world.profctl(&[&["record", "-o", "out.pb.gz", "--"], &IN_OWN_TMP[..], &words].concat()).ok();
    read_profile(world.path("out.pb.gz"))
}

fn has(sample: &Sample, text: &str) -> bool {
    sample.frames().any(|frame| frame.name.contains(text))
}

/// Of the samples that are `chosen`, at least `percent` are `right`.
#[track_caller]
fn assert_share(
    profile: &Profile,
    percent: u64,
    chosen: impl Fn(&Sample) -> bool,
    right: impl Fn(&Sample) -> bool,
) {
    let is_wrong = |sample: &Sample| chosen(sample) && !right(sample);
    let (all, wrong) = (count(profile, &chosen), count(profile, is_wrong));
    println!("{wrong} of {all} are wrong");
    assert!(all >= 40, "only {all} samples among:\n{}", stacks(profile, |_| true));
    assert!(
        wrong * 100 <= all * (100 - percent),
        "{wrong} of {all}:\n{}",
        stacks(profile, is_wrong)
    );
}

/// Checks the name of the generated frame in each of the compiler's runs.
#[track_caller]
fn assert_runs(profile: &Profile, names: &[&str]) {
    for (runner, name) in ["first_run", "second_run", "third_run"].into_iter().zip(names) {
        let reads =
            |it: &Sample, name: &str| matches(it, &format!("_start;*;main;{runner};{name}"));
        let is_generated = |it: &Sample| {
            it.frames().any(|frame| frame.name == "[jit]" || frame.name.starts_with("jit_"))
        };
        let chosen = |it: &Sample| has(it, runner) && is_generated(it);
        assert_share(profile, 70, chosen, |it| reads(it, name));
        assert_share(profile, 100, chosen, |it| reads(it, name) || reads(it, "[jit]"));
    }
}

fn sample(world: &World, daemon: &Daemon, script: &str) -> Profile {
    let process = start(world, script);
    let pid = process.inner_pid();
    process.finish().ok();
    daemon.profile(&["--pid", &pid])
}

#[test]
fn each_sample_gets_the_name_that_its_address_had_at_the_time() {
    let Some(world) = world(&["gcc"]) else { return };
    let daemon = world.daemon(&[]);
    for steps in [
        "map=jit_a run=300 map=jit_b run=300 map=jit_c run=300",
        "shared map=jit_a run=300 rewrite=jit_b run=300 rewrite=jit_c run=300",
        "dump=jit_a flush run=300 dump=jit_b flush run=300 dump=jit_c flush run=300",
        "dump=jit_a run=300 dump=jit_b run=300 dump=jit_c run=300",
    ] {
        println!("{steps}");
        let profile = sample(&world, &daemon, &format!("exec ./compiler {steps}"));
        assert_runs(&profile, &["jit_a", "jit_b", "jit_c"]);
    }
    let profile = sample(&world, &daemon, "exec ./compiler map=jit_a half=jit_b run=200");
    assert_runs(&profile, &["jit_a"]);

    // The second function runs while its line is held back.
    let profile =
        sample(&world, &daemon, "exec ./compiler map=jit_a run=200 half=jit_b run=200 end");
    assert_runs(&profile, &["jit_a"]);
    assert_share(&profile, 100, |it| has(it, "second_run"), |it| !has(it, "jit_a"));
}

#[test]
fn a_file_that_is_not_plainly_the_process_s_own_is_not_read() {
    let Some(world) = world(&["gcc"]) else { return };
    let daemon = world.daemon(&[]);
    let run = |setup: &str, steps: &str| {
        let prelude = "map=/tmp/perf-$$.map; echo 0 ffffffffffff jit_planted >planted-$$";
        sample(&world, &daemon, &format!("{prelude}; {setup}; exec ./compiler {steps}"))
    };
    assert_runs(&run("mv planted-$$ $map", "run=400"), &["jit_planted"]);
    for (setup, reason) in [
        ("mv planted-$$ $map; chown 1234 $map", "belongs to user 1234"),
        ("ln -s planted-$$ $map", "symbolic link"),
        ("ln planted-$$ $map", "hard link"),
        ("touch $map; mount --bind planted-$$ $map", "mount point"),
        ("mkfifo $map", "no regular file"),
        ("truncate -s 1G planted-$$; mv planted-$$ $map", "larger than 256 MiB"),
    ] {
        assert_runs(&run(setup, "run=400"), &["[jit]"]);
        let problems = daemon.status()["problems"].to_string();
        assert!(problems.contains(reason), "{reason} is not in {problems}");
    }
    let stale = "touch -d '1 minute ago' planted-$$; mv planted-$$ $map";
    assert_runs(&run(stale, "run=300"), &["[jit]"]);
    assert_runs(&run(stale, "rewrite=jit_own run=400"), &["jit_own"]);
}

#[test]
fn a_brief_process_of_another_user_is_named_after_its_namespaces_have_gone() {
    let Some(world) = world(&["gcc", "setpriv"]) else { return };
    let daemon = world.daemon(&[]);
    let script = format!("mount --bind . /mnt; {CONTAINED} ./compiler run=400 map=jit_at_exit");
    start(&world, &script).finish().ok();
    let is_named = |it: &Sample| matches(it, "_start;*;main;first_run;jit_at_exit");
    assert_share(&daemon.profile(&["--comm", "compiler"]), 90, |_| true, is_named);
}

/// The main thread's samples that have generated code, or might have had.
fn is_hot_in_node(sample: &Sample) -> bool {
    let is_generated = |name: &str| name == "[jit]" || name.contains("hot.js");
    sample.label("tid") == sample.label("pid")
        && (sample.is_truncated() || sample.frames().any(|frame| is_generated(frame.name)))
}

fn assert_node(profile: &Profile) {
    let is_hot = |it: &Sample| ["hotOuter", "hotInner", "hotLeaf"].iter().any(|name| has(it, name));
    assert_share(profile, 95, is_hot_in_node, |it| {
        matches(it, "_start;*;node::Start(int, char**)") && is_hot(it) && !has(it, "[jit]")
    });
}

#[test]
fn an_unknown_node_is_named_by_either_flag() {
    let Some(world) = world(&["node", "setpriv"]) else { return };
    assert_node(&record(&world, &format!("{NODE} --perf-prof hot.js 3000")));
    let daemon = world.daemon(&[]);
    let node = format!(
        "{NODE} --perf-basic-prof --logfile=/dev/null --no-logfile-per-isolate hot.js 3000"
    );
    start(&world, &format!("mount --bind . /mnt; {CONTAINED} {node}")).finish().ok();
    assert_node(&daemon.profile(&["--where", "exe=~.*/node(js)?"]));

    // Node's map is preferred to its jitdump, but not one that an earlier process left.
    let stale = "echo 0 ffffffffffff stale >perf-$$.map; touch -d '1 minute ago' perf-$$.map";
    assert_node(&sample(&world, &daemon, &format!("{stale}; exec {NODE} --perf-prof hot.js 3000")));

    let plain = start(&world, &format!("exec {NODE} hot.js 300 wait"));
    plain.wait_for("spent");
    let profile = daemon.profile(&["--pid", &plain.inner_pid()]);
    assert_share(&profile, 95, is_hot_in_node, |it| matches(it, "_start;*;[jit]"));
    let advice = [&format!("(pid {})", plain.inner_pid()), "--perf-basic-prof"];
    assert_advice(&world, &advice);
    let warnings =
        world.profctl(&["query", "--since", "1h", "--pid", &plain.inner_pid()]).ok().stderr;
    assert!(warnings.contains("has no v8dbg_TaggedSize"), "{warnings}");
    daemon.stop().ok();
    assert_advice(&world, &advice);
}

#[track_caller]
fn assert_advice(world: &World, words: &[&str]) {
    let report = world.profctl(&["doctor"]).ok().stdout;
    assert!(words.iter().all(|word| report.contains(word)), "{words:?} is not in:\n{report}");
}
