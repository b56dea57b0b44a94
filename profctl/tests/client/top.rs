use crate::{
    fake::{Fake, SPIKE, Script, range},
    run::{Place, eventually, has_tool},
    terminal::Terminal,
    workload::HOSTILE_AS_TEXT,
};

const TOP: &str = "\"$PROFCTL\" top";

fn with_top(script: &str, test: impl FnOnce(&Terminal<'_>, &Place, Fake)) {
    if has_tool("tmux") {
        let place = Place::new();
        let daemon = Fake::start(&place);
        test(Terminal::open(&place, script).shows("web render"), &place, daemon);
    }
}

#[test]
fn functions_lead_to_callers_callees_and_lines() {
    with_top(TOP, |top, _, _daemon| {
        top.shows("LIVE").shows("▼SELF TOTAL CORES BINARY FUNCTION\n60.00% 60.00%").shows("█");
        top.press("t").shows("SELF ▼TOTAL CORES BINARY FUNCTION\n5.00% 75.00%");
        top.press("Enter").shows("Callers\n100.00% 75.00%").shows("Callees\n80.00% 60.00%");
        top.shows("- [self]").shows("web.c:21 in /bin\n13.33%");
        top.press("Down Enter").shows("\nrender\n").shows("web.c:33");
        top.press("Escape").shows("web.c:21");
        top.press("Escape").shows("▼TOTAL");
        top.press("/ SORT").lacks("render").shows("db db::sort");
        top.press("Enter").shows("/SORT").press("Escape").shows("render");
        top.press("?").shows("step back and forth through history").shows("Any key closes this");
        top.press("x").lacks("Any key").press("q").is_restored();
    });
}

#[test]
fn processes_and_units_narrow_what_is_shown_and_saved() {
    with_top(TOP, |top, place, _daemon| {
        top.press("3").shows("UNIT CONTAINER_NAME").shows("web.service -").shows("- store");
        top.press("2").shows("PID COMM").press("Down Enter").shows("{pid=20").lacks("render");
        top.press("w db.folded Enter").shows("Saved");
        assert!(place.read("db.folded").starts_with("db;main;db::sort;db::sort "));
        assert_eq!(place.read("db.folded").lines().count(), 1);
        place.write("db.folded", "kept");
        top.press("w db.folded Enter")
            .shows("Replace the file?")
            .press("n")
            .shows("Save as: db.folded");
        assert_eq!(place.read("db.folded"), "kept");
        top.press("Enter y").shows("Saved");
        assert!(place.read("db.folded").starts_with("db;main;"));
        top.press("w db.txt Enter").shows("Cannot save db.txt: end the name in");
        top.press("4 w Enter").shows(".svg").press("1").shows("100.00% 100.00%");
        top.press("Escape").shows("PID COMM").shows("10 web");
    });
}

#[test]
fn the_flame_graph_moves_and_zooms() {
    with_top(TOP, |top, _, _daemon| {
        top.press("4").shows("▏render").shows("▏db::sort").shows("cores all\n");
        top.press("End").shows("cores render\n").press("Right").shows("cores vfs_read\n");
        top.press("Up Enter").shows("cores serve\n").lacks("▏db::sort");
        top.press("Escape").shows("▏db::sort");
    });
}

#[test]
fn pausing_and_stepping_through_history() {
    with_top(TOP, |top, _, daemon| {
        top.press("Space").shows("PAUSED");
        let title = || top.screen().lines().next().unwrap().to_owned();
        let paused = title();
        std::thread::sleep(std::time::Duration::from_millis(1200));
        assert_eq!(title(), paused);
        top.press("[")
            .shows("HISTORY")
            .shows("web parse")
            .press("l")
            .shows("LIVE")
            .shows("web render");
        top.press("g 1700000004 Enter").shows("22:13:20 to 22:13:30 1.60 cores");
        assert_eq!(daemon.last_query().range, Some(range(SPIKE, SPIKE + 10)));
        top.press("Left").shows("22:13:10 to 22:13:20 1.00 cores");
        top.press("-").shows("22:12:50 to 22:13:50 0.17 cores").shows("▲▲▲▲▲▲");
        top.press("g soon Enter").shows("expected a time such as");
        top.press("l [ ] ]").shows("LIVE");
    });
}

#[test]
fn it_survives_any_size_and_a_restart_of_the_daemon() {
    with_top(TOP, |top, place, daemon| {
        for (columns, rows) in [("1", "1"), ("10", "3"), ("30", "17"), ("300", "80"), ("80", "24")]
        {
            top.tmux(&["resize-window", "-x", columns, "-y", rows]);
            top.press("2 3 4 End Enter ? x / a Enter 1 Enter End Home 1");
        }
        top.shows("web render");
        drop(daemon);
        top.shows("OFFLINE").shows("Reconnecting");
        let _daemon = Fake::start(place);
        top.shows("LIVE").lacks("Reconnecting").press("C-c").is_restored();
    });
}

#[test]
fn a_signal_gives_the_terminal_back() {
    with_top(&format!("sh -c 'echo $$ >pid; exec {TOP}'"), |top, place, _daemon| {
        place.shell("kill -TERM $(cat pid)").exits(0);
        top.is_restored();
    });
}

#[test]
fn it_ends_with_its_terminal() {
    with_top(&format!("sh -c 'echo $$ >pid; exec {TOP}'"), |top, place, _daemon| {
        top.tmux(&["kill-server"]);
        let is_running =
            || place.shell("grep -q '^State:.[^Z]' /proc/$(cat pid)/status").code == Some(0);
        assert!(eventually(|| !is_running()));
    });
}

#[test]
fn ctrl_c_ends_a_recorded_command_and_keeps_the_profile() {
    if has_tool("tmux") {
        let place = Place::new();
        let _daemon = Fake::start(&place);
        let record =
            "trap : INT; \"$PROFCTL\" record -o a.svg -- sh -c 'echo running; exec sleep 1000'";
        Terminal::open(&place, record)
            .shows("running")
            .press("C-c")
            .shows("Saved 1000 samples to a.svg\nexit 130");
    }
}

#[test]
fn names_stay_text_and_no_color_is_heeded() {
    with_top(&format!("NO_COLOR=1 {TOP}"), |top, _, _daemon| {
        let title = top.tmux(&["display", "-p", "#{pane_title}"]);
        assert_ne!(title, "t\n");
        for keys in
            ["/ onerror Enter", "Enter", "Escape", "2 End", "3 End", "4 Down Left Left Enter"]
        {
            top.press(keys).shows(HOSTILE_AS_TEXT);
            let styled = top.tmux(&["capture-pane", "-p", "-e"]);
            let codes = styled.split("\x1b[").skip(1).map(|rest| rest.split_once('m').unwrap().0);
            assert!(
                codes
                    .flat_map(|it| it.split(';'))
                    .all(|code| code.len() == 1 || ["39", "49"].contains(&code)),
                "{styled:?}"
            );
        }
        assert_eq!(top.tmux(&["display", "-p", "#{pane_title}"]), title);
    });
}

#[test]
fn a_long_wait_shows_progress_and_leaves_no_trace() {
    if has_tool("tmux") {
        let place = Place::new();
        let daemon = Fake::with(&place, Script { never_answers: true, ..Script::default() });
        let terminal = Terminal::open(&place, "\"$PROFCTL\" query --since 1h");
        terminal.shows("Reading the history... ");
        drop(daemon);
        terminal.shows("before\nerror: lost the connection").lacks("Reading");
    }
}

#[test]
fn a_file_is_browsed_by_thread_and_down_to_its_source() {
    if !has_tool("tmux") {
        return;
    }
    let place = Place::new();
    place.save("a.pb.gz", ("render", 600));
    place.write("src/web.c", format!("render()\n{}draw();\n", "\n".repeat(31)));
    let top = Terminal::open(&place, &format!("{TOP} a.pb.gz"));
    top.shows("web render")
        .press("a")
        .shows("33 draw();")
        .press("a")
        .shows("there are no instructions");
    top.press("Escape 5").shows("TID COMM").shows("750 11 web");
    top.press("[").shows("A file has no other times").press("q").is_restored();
}

#[test]
fn a_key_changes_the_type_and_until_ends_the_range() {
    with_top(TOP, |top, place, daemon| {
        top.press("T").shows("THREADS").shows("wait_for_lock");
        top.press("T T T T").shows("CORES");
        top.press("q").is_restored();
        place.profctl(&format!("top --since {SPIKE} --until {}", SPIKE + 10)).prints("web parse");
        assert_eq!(daemon.last_query().range, Some(range(SPIKE, SPIKE + 10)));
    });
}
