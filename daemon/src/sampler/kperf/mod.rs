//! The macOS sampler: kperf's timer logs stacks into kdebug's buffer. See `docs/internals/macos.md`.

mod decode;
mod dump;
mod guardian;
mod images;
mod libproc;
#[cfg(target_os = "macos")]
mod native;
mod notifier;
mod process;
mod record;
mod session;
mod shared_cache;
mod stack;
mod system;
#[cfg(test)]
mod tests;
mod tracker;
mod waiting;
mod xnu;

use std::{io, os::fd::BorrowedFd, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use profd_symbols::ModuleInfo;
use profd_unwind::LinkAddress;

#[cfg(target_os = "macos")]
pub(crate) use self::native::run_guardian_if_asked;
use self::{
    decode::{Decoder, Report},
    dump::Dump,
    notifier::Notifier,
    record::Record,
    session::Session,
    shared_cache::SharedCache,
    tracker::Tracker,
    xnu::Xnu,
};
use super::{
    Code, Drained, Event, EventKind, Incarnation, Options, Pid, Sampler, SamplerStatus, System,
    Woken, jitter::Jitter, wait::wait_for,
};
use crate::clock::{Timestamp, nanoseconds};

const BUFFER_BYTES_FOR_EACH_CPU: u32 = 1 << 20;

pub(super) struct KperfSampler {
    /// Dropped before the session, since its thread calls kdebug.
    notifier: Notifier,
    session: Session,
    dump: Option<Dump>,
    decoder: Decoder,
    tracker: Tracker,
    /// What was read after the last survey.
    unhandled: Vec<Record>,
    /// The time of the last record.
    latest: Timestamp,
    drained_at: Timestamp,
    cpus: u32,
    /// Zero until it has a frequency.
    period_nanoseconds: u64,
    jitter: Jitter,
    /// When the timer next gets another period.
    restart_at: Timestamp,
    /// Why the last read failed.
    failure: Option<String>,
}

#[cfg(target_os = "macos")]
pub(super) fn open(options: &Options) -> Result<KperfSampler> {
    KperfSampler::open(Arc::new(native::Native), options)
}

impl KperfSampler {
    fn open(xnu: Arc<dyn Xnu>, options: &Options) -> Result<Self> {
        ensure!(options.excluded_cpus == <_>::default(), "exclude_cpus needs Linux; leave it out");
        let cpus = xnu.number::<u32>(c"hw.logicalcpu").unwrap_or(1);
        let usual_bytes = cpus.clamp(8, 32) * BUFFER_BYTES_FOR_EACH_CPU;
        let latest = Timestamp::now();
        let session =
            Session::open(xnu.clone(), options.sample_buffer_bytes.unwrap_or(usual_bytes))?;
        let dump = options.record_dump.as_deref().map(Dump::create).transpose()?;
        let cache = SharedCache::find(&*xnu);
        if cache.is_none() {
            tracing::warn!(
                "the dyld shared cache was not found, so stacks end at system libraries"
            );
        }
        let mut tracker = Tracker::new(xnu.clone(), cache);
        // All that happened until now is as good as lost.
        tracker.handle(latest, 0, Report::Lost);
        Ok(Self {
            notifier: Notifier::start(xnu)?,
            session,
            dump,
            decoder: Decoder::default(),
            tracker,
            unhandled: Vec::new(),
            latest,
            drained_at: latest,
            cpus,
            period_nanoseconds: 0,
            jitter: Jitter::new(1),
            restart_at: Timestamp::NEVER,
            failure: None,
        })
    }

    fn read(&mut self) {
        let first = self.unhandled.len();
        let outcome = self.session.read(&mut self.unhandled);
        self.failure = outcome.err().map(|error| self.explain(&error).to_string());
        if let Some(dump) = &mut self.dump {
            dump.append(&self.unhandled[first..]);
        }
    }

    fn handle_records(&mut self) {
        // The two clocks part whenever the machine sleeps, so they are compared each time.
        let xnu = &self.tracker.xnu;
        let (timebase, now, ticks) = (xnu.timebase(), Timestamp::now(), xnu.ticks());
        for record in std::mem::take(&mut self.unhandled) {
            let age = Duration::from_nanos(timebase.nanoseconds(ticks.saturating_sub(record.time)));
            let time = self.latest.max(now - age);
            let gap = time.since(std::mem::replace(&mut self.latest, time));
            let Some(report) = self.decoder.decode(&record) else { continue };
            if report == Report::Lost && self.period_nanoseconds > 0 {
                // The kernel gives no count, so this is what one busy CPU would have taken.
                let samples = nanoseconds(gap).div_ceil(self.period_nanoseconds).max(1);
                self.tracker.events.push(Event { time, kind: EventKind::LostSamples(samples) });
            }
            self.tracker.handle(time, record.thread, report);
        }
    }

    /// It is one timer, since kperf programs a CPU only for those that have just fired.
    fn restart_timer(&mut self) -> Result<()> {
        let timer = self.jitter.single_timer();
        (self.period_nanoseconds, self.restart_at) = (0, Timestamp::now() + timer.restart_after);
        self.session.sample_every(timer.period, timer.weight).map_err(|it| self.explain(&it))?;
        self.period_nanoseconds = nanoseconds(timer.period);
        Ok(())
    }

    fn explain(&self, error: &io::Error) -> anyhow::Error {
        session::explain(&*self.tracker.xnu, error)
    }
}

impl Sampler for KperfSampler {
    fn set_frequency(&mut self, hertz: u32) -> Result<()> {
        self.jitter = Jitter::new(hertz);
        self.restart_timer()
    }

    /// One timer serves all CPUs.
    fn follow_cpus(&mut self) -> Result<Vec<u32>> {
        if let Some(failure) = &self.failure {
            bail!("{failure}");
        }
        Ok(Vec::new())
    }

    fn cpus(&self) -> u32 {
        if self.period_nanoseconds > 0 && self.failure.is_none() { self.cpus } else { 0 }
    }

    /// The kernel does not say.
    fn time_in_kernel(&self) -> Duration {
        Duration::ZERO
    }

    fn wait(&mut self, deadline: Timestamp, waker: BorrowedFd) -> Woken {
        wait_for(self.notifier.descriptor(), waker, deadline.min(self.restart_at), self.drained_at)
    }

    fn drain(&mut self, events: &mut Vec<Event>) -> Drained {
        self.drained_at = Timestamp::now();
        let restarted = (self.restart_at <= self.drained_at).then(|| self.restart_timer());
        self.read();
        if let Some(Err(error)) = restarted {
            self.failure = Some(error.to_string());
        }
        self.notifier.rearm();
        self.handle_records();
        let now = Timestamp::now();
        let mut surveys = self.tracker.survey(now);
        if !surveys.is_empty() {
            // A survey shows another program than the samples ran if an exec came in between.
            self.read();
            for record in
                self.unhandled.iter().filter(|it| [record::EXEC, record::LOST].contains(&it.id))
            {
                surveys.retain(|&(pid, _)| {
                    record.id == record::EXEC && record.arguments[0] != u64::from(pid)
                });
            }
        }
        self.tracker.report(surveys, now);
        events.append(&mut self.tracker.events);
        Drained::All
    }

    fn oldest_withheld(&self) -> Timestamp {
        let unhandled = if self.unhandled.is_empty() { Timestamp::NEVER } else { self.latest };
        self.tracker.waiting.oldest().min(unhandled)
    }

    fn system(&mut self) -> &mut dyn System {
        &mut self.tracker
    }

    // The kernel follows frame pointers, and takes no rules.
    fn load_rules(&mut self, _: &ModuleInfo, _: LinkAddress) {}

    fn load_mappings(
        &mut self,
        _: Pid,
        _: Incarnation,
        _: &[Code],
        _: Option<&profd_runtimes::Unwinder>,
        _: profd_runtimes::context::ContextSource,
    ) {
    }

    fn unload_mappings(&mut self, _: Pid) {}

    fn status(&self) -> SamplerStatus {
        let kernel_memory_bytes = self.session.buffer_bytes();
        SamplerStatus { name: "kperf", kernel_memory_bytes, ..SamplerStatus::default() }
    }
}
