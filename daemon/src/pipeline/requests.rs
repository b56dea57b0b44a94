//! The sampling thread's answers to the service.

use profd_profile::{Matcher, Operator};
use profd_proto::v1::{CpuBudget, Overhead, SampleCounts, SamplingLimit, StatusResponse};

use super::{Pipeline, Plan, Rate, Refusal, Started, handle::Request, recordings::MAX_RECORDINGS};
use crate::{
    clock::Timestamp,
    config::COMMAND_FREQUENCY,
    sampler::{CpuList, Life, Pid, ProcessFilter},
};

impl Pipeline {
    /// A reply fails only if whoever asked has gone.
    pub(super) fn answer(&mut self, request: Request) {
        match request {
            Request::Status(reply) => drop(reply.send(self.status())),
            Request::IsSampling(reply) => {
                reply.send(self.sampler.cpus() > 0).ok();
            }
            Request::SetRate(rate, reply) => {
                self.budget.rate = rate;
                reply.send(()).ok();
            }
            Request::SetFilter(limit, reply) => {
                reply.send(self.sampler.set_filter(limit)).ok();
            }
            Request::KeepOffCpu(is_wanted, reply) => {
                reply.send(self.keep_off_cpu(is_wanted)).ok();
            }
            Request::Flush(reply) => self.flushes.push((self.now, reply)),
            Request::OpenWindows(reply) => drop(reply.send(self.windows.peek(self.now))),
            Request::Record(plan, reply) => drop(reply.send(self.record(plan))),
            Request::StopRecording(wanted, reply) => {
                reply.send(self.recordings.stop(|id| id == wanted, self.now)).ok();
            }
        }
    }

    fn record(&mut self, plan: Plan) -> Result<Started, Refusal> {
        if self.recordings.len() >= MAX_RECORDINGS {
            return Err(Refusal::TooMany(MAX_RECORDINGS));
        }
        let required = plan
            .selector
            .matchers()
            .iter()
            .filter(|it| it.label() == "pid" && it.operator() == Operator::Equal);
        let required = required.flat_map(Matcher::values).filter_map(|pid| pid.parse::<Pid>().ok());
        let system = self.sampler.system();
        if let Some(pid) = required.chain(plan.tree).find(|&pid| system.life(pid) == Life::Ended) {
            return Err(Refusal::NoSuchProcess(pid));
        }
        if plan.off_cpu {
            self.attach_to_scheduler().map_err(Refusal::OffCpu)?;
        }
        self.set_frequency(plan.frequency).map_err(Refusal::Sampler)?;
        let tree = plan.tree;
        let (id, deliveries) = self.recordings.start(plan, Timestamp::now());
        if let Some(pid) = tree {
            let recordings = &mut self.processes.entry(pid, self.now).recordings;
            recordings.retain(|&earlier| self.recordings.is_active(earlier));
            recordings.push(id);
            self.off_cpu.waits.join_tree(pid, recordings);
        }
        Ok(Started { id, frequency: self.frequency, deliveries })
    }

    /// Says so if the kernel limits the daemon's own rate, or the one at which commands are recorded.
    fn throttling(&self) -> Option<String> {
        let limit = self.frequency_limit;
        (limit < self.budget.rate.highest().max(COMMAND_FREQUENCY)).then(|| {
            format!(
                "kernel.perf_event_max_sample_rate limits sampling to {limit} Hz, and CPU times allow for that; raise it for more samples"
            )
        })
    }

    fn status(&mut self) -> StatusResponse {
        let (sampler, usage) = (self.sampler.status(), self.sampler.system().usage());
        let count = |count: usize| count.try_into().unwrap_or(u32::MAX);
        StatusResponse {
            sampling: self.sampler.cpus() > 0,
            sampler: sampler.name.to_owned(),
            frequency: self.frequency,
            cpu_budget: match self.budget.rate {
                Rate::Fixed(_) => None,
                Rate::Within(limit_percent) => Some(CpuBudget {
                    limit_percent,
                    used_percent: self.budget.cost,
                    full_frequency: self.budget.rate.highest().min(self.frequency_limit),
                }),
            },
            off_cpu: Some(self.off_cpu_status()),
            limit: describe(&sampler.filter, &sampler.excluded_cpus),
            cpus: self.sampler.cpus(),
            processes: count(self.processes.len()),
            recordings: count(self.recordings.len()),
            samples: Some(SampleCounts {
                outside_namespace: sampler.outside_namespace,
                skipped: sampler.skipped,
                ..self.quality.counts
            }),
            truncation_reasons: self.quality.reasons(),
            truncating_binaries: self.quality.worst_binaries(),
            binaries: Some(self.files.indexer.counts()),
            overhead: Some(Overhead {
                daemon_cpu: usage.cpu.try_into().ok(),
                worker_cpu: usage.worker_cpu.try_into().ok(),
                resident_bytes: usage.resident_bytes,
                peak_resident_bytes: usage.peak_resident_bytes,
                ebpf_map_bytes: sampler.kernel_memory_bytes,
                ebpf_time: sampler.kernel_time.try_into().ok(),
                ebpf_runs: sampler.kernel_runs,
            }),
            runtimes: self.runtimes.all.iter().flat_map(|runtime| runtime.status()).collect(),
            problems: self.throttling().into_iter().chain(self.problems.recent()).collect(),
            ..StatusResponse::default()
        }
    }
}

fn describe(limit: &ProcessFilter, excluded_cpus: &CpuList) -> Option<SamplingLimit> {
    let limit = SamplingLimit {
        units: limit.units.iter().map(|it| it.0.to_string()).collect(),
        cgroups: limit.cgroups.iter().map(|it| it.0.to_string()).collect(),
        executables: limit.executables.iter().map(|it| it.0.to_string()).collect(),
        excluded_cpus: excluded_cpus.to_string(),
    };
    (limit != SamplingLimit::default()).then_some(limit)
}
