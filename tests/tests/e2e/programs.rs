//! Ordinary programs, built without frame pointers.

use std::path::Path;

use profd_tests::{World, assert_whole, count, matches, stacks};

/// `heavy` and `light` are the stacks of the two functions, and `spin` is inlined into both.
fn assert_split(world: &World, program: &Path, [heavy, light, spin]: [&str; 3]) {
    let daemon = world.daemon(&[]);
    let run = world.run(program, &["3000"]).ok();
    let profile = daemon.profile(&["--comm", "split"]);

    let in_heavy = assert_whole(&profile, heavy, run.time_in("heavy")) as f64;
    let in_light = assert_whole(&profile, light, run.time_in("light")) as f64;
    let total = in_heavy + in_light;
    let error = (0.75 * 0.25 / total).sqrt();
    assert!((in_heavy / total - 0.75).abs() < 4.0 * error, "{in_heavy} to {in_light}");

    let inlined = count(&profile, |sample| {
        sample.frames().any(|frame| frame.name == spin && frame.is_inlined && frame.line > 0)
    });
    assert!(inlined as f64 > 0.99 * total, "{}", stacks(&profile, |_| true));
}

#[test]
fn c_splits_its_time_three_to_one() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let program = world.gcc("split.c", "split", &[]);
    assert_split(&world, &program, ["_start;*;main;heavy", "_start;*;main;light", "spin"]);
}

#[test]
fn cpp_splits_its_time_three_to_one() {
    let Some(world) = World::new(&["g++"]) else { return };
    let program =
        world.compile("g++", "split.cpp", "split", &["-O2", "-gdwarf-4", "-fomit-frame-pointer"]);
    let [heavy, light] =
        ["heavy", "light"].map(|name| format!("_start;*;main;shop::Till<int>::{name}(double)"));
    assert_split(&world, &program, [&heavy, &light, "spin"]);
}

#[test]
fn rust_splits_its_time_three_to_one() {
    let Some(world) = World::new(&["rustc"]) else { return };
    let program = world.compile("rustc", "split.rs", "split", &["-O", "-g", "--edition=2024"]);
    let [heavy, light] =
        ["heavy", "light"].map(|name| format!("_start;*;split::main;split::{name}"));
    assert_split(&world, &program, [&heavy, &light, "split::spin"]);
}

/// Runs `script`, which keeps the stripped `program` busy, first cold and then warm.
fn assert_stripped_program(program: &str, script: &str) {
    let Some(world) = World::new(&[program]) else { return };
    let daemon = world.daemon(&[]);
    world.script(script);
    daemon.profile(&[]);

    // Code that is hit for the first time misses until the daemon gets a CPU, so on a busy machine it
    // takes more runs to be warm.
    let is_warm = |_| {
        let before = daemon.status();
        world.script(script);
        let after = daemon.status();
        let [in_kernel, in_daemon] = ["finished_in_kernel", "finished_in_daemon"].map(|name| {
            after["samples"][name].as_u64().unwrap() - before["samples"][name].as_u64().unwrap()
        });
        println!("{in_kernel} finished in the kernel, {in_daemon} in the daemon");
        in_daemon * 99 <= in_kernel
    };
    assert!((0..6).any(is_warm));

    let profile = daemon.profile(&["--comm", program]);
    let reaches_libc = |sample: &profd_profile::Sample| {
        !sample.is_truncated()
            && sample.frames().take(2).any(|frame| frame.name.starts_with("__libc_start_main"))
    };
    let (whole, total) = (count(&profile, reaches_libc), profile.total_count());
    println!("{whole} of {total} reach libc's entry");
    assert!(
        total > 1000 && whole * 100 >= total * 99,
        "{}",
        stacks(&profile, |sample| !reaches_libc(sample))
    );
    assert_eq!(count(&profile, |sample| matches(sample, "*;[unknown]")), 0);
}

#[test]
fn stripped_xz() {
    assert_stripped_program("xz", "head -c 8M /dev/urandom >noise; xz -T1 -c noise >/dev/null");
}

#[test]
fn stripped_sqlite() {
    assert_stripped_program(
        "sqlite3",
        "/usr/bin/sqlite3 :memory: 'create table t(a text primary key); with recursive n(i) as (select 1 union all \
         select i + 1 from n limit 1000000) insert into t select hex(randomblob(12)) from n'",
    );
}

#[test]
fn stripped_perl() {
    assert_stripped_program(
        "perl",
        r#"perl -e 'until ((times)[0] > 3) { my %seen; $seen{"a$_" =~ s/(\d)/$1$1/gr}++ for 1..5000; my @keys = sort keys %seen }'"#,
    );
}
