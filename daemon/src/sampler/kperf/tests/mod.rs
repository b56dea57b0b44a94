//! The backend against a model of the kernel, and against records from a real one.

mod forged;
mod joining;
mod kernel;
mod ownership;
mod profile;
mod real;
mod recovery;
mod world;

use std::{fmt::Write, time::Duration};

use profd_unwind::Stop;
use proptest::test_runner::{Config, RngSeed};

use self::kernel::{DAEMON, Model};
use super::{KperfSampler, decode::Decoder, record::Record, session::Session, tracker::Tracker};
use crate::{
    clock::Timestamp,
    sampler::{Event, EventKind, Options, Sampler, WalkEnd},
};

fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn open(model: &Model) -> anyhow::Result<KperfSampler> {
    let options = Options { sample_buffer_bytes: Some(1 << 20), ..Options::default() };
    KperfSampler::open(model.as_process(DAEMON), &options)
}

/// At 100 Hz, and with all that there was at the start already reported.
fn sampling(model: &Model) -> KperfSampler {
    let mut sampler = open(model).unwrap();
    sampler.set_frequency(100).unwrap();
    drain(&mut sampler);
    sampler
}

fn drain(sampler: &mut KperfSampler) -> Vec<String> {
    let mut events = Vec::new();
    sampler.drain(&mut events);
    describe(events)
}

/// In the order in which the pipeline would handle them. A stack is leaf first, after its kernel part.
fn describe(mut events: Vec<Event>) -> Vec<String> {
    events.sort_by_key(|event| event.time);
    let describe = |event: Event| match event.kind {
        EventKind::Sample(sample) => {
            let (process, thread) = (sample.process_name.text(), sample.thread_name.text());
            let mut text = format!("{} {process}/{thread}:", sample.pid);
            sample.kernel_frames.iter().for_each(|_| text += " k");
            if let Some(user) = &sample.user {
                user.frames.iter().for_each(|frame| write!(text, " {:x}", frame.0).unwrap());
                text += match user.end {
                    WalkEnd::Stopped(Stop::Root) => " root",
                    WalkEnd::DepthLimit => " too deep",
                    _ => " cut",
                };
            }
            Some(text)
        }
        EventKind::Found(pid, found) if !found.mappings.is_empty() => {
            let files =
                found.mappings.iter().filter_map(|it| it.file.as_ref()?.name.path.file_name());
            Some(format!("{pid} has {:?}", files.collect::<Vec<_>>()).replace('"', ""))
        }
        EventKind::Fork { parent, child } => Some(format!("{parent} forks {child}")),
        EventKind::Exec(pid) => Some(format!("{pid} execs")),
        EventKind::Exit(pid) => Some(format!("{pid} exits")),
        EventKind::LostSamples(_) => Some("lost".into()),
        _ => None,
    };
    events.into_iter().filter_map(describe).collect()
}

/// The period at the tests' rate.
const TICK: Duration = Duration::from_millis(10);

/// The sampler's steps, under a clock that the test sets.
struct Replay {
    session: Session,
    decoder: Decoder,
    tracker: Tracker,
    now: Timestamp,
}

impl Replay {
    fn start(model: &Model) -> Self {
        let xnu = model.as_process(DAEMON);
        let session = Session::open(xnu.clone(), 1 << 20).unwrap();
        session.sample_every(TICK, TICK).unwrap();
        let (decoder, tracker) = (Decoder::default(), Tracker::new(xnu, None));
        let mut replay = Self { session, decoder, tracker, now: Timestamp(1 << 40) };
        replay.round_of(&[Record { id: super::record::LOST, ..Record::default() }]);
        replay
    }

    fn read(&mut self) -> Vec<Record> {
        let mut records = Vec::new();
        self.session.read(&mut records).unwrap();
        records
    }

    fn feed(&mut self, records: &[Record]) {
        for record in records {
            self.now = self.now + Duration::from_nanos(1);
            if let Some(report) = self.decoder.decode(record) {
                self.tracker.handle(self.now, record.thread, report);
            }
        }
    }

    fn round_of(&mut self, records: &[Record]) -> Vec<Event> {
        self.feed(records);
        let surveys = self.tracker.survey(self.now);
        self.tracker.report(surveys, self.now);
        std::mem::take(&mut self.tracker.events)
    }

    fn round(&mut self) -> Vec<String> {
        let records = self.read();
        describe(self.round_of(&records))
    }
}
