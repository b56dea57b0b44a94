//! Processes, threads and libraries that come and go.

use rustix::process::Signal;
use std::{collections::BTreeSet, process::Command, time::Duration};

use profd_profile::{Profile, Sample};
use profd_tests::{FREQUENCY, World, assert_whole, count, eventually, has_frame, matches, stacks};

/// Builds `first` and `second`, whose functions of those names lie at the same addresses.
pub(crate) fn build_twins(world: &World, flags: &[&str]) {
    world.gcc("work.c", "first", &[&["-DNAME=first", "-DLOCALS=200"], flags].concat());
    world.gcc("work.c", "second", &[&["-DNAME=second", "-DLOCALS=4000"], flags].concat());
}

/// Checks that each twin's function has samples only in the process that runs that twin.
fn assert_twins_apart(profile: &Profile) {
    for (program, other) in [("/first", "second"), ("/second", "first")] {
        let is_mixed = |sample: &Sample| {
            sample.label("exe").is_some_and(|exe| exe.ends_with(program))
                && has_frame(sample, other)
        };
        assert_eq!(count(profile, is_mixed), 0, "{}", stacks(profile, is_mixed));
    }
}

fn assert_short_lives(processes: u32, milliseconds: u32) -> Option<Profile> {
    let world = World::new(&["gcc"])?;
    world.gcc("work.c", "work", &[]);
    let daemon = world.daemon(&[]);
    let run = world.script(&format!("seq {processes} | xargs -P4 -I{{}} ./work {milliseconds}"));
    let profile = daemon.profile(&["--comm", "work"]);
    assert_whole(&profile, "_start;*;main;work", run.time_in("work"));
    Some(profile)
}

#[test]
fn thousands_of_processes_of_5_ms_keep_their_labels_through_exec_and_exit() {
    let Some(profile) = assert_short_lives(2000, 5) else { return };
    let has_labels = |sample: &Sample| {
        sample.label("exe").is_some_and(|exe| exe.ends_with("/work"))
            && sample.label("build_id").is_some()
    };
    // The name changes before the exec is reported, and that is still the old program's time.
    for kernel_function in ["setup_arg_pages", "do_exit"] {
        let is_inside = |sample: &Sample| has_frame(sample, kernel_function);
        let is_wrong =
            |sample: &Sample| is_inside(sample) && (sample.is_truncated() || !has_labels(sample));
        assert!(count(&profile, is_inside) > 5, "{}", stacks(&profile, |_| true));
        assert_eq!(count(&profile, is_wrong), 0, "{}", stacks(&profile, is_wrong));
    }
}

#[test]
fn processes_of_20_ms() {
    assert_short_lives(200, 20);
}

#[test]
fn processes_of_100_ms() {
    assert_short_lives(30, 100);
}

#[test]
fn a_parallel_build() {
    let Some(world) = World::new(&["gcc", "make"]) else { return };
    let sources = profd_tests::project_path("tests/workloads");
    let daemon = world.daemon(&[]);
    let run = world.script(&format!(
        "for n in $(seq 16); do cp '{0}/life.c' life$n.c; done
         TIMEFORMAT='%3U %3S'
         time make -s -j4 CC=gcc CFLAGS='-O2 -g' CPATH='{0}' $(seq -f life%g 16)",
        sources.display()
    ));
    let seconds: f64 = run.stderr.split_whitespace().map(|time| time.parse::<f64>().unwrap()).sum();
    let profile = daemon.profile(&["--where", "comm=~make|gcc|cc1|as|collect2|ld"]);
    let is_truncated = |sample: &Sample| sample.is_truncated();
    let (whole, total) = (count(&profile, |sample| !sample.is_truncated()), profile.total_count());
    let worth = seconds * f64::from(FREQUENCY);
    println!("{whole} whole of {total}, worth {worth:.0}");
    assert!(whole * 100 >= total * 99, "{}\n{:#}", stacks(&profile, is_truncated), daemon.status());
    assert!(whole as f64 >= 0.99 * worth - 3.5 * worth.sqrt());
    assert!(
        count(&profile, |sample| matches(sample, "*;main;toplev::main(int, char**)")) * 2 > total
    );
}

#[test]
fn fork_without_exec() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let life = world.gcc("life.c", "life", &[]);
    let daemon = world.daemon(&[]);
    let run = world.run(life, &["forks"]).ok();
    assert_whole(
        &daemon.profile(&["--comm", "life"]),
        "_start;*;main;forks;child_work",
        run.time_in("child_work"),
    );
}

#[test]
fn vfork_and_then_exec() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let life = world.gcc("life.c", "life", &[]);
    world.gcc("work.c", "work", &[]);
    let daemon = world.daemon(&[]);
    let run = world.run(life, &["vforks", "./work"]).ok();
    assert_whole(
        &daemon.profile(&["--comm", "life"]),
        "_start;*;main;vforks;child_work",
        run.time_in("child_work"),
    );
    assert_whole(&daemon.profile(&["--comm", "work"]), "_start;*;main;work", run.time_in("work"));
}

