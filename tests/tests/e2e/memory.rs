//! The growth of memory, the sizes of processes, and OOM kills.

use std::{fs, path::Path};

use profd_profile::Profile;
use profd_tests::{World, count, has_frame, project_path, read_profile, skip, stacks};

use crate::cgroups::Subtree;

const MIB: f64 = (1 << 20) as f64;

pub(crate) fn mebibytes(profile: &Profile, function: &str) -> f64 {
    let has = |it: &profd_profile::Sample| it.frames().any(|frame| frame.function == function);
    profile.samples().filter(has).map(|it| it.value).sum::<u64>() as f64 / MIB
}

/// Each function has its MiB to a tenth, or to two samples.
#[track_caller]
pub(crate) fn assert_sizes(profile: &Profile, expected: &[(&str, f64)]) {
    for &(function, size) in expected {
        let found = mebibytes(profile, function);
        assert!(
            (found - size).abs() <= (size / 10.0).max(2.0),
            "{function} has {found} MiB, not {size}:\n{}",
            stacks(profile, |_| true)
        );
    }
}

pub(crate) fn record(world: &World, profile_type: &str, command: &str) -> Profile {
    world.script(&format!("profctl record --timeout 5m --type {profile_type} -- {command}"));
    read_profile(world.path("profile.pb.gz"))
}

/// With the index that is needed to see Python's frames from the start.
pub(crate) fn python(world: &World) -> String {
    let python =
        world.script("python3 -c 'import os, sys; print(os.path.realpath(sys.executable))'").stdout;
    world.script(&format!(
        r"profctl cache warm {0} $(ldd {0} | grep -Eo '/\S*/lib(c\.|python)\S*')",
        python.trim()
    ));
    format!("{} '{}'", python.trim(), project_path("tests/workloads/memory/known.py").display())
}

#[test]
fn growth_goes_to_the_function_that_touched_it_and_churn_has_none() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("memory/known.c", "known", &[]);
    let profile = record(&world, "memory", "./known blocks");
    assert_sizes(&profile, &[("large", 100.0), ("small", 64.0), ("aligned", 40.0), ("churn", 0.0)]);
    assert_eq!(profile.truncated_count(), 0, "{}", stacks(&profile, |_| true));
    let folded =
        world.script("profctl report profile.pb.gz --focus '^large$' --format folded -o -").stdout;
    let bytes: f64 =
        folded.lines().map(|it| it.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    assert!((bytes / MIB - mebibytes(&profile, "large")).abs() < 1e-6, "{folded}");

    let profile = record(&world, "memory", "./known pages");
    assert_sizes(
        &profile,
        &[("huge", 64.0), ("populated", 64.0), ("shared", 64.0), ("alternate", 400.0)],
    );
    // Four times the error of 800 samples.
    assert!((75.0..125.0).contains(&mebibytes(&profile, "one")), "{}", stacks(&profile, |_| true));
}

#[test]
fn growth_has_the_frames_of_interpreters() {
    let Some(world) = World::new(&["python3", "perl"]) else { return };
    let profile = record(&world, "memory", &python(&world));
    assert_sizes(&profile, &[("large", 150.0), ("small", 50.0), ("churn", 0.0)]);
    // Its unwinder is a program of its own.
    world.script("profctl cache warm $(command -v perl)");
    let command =
        r#"perl -e 'sub hoard { push @all, "x" x (1 << 20) . $_ for 1..100 } sleep 2; hoard'"#;
    for profile_type in ["memory", "heap"] {
        let profile = record(
            &world,
            profile_type,
            &format!("{}; kill 9, $$' || :", command.trim_end_matches('\'')),
        );
        assert_sizes(&profile, &[("main::hoard", 102.0)]);
    }
}

