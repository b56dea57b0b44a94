//! Time off a CPU, which shares its windows with CPU time.

use profd_profile::{Measure, ProfileType, STATE};
use profd_query::{ErrorKind, Losses, saved_losses};

use profd_profile::Criteria;
use profd_query::WatchPlan;

use super::*;

const ON_CPU: u64 = 7;
const BLOCKED: u64 = 1000;

impl Rig {
    /// Each has one sample, and with `has_off_cpu` a sleep that began long before.
    fn save_windows(&mut self, windows: usize, has_off_cpu: bool) {
        for _ in 0..windows {
            let mut window = self.window(&[(1, vec![1], ON_CPU)]);
            if has_off_cpu {
                let mut samples = (window.samples)();
                let mut task = Task { sample_type: SampleType::OffCpu, ..samples.tasks[0].clone() };
                task.labels.push((STATE, "blocked".into()));
                samples.tasks.push(task);
                samples.rows.push(Row {
                    task: 1,
                    stack: None,
                    weight: Weight { count: 0, value: BLOCKED },
                });
                window.samples = Arc::new(move || samples.clone());
                window.collected.insert(SampleType::OffCpu);
            }
            self.history.add(window);
            self.work();
        }
    }
}

const NO_LABELS: LabelFilter = LabelFilter::Only(Vec::new());

fn of_type(profile_type: ProfileType, query: &Query) -> Query {
    Query {
        range: query.range,
        criteria: Criteria { profile_type, ..Criteria::default() },
        ..Query::default()
    }
}

#[test]
fn each_type_has_its_own_time_also_in_merged_windows() {
    for limits in [Limits::default(), merging_after(Duration::ZERO)] {
        let directory = scratch();
        let mut rig = Rig::start_at(Some(directory.path()), limits, START);
        rig.save_windows(12, false);
        rig.save_windows(60, true);
        let (snapshot, range) = (rig.read(Vec::new()), rig.range(Some(START), None));
        for (profile_type, windows, each, gaps) in [
            (ProfileType::CPU, 72, ON_CPU, &[][..]),
            (ProfileType::OFF_CPU, 60, BLOCKED, &[(0, 120)]),
            (ProfileType::Wall, 60, ON_CPU + BLOCKED, &[(0, 120)]),
        ] {
            let query = of_type(profile_type, &range);
            let Answer { content: profile, summary } =
                snapshot.profile(&query, &NO_LABELS).unwrap();
            assert_eq!(
                (profile.measure(), profile.total_value()),
                (&Measure::Of(profile_type), windows * each)
            );
            assert_eq!(profile.duration().as_secs(), 10 * windows);
            assert_eq!(summary.coverage.gaps.iter().map(seconds).collect::<Vec<_>>(), gaps);
            let has_state = profile.samples().any(|sample| sample.label("state").is_some());
            assert_eq!(has_state, profile_type == ProfileType::Wall);

            let labels = snapshot.values_of_comm(&query);
            let timeline = snapshot.timeline(&query, Duration::from_mins(5));
            let sums: [u64; 2] =
                [&timeline.values, &timeline.series[0].1].map(|it| it.iter().sum());
            assert_eq!([labels.total, labels.entries[0].1], [windows * each; 2]);
            assert_eq!(sums, [windows * each; 2]);
        }
        let before = rig.range(Some(START), Some(START + 2 * MINUTE));
        let refusal =
            snapshot.profile(&of_type(ProfileType::Wall, &before), &NO_LABELS).unwrap_err();
        assert_eq!(refusal.kind, ErrorKind::Precondition, "{refusal}");
    }
}

#[test]
fn each_type_has_its_own_losses_and_older_windows_keep_theirs() {
    for is_older in [false, true] {
        let directory = scratch();
        let mut rig = Rig::start_at(Some(directory.path()), Limits::default(), START);
        for _ in 0..40 {
            let mut window = rig.window(&[(1, vec![1], ON_CPU)]);
            window.collected = ProfileType::Wall.parts();
            (window.lost[SampleType::Cpu], window.lost[SampleType::OffCpu]) = (3, 100);
            rig.history.add(window);
        }
        rig.work();
        let now = rig.now.wall;
        drop(rig);
        if is_older {
            migration::put_back_to_format_1(directory.path());
        }
        let mut rig = Rig::start_at(Some(directory.path()), merging_after(Duration::ZERO), now);
        rig.save(&[]);
        let (snapshot, range) = (rig.read(Vec::new()), rig.range(Some(START), None));
        for (profile_type, (total, switches)) in
            ProfileType::all().zip([(3, 0), (100, 100), (103, 100)])
        {
            let expected = if is_older {
                Losses::new(40 * 103, None)
            } else {
                Losses::new(40 * total, Some(40 * switches))
            };
            let query = of_type(profile_type, &range);
            let Answer { content: mut profile, summary } =
                snapshot.profile(&query, &NO_LABELS).unwrap();
            summary.annotate(&mut profile, &query.criteria.selector);
            let timeline = snapshot.timeline(&query, Duration::ZERO);
            assert_eq!(
                [summary.coverage.lost, timeline.lost, saved_losses(&profile)],
                [expected; 3]
            );
        }
    }
}

#[test]
fn watching_tells_which_windows_lack_off_cpu_time() {
    let directory = scratch();
    let mut rig = Rig::start(directory.path());
    rig.save_windows(1, false);
    rig.save_windows(1, true);
    let watch = |profile_type| {
        let mut cursor = rig.history.cursor_since(START);
        [(); 2].map(|()| {
            let settled = rig.history.settled();
            let (next, after) = rig
                .read(Vec::new())
                .next(
                    cursor,
                    settled,
                    &WatchPlan {
                        criteria: Criteria { profile_type, ..<_>::default() },
                        labels: NO_LABELS,
                        ..<_>::default()
                    },
                )
                .unwrap();
            let Next::Window(answer) = next else { panic!("a window is missing") };
            cursor = after;
            (
                answer.content.measure().clone(),
                answer.content.total_value(),
                answer.summary.coverage.gaps.len(),
            )
        })
    };
    assert_eq!(watch(ProfileType::CPU), [(Measure::CPU, ON_CPU, 0), (Measure::CPU, ON_CPU, 0)]);
    assert_eq!(
        watch(ProfileType::OFF_CPU),
        [(Measure::OFF_CPU, 0, 1), (Measure::OFF_CPU, BLOCKED, 0)]
    );
    assert_eq!(
        watch(ProfileType::Wall),
        [(Measure::CPU, ON_CPU, 0), (Measure::WALL, ON_CPU + BLOCKED, 0)]
    );
}
