//! What other threads ask of the sampling thread, and its answers.

use profd_profile::{Matcher, Operator, SampleType, SampleTypes};
use tokio::sync::{mpsc, oneshot};

use super::{
    Delivery, Pipeline, Plan, Rate, RecordingId,
    aggregator::MAX_RECORDINGS,
    probes,
    status::{Status, status},
};
use crate::{
    sampler::{Life, Pid, ProcessFilter},
    tally::Window,
};

pub(super) type Reply<T> = oneshot::Sender<T>;

pub(super) type RecordReply = Reply<Result<Started, Refusal>>;

pub(super) enum Request {
    Status(Reply<Status>),
    IsSampling(Reply<bool>),
    SetRate(Rate, Reply<()>),
    SetFilter(ProcessFilter, Reply<anyhow::Result<()>>),
    SetAlwaysOn(SampleTypes, Reply<anyhow::Result<()>>),
    Flush(Reply<()>),
    OpenWindows(Reply<Vec<Window>>),
    Record(Plan, RecordReply),
    StopRecording(RecordingId, Reply<bool>),
}

pub(crate) struct Started {
    pub id: RecordingId,
    /// The rate in force.
    pub frequency: u32,
    /// Dropping it ends the recording.
    pub deliveries: mpsc::Receiver<Delivery>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0} recordings are running already, which is the limit; wait for one to end")]
    TooMany(usize),
    #[error("there is no process {0} on the daemon's host; check the pid, or select by --comm")]
    NoSuchProcess(Pid),
    #[error("cannot sample at that rate: {0:#}")]
    Sampler(anyhow::Error),
    /// One of its sample types cannot be collected.
    #[error("{0:#}")]
    Unavailable(anyhow::Error),
}

/// A reply fails only if whoever asked has gone.
pub(super) fn answer(pipeline: &mut Pipeline, request: Request) {
    let Pipeline { sampler, collectors, aggregator, now, .. } = pipeline;
    match request {
        Request::Status(reply) => _ = reply.send(status(pipeline)),
        Request::IsSampling(reply) => _ = reply.send(sampler.cpus() > 0),
        Request::SetRate(rate, reply) => {
            collectors.budget.rate = rate;
            _ = reply.send(());
        }
        Request::SetFilter(filter, reply) => _ = reply.send(sampler.set_filter(filter)),
        Request::SetAlwaysOn(types, reply) => _ = reply.send(set_always_on(pipeline, types)),
        Request::Flush(reply) => aggregator.flush(*now, reply),
        Request::OpenWindows(reply) => _ = reply.send(aggregator.open_windows(*now)),
        Request::Record(mut plan, reply) => match enable(pipeline, &mut plan) {
            Ok(()) if plan.sample_types.intersects(SampleTypes::PROBED) => {
                pipeline.probes.prepare(plan, reply, pipeline.now);
            }
            outcome => _ = reply.send(outcome.map(|()| begin(pipeline, plan))),
        },
        Request::StopRecording(id, reply) => {
            _ = reply.send(aggregator.recordings.stop(|it| it == id, *now));
        }
    }
}

fn set_always_on(pipeline: &mut Pipeline, types: SampleTypes) -> anyhow::Result<()> {
    let (collectors, mut context) = pipeline.collectors();
    collectors.enable(types, &mut context)?;
    pipeline.aggregator.set_always_on(types | SampleType::Cpu.into(), pipeline.now);
    pipeline.sleepers.reconsider(pipeline.now);
    Ok(())
}

/// Starts the sources that a recording needs.
fn enable(pipeline: &mut Pipeline, plan: &mut Plan) -> Result<(), Refusal> {
    if pipeline.aggregator.recordings.len() + pipeline.probes.waiting() >= MAX_RECORDINGS {
        return Err(Refusal::TooMany(MAX_RECORDINGS));
    }
    let is_pid = |it: &&Matcher| it.label() == "pid" && it.operator() == Operator::Equal;
    let pids = plan.selector.matchers().iter().filter(is_pid).flat_map(Matcher::values);
    let roots = plan.selector.matchers().iter().flat_map(Matcher::tree_roots);
    let mut required = pids.filter_map(|pid| pid.parse::<Pid>().ok()).chain(roots).chain(plan.tree);
    let system = pipeline.sampler.system();
    if let Some(pid) = required.find(|&pid| system.life(pid) == Life::Ended) {
        return Err(Refusal::NoSuchProcess(pid));
    }
    drop(required);

    let (collectors, mut context) = pipeline.collectors();
    collectors.enable(plan.sample_types, &mut context).map_err(Refusal::Unavailable)?;
    collectors.raise_frequency(plan.frequency, &mut context).map_err(Refusal::Sampler)?;
    if plan.sample_types.intersects(SampleTypes::PROBED) {
        probes::require_a_choice(plan).map_err(Refusal::Unavailable)?;
        // A live block's sample is one of an allocation until it has its frames.
        plan.sample_types.insert(SampleType::Alloc);
    }
    let Pipeline { sampler, contexts, aggregator, .. } = pipeline;
    plan.app_keys = plan.app_keys.union(aggregator.always_on_keys());
    contexts
        .admit(aggregator.app_keys().union(&plan.app_keys), &mut **sampler)
        .map_err(Refusal::Unavailable)
}

pub(super) fn begin(pipeline: &mut Pipeline, plan: Plan) -> Started {
    let Pipeline { processes, sleepers, collectors, aggregator, clock, now, .. } = pipeline;
    sleepers.reconsider(*now);
    let tree = plan.tree;
    let (id, deliveries) = aggregator.recordings.start(plan, clock.clone());
    if let Some(pid) = tree {
        let trees = &mut processes.entry(pid, *now).recordings;
        trees.retain(|&earlier| aggregator.recordings.is_active(earlier));
        trees.push(id);
        collectors.join_tree(pid, trees);
        pipeline.probes.changed(pid);
    }
    Started { id, frequency: collectors.cpu.frequency(), deliveries }
}
