//! `profctl status`.

use std::{fmt::Write, time::Duration};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use profd_profile::printable;
use profd_proto::v1::{CpuBudget, NamedCount, StatusResponse, Storage};
use serde_json::{Value, json};

use crate::{
    console::{self, percent},
    daemon::{Connection, timestamp},
    time,
};

/// Show the daemon's health, its overhead and the quality of its profiles
///
/// Exits with 0 only once the daemon is sampling.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl status
  profctl status --json | jq .samples.lost
  until profctl status >/dev/null 2>&1; do sleep 1; done")]
pub(crate) struct Status {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Status {
    pub(crate) async fn run(self) -> Result<()> {
        let daemon = self.connection.connect().await?;
        let status = daemon.status().await?;
        let printed = if self.json {
            console::print_json(&to_json(&status))
        } else {
            console::print(to_text(&status))
        };
        ensure!(
            status.sampling,
            "{} is not sampling; if it has not just started, check its log",
            daemon.name
        );
        printed
    }
}

fn duration(duration: Option<prost_types::Duration>) -> Option<Duration> {
    duration?.try_into().ok()
}

fn to_json(status: &StatusResponse) -> Value {
    let time = |time| timestamp(time).map(|time| time.to_string());
    let seconds = |it| duration(it).unwrap_or_default().as_secs_f64();
    let counts = |counts: &[NamedCount]| -> Value {
        counts
            .iter()
            .map(|NamedCount { name, count }| json!({ "name": name, "count": count }))
            .collect()
    };
    let samples = status.samples.unwrap_or_default();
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
        "cpus": status.cpus,
        "processes": status.processes,
        "recordings": status.recordings,
        "history": status.history.map(|range| json!({ "start": time(range.start), "end": time(range.end) })),
        "samples": {
            "total": samples.total,
            "finished_in_kernel": samples.finished_in_kernel,
            "finished_in_daemon": samples.finished_in_daemon,
            "without_user_stack": samples.without_user_stack,
            "truncated": samples.truncated,
            "lost": samples.lost,
            "outside_namespace": samples.outside_namespace,
            "lost_process_records": samples.lost_process_records,
        },
        "truncation_reasons": counts(&status.truncation_reasons),
        "truncating_binaries": counts(&status.truncating_binaries),
        "binaries": {
            "indexed": binaries.indexed,
            "reused": binaries.reused,
            "pending": binaries.pending,
            "failed": binaries.failed,
        },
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
        "problems": status.problems,
    })
}

fn to_text(status: &StatusResponse) -> String {
    let uptime = timestamp(status.start_time)
        .and_then(|start| Timestamp::now().duration_since(start).try_into().ok());
    let mut text = String::new();
    for (heading, lines) in
        [health(status, uptime), quality(status), overhead(status, uptime)].concat()
    {
        for (number, line) in lines.iter().enumerate() {
            let _ =
                writeln!(text, "{:14}{}", if number == 0 { heading } else { "" }, printable(line));
        }
    }
    text
}

