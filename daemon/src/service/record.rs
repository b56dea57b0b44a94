//! The `Record` call.

use std::{os::unix::fs::MetadataExt, sync::Arc, time::Duration};

use profd_profile::{ProfileType, SampleType, SampleTypes};
use profd_proto::v1::{
    ProcessTree, RecordRequest, RecordResponse, RecordingStarted, record_response::Event,
};
use profd_rpc::server::{Outlet, Responses, request};
use tokio::time::Instant;
use tonic::{Result, Status};

use super::{
    Service,
    answer::{Answer, Attempt, Encoder, WhenFull},
};
use crate::{
    history::View,
    pipeline::{Delivery, MAX_FREQUENCY, Plan, Refusal, Started},
    sampler::Pid,
    tally::Window,
};

const SHORTEST_DURATION: Duration = Duration::from_millis(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// How long a recording's last profile waits for names. Clients give up after 30 s by default.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);

pub(super) async fn record(
    service: &Service,
    request: RecordRequest,
    patience: Duration,
) -> Result<Responses<RecordResponse>> {
    if request.frequency > MAX_FREQUENCY {
        return Err(Status::invalid_argument(format!(
            "the frequency must be at most {MAX_FREQUENCY} Hz"
        )));
    }
    let view = super::view(request.profile_type, request.matchers, request.labels)?;
    let interval = request::duration("interval", request.interval, SHORTEST_INTERVAL)?;
    let plan = Plan {
        duration: request::duration("duration", request.duration, SHORTEST_DURATION)?,
        interval,
        frequency: request.frequency,
        selector: view.criteria.selector.clone(),
        tree: request.tree.map(tree_root).transpose()?,
        sample_types: SampleTypes::of(match view.criteria.profile_type {
            ProfileType::Cpu => &[SampleType::Cpu],
            ProfileType::OffCpu => &[SampleType::OffCpu],
            ProfileType::Wall => &[SampleType::Cpu, SampleType::OffCpu],
        }),
    };
    let admitted = service.streams.admit()?;
    let started = service.profiler.record(plan).await?.map_err(|refusal| match refusal {
        Refusal::TooMany(_) => Status::resource_exhausted(refusal.to_string()),
        Refusal::NoSuchProcess(_) => Status::not_found(refusal.to_string()),
        Refusal::Sampler(_) | Refusal::Unavailable(_) => {
            Status::failed_precondition(refusal.to_string())
        }
    })?;

    // A live view must keep up, so it waits for only a part of its interval.
    let patience = interval.map_or(patience, |interval| patience.min(interval / 2));
    let service = service.clone();
    Ok(Outlet::stream(admitted, async move |outlet| {
        relay(&service, started, &view, patience, &outlet).await
    }))
}

async fn relay(
    service: &Service,
    mut started: Started,
    view: &View,
    patience: Duration,
    outlet: &Outlet<RecordResponse>,
) -> Result<()> {
    let response = |event| RecordResponse { event: Some(event) };
    let (recording_id, frequency) = (started.id.0, started.frequency);
    let profile_type = request::encode_type(view.criteria.profile_type);
    let first = RecordingStarted { recording_id, frequency, profile_type };
    outlet.send(response(Event::Started(first))).await?;
    while let Some(Delivery { window, is_last }) = started.deliveries.recv().await {
        let mut answer = answer(service, Arc::new(window), view, Instant::now() + patience).await?;
        answer.summary.resolution = None;
        answer.send(outlet, |chunk| response(Event::Chunk(chunk))).await?;
        if is_last {
            return Ok(());
        }
    }
    Err(Status::resource_exhausted(
        "the recording was dropped because its profiles piled up; read faster, or use a longer interval",
    ))
}

async fn answer(
    service: &Service,
    window: Arc<Window>,
    view: &View,
    deadline: Instant,
) -> Result<Answer> {
    let mut may_wait = true;
    loop {
        let (window, view) = (window.clone(), view.clone());
        let attempt = service.builders.turn().await.run(move |history, budget| {
            let (reading, mut encoder) = (history.read_recorded(window, budget), Encoder::joined());
            let draft = reading.profile_in_parts(&view, &mut encoder)?;
            Ok(Attempt::new(encoder, draft, may_wait))
        });
        let answer = service.builders.finish(attempt.await?, deadline, WhenFull::Wait);
        if let Some(answer) = answer.await? {
            return Ok(answer);
        }
        may_wait = false;
    }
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
