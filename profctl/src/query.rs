//! `profctl query`.

use anyhow::Result;
use jiff::ZonedDateTime;

use crate::{
    console,
    daemon::{Connection, Coverage},
    output::OutputOptions,
    progress::Progress,
    selection::Selection,
    summary::View,
    time::{Moment, Range},
    user::User,
};

/// Get a profile from the daemon's history
///
/// Without -o it prints the hottest functions. History has off-CPU and wall time only from while
/// `off_cpu = true` was set in profd.toml.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl query --since 10m
  profctl query --since 03:10 --until 03:15 -o night.svg
  profctl query --since 1h --where 'exe=~.*java' --group-by unit -o java.pb.gz
  profctl query --since 10m --off-cpu --comm nginx
  profctl query --since 10m --targets-file hosts.txt --group-by host")]
pub(crate) struct Query {
    /// The start: 10m (ago), now-1h, 03:12, "yesterday 03:12", "2026-12-25 14:30", RFC 3339 or
    /// Unix seconds
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    since: Moment,
    /// The end, rounded up to a whole window of history [default: now]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    until: Option<Moment>,
    #[command(flatten)]
    coverage: Coverage,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Query {
    pub(crate) async fn run(self) -> Result<()> {
        let range = Range::new(self.since, self.until, &ZonedDateTime::now())?;
        let criteria = self.selection.criteria()?;
        let outputs = self.output.prepare(None, User::behind_sudo())?;
        let progress = Progress::start("Reading the history".to_owned());
        let daemon = self.connection.connect().await?;
        let answer = daemon.query(range, &criteria, outputs.labels()).await?;
        drop(progress);
        console::note(match answer.describe_range() {
            Some(range) => format!("History from {range}"),
            None if answer.summary.gaps.is_empty() && answer.summary.host_gaps.is_empty() => "warning: the history of this range has not arrived yet; try again shortly".to_owned(),
            None => "warning: nothing was recorded then; `profctl status` shows how far the history goes".to_owned(),
        });
        let storage = daemon.status().await.ok().and_then(|status| status.storage);
        if storage.is_some_and(|storage| storage.damaged_chunks > 0) {
            console::warn(
                "the history is damaged, so samples, names or labels may be missing; see `profctl status`",
            );
        }
        answer.warn(&criteria);
        outputs.save(&answer.profile)?;
        let has_table = self.output.json || answer.summary.range.is_some();
        let printed = if self.output.wants_table() && has_table {
            View::summary(&self.output.group_by, self.output.json).print_answer(&answer)
        } else {
            Ok(())
        };
        self.coverage.check(range, &answer.summary.gaps, &answer.absent()).and(printed)
    }
}
