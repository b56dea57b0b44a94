//! Follows the allocations of the processes that recordings choose: with uprobes, and in Go's own profile.

mod background;
mod go;
mod polling;
mod target;

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use foldhash::HashMap;
use profd_profile::{Matcher, Operator, SampleType, SampleTypes, TASK_LABELS};

use self::{background::Background, target::Target};
use super::{
    aggregator::{Aggregator, Plan},
    collectors::Collectors,
    processes::ProcessTable,
    resolver::StackResolver,
    sample::{Attributed, RecordingId},
};
use crate::{
    clock::Timestamp,
    readers::Readers,
    sampler::{Pid, Sampler},
};

const MAX_TARGETS: usize = 256;
const SELECTION_INTERVAL: Duration = Duration::from_millis(250);
/// After a target's fork or exec, processes are selected again once this many times the cost of that has passed.
const BACKOFF: u32 = 5;
/// A recording begins after this long, even if a binary is still being indexed. Clients give up after 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub(super) struct Context<'a> {
    pub sampler: &'a mut dyn Sampler,
    pub processes: &'a mut ProcessTable,
    pub resolver: &'a mut StackResolver,
    pub collectors: &'a mut Collectors,
    pub aggregator: &'a mut Aggregator,
    pub now: Timestamp,
}

/// `Reply` goes with a recording that has yet to begin.
pub(super) struct Probes<Reply> {
    waiting: Vec<(Plan, Reply, Timestamp)>,
    targets: HashMap<Pid, Target>,
    /// Whether more were chosen than there is room for.
    is_full: bool,
    is_active: bool,
    /// When processes may next be selected, and when they have to be.
    earliest_selection: Timestamp,
    next_selection: Timestamp,
    attaching: Background,
    detaching: Background,
    readers: Readers<Pid>,
}

/// Those that tell one process from another.
fn of_processes(plan: &Plan) -> impl Iterator<Item = &Matcher> {
    let is_of_a_process = |it: &&Matcher| {
        TASK_LABELS.contains(&it.label()) && !matches!(it.label(), "tid" | "thread")
    };
    plan.selector.matchers().iter().filter(is_of_a_process)
}

/// `id` is that of its recording, once that has begun.
fn chooses(
    plan: &Plan,
    id: Option<RecordingId>,
    Attributed { task, trees, .. }: &Attributed,
) -> bool {
    match plan.tree {
        Some(root) => id.map_or(root == task.image.pid, |id| trees.contains(&id)),
        None => of_processes(plan).all(|it| it.matches(&task.label(it.label()))),
    }
}

fn recordings(aggregator: &Aggregator) -> impl Iterator<Item = (RecordingId, &Plan)> {
    aggregator
        .recordings
        .plans()
        .filter(|(_, plan)| plan.sample_types.intersects(SampleTypes::PROBED))
}

/// Probes patch a process, so they are never set in all.
pub(super) fn require_a_choice(plan: &Plan) -> Result<()> {
    let is_positive = |it: &Matcher| matches!(it.operator(), Operator::Equal | Operator::Regex);
    ensure!(
        plan.tree.is_some() || of_processes(plan).any(is_positive),
        "allocations are recorded only for a chosen process; give a command, or -p, --tree or --comm, or use --type memory for the whole machine"
    );
    Ok(())
}

impl<Reply> Probes<Reply> {
    /// Other threads call `on_progress` when they have done some work.
    pub(super) fn new(on_progress: impl Fn() + Clone + Send + Sync + 'static) -> Self {
        Self {
            waiting: Vec::new(),
            targets: HashMap::default(),
            is_full: false,
            is_active: false,
            earliest_selection: Timestamp::default(),
            next_selection: Timestamp::default(),
            attaching: Background::new(on_progress.clone()),
            detaching: Background::new(|| ()),
            readers: Readers::new(on_progress),
        }
    }

