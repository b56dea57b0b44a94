//! Ticks and their user stacks, through the lives of threads and processes.

use std::{fs, path::PathBuf, time::Duration};

use proptest::{collection::vec, prelude::*};
use tempfile::TempDir;

use super::{
    Replay, cases, describe,
    kernel::Model,
    world::{IN_KERNEL, WHOLE},
};
use crate::{clock::Timestamp, sampler::kperf::waiting::USER_STACK_TIMEOUT};

const APP: u64 = 0x1_0000_0000;

/// A process 10 with one thread.
fn started() -> (Model, Replay, u64) {
    let model = Model::new();
    let thread = model.lock().start(10, "app");
    let replay = Replay::start(&model);
    (model, replay, thread)
}

/// Only their names and sizes matter here.
pub(super) fn files<const N: usize>(names: [&str; N]) -> (TempDir, [PathBuf; N]) {
    let directory = tempfile::tempdir().unwrap();
    let paths = names.map(|name| directory.path().join(name));
    for path in &paths {
        fs::write(path, vec![0; 0x8000]).unwrap();
    }
    (directory, paths)
}

#[test]
fn a_late_user_stack_goes_to_every_tick_of_that_visit() {
    let (model, mut replay, thread) = started();
    model.lock().tick(thread, IN_KERNEL);
    let first = replay.now;
    assert_eq!(replay.round(), [""; 0]);
    assert!((first..=replay.now).contains(&replay.tracker.waiting.oldest()));
    model.lock().tick(thread, IN_KERNEL);
    model.lock().leave_kernel(thread, &[0xa0, 0xb1], 0xc1);
    assert_eq!(replay.round(), ["10 app/app: k k a0 b0 root"; 2]);
    assert_eq!(replay.tracker.waiting.oldest(), Timestamp::NEVER);
}

#[test]
fn a_thread_that_stays_blocked_is_counted_without_its_stack() {
    let (model, mut replay, thread) = started();
    model.lock().tick(thread, IN_KERNEL);
    replay.round();
    replay.now = replay.now + USER_STACK_TIMEOUT + Duration::from_millis(1);
    assert_eq!(replay.round(), ["10 app/app: k k cut"]);
    model.lock().leave_kernel(thread, &[0xa0], 0);
    assert_eq!(replay.round(), [""; 0]);
}

#[test]
fn a_tick_never_gets_the_stack_of_a_later_visit() {
    let (model, mut replay, thread) = started();
    for later in [IN_KERNEL, &[]] {
        model.lock().tick(thread, IN_KERNEL);
        let mut records = replay.read();
        model.lock().leave_kernel(thread, &[0xbad], 0);
        replay.read();
        model.lock().tick(thread, later);
        model.lock().leave_kernel(thread, &[0xa0], 0);
        records.extend(replay.read());
        if later.is_empty() {
            // As before macOS 14.4, which gave no outcome.
            records.iter_mut().filter(|it| it.id == 0x2500_0002).for_each(|it| it.arguments[1] = 0);
        }
        let second =
            if later.is_empty() { "10 app/app: a0 root" } else { "10 app/app: k k a0 root" };
        assert_eq!(describe(replay.round_of(&records)), ["10 app/app: k k cut", second]);
    }
}

#[test]
fn kernel_threads_count_at_once_and_idle_ones_not_at_all() {
    let (model, mut replay, _) = started();
    model.lock().tick(1, IN_KERNEL);
    model.lock().log(1, 0x2500_0001, [0xd, 1, 1000, 1]);
    model.lock().log(1, 0x2500_0002, [0xd, 1, 0, 0]);
    assert_eq!(replay.round(), ["0 kernel_task/kernel_task: k k"]);
}

