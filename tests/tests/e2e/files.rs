//! Binaries that are hard to get hold of.

use std::{fs, process::Command, thread::sleep, time::Duration};

use profd_tests::{
    Daemon, World, assert_whole, built, count, eventually, has_frame, matches, stacks,
};
use rustix::process::Signal;

use crate::life::build_twins;

/// It starts no worker while there is a file `hold`.
pub(crate) fn daemon_with_holdable_workers(world: &World) -> Daemon<'_> {
    let shim = world.gcc("no_workers.c", "no_workers.so", &["-shared", "-fPIC"]);
    world.daemon_from(Command::new(built("profd")).env("LD_PRELOAD", shim))
}

#[test]
fn binaries_deleted_or_replaced_as_soon_as_they_run() {
    let Some(world) = World::new(&["gcc"]) else { return };
    build_twins(&world, &[]);
    let daemon = world.daemon(&[]);
    let run = world.script(
        "start() { ./program 400 & until [ /proc/$!/exe -ef program ]; do :; done; }
         for round in $(seq 4); do
             cp first program; start; rm program
             cp second program; start; cp first new; mv new program
             wait; rm program
         done",
    );
    let profile = daemon.profile(&["--comm", "program"]);
    assert_whole(&profile, "_start;*;main;first", run.time_in("first"));
    assert_whole(&profile, "_start;*;main;second", run.time_in("second"));
}

#[test]
fn a_binary_rewritten_in_place_between_runs() {
    let Some(world) = World::new(&["gcc"]) else { return };
    build_twins(&world, &[]);
    let daemon = world.daemon(&[]);
    for twin in ["first", "second", "first"] {
        let run = world.script(&format!(
            "cat {twin} >program; chmod +x program; ./program 400 & echo $! >pid; wait"
        ));
        let profile =
            daemon.profile(&["--pid", fs::read_to_string(world.path("pid")).unwrap().trim()]);
        assert_whole(&profile, &format!("_start;*;main;{twin}"), run.time_in(twin));
    }
}

#[test]
fn a_binary_rewritten_before_it_is_compiled_never_gets_the_new_ones_names() {
    let Some(world) = World::new(&["gcc"]) else { return };
    build_twins(&world, &[]);
    let daemon = world.daemon(&[]);
    world.script(
        "install /dev/null program; ln -s program as-first; ln -s program as-second
         for twin in $(yes first second | head -n 40); do cat $twin >program; ./as-$twin 5; done",
    );
    for (run, other) in [("as-first", "second"), ("as-second", "first")] {
        let profile = daemon.profile(&["--comm", run]);
        let is_wrong = |sample: &profd_profile::Sample| has_frame(sample, other);
        assert!(profile.total_count() > 100);
        assert_eq!(count(&profile, is_wrong), 0, "{}", stacks(&profile, is_wrong));
    }
}

#[test]
fn frames_show_the_path_that_their_own_process_mapped() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("work.c", "one", &[]);
    let daemon = world.daemon(&[]);
    world.script("ln one two; ./one 100; ./two 100");
    let profile = daemon.profile(&["--comm", "two"]);
    let mappings =
        profile.samples().flat_map(|sample| sample.frames()).filter_map(|frame| frame.mapping);
    let names: Vec<_> = mappings.map(|mapping| mapping.file_name()).collect();
    assert!(names.contains(&"two") && !names.contains(&"one"));
}

#[test]
fn a_library_deleted_while_it_runs() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("life.c", "life", &[]);
    world.gcc("work.c", "libwork.so", &["-shared", "-fPIC"]);
    let daemon = world.daemon(&[]);
    let run = world.script("./life uses_library ./libwork.so & until grep -q libwork /proc/$!/maps; do :; done; rm libwork.so; wait");
    assert_whole(
        &daemon.profile(&["--comm", "life"]),
        "_start;*;main;uses_library;use_library;enter;work",
        run.time_in("work"),
    );
}

