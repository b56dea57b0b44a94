//! Any process can log records that look like kperf's and dyld's.

use std::path::Path;

use proptest::{collection::vec, prelude::*, sample::select};

use super::{Record, Replay, cases, describe, kernel::Model};
use crate::sampler::kperf::{
    decode::MAX_UNFINISHED,
    images::{MAX_ANNOUNCED, MAX_ANNOUNCED_BY_ONE},
    libproc::MAX_THREADS,
    waiting::MAX_WAITING,
};

fn record(thread: u64, id: u32, arguments: [u64; 4]) -> Record {
    Record { arguments, thread, id, ..Record::default() }
}

fn tick(thread: u64, pid: u64) -> [Record; 3] {
    [
        record(thread, 0x2500_0001, [0xd, 1, u64::MAX, 1]),
        record(thread, 0x2501_0004, [pid, thread, 0, 0]),
        record(thread, 0x2500_0002, [0xd, 0, 0, 0]),
    ]
}

/// Also those that only the kernel can log.
fn any_record() -> impl Strategy<Value = Record> {
    let groups = [0x2500_0001, 0x2500_0002, 0x2502_000c, 0x2502_0010, 0x2502_0014, 0x2502_0018];
    let others = [0x2501_0004, 0x1f05_0000, 0x1f05_0014, 0x1f05_0028, 0x0702_0008];
    let id = prop_oneof![
        6 => select(groups.to_vec()),
        2 => select(others.to_vec()),
        2 => (0x700..0x702_u32, 0..20_u32).prop_map(|(subclass, code)| subclass << 16 | code),
        1 => any::<u32>(),
    ];
    let path = u64::from_le_bytes(*b"/bin/sh\0");
    let special = select(vec![0x45, 0x245, 128, 256, 257, path, u64::MAX - 1, u64::MAX]);
    let argument = prop_oneof![4 => 0..5_u64, 2 => special, 1 => any::<u64>()];
    (1..4_u64, id, prop::array::uniform4(argument))
        .prop_map(|(thread, id, four)| record(thread, id, four))
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn no_records_cause_a_panic_or_an_outsized_sample(reads in vec(vec(any_record(), 0..100), 1..6)) {
        let mut replay = Replay::start(&Model::new());
        for event in reads.iter().flat_map(|records| replay.round_of(records)) {
            if let crate::sampler::EventKind::Sample(sample) = event.kind {
                prop_assert!(sample.kernel_frames.len() < 128);
                let is_tick = matches!(sample.cause, crate::sampler::Cause::Tick { period_nanoseconds: ..=2_000_000_000 });
                prop_assert!(is_tick);
                prop_assert!(sample.user.is_none_or(|user| user.frames.len() < 256));
            }
        }
    }
}

#[test]
fn a_process_cannot_blame_its_ticks_on_another() {
    let model = Model::new();
    let thread = model.lock().start(10, "forger");
    let mut replay = Replay::start(&model);
    let records = [&tick(thread, 1)[..], &[record(thread, 0x0700_0010, [0; 4])]].concat();
    assert_eq!(describe(replay.round_of(&records)), ["10 forger/forger:"]);
}

#[test]
fn no_table_grows_without_bound() {
    let mut replay = Replay::start(&Model::new());
    for thread in 100..100 + MAX_THREADS as u64 + 1000 {
        replay.feed(&tick(thread, thread));
        replay.feed(&tick(thread + (1 << 32), 10));
        replay.feed(&[record(thread, 0x2500_0001, [1; 4]), record(thread, 0x0701_0001, [1; 4])]);
        assert!(replay.decoder.unfinished() <= MAX_UNFINISHED);
        assert!(replay.tracker.waiting.len() <= MAX_WAITING);
        assert!(replay.tracker.threads_and_announcements().0 <= MAX_THREADS);
    }
    assert!(replay.tracker.processes.len() <= 100_000);
}

#[test]
fn announcements_are_bounded_for_each_process_and_for_all() {
    let model = Model::new();
    let threads: Vec<_> = (10..50).map(|pid| model.lock().start(pid, "forger")).collect();
    let mut replay = Replay::start(&model);
    for (number, &thread) in (1..).zip(&threads) {
        for address in 0..1100 {
            model.lock().announce(thread, 0, Path::new("/a"), [0; 16], address);
        }
        replay.round();
        let used = replay.tracker.threads_and_announcements().1;
        assert!(used <= MAX_ANNOUNCED.min(number * MAX_ANNOUNCED_BY_ONE));
        assert!(used >= MAX_ANNOUNCED_BY_ONE);
    }
    // A child that changes what it inherited gets a copy.
    for pid in 100..200 {
        let child = model.lock().fork(threads[0], pid);
        model.lock().announce(child, 5, Path::new("/a"), [0; 16], 0);
    }
    replay.round();
    assert!(replay.tracker.threads_and_announcements().1 <= MAX_ANNOUNCED);
}

#[test]
fn a_text_without_an_end_is_dropped() {
    let mut replay = Replay::start(&Model::new());
    replay.feed(&[record(2, 0x0701_0001, [1; 4])]);
    replay.feed(&[record(2, 0x0701_0000, [1; 4]); 100]);
    assert_eq!(replay.decoder.unfinished(), 0);
}
