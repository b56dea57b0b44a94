//! `profctl record`.

mod binaries;
mod child;

use std::{
    ffi::OsString,
    fs,
    os::unix::{fs::MetadataExt, process::ExitStatusExt},
    path::Path,
    process::{ExitCode, ExitStatus},
    time::Duration,
};

use anyhow::{Result, bail};
use profd::COMMAND_FREQUENCY;
use profd_profile::{Criteria, Matcher, ProfileType, SampleType, SampleTypes, Unit, printable};
use profd_query::{Answer, LabelKey, Labels, ProcessTree, RecordPlan};
use rustix::process::{Pid, Signal};
use tokio::process::Child;

use self::child::HeldChild;
use crate::{
    cache_dir::CacheDir,
    console::{self, UsageError},
    daemon::{self, Absent, Connection, Daemon, Recording},
    interrupts::Interrupts,
    output::{DEFAULT_OUTPUT, OutputOptions, Outputs},
    progress::Progress,
    results,
    selection::Selection,
    status,
    summary::Layout,
    time::{self, Range},
    user::User,
    view::ViewOptions,
};

/// Ctrl-C reaches COMMAND too. It gets this long to act on it before it is told again.
const GRACE: Duration = Duration::from_secs(1);

/// Profile the whole machine, or one command, from now on
///
/// Ctrl-C ends the recording early and keeps the profile. Without -o it saves profile.pb.gz, keeps
/// the one before as profile.pb.gz.old, and prints the hottest functions. If no daemon is running,
/// profctl samples by itself, which needs root.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo profctl record -d 30s -o machine.svg
  sudo profctl record -p 1234 -F 997 -o app.pb.gz
  sudo profctl record --tree 1234 -d 10s
  sudo profctl record -- make -j8
  sudo profctl record --off-cpu -d 10s --comm nginx
  sudo profctl record --type heap -d 5m -p 1234
  sudo profctl record --app-label endpoint --group-by endpoint -d 10s --comm shop
  sudo profctl record --type wall -o build.svg -- make")]
pub(crate) struct Record {
    /// Stop after this long, such as 500ms, 30s or 1h30m; a COMMAND that still runs gets SIGTERM
    #[arg(short, long, value_name = "D", value_parser = time::parse_duration)]
    duration: Option<Duration>,
    /// Samples a second on each busy CPU [default: 997 with a COMMAND, else the daemon's rate]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    frequency: Option<u32>,
    /// Who runs COMMAND and owns the output [default: whoever called sudo]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Admit this one of the application's own labels: Go's pprof labels, or OpenTelemetry's thread attributes
    #[arg(long = "app-label", value_name = "KEY", value_delimiter = ',')]
    app_labels: Vec<String>,
    #[command(flatten)]
    cache_dir: CacheDir,
    /// Run this, profile it and its descendants until it exits, and exit with its status
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    view: ViewOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Record {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        if !self.command.is_empty() && self.connection.may_be_remote() {
            bail!(UsageError(
                "a COMMAND runs here, where a remote target cannot see it; use the daemon's unix: socket".to_owned()
            ));
        }
        let user = self.user.as_deref().map_or_else(|| Ok(User::behind_sudo()), User::named)?;
        let owner = user.clone().or_else(|| self.user.is_some().then(User::current));
        let outputs = self.output.prepare(&self.view, Some(Path::new(DEFAULT_OUTPUT)), owner)?;
        let criteria = self.selection.criteria()?;
        let plan = RecordPlan {
            labels: outputs.labels(criteria.profile_type),
            criteria,
            with_times: outputs.keep_times(),
            frequency: self.frequency,
            duration: self.duration,
            app_labels: self.app_labels.clone(),
            ..RecordPlan::default()
        };
        if plan.criteria.profile_type.parts().intersects(SampleTypes::PROBED) {
            console::note(
                "note: while it is recorded, any call to its allocator takes up to about 15 microseconds longer; Go's own heap is only read",
            );
        }
        if self.command.is_empty() {
            self.record_machine(&plan, &outputs).await.map(|()| ExitCode::SUCCESS)
        } else {
            self.record_command(plan, &outputs, user.as_ref()).await
        }
    }