#[test]
fn stacks_end_as_their_headers_say() {
    let deep: Vec<u64> = [0xa0].into_iter().chain([0xb1; 255]).collect();
    let too_deep = format!(" a0{} too deep", " b0".repeat(254));
    let cases: [([u64; 4], &[u64], &str); 8] = [
        ([WHOLE, 4, 0, 0], &[0xa0, 0x1234_8000_0000_00b1, 0, 0xc1], " a0 b0 root"),
        // A broken chain has neither a flag nor a final 0.
        ([WHOLE, 3, 0, 0], &[0xa0, 0xb1, 0xc1], " a0 b0 cut"),
        ([WHOLE, 5, 0, 0], &[0xa0, 0xb1, 0, 0xbad, 0xc1], " a0 b0 root"),
        ([WHOLE | 0x10, 3, 0, 0], &[0xa0, 0xb1, 0xc1], " a0 b0 cut"),
        ([WHOLE | 0x10, 256, 0, 0], &deep, &too_deep),
        ([0x44, 0, 0, 0], &[], " cut"),
        ([WHOLE, 9, 0, 0], &[0xa0, 0xb1], " cut"),
        // A Swift task's callers take the place of the executor that runs it.
        (
            [WHOLE | 0x200, 5, 2, 3],
            &[0xa0, 0xb1, 0xe1, 0xe1, 0xc1, 0xd1, 0xf1, 1],
            " a0 b0 d0 f0 root",
        ),
    ];
    let (model, mut replay, thread) = started();
    for (header, entries, expected) in cases {
        model.lock().tick(thread, &[]);
        model.lock().leave_kernel_with(thread, header, entries);
        assert_eq!(replay.round(), [format!("10 app/app:{expected}")]);
    }
}

#[test]
fn threads_have_their_names() {
    let (model, mut replay, main) = started();
    let mut state = model.lock();
    state.threads.get_mut(&main).unwrap().name = "from before".into();
    let helper = state.create_thread(main, 10, false);
    state.threads.get_mut(&helper).unwrap().name = "by another".into();
    // The kernel makes threads for a work queue on its own threads.
    let worker = state.create_thread(1, 10, false);
    state.name_thread(worker, "com.example.a-name-that-takes-two-records");
    for thread in [main, helper, worker] {
        state.tick(thread, &[]);
        state.leave_kernel(thread, &[0xa0], 0);
    }
    state.tick(worker, IN_KERNEL);
    state.end_thread(worker, false);
    drop(state);
    assert_eq!(
        replay.round(),
        [
            "10 app/from before: a0 root",
            "10 app/by another: a0 root",
            "10 app/com.example.a-na: a0 root",
            "10 app/com.example.a-na: k k"
        ]
    );
}

#[test]
fn fork_exec_exit_and_a_reused_pid() {
    let (model, mut replay, parent) = started();
    let (_directory, [tool]) = files(["tool"]);
    let mut state = model.lock();
    let child = state.fork(parent, 11);
    state.tick(child, IN_KERNEL);
    let child = state.exec(child, &tool);
    state.announce(child, 0, &tool, [1; 16], APP);
    state.run(child, Duration::from_millis(10), &[APP + 8], 0);
    state.tick(child, IN_KERNEL);
    state.exit(child);
    let next = state.fork(parent, 11);
    state.run(next, Duration::from_millis(10), &[0xa0], 0);
    drop(state);
    assert_eq!(
        replay.round(),
        [
            "10 forks 11",
            "11 app/app: k k",
            "11 execs",
            "11 has [tool]",
            "11 tool/tool: 100000008 root",
            "11 tool/tool: k k",
            "11 exits",
            "10 forks 11",
            "11 app/app: a0 root"
        ]
    );
    model.lock().exit(next);
    replay.round();
    replay.now = replay.now + Duration::from_secs(3);
    replay.round();
    assert!(!replay.tracker.processes.contains_key(&11));
    assert_eq!(replay.tracker.threads_and_announcements(), (4, 0));
}

