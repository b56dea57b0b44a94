//! `kill -9` at random moments, in a child process that does nothing but write.

use std::{
    env,
    io::{BufRead, BufReader},
    os::unix::process::ExitStatusExt,
    process::{Command, Stdio},
    time::Instant,
};

use super::*;

const ROUNDS: u64 = 200;
const DIRECTORY: &str = "PROFD_TEST_WRITE_TO";
const THIS_TEST: &str = "tests::crashes::every_closed_window_survives_kill_9";

/// Each window has a stack and a process of its own, so that it needs its part of the dictionary.
fn samples(number: u64) -> Vec<Sample> {
    vec![(number.try_into().unwrap(), vec![number % 7, number], number + 1), (0, vec![1, 2], 5)]
}

fn open(directory: &Path, number: u64) -> Rig {
    let wall = START + number.cast_signed() * 10 * SECOND;
    Rig::start_at(Some(directory), merging_after(Duration::from_mins(2)), wall)
}

/// Goes on from the given window, and prints each that `Watch` would deliver.
fn write_for_ever(job: &str) -> ! {
    let (first, directory) = job.split_once(' ').unwrap();
    let mut number = first.parse().unwrap();
    println!("\nstarting");
    let mut rig = open(directory.as_ref(), number);
    loop {
        rig.close(&samples(number));
        let has_more = rig.writer.step(rig.now);
        assert_eq!(rig.storage().write_error, "");
        number += 1;
        println!("closed {number}");
        if has_more {
            rig.work();
        }
    }
}

#[test]
fn every_closed_window_survives_kill_9() {
    if let Ok(job) = env::var(DIRECTORY) {
        write_for_ever(&job);
    }
    let (mut directory, mut stored, mut while_writing) = (scratch(), 0, 0);
    for round in 0..ROUNDS {
        // Keeps the check quick, and has some kills hit the making of the database.
        if round % 20 == 0 {
            (directory, stored) = (scratch(), 0);
        }
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--exact", THIS_TEST, "--nocapture"])
            .env(DIRECTORY, format!("{stored} {}", directory.path().display()))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines =
            BufReader::new(child.stdout.take().unwrap()).lines().map(std::io::Result::unwrap);
        lines.find(|line| line == "starting").unwrap();
        let closed = |line: String| line.strip_prefix("closed ")?.parse::<u64>().ok();
        let random = round.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let began = Instant::now();
        let before =
            lines.by_ref().take((random % 4 * 7).try_into().unwrap()).filter_map(closed).last();
        let pace = (began.elapsed() / 7).max(Duration::from_millis(4));
        std::thread::sleep(pace * u32::try_from(random % 997).unwrap() / 997);
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(9));
        let promised = lines.filter_map(closed).last().or(before).unwrap_or(stored);

        // Half of the time the next child is the first to open what the kill left.
        let copy = scratch();
        for file in std::fs::read_dir(&directory).unwrap().map(std::io::Result::unwrap) {
            std::fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
        }
        let rig = open(if round % 2 == 0 { copy.path() } else { directory.path() }, promised);
        let answer = rig.all();
        while_writing += u64::from(promised > stored);
        stored = answer.summary.samples / 2;
        assert!((promised..=promised + 1).contains(&stored), "round {round}: {stored}, {promised}");
        let mut expected = Totals::new();
        (0..stored).for_each(|number| add_to(&mut expected, &samples(number)));
        assert_eq!(totals(&answer), expected, "round {round}");
        assert_eq!(rig.problems(), Vec::<String>::new(), "round {round}");
    }
    assert!(while_writing > ROUNDS / 2);
}
