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
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use jiff::ZonedDateTime;
use profd_profile::Criteria;
use profd_query::{Answer, LabelFilter, RecordPlan};

use self::{feeds::Source, recent::Recent, screen::Screen};
use crate::{
    annotation::Annotator,
    console::UsageError,
    daemon::{self, Absent, Connection},
    input::InputOptions,
    origin::Origin,
    progress::Progress,
    record, results,
    selection::Selection,
    summary::{Column, Layout},
    time::{self, Moment, Range},
    view::ViewOptions,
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
  profctl top --since 03:10 --until 03:15
  profctl top profile.pb.gz
  profctl top --once --duration 5s")]
pub(crate) struct Top {
    /// Browse this saved profile
    #[arg(conflicts_with_all = ["duration", "since", "frequency"])]
    file: Option<PathBuf>,
    /// Print one plain table and exit, as when stdout is no terminal
    #[arg(long)]
    once: bool,
    /// The time that the table covers [default: the last 10s; with --once, the next 3s]
    #[arg(short, long, value_name = "D", value_parser = time::parse_duration)]
    duration: Option<Duration>,
    /// Cover everything since then, from the daemon's history: 10m, 03:12, "yesterday 03:12"
    #[arg(long, value_name = "T", allow_hyphen_values = true, conflicts_with = "duration")]
    since: Option<Moment>,
    /// The end of that, if it is not to go on
    #[arg(long, value_name = "T", allow_hyphen_values = true, requires = "since")]
    until: Option<Moment>,
    /// Samples a second on each busy CPU [default: the daemon's rate]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    frequency: Option<u32>,
    /// Tell rows apart by this label too (repeatable)
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    group_by: Vec<String>,
    /// Print one table as JSON and exit
    #[arg(long)]
    json: bool,
    /// Look for source files under DIR first (repeatable)
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    view: ViewOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Top {
    pub(crate) async fn run(self) -> Result<()> {
        let range = self
            .since
            .map(|since| Range::new(since, self.until, &ZonedDateTime::now()))
            .transpose()?;
        let plan = RecordPlan {
            criteria: self.selection.criteria()?,
            frequency: self.frequency,
            ..RecordPlan::default()
        };
        if let Some(path) = &self.file {
            self.browse(path, plan.criteria).await
        } else if self.is_once() {
            self.print_once(
                range,
                RecordPlan { duration: self.duration.or(Some(ONCE_DURATION)), ..plan },
            )
            .await
        } else {
            self.watch(range, RecordPlan { interval: Some(REFRESH), ..plan }).await
        }
    }

    fn is_once(&self) -> bool {
        self.once || self.json || !io::stdout().is_terminal()
    }

    fn layout(&self) -> Layout {
        Layout {
            columns: COLUMNS.to_vec(),
            ..Layout::summary(&self.view, &self.group_by, self.json)
                .suited_to(self.selection.profile_type().unwrap_or_default())
        }
    }

    fn screen(&self, source: String, criteria: Criteria, recent: Recent) -> Screen {
        let annotator = self.input.binaries().map(|it| Annotator::new(it, self.source_dir.clone()));
        Screen::new(source, criteria, (self.view.clone(), self.group_by.clone()), annotator, recent)
    }

    async fn browse(&self, path: &Path, mut criteria: Criteria) -> Result<()> {
        let files = self.input.read_all(&[path.to_owned()], self.selection.profile_type())?;
        let profile = self.input.select(files, &criteria.selector, None).await?;
        if self.is_once() {
            return results::print(profile, &self.view, &self.layout(), <_>::default());
        }
        criteria.profile_type = profile.measure().profile_type().unwrap_or_default();
        let mut screen = self.screen(path.display().to_string(), criteria, Recent::new(None));
        screen.open(Origin::of(&profile), profile);
        live::run(screen, None).await
    }

    async fn print_once(&self, range: Option<Range>, plan: RecordPlan) -> Result<()> {
        let (view, layout, criteria) = (self.view.shown(), self.layout(), &plan.criteria);
        let labels = LabelFilter::shown(criteria.profile_type, layout.options().labels());
        let Answer { content, summary } = if let Some(range) = range {
            let progress = Progress::start("Reading the history".to_owned());
            let daemon = self.connection.connect().await?;
            if self.view.calls().is_none() {
                let Answer { content, summary } =
                    daemon.table(range, criteria, &view, &layout.options()).await?;
                drop(progress);
                daemon::warn(&summary, &content.overview, criteria, &view.stacks);
                return Absent::from(&summary)
                    .check()
                    .and(layout.print(&content, daemon::to_json(&summary)));
            }
            daemon.profile(range, criteria, &labels).await?
        } else {
            let plan = RecordPlan { labels, ..plan.clone() };
            let daemon =
                self.connection.connect_or_embed(&self.input.cache_dir, plan.frequency).await?;
            let answer = record::until_interrupted(daemon.record(&plan).await?, &plan).await?;
            daemon.explain_flaws(&answer.summary).await;
            answer
        };
        daemon::warn(&summary, &content.overview(), criteria, &<_>::default());
        let printed = results::print(content, &self.view, &layout, daemon::to_json(&summary));
        Absent::from(&summary).check().and(printed)
    }

    async fn watch(&self, range: Option<Range>, plan: RecordPlan) -> Result<()> {
        let span = self.duration.unwrap_or(LIVE_DURATION);
        if span > LONGEST_LIVE_DURATION {
            let longest = time::show_duration(LONGEST_LIVE_DURATION);
            bail!(UsageError(format!(
                "the live view takes a --duration of up to {longest}; for more, use --since"
            )));
        }
        let daemon = if range.is_some() {
            self.connection.connect().await?
        } else {
            self.connection.connect_or_embed(&self.input.cache_dir, plan.frequency).await?
        };
        let since = range.filter(|range| range.end.is_none());
        let mut screen = self.screen(
            daemon.name.clone(),
            plan.criteria.clone(),
            Recent::new(since.is_none().then_some(span)),
        );
        screen.origin = Origin {
            selection: Vec::new(),
            ..daemon.origin(&plan.criteria, &<_>::default()).await
        };
        if let Some(range) = range.filter(|range| range.end.is_some()) {
            screen.go_to(screen::When::Between(range));
        }
        // The first failure is reported as any command's is, before the screen is taken over.
        if let Some(range) = since {
            let _progress = Progress::start("Reading the history".to_owned());
            screen.receive(screen::Update::Live(Ok(daemon
                .profile(range, &plan.criteria, &screen.history_labels())
                .await?)));
        }
        let recording = daemon.record(&plan).await?;
        recording.warn_if_throttled(&plan);
        live::run(screen, Some((Source { daemon, plan, since }, recording))).await
    }
}