#[test]
fn a_library_that_takes_anothers_place_is_not_mistaken_for_it() {
    let (model, mut replay, thread) = started();
    let (_directory, [app, first, second]) = files(["app", "first", "second"]);
    let (place, tick) = (APP + 0x10_0000, Duration::from_millis(10));
    model.lock().map(10, APP, &app, 0);
    model.lock().map(10, place, &first, 0);
    model.lock().run(thread, tick, &[APP], 0);
    assert_eq!(replay.round(), ["10 has [app]", "10 app/app: 100000000 root"]);

    let mut state = model.lock();
    state.run(thread, tick, &[place], 0);
    state.announce(thread, 5, &first, [1; 16], place);
    state.map(10, place, &second, 0);
    state.announce(thread, 0, &second, [2; 16], place);
    state.run(thread, tick, &[place], 0);
    drop(state);
    let sample = "10 app/app: 100100000 root";
    assert_eq!(replay.round(), ["10 has [first]", sample, "10 has [second]", sample]);
}

#[test]
fn what_dyld_announced_yields_to_a_survey() {
    let (model, mut replay, thread) = started();
    let (_directory, [app]) = files(["app"]);
    model.lock().map(10, APP, &app, 0);
    model.lock().announce(thread, 0, &app, [1; 16], APP);
    // Within the size of the file, but past its code.
    model.lock().run(thread, Duration::from_millis(10), &[APP + 0x5000], 0);
    assert_eq!(replay.round(), ["10 has [app]", "10 app/app: 100005000 root"]);
}

#[test]
fn generated_code_has_its_process_surveyed_ever_more_rarely() {
    let (model, mut replay, thread) = started();
    for _ in 0..600 {
        model.lock().run(thread, Duration::from_millis(10), &[0xa0], 0);
        replay.round();
        replay.now = replay.now + Duration::from_millis(100);
    }
    assert_eq!(model.lock().surveys, 10);
}

proptest! {
    #![proptest_config(cases(200))]

    /// Four threads run on CPUs of their own, so that their groups interleave.
    #[test]
    fn any_split_of_the_stream_gives_the_same_samples(
        visits in vec((0..4_usize, 0..3_usize, vec(2..1_u64 << 40, 1..20)), 1..12),
        turns in vec(0..4_usize, 0..200),
        cuts in vec(1..9_usize, 0..100),
    ) {
        let model = Model::new();
        let threads = [10, 11, 12, 13].map(|pid| model.lock().start(pid, "app"));
        let mut replay = Replay::start(&model);
        let (mut expected, mut by_cpu) = (Vec::new(), <[Vec<_>; 4]>::default());
        for (cpu, ticks_in_kernel, chain) in visits {
            let kernel = if ticks_in_kernel == 0 { &[][..] } else { IN_KERNEL };
            let calls = chain.iter().enumerate().map(|(depth, it)| format!("{:x}", it - u64::from(depth > 0)));
            let stack = calls.collect::<Vec<_>>().join(" ");
            for _ in 0..ticks_in_kernel.max(1) {
                model.lock().tick(threads[cpu], kernel);
                let marks = if kernel.is_empty() { "" } else { " k k" };
                expected.push(format!("{} app/app:{marks} {stack} root", 10 + cpu));
            }
            model.lock().leave_kernel(threads[cpu], &chain, 0);
            by_cpu[cpu].extend(replay.read());
        }
        let mut by_cpu = by_cpu.map(Vec::into_iter);
        let mut stream: Vec<_> = turns.into_iter().filter_map(|cpu| by_cpu[cpu].next()).collect();
        stream.extend(by_cpu.into_iter().flatten());

        let mut whole = describe(replay.round_of(&stream));
        let (mut rest, mut events) = (&stream[..], Vec::new());
        for length in cuts.into_iter().chain([usize::MAX]) {
            let read;
            (read, rest) = rest.split_at(length.min(rest.len()));
            events.extend(replay.round_of(read));
        }
        prop_assert_eq!(&describe(events), &whole);
        whole.sort();
        expected.sort();
        prop_assert_eq!(whole, expected);
    }
}
