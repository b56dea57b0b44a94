//! The `Record` call.

use std::{os::unix::fs::MetadataExt, sync::Arc, time::Duration};

use profd_proto::v1::{
    ProcessTree, RecordRequest, RecordResponse, RecordingStarted, record_response::Event,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Result, Status};

use super::{Responses, Service, answer::Answer, request};
use crate::{
    config::MAX_FREQUENCY,
    naming::View,
    pipeline::{Delivery, Plan, Refusal, Started},
    sampler::Pid,
};

const SHORTEST_DURATION: Duration = Duration::from_millis(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// How long a recording's last profile waits for names. Clients give up after 30 s by default.
const FINAL_PATIENCE: Duration = Duration::from_secs(20);

pub(super) async fn record(
    service: &Service,
    request: RecordRequest,
) -> Result<Responses<RecordResponse>> {
    if request.frequency > MAX_FREQUENCY {
        return Err(Status::invalid_argument(format!(
            "the frequency must be at most {MAX_FREQUENCY} Hz"
        )));
    }
    let view = service.view(request.matchers, request.labels)?;
    let interval = request::duration("interval", request.interval, SHORTEST_INTERVAL)?;
    let plan = Plan {
        duration: request::duration("duration", request.duration, SHORTEST_DURATION)?,
        interval,
        frequency: request.frequency,
        selector: view.selector.clone(),
        tree: request.tree.map(tree_root).transpose()?,
    };
    let started = service.profiler.record(plan).await?.map_err(|refusal| match refusal {
        Refusal::TooMany(_) => Status::resource_exhausted(refusal.to_string()),
        Refusal::NoSuchProcess(_) => Status::not_found(refusal.to_string()),
        Refusal::Sampler(_) => Status::failed_precondition(refusal.to_string()),
    })?;

    let (responses, stream) = mpsc::channel(1);
    let service = service.clone();
    tokio::spawn(async move {
        let relayed = tokio::select! {
            relayed = relay(&service, started, &view, interval, &responses) => relayed,
            () = responses.closed() => Ok(()),
        };
        if let Err(status) = relayed {
            responses.send(Err(status)).await.ok();
        }
    });
    Ok(Box::pin(ReceiverStream::new(stream)))
}

async fn relay(
    service: &Service,
    mut started: Started,
    view: &View,
    interval: Option<Duration>,
    responses: &mpsc::Sender<Result<RecordResponse>>,
) -> Result<()> {
    let send = async |event| {
        let sent = responses.send(Ok(RecordResponse { event: Some(event) })).await;
        sent.map_err(|_| Status::cancelled("the client has gone"))
    };
    send(Event::Started(RecordingStarted {
        recording_id: started.id.0,
        frequency: started.frequency,
    }))
    .await?;
    while let Some(Delivery { window, is_last }) = started.deliveries.recv().await {
        // A live view must keep up, so it waits for only a part of its interval.
        let patience = interval.map_or(FINAL_PATIENCE, |interval| FINAL_PATIENCE.min(interval / 2));
        for chunk in
            Answer::build(service, vec![Arc::new(window)], view.clone(), patience).await?.chunks()
        {
            send(Event::Chunk(chunk)).await?;
        }
        if is_last {
            return Ok(());
        }
    }
    Err(Status::resource_exhausted(
        "the recording was dropped because its profiles piled up; read faster, or use a longer interval",
    ))
}

fn tree_root(ProcessTree { pid, pid_namespace }: ProcessTree) -> Result<Pid> {
    let is_ours =
        || std::fs::metadata("/proc/self/ns/pid").is_ok_and(|ours| ours.ino() == pid_namespace);
    if pid_namespace != 0 && !is_ours() {
        return Err(Status::failed_precondition(
            "the daemon is in another PID namespace, where the command has another pid; run profctl beside the daemon, or select with --comm",
        ));
    }
    Ok(pid)
}
