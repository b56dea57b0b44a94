//! `profctl top`.

mod draw;
mod feeds;
mod flame;
mod keys;
mod list;
mod listing;
mod live;
mod page;
mod period;
mod recent;
mod screen;
mod strip;
mod theme;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, bail};
use jiff::ZonedDateTime;
use profd_query::{LabelFilter, RecordPlan};

use self::{recent::Recent, screen::Screen};
use crate::{
    cache_dir::CacheDir,
    console::UsageError,
    daemon::{self, Absent, Connection},
    progress::Progress,
    record,
    selection::Selection,
    summary::{Column, View},
    time::{self, Moment, Range},
};

const COLUMNS: [Column; 3] = [Column::SelfShare, Column::Total, Column::Load];
const REFRESH: Duration = Duration::from_millis(500);
const ONCE_DURATION: Duration = Duration::from_secs(3);
const LIVE_DURATION: Duration = Duration::from_secs(10);
const LONGEST_LIVE_DURATION: Duration = Duration::from_mins(5);

/// Watch the hottest functions and processes, live and back through history
///
/// SELF is a function's share of the CPU time by itself, TOTAL includes what it calls, and CORES is
/// SELF as a number of busy CPUs. With --off-cpu or --type wall, THREADS is SELF as a number of
/// threads, and a wait is the own time of the last user code before it. If no daemon is running,
/// profctl samples by itself, which needs root.
#[derive(clap::Args)]
#[command(after_help = "\
In the live view, ? lists the keys and q quits.

Examples:
  sudo profctl top
  profctl top --comm nginx --group-by pid
  profctl top --off-cpu --comm nginx
  profctl top --since 1h
  profctl top --once --duration 5s")]
pub(crate) struct Top {
    /// Print one plain table and exit, as when stdout is no terminal
    #[arg(long)]
    once: bool,
    /// The time that the table covers [default: the last 10s; with --once, the next 3s]
    #[arg(short, long, value_name = "D", value_parser = time::parse_duration)]
    duration: Option<Duration>,
    /// Cover everything since then, from the daemon's history: 10m, 03:12, "yesterday 03:12"
    #[arg(long, value_name = "T", allow_hyphen_values = true, conflicts_with = "duration")]
    since: Option<Moment>,
    /// Samples a second on each busy CPU [default: the daemon's rate]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    frequency: Option<u32>,
    /// Tell rows apart by this label too (repeatable)
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    group_by: Vec<String>,
    /// Print one table as JSON and exit
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cache_dir: CacheDir,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    connection: Connection,
}

impl Top {
    pub(crate) async fn run(self) -> Result<()> {
        let range =
            self.since.map(|since| Range::new(since, None, &ZonedDateTime::now())).transpose()?;
        let plan = RecordPlan {
            criteria: self.selection.criteria()?,
            frequency: self.frequency,
            ..RecordPlan::default()
        };
        if self.once || self.json || !io::stdout().is_terminal() {
            self.print_once(
                range,
                RecordPlan { duration: self.duration.or(Some(ONCE_DURATION)), ..plan },
            )
            .await
        } else {
            self.watch(range, RecordPlan { interval: Some(REFRESH), ..plan }).await
        }
    }

    async fn print_once(&self, range: Option<Range>, plan: RecordPlan) -> Result<()> {
        let view = View { columns: COLUMNS.to_vec(), ..View::summary(&self.group_by, self.json) };
        let answer = if let Some(range) = range {
            let _progress = Progress::start("Reading the history".to_owned());
            self.connection.connect().await?.table(range, &plan.criteria, &view.options()).await?
        } else {
            let labels = LabelFilter::shown(plan.criteria.profile_type, &self.group_by);
            let plan = RecordPlan { labels, ..plan.clone() };
            let daemon = self.connection.connect_or_embed(&self.cache_dir, plan.frequency).await?;
            let answer = record::until_interrupted(daemon.record(&plan).await?, &plan).await?;
            daemon.explain_flaws(&answer.summary).await;
            answer.map(|profile| profile.table(&view.options()))
        };
        daemon::warn(&answer.summary, &answer.content.overview, &plan.criteria);
        let printed = view.print(&answer.content, daemon::to_json(&answer.summary));
        Absent::from(&answer.summary).check().and(printed)
    }

    async fn watch(&self, range: Option<Range>, plan: RecordPlan) -> Result<()> {
        let span = self.duration.unwrap_or(LIVE_DURATION);
        if span > LONGEST_LIVE_DURATION {
            let longest = time::show_duration(LONGEST_LIVE_DURATION);
            bail!(UsageError(format!(
                "the live view takes a --duration of up to {longest}; for more, use --since"
            )));
        }
        // No view needs threads, and they can make a long profile many times larger.
        let threads = ["tid", "thread", profd_profile::NS_PER_SAMPLE].map(String::from).into_iter();
        let names = threads.filter(|label| !self.group_by.contains(label)).collect();
        let labels = LabelFilter::Except(names);
        let mut recent = Recent::new(range.is_none().then_some(span));
        let daemon = if let Some(range) = range {
            let _progress = Progress::start("Reading the history".to_owned());
            let daemon = self.connection.connect().await?;
            recent.push(daemon.profile(range, &plan.criteria, &labels).await?);
            daemon
        } else {
            self.connection.connect_or_embed(&self.cache_dir, plan.frequency).await?
        };
        // The first failure is reported as any command's is, before the screen is taken over.
        let recording = daemon.record(&plan).await?;
        recording.warn_if_throttled(&plan);
        let screen =
            Screen::new(daemon.name.clone(), plan.criteria.clone(), self.group_by.clone(), recent);
        live::run(screen, daemon, plan, labels, recording).await
    }
}
