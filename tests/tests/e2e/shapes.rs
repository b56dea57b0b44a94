//! Stacks of every shape, each from a new daemon with an empty cache.

use std::process::Command;

use profd_profile::{Profile, Sample};
use profd_tests::{Finished, World, assert_whole, count, matches, stacks};

/// Builds `shapes/SOURCE` as `shape` with `compiler`, a command line.
fn build(compiler: &str, source: &str) -> Option<World> {
    let words: Vec<_> = compiler.split(' ').chain(["-O2"]).collect();
    let world = World::new(&words[..1])?;
    world.compile(words[0], &format!("shapes/{source}"), "shape", &words[1..]);
    Some(world)
}

/// `command` is for the shell.
fn sample(world: &World, command: &str) -> (Finished, Profile) {
    let daemon = world.daemon(&[]);
    (world.script(command), daemon.profile(&["--comm", "shape"]))
}

fn check(compiler: &str, source: &str, command: &str, pattern: &str) -> Option<Profile> {
    let (run, profile) = sample(&build(compiler, source)?, command);
    assert_whole(&profile, pattern, run.time_in(pattern.rsplit(';').next().unwrap()));
    Some(profile)
}

/// Shows that the workload was where the test means it to be.
#[track_caller]
fn assert_share(profile: &Profile, least: f64, test: impl Fn(&Sample) -> bool) {
    let share = count(profile, test) as f64 / profile.total_count() as f64;
    assert!(share >= least, "{share}:\n{}", stacks(profile, |_| true));
}

macro_rules! shapes {
    ($($name:ident: $compiler:literal, $source:literal, $arguments:literal => $pattern:expr;)*) => {$(
        #[test]
        fn $name() {
            check($compiler, $source, concat!("./shape ", $arguments), $pattern);
        }
    )*};
}

const PLAIN: &str = "_start;*;main;plain;leaf";
const REALIGNED: &str = "_start;*;main;realigned;realigned_twice;leaf";
const NO_RETURN: &str = "_start;*;main;ends_in_a_call;never_returns;leaf";
const HANDLERS: &str = "*;run;interrupted;*;outer_handler;*;inner_handler";

shapes! {
    // Paced, because at a test's rate these copies would outrun their budget whenever a busy
    // machine is slow to compile libc.
    a_thousand_frames: "gcc", "frames.c", "deep paced" => &format!("_start;*;main;{}leaf", "recurse;".repeat(1000));
    large_frames: "gcc", "frames.c", "large paced" => "_start;*;main;large;large;leaf";
    alloca: "gcc", "frames.c", "alloca" => "_start;*;main;dynamic;dynamic;dynamic;leaf";
    realigned_by_gcc: "gcc", "frames.c", "realigned" => REALIGNED;
    realigned_by_clang: "clang-19", "frames.c", "realigned" => REALIGNED;
    realigned_by_assembly: "gcc", "assembly.c", "" => "_start;*;main;kernel";
    calls_that_never_return: "gcc -falign-functions=1", "frames.c", "noreturn" => NO_RETURN;

    nested_signal_handlers: "gcc", "signals.c", "same main" => HANDLERS;
    handlers_on_an_alternate_stack: "gcc", "signals.c", "alternate main" => HANDLERS;
    handlers_on_a_threads_alternate_stack: "gcc", "signals.c", "alternate thread" => HANDLERS;

    no_eh_frame_hdr: "gcc -static -Wl,--no-eh-frame-hdr", "frames.c", "plain" => PLAIN;
    only_debug_frame: "gcc -g -fno-asynchronous-unwind-tables", "frames.c", "realigned" => REALIGNED;
    frame_pointers_and_no_tables: "gcc -fno-asynchronous-unwind-tables -fno-omit-frame-pointer", "frames.c", "realigned" => REALIGNED;
    neither_frame_pointers_nor_tables: "gcc -fno-asynchronous-unwind-tables", "frames.c", "noreturn" => NO_RETURN;
    musl: "musl-gcc", "frames.c", "plain" => "*;main;plain;leaf";
    musl_static_with_handlers_in_a_thread: "musl-gcc -static", "signals.c", "alternate thread" => HANDLERS;
    x86_32: "gcc -m32", "frames.c", "realigned" => REALIGNED;
    x86_32_with_handlers_in_a_thread: "gcc -m32", "signals.c", "alternate thread" => HANDLERS;
    x86_32_system_calls: "gcc -m32 -DCALL=system_calls", "calls.c", "" => "_start;*;main;caller";

    bfd_pie: "gcc -fuse-ld=bfd -pie", "frames.c", "plain" => PLAIN;
    bfd_fixed: "gcc -fuse-ld=bfd -no-pie", "frames.c", "plain" => PLAIN;
    gold_pie: "gcc -fuse-ld=gold -pie", "frames.c", "plain" => PLAIN;
    gold_fixed: "gcc -fuse-ld=gold -no-pie", "frames.c", "plain" => PLAIN;
    lld_pie: "gcc -fuse-ld=lld -pie", "frames.c", "plain" => PLAIN;
    lld_fixed: "gcc -fuse-ld=lld -no-pie", "frames.c", "plain" => PLAIN;
    mold_pie: "gcc -fuse-ld=mold -pie", "frames.c", "plain" => PLAIN;
    mold_fixed: "gcc -fuse-ld=mold -no-pie", "frames.c", "plain" => PLAIN;
    a_pie_with_a_base_address: "gcc -fuse-ld=lld -pie -Wl,--image-base=0x12340000", "frames.c", "plain" => PLAIN;
    two_segments_with_different_biases: "gcc -Wl,--section-start=.far=0x8000000", "segments.c", "" => "_start;*;main;far;leaf";
}

