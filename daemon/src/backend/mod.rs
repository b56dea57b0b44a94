//! What the daemon serves: its history as a source of profiles, recordings, and its status.

mod record;
mod scans;
mod watch;
mod workers;

use std::time::SystemTime;

use profd_history::{History, Storage};
use profd_proto::v1;
use profd_query::{Error, ErrorKind, RecordPlan, Result, WatchPlan};
use profd_rpc::{server::Backend, wire::encode};

pub(crate) use self::watch::Watch;
use self::{record::Recording, workers::Workers};
use crate::pipeline::{Profiler, RecordingId, Stopped};

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Host {
    profiler: Profiler,
    history: History,
    workers: Workers,
    started: SystemTime,
    source_id: String,
    pub export: Option<tokio::sync::watch::Receiver<v1::Export>>,
}

impl Host {
    /// One answer may take `query_bytes` of memory.
    pub(crate) fn new(profiler: Profiler, history: History, query_bytes: usize) -> Self {
        let (workers, source_id) = (Workers::new(query_bytes), history.source_id());
        Self { profiler, history, workers, started: SystemTime::now(), source_id, export: None }
    }

    pub(crate) fn name(&self) -> String {
        self.history.host()
    }

    /// Returns once the last window has been saved.
    pub(crate) async fn ended(&self) {
        self.history.ended().await;
    }
}

impl From<Stopped> for Error {
    fn from(stopped: Stopped) -> Self {
        ErrorKind::Unavailable.because(stopped.to_string())
    }
}

impl Backend for Host {
    type Recording = Recording;
    type Watch = Watch;

    async fn status(&self) -> v1::StatusResponse {
        let oldest = self.history.oldest().unwrap_or(self.started);
        let history =
            v1::TimeRange { start: Some(oldest.into()), end: Some(SystemTime::now().into()) };
        v1::StatusResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            host: self.history.host(),
            start_time: Some(self.started.into()),
            history: Some(history),
            storage: self.history.storage().map(storage),
            source_id: self.source_id.clone(),
            export: self.export.as_ref().map(|progress| progress.borrow().clone()),
            ..self.profiler.status().await.unwrap_or_default()
        }
    }

    async fn record(&self, plan: RecordPlan) -> Result<Recording> {
        self.start_recording(plan, record::SYMBOL_TIMEOUT).await
    }

    async fn stop_recording(&self, id: u64) -> Result<bool> {
        Ok(self.profiler.stop_recording(RecordingId(id)).await?)
    }

    async fn watch(&self, plan: WatchPlan) -> Result<Watch> {
        Watch::new(self.clone(), plan)
    }
}

fn storage(storage: Storage) -> v1::Storage {
    v1::Storage {
        disk_bytes: storage.disk_bytes,
        max_disk_bytes: storage.limits.bytes,
        max_age: encode::duration(storage.limits.age),
        windows: storage.windows,
        damaged_chunks: storage.damaged_chunks,
        write_error: storage.write_error,
        unsaved_windows: storage.unsaved_windows,
        dropped_windows: storage.dropped_windows,
    }
}
