//! One daemon's status as JSON.

use profd_proto::v1::{NamedCount, StatusResponse};
use serde_json::{Value, json};

use profd_rpc::wire::decode::duration;

use crate::daemon::timestamp;

pub(super) fn to_json(status: &StatusResponse) -> Value {
    let time = |time| timestamp(time).map(|time| time.to_string());
    let seconds = |it| duration(it).unwrap_or_default().as_secs_f64();
    let counts = |counts: &[NamedCount]| -> Value {
        counts
            .iter()
            .map(|NamedCount { name, count }| json!({ "name": name, "count": count }))
            .collect()
    };
    let binaries = status.binaries.unwrap_or_default();
    let overhead = status.overhead.unwrap_or_default();
    json!({
        "version": status.version,
        "host": status.host,
        "start_time": time(status.start_time),
        "sampling": status.sampling,
        "sampler": status.sampler,
        "frequency": status.frequency,
        "cpu_budget": status.cpu_budget.map(|budget| json!({
            "limit_percent": budget.limit_percent,
            "used_percent": budget.used_percent,
            "full_frequency": budget.full_frequency,
        })),
        "limit": status.limit.as_ref().map(|limit| json!({
            "units": limit.units,
            "cgroups": limit.cgroups,
            "executables": limit.executables,
            "excluded_cpus": limit.excluded_cpus,
        })),
        "off_cpu": status.off_cpu.map(|off_cpu| json!({
            "always_on": off_cpu.always_on,
            "attached": off_cpu.attached,
            "switch_rate": off_cpu.switch_rate,
            "waiting_threads": off_cpu.waiting_threads,
            "recorded": off_cpu.recorded,
            "passed_over": off_cpu.passed_over,
            "lost": off_cpu.lost,
        })),
        "memory": status.memory,
        "cpus": status.cpus,
        "processes": status.processes,
        "recordings": status.recordings,
        "history": status.history.map(|range| json!({ "start": time(range.start), "end": time(range.end) })),
        "samples": samples_to_json(status),
        "truncation_reasons": counts(&status.truncation_reasons),
        "truncating_binaries": counts(&status.truncating_binaries),
        "binaries": {
            "indexed": binaries.indexed,
            "reused": binaries.reused,
            "pending": binaries.pending,
            "failed": binaries.failed,
        },
        "runtimes": status.runtimes.iter().map(|runtime| json!({
            "name": runtime.name,
            "path": runtime.path,
            "samples": runtime.samples,
            "incomplete_samples": runtime.incomplete_samples,
            "unnamed_samples": runtime.unnamed_samples,
            "pids": runtime.pids,
            "problem": Some(&runtime.problem).filter(|problem| !problem.is_empty()),
        })).collect::<Vec<_>>(),
        "overhead": {
            "daemon_cpu_seconds": seconds(overhead.daemon_cpu),
            "worker_cpu_seconds": seconds(overhead.worker_cpu),
            "resident_bytes": overhead.resident_bytes,
            "peak_resident_bytes": overhead.peak_resident_bytes,
            "ebpf_map_bytes": overhead.ebpf_map_bytes,
            "ebpf_time_seconds": seconds(overhead.ebpf_time),
            "ebpf_runs": overhead.ebpf_runs,
        },
        "storage": status.storage.as_ref().map(|storage| json!({
            "disk_bytes": storage.disk_bytes,
            "max_disk_bytes": storage.max_disk_bytes,
            "max_age_seconds": seconds(storage.max_age),
            "windows": storage.windows,
            "damaged_chunks": storage.damaged_chunks,
            "write_error": Some(&storage.write_error).filter(|error| !error.is_empty()),
            "unsaved_windows": storage.unsaved_windows,
            "dropped_windows": storage.dropped_windows,
        })),
        "export": status.export.as_ref().map(|export| json!({
            "endpoint": export.endpoint,
            "done_until": time(export.done_until),
            "accepted_requests": export.accepted_requests,
            "dropped_requests": export.dropped_requests,
            "rejected_profiles": export.rejected_profiles,
            "expired_seconds": seconds(export.expired),
            "error": Some(&export.error).filter(|error| !error.is_empty()),
        })),
        "collector": status.collector.map(|collector| json!({
            "targets": collector.targets,
            "following": collector.following,
            "written_windows": collector.written_windows,
            "written_samples": collector.written_samples,
            "expired_seconds": seconds(collector.expired),
        })),
        "problems": status.problems,
    })
}

fn samples_to_json(status: &StatusResponse) -> Value {
    let samples = status.samples.unwrap_or_default();
    json!({
        "total": samples.total,
        "finished_in_kernel": samples.finished_in_kernel,
        "finished_in_daemon": samples.finished_in_daemon,
        "without_user_stack": samples.without_user_stack,
        "truncated": samples.truncated,
        "lost": samples.lost,
        "outside_namespace": samples.outside_namespace,
        "skipped": samples.skipped,
        "lost_process_records": samples.lost_process_records,
    })
}
