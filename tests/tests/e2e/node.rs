//! Real builds of Node.js, started with no flag for profd.

use std::{fs, process::Command};

use profd_profile::{Frame, Profile, Sample};
use profd_tests::{
    Daemon, Running, World, count, has_frame, if_installed, project_path, read_profile, stacks,
};

use crate::managed::{self, assert_none, assert_share, has_function, is_whole_and_named};

const START: &str = "(anonymous);run:run;";
pub(crate) const LEAF: &str = "outer:outer;Cart.größeΩ:method;spin:spin;";
/// Prints the binaries that hold the V8 of the `node` on PATH.
const BINARIES: &str =
    r"realpath $(command -v node) $(ldd $(command -v node) | grep -o '/\S*libnode\S*')";

/// A world with the workloads, and a way to run one build.
struct Setting {
    world: World,
    /// Shell commands that make it the `node` on PATH.
    setup: String,
}

impl Setting {
    /// `None` is the system's.
    fn new(version: Option<&str>) -> Option<Self> {
        let world = World::new(&["gcc", "node"])?;
        let setup = match version {
            Some("debian") => {
                let usr = if_installed("node-debian/usr")?.display().to_string();
                format!(
                    "mount --bind {usr}/share /usr/share
                    export PATH={usr}/bin:$PATH LD_LIBRARY_PATH=$(echo {usr}/lib/*-gnu)"
                )
            }
            Some(version) => {
                format!("PATH={}:$PATH", if_installed(&format!("node-{version}/bin"))?.display())
            }
            None => ":".into(),
        };
        world.script(&format!("cp '{}'/*.js .", project_path("tests/workloads/node").display()));
        world.gcc("node/addon.c", "addon.node", &["-shared", "-fPIC"]);
        let setting = Self { world, setup };
        // Unoptimized and on a busy machine, indexing takes longer than samples wait.
        let binaries = setting.start(BINARIES).finish().ok().stdout;
        setting
            .world
            .profctl(&[&["cache", "warm"], &binaries.lines().collect::<Vec<_>>()[..]].concat())
            .ok();
        Some(setting)
    }

    fn start(&self, script: &str) -> Running {
        let script = format!("{}\n{script}", self.setup);
        self.world.spawn(Command::new("unshare").args(["--mount", "bash", "-ec", &script]))
    }

    /// Asked for once the script's last command has ended, and without the start of Node itself.
    fn sample_script(&self, daemon: &Daemon, script: &str) -> Profile {
        println!("{script}");
        let node = self.start(script);
        let pid = node.inner_pid();
        node.finish().ok();
        daemon.profile(&["--pid", &pid, "--comm", "started"])
    }

    fn sample(&self, daemon: &Daemon, arguments: &str) -> Profile {
        self.sample_script(daemon, &format!("exec node {arguments}"))
    }
}

/// The workload's functions, and what else it runs on purpose.
fn is_own(frame: &Frame) -> bool {
    frame.file.ends_with("/known.js")
        || frame.file.starts_with("wasm:")
        || ["call_back", "(regular expression)"].contains(&frame.function)
}

#[track_caller]
pub(crate) fn assert_stack(profile: &Profile, expected: &str) {
    let expected = format!("{START}{expected}");
    managed::assert_stack(profile, "tests/workloads/node/known.js", is_own, &expected);
}

#[track_caller]
pub(crate) fn assert_calls(profile: &Profile, percent: u64) {
    assert!(count(profile, |it| has_function(it, "area")) > 0, "{}", stacks(profile, |_| true));
    assert_share(profile, percent, is_whole_and_named);
    managed::assert_callers(profile, is_own, &["run", "call", "sum", "area", "leaf"]);
}

fn assert_version(version: Option<&str>) -> Option<()> {
    let setting = Setting::new(version)?;
    let daemon = setting.world.daemon(&[]);
    let is_18 = setting.start("node -v").finish().ok().stdout.starts_with("v18");
    let baseline =
        format!("--always-sparkplug --no-opt {}", if is_18 { "" } else { "--no-maglev" });
    let deep = format!("deep:deep;{}recurse:bottom;{LEAF}", "recurse:recurse;".repeat(599));
    for (arguments, expected) in [
        ("known.js plain", LEAF),
        ("--jitless known.js plain", LEAF),
        (&format!("{baseline} known.js plain"), LEAF),
        ("known.js deep", &deep),
        ("known.js addon", &format!("addon:addon;call_back;{LEAF}")),
        ("known.js worker", LEAF),
        ("known.js regexp", "regexp:match;repeat:repeat;match:match;(regular expression);"),
        // Maglev is then the highest tier.
        (
            "--no-opt known.js inlined",
            "inlined:wrap;repeat:repeat;wrap:wrap;scan:scan;(regular expression);",
        ),
        ("known.js wasm", "wasm:enter;repeat:repeat;enter:enter;wasm-function[1];inner;"),
    ] {
        assert_stack(&setting.sample(&daemon, &format!("{arguments} 500")), expected);
    }
    for flags in ["--jitless", &baseline, "--no-turbo-inlining"] {
        assert_calls(&setting.sample(&daemon, &format!("{flags} known.js calls 1000")), 98);
    }

    let profile = setting.sample(&daemon, "--expose-gc --stress-compaction known.js churn 1200");
    assert!(["Even", "Oddd"].iter().all(|name| count(&profile, |it| has_function(it, name)) >= 5));
    let has_both = |it: &Sample, first, second| has_function(it, first) && has_function(it, second);
    assert_none(&profile, |it| has_both(it, "even", "Oddd") || has_both(it, "odd", "Even"));

    let profile = setting.sample(&daemon, "known.js inspect 1000");
    let is_built_in = |it: Frame| {
        it.function == "formatValue" && it.file == "node:internal/util/inspect" && it.line > 100
    };
    assert!(
        count(&profile, |it| it.frames().any(is_built_in)) >= 20,
        "{}",
        stacks(&profile, |_| true)
    );

    managed::assert_listed(&daemon, "Node.js ", &setting.start("exec node known.js plain 60000"));
    Some(())
}

macro_rules! versions {
    ($($name:ident: $version:expr,)*) => {$(
        #[test]
        fn $name() {
            assert_version($version);
        }
    )*};
}

versions! {
    the_systems_build: None,
    debians_build: Some("debian"),
    version_18: Some("18"),
    version_20: Some("20"),
    version_22: Some("22"),
    version_24: Some("24"),
    version_25: Some("25"),
    version_26: Some("26"),
}

#[test]
fn one_that_ran_before_the_daemon_in_a_container_has_its_waits_named() {
    let Some(setting) = Setting::new(None) else { return };
    let node = setting.start(
        "exec unshare --pid --fork --kill-child --mount-proc \
        setpriv --reuid 1234 --regid 1234 --clear-groups node known.js nap 600000",
    );
    node.wait_for("started");
    let _daemon = setting.world.daemon(&[]);
    setting
        .world
        .profctl(&[
            "record",
            "--off-cpu",
            "-d",
            "1500ms",
            "--where",
            "exe=~.*/node",
            "-o",
            "out.pb.gz",
        ])
        .ok();
    assert_stack(&read_profile(setting.world.path("out.pb.gz")), "nap:nap;");
}

#[test]
fn the_daemon_finds_the_same_frames_on_copies_of_the_stack() {
    let Some(setting) = Setting::new(None) else { return };
    let daemon = setting.world.daemon(&["--copy-stacks", "--frequency", "499"]);
    // A copy is walked over the live process, and a busy daemon lags behind the last samples.
    let sample = |arguments| {
        let node = setting.start(&format!("exec node {arguments} 1000 wait"));
        node.wait_for("spent");
        daemon.profile(&["--pid", &node.inner_pid(), "--comm", "started"])
    };
    assert_stack(&sample("known.js addon"), &format!("addon:addon;call_back;{LEAF}"));
    assert_calls(&sample("--no-turbo-inlining known.js calls"), 98);
}

/// It cannot map its builtins from its file a second time, as under some container runtimes.
#[test]
fn one_that_copies_its_builtins_has_them_named() {
    let Some(setting) = Setting::new(Some("22")) else { return };
    let daemon = setting.world.daemon(&[]);
    let node = setting.start(&format!(
        "mkdir lib; cp $({BINARIES} | grep libnode) lib; exec 7<$(echo lib/*); rm lib/*
        LD_PRELOAD=/proc/$$/fd/7 exec node known.js builtin 3000"
    ));
    let pid = node.inner_pid();
    node.finish().ok();
    let profile = daemon.profile(&["--pid", &pid]);
    let is_known =
        |it: &Sample| has_function(it, "Builtins_ArrayForEach") && has_function(it, "spin");
    assert!(count(&profile, is_known) >= 40, "{}", stacks(&profile, |_| true));
}

#[test]
fn workers_that_follow_each_other_keep_their_own_names() {
    let Some(setting) = Setting::new(Some("26")) else { return };
    let profile = setting.sample(&setting.world.daemon(&[]), "workers.js 12");
    for (name, other) in [("Even", "Oddd"), ("Oddd", "Even")] {
        let is_own = |it: &Sample| it.label("thread") == Some(name);
        assert!(count(&profile, |it| is_own(it) && has_function(it, name)) >= 20);
        assert_none(&profile, |it| is_own(it) && has_function(it, other));
    }
}

#[test]
fn a_source_map_gives_files_lines_and_names_unless_it_is_of_other_code() {
    let Some(setting) = Setting::new(None) else { return };
    let Some(esbuild) = if_installed("npm/node_modules/.bin/esbuild") else { return };
    let daemon = setting.world.daemon(&[]);
    let build = |how| {
        format!(
            "{} known.js --minify --format=cjs --sourcemap={how} --outfile='a b/app.js'",
            esbuild.display()
        )
    };
    for how in ["linked", "external", "inline"] {
        let script = format!("{}; exec node 'a b/app.js' plain 500", build(how));
        assert_stack(&setting.sample_script(&daemon, &script), LEAF);
    }

    // It runs one text, and the file has another.
    let stale = "require('vm').compileFunction(fs.readFileSync('a b/app.js') + ' ', ['require'], \
        { filename: path.resolve('a b/app.js') })(require)";
    let script = format!("{}; exec node -e \"{stale}\" app plain 500", build("external"));
    let secret =
        "chmod 600 'a b/app.js.map'; exec setpriv --reuid 1234 node 'a b/app.js' plain 500";
    for script in [&script, secret] {
        let profile = setting.sample_script(&daemon, script);
        assert!(count(&profile, |it| it.frames().any(|it| it.file.ends_with("a b/app.js"))) >= 40);
        assert_none(&profile, |it| it.frames().any(|it| it.file.ends_with("known.js")));
    }
}

#[test]
fn an_es_module_has_its_path() {
    let Some(setting) = Setting::new(None) else { return };
    // The daemon needs a moment to attach, and the process alive to read its last code.
    let source = "function spin() {\r\n  for (const end = Date.now() + 700; Date.now() < end; );\r\n}\r\n\
        spin();\r\nprocess.title = 'started';\r\nspin();\r\nsetTimeout(() => {}, 700);";
    fs::write(setting.world.path("a b.mjs"), format!("\u{feff}{source}")).unwrap();
    let profile = setting.sample(&setting.world.daemon(&[]), "'a b.mjs'");
    let path = setting.world.path("a b.mjs").display().to_string();
    let is_known = |it: Frame| (it.function, it.file, it.line) == ("spin", &path, 2);
    assert!(
        count(&profile, |it| it.frames().any(is_known)) >= 40,
        "{}",
        stacks(&profile, |_| true)
    );
    assert_share(&profile, 90, |it| !has_frame(it, "[jit]"));
}