/// A heading and its lines. Without lines it is not shown.
type Section = (&'static str, Vec<String>);

fn health(status: &StatusResponse, uptime: Option<Duration>) -> Vec<Section> {
    let StatusResponse { version, host, sampler, frequency, cpus, processes, recordings, .. } =
        status;
    let uptime =
        uptime.map(|uptime| format!(", up {}", time::show_duration(uptime))).unwrap_or_default();
    let sampling = if status.sampling {
        format!("{sampler} at {frequency} Hz on {cpus} CPUs")
    } else {
        "no".to_owned()
    };
    let history = status
        .history
        .and_then(|range| Some(time::show_range(timestamp(range.start)?, timestamp(range.end)?)));
    let storage = status.storage.as_ref().map_or_else(
        || "in memory only".to_owned(),
        |storage| {
            let [used, most] = [storage.disk_bytes, storage.max_disk_bytes].map(mebibytes);
            let age = time::show_duration(duration(storage.max_age).unwrap_or_default());
            format!("{} windows in {used} on disk; at most {most} and {age}", storage.windows)
        },
    );
    vec![
        ("Daemon", vec![format!("profd {version} on {host}{uptime}")]),
        ("Sampling", vec![format!("{sampling}; {processes} processes, {recordings} recordings")]),
        ("History", vec![history.unwrap_or_else(|| "none yet".to_owned()), storage]),
        ("Problems", problems(status)),
    ]
}

/// Whatever the daemon says is amiss.
pub(crate) fn problems(status: &StatusResponse) -> Vec<String> {
    let Storage { write_error, unsaved_windows, dropped_windows, damaged_chunks, .. } =
        status.storage.clone().unwrap_or_default();
    let storage = [
        (!write_error.is_empty()).then(|| {
            format!(
                "history cannot be written: {write_error}; {unsaved_windows} windows wait in memory"
            )
        }),
        (dropped_windows > 0).then(|| format!("{dropped_windows} windows were given up unwritten")),
        (damaged_chunks > 0)
            .then(|| format!("{damaged_chunks} damaged chunks of history are skipped")),
    ];
    let budget = status.cpu_budget.filter(|budget| status.frequency < budget.full_frequency);
    let lowered = budget.map(|CpuBudget { limit_percent, full_frequency, .. }| {
        format!(
            "the rate is lowered from {full_frequency} to {} Hz, for the CPU budget of {limit_percent}%",
            status.frequency
        )
    });
    storage.into_iter().flatten().chain(lowered).chain(status.problems.iter().cloned()).collect()
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

fn quality(status: &StatusResponse) -> Vec<Section> {
    let samples = status.samples.unwrap_or_default();
    let binaries = status.binaries.unwrap_or_default();
    let share =
        |count: u64, what: &str| format!("{:.2}% {what} ({count})", percent(count, samples.total));
    let shares =
        |counts: &[NamedCount]| counts.iter().map(|it| share(it.count, &it.name)).collect();
    let mut counts = vec![format!("{} counted, {} lost", samples.total, samples.lost)];
    if samples.outside_namespace > 0 {
        counts.push(format!(
            "{} more in processes outside the daemon's PID namespace",
            samples.outside_namespace
        ));
    }
    if samples.lost_process_records > 0 {
        counts.push(format!(
            "{} records of fork, exec, mmap and exit lost",
            samples.lost_process_records
        ));
    }
    let stacks = vec![
        share(samples.total.saturating_sub(samples.truncated), "whole")
            + ", "
            + &share(samples.truncated, "truncated"),
        share(samples.finished_in_kernel, "finished in the kernel"),
        share(samples.finished_in_daemon, "finished in the daemon"),
        share(samples.without_user_stack, "without a user part"),
    ];
    let indexes = format!(
        "{} indexed ({} from the cache), {} pending, {} failed",
        binaries.indexed, binaries.reused, binaries.pending, binaries.failed
    );
    vec![
        ("Samples", counts),
        ("Stacks", if samples.total > 0 { stacks } else { Vec::new() }),
        ("Truncated by", shares(&status.truncation_reasons)),
        ("Truncated in", shares(&status.truncating_binaries)),
        ("Binaries", vec![indexes]),
    ]
}

fn overhead(status: &StatusResponse, uptime: Option<Duration>) -> Vec<Section> {
    let overhead = status.overhead.unwrap_or_default();
    let cpu = |time, whose: &str| {
        let time = duration(time).unwrap_or_default();
        let share = uptime
            .map(|uptime| format!(" ({:.2}% of one CPU)", 100.0 * time.div_duration_f64(uptime)));
        format!("{} in {whose}{}", time::show_duration(time), share.unwrap_or_default())
    };
    let mut times =
        vec![cpu(overhead.daemon_cpu, "the daemon"), cpu(overhead.worker_cpu, "its workers")];
    if let Some(time) = duration(overhead.ebpf_time).filter(|_| overhead.ebpf_runs > 0) {
        let each = time.as_secs_f64() * 1e6 / overhead.ebpf_runs as f64;
        times.push(format!("{} in eBPF ({each:.1} µs a run)", time::show_duration(time)));
    }
    let budget = |CpuBudget { limit_percent, used_percent, .. }| {
        format!("sampling takes {used_percent:.2}% of the machine, and may take {limit_percent}%")
    };
    let [resident, peak, maps] =
        [overhead.resident_bytes, overhead.peak_resident_bytes, overhead.ebpf_map_bytes]
            .map(mebibytes);
    vec![
        ("CPU time", times),
        ("CPU budget", status.cpu_budget.into_iter().map(budget).collect()),
        ("Memory", vec![format!("{resident} resident (peak {peak}), {maps} in eBPF maps")]),
    ]
}
