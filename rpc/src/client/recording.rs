//! One recording on many hosts. Each starts as soon as it is reached, and waits for no other.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail};
use futures_util::{StreamExt, stream::BoxStream};
use profd_profile::Criteria;
use profd_proto::v1::{HostFailure, RecordRequest};
use tokio::{
    sync::{Semaphore, mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    Answer, Host, Hosts, Packed, Parsed, Reply, Roll, Sum,
    hosts::{CONNECTING_AT_ONCE, Known},
    in_parallel,
};

/// In a recording with intervals, a host that has failed is tried again after this long.
const RETRY_AFTER: Duration = Duration::from_secs(3);

/// Dropping it cancels the recording on every host.
pub struct Recordings {
    /// The rate in force on the first host that began.
    pub frequency: u32,
    _hosts: JoinSet<()>,
    replies: BoxStream<'static, Reply<Parsed>>,
    stopper: Stopper,
    criteria: Criteria,
    sum: Sum,
    roll: Roll,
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
    request: RecordRequest,
    known: Known,
    connecting: Arc<Semaphore>,
    stopper: Stopper,
    replies: mpsc::Sender<Reply<Packed>>,
}

impl Recorder {
    /// `began` hears the rate, or the error, of the first try.
    async fn run(self, host: Host, began: mpsc::Sender<(String, Result<u32>)>) {
        let mut began = Some(began);
        while let Err(error) = self.record(&host, &mut began).await {
            let copy = anyhow!("{error:#}");
            if let Some(began) = began.take() {
                began.try_send((host.name.clone(), Err(error))).ok();
            }
            self.replies.send(Reply::new(&host, Err(copy))).await.ok();
            if self.request.interval.is_none() {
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
            let _turn = self.connecting.acquire().await;
            match self.hosts.greet(host, &self.known).await? {
                Some((client, _)) => client.record(self.request.clone()).await.map(Some),
                None => Ok(None),
            }
        };
        let recording = tokio::select! {
            recording = starting => recording?,
            () = self.stopper.stopped() => bail!("it had not answered when the recording ended"),
        };
        let Some(mut recording) = recording else { return Ok(()) };
        if let Some(began) = began.take() {
            began.try_send((host.name.clone(), Ok(recording.frequency))).ok();
        }
        loop {
            let (packed, is_last) = tokio::select! {
                packed = recording.next() => (packed?, self.request.interval.is_none()),
                () = self.stopper.stopped() => (recording.stop().await?, true),
            };
            self.replies.send(Reply::new(host, Ok(packed))).await.ok();
            if is_last {
                return Ok(());
            }
        }
    }
}

impl Hosts {
    /// Returns once one host is sampling.
    pub async fn record(&self, mut request: RecordRequest) -> Result<Recordings> {
        let criteria =
            crate::server::request::criteria(request.profile_type, request.matchers.clone())?;
        let length = |given: Option<prost_types::Duration>| Duration::try_from(given?).ok();
        let interval = length(request.interval);
        // Hosts that come and go cannot keep the time themselves.
        let duration = interval.and_then(|_| length(request.duration.take()));
        let (began, mut beginnings) = mpsc::channel(self.count().max(1));
        let (sender, replies) = mpsc::channel(1);
        let stopper = Stopper(watch::Sender::new(false));
        let recorder = Recorder {
            hosts: self.clone(),
            request,
            known: Known::default(),
            connecting: Semaphore::new(CONNECTING_AT_ONCE).into(),
            stopper: stopper.clone(),
            replies: sender,
        };
        let tasks = self.list.iter().map(|host| recorder.clone().run(host.clone(), began.clone()));
        let tasks: JoinSet<_> = tasks.collect();
        drop((recorder, began));

        let (mut roll, mut frequency) = (Roll::default(), None);
        while frequency.is_none()
            && let Some((host, outcome)) = beginnings.recv().await
        {
            frequency = roll.take(&host, outcome);
        }
        roll.close()?;
        let since = Instant::now();
        let ends = duration.and_then(|duration| since.checked_add(duration));
        Ok(Recordings {
            frequency: frequency.unwrap_or_default(),
            _hosts: tasks,
            replies: in_parallel(ReceiverStream::new(replies).boxed(), Packed::parse),
            stopper,
            sum: Sum::new(criteria.clone()),
            criteria,
            roll: Roll::default(),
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
        let sum = mem::replace(&mut self.sum, Sum::new(self.criteria.clone()));
        let roll = mem::take(&mut self.roll);
        let Some(live) = &mut self.live else {
            return Ok((sum.finish(roll.close()?), true));
        };
        let failures: Vec<_> = live.hosts.values().flatten().cloned().collect();
        let answering = live.hosts.len() - failures.len();
        let mut answer = sum.finish(failures);
        // An interval holds whatever arrived in it: of one host, that may be two profiles, or none.
        answer.summary.hosts = answering.try_into().unwrap_or(u32::MAX);
        answer.profile.set_duration(mem::replace(&mut live.since, Instant::now()).elapsed());
        if live.ends.is_some_and(|end| end <= live.since) {
            self.stopper.stop();
        }
        Ok((answer, is_last))
    }

    fn add(&mut self, Reply { host, outcome, .. }: Reply<Parsed>) {
        let added = self.roll.take(&host, outcome.and_then(|answer| self.sum.add(&host, answer)));
        if let Some(live) = &mut self.live {
            live.hosts.insert(host, self.roll.failures.last().filter(|_| added.is_none()).cloned());
        }
    }
}
