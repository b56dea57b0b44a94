//! Every source gets the same samples, and has to give the same answers.

use std::{collections::BTreeMap, time::Duration};

use profd_profile::{
    BySampleType, Criteria, FlameGraphOptions, FrameKind, Frames, Key, Naming, Node, Order,
    Profile, ProfileBuilder, ProfileType, SampleType, SourceLine, StackFilter, TableOptions, View,
};
use profd_query::{
    Coverage, Files, LabelFilter, LabelKey, LabelsOptions, Losses, ProfileSource, Query, Result,
    Summary, TimeRange, TimelineOptions, time::since_epoch,
};
use profd_rpc::client::{Client, Dialer, Hosts, resolve};
use profd_tests::{ClickHouse, Fleet, World, eventually, synthetic::Recorder};
use tokio::runtime::Runtime;

use crate::support::{contents, minutes_ago, time};

const HOSTS: [&str; 2] = ["web", "db"];
const PERIOD: u64 = 20_000_000;
const TIMEOUT: Duration = Duration::from_mins(5);
/// The numbers of the windows in each run of the daemons, and what was collected then.
const RUNS: [(std::ops::Range<u64>, ProfileType); 2] =
    [(0..33, ProfileType::CPU), (39..72, ProfileType::Wall)];

/// It has frames of every kind, recursion, a truncated stack and an empty one.
fn window(start: u64, host: usize, number: u64, profile_type: ProfileType) -> Profile {
    let mut builder = ProfileBuilder::of(profile_type);
    let (app, kernel) =
        (builder.mapping("/bin/app", "c0ffee"), builder.kernel_mapping("[kernel]", ""));
    let line =
        |name, file, line| SourceLine { name, linkage_name: name, file, line, start_line: 1 };
    let main =
        builder.location(Some(app), 0x10, &[line("inlined", "a.h", 7), line("main", "a.c", 3)]);
    let unnamed = builder.location(Some(app), 0x20 + number % 3, &[]);
    let (read, truncated) =
        (builder.location(Some(kernel), 0x30, &[SourceLine::named("read")]), builder.truncated());
    let [script, java, node] = [
        (
            FrameKind::Python,
            line("Cart.total", "/app/cart.py", 10 + u32::from(number.is_multiple_of(2))),
        ),
        (FrameKind::Jvm, SourceLine::named("Cart.total")),
        (FrameKind::V8, SourceLine::named("[jit]")),
    ]
    .map(|(kind, line)| builder.location_of_kind(kind, None, 0, &[line]));
    let stacks = [
        &[read, unnamed, main][..],
        &[script, script, main],
        &[java, main],
        &[node, truncated],
        &[],
    ];
    let states =
        [(SampleType::Cpu, ""), (SampleType::OffCpu, "blocked"), (SampleType::OffCpu, "runnable")];
    for (sample_type, state) in states.into_iter().filter(|it| profile_type.parts().contains(it.0))
    {
        for (pid, comm, unit) in
            [(1, "app", "app.service"), (2, "app", "app.service"), (3 + host as u64, "job", "")]
        {
            let labels = [
                ("host", HOSTS[host]),
                ("comm", comm),
                ("unit", unit),
                ("pid", &pid.to_string()),
                ("state", state),
            ];
            let series = builder.series(sample_type, &labels);
            for (stack, count) in stacks.into_iter().zip(pid + number % 7 + state.len() as u64..) {
                builder.sample(series, stack, count, count * PERIOD);
            }
        }
    }
    builder.finish(time(start + 10 * number), Duration::from_secs(10), PERIOD)
}

fn lost(number: u64, profile_type: ProfileType) -> BySampleType<u64> {
    let mut lost = BySampleType::default();
    profile_type.parts().iter().for_each(|it| lost[it] = number % 4 + 10 * it as u64);
    lost
}

/// One for each window, with the samples of these hosts.
fn files(start: u64, hosts: &[usize]) -> Files {
    let file = |(number, profile_type)| {
        let mut sum = Profile::empty(profile_type);
        for &host in hosts {
            sum.merge(&window(start, host, number, profile_type)).unwrap();
        }
        let lost =
            hosts.iter().map(|_| Losses::from_counts(&lost(number, profile_type), profile_type));
        let coverage = Coverage { lost: lost.sum(), ..<_>::default() };
        Summary { coverage, ..<_>::default() }.annotate(&mut sum, &<_>::default());
        sum
    };
    Files(
        RUNS.into_iter()
            .flat_map(|(numbers, of)| numbers.map(move |it| (it, of)))
            .map(file)
            .collect(),
    )
}

