//! Runs the workloads in `tests/workloads/known`, which have the same modes in each language.

use std::{path::Path, time::Duration};

use profd_profile::{Frame, Profile, Sample};
use profd_tests::{Daemon, Running, World, count, eventually, project_path, read_profile, stacks};

use serde_json::json;

use crate::{
    hung,
    managed::{self, assert_none, assert_share, has_function, is_whole_and_named},
    off_cpu,
};

/// One build of one runtime, with a daemon.
pub(crate) struct Known<'a> {
    pub world: &'a World,
    /// The workload's file, and the command that runs it.
    file: &'static str,
    command: String,
    daemon: Daemon<'a>,
}

/// With the workloads in `known/`, and with an index of the runtime that one of `binaries` holds.
pub(crate) fn world(binaries: &str) -> Option<World> {
    let world = World::new(&[])?;
    // Unoptimized and on a busy machine, indexing takes longer than samples wait.
    world.script(&format!(
        r"cp -r '{}' known; mkdir app
        profctl cache warm $(realpath {binaries} $(ldd /bin/sh {binaries} 2>/dev/null |
            grep -Eo '/\S*/lib(c\.|ruby|perl|luajit)\S*' | tr -d : | sort -u))",
        project_path("tests/workloads/known").display()
    ));
    Some(world)
}

fn is_own(frame: &Frame) -> bool {
    Path::new(frame.file).file_stem().is_some_and(|it| it.eq_ignore_ascii_case("known"))
}

impl<'a> Known<'a> {
    /// `FLAGS` in the command stands for those of each run.
    pub(crate) fn new(world: &'a World, file: &'static str, command: String) -> Self {
        Self { world, file, command, daemon: world.daemon(&[]) }
    }

    /// As in a container, its files are in a mount that only it has.
    fn contained(&self, flags: &str, mode: &str) -> String {
        let command = self.command.replace("FLAGS", flags);
        format!(
            "unshare --mount sh -ec 'mount -t tmpfs app app; cp known/* app; cd app; exec env {command} {mode}'"
        )
    }

    /// What a command has done while it was named `started`.
    pub(crate) fn record(&self, command: &str) -> Profile {
        println!("{command}");
        self.world.script(&format!(
            "profctl record --timeout 5m -- {command}
            profctl report profile.pb.gz --where comm=started -o started.pb.gz"
        ));
        read_profile(self.world.path("started.pb.gz"))
    }

    pub(crate) fn sample(&self, flags: &str, mode: &str) -> Profile {
        self.record(&self.contained(flags, &format!("{mode} 400")))
    }

    /// A frame of `expected` is a function and the comment on its line.
    #[track_caller]
    pub(crate) fn assert_stack(&self, profile: &Profile, expected: &str) {
        managed::assert_stack(
            profile,
            &format!("tests/workloads/known/{}", self.file),
            is_own,
            expected,
        );
        assert_has_own_frames(profile, 99);
    }

    /// The mode `native` has a native function between two of its own.
    #[track_caller]
    pub(crate) fn assert_interleaved(&self, flags: &str, expected: &str, native: &str) {
        let profile = self.sample(flags, "native");
        self.assert_stack(&profile, expected);
        let is_between = |sample: &Sample| {
            let frames: Vec<_> = sample.frames().collect();
            let at = frames.iter().rposition(|it| it.name.contains(native));
            at.is_some_and(|at| frames[..at].iter().any(is_own) && frames[at..].iter().any(is_own))
        };
        assert!(
            count(&profile, is_between) >= profile.total_count() / 2,
            "{}",
            stacks(&profile, |_| true)
        );
    }

    /// Most of the time is in calls and returns.
    #[track_caller]
    pub(crate) fn assert_calls(&self, flags: &str) {
        let profile = self.sample(flags, "calls");
        assert_share(&profile, 98, is_whole_and_named);
        assert_has_own_frames(&profile, 97);
        managed::assert_callers(&profile, is_own, &["run", "calls", "sum", "area", "leaf"]);
    }

    /// `annotate` finds a method of the last profile by its short name, and does not doubt its source.
    #[track_caller]
    pub(crate) fn assert_annotated(&self) {
        let ran = self.world.script("profctl annotate spin started.pb.gz --source-dir known");
        assert!(
            ran.stdout.contains(" spin") && ran.stderr.is_empty(),
            "{}{}",
            ran.stdout,
            ran.stderr
        );
    }

    /// `even` and `odd` run code with `Even` and `Oddd` in its name, at the same addresses.
    #[track_caller]
    pub(crate) fn assert_churn(&self, flags: &str) {
        let profile = self.sample(flags, "churn");
        let has = |sample: &Sample, word: &str| {
            sample.frames().any(|it| it.kind.is_runtime() && it.name.contains(word))
        };
        assert!(
            ["Even", "Oddd"].iter().all(|name| count(&profile, |it| has(it, name)) >= 5),
            "{}",
            stacks(&profile, |_| true)
        );
        assert_none(&profile, |it| {
            has(it, "even") && has(it, "Oddd") || has(it, "odd") && has(it, "Even")
        });
    }

    /// `dump` and off-CPU time have the frames of a thread that fell asleep before, or meanwhile.
    #[track_caller]
    pub(crate) fn assert_asleep(&self, function: &str) {
        let process = self.start("stuck 1");
        process.wait_for("ready");
        let threads = eventually("its sleep", || {
            let threads = hung::dump(self.world, &process);
            threads.iter().all(|it| it["state"] == "blocked").then_some(threads)
        });
        let (stuck, text) = (
            hung::count(&threads, "blocked", |it| it["symbol"] == function),
            json!(threads).to_string(),
        );
        assert!(stuck == 1 && !text.contains("[truncated]"), "{text}");

        let command = self.contained("", "stuck 1");
        self.world.script(&format!(
            "profctl record --off-cpu --timeout 5m -- bash -c \"exec 3< <(exec {command}); read -u 3; sleep .3; kill \\$!\""
        ));
        let profile = read_profile(self.world.path("profile.pb.gz"));
        let asleep = off_cpu::time(&profile, |it| has_function(it, function));
        assert!(asleep > Duration::from_millis(200), "{}", stacks(&profile, |_| true));
    }

    pub(crate) fn start(&self, mode: &str) -> Running {
        self.world.start(&format!("exec {}", self.contained("", mode)))
    }

    /// While it runs, `status` has the runtime under this name, without a problem.
    #[track_caller]
    pub(crate) fn assert_status(&self, name: &str) {
        let _process = self.start("plain 600000");
        let runtime = eventually("its samples", || {
            let all = self.daemon.status()["runtimes"].take();
            let has_samples =
                |it: &&serde_json::Value| it["samples"].as_u64() > Some(0) && it["name"] != "JIT";
            all.as_array()?.iter().find(has_samples).cloned()
        });
        assert!(
            runtime["name"].as_str().unwrap().starts_with(name)
                && runtime["problem"].as_str().is_none_or(str::is_empty),
            "{runtime}"
        );
    }
}

/// Of the threads that run the workload, and while the BEAM has a process to run.
#[track_caller]
fn assert_has_own_frames(profile: &Profile, percent: u64) {
    let has_own = |sample: &Sample| sample.frames().any(|it| is_own(&it));
    let threads: Vec<_> =
        profile.samples().filter(has_own).map(|it| it.label("tid").unwrap().to_owned()).collect();
    let is_other = |it: &Sample| {
        !threads.iter().any(|tid| it.label("tid") == Some(tid)) || has_function(it, "erts_schedule")
    };
    assert_share(profile, percent, |it| has_own(it) || is_other(it));
}
