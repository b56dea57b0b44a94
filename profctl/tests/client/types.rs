//! Off-CPU and wall time, in every command.

use profd_proto::v1::{ProfileSummary, ProfileType};

use crate::{
    fake::{Fake, SPIKE, Script, range},
    run::{Place, has_tool},
    terminal::Terminal,
};

const TEN_SECONDS: &str = "--since 1699999200 --until 1699999210";
const OFF_CPU_FOLDED: &str = "\
kswapd0;kthread_[k];kswapd_[k];schedule_[k];__schedule_[k] 3000000
web;main;render;__schedule_[k] 1000000
web;main;wait_for_lock;futex_wait_[k];__schedule_[k] 6000000
";

#[test]
fn waits_are_ranked_by_time_under_the_code_that_waited() {
    let place = Place::new();
    let _daemon = Fake::start(&place);
    place
        .profctl(&format!("query {TEN_SECONDS} --off-cpu"))
        .prints("10s of off-CPU time in 10s (1.00 threads) from 2023-11-14 22:00:00: 9s blocked, 1s runnable\n")
        .prints("SELF TOTAL TIME WAITS BINARY FUNCTION\n60.00% 60.00% 6s 3 web wait_for_lock\n")
        .prints("30.00% 30.00% 3s 0 [kernel] kswapd\n10.00% 10.00% 1s 5000 web render\n");
    place
        .profctl(&format!("query {TEN_SECONDS} --type wall"))
        .prints("12s of wall time in 10s (1.20 threads)")
        .prints(": 2s on CPU, 9s blocked, 1s runnable\n")
        .prints("25.00% 25.00% 3s 5200 web render\n");
    place.profctl("top --once -d 10ms --off-cpu").prints("SELF TOTAL TIME THREADS BINARY");
}

#[test]
fn every_command_asks_for_the_type() {
    let place = Place::new();
    let daemon = Fake::start(&place);
    let ran = place.profctl("record -d 10ms --off-cpu -o a.folded -o a.svg");
    ran.exits(0).says("Recording off-CPU time for 10ms").says("Saved 10s of off-CPU time");
    assert_eq!(place.read("a.folded"), OFF_CPU_FOLDED);
    assert!(place.read("a.svg").contains("wait_for_lock (6.00s, 60.00%)"));
    place.profctl("labels state --off-cpu").prints("SHARE OFF-CPU STATE\n90.00% 9s blocked\n");
    assert_eq!(
        place.profctl("labels comm --type wall --json").json()["values"][0]["wall_seconds"],
        9.0
    );

    let timeline = "timeline --since 1699999200 --until 1699999260 --off-cpu";
    assert_eq!(place.profctl(&format!("{timeline} --json")).json()["busiest"]["threads"], 4.0);
    let ran = place.profctl(timeline);
    ran.prints("TIME THREADS").prints("Busiest: 4.00 threads");
    place.profctl(ran.stdout.rsplit_once("profctl ").unwrap().1).exits(0);
    assert_eq!(daemon.last_query().profile_type(), ProfileType::OffCpu);
    place.profctl("diff 2m..1m 1m.. --type wall").prints("Before: 12s of wall time");

    place.profctl("query --since 1m --where state=blocked").says("use --off-cpu");
    place.profctl("query --since 1m --off-cpu --where state=asleep").says("blocked and runnable");
    place.profctl("query --since 1m --type disk").exits(2).says("cpu, off-cpu, wall");
    place.profctl("query --since 1m --type wall --off-cpu").exits(2);
}

#[test]
fn a_daemon_of_the_first_release_is_named_as_the_one_to_upgrade() {
    let place = Place::new();
    let _daemon = Fake::with(&place, Script { is_first_release: true, ..Script::default() });
    for command in [
        "query --since 1m",
        "query --since 1m -o a.svg",
        "query --since 1m -o a.pb.gz",
        "record",
        "top",
        "timeline --since 1m",
        "labels --since 2023-11-14T22:01:00Z",
        "diff 2m..1m 1m..",
    ] {
        place.profctl(command).fails(1, &[&place.target(), "too old", "upgrade the daemon"]);
    }
}

#[test]
fn a_gap_in_off_cpu_time_names_the_setting() {
    let place = Place::new();
    let flaws = ProfileSummary { gaps: vec![range(SPIKE, SPIKE + 10)], ..<_>::default() };
    let _daemon = Fake::with(&place, Script { flaws, ..Script::default() });
    for command in ["query", "timeline"] {
        let command = format!("{command} --since {SPIKE} --until {}", SPIKE + 60);
        place.profctl(&format!("{command} --off-cpu")).says("`off_cpu = true`");
        assert!(!place.profctl(&command).says("a gap").stderr.contains("off_cpu"));
    }
}

