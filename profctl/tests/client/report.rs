use std::time::{Duration, SystemTime};

use profd_profile::ProfileBuilder;

use crate::{
    run::{Place, has_tool},
    workload::{HOSTILE, HOSTILE_AS_TEXT, assert_harmless},
};

fn with_file() -> Place {
    let place = Place::new();
    place.save("a.pb.gz", ("parse", 600));
    place
}

#[test]
fn tables() {
    let place = with_file();
    for (options, expected) in [
        ("", "SELF COMM BINARY FUNCTION\n60.00% web web parse\n20.00% db db db::sort\n"),
        (
            "--sort dso -n",
            "SELF SAMPLES BINARY\n65.00% 650 web\n20.00% 200 db\n10.00% 100 [kernel]\n",
        ),
        ("--sort pid,tid,unit", "75.00% 10 11 web.service\n20.00% 20 20 -\n"),
        ("--sort line --comm db", "100.00% /bin/db.c:41\n"),
        (
            "--sort sym --children",
            "95.00% 0.00% main\n75.00% 5.00% serve\n60.00% 60.00% parse\n20.00% 20.00% db::sort\n",
        ),
        ("--sort sym --limit 1", "60.00% parse\n... and 4 more\n"),
        ("--sort sym --no-demangle", "20.00% _ZN2db4sortEv\n"),
        ("--sort sym --exclude '^pa' --exclude vfs", "75.00% serve\n"),
        ("--sort sym --hide-kernel", "15.00% serve\n"),
        (
            "--callees serve",
            "80.00% 60.00% 600 web parse\n13.33% 10.00% 100 [kernel] vfs_read\n6.67% 5.00% 50 - [self]\n",
        ),
        ("--callers sort", "100.00% 20.00% 200 db db::sort\n100.00% 20.00% 200 db main\n"),
        ("--build-ids", "c0ffee /bin/web\n"),
        ("a.pb.gz -n --sort comm", "75.00% 1500 web\n"),
    ] {
        let ran = place.profctl(&format!("report a.pb.gz {options}"));
        assert_harmless(&ran.exits(0).prints(expected).stdout);
        let ran = place.profctl(&format!("report a.pb.gz {options} --json"));
        assert!(ran.json()["samples"].is_u64());
        assert_harmless(&ran.stdout);
    }
}

#[test]
fn names_are_escaped_in_text_and_exact_in_json() {
    let place = with_file();
    place
        .profctl("report a.pb.gz -p 30 --sort sym")
        .prints(&format!("100.00% {HOSTILE_AS_TEXT}\n"));
    place.profctl("report a.pb.gz --callers onerror").prints(&format!("{HOSTILE_AS_TEXT}: 5.00%"));
    assert_eq!(place.profctl("report a.pb.gz -p 30 --json").json()["rows"][0]["symbol"], HOSTILE);
    let ran = place.profctl("report a.pb.gz --callers a");
    ran.fails(1, &["part of several names", HOSTILE_AS_TEXT]);
}

#[test]
fn converting_there_and_back_keeps_the_stacks() {
    let place = with_file();
    place.profctl("report a.pb.gz -o a.folded").exits(0);
    let ran = place.shell("sed 's/$/\\r/' a.folded | \"$PROFCTL\" report - -o - | \"$PROFCTL\" report - --format folded");
    assert_eq!(ran.exits(0).stdout, place.read("a.folded"));
    place.profctl("report a.pb.gz a.folded -n --sort sym").prints("60.00% 1200 parse\n");
}

#[test]
fn bad_input_is_named() {
    let place = with_file();
    place.shell("head -c 100 a.pb.gz >cut.pb.gz; truncate -s 600M huge.folded").exits(0);
    place.profctl("report a.pb.gz -o a.svg -o a.json").exits(0);
    place.write("bad.folded", "a;b 1\n\nno count\n");
    for (arguments, code, words) in [
        ("missing.pb.gz", 1, "cannot read missing.pb.gz"),
        ("cut.pb.gz", 1, "cut short"),
        ("- </dev/null", 1, "it is empty"),
        ("bad.folded", 1, "line 3"),
        ("huge.folded", 1, "larger than 512 MiB"),
        ("a.svg", 1, "cannot be read back"),
        ("a.json", 1, "cannot be read back"),
        ("a.pb.gz --sort typo", 2, "this profile has dso, symbol, line, comm"),
        ("a.pb.gz --callers absent", 1, "no function in the profile is named absent"),
        ("a.pb.gz --symfs missing", 1, "--symfs missing: No such file"),
        ("a.pb.gz --symfs $(mktemp -dp .)", 1, "is empty"),
    ] {
        place.profctl(&format!("report {arguments}")).fails(code, &[words]);
    }
}

