//! One recording on many hosts. Each starts as soon as it is reached, and waits for no other.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::BoxStream};
use profd_profile::{Packed, ProfileType};
use profd_query::{Answer, ErrorKind, HostFailure, RecordPlan, Result};
use tokio::{
    sync::{Semaphore, mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    chunks::{Compressed, parse},
    hosts::{CONNECTING_AT_ONCE, Hosts, Identities, Outcomes, Reply},
    resolve::Host,
    sum::{Sum, in_parallel},
};

/// In a recording with intervals, a host that has failed is tried again after this long.
const RETRY_AFTER: Duration = Duration::from_secs(3);

/// Dropping it cancels the recording on every host.
pub struct Recordings {
    /// The rate in force on the first host that began.
    pub frequency: u32,
    _hosts: JoinSet<()>,
    replies: BoxStream<'static, Reply<Answer<Packed>>>,
    stopper: Stopper,
    profile_type: ProfileType,
    sum: Sum,
    outcomes: Outcomes,
    live: Option<Live>,
}

/// The state of a recording that has a profile for each interval.
struct Live {
    interval: Duration,
    since: Instant,
    ends: Option<Instant>,
    /// Each host that has been heard of, and why it is failing now.
    hosts: BTreeMap<String, Option<HostFailure>>,
}

/// Ends a recording early, from anywhere.
#[derive(Clone)]
pub struct Stopper(watch::Sender<bool>);

impl Stopper {
    /// The last profile is still delivered.
    pub fn stop(&self) {
        self.0.send_replace(true);
    }

    async fn stopped(&self) {
        self.0.subscribe().wait_for(|&is_stopped| is_stopped).await.ok();
    }
}

/// What each host's task has.
#[derive(Clone)]
struct Recorder {
    hosts: Hosts,
    plan: RecordPlan,
    known: Identities,
    connecting: Arc<Semaphore>,
    stopper: Stopper,
    replies: mpsc::Sender<Reply<Compressed>>,
}

impl Recorder {
    /// `began` hears the rate, or the error, of the first try.
    async fn run(self, host: Host, began: mpsc::Sender<(String, Result<u32>)>) {
        let mut began = Some(began);
        while let Err(error) = self.record(&host, &mut began).await {
            let copy = error.clone();
            if let Some(began) = began.take() {
                began.try_send((host.name.clone(), Err(error))).ok();
            }
            self.replies.send(Reply::new(&host, Err(copy))).await.ok();
            if self.plan.interval.is_none() {
                return;
            }
            tokio::select! {
                biased;
                () = self.stopper.stopped() => return,
                () = sleep(RETRY_AFTER) => {}
            }
        }
    }

    async fn record(
        &self,
        host: &Host,
        began: &mut Option<mpsc::Sender<(String, Result<u32>)>>,
    ) -> Result<()> {
        let starting = async {
            let _permit = self.connecting.acquire().await;
            match self.hosts.identify(host, &self.known).await? {
                Some((client, _)) => client.record(&self.plan).await.map(Some),
                None => Ok(None),
            }
        };
        let recording = tokio::select! {
            recording = starting => recording?,
            () = self.stopper.stopped() => {
                return Err(ErrorKind::Unavailable.because("it had not answered when the recording ended"));
            },
        };
        let Some(mut recording) = recording else { return Ok(()) };
        if let Some(began) = began.take() {
            began.try_send((host.name.clone(), Ok(recording.frequency))).ok();
        }
        loop {
            let (answer, is_last) = tokio::select! {
                answer = recording.next() => (answer?, self.plan.interval.is_none()),
                () = self.stopper.stopped() => (recording.stop().await?, true),
            };
            self.replies.send(Reply::new(host, Ok(answer))).await.ok();
            if is_last {
                return Ok(());
            }
        }
    }
}

impl Hosts {
    /// Returns once one host is sampling.
    pub async fn record(&self, mut plan: RecordPlan) -> Result<Recordings> {
        let (profile_type, interval) = (plan.criteria.profile_type, plan.interval);
        // Hosts that come and go cannot keep the time themselves.
        let duration = interval.and_then(|_| plan.duration.take());
        let (began, mut beginnings) = mpsc::channel(self.count().max(1));
        let (sender, replies) = mpsc::channel(1);
        let stopper = Stopper(watch::Sender::new(false));
        let recorder = Recorder {
            hosts: self.clone(),
            plan,
            known: Identities::default(),
            connecting: Semaphore::new(CONNECTING_AT_ONCE).into(),
            stopper: stopper.clone(),
            replies: sender,
        };
        let tasks = self.list.iter().map(|host| recorder.clone().run(host.clone(), began.clone()));
        let tasks: JoinSet<_> = tasks.collect();
        drop((recorder, began));

        let (mut outcomes, mut frequency) = (Outcomes::default(), None);
        while frequency.is_none()
            && let Some((host, outcome)) = beginnings.recv().await
        {
            frequency = outcomes.take(&host, outcome);
        }
        outcomes.close()?;
        let since = Instant::now();
        let ends = duration.and_then(|duration| since.checked_add(duration));
        Ok(Recordings {
            frequency: frequency.unwrap_or_default(),
            _hosts: tasks,
            replies: in_parallel(ReceiverStream::new(replies).boxed(), parse),
            stopper,
            sum: Sum::new(profile_type),
            profile_type,
            outcomes: Outcomes::default(),
            live: interval.map(|interval| Live { interval, since, ends, hosts: BTreeMap::new() }),
        })
    }
}

impl Recordings {
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// The next profile, and whether it is the last. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<(Answer, bool)> {
        let is_last = loop {
            let left = |live: &Live| live.interval.saturating_sub(live.since.elapsed());
            let due = self.live.as_ref().map_or(Duration::MAX, left);
            if due.is_zero() {
                break false;
            }
            match tokio::time::timeout(due, self.replies.next()).await {
                Ok(Some(reply)) => self.add(reply),
                Ok(None) => break true,
                Err(_) => break false,
            }
        };
        let sum = mem::replace(&mut self.sum, Sum::new(self.profile_type));
        let outcomes = mem::take(&mut self.outcomes);
        let Some(live) = &mut self.live else {
            return Ok((sum.finish(outcomes.close()?), true));
        };
        let failures: Vec<_> = live.hosts.values().flatten().cloned().collect();
        let answering = live.hosts.len() - failures.len();
        let mut answer = sum.finish(failures);
        // An interval holds whatever arrived in it: of one host, that may be two profiles, or none.
        answer.summary.coverage.hosts = answering.try_into().unwrap_or(u32::MAX);
        answer.summary.coverage.covered = mem::replace(&mut live.since, Instant::now()).elapsed();
        answer.content.set_duration(answer.summary.coverage.covered);
        if live.ends.is_some_and(|end| end <= live.since) {
            self.stopper.stop();
        }
        Ok((answer, is_last))
    }

    fn add(&mut self, Reply { host, outcome, .. }: Reply<Answer<Packed>>) {
        let added =
            self.outcomes.take(&host, outcome.and_then(|answer| self.sum.add(&host, answer)));
        if let Some(live) = &mut self.live {
            live.hosts
                .insert(host, self.outcomes.failures.last().filter(|_| added.is_none()).cloned());
        }
    }
}
