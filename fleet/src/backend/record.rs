//! Recordings. What is happening now is not stored yet, so they are passed on to the daemons.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use profd_query::{Answer, ErrorKind, RecordPlan, Result};
use profd_rpc::{
    client::{Hosts, Recordings, Stopper, blocking},
    server::{self, Encoder},
};

use crate::store::rows::new_ids;

/// Each has a connection to every daemon.
const MAX_RECORDINGS: usize = 4;

/// The recordings under way. Clones share them.
#[derive(Clone, Default)]
pub(super) struct Recorder(Arc<Mutex<BTreeMap<u64, Option<Stopper>>>>);

/// A recording's id, which counts against the limit until this is dropped.
struct Permit(Recorder, u64);

impl Drop for Permit {
    fn drop(&mut self) {
        let Self(recorder, id) = self;
        recorder.0.lock().remove(id);
    }
}

pub(crate) struct Recording {
    permit: Permit,
    hosts: Recordings,
}

impl Recorder {
    fn admit(&self) -> Result<Permit> {
        let (mut recordings, id) = (self.0.lock(), new_ids());
        if recordings.len() >= MAX_RECORDINGS {
            return Err(ErrorKind::Exhausted.because(format!(
                "{MAX_RECORDINGS} recordings are running already, which is the limit; wait for one to end"
            )));
        }
        recordings.insert(id, None);
        Ok(Permit(self.clone(), id))
    }

    pub(super) async fn record(&self, hosts: &Hosts, plan: RecordPlan) -> Result<Recording> {
        if plan.tree.is_some() || hosts.count() == 0 {
            return Err(ErrorKind::Precondition.because(
                "profd-fleet records only through its targets, and never a COMMAND; ask a daemon instead",
            ));
        }
        let permit = self.admit()?;
        let hosts = hosts.record(plan).await?;
        self.0.lock().insert(permit.1, Some(hosts.stopper()));
        Ok(Recording { permit, hosts })
    }

    /// False if there is no such recording.
    pub(super) fn stop(&self, id: u64) -> bool {
        self.0.lock().get(&id).and_then(Option::as_ref).map(Stopper::stop).is_some()
    }
}

impl server::Recording for Recording {
    fn id(&self) -> u64 {
        self.permit.1
    }

    fn frequency(&self) -> u32 {
        self.hosts.frequency
    }

    async fn next(&mut self, encoder: Encoder) -> Result<(Answer<Vec<u8>>, bool)> {
        let (answer, is_last) = self.hosts.next().await?;
        blocking(move || Ok((answer.analyzed(|it, summary| encoder.encode(it, summary)), is_last)))
            .await
    }
}