fn queries(start: u64) -> Vec<Query> {
    let at = |seconds| Some(since_epoch(time(start + seconds)));
    let ranges = [(0, 720), (60, 600), (65, 75), (300, 420), (340, 380), (0, 100)];
    let selectors =
        [&[][..], &["comm=app"], &["unit=", "pid!=3"], &["state=~run.*|"], &["comm=none"]];
    let mut selectors = selectors.into_iter().cycle();
    let asked = ranges
        .into_iter()
        .flat_map(|range| ProfileType::all().filter(|it| it.is_time()).map(move |of| (range, of)));
    let query = |((from, to), profile_type)| {
        let selector = selectors.next().unwrap().iter().map(|it| it.parse().unwrap()).collect();
        Query {
            with_times: false,
            range: TimeRange::new(at(from), at(to)),
            criteria: Criteria { profile_type, selector },
        }
    };
    asked.map(query).collect()
}

/// Many hosts have their gaps each by itself, where one source has them as a whole.
fn describe(coverage: &Coverage) -> String {
    let gaps = coverage
        .host_gaps
        .first()
        .filter(|_| coverage.gaps.is_empty())
        .map_or(&coverage.gaps, |it| &it.gaps);
    let Coverage { range, covered, resolution, lost, failed_hosts, .. } = coverage;
    format!("{range:?} {covered:?} {resolution:?} {lost:?} {gaps:?} {failed_hosts:?}")
}

fn describe_summary(
    Summary { profile_type, samples, truncated_samples, coverage, .. }: &Summary,
) -> String {
    format!("{profile_type} {samples} {truncated_samples} {}", describe(coverage))
}

/// Every kind of answer to a query, as text.
async fn answers(source: &impl ProfileSource, query: &Query) -> Result<BTreeMap<String, String>> {
    let mut all =
        BTreeMap::from([("coverage".to_owned(), describe(&source.coverage(query).await?))]);
    let is_empty = source.coverage(query).await?.range.is_none();
    for labels in [LabelFilter::ALL, LabelFilter::Only(vec!["comm".into()])] {
        let answer = source.profile(query, &labels).await?;
        let times = (!is_empty)
            .then(|| (answer.content.start(), answer.content.duration(), answer.content.period()));
        let text = format!(
            "{} {times:?} {:?}",
            describe_summary(&answer.summary),
            contents([&answer.content])
        );
        all.insert(format!("profile {labels:?}"), text);
    }
    let stacks = |focus: &str, ignore: &str| StackFilter {
        focus: vec![focus.parse().unwrap()],
        ignore: vec![ignore.parse().unwrap()],
    };
    let views = [
        View::default(),
        View { naming: Naming::Lines, frames: Frames::All, hide_kernel: true, ..<_>::default() },
        View {
            stacks: stacks("^main$", "^read$"),
            exclude: vec!["^inl".parse().unwrap()],
            ..<_>::default()
        },
    ];
    let tables = [
        TableOptions { keys: Key::functions_by(&[]), limit: Some(4), ..<_>::default() },
        TableOptions {
            keys: vec![Key::Label("pid".into()), Key::Line],
            order: Order::TotalFirst,
            ..<_>::default()
        },
        TableOptions { keys: vec![Key::Function], self_only: true, ..<_>::default() },
    ];
    for (view, options) in views.iter().zip(tables) {
        let mut table = source.table(query, view, &options).await?.content;
        table.overview.start.take_if(|_| is_empty);
        all.insert(format!("{options:?}"), format!("{table:?}"));
    }
    let options =
        FlameGraphOptions { group_by: vec!["host".into()], min_share: 0.01, max_frames: 25 };
    let graph = source.flame_graph(query, &views[2], &options).await?.content;
    let frame = |it: Node<'_>| {
        format!(
            "{:?} {} {:?} {:?}",
            it.parent().map(|it| it.position),
            it.name(),
            it.role(),
            it.weight()
        )
    };
    all.insert(
        "flame graph".into(),
        format!("{} {:?}", graph.omitted, graph.tree.nodes().map(frame).collect::<Vec<_>>()),
    );
    for (key, limit) in [
        (LabelKey::Names, 99),
        (LabelKey::ValueOf("pid".into()), 2),
        (LabelKey::ValueOf("unit".into()), 9),
    ] {
        let options = LabelsOptions { key, limit };
        all.insert(format!("{options:?}"), format!("{:?}", source.labels(query, &options).await?));
    }
    for (seconds, label, stacks) in [
        (0, None, StackFilter::default()),
        (45, Some("unit"), StackFilter::default()),
        (300, Some("pid"), StackFilter::default()),
        (0, None, stacks("Cart.total|jit", "truncated")),
        (60, Some("pid"), stacks("^main$", "^read$")),
    ] {
        let options = TimelineOptions {
            max_steps: 0,
            step: Duration::from_secs(seconds),
            group_by: label.map(str::to_owned),
            limit: 3,
            stacks,
        };
        let mut timeline = source.timeline(query, &options).await?;
        if let Some(first) = std::mem::take(&mut timeline.host_gaps).pop() {
            timeline.gaps = first.gaps;
        }
        all.insert(format!("{options:?}"), format!("{timeline:?}"));
    }
    Ok(all)
}

