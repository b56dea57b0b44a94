//! The status as Prometheus metrics.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use profd_proto::v1::{Export, OffCpuStatus, StatusResponse, Storage};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, Result, TextEncoder};

pub(super) fn render(status: &StatusResponse) -> Result<String> {
    let page = Page(Registry::new());
    sampling(&page, status)?;
    overhead(&page, status)?;
    status.off_cpu.iter().try_for_each(|status| off_cpu(&page, status))?;
    status.storage.iter().try_for_each(|storage| history(&page, storage))?;
    status.export.iter().try_for_each(|progress| export(&page, progress))?;
    TextEncoder::new().encode_to_string(&page.0.gather())
}

struct Page(Registry);

impl Page {
    /// A name that ends in `_total` is a counter's, and any other a gauge's.
    fn family<'a, const N: usize>(
        &self,
        (name, help): (&str, &str),
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) -> Result<()> {
        let options = Opts::new(name, help).namespace("profd");
        if name.ends_with("_total") {
            let family = CounterVec::new(options, &labels)?;
            rows.into_iter()
                .for_each(|(texts, value)| family.with_label_values(&texts).inc_by(value));
            self.0.register(Box::new(family))
        } else {
            let family = GaugeVec::new(options, &labels)?;
            rows.into_iter().for_each(|(texts, value)| family.with_label_values(&texts).set(value));
            self.0.register(Box::new(family))
        }
    }

    fn value(&self, name: &str, help: &str, value: impl Into<f64>) -> Result<()> {
        self.family((name, help), [], [([], value.into())])
    }

    fn count(&self, name: &str, help: &str, count: u64) -> Result<()> {
        self.value(name, help, count as f64)
    }

    fn counts<'a>(
        &self,
        name_and_help: (&str, &str),
        label: &str,
        rows: impl IntoIterator<Item = (&'a str, u64)>,
    ) -> Result<()> {
        let rows = rows.into_iter().map(|(text, count)| ([text], count as f64));
        self.family(name_and_help, [label], rows)
    }
}

fn seconds(duration: Option<prost_types::Duration>) -> f64 {
    duration.and_then(|it| Duration::try_from(it).ok()).unwrap_or_default().as_secs_f64()
}

fn since_epoch(time: Option<prost_types::Timestamp>) -> f64 {
    let since = |time| SystemTime::try_from(time).ok()?.duration_since(UNIX_EPOCH).ok();
    time.and_then(since).unwrap_or_default().as_secs_f64()
}

fn sampling(page: &Page, status: &StatusResponse) -> Result<()> {
    let (samples, binaries) =
        (status.samples.unwrap_or_default(), status.binaries.unwrap_or_default());
    let build = [([&*status.version, &*status.sampler], 1.0)];
    page.family(("build_info", "The version and the sampler."), ["version", "sampler"], build)?;
    page.value("start_time_seconds", "When the daemon started.", since_epoch(status.start_time))?;
    page.value("sampling", "1 while samples are taken and counted.", status.sampling)?;
    page.value("frequency_hertz", "The sampling rate in force.", status.frequency)?;
    page.value("cpus", "CPUs that are sampled.", status.cpus)?;
    page.value("processes", "Processes that are known.", status.processes)?;
    page.value("recordings", "Recordings under way.", status.recordings)?;
    page.count("problems", "Entries under Problems in the status.", status.problems.len() as u64)?;
    let finished = [
        ("kernel", samples.finished_in_kernel),
        ("daemon", samples.finished_in_daemon),
        ("none", samples.without_user_stack),
    ];
    page.counts(
        ("samples_total", "Samples, by where the user stack was finished."),
        "unwinder",
        finished,
    )?;
    let reasons = status.truncation_reasons.iter().map(|it| (&*it.name, it.count));
    page.counts(("truncations_total", "Truncated stacks, by reason."), "reason", reasons)?;
    page.count(
        "samples_truncated_total",
        "Stacks that do not reach their root.",
        samples.truncated,
    )?;
    page.count("samples_lost_total", "Samples of CPU time that were dropped.", samples.lost)?;
    page.count("samples_skipped_total", "Ticks skipped by the process filter.", samples.skipped)?;
    let records = samples.lost_process_records;
    page.count(
        "process_records_lost_total",
        "Dropped records of fork, exec, mmap and exit.",
        records,
    )?;
    let outcomes = [("indexed", binaries.indexed), ("failed", binaries.failed)];
    page.counts(("binaries_total", "Binaries that had samples."), "outcome", outcomes)?;
    page.count("binaries_pending", "Binaries that are being indexed.", binaries.pending)
}

fn off_cpu(page: &Page, status: &OffCpuStatus) -> Result<()> {
    page.value("off_cpu_attached", "1 while the scheduler is followed.", status.attached)?;
    let OffCpuStatus { recorded, passed_over, lost, .. } = *status;
    let outcomes = [("recorded", recorded), ("passed_over", passed_over), ("lost", lost)];
    page.counts(("off_cpu_switches_total", "Switches off a CPU."), "outcome", outcomes)
}

fn overhead(page: &Page, status: &StatusResponse) -> Result<()> {
    let overhead = status.overhead.unwrap_or_default();
    let cpu =
        [(["daemon"], seconds(overhead.daemon_cpu)), (["workers"], seconds(overhead.worker_cpu))];
    page.family(("cpu_seconds_total", "CPU time in user space and system calls."), ["part"], cpu)?;
    page.count("resident_memory_bytes", "The daemon's resident memory.", overhead.resident_bytes)?;
    page.count("ebpf_map_bytes", "The kernel's memory for eBPF maps.", overhead.ebpf_map_bytes)?;
    status.cpu_budget.iter().try_for_each(|budget| {
        let help = "The share of all CPUs' time that sampling takes.";
        page.value("cpu_budget_used_ratio", help, budget.used_percent / 100.0)
    })
}

fn history(page: &Page, storage: &Storage) -> Result<()> {
    page.count("history_bytes", "The history's size on disk.", storage.disk_bytes)?;
    page.count("history_limit_bytes", "The most that it may take.", storage.max_disk_bytes)?;
    page.count("history_windows", "Stored windows.", storage.windows)?;
    page.count("history_unsaved_windows", "Windows that wait in memory.", storage.unsaved_windows)?;
    page.count(
        "history_dropped_windows_total",
        "Windows given up unwritten.",
        storage.dropped_windows,
    )?;
    page.count("history_damaged_chunks", "Chunks that are skipped.", storage.damaged_chunks)
}

fn export(page: &Page, export: &Export) -> Result<()> {
    let outcomes = [("accepted", export.accepted_requests), ("dropped", export.dropped_requests)];
    page.counts(("otlp_requests_total", "OTLP requests that are done with."), "outcome", outcomes)?;
    let rejected = export.rejected_profiles;
    page.count("otlp_rejected_profiles_total", "Profiles that the receiver rejected.", rejected)?;
    page.value("otlp_expired_seconds_total", "History deleted unsent.", seconds(export.expired))?;
    let until = since_epoch(export.done_until);
    page.value("otlp_done_until_seconds", "The end of the last window that is done with.", until)
}