#[test]
fn exec_into_a_binary_at_the_same_addresses() {
    let Some(world) = World::new(&["gcc"]) else { return };
    build_twins(&world, &["-static"]);
    let daemon = world.daemon(&[]);
    let run = world.script(&"./first 20 ./second 20 ".repeat(50));
    let profile = daemon.profile(&["--comm", "first", "--comm", "second"]);
    assert_whole(&profile, "_start;*;main;first", run.time_in("first"));
    assert_whole(&profile, "_start;*;main;second", run.time_in("second"));
    assert_twins_apart(&profile);
}

#[test]
fn a_backlog_of_many_portions_keeps_its_order_with_the_execs() {
    let Some(world) = World::new(&["gcc"]) else { return };
    build_twins(&world, &["-static"]);
    let daemon = world.daemon(&["--sample-buffer-kib", "131072"]);
    daemon.process.signal(Signal::STOP);
    let run = world.script(&"./first 20 ./second 20 ".repeat(50));
    daemon.process.signal(Signal::CONT);
    let profile = daemon.profile(&["--comm", "first", "--comm", "second"]);
    assert_whole(&profile, "_start;*;main;first", run.time_in("first"));
    assert_whole(&profile, "_start;*;main;second", run.time_in("second"));
}

#[test]
fn a_reused_pid() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let life = world.gcc("life.c", "life", &[]);
    build_twins(&world, &["-no-pie"]);
    let daemon = world.daemon(&[]);
    let run = world.run(life, &["reuses_pid", "./first", "./second"]).ok();
    let profile = daemon.profile(&["--pid", "5000"]);
    assert_whole(&profile, "_start;*;main;first", run.time_in("first"));
    assert_whole(&profile, "_start;*;main;second", run.time_in("second"));
    assert_twins_apart(&profile);
}

#[test]
fn named_threads_outlive_the_main_thread() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let life = world.gcc("life.c", "life", &[]);
    let daemon = world.daemon(&[]);
    let run = world.run(life, &["leaves_threads"]).ok();
    let mut tids = BTreeSet::new();
    for thread in ["thread=early", "thread=late"] {
        let profile =
            daemon.profile(&["--comm", "life", "--where", thread, "--where", "exe=~.*/life"]);
        assert_whole(
            &profile,
            "*;start_thread;named_thread;thread_work",
            run.time_in("thread_work") / 2,
        );
        tids.extend(profile.samples().filter_map(|sample| sample.label("tid").map(str::to_owned)));
    }
    assert_eq!(tids.len(), 2);
}

#[test]
fn libraries_opened_late_and_swapped_at_one_address() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let life = world.gcc("life.c", "life", &[]);
    build_twins(&world, &["-shared", "-fPIC"]);
    let daemon = world.daemon(&[]);
    let run = world.run(life, &["swaps_libraries", "./first", "./second"]).ok();
    let profile = daemon.profile(&["--comm", "life"]);
    for twin in ["first", "second"] {
        assert_whole(
            &profile,
            &format!("_start;*;main;swaps_libraries;use_{twin};use_library;enter;{twin}"),
            run.time_in(twin),
        );
    }
}

#[test]
fn a_process_that_was_there_before_the_daemon() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("work.c", "work", &[]);
    let work = world.spawn(Command::new("./work").args(["1", "./work", "3600000"]));
    work.wait_for("work");
    world.script("sleep 0.5; rm work");
    let daemon = world.daemon(&[]);
    let profile = eventually("samples", || {
        Some(daemon.profile(&["--pid", &work.inner_pid()])).filter(|it| it.total_count() >= 500)
    });
    assert_whole(&profile, "_start;*;main;work", Duration::from_nanos(profile.total_value()));
}

#[test]
fn system_calls_and_page_faults_sit_on_top_of_the_user_stack() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let life = world.gcc("life.c", "life", &[]);
    let daemon = world.daemon(&[]);
    let run = world.run(life, &["enters_kernel"]).ok();
    let profile = daemon.profile(&["--comm", "life"]);
    assert_whole(&profile, "_start;*;main;enters_kernel", run.time_in("enters_kernel"));
    for pattern in [
        "*;enters_kernel;*;do_syscall_64;*;vfs_read",
        "*;enters_kernel;touch_pages;asm_exc_page_fault",
    ] {
        assert!(
            count(&profile, |sample| matches(sample, pattern)) > 20,
            "{pattern}:\n{}",
            stacks(&profile, |_| true)
        );
    }
    let kernel_frames = profile
        .samples()
        .flat_map(|sample| sample.frames())
        .filter(profd_profile::Frame::is_kernel);
    assert!(
        kernel_frames.map(|frame| frame.address).max() < Some(1 << 32),
        "a kernel address shows"
    );
}
