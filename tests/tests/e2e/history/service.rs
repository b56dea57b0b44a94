//! The service on days of made-up history: limits, deadlines and clients that misbehave.

use std::{
    net::TcpListener,
    process::Command,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use profd_proto::v1::{
    ListLabelsRequest, QueryRequest, TimelineRequest, watch_request::Start, watch_response::Event,
};
use profd_tests::synthetic::Host;
use profd_tests::{World, assert_whole, built, eventually};
use tonic::{Code, Request};

use super::rpc::{Rpc, Watch};

const MADE_UP: [&str; 2] = ["--where", "host=made-up"];

fn host(busy_cpus: u64, stacks: usize) -> Host {
    Host {
        has_times: false,
        busy_cpus,
        processes: 40,
        stacks,
        threads_for_each_stack: 4,
        index: None,
    }
}

/// A full hour, about so many hours ago.
fn hours_ago(hours: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_hours(UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 - hours)
}

#[test]
fn old_windows_merge_and_go_and_cursors_into_them_expire() {
    let Some(world) = World::new(&[]) else { return };
    let (host, state) = (host(1, 100), world.path("state"));
    // Downtime of more than a day would age nothing at first.
    let oldest = hours_ago(30);
    let newer = oldest + Duration::from_hours(20);
    host.record(&state, oldest, 30);
    let kept = host.record(&state, newer, 60).samples;
    let daemon = world.daemon(&[]);
    let mut watch = Watch::start(&daemon, Some(Start::Since(UNIX_EPOCH.into()))).unwrap();
    assert_eq!(watch.window().unwrap().0.duration(), Duration::from_secs(10));
    let cursor = Start::Cursor(watch.cursor.clone());
    drop(watch);
    daemon.stop().ok();

    let daemon = world.daemon(&["--history-days", "1", "--full-resolution-hours", "5"]);
    eventually("the merging", || (daemon.counter("/storage/windows") < 30).then_some(()));
    let query = [&["query", "--since", "9d", "--json"], &MADE_UP[..]].concat();
    let answer = world.profctl(&query).ok().json();
    assert_eq!((&answer["samples"], &answer["resolution_seconds"]), (&kept.into(), &300.0.into()));

    let mut watch = Watch::start(&daemon, Some(cursor)).unwrap();
    let Ok(Event::Expired(gap)) = watch.event() else { panic!("the cursor did not expire") };
    let start = oldest + Duration::from_secs(10);
    assert_eq!((gap.start, gap.end), (Some(start.into()), Some(newer.into())));
    let after = Start::Cursor(watch.cursor.clone());
    assert_eq!(watch.event().unwrap_err().code(), Code::OutOfRange);
    let (profile, _) = Watch::start(&daemon, Some(after)).unwrap().window().unwrap();
    assert_eq!((profile.duration(), profile.total_count()), (Duration::from_mins(5), kept / 2));

    let foreign = Watch::start(&daemon, Some(Start::Cursor("1-1-u-1".into())));
    assert_eq!(foreign.err().unwrap().code(), Code::InvalidArgument);
}

#[test]
fn a_huge_query_is_refused_with_advice_and_a_narrower_one_answered() {
    let Some(world) = World::new(&[]) else { return };
    let samples = host(32, 20_000).record(&world.path("state"), hours_ago(2), 3).samples;
    let daemon = world.daemon(&["--query-mib", "4"]);
    let rpc = Rpc::connect(&daemon);
    let refusal = rpc.call(async |mut client| client.query(QueryRequest::default()).await);
    assert_eq!(refusal.unwrap_err().code(), Code::ResourceExhausted);
    let query = ["query", "--since", "4h", "-o", "all.pb.gz"];
    world.profctl(&query).fails(1, &["4 MiB", "shorter range", "query_mib"]);
    world.profctl(&[&query[..], &["--pid", "1000"]].concat()).ok();

    let request = ListLabelsRequest { label: "unit".into(), limit: 5, ..<_>::default() };
    let units =
        rpc.call(async |mut client| client.list_labels(request).await).unwrap().into_inner();
    assert_eq!((units.entries.len(), &*units.entries[0].text), (5, "service0.service"));
    assert!(units.omitted >= 15 && units.nanoseconds >= samples * (1_000_000_000 / 49));
    let request = TimelineRequest { group_by: "tid".into(), ..<_>::default() };
    let timeline =
        rpc.call(async |mut client| client.timeline(request).await).unwrap().into_inner();
    assert_eq!(timeline.series.len(), 100);
}

#[test]
fn clients_that_stall_or_give_up_cost_no_samples_and_hold_nobody_up() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let work = world.gcc("work.c", "work", &[]);
    host(8, 5000).record(&world.path("state"), hours_ago(2), 24);
    let daemon = world.daemon(&[]);
    let since = || Some(Start::Since(UNIX_EPOCH.into()));
    let mut stalled: Vec<_> = (0..3).map(|_| Watch::start(&daemon, since()).unwrap()).collect();

    let rpc = Rpc::connect(&daemon);
    for milliseconds in 1..=10 {
        let mut request = Request::new(QueryRequest::default());
        request.set_timeout(Duration::from_millis(milliseconds));
        let code = rpc.call(async |mut client| client.query(request).await).unwrap_err().code();
        assert!(matches!(code, Code::Cancelled | Code::DeadlineExceeded), "{code}");
    }
    let run = world.run(work, &["500"]).ok();
    assert_whole(&daemon.profile(&["--comm", "work"]), "_start;*;main;work", run.time_in("work"));
    assert_eq!(daemon.counter("/samples/lost"), 0);
    assert_eq!(stalled[0].window().unwrap().1.samples, 8 * 490);
}

#[test]
fn a_query_up_to_the_present_keeps_the_open_window_while_it_waits_for_names() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("work.c", "work", &["-s", "-Wl,--build-id"]);
    let silent_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("DEBUGINFOD_URLS=http://{}", silent_server.local_addr().unwrap());
    let _daemon = world.daemon_from(Command::new("env").arg(url).arg(built("profd")));
    world.run("./work", &["300"]).ok();
    let query = ["query", "--since", "1h", "--until", "1ms", "--comm", "work", "--json"];
    let answer = world.profctl(&query).ok();
    assert!(answer.stderr.contains("being indexed"), "{answer:?}");
    let answer = answer.json();
    assert!(answer["samples"].as_u64().unwrap() >= 150, "{answer}");
}
