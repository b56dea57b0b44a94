//! `profctl labels`.

use std::time::Duration;

use anyhow::Result;
use jiff::ZonedDateTime;
use profd_profile::{Measure, ProfileType, Unit};
use profd_query::LabelKey;
use serde_json::json;

use crate::{
    console::{self, percent},
    daemon::{Absent, Connection, MOST_NANOSECONDS, TOO_MUCH_TIME},
    progress::Progress,
    selection::{self, Selection},
    summary, table,
    time::{self, Moment, Range},
};

/// List the labels that samples have, or the values of one
///
/// Each comes with the time of the samples that carry it (CPU time, unless --type says otherwise),
/// most first.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl labels
  profctl labels unit --since 1d
  profctl labels comm --off-cpu --where state=runnable
  profctl labels pid --comm nginx --json")]
pub(crate) struct Labels {
    /// The label whose values to list
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// The start: 10m (ago), 03:12, "yesterday 03:12", "2026-12-25 14:30"
    #[arg(long, value_name = "T", allow_hyphen_values = true, default_value = "1h")]
    since: Moment,
    /// The end; where the history has no sample times, it is rounded up to a whole window [default: now]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    until: Option<Moment>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    connection: Connection,
}

impl Labels {
    pub(crate) async fn run(self) -> Result<()> {
        let range = Range::new(self.since, self.until, &ZonedDateTime::now())?;
        let (criteria, key) = (self.selection.criteria()?, self.key.as_deref());
        let progress = Progress::start("Reading the history".to_owned());
        let daemon = self.connection.connect().await?;
        let by = self.key.clone().map_or(LabelKey::Names, LabelKey::ValueOf);
        let (list, covered) = daemon.labels(range, &criteria, by).await?;
        // A mean size takes the time that it is of.
        let length = match criteria.profile_type.unit() {
            Unit::KibibyteSeconds => daemon.covered(covered, &criteria).await?,
            _ => Duration::ZERO,
        };
        let absent = Absent { failed: list.failed_hosts.clone(), gaps: Vec::new() };
        drop(progress);
        absent.warn_of_failures();
        match key {
            _ if list.total == 0 => {
                console::warn(selection::explain_emptiness(&criteria));
            }
            _ if list.total >= MOST_NANOSECONDS => console::warn(TOO_MUCH_TIME),
            Some(key) if list.entries.is_empty() => console::warn(format_args!(
                "{}; `profctl labels` lists those that exist",
                selection::explain_absence(key)
            )),
            _ if list.omitted > 0 => console::warn(format_args!(
                "{} more are left out; narrow the list with --where or --since",
                list.omitted
            )),
            _ => {}
        }
        let printed = self.print(&list, criteria.profile_type, length);
        absent.check().and(printed.inspect(|()| console::note(format_args!("Covering {covered}"))))
    }

    fn print(
        &self,
        list: &profd_query::Labels,
        profile_type: ProfileType,
        length: Duration,
    ) -> Result<()> {
        let key = self.key.as_deref();
        let entries =
            list.entries.iter().map(|(text, spent)| (text, *spent, percent(*spent, list.total)));
        if self.json {
            let (plural, singular) =
                if key.is_some() { ("values", "value") } else { ("labels", "name") };
            let rows = entries.map(|(text, spent, share)| {
                let (key, amount) = summary::json_amount(profile_type, spent);
                json!({ singular: text, key: amount, "percent": share })
            });
            return console::print_json(
                &json!({ "type": profile_type.name(), plural: rows.collect::<Vec<_>>(), "omitted": list.omitted }),
            );
        }
        let rows = entries.map(|(text, spent, share)| {
            let amount = if profile_type.is_time() {
                time::show_duration(Duration::from_nanos(spent))
            } else {
                Measure::Of(profile_type).show_over(spent, length)
            };
            vec![format!("{share:.2}%"), amount, text.clone()]
        });
        let header =
            ["SHARE", &profile_type.to_string(), key.unwrap_or("label")].map(str::to_uppercase);
        console::print(table::render(&header, 2, rows))
    }
}