async fn assert_conforms(name: &str, source: &impl ProfileSource, reference: &Files, start: u64) {
    let mut refusals = 0;
    for query in queries(start) {
        match (answers(source, &query).await, answers(reference, &query).await) {
            (Ok(found), Ok(expected)) => {
                for (question, answer) in &expected {
                    assert_eq!(&found[question], answer, "{name}: {question} of {query:?}");
                }
            }
            (Err(found), Err(expected)) => {
                assert!(
                    found.kind == expected.kind && found.message.ends_with(&expected.message),
                    "{name}: {found}"
                );
                refusals += 1;
            }
            (found, expected) => {
                panic!("{name}: {:?}, and not {:?}, for {query:?}", found.err(), expected.err())
            }
        }
    }
    // Off-CPU and wall time, in the two ranges that have only CPU time.
    assert_eq!(refusals, 4, "{name}");
}

async fn connect(dialer: &Dialer, target: &str) -> Client {
    dialer.connect(&resolve(vec![target.parse().unwrap()], TIMEOUT).await[0]).await.unwrap()
}

#[test]
fn files_a_history_many_hosts_and_clickhouse_agree() {
    let Some(((web, db), clickhouse)) =
        World::new(&[]).zip(World::new(&[])).zip(ClickHouse::start())
    else {
        return;
    };
    let (start, worlds) = (minutes_ago(20), [web, db]);
    for (host, world) in worlds.iter().enumerate() {
        for (numbers, profile_type) in RUNS {
            let mut recorder =
                Recorder::new(&world.path("state"), HOSTS[host], time(start + 10 * numbers.start));
            numbers.for_each(|it| {
                recorder
                    .add_profile(&window(start, host, it, profile_type), lost(it, profile_type));
            });
        }
    }
    let daemons = [0, 1]
        .map(|it| worlds[it].daemon(&["--frequency=1", &format!("--label=host={}", HOSTS[it])]));
    let targets = daemons.each_ref().map(profd_tests::Daemon::target);
    let fleet = Fleet::start(
        &[&clickhouse.arguments()[..], &[format!("--target={}", targets.join(","))]].concat(),
    );

    let (runtime, both) = (Runtime::new().unwrap(), files(start, &[0, 1]));
    let dialer = Dialer::new(&<_>::default(), TIMEOUT, <_>::default()).unwrap();
    let collector = runtime.block_on(async {
        assert_conforms(
            "a history",
            &connect(&dialer, &targets[0]).await,
            &files(start, &[0]),
            start,
        )
        .await;
        let hosts = resolve(targets.iter().map(|it| it.parse().unwrap()).collect(), TIMEOUT).await;
        assert_conforms("many hosts", &Hosts::new(hosts, dialer.clone(), 2), &both, start).await;
        connect(&dialer, &fleet.address).await
    });
    let (all, options) = (&queries(start)[0], LabelsOptions { key: LabelKey::Names, limit: 1 });
    let expected = runtime.block_on(both.labels(all, &options)).unwrap().total;
    eventually("the windows", || {
        runtime.block_on(collector.labels(all, &options)).ok().filter(|it| it.total >= expected)
    });
    runtime.block_on(assert_conforms("ClickHouse", &collector, &both, start));
}
