//! The sampler as a whole, when records are lost and when things change under it.

use std::{fs, os::unix::fs::MetadataExt, time::Duration};

use rustix::event::{PollFd, PollFlags, poll};
use zerocopy::FromBytes;

use super::{
    KperfSampler, Record, Replay, TICK, describe, drain,
    joining::files,
    kernel::{DAEMON, Model, State},
    sampling,
    world::IN_KERNEL,
};
use crate::{
    clock::Timestamp,
    sampler::{Cause, EventKind, Options, Sampler},
};

const SAMPLE: &str = "10 app/app: a0 root";

fn started() -> (Model, KperfSampler, u64) {
    let model = Model::new();
    let thread = model.lock().start(10, "app");
    let sampler = sampling(&model);
    (model, sampler, thread)
}

fn count(events: &[String], wanted: &str) -> usize {
    events.iter().filter(|event| *event == wanted).count()
}

#[test]
fn off_cpu_time_is_refused() {
    let (_model, mut sampler, _) = started();
    assert!(sampler.scheduler().err().unwrap().to_string().contains("needs Linux"));
}

#[test]
fn a_sample_has_the_time_and_the_period_of_its_tick() {
    let (model, mut sampler, thread) = started();
    // Enough for the ticks to be far from both the start and the read.
    let pause = Duration::from_millis(100);
    std::thread::sleep(pause);
    let before = Timestamp::now();
    let expected = [100, 1000].map(|hertz| {
        sampler.set_frequency(hertz).unwrap();
        let mut state = model.lock();
        state.run(thread, TICK, &[0xa0], 0);
        Cause::Tick { period_nanoseconds: state.actions[0].user_data.into() }
    });
    let after = Timestamp::now();
    std::thread::sleep(pause);
    let mut events = Vec::new();
    sampler.drain(&mut events);
    let mut periods = Vec::new();
    for event in events {
        if let EventKind::Sample(sample) = event.kind {
            assert!((before - pause / 2..=after + pause / 2).contains(&event.time));
            periods.push(sample.cause);
        }
    }
    assert_eq!(periods, expected);
}

#[test]
fn the_timer_gets_another_period_at_each_restart_and_its_ticks_weigh_that_much() {
    let (model, mut sampler, _) = started();
    let mut periods = std::collections::BTreeSet::new();
    for _ in 0..20 {
        sampler.restart_at = Timestamp::now();
        sampler.drain(&mut Vec::new());
        assert!(sampler.restart_at < Timestamp::now() + 110 * TICK);
        let state = model.lock();
        let period = state.timers[0].period_ticks * 125 / 3;
        assert!((period..period * 103 / 100).contains(&state.actions[0].user_data.into()));
        periods.insert(period);
    }
    assert!(periods.len() > 15, "{periods:?}");
}

#[test]
fn the_notifier_fires_again_after_each_drain() {
    let (_model, mut sampler, _) = started();
    for _ in 0..3 {
        let mut source = [PollFd::from_borrowed_fd(sampler.notifier.descriptor(), PollFlags::IN)];
        assert_eq!(poll(&mut source, Duration::from_secs(30).try_into().ok().as_ref()), Ok(1));
        drain(&mut sampler);
    }
}

#[test]
fn a_buffer_that_takes_several_reads_loses_nothing() {
    let (model, mut sampler, thread) = started();
    model.lock().run(thread, 1500 * TICK, &[0xa0], 0);
    assert_eq!(drain(&mut sampler), vec![SAMPLE; 1500]);
}

#[test]
fn after_an_overflow_the_loss_shows_and_processes_are_read_again() {
    let (model, mut sampler, thread) = started();
    let (_directory, [tool]) = files(["tool"]);
    let mut state = model.lock();
    let [changed, ended] = [11, 12].map(|pid| state.fork(thread, pid));
    state.tick(changed, IN_KERNEL);
    drop(state);
    let mut events = drain(&mut sampler);

    let mut state = model.lock();
    state.leave_kernel(changed, &[0xbad], 0);
    let changed = state.exec(changed, &tool);
    state.map(11, 0x1000, &tool, 0);
    state.exit(ended);
    let born = state.fork(thread, 13);
    // More threads than the first try at listing them has room for.
    (0..5000).for_each(|_| _ = state.add_thread(10));
    state.run(thread, 3000 * TICK, &[0xa0], 0);
    drop(state);
    events.extend(drain(&mut sampler));
    for expected in ["lost", "11 app/app: k k cut", "11 execs", "12 exits", "10 forks 13"] {
        assert!(count(&events, expected) > 0, "{expected}");
    }
    assert!((1500..2000).contains(&count(&events, SAMPLE)));

    model.lock().run(changed, TICK, &[0x1000], 0);
    model.lock().run(born, TICK, &[0xa0], 0);
    assert_eq!(
        drain(&mut sampler),
        ["11 has [tool]", "11 tool/tool: 1000 root", "13 app/app: a0 root"]
    );
}

