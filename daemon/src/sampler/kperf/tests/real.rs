//! Records from an Apple device, out of the tests of pykdebugparser. They are not in this repository:
//! `PROFD_KPERF_RECORDS` names their folder, unless that is `../shared/data/kperf`.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use profd_unwind::{RuntimeAddress, Stop};
use zerocopy::FromBytes;

use super::{Decoder, Record};
use crate::sampler::{Incarnation, LeafCaller, WalkEnd, kperf::decode::Report};

fn folder() -> PathBuf {
    let usual = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data/kperf");
    env::var_os("PROFD_KPERF_RECORDS").map_or_else(usual, PathBuf::from)
}

fn read(name: &str) -> Vec<Record> {
    let bytes = fs::read(folder().join(name)).unwrap();
    bytes.chunks(64).map(|record| Record::read_from_bytes(record).unwrap()).collect()
}

fn decode(records: &[Record]) -> Vec<Report> {
    let mut decoder = Decoder::default();
    records.iter().filter_map(|record| decoder.decode(record)).collect()
}

#[test]
fn real_records_give_the_known_answers() {
    if !folder().is_dir() {
        // The test harness would swallow `eprintln!`.
        writeln!(io::stderr(), "skipped: no real kperf records in {}", folder().display()).unwrap();
        return;
    }
    let [raw] = read("raw-record.kdbuf")[..] else { panic!() };
    assert_eq!(
        (raw.time, raw.id, raw.thread, raw.cpu),
        (1_102_892_598_555_531, 0x0301_0090, 8_932_062, 1)
    );
    assert_eq!(decode(&[raw]), []);

    a_user_stack(&read("user-sample.kdbuf"));

    let singles = read("single-records.kdbuf");
    let image = 0x19dd2ad4_45e0_3197_a5c4_53b357f361a0_u128.to_be_bytes();
    let cache = 0x0a017891_59fd_3e22_b89e_14384b30b50a_u128.to_be_bytes();
    let loaded = |path| Report::Loaded { uuid: image, address: 0x1_aa75_3000, path };
    let shared = Report::SharedCache { uuid: cache, address: 0x1_8a65_8000 };
    assert_eq!(decode(&singles), [loaded(None), shared, Report::ThreadGone(0x41b7a)]);

    // The path and the image come from different threads, so the image is moved to that of the path.
    let text = read("global-string.kdbuf");
    let image = [Record { thread: text[0].thread, ..singles[4] }];
    let path = "/System/Library/PrivateFrameworks/AppleFSCompression.framework/AppleFSCompression";
    assert_eq!(decode(&[&text[..5], &image].concat()), [loaded(Some(path.into()))]);
    assert_eq!(decode(&[&text[..], &image].concat()), [loaded(None)]);
}

fn a_user_stack(records: &[Record]) {
    let [Report::UserStack(stack)] = &decode(records)[..] else { panic!() };
    let entries = [0x1_b5c0_5bf0, 0x1_9376_e4d4, 0x1_025c_9930, 0x1_d116_0b3c, 0x1_9376_e6d4];
    assert_eq!((records[0].thread, stack.flags, &stack.entries[..]), (1957, 0x45, &entries[..]));
    let incarnation = Incarnation { start_time: 0, exec_count: 0 };
    let user = stack.user_stack(incarnation, LeafCaller::InLinkRegister);
    assert_eq!(
        user.frames,
        [entries[0], entries[1] - 1, entries[2] - 1, entries[3] - 1].map(RuntimeAddress)
    );
    assert_eq!(user.leaf_caller.map(LeafCaller::call), Some(RuntimeAddress(entries[4] - 1)));
    // It has no final 0, so the rule of its last frame decides.
    assert!(matches!(user.end, WalkEnd::Stopped(Stop::NoProgress)));

    // The thread's information counts only in a tick, so the group is given a tick's flag.
    let mut tick = records.to_vec();
    tick[0].arguments[3] = 1;
    assert!(matches!(decode(&tick)[..], [Report::Tick { pid: Some(149), .. }]));
}
