//! `profctl doctor`.

mod mac;
mod machine;

use std::{
    fmt::{Display, Write},
    path::Path,
    time::Duration,
};

use anyhow::{Result, ensure};
use profd_profile::printable;
use profd_proto::v1::{
    Collector, StatusRequest, StatusResponse, profiler_service_client::ProfilerServiceClient,
};
use rustix::fs::Access;
use serde_json::json;

use crate::{
    cache_dir::CacheDir,
    console::{self, percent, some_of},
    daemon::Connection,
    status,
};

const TRIAL_FREQUENCY: u32 = 1;
/// The runtimes that are running are examined in the background.
const TRIAL_LENGTH: Duration = Duration::from_secs(1);

/// Check whether this machine can be profiled, and say how to fix what stands in the way
///
/// Exits with 0 if a daemon is sampling or, with no --target, if profctl could sample by itself.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo profctl doctor
  profctl doctor --json | jq '.checks[] | select(.result != \"ok\")'")]
pub(crate) struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cache_dir: CacheDir,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Passed,
    /// Profiles will be poorer for it.
    Warned,
    Failed,
}

impl Outcome {
    fn word(self) -> &'static str {
        match self {
            Self::Passed => "ok",
            Self::Warned => "warn",
            Self::Failed => "fail",
        }
    }
}

struct Check {
    name: &'static str,
    outcome: Outcome,
    finding: String,
    fix: Option<String>,
}

impl Check {
    fn passed(name: &'static str, finding: impl Into<String>) -> Self {
        Self { name, outcome: Outcome::Passed, finding: finding.into(), fix: None }
    }

    fn warned(name: &'static str, finding: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { name, outcome: Outcome::Warned, finding: finding.into(), fix: Some(fix.into()) }
    }

    fn failed(name: &'static str, finding: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { outcome: Outcome::Failed, ..Self::warned(name, finding, fix) }
    }

    /// Our errors read "cause; what to do".
    fn of_error(name: &'static str, outcome: Outcome, error: &dyn Display) -> Self {
        let message = format!("{error:#}");
        let (finding, fix) =
            message.rsplit_once("; ").map_or((&*message, None), |(a, b)| (a, Some(b)));
        Self { name, outcome, finding: finding.to_owned(), fix: fix.map(str::to_owned) }
    }
}

impl Doctor {
    pub(crate) async fn run(self) -> Result<()> {
        let mut checks = if cfg!(target_os = "macos") {
            mac::examine(rustix::process::geteuid().is_root())
        } else {
            machine::examine(Path::new("/"))
        };
        checks.push(self.cache());
        let status = async { self.connection.connect().await?.status().await }.await;
        let is_sampling = status.as_ref().is_ok_and(|status| status.sampling);
        if is_sampling {
            // What this process lacks only matters once it has to sample by itself.
            for check in checks.iter_mut().filter(|check| check.outcome == Outcome::Failed) {
                check.outcome = Outcome::Warned;
            }
        }
        let if_absent =
            if self.connection.names_a_target() { Outcome::Failed } else { Outcome::Warned };
        match &status {
            Ok(status) => checks.extend(daemon(status)),
            Err(error) => checks.push(Check::of_error("daemon", if_absent, error)),
        }
        if status.is_err() && checks.iter().all(|check| check.outcome != Outcome::Failed) {
            checks.extend(self.trial().await);
        }
        let failed = checks.iter().filter(|check| check.outcome == Outcome::Failed);
        let failed: Vec<_> = failed.map(|check| check.name).collect();
        let printed = if self.json {
            let rows = checks.iter().map(|Check { name, outcome, finding, fix }| {
                json!({ "name": name, "result": outcome.word(), "finding": finding, "fix": fix })
            });
            let rows: Vec<_> = rows.collect();
            console::print_json(&json!({ "can_profile": failed.is_empty(), "checks": rows }))
        } else {
            let verdict = if failed.is_empty() { "\nThis machine can be profiled.\n" } else { "" };
            console::print(to_text(&checks) + verdict)
        };
        ensure!(
            failed.is_empty(),
            "this machine cannot be profiled yet; see {}",
            failed.join(", ")
        );
        printed
    }