    /// It comes back from [`Self::advance`] once its processes are being followed.
    pub(super) fn prepare(&mut self, plan: Plan, reply: Reply, now: Timestamp) {
        self.waiting.push((plan, reply, now));
        self.next_selection = now;
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// A process has mapped code.
    pub(super) fn mapped(&mut self, pid: Pid) {
        if let Some(target) = self.targets.get_mut(&pid) {
            target.is_stale = true;
        }
    }

    /// A process has forked, or has begun another program.
    pub(super) fn changed(&mut self, pid: Pid) {
        if self.targets.contains_key(&pid) {
            self.next_selection = self.next_selection.min(self.earliest_selection);
        }
    }

    pub(super) fn deadline(&self) -> Timestamp {
        let polls = self.targets.values().filter_map(|it| it.go.as_ref()?.deadline());
        polls.chain(self.is_active.then_some(self.next_selection)).min().unwrap_or(Timestamp::NEVER)
    }

    /// Go's allocations have been reported up to this time.
    pub(super) fn watermark(&self) -> Timestamp {
        self.targets
            .values()
            .filter_map(|it| it.go.as_ref()?.reported)
            .min()
            .unwrap_or(Timestamp::NEVER)
    }

    /// Gives the recordings that can begin now, or never will.
    pub(super) fn advance(&mut self, context: &mut Context) -> Vec<(Plan, Reply, Result<()>)> {
        let is_wanted = !self.waiting.is_empty() || recordings(context.aggregator).next().is_some();
        if !is_wanted && !self.is_active {
            return Vec::new();
        }
        let outcome = self.follow(is_wanted, context);
        let Self { waiting, targets, is_full, .. } = self;
        let chosen = |plan: &Plan| {
            targets.values().filter(|it| chooses(plan, None, &it.process)).collect::<Vec<_>>()
        };
        let is_ready = |(plan, _, since): &mut (Plan, Reply, Timestamp)| {
            outcome.is_err()
                || *since + LONGEST_WAIT < context.now
                || chosen(plan).iter().all(|it| it.is_settled())
        };
        let judge = |plan: &Plan| {
            outcome.as_ref().map_err(|error| anyhow!("{error:#}"))?;
            ensure!(
                !*is_full,
                "over {MAX_TARGETS} processes are chosen, which is the limit; choose fewer"
            );
            let chosen = chosen(plan);
            let first = chosen
                .first()
                .ok_or_else(|| anyhow!("no running process matches {}", plan.selector))?;
            match first.problem(false).filter(|_| !chosen.iter().any(|it| it.has_a_source())) {
                Some((_, reason)) => Err(anyhow!(
                    "the allocations of process {} cannot be recorded: {reason}",
                    first.process.task.image.pid
                )),
                None => Ok(()),
            }
        };
        let verdict = |(plan, reply, _)| {
            let verdict = judge(&plan);
            (plan, reply, verdict)
        };
        waiting.extract_if(.., is_ready).map(verdict).collect()
    }

    fn follow(&mut self, is_wanted: bool, context: &mut Context) -> Result<()> {
        if std::mem::replace(&mut self.is_active, is_wanted) != is_wanted {
            context.collectors.heap = <_>::default();
            self.targets.drain().for_each(|(_, target)| target.detach(&mut self.detaching));
            context.sampler.memory()?.reset_allocations()?;
        }
        if is_wanted && self.next_selection <= context.now {
            self.select(context)?;
        }
        let Context { sampler, processes, resolver, collectors, aggregator, now } = context;
        let prober = sampler.memory()?.prober();
        for (&pid, target) in &mut self.targets {
            let Some(process) =
                processes.get(pid).filter(|it| it.image == target.process.task.image)
            else {
                self.next_selection = self.next_selection.min(self.earliest_selection);
                continue;
            };
            if target.is_stale {
                let (binaries, is_complete) = resolver.binaries(*sampler, process, *now);
                let has_begun = recordings(aggregator)
                    .any(|(id, plan)| chooses(plan, Some(id), &target.process));
                target.probe(
                    (process, &binaries),
                    (sampler.system(), &prober, &mut self.attaching),
                    has_begun,
                    *now,
                );
                target.is_stale = !is_complete;
            }
            if let Some(go) = &mut target.go {
                go.finish(&target.process, |sample, bucket, bytes| {
                    collectors.heap.count_stated(sample, bucket, bytes, aggregator);
                });
                go.start_if_due(pid, &self.readers, sampler.system().memory_opener(), *now);
            }
            aggregator.recordings.note_problem(&target.process.task, |id, plan| {
                let is_taken = plan.sample_types.intersects(SampleTypes::PROBED)
                    && chooses(plan, Some(id), &target.process);
                is_taken.then(|| target.problem(plan.sample_types.contains(SampleType::Heap)))?
            });
        }
        Ok(())
    }

    fn select(
        &mut self,
        Context { sampler, processes, aggregator, now, .. }: &mut Context,
    ) -> Result<()> {
        self.next_selection = *now + SELECTION_INTERVAL;
        let running = sampler.memory()?.residents()?;
        let mut before = std::mem::take(&mut self.targets);
        self.is_full = false;
        for sample in running.into_iter().filter(|it| it.pid != std::process::id()) {
            // Its fork has yet to be handled, which tells whose descendant it is.
            if processes.get(sample.pid).is_none() {
                continue;
            }
            let (pid, process) = (sample.pid, processes.attribute(sampler.system(), sample, *now));
            let is_chosen = self.waiting.iter().any(|(plan, ..)| chooses(plan, None, &process))
                || recordings(aggregator).any(|(id, plan)| chooses(plan, Some(id), &process));
            match before.remove(&pid) {
                Some(target) if !is_chosen => target.detach(&mut self.detaching),
                Some(mut target) => {
                    target.relabel(process);
                    self.targets.insert(pid, target);
                }
                None if is_chosen && self.targets.len() + before.len() < MAX_TARGETS => {
                    self.targets.insert(pid, Target::new(process));
                }
                None if is_chosen => {
                    self.is_full = true;
                    aggregator.recordings.note_problem(&process.task, |id, plan| {
                        chooses(plan, Some(id), &process).then(|| {
                            (
                                "native heap",
                                format!("only {MAX_TARGETS} processes are followed at a time"),
                            )
                        })
                    });
                }
                None => {}
            }
        }
        for (pid, target) in before {
            // The last reading of a process that has ended may be on its way.
            if target.go.as_ref().is_some_and(|go| {
                go.is_reading() && go.reported.is_some_and(|it| *now < it + SELECTION_INTERVAL)
            }) {
                self.targets.insert(pid, target);
            } else {
                target.detach(&mut self.detaching);
            }
        }
        self.readers.sweep(*now);
        self.earliest_selection = *now + BACKOFF * Timestamp::now().since(*now);
        Ok(())
    }
}
