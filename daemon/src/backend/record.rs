//! Recordings.

use std::{os::unix::fs::MetadataExt, time::Duration};

use profd_query::{Answer, ErrorKind, ProcessTree, Query, RecordPlan, Result, engine};
use profd_rpc::server::{self, Encoder};
use tokio::time::Instant;

use super::{
    Host,
    scans::{Subject, SymbolWait},
};
use crate::{
    labels::AppKeys,
    pipeline::{Delivery, MAX_FREQUENCY, Plan, Refusal, Started},
    sampler::Pid,
    storage,
};

/// How long a recording's last profile waits for symbols. Clients give up after 30 s by default.
pub(super) const SYMBOL_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Recording {
    host: Host,
    plan: RecordPlan,
    started: Started,
    symbol_timeout: Duration,
}

impl Host {
    /// Each profile waits for symbols for `symbol_timeout` at most.
    pub(crate) async fn start_recording(
        &self,
        plan: RecordPlan,
        symbol_timeout: Duration,
    ) -> Result<Recording> {
        if plan.frequency > Some(MAX_FREQUENCY) {
            let message = format!("the frequency must be at most {MAX_FREQUENCY} Hz");
            return Err(ErrorKind::Invalid.because(message));
        }
        let sampling = Plan {
            duration: plan.duration,
            interval: plan.interval,
            frequency: plan.frequency.unwrap_or(0),
            selector: plan.criteria.selector.clone(),
            tree: plan.tree.map(tree_root).transpose()?,
            app_keys: AppKeys::new(plan.app_labels.clone())
                .map_err(|it| ErrorKind::Invalid.because(it))?,
            sample_types: plan.criteria.profile_type.parts(),
        };
        let started = self.profiler.record(sampling).await?.map_err(|refusal| {
            let kind = match refusal {
                Refusal::TooMany(_) => ErrorKind::Exhausted,
                Refusal::NoSuchProcess(_) => ErrorKind::NotFound,
                Refusal::Sampler(_) | Refusal::Unavailable(_) => ErrorKind::Precondition,
            };
            kind.because(refusal.to_string())
        })?;
        // A live view must keep up, so it waits for only a part of its interval.
        let symbol_timeout = plan.interval.map_or(symbol_timeout, |it| symbol_timeout.min(it / 2));
        Ok(Recording { host: self.clone(), plan, started, symbol_timeout })
    }
}

impl server::Recording for Recording {
    fn id(&self) -> u64 {
        self.started.id.0
    }

    fn frequency(&self) -> u32 {
        self.started.frequency
    }

    async fn next(&mut self, encoder: Encoder) -> Result<(Answer<Vec<u8>>, bool)> {
        let Delivery { window, is_last, problems } = self.started.deliveries.recv().await.ok_or_else(|| {
            ErrorKind::Exhausted.because(
                "the recording was dropped because its profiles piled up; read faster, or use a longer interval",
            )
        })?;
        let RecordPlan { criteria, labels, with_times, .. } = self.plan.clone();
        let query = Query { criteria, with_times, ..Query::default() };
        let subject = Subject::Recorded(storage::window(window));
        let wait = SymbolWait::Until(Instant::now() + self.symbol_timeout);
        let answer = self.host.read(subject, wait, move |snapshot| {
            let mut answer = engine::profile(&mut snapshot.scan(&query)?, &query, &labels)?;
            answer.summary.coverage.resolution = None;
            for problem in problems.iter().cloned() {
                problem.add_to(&mut answer.summary.missing_frames);
            }
            Ok(answer.analyzed(|profile, summary| encoder.encode(profile, summary)))
        });
        Ok((answer.await?, is_last))
    }
}

fn tree_root(ProcessTree { pid, pid_namespace }: ProcessTree) -> Result<Pid> {
    let is_ours =
        || std::fs::metadata("/proc/self/ns/pid").is_ok_and(|ours| ours.ino() == pid_namespace);
    if pid_namespace != 0 && !is_ours() {
        return Err(ErrorKind::Precondition.because(
            "the daemon is in another PID namespace, where the command has another pid; run profctl beside the daemon, or select with --comm",
        ));
    }
    Ok(pid)
}
