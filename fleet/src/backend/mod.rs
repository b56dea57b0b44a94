//! What `profd-fleet` serves: queries from ClickHouse, and recordings from the daemons.

mod record;
mod watch;

use std::{sync::Arc, time::SystemTime};

use profd_proto::v1;
use profd_query::{Query, RecordPlan, Result, Scan, WatchPlan};
use profd_rpc::{client::Hosts, problems::Problems, server::Backend, wire::encode};

use self::{
    record::{Recorder, Recording},
    watch::Watch,
};
use crate::{
    collect::{Collector, Targets},
    source::ClickHouse,
    store::{self, Table},
    time::{Nanos, signed},
};

#[derive(Clone)]
pub(crate) struct Fleet {
    source: ClickHouse,
    targets: Targets,
    hosts: tokio::sync::watch::Receiver<Hosts>,
    problems: Problems,
    started: SystemTime,
    recorder: Recorder,
}

impl Fleet {
    pub(crate) fn new(source: ClickHouse, collector: &Collector, problems: Problems) -> Self {
        Self {
            source,
            targets: collector.status.clone(),
            hosts: collector.hosts.subscribe(),
            problems,
            started: SystemTime::now(),
            recorder: Recorder::default(),
        }
    }

    async fn history(&self) -> store::Result<Option<v1::TimeRange>> {
        let store = &self.source.store;
        let (windows, kept) = (store.name(Table::Windows), store.oldest_kept());
        let sql = format!("SELECT min(start_ns), max(end_ns) FROM {windows} WHERE slice >= {kept}");
        let ends = store.server().all::<(Nanos, Nanos)>(&sql).await?.pop();
        Ok(ends
            .filter(|it| it.1 > 0)
            .map(|(start, end)| encode::interval(&(signed(start)..signed(end)))))
    }
}

impl profd_query::Store for Fleet {
    fn scan<T: Send + 'static>(
        &self,
        query: Query,
        read: Arc<impl Fn(&mut dyn Scan, &Query) -> Result<T> + Send + Sync + 'static>,
    ) -> impl Future<Output = Result<T>> + Send {
        self.source.scan(query, read)
    }
}

impl Backend for Fleet {
    type Recording = Recording;
    type Watch = Watch;

    async fn status(&self) -> v1::StatusResponse {
        let (history, id) = tokio::join!(self.history(), self.source.store.id());
        let (collector, failures) = self.targets.read();
        let outage = history.as_ref().err().map(ToString::to_string);
        v1::StatusResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            start_time: Some(self.started.into()),
            sampling: outage.is_none() && (collector.following > 0 || collector.targets == 0),
            sampler: "fleet".to_owned(),
            history: history.unwrap_or_default(),
            problems: outage.into_iter().chain(self.problems.recent()).chain(failures).collect(),
            collector: Some(collector),
            source_id: id.map(|id| format!("{id:x}")).unwrap_or_default(),
            ..v1::StatusResponse::default()
        }
    }

    async fn record(&self, plan: RecordPlan) -> Result<Recording> {
        let hosts = self.hosts.borrow().clone();
        self.recorder.record(&hosts, plan).await
    }

    async fn stop_recording(&self, id: u64) -> Result<bool> {
        Ok(self.recorder.stop(id))
    }

    async fn watch(&self, plan: WatchPlan) -> Result<Watch> {
        Watch::new(self.source.clone(), plan).await
    }
}
