//! `profctl events`.

use anyhow::Result;
use jiff::ZonedDateTime;
use profd_profile::printable;
use profd_query::{Event, EventKind, PAGE_FAULT, time::length};
use serde_json::{Value, json};

use crate::{
    console,
    daemon::{self, Connection},
    progress::Progress,
    selection::Selection,
    table,
    time::{self, Moment, Range},
};

/// List OOM kills, new builds of executables, and CPU throttling
///
/// A build is new when it first has a sample, if another ran in its place in the day before.
/// Throttling is known only from while `off_cpu = true` was set in profd.toml.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl events --since 1d
  profctl events --since 7d --where unit=shop.service --json")]
pub(crate) struct Events {
    /// The start: 10m (ago), 03:12, "yesterday 03:12", "2026-12-25 14:30"
    #[arg(long, value_name = "T", allow_hyphen_values = true, default_value = "1d")]
    since: Moment,
    /// The end [default: now]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    until: Option<Moment>,
    /// Print the table as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    connection: Connection,
}

impl Events {
    /// `query_flags` are repeated in the command that it suggests.
    pub(crate) async fn run(self, query_flags: &str) -> Result<()> {
        let range = Range::new(self.since, self.until, &ZonedDateTime::now())?;
        let criteria = self.selection.criteria()?;
        let progress = Progress::start("Reading the history".to_owned());
        let events = self.connection.connect().await?.events(range, &criteria).await?;
        drop(progress);
        let absent = daemon::Absent::from(&events.summary);
        absent.warn_of_failures();
        if !events.knows_throttling {
            console::note(
                "note: throttling is known only from while `off_cpu = true` was set in profd.toml",
            );
        }
        if events
            .list
            .iter()
            .any(|it| matches!(it.kind, EventKind::OomKill { has_growth: false, .. }))
        {
            console::note(
                "note: a victim's growth is estimated from its CPU time in page faults; set `memory = true` in profd.toml for its bytes",
            );
        }
        if events.omitted > 0 {
            console::warn(format_args!(
                "{} builds or events were left out; select fewer processes, or a shorter range",
                events.omitted
            ));
        }
        let line = |it: &Event| {
            let lasted = matches!(it.kind, EventKind::Throttled { .. })
                .then(|| format!(", within {}", time::show_duration(length(&it.time))));
            vec![
                time::show(daemon::ends(&it.time).0),
                format!("{}{}", it.kind, lasted.unwrap_or_default()),
            ]
        };
        let printed = if self.json {
            let [(_, failed_hosts), _] = absent.to_json();
            let rows: Value = events.list.iter().map(to_json).collect();
            console::print_json(
                &json!({ "rows": rows, "knows_throttling": events.knows_throttling, "failed_hosts": failed_hosts }),
            )
        } else {
            let table = table::render(
                &["TIME", "EVENT"].map(str::to_owned),
                0,
                events.list.iter().map(line),
            );
            let growth = events.list.iter().rev().find_map(growth_options);
            let hint = growth.map(|it| {
                format!(
                    "\nThe stacks that grew the last victim:\n  profctl query{query_flags} {it}\n"
                )
            });
            console::print(table + &hint.unwrap_or_default())
        };
        absent.check().and(printed)
    }
}

/// Those with which `query` shows what a victim has grown by. A process cannot choose any of them.
fn growth_options(event: &Event) -> Option<String> {
    let EventKind::OomKill { host, pid, has_growth, .. } = &event.kind else { return None };
    let (start, end) = daemon::ends(&event.before());
    let (start, end) = (time::show_exactly(start), time::show_exactly(end));
    let (host, pid) = (shlex::try_quote(host).ok()?, pid.parse::<u32>().ok()?);
    let samples = if *has_growth {
        "--type memory".to_owned()
    } else {
        format!("--focus {PAGE_FAULT} --hide-kernel")
    };
    Some(format!(
        "{samples} --where host={} --where pid={pid} --since '{start}' --until '{end}'",
        printable(&host)
    ))
}

pub(crate) fn to_json(event: &Event) -> Value {
    let mut row = match &event.kind {
        EventKind::NewBuild { exe, build_id, previous_build_id } => {
            json!({ "comm": event.process, "exe": exe, "build_id": build_id, "previous_build_id": previous_build_id })
        }
        EventKind::OomKill { host, pid, comm, cgroup, bytes, .. } => {
            let query = growth_options(event).map(|it| format!("profctl query {it}"));
            json!({ "host": host, "pid": pid.parse::<u32>().ok(), "comm": comm, "cgroup": cgroup, "resident_bytes": bytes, "query": query })
        }
        EventKind::Throttled { cgroup, waited } => {
            json!({ "cgroup": cgroup, "throttled_seconds": waited.as_secs_f64() })
        }
    };
    let (start, end) = daemon::ends(&event.time);
    (row["kind"], row["start"], row["end"]) =
        (event.kind.name().into(), start.to_string().into(), end.to_string().into());
    row
}
