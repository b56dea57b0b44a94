//! A spike in a made-up history, as `profctl changes` and the web page find it.

use std::{process::Command, time::Duration};

use profd_profile::{Profile, ProfileBuilder, ProfileType, SampleType, SourceLine, Weight};
use profd_tests::{
    ClickHouse, Fleet, Running, World, built, curl, eventually, project_path, run, skip,
    synthetic::Recorder,
};

use crate::support::{minutes_ago, profctl, query, time};

const PERIOD: Duration = Duration::from_millis(20);
const HOSTILE: &str = "</script><img src=x onerror=alert(1)>";
/// In milliseconds from the start.
const SPIKE: std::ops::Range<u64> = 123_400..123_700;

/// `shop` is busy for a fifth of the time, and `db` always. In the spike `shop` also compacts.
fn window(start: u64, number: u64) -> Profile {
    let (mut builder, start) = (ProfileBuilder::new(), time(start));
    let binary = builder.mapping("/bin/shop", "c0ffee");
    let weight = Weight { count: 1, value: PERIOD.as_nanos().try_into().unwrap() };
    for millisecond in (10_000 * number..10_000 * (number + 1)).step_by(20) {
        let chance = (millisecond * 2_654_435_761 % 1_000_003).pow(2) % 1009;
        let running = [
            ("shop", "render", 10, chance < 150),
            ("shop", HOSTILE, 20, (150..200).contains(&chance)),
            ("shop", "compact", 30, SPIKE.contains(&millisecond)),
            ("db", "sort", 40, true),
        ];
        for (comm, function, line, _) in running.into_iter().filter(|it| it.3) {
            let id = if comm == "shop" { "7" } else { "8" };
            let series =
                builder.labels(&[("comm", comm), ("pid", id), ("tid", id), ("thread", comm)]);
            let stack = [("main", 1), (function, line)].into_iter().fold(
                <_>::default(),
                |caller, (name, line)| {
                    let source = SourceLine { file: "shop.c", line, ..SourceLine::named(name) };
                    let location = builder.location(Some(binary), line.into(), &[source]);
                    builder.call(caller, location)
                },
            );
            let sample = builder.add(series, stack, weight).unwrap();
            builder.occurrence(
                sample,
                start + Duration::from_millis(millisecond),
                weight.value,
                &[],
            );
        }
    }
    builder.finish(start + Duration::from_secs(10 * number), Duration::from_secs(10), weight.value)
}

/// Gives the world's daemon so many minutes of it. Their start, in Unix seconds.
fn make_up_history(world: &World, minutes: u64) -> u64 {
    let start = minutes_ago(minutes + 1);
    let mut recorder = Recorder::new(&world.path("state"), "made-up", time(start));
    (0..6 * minutes)
        .for_each(|number| recorder.add_profile(&window(start, number), <_>::default()));
    start
}

/// Runs one of the scripts in `web/tests`, outside the world.
fn browse(world: &World, script: &str, url: &str, start: u64) {
    let mut node = Command::new("node");
    node.arg(project_path("web/tests").join(script)).args([url, &start.to_string()]);
    run(node.current_dir(world.path(""))).ok();
}

fn world_with_a_browser() -> Option<World> {
    if !project_path("web/node_modules/playwright-core").exists() {
        return skip("the page's packages are not installed; see `make tools`");
    }
    World::new(&["node", "chromium", "curl"])
}

#[test]
fn a_spike_of_300_ms_in_an_hour_is_the_only_change() {
    let Some(world) = World::new(&[]) else { return };
    let start = make_up_history(&world, 60);
    let daemon = world.daemon(&["--frequency=1"]);
    let asked = format!("changes --since={start} --until={} --json", start + 3600);
    let changes = profctl(&daemon.target(), &asked).ok().json();
    let [spike] = &changes["rows"].as_array().unwrap()[..] else { panic!("{changes}") };
    assert!(
        spike["kind"] == "spike" && spike["comm"] == "shop" && spike["symbol"] == "compact",
        "{spike}"
    );
    let [since, until] = ["start", "end"].map(|it| spike[it].as_str().unwrap());
    let profile = query(&daemon.target(), &format!("--since={since} --until={until}"));
    let count = |name| profd_tests::count(&profile, |it| profd_tests::has_frame(it, name));
    assert_eq!(["compact", "sort"].map(count), [15, 15]);
}

