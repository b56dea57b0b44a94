//! `profctl changes`.

use anyhow::Result;
use jiff::ZonedDateTime;
use profd_profile::ProfileType;
use profd_query::{Answer, Change, ChangeKind, time::length};
use serde_json::{Value, json};

use crate::{
    console,
    daemon::{self, Absent, Connection},
    events,
    progress::Progress,
    selection::Selection,
    summary::or_dash,
    table,
    time::{self, Moment, Range},
};

/// Find the steps and spikes in the history, and what caused them
///
/// A spike rises and comes back, and a step stays. CHANGE, BEFORE and AFTER are the busy CPUs
/// of the process, or of the function that alone makes a spike; threads for off-CPU and wall time.
/// DEPLOY is a program that had a new build shortly before. What a process does again and again is no change.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl changes
  profctl changes --since 1d --where unit=shop.service
  profctl changes --since 1h --off-cpu --where state=runnable")]
pub(crate) struct Changes {
    /// The start: 10m (ago), 03:12, "yesterday 03:12", "2026-12-25 14:30"
    #[arg(long, value_name = "T", allow_hyphen_values = true, default_value = "1h")]
    since: Moment,
    /// The end [default: now]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    until: Option<Moment>,
    /// Print at most this many rows
    #[arg(long, value_name = "N", default_value = "10")]
    limit: usize,
    /// Print the table as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    connection: Connection,
}

impl Changes {
    /// `query_flags` are repeated in the command that it suggests.
    pub(crate) async fn run(self, query_flags: &str) -> Result<()> {
        let range = Range::new(self.since, self.until, &ZonedDateTime::now())?;
        let criteria = self.selection.criteria()?;
        let progress = Progress::start("Reading the history".to_owned());
        let daemon = self.connection.connect().await?;
        let Answer { content: changes, summary } =
            daemon.changes(range, &criteria, self.limit).await?;
        drop(progress);
        let absent = Absent::from(&summary);
        absent.warn_of_failures();
        match daemon::describe_range(&summary.coverage) {
            Some(covered) => console::note(format_args!("History from {covered}")),
            None => console::warn(
                "nothing was recorded then; `profctl status` shows how far the history goes",
            ),
        }
        daemon::flaws(&summary).iter().for_each(console::warn);
        let printed = if self.json {
            let mut all = daemon::to_json(&summary);
            all.insert("type".to_owned(), criteria.profile_type.name().into());
            all.insert("rows".to_owned(), changes.iter().map(to_json).collect());
            console::print_json(&Value::from(all))
        } else if changes.is_empty() {
            console::note("No process has a step or a spike.");
            Ok(())
        } else {
            console::print(to_text(&changes, criteria.profile_type, query_flags))
        };
        absent.check().and(printed)
    }
}

fn to_text(changes: &[Change], profile_type: ProfileType, query_flags: &str) -> String {
    let has_hosts = changes.iter().any(|it| !it.host.is_empty());
    let line = |it: &Change| {
        let (start, _) = daemon::ends(&it.time);
        let kind = match it.kind {
            ChangeKind::Spike => format!("spike of {}", time::show_duration(length(&it.time))),
            ChangeKind::Step => "step".to_owned(),
        };
        let deploy = it.deploy.as_ref().map(|event| {
            format!("{} at {}", event.process, time::show(daemon::ends(&event.time).0))
        });
        let mut cells = vec![
            format!("{:+.2}", it.after - it.before),
            format!("{:.2}", it.before),
            format!("{:.2}", it.after),
            time::show_exactly(start),
            kind,
        ];
        cells.extend(has_hosts.then(|| it.host.clone()));
        cells.extend(
            [&it.process, &deploy.unwrap_or_default(), &it.function]
                .map(|text| or_dash(text).to_owned()),
        );
        cells
    };
    let header =
        ["CHANGE", "BEFORE", "AFTER", "TIME", "KIND", "HOST", "COMM", "DEPLOY", "FUNCTION"];
    let header: Vec<_> =
        header.into_iter().filter(|&it| has_hosts || it != "HOST").map(str::to_owned).collect();
    let (start, end) = daemon::ends(&changes[0].time);
    format!(
        "{}\nIn {}. The samples of the first:\n  profctl query{query_flags} --since '{}' --until '{}'\n",
        table::render(&header, 3, changes.iter().map(line)),
        profile_type.load_unit(),
        time::show_exactly(start),
        time::show_exactly(end),
    )
}

fn to_json(it: &Change) -> Value {
    let (start, end) = daemon::ends(&it.time);
    let [host, comm, symbol] =
        [&it.host, &it.process, &it.function].map(|text| (!text.is_empty()).then_some(text));
    json!({
        "kind": it.kind.name(),
        "start": start.to_string(),
        "end": end.to_string(),
        "before": it.before,
        "after": it.after,
        "change": it.after - it.before,
        "host": host,
        "comm": comm,
        "symbol": symbol,
        "deploy": it.deploy.as_ref().map(events::to_json),
    })
}
