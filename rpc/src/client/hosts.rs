//! Asks many hosts at once, within a bound and a deadline.

use std::{collections::HashMap, sync::Arc};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use profd_proto::v1::StatusResponse;
use profd_query::{Error, ErrorKind, HostFailure, Result};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{calls::Client, dial::Dialer, resolve::Host};

/// Far more than are asked at once, since a dead host holds its slot for the whole timeout.
pub(super) const CONNECTING_AT_ONCE: usize = 512;
const MAX_REASON_CHARACTERS: usize = 300;

/// A fleet. Clones share it.
#[derive(Clone)]
pub struct Hosts {
    pub(super) list: Arc<[Host]>,
    dialer: Dialer,
    at_once: usize,
    /// The reason for each that is not asked again.
    failed: Arc<HashMap<String, String>>,
}

/// What came of asking one host. The next is not asked until this is dropped.
pub struct Reply<T> {
    /// Its [`Host::name`].
    pub host: String,
    pub outcome: Result<T>,
    pub(super) permit: Option<OwnedSemaphorePermit>,
}

impl<T> Reply<T> {
    pub(super) fn new(host: &Host, outcome: Result<T>) -> Self {
        Self { host: host.name.clone(), outcome, permit: None }
    }
}

/// The target by which each daemon was first reached, so that one with two names counts once.
#[derive(Clone, Default)]
pub(super) struct Identities(Arc<Mutex<HashMap<String, String>>>);

impl Identities {
    fn is_first(&self, host: &Host, status: &StatusResponse) -> bool {
        let mut known = self.0.lock();
        // Collectors that share a database all answer for the whole of it.
        let identity = match status.collector {
            Some(_) => Some(status.source_id.clone()).filter(|id| !id.is_empty()),
            None => status.start_time.map(|start| format!("{} {start}", status.host)),
        };
        identity.is_none_or(|it| *known.entry(it).or_insert_with(|| host.name.clone()) == host.name)
    }
}

impl Hosts {
    /// `at_once` bounds the answers that are under way.
    pub fn new(list: Vec<Host>, dialer: Dialer, at_once: usize) -> Self {
        crate::allow_many_descriptors();
        Self { list: list.into(), dialer: dialer.for_many(), at_once, failed: Arc::default() }
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// Those whose names `keep` picks.
    #[must_use]
    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        let list = self.list.iter().filter(|host| keep(&host.name)).cloned().collect();
        Self { list, ..self.clone() }
    }

    /// For a further call of the same command: these fail it at once, and for the same reason.
    #[must_use]
    pub fn with_failures(&self, failures: Vec<HostFailure>) -> Self {
        let failed = failures.into_iter().map(|it| (it.host, it.reason)).collect();
        Self { failed: Arc::new(failed), ..self.clone() }
    }

    /// Makes `call` to each, and gives the replies in the order in which they end. A host's
    /// deadline runs from when its turn comes.
    pub fn ask<T, Call, Calling>(&self, call: Call) -> BoxStream<'static, Reply<T>>
    where
        T: Send + 'static,
        Call: FnOnce(Client, StatusResponse) -> Calling + Clone + Send + 'static,
        Calling: Future<Output = Result<T>> + Send,
    {
        let (hosts, known) = (self.clone(), Identities::default());
        let permits = Arc::new(Semaphore::new(self.at_once));
        let ask = move |number: usize| {
            let (hosts, known, permits, call) =
                (hosts.clone(), known.clone(), permits.clone(), call.clone());
            async move {
                let host = &hosts.list[number];
                let (client, status) = match hosts.identify(host, &known).await {
                    Ok(identified) => identified?,
                    Err(error) => return Some(Reply::new(host, Err(error))),
                };
                let permit = permits.acquire_owned().await.ok();
                let outcome = timeout(hosts.dialer.timeout, call(client.clone(), status)).await;
                let outcome = outcome.unwrap_or_else(|_| Err(client.timed_out()));
                Some(Reply { permit, ..Reply::new(host, outcome) })
            }
        };
        let replies = stream::iter(0..self.count()).map(ask);
        let replies = replies.buffer_unordered(CONNECTING_AT_ONCE.max(self.at_once));
        replies.filter_map(std::future::ready).boxed()
    }

    /// `None` if that daemon is known by another name.
    pub(super) async fn identify(
        &self,
        host: &Host,
        known: &Identities,
    ) -> Result<Option<(Client, StatusResponse)>> {
        if let Some(reason) = self.failed.get(&host.name) {
            return Err(ErrorKind::Unavailable.because(reason));
        }
        let mut client = (self.dialer.connect(host).await)
            .map_err(|error| ErrorKind::Unavailable.because(format!("{error:#}")))?;
        let status = client.status().await?;
        if !status.host.is_empty() {
            client.name = format!("{:.100} at {}", status.host, host.name);
        }
        Ok(known.is_first(host, &status).then_some((client, status)))
    }
}

/// Who answered, and who did not.
#[derive(Default)]
pub struct Outcomes {
    answered: usize,
    /// In no order.
    pub(super) failures: Vec<HostFailure>,
    first_error: Option<Error>,
}

impl Outcomes {
    /// Notes the outcome, and gives the answer if there is one.
    pub fn take<T>(&mut self, host: &str, outcome: Result<T>) -> Option<T> {
        self.answered += usize::from(outcome.is_ok());
        let failed = |error: Error| {
            let reason = error.message.chars().take(MAX_REASON_CHARACTERS).collect();
            self.failures.push(HostFailure { host: host.to_owned(), reason });
            self.first_error.get_or_insert(error);
        };
        outcome.map_err(failed).ok()
    }

    /// The failures by name. It is an error if nobody answered.
    pub fn close(mut self) -> Result<Vec<HostFailure>> {
        self.failures.sort_by(|one, other| one.host.cmp(&other.host));
        if self.answered > 0 {
            return Ok(self.failures);
        }
        let mut names: Vec<_> = self.failures.iter().take(20).map(|it| &*it.host).collect();
        names.extend((self.failures.len() > names.len()).then_some("and more"));
        let no_targets = || ErrorKind::Precondition.because("there are no targets");
        let Error { kind, message } = self.first_error.unwrap_or_else(no_targets);
        Err(kind.because(format!("no host answered ({}): {message}", names.join(", "))))
    }
}
