//! `profctl status`.

mod hosts;
mod json;
mod text;

use anyhow::{Result, ensure};
use profd_proto::v1::{CpuBudget, RuntimeStatus, SamplingLimit, StatusResponse, Storage};
use profd_rpc::wire::decode::duration;

use self::{json::to_json, text::to_text};
use crate::{
    console,
    daemon::{Connection, Reach},
    time,
};

/// Show the daemon's health, its overhead and the quality of its profiles
///
/// Exits with 0 only once the daemon is sampling. Many hosts get a row each.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl status
  profctl status --targets-file hosts.txt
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
        if let Reach::Many(hosts) = &daemon.reach {
            return hosts::show(hosts, self.json).await;
        }
        let status = daemon.status().await?;
        let printed = if self.json {
            console::print_json(&to_json(&status))
        } else {
            console::print(to_text(&status))
        };
        ensure!(
            status.sampling,
            "{} is not {}; if it has not just started, check its log",
            daemon.name,
            activity(&status)
        );
        printed
    }
}

/// What `status.sampling` says that it does.
pub(crate) fn activity(status: &StatusResponse) -> &'static str {
    if status.collector.is_some() { "collecting" } else { "sampling" }
}

/// The settings that limit the daemon's sampling, if any do.
pub(crate) fn limits(status: &StatusResponse) -> Vec<String> {
    let SamplingLimit { units, cgroups, executables, excluded_cpus } =
        status.limit.clone().unwrap_or_default();
    let cpus = (!excluded_cpus.is_empty()).then(|| format!("CPUs other than {excluded_cpus}"));
    [("only_units", units), ("only_cgroups", cgroups), ("only_executables", executables)]
        .into_iter()
        .filter(|(_, choices)| !choices.is_empty())
        .map(|(key, choices)| format!("{key}: {}", choices.join(", ")))
        .chain(cpus)
        .collect()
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
    let export = status.export.clone().unwrap_or_default();
    let expired = |time, before: &str| {
        let time = time::show_duration(duration(time).filter(|time| !time.is_zero())?);
        Some(format!("{time} of history was gone before it was {before}"))
    };
    let delivery = [
        (!export.error.is_empty()).then(|| format!("the OTLP export is held up: {}", export.error)),
        expired(export.expired, "exported"),
        status.collector.and_then(|collector| expired(collector.expired, "collected")),
    ];
    let own = storage.into_iter().chain([lowered]).chain(delivery).flatten();
    own.chain(status.problems.iter().cloned()).collect()
}

/// Such as `Node.js /usr/bin/node (pid 7, 9)`.
pub(crate) fn runtime_title(RuntimeStatus { name, path, pids, .. }: &RuntimeStatus) -> String {
    let pids: Vec<_> = pids.iter().map(u32::to_string).collect();
    if pids.is_empty() {
        format!("{name} {path}")
    } else {
        format!("{name} {path} (pid {})", pids.join(", "))
    }
}