    async fn record_machine(&self, plan: &RecordPlan, outputs: &Outputs<'_>) -> Result<()> {
        let daemon = self.connection.connect_or_embed(&self.cache_dir, plan.frequency).await?;
        warn_of_limit(&daemon).await;
        let answer = until_interrupted(daemon.record(plan).await?, plan).await?;
        self.suggest_tree(&daemon, &answer).await;
        let absent = Absent::from(&answer.summary);
        match self.deliver(&daemon, answer, plan, outputs).await {
            Err(error) if !console::is_closed_pipe(&error) => Err(error),
            delivered => absent.check().and(delivered),
        }
    }

    async fn record_command(
        &self,
        mut plan: RecordPlan,
        outputs: &Outputs<'_>,
        user: Option<&User>,
    ) -> Result<ExitCode> {
        let is_probed = plan.criteria.profile_type.parts().intersects(SampleTypes::PROBED);
        let binaries = if is_probed { binaries::map(&self.command[0], user) } else { Vec::new() };
        let held = HeldChild::fork(&self.command, user, self.output.takes_stdout()).await?;
        drop(binaries);
        let pid_namespace =
            fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino());
        plan.tree = Some(ProcessTree { pid: held.pid, pid_namespace });
        if plan.criteria.profile_type.parts().contains(SampleType::Cpu) {
            plan.frequency.get_or_insert(COMMAND_FREQUENCY);
        }
        // The daemon also ends a recording when it shuts down, which is no reason to end COMMAND.
        let duration = plan.duration.take();
        let daemon = self.connection.connect_or_embed(&self.cache_dir, plan.frequency).await?;
        warn_of_limit(&daemon).await;
        let criteria = plan.criteria.narrowed(&[HeldChild::once_released()?]);
        let mut recording = daemon.record(&RecordPlan { criteria, ..plan.clone() }).await?;
        recording.warn_if_throttled(&plan);
        let mut interrupts = Interrupts::catch()?;
        let mut child = held.release().await?;

        let (ending, answer) = tokio::select! {
            _ = child.wait() => (Ending::Exit, None),
            signal = interrupts.next() => (Ending::Interrupt(signal), None),
            () = tokio::time::sleep(duration.unwrap_or(Duration::MAX)) => (Ending::Duration, None),
            answer = recording.next() => (Ending::Daemon, Some(answer)),
        };
        let answer = match answer {
            Some(answer) => answer,
            None => stop(&mut recording, &mut interrupts).await,
        };
        let delivered = async { self.deliver(&daemon, answer?, &plan, outputs).await }.await;
        let status = wind_up(&mut child, ending, &mut interrupts).await?;
        match delivered {
            Err(error) if !console::is_closed_pipe(&error) => Err(error),
            _ if ending == Ending::Duration && status.signal() == Some(Signal::TERM.as_raw()) => {
                Ok(ExitCode::SUCCESS)
            }
            _ => Ok(exit_code(status)),
        }
    }

    /// For a process whose children do the work, as a server's master has them do.
    async fn suggest_tree(&self, daemon: &Daemon, answer: &Answer) -> Option<()> {
        let &[pid] = &self.selection.pid[..] else { return None };
        let (start, _) = daemon::ends(answer.summary.coverage.range.as_ref()?);
        let tree = Criteria::default().narrowed(&[Matcher::tree(&[pid]).ok()?]);
        let by_pid =
            daemon.labels(Range { start, end: None }, &tree, LabelKey::ValueOf("pid".to_owned()));
        let (Labels { entries, total, .. }, _) = by_pid.await.ok()?;
        let own = entries.iter().find(|(it, _)| *it == pid.to_string()).map_or(0, |it| it.1);
        (own < total / 2).then(|| {
            let share = console::percent(total - own, total);
            console::note(format_args!(
                "note: the descendants of {pid} used {share:.0}% of their tree's CPU time; --tree {pid} records them too"
            ));
        })
    }

    async fn deliver(
        &self,
        daemon: &Daemon,
        answer: Answer,
        plan: &RecordPlan,
        outputs: &Outputs<'_>,
    ) -> Result<()> {
        let Answer { content: mut profile, summary } = answer;
        if let Some(cause) = summary.missing_frames.first()
            && profile.total_count() == 0
        {
            bail!(
                "the allocations of {} could not be recorded: {}",
                printable(&cause.programs.join(", ")),
                cause.reason
            );
        }
        daemon.explain_flaws(&summary).await;
        daemon::warn(&summary, &profile.overview(), &plan.criteria, &<_>::default());
        let has_instants = plan.criteria.profile_type.unit() != Unit::KibibyteSeconds;
        if plan.with_times && has_instants && !profile.has_times() && profile.total_count() > 0 {
            console::warn(
                "the profile lacks its samples' times, which takes a daemon of this release and at most 2 million samples",
            );
        }
        summary.annotate(&mut profile, &plan.criteria.selector);
        outputs.save_or_rescue(&profile, &daemon.origin(&plan.criteria, &summary).await)?;
        if self.output.wants_table(&self.view) {
            let layout = Layout::summary(&self.view, &self.output.group_by, self.output.json)
                .suited_to(plan.criteria.profile_type);
            results::print(profile, &self.view, &layout, daemon::to_json(&summary))?;
        }
        Ok(())
    }
}

