use std::time::{SystemTime, UNIX_EPOCH};

use profd_proto::v1::ProfileSummary;
use serde_json::json;

use crate::{
    fake::{Fake, SPIKE, Script, range},
    run::Place,
    workload::{HOSTILE, HOSTILE_AS_TEXT, assert_harmless},
};

const MINUTE: &str = "--since '2023-11-14 22:00' --until 22:01";
const START: u64 = SPIKE - 800;

#[test]
fn times_reach_the_daemon_as_they_were_meant() {
    let place = Place::new();
    let daemon = Fake::start(&place);
    for (zone, times) in [
        ("UTC", MINUTE),
        ("UTC", "--since 1699999200 --until 2023-11-14T23:01:00+01:00"),
        ("EST5", "--since '2023-11-14 17:00' --until 17:01:00"),
    ] {
        place.shell(&format!("TZ={zone} \"$PROFCTL\" query {times}")).exits(0);
        assert_eq!(daemon.last_query().range, Some(range(START, START + 60)), "{times}");
    }
    let now =
        || i64::try_from(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()).unwrap();
    for times in ["--since 1h", "--since now-1h --until now", "--since -1h"] {
        let before = now();
        place.profctl(&format!("query {times}")).exits(0);
        let asked = daemon.last_query().range.unwrap();
        assert!(
            (before..=now()).contains(&(asked.start.unwrap().seconds + 3600))
                && asked.end.is_none()
        );
    }
}

#[test]
fn selectors_reach_the_daemon() {
    let place = Place::new();
    let _daemon = Fake::start(&place);
    for (selection, samples) in [
        ("-p 10 -p 20", 950),
        ("--comm web --comm db --where pid!=10", 200),
        ("--where 'unit=~.*service'", 750),
        ("--where 'unit!~.+'", 200),
    ] {
        assert_eq!(
            place.profctl(&format!("query --since 1m --json {selection}")).json()["samples"],
            samples
        );
    }
}

#[test]
fn only_the_labels_that_the_output_shows_are_fetched() {
    let place = Place::new();
    let daemon = Fake::start(&place);
    for (options, names, exclude) in [
        ("", &[][..], false),
        ("-o a.svg --group-by unit", &["comm", "unit"], false),
        ("-o a.svg -o a.pb.gz --drop-label tid", &["tid"], true),
    ] {
        place.profctl(&format!("query --since 1m {options}")).exits(0);
        let filter = daemon.last_query().labels.unwrap();
        assert!(filter.names == names && filter.exclude == exclude, "{options}: {filter:?}");
    }
}

#[test]
fn a_gap_is_reported_and_is_not_idleness() {
    let place = Place::new();
    let flaws = ProfileSummary { gaps: vec![range(START + 10, START + 50)], ..<_>::default() };
    let _daemon = Fake::with(&place, Script { flaws, ..Script::default() });
    let ran = place.profctl(&format!("query {MINUTE} --min-coverage 33"));
    ran.exits(0).says("from 2023-11-14 22:00:00 to 22:01:00, in windows of 10s");
    ran.says("gap in the history from 2023-11-14 22:00:10 to 22:00:50")
        .prints("in 20s (0.50 cores)");
    place
        .profctl(&format!("query {MINUTE} --min-coverage 34 -o a.pb.gz"))
        .exits(3)
        .says("covers 33.3%");
    assert_eq!(place.profile("a.pb.gz").total_count(), 1000);
    place.profctl(&format!("timeline {MINUTE} --min-coverage 34")).exits(3);
    place.profctl("diff '2023-11-14 22:00..22:01' 1m.. --min-coverage 34 --fail-above 0").exits(3);
}

#[test]
fn the_query_for_a_spike_asks_the_same_hosts_for_the_same_samples() {
    let place = Place::new();
    let daemon = Fake::start(&place);
    let choice = "--where 'exe!~a b|$c' --comm web --comm=-bash --timeout 9s";
    let ran = place.profctl(&format!("timeline {MINUTE} --step 10s {choice}"));
    let query = ran.stdout.rsplit_once("profctl ").unwrap().1;
    assert!(query.contains(" --timeout=9s ") && !query.contains("--target"), "{query}");
    place.profctl(query).exits(0);
    let suggested = daemon.last_query().matchers;
    place.profctl(&format!("query {MINUTE} {choice}")).exits(0);
    assert_eq!((suggested.len(), suggested), (2, daemon.last_query().matchers));

    let target = format!("--target={}", place.target());
    place
        .profctl(&format!("timeline {MINUTE} {target}"))
        .prints(&format!("query {target} --since"));
}

#[test]
fn timeline_finds_the_spike_and_gives_a_query_for_it() {
    let place = Place::new();
    let daemon = Fake::start(&place);
    let ran = place.profctl(&format!("timeline {MINUTE} --group-by comm"));
    ran.exits(0).prints("22:00:10 1.00 █████ web 1.00\n2023-11-14 22:00:20 - no history\n");
    ran.prints(&format!("Busiest: 4.00 cores from 2023-11-14 22:00:50 to 22:01:00 ({HOSTILE_AS_TEXT} 3.00, web 1.00)"));
    assert_harmless(&ran.stdout);
    place.profctl(ran.stdout.rsplit_once("profctl ").unwrap().1).exits(0);
    assert_eq!(daemon.last_query().range, Some(range(START + 50, START + 60)));

    let ran = place.profctl("timeline --since '2023-11-14 22:00' --until 23:00");
    ran.prints("CORES PEAK\n2023-11-14 22:00:00 1.27 4.00 ██████░░░░░░░░░░░░░░\n2023-11-14 22:02:00 1.00 1.00");
    place
        .profctl("timeline --since 2023-11-01 --until 2023-11-15")
        .prints("2023-11-01 09:00:00 1.00");
    let document = place
        .profctl(&format!("timeline {MINUTE} --json --group-by comm --step 1s"))
        .says("raised to 10s")
        .json();
    assert_eq!(document["steps"][2]["cores"], json!(null));
    assert_eq!(document["busiest"]["groups"], json!({ "web": 1.0, HOSTILE: 3.0 }));
}

#[test]
fn labels_and_their_values() {
    let place = Place::new();
    let _daemon = Fake::start(&place);
    place
        .profctl("labels")
        .exits(0)
        .prints("100.00% 10s comm\n")
        .prints("20.00% 2s container_name\n");
    place
        .profctl("labels comm")
        .prints(&format!("75.00% 7.5s web\n20.00% 2s db\n5.00% 500ms {HOSTILE_AS_TEXT}\n"));
    assert_eq!(place.profctl("labels comm -p 30 --json").json()["values"][0]["value"], HOSTILE);
    place.profctl("labels typo").exits(0).says("no sample has the label typo");
}