#[test]
fn saved_wall_time_splits_and_types_do_not_mix() {
    let place = Place::new();
    place.save_waiting("wall.pb.gz", 1);
    place.save("cpu.pb.gz", ("parse", 600));
    place.profctl("report wall.pb.gz --drop-label state -o kept.pb.gz").says("keeps the label");
    place.profctl("report kept.pb.gz --type cpu --format folded").prints("web;main;render 200\n");
    place.profctl("report kept.pb.gz --type cpu").prints("200 samples, 2s of CPU in 10s");
    place.profctl("report wall.pb.gz --off-cpu -o off.pb.gz -o off.folded").exits(0);
    assert_eq!(place.profctl("report off.pb.gz --format folded").stdout, OFF_CPU_FOLDED);
    place.profctl("report off.folded --off-cpu").prints("10s of off-CPU time");
    place.profctl("report off.pb.gz --callees main").prints("85.71% 60.00% 6s web wait_for_lock");

    place.profctl("report off.pb.gz --type cpu").fails(1, &["holds off-CPU time, not CPU time"]);
    place.profctl("report cpu.pb.gz --type wall").fails(1, &["holds CPU time, not wall time"]);
    for command in ["report", "diff"] {
        let both = |files| place.profctl(&format!("{command} {files}"));
        both("cpu.pb.gz off.pb.gz").fails(1, &["off-CPU time", "of CPU time"]);
        both("wall.pb.gz off.pb.gz").fails(1, &["add --type off-cpu"]);
        both("wall.pb.gz off.pb.gz --type off-cpu").exits(0);
    }
}

#[test]
fn diff_compares_waiting_and_asks_history_for_what_a_file_holds() {
    let place = Place::new();
    let daemon = Fake::start(&place);
    place.save_waiting("before.pb.gz", 1);
    place.save_waiting("after.pb.gz", 2);
    place
        .profctl("diff before.pb.gz after.pb.gz --off-cpu --fail-above 50 -o both.folded")
        .exits(4)
        .prints("In all: 1.000 threads to 1.600 threads")
        .prints("+0.600 +100.0% 0.600 1.200 longer wait_for_lock\n");
    assert!(place.read("both.folded").contains("futex_wait_[k];__schedule_[k] 6000000 12000000"));
    place.profctl("diff before.pb.gz after.pb.gz --type cpu --fail-above 0").exits(0);
    place.profctl("diff 1m.. after.pb.gz").exits(0);
    assert_eq!(daemon.last_query().profile_type(), ProfileType::Wall);
    assert!(daemon.last_query().labels.unwrap().names.contains(&"ns_per_sample".to_owned()));
}

#[test]
fn every_view_says_what_was_lost() {
    let place = Place::new();
    let flaws = ProfileSummary { lost_samples: 5, lost_switches: Some(3), ..<_>::default() };
    let _daemon = Fake::with(&place, Script { flaws, ..Script::default() });
    let said = "2 samples and 3 switches were lost";
    for command in ["query --since 1m", "timeline --since 1m", "top -d 10ms", "diff 2m..1m 1m.."] {
        place.profctl(&format!("{command} --type wall")).exits(0).says(said);
    }
    let timeline = place.profctl("timeline --since 1m --type wall --json").json();
    assert!(
        timeline["steps"][1]["lost_samples"] == 5 && timeline["lost_switches"] == 3,
        "{timeline}"
    );
    if has_tool("tmux") {
        Terminal::open(&place, "\"$PROFCTL\" top --type wall").shows(" switches were lost");
    }
}

#[test]
fn the_live_view_counts_threads() {
    if has_tool("tmux") {
        let place = Place::new();
        let daemon = Fake::start(&place);
        let top = Terminal::open(&place, "\"$PROFCTL\" top --off-cpu");
        top.shows("▼SELF TOTAL THREADS BINARY FUNCTION\n60.00% 60.00%").shows("of off-CPU time in");
        top.press("2").shows("SHARE THREADS WAITS").press("4").shows("threads all\n");
        top.press("[").shows("HISTORY").shows("1.00 threads, 10s of off-CPU time\n");
        assert_eq!(daemon.last_query().profile_type(), ProfileType::OffCpu);
    }
}

#[test]
fn go_reads_off_cpu_time_and_each_part_of_wall_time() {
    if has_tool("go") {
        let place = Place::new();
        place.save_waiting("wall.pb.gz", 1);
        place.profctl("report wall.pb.gz --off-cpu -o off.pb.gz").exits(0);
        for (arguments, name, total) in [
            ("off.pb.gz", "off_cpu", 10),
            ("wall.pb.gz", "wall", 12),
            ("-sample_index cpu wall.pb.gz", "cpu", 2),
            ("-sample_index off_cpu wall.pb.gz", "off_cpu", 10),
        ] {
            let ran = place.shell(&format!("go tool pprof -top -unit s {arguments}"));
            ran.prints(&format!("Type: {name}\n")).prints(&format!("of {total}s total"));
        }
    }
}