#[test]
fn a_stack_larger_than_the_copy_is_whole_once_its_rules_are_loaded() {
    let Some(world) = build("gcc", "frames.c") else { return };
    let daemon = world.daemon(&[]);
    let (input, go_on) = std::io::pipe().unwrap();
    let shape =
        world.spawn(Command::new(world.path("shape")).args(["huge", "awaiting"]).stdin(input));
    let pattern = format!("_start;*;main;{}leaf", "large;".repeat(12));
    let is_whole = || count(&daemon.profile(&[]), |sample| matches(sample, &pattern)) > 0;
    assert!((0..100).any(|_| is_whole()));
    drop(go_on);
    let run = shape.finish().ok();
    assert_whole(&daemon.profile(&["--comm", "measured"]), &pattern, run.time_in("leaf"));
}

#[test]
fn a_stack_past_the_depth_limit_keeps_its_leaf_and_is_marked() {
    let Some(world) = build("gcc", "frames.c") else { return };
    let (_, profile) = sample(&world, "./shape too-deep paced");
    let pattern = format!("[truncated];{}*;leaf", "recurse;".repeat(1000));
    assert_share(&profile, 0.95, |sample| matches(sample, &pattern));
}

#[test]
fn a_coroutine_stops_cleanly() {
    for compiler in ["gcc", "gcc -m32"] {
        let Some(profile) = check(compiler, "coroutine.c", "./shape", "*;coroutine;leaf") else {
            return;
        };
        let position = |sample: &Sample| sample.frames().position(|it| it.name == "coroutine");
        assert_share(&profile, 0.95, |sample| position(sample) == Some(1));
    }
}

#[test]
fn a_fiber_is_whole_from_its_entry() {
    for linking in ["", " -static"] {
        let compiler = format!("g++ -lboost_context{linking}");
        check(&compiler, "fiber.cc", "./shape", "make_fcontext;*;body;leaf");
    }
}

fn check_calls(flags: &str, command: &str) -> Option<Profile> {
    check(&format!("gcc -fno-builtin {flags}"), "calls.c", command, "_start;*;main;caller")
}

fn is_in(sample: &Sample, binary: &str) -> bool {
    sample.frames().any(|frame| frame.mapping.is_some_and(|it| it.path.contains(binary)))
}

#[test]
fn the_vdso() {
    for bits in ["-m64", "-m32"] {
        let Some(profile) = check_calls(&format!("-DCALL=vdso {bits}"), "./shape") else { return };
        assert_share(&profile, 0.3, |it| matches(it, "*;caller;vdso") && is_in(it, "[vdso]"));
    }
}

#[test]
fn plt_stubs_and_the_resolver() {
    for linker in ["bfd", "lld", "mold"] {
        let flags = format!("-DCALL=plt -fuse-ld={linker}");
        let Some(bound) = check_calls(&flags, "./shape") else { return };
        assert_share(&bound, 0.01, |sample| matches(sample, "*;caller;plt;labs@plt"));
        let Some(lazy) = check_calls(&flags, "LD_BIND_NOT=1 ./shape") else { return };
        assert_share(&lazy, 0.5, |it| matches(it, "*;caller;plt") && is_in(it, "ld-linux"));
    }
}

#[test]
fn openssl_assembly() {
    for call in ["digest", "power"] {
        let flags = format!("-DCRYPTO -DCALL={call} -lcrypto");
        let Some(profile) = check_calls(&flags, "./shape") else { return };
        let pattern = format!("*;caller;{call}");
        assert_share(&profile, 0.8, |it| matches(it, &pattern) && is_in(it, "libcrypto"));
    }
}

const HUGE_TEXT: &str = "gcc -Wl,-z,max-page-size=0x200000,-z,common-page-size=0x200000";

#[test]
fn text_moved_onto_huge_pages() {
    for compiler in [HUGE_TEXT, &format!("{HUGE_TEXT} -DPROTECT_IN_PLACE")] {
        check(compiler, "huge_text.c", "./shape </dev/null", "_start;*;main;leaf");
    }
}

#[test]
fn text_moved_onto_huge_pages_before_the_daemon_started() {
    let Some(world) = build(HUGE_TEXT, "huge_text.c") else { return };
    let (input, go_on) = std::io::pipe().unwrap();
    let shape = world.spawn(Command::new(world.path("shape")).stdin(input));
    shape.wait_for("leaf");
    let daemon = world.daemon(&[]);
    drop(go_on);
    let spent = shape.finish().ok().time_in("leaf") / 2;
    assert_whole(&daemon.profile(&["--comm", "shape"]), "_start;*;main;leaf", spent);
}
