//! Steps of the wall clock, in a virtual machine.

use profd_tests::{Guest, World, read_json, read_profile};

const START: &str = "
start() {
    profd --frequency 99 --cache-dir /tmp/cache --state-dir state 2>log &
    daemon=$!
    until grep listening log; do kill -0 $daemon; sleep 1; done
}
stop() { kill $daemon; wait $daemon; rm log; }
windows() { profctl status --json | sed -n 's/.*\"windows\": *\\([0-9]*\\).*/\\1/p'; }
next_window() { before=$(windows); until [ $(windows) -gt $before ]; do sleep 1; done; }
uptime() { cut -d ' ' -f 1 /proc/uptime; }
timed_work() { began=$(uptime); work 1000 >/dev/null & wait $!; echo $! $began $(uptime) >>runs.txt; }
query() { profctl query --since 2001-01-01T00:00:00Z --timeout 5m \"$@\"; }
";

/// Each step is noticed when the open window closes, and the next one is then cut short.
const STEPS: &str = "
date -s '2030-01-01 12:00:00'
start
for time in '2031-06-01 12:00:00' '2030-01-01 11:59:55' '2029-01-01 12:00:00'; do
    timed_work
    date -s \"$time\"
    next_window
done
timed_work
query --comm work -o before.pb.gz
stop
start
query --comm work -o after.pb.gz
profctl timeline --since 2001-01-01T00:00:00Z --timeout 5m --json >timeline.json
stop
";

#[test]
#[ignore = "it takes minutes; `make guests` runs it"]
fn steps_of_the_clock_neither_lose_nor_double_a_window() {
    let Some(world) = World::new(&Guest::TOOLS) else { return };
    let Some(guest) = Guest::new(&world, "6.12") else { return };
    guest.install(&world.gcc("work.c", "work", &[]));
    let results = guest.run(&format!("{START}{STEPS}"));

    let [before, after] =
        ["before.pb.gz", "after.pb.gz"].map(|name| read_profile(results.join(name)));
    assert_eq!(before.total_value(), after.total_value());
    let mut by_pid = std::collections::BTreeMap::<_, f64>::new();
    for sample in after.samples() {
        *by_pid.entry(sample.label("pid")).or_default() += sample.value as f64 / 1e9;
    }
    // An emulated CPU misses ticks when the host is busy, but never gets one twice.
    let runs = std::fs::read_to_string(results.join("runs.txt")).unwrap();
    assert_eq!((by_pid.len(), runs.lines().count()), (4, 4), "{by_pid:?}");
    for run in runs.lines() {
        let [pid, began, ended] = run.split(' ').collect::<Vec<_>>()[..] else { panic!("{run}") };
        let elapsed = ended.parse::<f64>().unwrap() - began.parse::<f64>().unwrap();
        assert!(by_pid[&Some(pid)] < 1.3 * elapsed, "{by_pid:?}\n{runs}");
    }
    let timeline = read_json(results.join("timeline.json"));
    let steps = timeline["steps"].as_array().unwrap().iter();
    let covered = steps.filter(|step| step["covered_seconds"].as_f64().unwrap() > 0.0);
    assert_eq!(covered.count(), 3, "one step for each year");
}
