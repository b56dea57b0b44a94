//! Real JVMs, started with no flag for profd.

use std::process::Command;

use profd_profile::{Frame, Profile, Sample};
use profd_tests::{Daemon, Running, World, count, has_frame, if_installed, project_path};

use crate::managed::{self, assert_none, assert_share, has_function as has, is_whole_and_named};

pub(crate) const LEAF: &str = "Known.outer:outer;Known.middle:middle;Known.spin:spin;";

/// A world with the workloads compiled, and a JDK as `jdk`.
pub(crate) struct Setting {
    pub world: World,
}

impl Setting {
    /// `None` is Debian's.
    pub(crate) fn new(version: Option<&str>) -> Option<Self> {
        let world = World::new(&["gcc", "java", "javac"])?;
        let java = match version {
            Some(version) => {
                if_installed(&format!("jdk-{version}/bin/java"))?.display().to_string()
            }
            None => "$(command -v java)".to_owned(),
        };
        let sources = project_path("tests/workloads/java");
        world.script(&format!(
            "ln -s $(dirname $(realpath {java}))/.. jdk
            jdk/bin/javac -d . '{}'/{{Known,Churn,Copy0000}}.java",
            sources.display()
        ));
        world.gcc(
            "java/detour.c",
            "libdetour.so",
            &["-shared", "-fPIC", "-Ijdk/include", "-Ijdk/include/linux"],
        );
        let setting = Self { world };
        setting.warm("jdk");
        Some(setting)
    }

    /// Unoptimized and on a busy machine, indexing takes longer than samples wait.
    pub(crate) fn warm(&self, jdk: &str) {
        let found = self
            .world
            .script(&format!("realpath $(find {jdk}/ -path '*/server/libjvm.so') {jdk}/bin/java"));
        self.world
            .profctl(&[&["cache", "warm"], &found.stdout.lines().collect::<Vec<_>>()[..]].concat())
            .ok();
    }

    pub(crate) fn start(&self, jdk: &str, arguments: &str) -> Running {
        let mut java = Command::new(self.world.path(jdk).join("bin/java"));
        self.world.spawn(
            java.args(["-Xmx64m", "-XX:-UsePerfData", "-cp", "."]).args(arguments.split(' ')),
        )
    }

    /// The hot thread's samples, asked for once the JVM has ended.
    fn sample(&self, daemon: &Daemon, arguments: &str) -> Profile {
        println!("{arguments}");
        let java = self.start("jdk", arguments);
        let pid = java.inner_pid();
        java.finish().ok();
        daemon.profile(&["--pid", &pid, "--where", "thread=hot"])
    }

    /// A JDK called `other`, whose library is what `script` makes of `$old` as `$new`.
    pub(crate) fn copy_jdk(&self, script: &str) {
        self.world.script(&format!(
            "cp -rs $(realpath jdk) other; cp --remove-destination jdk/bin/java other/bin
            old=jdk/lib/server/libjvm.so new=other/lib/server/libjvm.so; rm $new; {script}"
        ));
        self.warm("other");
    }
}

/// The workload's methods, and the C between them.
fn is_own(frame: &Frame) -> bool {
    frame.function.starts_with("Known")
        || ["Java_Known_detour", "call_back"].contains(&frame.function)
}

#[track_caller]
pub(crate) fn assert_stack(profile: &Profile, expected: &str) {
    managed::assert_stack(profile, "tests/workloads/java/Known.java", is_own, expected);
}

#[track_caller]
pub(crate) fn assert_calls(profile: &Profile, percent: u64) {
    assert_share(profile, percent, is_whole_and_named);
    managed::assert_callers(profile, is_own, &["run", "call", "sum", "area", "leaf"]);
}

fn assert_version(version: Option<&str>, collectors: &[&str]) -> Option<()> {
    let setting = Setting::new(version)?;
    let daemon = setting.world.daemon(&[]);
    let recursion = "Known.recurse:recurse;".repeat(599);
    let lambda = "Known.run:lambda;Known$$Lambda.getAsInt;Known.lambda$run$0:lambda;";
    for (arguments, callers) in [
        ("Known plain 600", "Known.run:plain;"),
        ("-Xint Known plain 400", "Known.run:plain;"),
        ("Known deep 600", &format!("Known.run:deep;{recursion}Known.recurse:bottom;")),
        ("Known native 600", "Known.run:native;Known.detour;Java_Known_detour;call_back;"),
        ("Known lambda 1000", lambda),
    ] {
        assert_stack(&setting.sample(&daemon, arguments), &format!("{callers}{LEAF}"));
    }
    assert_stack(&setting.sample(&daemon, "Known copy 600"), "Known.run;Known.copy:copy;");
    for flags in ["-Xint", "-XX:-Inline -XX:TieredStopAtLevel=1", "-XX:-Inline"] {
        assert_calls(&setting.sample(&daemon, &format!("{flags} Known calls 600")), 99);
    }
    for collector in collectors {
        let profile = setting.sample(&daemon, &format!("-XX:+Use{collector}GC Churn 1200"));
        let has = |it: &Sample, prefix: &str| {
            it.frames().any(|it| it.module() == "[jvm]" && it.function.starts_with(prefix))
        };
        assert!(
            count(&profile, |it| has(it, "Even")).min(count(&profile, |it| has(it, "Oddd"))) >= 10
        );
        assert_none(&profile, |it| {
            has(it, "Churn.even") && has(it, "Oddd") || has(it, "Churn.odd") && has(it, "Even")
        });
    }
    managed::assert_listed(&daemon, "HotSpot ", &setting.start("jdk", "Known plain 60000"));
    Some(())
}

#[test]
fn debians_build() {
    assert_version(None, &["G1", "Z"]);
}

