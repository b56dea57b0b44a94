//! One daemon's status as text.

use std::{fmt::Write, time::Duration};

use jiff::Timestamp;
use profd_profile::printable;
use profd_proto::v1::{
    Collector, CpuBudget, Export, NamedCount, OffCpuStatus, RuntimeStatus, StatusResponse,
};

use super::{limits, problems, runtime_title};
use profd_rpc::wire::decode::{duration, interval};

use crate::{
    console::percent,
    daemon::{ends, timestamp},
    time,
};

pub(super) fn to_text(status: &StatusResponse) -> String {
    let uptime = timestamp(status.start_time)
        .and_then(|start| Timestamp::now().duration_since(start).try_into().ok());
    let sections = match status.collector {
        Some(collector) => collecting(status, collector, uptime),
        None => [health(status, uptime), quality(status), overhead(status, uptime)].concat(),
    };
    let mut text = String::new();
    for (heading, lines) in sections {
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
    let StatusResponse { sampler, frequency, cpus, processes, recordings, .. } = status;
    let sampling = if status.sampling {
        format!("{sampler} at {frequency} Hz on {cpus} CPUs")
    } else {
        "no".to_owned()
    };
    let storage = status.storage.as_ref().map_or_else(
        || "in memory only".to_owned(),
        |storage| {
            let [used, most] = [storage.disk_bytes, storage.max_disk_bytes].map(mebibytes);
            let age = time::show_duration(duration(storage.max_age).unwrap_or_default());
            let windows = if storage.windows == 1 { "window" } else { "windows" };
            format!("{} {windows} in {used} on disk; at most {most} and {age}", storage.windows)
        },
    );
    vec![
        ("Daemon", vec![identity("profd", status, uptime)]),
        ("Sampling", vec![format!("{sampling}; {processes} processes, {recordings} recordings")]),
        ("Off-CPU", status.off_cpu.into_iter().flat_map(off_cpu).collect()),
        ("Memory growth", Vec::from_iter(status.memory.then(|| "always on".to_owned()))),
        ("Limited to", limits(status)),
        ("History", vec![history(status), storage]),
        ("OTLP export", status.export.iter().flat_map(export).collect()),
        ("Problems", problems(status)),
    ]
}

fn off_cpu(status: OffCpuStatus) -> Vec<String> {
    let OffCpuStatus { switch_rate, waiting_threads, recorded, passed_over, lost, .. } = status;
    let why = if status.always_on { "always on" } else { "on for a recording" };
    let mut lines = vec![if status.attached {
        format!(
            "{why}; {waiting_threads} threads wait; sampled past {switch_rate} switches a second"
        )
    } else {
        "off".to_owned()
    }];
    if recorded + lost > 0 {
        lines.push(format!(
            "{recorded} switches recorded, about {passed_over} passed over, {lost} lost"
        ));
    }
    lines
}

fn collecting(
    status: &StatusResponse,
    collector: Collector,
    uptime: Option<Duration>,
) -> Vec<Section> {
    let Collector { targets, following, written_windows, written_samples, .. } = collector;
    let written = format!("{written_windows} windows with {written_samples} samples written");
    // It has no id for a database that it cannot read.
    let history = if status.source_id.is_empty() { "unknown".to_owned() } else { history(status) };
    vec![
        ("Collector", vec![identity("profd-fleet", status, uptime)]),
        ("Following", vec![format!("{following} of {targets} targets; {written}")]),
        ("History", vec![history]),
        ("Problems", problems(status)),
    ]
}

fn identity(program: &str, status: &StatusResponse, uptime: Option<Duration>) -> String {
    let uptime = uptime.map(|uptime| format!(", up {}", time::show_duration(uptime)));
    format!("{program} {} on {}{}", status.version, status.host, uptime.unwrap_or_default())
}

fn history(status: &StatusResponse) -> String {
    let ends = status.history.as_ref().and_then(interval).as_ref().map(ends);
    ends.map_or_else(|| "none yet".to_owned(), |(start, end)| time::show_range(start, end))
}

fn export(export: &Export) -> [String; 2] {
    let Export { endpoint, accepted_requests, dropped_requests, rejected_profiles, .. } = export;
    let until = timestamp(export.done_until).map(|time| format!(", done until {time:.0}"));
    [
        format!("to {endpoint}{}", until.unwrap_or_default()),
        format!(
            "{accepted_requests} requests accepted, {dropped_requests} dropped; {rejected_profiles} profiles rejected"
        ),
    ]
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
    if samples.skipped > 0 || status.limit.is_some() {
        counts.push(format!("{} ticks skipped in processes outside the limit", samples.skipped));
    }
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
        ("Runtimes", status.runtimes.iter().flat_map(runtime).collect()),
    ]
}

fn runtime(runtime: &RuntimeStatus) -> Vec<String> {
    let RuntimeStatus { samples, incomplete_samples, unnamed_samples, problem, .. } = runtime;
    let title = runtime_title(runtime);
    let counts = format!("{title}: {samples} samples complete, {incomplete_samples} not");
    let unnamed = (*unnamed_samples > 0).then(|| {
        format!("  {unnamed_samples} of the latter are whole, but have [jit] frames without names")
    });
    [counts]
        .into_iter()
        .chain(unnamed)
        .chain((!problem.is_empty()).then(|| format!("  {problem}")))
        .collect()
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
    let holder = if status.sampler == "kperf" { "the trace buffer" } else { "eBPF maps" };
    vec![
        ("CPU time", times),
        ("CPU budget", status.cpu_budget.into_iter().map(budget).collect()),
        ("Memory", vec![format!("{resident} resident (peak {peak}), {maps} in {holder}")]),
    ]
}