#[test]
fn a_deleted_caller_is_kept_while_its_samples_wait_for_their_leaf() {
    let Some(world) = World::new(&["gcc"]) else { return };
    // `main` is the library's, and the function that it calls is the executable's.
    world.gcc("work.c", "libmain.so", &["-shared", "-fPIC"]);
    world.gcc("work.c", "early", &["-Dmain=unused", "-rdynamic", "./libmain.so"]);
    let daemon = daemon_with_holdable_workers(&world);
    world.script("./early 100");
    daemon.profile(&[]);
    let run = world.script(
        "cp early late; cp libmain.so copy; mv copy libmain.so
         touch hold; ./late 300; rm libmain.so; sleep 3.5; rm hold",
    );
    assert_whole(&daemon.profile(&["--comm", "late"]), "_start;*;main;work", run.time_in("work"));
}

#[test]
fn executables_in_memfds() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let life = world.gcc("life.c", "life", &[]);
    world.gcc("work.c", "work", &[]);
    let daemon = world.daemon(&[]);
    let run = world.run(life, &["runs_from_memory", "work"]).ok();
    assert_whole(
        &daemon.profile(&["--where", "exe=/memfd:work"]),
        "_start;*;main;work",
        run.time_in("work"),
    );
}

#[test]
fn paths_with_spaces_and_bytes_that_are_not_utf8() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("work.c", "work", &[]);
    world.script(r"mkdir $'a b\xff\n'; cp work $'a b\xff\n/ w\xfe '; cp work $'a b\xff\n/older'");
    let older = world.spawn(Command::new("bash").args(["-c", "exec a\\ b*/older 3600000"]));
    let daemon = world.daemon(&[]);
    let run = world.script("a\\ b*/\\ w* 1000");
    drop(older);
    let profile = daemon.profile(&["--where", "exe=~.*/a b.\n/ w.[ ]"]);
    assert_whole(&profile, "_start;*;main;work", run.time_in("work"));
    let profile = daemon.profile(&["--comm", "older"]);
    assert_whole(&profile, "_start;*;main;work", Duration::from_nanos(profile.total_value()));
}

#[test]
fn one_path_holds_different_files_in_two_containers_on_overlayfs() {
    let Some(world) = World::new(&["gcc", "chroot"]) else { return };
    build_twins(&world, &[]);
    let daemon = world.daemon(&[]);
    let run = world.script(
        r#"mkdir base; ldd first | grep -o '/[^ ]*' | xargs cp --parents -t base
           contain() {
               mkdir $1.d; mount -t tmpfs layers $1.d; cd $1.d; mkdir upper scratch root
               cp -r ../base .; cp ../$1 upper/app
               mount -t overlay overlay -o lowerdir=base,upperdir=upper,workdir=scratch root
               chroot root /app 400
               for round in $(seq 30); do chroot root /app 20; done
           }
           export -f contain
           for twin in first second; do unshare --mount --pid --fork bash -ec "contain $twin" & done
           wait"#,
    );
    let profile = daemon.profile(&["--where", "exe=/app"]);
    assert_whole(&profile, "_start;*;main;first", run.time_in("first"));
    assert_whole(&profile, "_start;*;main;second", run.time_in("second"));
}

#[test]
fn a_daemon_with_mounts_of_its_own_finds_the_binary_of_an_ended_process() {
    let Some(world) = World::new(&["gcc"]) else { return };
    fs::create_dir(world.path("hidden")).unwrap();
    world.gcc("work.c", "hidden/work", &[]);
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", "mount -t tmpfs empty hidden && exec \"$0\""]);
    // Every copy of the stack has to fit in the ring while the daemon is stopped.
    command.env("PROFD_SAMPLE_BUFFER_KIB", "32768");
    let daemon = world.daemon_from(command.arg(built("profd")));
    daemon.process.signal(Signal::STOP);
    let run = world.run("hidden/work", &["200"]).ok();
    daemon.process.signal(Signal::CONT);
    assert_whole(&daemon.profile(&["--comm", "work"]), "_start;*;main;work", run.time_in("work"));
}