#[test]
fn version_8() {
    assert_version(Some("8"), &["Parallel"]);
}

#[test]
fn version_11() {
    assert_version(Some("11"), &["G1"]);
}

#[test]
fn version_21() {
    assert_version(Some("21"), &["Parallel"]);
}

#[test]
fn version_25() {
    assert_version(Some("25"), &["G1", "Z"]);
}

#[test]
fn a_virtual_thread_has_its_mounted_frames() {
    let Some(setting) = Setting::new(Some("25")) else { return };
    let source = project_path("tests/workloads/java/Virtual.java");
    setting.world.script(&format!("jdk/bin/javac -cp . -d . '{}'", source.display()));
    let daemon = setting.world.daemon(&[]);
    for (way, root) in
        [("stay", "java.util.concurrent.ForkJoinWorkerThread.run"), ("yield", "Virtual.resume")]
    {
        let java = setting.start("jdk", &format!("Virtual {way} 800"));
        let pid = java.inner_pid();
        java.finish().ok();
        let profile = daemon.profile(&["--pid", &pid, "--where", "thread=~ForkJoin.*"]);
        assert!(count(&profile, |it| has(it, "Known.spin")) >= 40);
        assert_share(&profile, 99, |it| {
            !has(it, "Known.spin") || has(it, root) && has(it, "Known.outer")
        });
    }
}

#[test]
fn a_jvm_that_ran_before_the_daemon_in_a_container_has_its_waits_named() {
    let Some(setting) = Setting::new(None) else { return };
    let contained = "unshare --pid --fork --kill-child --mount-proc \
        setpriv --reuid 1234 --regid 1234 --clear-groups jdk/bin/java -Xmx64m -cp . Known nap 600000";
    let java = setting.world.spawn(Command::new("bash").args(["-c", &format!("exec {contained}")]));
    java.wait_for("started");
    let _daemon = setting.world.daemon(&[]);
    setting
        .world
        .profctl(&[
            "record",
            "--off-cpu",
            "-d",
            "1500ms",
            "--where",
            "thread=hot",
            "-o",
            "out.pb.gz",
        ])
        .ok();
    assert_stack(
        &profd_tests::read_profile(setting.world.path("out.pb.gz")),
        "Known.run;Known.nap:nap;",
    );
}

#[test]
fn the_daemon_finds_the_same_frames_on_copies_of_the_stack() {
    let Some(setting) = Setting::new(None) else { return };
    let daemon = setting.world.daemon(&["--copy-stacks", "--frequency", "499"]);
    let native = "Known.run:native;Known.detour;Java_Known_detour;call_back;";
    // A copy is walked over the live process, and a busy daemon lags behind the last samples.
    let sample = |arguments| {
        let java = setting.start("jdk", &format!("{arguments} 1000 wait"));
        java.wait_for("spent");
        daemon.profile(&["--pid", &java.inner_pid(), "--where", "thread=hot"])
    };
    assert_stack(&sample("Known native"), &format!("{native}{LEAF}"));
    assert_calls(&sample("-XX:-Inline Known calls"), 98);
}

#[test]
fn a_jvm_is_recognized_by_its_contents() {
    let Some(setting) = Setting::new(None) else { return };
    setting.copy_jdk("cp $old ${new%/*}/engine; ln -s engine $new");
    let daemon = setting.world.daemon(&[]);
    let java = setting.start("other", "Known plain 1000");
    let pid = java.inner_pid();
    java.finish().ok();
    assert_stack(
        &daemon.profile(&["--pid", &pid, "--where", "thread=hot"]),
        &format!("Known.run:plain;{LEAF}"),
    );
}

#[test]
fn a_jvm_that_ends_before_it_is_indexed_is_not_blamed() {
    let Some(setting) = Setting::new(None) else { return };
    setting.world.script("rm -r cache");
    let daemon = crate::files::daemon_with_holdable_workers(&setting.world);
    setting.world.script(": >hold");
    setting.start("jdk", "Known plain 300").finish().ok();
    setting.world.script("rm hold");
    let warnings =
        setting.world.profctl(&["query", "--since", "1h", "--timeout", "5m"]).ok().stderr;
    assert!(warnings.contains("profile it again") && !warnings.contains("CAP_SYS"), "{warnings}");
    drop(daemon);
}

#[test]
fn a_jvm_with_unknown_tables_gets_no_guess() {
    let Some(setting) = Setting::new(None) else { return };
    setting.copy_jdk("sed s/_orig_pc_offset/_some_other_one/ $old >$new");
    let daemon = setting.world.daemon(&[]);
    let dumps = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
    for (flags, is_whole) in [("-Xss1m", false), (dumps, true)] {
        let script = format!(
            "mount --bind . /mnt; cd /mnt; mount -t tmpfs tmp /tmp; exec other/bin/java {flags} -cp . Known plain 800"
        );
        let java =
            setting.world.spawn(Command::new("unshare").args(["--mount", "sh", "-ec", &script]));
        let pid = java.inner_pid();
        java.finish().ok();
        let profile = daemon.profile(&["--pid", &pid, "--where", "thread=hot"]);
        assert_share(&profile, 97, |it| has_frame(it, "[jit]") && it.is_truncated() != is_whole);
        assert_none(&profile, |it| it.frames().any(|frame| frame.name.contains("Known")));
    }
    let warnings = setting.world.profctl(&["query", "--since", "1h"]).ok().stderr;
    assert!(warnings.contains("no usable nmethod::_orig_pc_offset"), "{warnings}");
    let java = setting.start("other", "Known plain 300 wait");
    java.wait_for("spent");
    let report = setting.world.profctl(&["doctor"]).ok().stdout;
    assert!(report.contains("no usable nmethod::_orig_pc_offset"), "{report}");
}