#[test]
fn no_process_is_taken_for_ended_when_the_threads_cannot_be_listed() {
    let (model, mut sampler, thread) = started();
    model.lock().hides_threads = true;
    model.lock().run(thread, 3000 * TICK, &[0xa0], 0);
    let events = drain(&mut sampler);
    assert!(count(&events, "lost") > 0 && count(&events, "10 exits") == 0);
    model.lock().run(thread, TICK, &[0xa0], 0);
    assert_eq!(drain(&mut sampler), [SAMPLE]);
}

#[test]
fn tracing_that_stopped_itself_is_started_again() {
    let fill: fn(&mut State) = |state| state.fills_while_read = true;
    // After a read that was full, the next one clears the only flag that tells.
    for (stop, samples) in [(fill, 10), (fill, 1000), (State::stop_tracing, 10)] {
        let (model, mut sampler, thread) = started();
        model.lock().run(thread, samples * TICK, &[0xa0], 0);
        stop(&mut model.lock());
        let events = drain(&mut sampler);
        // The loss may be reported in the middle of one.
        assert!(count(&events, "lost") > 0 && count(&events, SAMPLE) + 1 >= samples as usize);
        drain(&mut sampler);
        model.lock().run(thread, TICK, &[0xa0], 0);
        assert_eq!(drain(&mut sampler), [SAMPLE]);
    }
}

#[test]
fn a_read_that_fails_shows_until_one_succeeds() {
    let (model, mut sampler, _) = started();
    model.lock().owner = Some(812);
    drain(&mut sampler);
    assert!(sampler.follow_cpus().unwrap_err().to_string().contains("(pid 812) holds ktrace"));
    assert_eq!(sampler.cpus(), 0);
    model.lock().owner = Some(DAEMON);
    drain(&mut sampler);
    assert!(sampler.follow_cpus().is_ok() && sampler.cpus() > 0);
}

#[test]
fn a_survey_that_an_exec_overtook_is_not_used() {
    let (model, mut sampler, thread) = started();
    let (_directory, [tool]) = files(["tool"]);
    model.lock().run(thread, TICK, &[0xa0], 0);
    model.lock().before_next_survey = Some(Box::new(move |state| {
        state.exec(thread, &tool);
        state.map(10, 0, &tool, 0);
    }));
    assert_eq!(drain(&mut sampler), [SAMPLE]);
    assert_eq!(drain(&mut sampler), ["10 execs"]);
}

#[test]
fn a_dump_replays_to_the_same_samples() {
    let (model, directory) = (Model::new(), tempfile::tempdir().unwrap());
    let (thread, path) = (model.lock().start(10, "app"), directory.path().join("records"));
    let options = Options { record_dump: Some(path.clone()), ..Options::default() };
    let mut sampler = KperfSampler::open(model.as_process(DAEMON), &options).unwrap();
    sampler.set_frequency(100).unwrap();
    model.lock().run(thread, 3 * TICK, &[0xa0], 0);
    assert_eq!(count(&drain(&mut sampler), SAMPLE), 3);
    drop(sampler);

    let bytes = fs::read(&path).unwrap();
    let records: Vec<_> = bytes.chunks(64).map(|it| Record::read_from_bytes(it).unwrap()).collect();
    assert_eq!(describe(Replay::start(&model).round_of(&records)), [SAMPLE; 3]);
    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
    let again = KperfSampler::open(model.as_process(DAEMON), &options).err().unwrap();
    assert!(format!("{again:#}").contains("exists") && model.lock().is_free());
}