#[test]
fn a_chroot_has_its_own_debug_files_and_is_not_kept_busy() {
    let Some(world) = World::new(&["gcc", "objcopy", "chroot"]) else { return };
    world.gcc("work.c", "work", &["-static", "-Wl,--build-id=0xabcdef0123"]);
    let daemon = world.daemon(&[]);
    let run = world.script(
        "mkdir jail; mount -t tmpfs jail jail; mkdir -p jail/usr/lib/debug/.build-id/ab
         objcopy --only-keep-debug work jail/usr/lib/debug/.build-id/ab/cdef0123.debug
         objcopy --strip-all work jail/work
         chroot jail /work 1000",
    );
    assert_whole(&daemon.profile(&["--comm", "work"]), "_start;*;main;work", run.time_in("work"));
    eventually("the mount to be free", || {
        world.run("umount", &["jail"]).status.success().then_some(())
    });
}

#[test]
fn a_file_that_cannot_be_parsed_costs_only_its_names() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("life.c", "life", &[]);
    world.gcc("work.c", "work", &[]);
    let embedded = world.profctl(&["record", "--", "./life", "runs_bare_code"]).ok();
    assert!(embedded.stderr.contains("bare-code has no names"), "{embedded:?}");

    let daemon = world.daemon(&[]);
    let run = world.script("./life runs_bare_code & ./work 1000; wait");
    assert_whole(&daemon.profile(&["--comm", "work"]), "_start;*;main;work", run.time_in("work"));

    let profile = daemon.profile(&["--comm", "life"]);
    let bare = count(&profile, |sample| {
        ["0x0", "0x3"]
            .iter()
            .any(|offset| matches(sample, &format!("[truncated];bare-code+{offset}")))
    });
    assert!(bare > 300, "{}", stacks(&profile, |_| true));
    let status = daemon.status();
    assert_eq!(status["truncation_reasons"][0]["name"], "unreadable binary");
    assert_eq!(status["truncating_binaries"][0]["name"], world.path("bare-code").to_str().unwrap());
    assert!(status["problems"].to_string().contains("bare-code has no names"), "{status:#}");
    assert!(
        world
            .profctl(&["query", "--since", "1h", "--comm", "life"])
            .ok()
            .stderr
            .contains("truncated")
    );
}

#[test]
fn a_second_start_reuses_the_indexes() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let work = world.gcc("work.c", "work", &[]);
    let indexes_of_work = || {
        let daemon = world.daemon(&[]);
        let run = world.run(&work, &["300"]).ok();
        assert_whole(
            &daemon.profile(&["--comm", "work"]),
            "_start;*;main;work",
            run.time_in("work"),
        );
        let reused = daemon.counter("/binaries/reused");
        daemon.stop().ok();
        fs::remove_dir_all(world.path("state")).unwrap();
        reused
    };
    assert_eq!(indexes_of_work(), 0);
    // The program and libc.
    assert!(indexes_of_work() >= 2);
}

#[test]
fn debug_information_that_turns_up_later_is_used_without_a_restart() {
    let Some(world) = World::new(&["gcc", "objcopy"]) else { return };
    world.gcc("work.c", "full", &["-Wl,--build-id=0xabcdef0123"]);
    world.script("objcopy --strip-all full work; mkdir -p debug/.build-id/ab");
    let daemon = world.daemon(&["--frequency", "49", "--debug-dir", "debug"]);
    let _work = world.spawn(Command::new("./work").arg("3600000"));
    let named = || {
        sleep(Duration::from_secs(1));
        let profile = daemon.profile(&["--comm", "work"]);
        (profile.total_count() > 0)
            .then(|| count(&profile, |sample| matches(sample, "_start;*;main;work;spin")))
    };
    assert_eq!(eventually("samples", named), 0);
    fs::rename(world.path("full"), world.path("debug/.build-id/ab/cdef0123.debug")).unwrap();
    eventually("names", || named().filter(|&named| named > 0));
}