#[test]
fn one_click_on_an_oom_kill_shows_what_grew_its_victim() {
    let Some(world) = world_with_a_browser() else { return };
    let start = minutes_ago(6);
    let mut recorder = Recorder::new(&world.path("state"), "made-up", time(start));
    for number in 0..6 {
        let mut builder = ProfileBuilder::of(ProfileType::STORED);
        let mut add = |sample_type, (comm, pid), function: &str, value| {
            let series = builder.series(sample_type, &[("comm", comm), ("pid", pid)]);
            let leaf = (!function.is_empty())
                .then(|| builder.location(None, 0, &[SourceLine::named(function)]));
            builder.sample(series, leaf.as_slice(), 1, value);
        };
        add(SampleType::Memory, ("shop", "7"), "hoard", 10 << 20);
        add(SampleType::Memory, ("db", "8"), "sort", 50 << 20);
        add(SampleType::Resident, ("shop", "7"), "", 10 * (100 << 10));
        if number == 5 {
            add(SampleType::OomKill, ("shop", "7"), "", 100 << 20);
        }
        recorder.add_profile(
            &builder.finish(time(start + 10 * number), Duration::from_secs(10), 0),
            <_>::default(),
        );
    }
    drop(recorder);
    let daemon = world.daemon(&["--frequency=1"]);
    let web = Running::spawn(
        Command::new(built("profctl")).arg("web").env("PROFCTL_TARGET", daemon.target()),
    );
    browse(&world, "memory.js", &format!("http://{}", web.word_after("http://")), start);
}

#[test]
fn the_page_of_a_daemon_and_a_page_saved_from_it() {
    let Some(world) = world_with_a_browser() else { return };
    let start = make_up_history(&world, 5);
    let daemon = world.daemon(&["--frequency=1", "--http-listen=127.0.0.1:0"]);
    let web = Running::spawn(
        Command::new(built("profctl")).arg("web").env("PROFCTL_TARGET", daemon.target()),
    );
    let url = format!("http://{}", web.word_after("http://"));
    browse(&world, "history.js", &url, start);
    browse(&world, "saved.js", &format!("file://{}", world.path("profile.html").display()), start);

    let (root, token) = url.split_once('?').unwrap();
    for path in ["", "api/about", "api/about?token=0"] {
        assert!(curl(&[&format!("{root}{path}")]).stderr.contains("401"), "{path}");
    }
    let own = format!("http://{}/", daemon.process.word_after("serving HTTP on "));
    for root in [root, &own] {
        let page = curl(&["-i", &format!("{root}?{token}")]).ok().stdout;
        assert!(page.contains("content-security-policy: default-src 'none'"));
        let renamed = curl(&["-H", "Host: elsewhere.example", &format!("{root}api/about?{token}")]);
        assert!(!renamed.status.success() && !renamed.stdout.contains("is_history"), "{renamed:?}");
        for (request, cause) in [
            ("table?focus=(", "focus"),
            ("table?from=2&to=1", "must end after"),
            ("timeline?file=x", "no such parameter"),
        ] {
            let refusal = curl(&[&format!("{root}api/{request}&{token}")]);
            assert!(
                refusal.stderr.contains("400") && refusal.stdout.contains(cause),
                "{refusal:?}"
            );
        }
    }
    daemon.stop().ok();
    browse(&world, "gone.js", &url, start);
}

#[test]
fn the_page_of_a_collector() {
    let (Some(world), Some(clickhouse)) = (world_with_a_browser(), ClickHouse::start()) else {
        return;
    };
    let start = make_up_history(&world, 5);
    let daemon = world.daemon(&["--frequency=1"]);
    let own = [format!("--target={}", daemon.target()), "--http-listen=127.0.0.1:0".to_owned()];
    let fleet = Fleet::start(&[clickhouse.arguments(), own].concat());
    let last = format!("query --since={} --until={} --json", start + 290, start + 300);
    eventually("the windows", || {
        (profctl(&fleet.address, &last).ok().json()["samples"] != 0).then_some(())
    });
    let url = format!("http://{}/", fleet.process.word_after("serving HTTP on "));
    browse(&world, "collector.js", &url, start);
}
