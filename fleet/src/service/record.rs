//! The `Record` call. What is happening now is not stored yet, so it is passed on to the daemons.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use profd_proto::v1::{RecordRequest, RecordResponse, RecordingStarted, record_response::Event};
use profd_rpc::{
    client::{Answer, Hosts, InvalidRequest, Stopper},
    server::{Admitted, Outlet, Responses, request},
};
use tokio::task::spawn_blocking;
use tonic::{Result, Status};

use crate::store::rows::new_ids;

/// Each has a connection to every daemon.
const MAX_RECORDINGS: usize = 4;
/// Keeps a summary within one message.
const MOST_FAILURES: usize = 1000;

/// The recordings under way. Clones share them.
#[derive(Clone, Default)]
pub(super) struct Recorder(Arc<Mutex<BTreeMap<u64, Option<Stopper>>>>);

/// A recording's place, which is given up when this is dropped.
struct Place(Recorder, u64);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

fn status(error: &anyhow::Error) -> Status {
    let code =
        if error.is::<InvalidRequest>() { Status::invalid_argument } else { Status::unavailable };
    code(format!("{error:#}"))
}

impl Recorder {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, Option<Stopper>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_place(&self) -> Result<Place> {
        let (mut recordings, id) = (self.lock(), new_ids());
        if recordings.len() >= MAX_RECORDINGS {
            return Err(Status::resource_exhausted(format!(
                "{MAX_RECORDINGS} recordings are running already, which is the limit; wait for one to end"
            )));
        }
        recordings.insert(id, None);
        Ok(Place(self.clone(), id))
    }

    pub(super) async fn record(
        &self,
        hosts: &Hosts,
        request: RecordRequest,
        admitted: Admitted,
    ) -> Result<Responses<RecordResponse>> {
        let criteria = request::criteria(request.profile_type, request.matchers.clone())?;
        let profile_type = request::encode_type(criteria.profile_type);
        if request.tree.is_some() || hosts.count() == 0 {
            return Err(Status::failed_precondition(
                "profd-fleet records only through its targets, and never a COMMAND; ask a daemon instead",
            ));
        }
        let place = self.take_place()?;
        let mut recordings = hosts.record(request).await.map_err(|error| status(&error))?;
        self.lock().insert(place.1, Some(recordings.stopper()));
        Ok(Outlet::stream(admitted, async move |outlet| {
            let (place, response) = (place, |event| RecordResponse { event: Some(event) });
            let started = RecordingStarted {
                recording_id: place.1,
                frequency: recordings.frequency,
                profile_type,
            };
            outlet.send(response(Event::Started(started))).await?;
            loop {
                let (Answer { profile, mut summary }, is_last) =
                    recordings.next().await.map_err(|error| status(&error))?;
                summary.failed_hosts.truncate(MOST_FAILURES);
                let pprof = spawn_blocking(move || profile.to_pprof()).await;
                let pprof = pprof.map_err(|panic| status(&panic.into()))?;
                outlet
                    .send_profile(&pprof, &summary, |chunk| response(Event::Chunk(chunk)))
                    .await?;
                if is_last {
                    return Ok(());
                }
            }
        }))
    }

    pub(super) fn stop(&self, id: u64) -> Result<()> {
        let stopped = self.lock().get(&id).and_then(Option::as_ref).map(Stopper::stop);
        stopped.ok_or_else(|| {
            Status::not_found(format!("there is no recording {id}; it may have ended already"))
        })
    }
}
