//! Gathers `status` from the parts of the pipeline. Only this file knows the API's messages.

use profd_profile::SampleType;
pub(super) use profd_proto::v1::StatusResponse as Status;
use profd_proto::v1::{
    self, BinaryCounts, CpuBudget, NamedCount, OffCpuStatus, Overhead, SampleCounts, SamplingLimit,
};

use super::{Pipeline, Rate};
use crate::{
    binaries::IndexCounts,
    runtimes::RuntimeStatus,
    sampler::{CpuList, ProcessFilter},
};

pub(super) fn status(pipeline: &mut Pipeline) -> Status {
    let (sampler, usage) = (pipeline.sampler.status(), pipeline.sampler.system().usage());
    let Pipeline { processes, resolver, collectors, aggregator, problems, .. } = &*pipeline;
    let (cpu, budget, quality) = (&collectors.cpu, &collectors.budget, resolver.quality());
    let IndexCounts { pending, indexed, reused, failed } = resolver.index_counts();
    Status {
        sampling: pipeline.sampler.cpus() > 0,
        sampler: sampler.name.to_owned(),
        frequency: cpu.frequency(),
        cpu_budget: match budget.rate {
            Rate::Fixed(_) => None,
            Rate::Within(limit_percent) => Some(CpuBudget {
                limit_percent,
                used_percent: budget.cost,
                full_frequency: budget.rate.highest().min(cpu.frequency_limit()),
            }),
        },
        off_cpu: Some(off_cpu(pipeline)),
        memory: aggregator.is_always_on(SampleType::Memory),
        limit: filter(&sampler.filter, &sampler.excluded_cpus),
        cpus: pipeline.sampler.cpus(),
        processes: narrow(processes.len()),
        recordings: narrow(aggregator.recordings.len()),
        samples: Some(SampleCounts {
            total: quality.total,
            truncated: quality.truncated,
            without_user_stack: quality.without_user_stack,
            finished_in_kernel: quality.finished_in_kernel,
            finished_in_daemon: quality.finished_in_daemon,
            lost: cpu.lost(),
            lost_process_records: processes.lost_records(),
            outside_namespace: sampler.outside_namespace,
            skipped: sampler.skipped,
        }),
        truncation_reasons: named(quality.reasons()),
        truncating_binaries: named(quality.worst_binaries()),
        binaries: Some(BinaryCounts { indexed, reused, pending, failed }),
        overhead: Some(Overhead {
            daemon_cpu: usage.cpu.try_into().ok(),
            worker_cpu: usage.worker_cpu.try_into().ok(),
            resident_bytes: usage.resident_bytes,
            peak_resident_bytes: usage.peak_resident_bytes,
            ebpf_map_bytes: sampler.kernel_memory_bytes,
            ebpf_time: sampler.kernel_time.try_into().ok(),
            ebpf_runs: sampler.kernel_runs,
        }),
        runtimes: resolver.runtime_status().map(runtime).collect(),
        problems: cpu.throttling(budget).into_iter().chain(problems.recent()).collect(),
        ..Status::default()
    }
}

fn off_cpu(Pipeline { sampler, collectors, aggregator, .. }: &Pipeline) -> OffCpuStatus {
    let collector = &collectors.off_cpu;
    let rate = collector.switch_rate();
    OffCpuStatus {
        always_on: aggregator.is_always_on(SampleType::OffCpu),
        attached: rate.is_some(),
        switch_rate: rate.unwrap_or(0),
        waiting_threads: rate.map_or(0, |_| narrow(collector.waiting_threads())),
        recorded: collector.counts.recorded,
        passed_over: collector.counts.passed_over,
        lost: collector.lost(&**sampler),
    }
}

fn filter(filter: &ProcessFilter, excluded_cpus: &CpuList) -> Option<SamplingLimit> {
    let limit = SamplingLimit {
        units: filter.units.iter().map(|it| it.0.to_string()).collect(),
        cgroups: filter.cgroups.iter().map(|it| it.0.to_string()).collect(),
        executables: filter.executables.iter().map(|it| it.0.to_string()).collect(),
        excluded_cpus: excluded_cpus.to_string(),
    };
    (limit != SamplingLimit::default()).then_some(limit)
}

fn runtime(status: RuntimeStatus) -> v1::RuntimeStatus {
    let RuntimeStatus { name, path, problem, pids, samples, incomplete_samples, unnamed_samples } =
        status;
    v1::RuntimeStatus { name, path, problem, pids, samples, incomplete_samples, unnamed_samples }
}

fn named(counts: Vec<(String, u64)>) -> Vec<NamedCount> {
    counts.into_iter().map(|(name, count)| NamedCount { name, count }).collect()
}

fn narrow(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