const SOURCE: &str = "\
static int helper(int n) { return n + 1; }
int main(int n) { return helper(n); }
";

/// Builds `app` with the build-id `aabbccdd`, and saves a profile of it that has no names.
fn with_nameless_profile() -> Place {
    let place = Place::new();
    place.write("app.c", SOURCE);
    place.shell("gcc -g -Wl,--build-id=0xaabbccdd -o app app.c").exits(0);
    let mut builder = ProfileBuilder::new();
    let binary = builder.mapping("/opt/gone/app", "aabbccdd");
    let stack = ["helper", "main"].map(|name| {
        let address = place.shell(&format!("nm app | grep ' {name}$' | cut -d ' ' -f 1")).stdout;
        builder.location(Some(binary), u64::from_str_radix(address.trim(), 16).unwrap() + 4, &[])
    });
    let labels = builder.labels(&[]);
    builder.sample(labels, &stack, 1, 1);
    place.write("a.pb.gz", builder.finish(SystemTime::now(), Duration::ZERO, 1).to_pprof());
    place
}

#[test]
fn symfs_names_frames_from_files_with_the_same_build_id() {
    if !has_tool("gcc") {
        return;
    }
    let place = with_nameless_profile();
    place.profctl("report a.pb.gz").prints("100.00% app app+0x");
    for (directory, setup) in [
        ("path", "install -D app path/opt/gone/app"),
        ("flat", "install -D app flat/app"),
        (
            "id",
            "mkdir -p id/.build-id/aa; objcopy --only-keep-debug app id/.build-id/aa/bbccdd.debug",
        ),
    ] {
        place.shell(setup).exits(0);
        let report =
            |options| place.profctl(&format!("report a.pb.gz --symfs {directory} {options}"));
        report("--format folded").prints("main;helper 1\n");
        report("--sort line").prints("app.c:1\n");
        report("--format folded --hide-static").prints("main 1\n");
    }
    place.shell("mkdir other; gcc -g -Wl,--build-id=0x11223344 -o other/app app.c").exits(0);
    let ran = place.profctl("report a.pb.gz --symfs other");
    ran.says("its build-id is 11223344, and the profile's is aabbccdd").prints("app+0x");
}

#[test]
fn hide_static_says_when_it_cannot_tell() {
    if !has_tool("gcc") {
        return;
    }
    let place = with_nameless_profile();
    place.shell("install -Ds app stripped/app; echo 'a;b 1' >a.folded").exits(0);
    for arguments in ["a.pb.gz", "a.pb.gz --symfs stripped", "a.folded"] {
        let ran = place.profctl(&format!("report {arguments} --hide-static"));
        ran.fails(1, &["cannot tell which functions are static"]);
    }
}

#[test]
fn folded_text_is_read_as_powershell_saves_it() {
    let place = Place::new();
    let text = "\u{feff}app;größe 3\r\napp;b 1\r\n".encode_utf16();
    place.write("saved.folded", text.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_eq!(
        place.profctl("report saved.folded --format folded").stdout,
        "app;b 1\napp;größe 3\n"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_signal_while_saving_leaves_the_whole_file_and_no_other() {
    let place = Place::new();
    place.write("in.folded", "a;b 1\n");
    place.write("shim.c", "#include <signal.h>\n#include <unistd.h>\nint fsync(int file) { return kill(getpid(), SIGTERM); }");
    place.shell("cc -shared -fPIC shim.c -o shim.so; mkdir out").exits(0);
    place
        .shell("LD_PRELOAD=$PWD/shim.so \"$PROFCTL\" report in.folded -o out/a.folded; exit $?")
        .exits(143);
    assert_eq!(place.shell("ls -A out; cat out/*").stdout, "a.folded\na;b 1\n");
}