#[test]
fn the_history_has_sizes_and_with_its_setting_growth() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("memory/known.c", "known", &[]);
    let daemon = world.daemon(&["--window=1s", "--memory"]);
    let process = world.start("exec ./known pages 600");
    process.wait_for("done");
    assert_sizes(&daemon.profile(&["--type", "memory", "--comm", "known"]), &[("main", 592.0)]);
    world.script("sleep 3");
    let timeline = world
        .script("profctl timeline --since 1s --step 1s --type resident --group-by comm --json")
        .json();
    let size = timeline["busiest"]["groups"]["known"].as_f64().unwrap();
    assert!((560.0..620.0).contains(&size), "{timeline}");
    let table = world.script("profctl query --since 1s --type resident --comm known").stdout;
    assert!(
        table.contains(" MiB ") && table.contains("COMM") && table.contains("known"),
        "{table}"
    );
    let sizes = world.script("profctl labels comm --type resident --comm known").stdout;
    assert!(sizes.contains(" MiB  known"), "{sizes}");
    world.profctl(&["query", "--since=1h", "--type=heap"]).fails(1, &["record --type heap"]);
    daemon.stop().ok();

    let _daemon = world.daemon(&["--state-dir=other"]);
    world.profctl(&["query", "--since=1h", "--type=memory"]).fails(1, &["`memory = true`"]);
    assert_sizes(&record(&world, "memory", "./known blocks"), &[("large", 100.0)]);
}

/// Has the kernel kill `./known`, which leaks, in a cgroup of 100 MiB.
fn kill_a_leak(world: &World) -> Option<()> {
    let limit = |(mount, file): (&str, &str)| {
        let cgroup = Subtree::new(world, Path::new(mount))?;
        fs::OpenOptions::new().write(true).open(cgroup.directory.join(file)).ok()?;
        fs::write(cgroup.directory.join(file), "100M").ok()?;
        for (file, none) in [("memory.swappiness", "0"), ("memory.swap.max", "0")] {
            fs::write(cgroup.directory.join(file), none).ok();
        }
        Some(cgroup)
    };
    let hierarchies =
        [("/sys/fs/cgroup/memory", "memory.limit_in_bytes"), ("/sys/fs/cgroup", "memory.max")];
    let cgroup =
        hierarchies.into_iter().find_map(limit).or_else(|| skip("no memory cgroup can be made"))?;
    world.gcc("memory/known.c", "known", &[]);
    let procs = cgroup.directory.join("cgroup.procs").display().to_string();
    world.script(&format!("sh -c 'echo 0 >{procs}; exec ./known leak' || [ $? = 137 ]"));
    Some(())
}

/// Gives the victim's MiB, and the profile from the command that `events` suggests after a restart.
fn explain_a_kill(flags: &[&str]) -> Option<(f64, Profile)> {
    let world = World::new(&["gcc"])?;
    let daemon = world.daemon(flags);
    kill_a_leak(&world)?;
    daemon.profile(&[]);
    daemon.stop().ok();

    let _daemon = world.daemon(&[]);
    let events = world.script("profctl events --json").json();
    let [kill] = &events["rows"].as_array().unwrap()[..] else { panic!("{events}") };
    let size = kill["resident_bytes"].as_f64().unwrap() / MIB;
    assert!(
        kill["kind"] == "oom_kill" && kill["comm"] == "known" && (90.0..110.0).contains(&size),
        "{kill}"
    );
    assert!(kill["cgroup"].as_str().unwrap().starts_with('/'), "{kill}");
    let text = world.script("profctl events").stdout;
    assert!(text.contains("OOM kill of known (pid "), "{text}");
    world.script(&format!("{} -o grown.pb.gz", text.lines().last().unwrap()));
    Some((size, read_profile(world.path("grown.pb.gz"))))
}

#[test]
fn an_oom_kill_is_explained_in_bytes() {
    explain_a_kill(&["--memory"])
        .inspect(|(size, profile)| assert_sizes(profile, &[("leak", *size)]));
}

#[test]
fn an_oom_kill_is_explained_with_nothing_prepared() {
    let Some((_, profile)) = explain_a_kill(&[]) else { return };
    let in_leak = count(&profile, |it| has_frame(it, "leak"));
    assert!(in_leak >= 5 && 2 * in_leak > profile.total_count(), "{}", stacks(&profile, |_| true));
}
