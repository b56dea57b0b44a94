//! `profctl query`.

use anyhow::Result;
use jiff::ZonedDateTime;
use profd_profile::{Criteria, Overview, StackFilter};
use profd_query::{Answer, Summary};

use crate::{
    console,
    daemon::{self, Absent, Connection, Daemon, MinCoverage},
    output::OutputOptions,
    progress::Progress,
    results,
    selection::Selection,
    summary::Layout,
    time::{Moment, Range},
    user::User,
    view::ViewOptions,
};

/// Get a profile from the daemon's history
///
/// Without -o it prints the hottest functions. History has off-CPU and wall time only from while
/// `off_cpu = true` was set in profd.toml.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl query
  profctl query --since 1h --focus checkout --children
  profctl query --since 03:10 --until 03:15 -o night.svg
  profctl query --since 1h --where 'exe=~.*java' --group-by unit -o java.pb.gz
  profctl query --since 10m --off-cpu --comm nginx
  profctl query --since 10m --targets-file hosts.txt --group-by host")]
pub(crate) struct Query {
    /// The start: 10m (ago), now-1h, 03:12, "yesterday 03:12", "2026-12-25 14:30", RFC 3339 or
    /// Unix seconds
    #[arg(long, value_name = "T", allow_hyphen_values = true, default_value = "10m")]
    since: Moment,
    /// The end; where the history has no sample times, it is rounded up to a whole window [default: now]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    until: Option<Moment>,
    #[command(flatten)]
    coverage: MinCoverage,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    view: ViewOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Query {
    pub(crate) async fn run(self) -> Result<()> {
        let range = Range::new(self.since, self.until, &ZonedDateTime::now())?;
        let criteria = self.selection.criteria()?;
        let outputs = self.output.prepare(&self.view, None, User::behind_sudo())?;
        let progress = Progress::start("Reading the history".to_owned());
        let daemon = self.connection.connect().await?;
        let (view, layout) = (
            self.view.shown(),
            Layout::summary(&self.view, &self.output.group_by, self.output.json)
                .suited_to(criteria.profile_type),
        );
        let asked = (&criteria, &view.stacks);
        let is_printed = |summary: &Summary| {
            self.output.wants_table(&self.view)
                && (self.output.json || summary.coverage.range.is_some())
        };
        // The daemon sends no more than the outputs show.
        let (printed, summary) = if outputs.is_empty() {
            let Answer { content, summary } =
                daemon.table(range, &criteria, &view, &layout.options()).await?;
            describe(progress, &daemon, &summary, &content.overview, asked).await;
            outputs.check_labels(&content.overview);
            (
                is_printed(&summary).then(|| layout.print(&content, daemon::to_json(&summary))),
                summary,
            )
        } else if let Some(options) = outputs.only_flame_graph() {
            let Answer { content, summary } =
                daemon.flame_graph(range, &criteria, &view, &options).await?;
            describe(progress, &daemon, &summary, &content.overview, asked).await;
            outputs.save_flame_graph(&content, &daemon.origin(&criteria, &summary).await)?;
            (None, summary)
        } else {
            let labels = outputs.labels(criteria.profile_type);
            let Answer { mut content, summary } = if outputs.show_times() {
                daemon.timed_profile(range, &criteria, &labels).await?
            } else {
                daemon.profile(range, &criteria, &labels).await?
            };
            describe(progress, &daemon, &summary, &content.overview(), asked).await;
            summary.annotate(&mut content, &criteria.selector);
            outputs.save(&content, &daemon.origin(&criteria, &summary).await)?;
            (
                is_printed(&summary).then(|| {
                    results::print(content, &self.view, &layout, daemon::to_json(&summary))
                }),
                summary,
            )
        };
        let printed = printed.unwrap_or(Ok(()));
        self.coverage.check(range, &summary.coverage.gaps, &Absent::from(&summary)).and(printed)
    }
}

/// Says on stderr what the answer covers, and what it lacks.
async fn describe(
    progress: Progress,
    daemon: &Daemon,
    summary: &Summary,
    overview: &Overview,
    (criteria, stacks): (&Criteria, &StackFilter),
) {
    drop(progress);
    let coverage = &summary.coverage;
    console::note(match daemon::describe_range(coverage) {
        Some(range) => format!("History from {range}"),
        None if coverage.gaps.is_empty() && coverage.host_gaps.is_empty() => {
            "warning: the history of this range has not arrived yet; try again shortly".to_owned()
        }
        None => {
            "warning: nothing was recorded then; `profctl status` shows how far the history goes"
                .to_owned()
        }
    });
    let storage = daemon.status().await.ok().and_then(|status| status.storage);
    if storage.is_some_and(|storage| storage.damaged_chunks > 0) {
        console::warn(
            "the history is damaged, so samples, names or labels may be missing; see `profctl status`",
        );
    }
    daemon::warn(summary, overview, criteria, stacks);
}
