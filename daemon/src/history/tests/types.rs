//! Time off a CPU, which shares its windows with CPU time.

use profd_profile::{Criteria, Measure, ProfileType};
use profd_proto::v1::LabelFilter;
use profd_rpc::{losses::Losses, summary::saved_losses};

use profd_profile::SampleType;

use super::*;
use crate::{
    history::{
        ReadError, TimelinePlan,
        database::Database,
        dictionary::Part,
        span::{Packed, Span},
    },
    tally::Weight,
};

const ON_CPU: u64 = 7;
const BLOCKED: u64 = 1000;

impl Rig {
    /// Each has one sample, and with `has_off_cpu` a sleep that began long before.
    fn save_windows(&mut self, windows: usize, has_off_cpu: bool) {
        for _ in 0..windows {
            let mut window = self.window(&[(1, vec![1], ON_CPU)]);
            if has_off_cpu {
                let task = window.tally.tasks().next().unwrap().clone();
                window.tally.add(
                    &Task { sample_type: SampleType::OffCpu, state: State::Blocked, ..task },
                    &[],
                    Weight { count: 0, value: BLOCKED },
                );
            }
            self.history.add(window);
            self.work();
        }
    }
}

fn view(profile_type: ProfileType) -> View {
    let criteria = Criteria { profile_type, ..Criteria::default() };
    View { criteria, filter: Some(LabelFilter::default()) }
}

#[test]
fn each_type_has_its_own_time_also_in_merged_windows() {
    for limits in [Limits::default(), merging_after(Duration::ZERO)] {
        let directory = scratch();
        let mut rig = Rig::start_at(Some(directory.path()), limits, START);
        rig.save_windows(12, false);
        rig.save_windows(60, true);
        let (reading, range) = (rig.read(Vec::new()), rig.range(Some(START), None));
        for (profile_type, windows, each, gaps) in [
            (ProfileType::Cpu, 72, ON_CPU, &[][..]),
            (ProfileType::OffCpu, 60, BLOCKED, &[(0, 120)]),
            (ProfileType::Wall, 60, ON_CPU + BLOCKED, &[(0, 120)]),
        ] {
            let View { criteria, .. } = view(profile_type);
            let Draft { profile, summary, .. } =
                reading.profile(range, &view(profile_type)).unwrap();
            assert_eq!(
                (profile.measure(), profile.total_value()),
                (&profile_type.measure(), windows * each)
            );
            assert_eq!(profile.duration().as_secs(), 10 * windows);
            assert_eq!(summary.gaps.iter().map(seconds).collect::<Vec<_>>(), gaps);
            let has_state = profile.samples().any(|sample| sample.label("state").is_some());
            assert_eq!(has_state, profile_type == ProfileType::Wall);

            let labels = reading.labels(range, &criteria, Some("comm"), 9).unwrap();
            let (step, group_by) = (Duration::from_mins(5), Some("comm".to_owned()));
            let plan = TimelinePlan { criteria, step, group_by, most_series: 9 };
            let timeline = reading.timeline(range, &plan).unwrap();
            let sums: [u64; 2] =
                [&timeline.nanoseconds, &timeline.series[0].nanoseconds].map(|it| it.iter().sum());
            assert_eq!([labels.nanoseconds, labels.entries[0].nanoseconds], [windows * each; 2]);
            assert_eq!(sums, [windows * each; 2]);
        }
        let before = rig.range(Some(START), Some(START + 2 * MINUTE));
        let refusal = reading.profile(before, &view(ProfileType::Wall)).err().unwrap();
        assert!(matches!(refusal, ReadError::NotCollected), "{refusal}");
    }
}

#[test]
fn each_type_has_its_own_losses_and_older_windows_keep_theirs() {
    // As the first release wrote it: `lost` has both kinds, and `off_cpu` is 1.
    let as_before = |directory: &std::path::Path| {
        let database = Database::open(&directory.join("history.db")).unwrap();
        for span in database.spans("1", []).unwrap() {
            let lost = Losses::new(span.lost.total(), None);
            let chunks = Part::BOTH.map(|part| database.counts(&span, part).unwrap());
            database.insert(&Packed::new(Span { lost, ..span }, chunks)).unwrap();
        }
        assert_eq!(database.spans("off_cpu != 1 OR lost % 103 != 0", []).unwrap(), []);
    };
    for is_older in [false, true] {
        let directory = scratch();
        let mut rig = Rig::start_at(Some(directory.path()), Limits::default(), START);
        for _ in 0..40 {
            let mut window = rig.window(&[(1, vec![1], ON_CPU)]);
            window.tally.collected.insert(SampleType::OffCpu);
            (window.tally.lost[SampleType::Cpu], window.tally.lost[SampleType::OffCpu]) = (3, 100);
            rig.history.add(window);
        }
        rig.work();
        let now = rig.now.wall;
        drop(rig);
        if is_older {
            as_before(directory.path());
        }
        let mut rig = Rig::start_at(Some(directory.path()), merging_after(Duration::ZERO), now);
        rig.save(&[]);
        let (reading, range) = (rig.read(Vec::new()), rig.range(Some(START), None));
        for (profile_type, (total, switches)) in
            ProfileType::ALL.into_iter().zip([(3, 0), (100, 100), (103, 100)])
        {
            let expected = if is_older {
                Losses::new(40 * 103, None)
            } else {
                Losses::new(40 * total, Some(40 * switches))
            };
            let Draft { profile, summary, .. } =
                reading.profile(range, &view(profile_type)).unwrap();
            let View { criteria, .. } = view(profile_type);
            let plan =
                TimelinePlan { criteria, step: Duration::ZERO, group_by: None, most_series: 0 };
            let timeline = reading.timeline(range, &plan).unwrap();
            assert_eq!(
                [(&summary).into(), (&timeline).into(), saved_losses(&profile)],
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
        let mut cursor = rig.history.cursor_since(wall(START));
        [(); 2].map(|()| {
            let settled = rig.history.settled();
            let (next, after) = rig
                .read(Vec::new())
                .next(cursor, settled, &view(profile_type), &mut Whole)
                .unwrap();
            let Next::Window(draft) = next else { panic!("a window is missing") };
            cursor = after;
            (draft.profile.measure().clone(), draft.profile.total_value(), draft.summary.gaps.len())
        })
    };
    assert_eq!(watch(ProfileType::Cpu), [(Measure::Cpu, ON_CPU, 0), (Measure::Cpu, ON_CPU, 0)]);
    assert_eq!(
        watch(ProfileType::OffCpu),
        [(Measure::OffCpu, 0, 1), (Measure::OffCpu, BLOCKED, 0)]
    );
    assert_eq!(
        watch(ProfileType::Wall),
        [(Measure::Cpu, ON_CPU, 0), (Measure::Wall, ON_CPU + BLOCKED, 0)]
    );
}
