//! From format 1 to the current one. `samples/history-v1.db` is as the first release wrote it.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use rustix::process::{Resource, Rlimit, setrlimit};

use super::*;
use crate::{database::Database, directory::VERSION};

const DIRECTORY: &str = "PROFD_TEST_MIGRATE";
const ROOM: &str = "PROFD_TEST_ROOM";
const THIS_TEST: &str = "tests::migration::a_migration_that_is_cut_short_loses_nothing";

/// Rewrites the windows as the first release did: `lost` has all types, and `off_cpu` is 0 or 1.
pub(super) fn put_back_to_format_1(directory: &Path) {
    let database = Database::open(&directory.join("history.db")).unwrap();
    for it in database.headers("1", []).unwrap() {
        let lost = it.losses(profd_profile::ProfileType::Wall).total().cast_signed();
        let [period, bytes] = [it.period, it.bytes].map(u64::cast_signed);
        let off_cpu = it.collected.contains(SampleType::OffCpu).into();
        let (id, segment) = (it.id(), it.segment);
        let columns = [
            id,
            it.first,
            it.previous,
            segment,
            it.start,
            it.duration,
            it.closed,
            period,
            lost,
            bytes,
            off_cpu,
        ];
        let checksum = crc32fast::hash(columns.map(i64::to_le_bytes).as_flattened()).into();
        let update = "UPDATE windows SET lost = ?, types = ?, checksum = ? WHERE id = ?";
        database.connection.execute(update, [lost, off_cpu, checksum, id]).unwrap();
    }
    let rename = "ALTER TABLE windows RENAME COLUMN types TO off_cpu; PRAGMA user_version = 1";
    database.connection.execute_batch(rename).unwrap();
}

fn released() -> TempDir {
    let (directory, sample) =
        (scratch(), concat!(env!("CARGO_MANIFEST_DIR"), "/samples/history-v1.db"));
    fs::copy(sample, directory.path().join("history.db")).unwrap();
    directory
}

fn open(directory: &Path) -> Rig {
    Rig::start_at(Some(directory), Limits::default(), samples::LATER)
}

/// What the file itself says, without its log.
fn version(directory: &Path) -> u32 {
    u32::from_be_bytes(fs::read(directory.join("history.db")).unwrap()[60..64].try_into().unwrap())
}

/// Migrates, with no file growing past the room that it is given, and says what it can read then.
fn migrate(directory: &Path) -> ! {
    if let Ok(room) = env::var(ROOM) {
        let room = room.parse().ok();
        setrlimit(Resource::Fsize, Rlimit { current: room, maximum: room }).unwrap();
    }
    println!("\nstarting");
    let mut rig = open(directory);
    rig.save(&[]);
    println!("read {} {}", rig.all().summary.samples, rig.storage().write_error.is_empty());
    loop {
        rig.save(&[]);
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_migration_that_is_cut_short_loses_nothing() {
    if let Some(directory) = env::var_os(DIRECTORY) {
        migrate(directory.as_ref());
    }
    let whole = open(released().path()).all();
    let (mut versions, mut are_written) = (Vec::new(), Vec::new());
    // First `kill -9` ever later, and then a disk with ever more room.
    let kills = (0..60).map(|round| (Duration::from_micros(5 * round * round), None));
    for (delay, room) in kills.chain((0..40).map(|pages| (Duration::ZERO, Some(pages * 4096)))) {
        let directory = released();
        // A write past the limit then fails, as on a full disk.
        let mut child = Command::new("sh")
            .args(["-c", "trap '' XFSZ; exec \"$@\"", "-"])
            .arg(env::current_exe().unwrap())
            .args(["--exact", THIS_TEST, "--nocapture"])
            .env(DIRECTORY, directory.path())
            .envs(room.map(|room: u64| (ROOM, room.to_string())))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines =
            BufReader::new(child.stdout.take().unwrap()).lines().map(std::io::Result::unwrap);
        lines.find(|line| line == "starting").unwrap();
        if room.is_some() {
            let said = lines.next().unwrap();
            assert!(
                said.starts_with(&format!("read {} ", whole.summary.samples)),
                "{room:?}: {said}"
            );
            are_written.push(said.ends_with("true"));
        }
        std::thread::sleep(delay);
        child.kill().and_then(|()| child.wait()).unwrap();
        versions.push(version(directory.path()));

        let rig = open(directory.path());
        assert_eq!(totals(&rig.all()), totals(&whole), "{delay:?} {room:?}");
        assert_eq!(rig.problems(), Vec::<String>::new(), "{delay:?} {room:?}");
        drop(rig);
        assert_eq!(version(directory.path()), VERSION);
    }
    assert!(versions.contains(&1) && versions.contains(&VERSION), "{versions:?}");
    assert!(are_written.contains(&false) && are_written.contains(&true), "{are_written:?}");
}
