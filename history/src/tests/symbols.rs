//! Symbols that come late, improve, or must stay apart.

use super::{app::Symbols, *};

fn stacks(rig: &Rig) -> Vec<(String, u64)> {
    totals(&rig.all()).into_iter().map(|(stack, (samples, _))| (stack, samples)).collect()
}

const SAMPLE: fn() -> [Sample; 1] = || [(1, vec![16], 1)];

#[test]
fn stored_frames_are_named_when_the_index_comes_and_again_when_it_improves() {
    let directory = scratch();
    let mut rig = Rig::start(directory.path());
    rig.binary = App::new("key", Symbols::Pending);
    rig.save(&SAMPLE());
    assert_eq!(rig.all().summary.pending_binaries, ["/bin/app"]);
    assert!(rig.history.awaits("key"));
    for name in ["first", "better"] {
        rig.binary.set_symbols(Symbols::Function(name));
        rig.work();
        assert_eq!(stacks(&rig), [(format!("p1;{name}"), 1)]);
        assert!(rig.all().summary.pending_binaries.is_empty() && !rig.history.awaits("key"));
    }
    drop(rig);
    assert_eq!(stacks(&Rig::start(directory.path())), [("p1;better".into(), 1)]);
}

#[test]
fn a_later_run_names_the_frames_of_the_same_contents_and_no_others() {
    let directory = scratch();
    let mut rig = Rig::start(directory.path());
    for key in ["same", "other"] {
        rig.binary = App::new(key, Symbols::Pending);
        rig.save(&SAMPLE());
    }
    drop(rig);
    let mut rig = Rig::start_at(Some(directory.path()), Limits::default(), START + MINUTE);
    assert_eq!(stacks(&rig), [("p1;app+0x10".into(), 2)]);
    assert!(rig.all().summary.pending_binaries.is_empty());
    rig.binary = App::new("same", Symbols::Function("main"));
    rig.save(&SAMPLE());
    assert_eq!(stacks(&rig), [("p1;app+0x10".into(), 1), ("p1;main".into(), 2)]);
}

#[test]
fn equal_paths_and_build_ids_share_no_names_unless_the_keys_are_equal() {
    let directory = scratch();
    let mut rig = Rig::start(directory.path());
    for (key, names) in [
        ("a", Symbols::Function("one")),
        ("b", Symbols::Function("two")),
        ("a", Symbols::Unavailable),
    ] {
        rig.binary = App::new(key, names);
        rig.save(&SAMPLE());
    }
    for name in ["three", "four"] {
        rig.binary = App::without_key(Symbols::Function(name));
        rig.save(&SAMPLE());
    }
    let expected = [("p1;four", 1), ("p1;one", 2), ("p1;three", 1), ("p1;two", 1)];
    assert_eq!(stacks(&rig), expected.map(|(stack, samples)| (stack.to_owned(), samples)));
}

#[test]
fn a_binary_is_kept_alive_only_until_its_names_are_stored() {
    for directory in [Some(scratch()), None] {
        let path = directory.as_ref().map(TempDir::path);
        let mut rig = Rig::start_at(path, Limits::default(), START);
        rig.binary = App::new("key", Symbols::Pending);
        rig.save(&SAMPLE());
        let weak = Arc::downgrade(&rig.binary);
        rig.binary = App::new("next", Symbols::Unavailable);
        weak.upgrade().unwrap().set_symbols(Symbols::Function("main"));
        rig.work();
        assert_eq!((weak.strong_count(), stacks(&rig)), (0, vec![("p1;main".into(), 1)]));
    }
}