    /// Only trying shows what seccomp, a security module or the verifier has to say.
    async fn trial(&self) -> Vec<Check> {
        let started = async {
            let channel = profd::embed(self.cache_dir.path()?, TRIAL_FREQUENCY).await?;
            tokio::time::sleep(TRIAL_LENGTH).await;
            let status = ProfilerServiceClient::new(channel).status(StatusRequest {}).await?;
            anyhow::Ok(status.into_inner())
        };
        match started.await {
            Ok(status) => {
                let finding = "the kernel accepted it, so `profctl top` needs no daemon";
                [Check::passed("sampler", finding)].into_iter().chain(runtimes(&status)).collect()
            }
            Err(error) => vec![Check::of_error("sampler", Outcome::Failed, &error)],
        }
    }

    fn cache(&self) -> Check {
        let path = match self.cache_dir.path() {
            Ok(path) => path,
            Err(error) => return Check::of_error("cache", Outcome::Failed, &error),
        };
        let nearest = path.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
        if nearest.is_dir() && rustix::fs::access(nearest, Access::WRITE_OK).is_ok() {
            Check::passed("cache", format!("{} can be written", path.display()))
        } else {
            let finding = format!("{} cannot be written", path.display());
            Check::failed("cache", finding, "name another directory with --cache-dir")
        }
    }
}

fn daemon(status: &StatusResponse) -> Vec<Check> {
    let StatusResponse { version, host, frequency, .. } = status;
    let mut checks = vec![match status.collector {
        _ if !status.sampling => {
            let finding = format!("it answers, but is not {}", status::activity(status));
            Check::failed("daemon", finding, "read its log")
        }
        Some(Collector { following, targets, .. }) => {
            let follows = format!("follows {following} of {targets} targets");
            Check::passed("daemon", format!("profd-fleet {version} on {host} {follows}"))
        }
        None => {
            Check::passed("daemon", format!("profd {version} samples {host} at {frequency} Hz"))
        }
    }];
    let samples = status.samples.unwrap_or_default();
    let lost = percent(samples.lost, samples.total.saturating_add(samples.lost));
    if lost > 1.0 {
        let finding = format!("{lost:.1}% were lost to a full ring buffer");
        checks.push(Check::warned("samples", finding, "use a lower --frequency"));
    }
    let truncated = percent(samples.truncated, samples.total);
    if truncated > 1.0 {
        let binaries = some_of(status.truncating_binaries.iter().map(|binary| &binary.name));
        let finding = format!("{truncated:.1}% are truncated, most in {binaries}");
        checks.push(Check::warned(
            "stacks",
            finding,
            "`profctl inspect FILE` says what a file lacks",
        ));
    }
    let problem = |finding| Check { name: "daemon", outcome: Outcome::Warned, finding, fix: None };
    checks.extend(status::problems(status).into_iter().map(problem));
    checks.extend(runtimes(status));
    checks
}

fn runtimes(status: &StatusResponse) -> impl Iterator<Item = Check> {
    status.runtimes.iter().filter(|runtime| !runtime.problem.is_empty()).map(|runtime| {
        let message = format!("{}: {}", status::runtime_title(runtime), runtime.problem);
        Check::of_error("runtime", Outcome::Warned, &message)
    })
}

fn to_text(checks: &[Check]) -> String {
    let mut text = String::new();
    for Check { name, outcome, finding, fix } in checks {
        let _ = writeln!(text, "{:6}{name:14}{}", outcome.word(), printable(finding));
        if let Some(fix) = fix {
            let _ = writeln!(text, "{:20}fix: {}", "", printable(fix));
        }
    }
    text
}