/// Said beforehand, since a long recording of what the daemon skips would be wasted.
async fn warn_of_limit(daemon: &Daemon) {
    let limits = daemon.status().await.map(|it| status::limits(&it)).unwrap_or_default();
    if !limits.is_empty() {
        console::warn(format_args!(
            "the daemon samples only what its settings choose ({}); to record anything else, change them",
            limits.join("; ")
        ));
    }
}

/// The profile at the planned end, or at Ctrl-C.
pub(crate) async fn until_interrupted(
    mut recording: Recording,
    plan: &RecordPlan,
) -> Result<Answer> {
    let mut interrupts = Interrupts::catch()?;
    let end = plan
        .duration
        .map_or("until Ctrl-C".to_owned(), |it| format!("for {}", time::show_duration(it)));
    recording.warn_if_throttled(plan);
    let frequency = recording.frequency();
    console::note(match plan.criteria.profile_type {
        ProfileType::CPU => format!("Recording at {frequency} Hz {end}..."),
        ProfileType::Only(other) => format!("Recording {} {end}...", other.definition().title),
        ProfileType::Wall | ProfileType::Several(_) => {
            format!("Recording off-CPU time, and CPU time at {frequency} Hz, {end}...")
        }
    });
    let _progress = Progress::on_terminal("Recording".to_owned(), plan.duration);
    tokio::select! {
        answer = recording.next() => answer,
        _ = interrupts.next() => stop(&mut recording, &mut interrupts).await,
    }
}

async fn stop(recording: &mut Recording, interrupts: &mut Interrupts) -> Result<Answer> {
    let impatience = async {
        // One Ctrl-C can arrive twice, through sudo, or just after it has ended COMMAND.
        let _ = tokio::time::timeout(GRACE, async {
            loop {
                interrupts.next().await;
            }
        })
        .await;
        console::note("Waiting for the profile; Ctrl-C gives it up...");
        interrupts.next().await
    };
    tokio::select! {
        answer = recording.stop() => answer,
        _ = impatience => bail!("interrupted before the profile arrived"),
    }
}

/// What ended the recording of a command.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Exit,
    Interrupt(Signal),
    Duration,
    Daemon,
}

async fn wind_up(
    child: &mut Child,
    ending: Ending,
    interrupts: &mut Interrupts,
) -> Result<ExitStatus> {
    match ending {
        Ending::Exit => return Ok(child.wait().await?),
        Ending::Interrupt(Signal::INT) => match tokio::time::timeout(GRACE, child.wait()).await {
            Ok(status) => return Ok(status?),
            Err(_) => send(child, Signal::INT),
        },
        Ending::Interrupt(signal) => send(child, signal),
        Ending::Duration => send(child, Signal::TERM),
        Ending::Daemon => {
            console::warn("the daemon ended the recording while the command was still running");
        }
    }
    if let Ok(status) = tokio::time::timeout(GRACE, child.wait()).await {
        return Ok(status?);
    }
    console::note("Waiting for the command to exit...");
    loop {
        tokio::select! {
            status = child.wait() => return Ok(status?),
            signal = interrupts.next() => send(child, if ending == Ending::Daemon { signal } else { Signal::KILL }),
        }
    }
}

fn send(child: &Child, signal: Signal) {
    // A child that has been waited for has no id, so this cannot signal another process.
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// As a shell reports it.
fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or_else(|| Some(128 + status.signal()?));
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}
