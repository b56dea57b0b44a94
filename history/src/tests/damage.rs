//! Damaged files, and directories that are not ours to use.

use std::{fs, os::unix::fs::PermissionsExt};

use super::*;

/// A closed history with one run of 40 numbered windows.
fn written() -> TempDir {
    let directory = scratch();
    Rig::start(directory.path()).save_numbered(40);
    directory
}

fn reopen(directory: &Path, limits: Limits) -> Rig {
    Rig::start_at(Some(directory), limits, START + 400 * SECOND)
}

fn refusal(directory: &Path) -> String {
    let opened = History::start(Some(directory), <_>::default(), <_>::default(), Box::new(drop));
    format!("{:#}", opened.err().unwrap())
}

#[test]
fn a_damaged_window_is_a_reported_gap() {
    let directory = written();
    let first = START / SECOND;
    Rig::tamper(
        directory.path(),
        &format!(
            "UPDATE counts SET stacks = CAST(substr(stacks, 1, 14) || 'x' || substr(stacks, 16) AS BLOB) WHERE id = ({first} + 35) * 4"
        ),
    );
    let mut rig = reopen(directory.path(), merging_after(Duration::ZERO));
    for _before_and_after_merging in 0..2 {
        let summary = rig.query(None, Some(START + 400 * SECOND)).summary;
        assert_eq!(
            (summary.samples, summary.coverage.gaps.iter().map(seconds).collect()),
            (39, vec![(350, 360)])
        );
        rig.save_numbered(1);
    }
    assert_eq!(rig.storage().damaged_chunks, 1);
    assert!(rig.problems()[0].contains("damaged chunk"));
    let mut cursor = rig.history.cursor_since(START + 350 * SECOND);
    assert!(matches!(rig.next(&mut cursor), Next::Expired(range) if seconds(&range) == (350, 360)));
    assert!(matches!(rig.next(&mut cursor), Next::Window(_)));
}

#[test]
fn a_damaged_sum_costs_nothing_while_its_windows_are_there() {
    let directory = written();
    Rig::tamper(directory.path(), "UPDATE counts SET stacks = x'00' WHERE id & 3 = 1");
    let mut rig = reopen(directory.path(), merging_after(Duration::ZERO));
    assert_eq!((rig.all().summary.samples, rig.storage().damaged_chunks), (40, 1));
    rig.work();
    assert_eq!(rig.all().summary.samples, 40);
}

#[test]
fn a_damaged_part_of_a_dictionary_costs_only_its_own_stacks() {
    let directory = written();
    let chunk = ((START / SECOND) << 24) + (1 << 23) + 5;
    Rig::tamper(
        directory.path(),
        &format!("UPDATE additions SET chunk = x'00' WHERE id = {chunk}"),
    );
    let rig = reopen(directory.path(), Limits::default());
    let mut expected = Totals::from([("[truncated];[damaged]".to_owned(), (1, 1))]);
    (0..40).filter(|&it| it != 5).for_each(|it| add_to(&mut expected, &[(1, vec![it], 1)]));
    assert_eq!((totals(&rig.all()), rig.storage().damaged_chunks), (expected, 1));
}

#[test]
fn damage_anywhere_in_the_file_never_gives_wrong_counts_or_stops_the_writing() {
    let directory = scratch();
    let mut rig = Rig::start(directory.path());
    let mut expected = Totals::new();
    for number in 0..200_u64 {
        let scattered = |it: u64| (number * 8 + it).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let samples: Vec<_> = (0..8).map(|it| (1, vec![scattered(it)], 1)).collect();
        rig.save(&samples);
        add_to(&mut expected, &samples);
    }
    drop(rig);
    let whole = fs::read(directory.path().join("history.db")).unwrap();
    let mut kept = Vec::new();
    // The head of each page, somewhere inside it, and the file cut short there.
    for page in (0..whole.len()).step_by(4096) {
        for (at, length) in [(page, 64), (page + 4095 - page / 97 % 2000, 1), (page, 0)] {
            let mut bytes = whole.clone();
            bytes[at..at + length].iter_mut().for_each(|byte| *byte ^= 0x55);
            bytes.truncate(if length == 0 { at } else { whole.len() });
            let directory = scratch();
            fs::write(directory.path().join("history.db"), bytes).unwrap();
            let mut rig = Rig::start_at(Some(directory.path()), Limits::default(), START + HOUR);
            rig.all();
            rig.save(&[(2, vec![7], 1)]);
            rig.save(&[(2, vec![7], 1)]);
            let mut found = totals(&rig.all());
            let context = format!("{length} bytes at {at}: {:?}", rig.problems());
            assert_eq!(found.remove("p2;app+0x7"), Some((2, 2)), "{context}");
            assert_eq!(
                (rig.storage().write_error, rig.storage().unsaved_windows),
                <_>::default(),
                "{context}"
            );
            assert!(found == expected || !rig.problems().is_empty(), "{context}");
            found.retain(|stack, _| stack.starts_with("p1;app+"));
            assert!(found.iter().all(|(stack, it)| expected.get(stack) == Some(it)), "{context}");
            kept.extend((length > 0).then_some(found.len()));
        }
    }
    kept.sort_unstable();
    assert!(kept[kept.len() / 4] > expected.len() * 3 / 4, "{kept:?}");
}

#[test]
fn a_file_that_is_no_database_is_set_aside() {
    let directory = scratch();
    fs::write(directory.path().join("history.db"), [7; 9000]).unwrap();
    let mut rig = Rig::start(directory.path());
    rig.save_numbered(1);
    assert_eq!((rig.storage().windows, rig.all().summary.samples), (1, 1));
    assert!(rig.problems()[0].contains("history.damaged"));
    assert_eq!(fs::read(directory.path().join("history.damaged")).unwrap(), [7; 9000]);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let directory = written();
    Rig::tamper(directory.path(), "PRAGMA user_version = 3");
    fs::write(directory.path().join("history.db-wal"), "a newer log").unwrap();
    let files = || {
        let paths = fs::read_dir(&directory).unwrap().map(|file| file.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect::<BTreeMap<_, _>>()
    };
    let before = files();
    assert!(
        refusal(directory.path())
            .contains("has format 3, and this profd knows only formats up to 2")
    );
    assert!(files() == before);
}

#[test]
fn a_directory_has_one_writer_and_only_its_owner_reads_it() {
    let directory = scratch();
    let state = directory.path().join("state");
    let mut rig = Rig::start(&state);
    assert!(refusal(&state).contains("in use by another profd"));
    rig.save_numbered(1);
    let files = fs::read_dir(&state).unwrap().map(|file| file.unwrap().path());
    for path in files.chain([state]) {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o77, 0, "{path:?}");
    }
}

#[test]
fn a_database_that_is_deleted_while_in_use_is_made_again() {
    let directory = scratch();
    let mut rig = Rig::start(directory.path());
    rig.save_numbered(1);
    fs::remove_file(directory.path().join("history.db")).unwrap();
    rig.save(&[(1, vec![0], 1)]);
    drop(rig);
    let expected = Totals::from([("p1;app+0x0".to_owned(), (1, 1))]);
    assert_eq!(totals(&Rig::start(directory.path()).all()), expected);
}
