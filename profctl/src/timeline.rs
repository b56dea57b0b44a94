//! `profctl timeline`.

use std::{cmp::Reverse, time::Duration};

use anyhow::Result;
use jiff::{Timestamp, ZonedDateTime};
use profd_profile::printable;
use serde_json::{Map, Value, json};

use crate::{
    console,
    daemon::{self, Connection, MinCoverage, Step},
    losses,
    progress::Progress,
    selection::{self, Selection},
    summary, table,
    time::{self, Moment, Range},
    view::StackOptions,
};

/// Without --step, steps are joined until the table has no more rows than this.
const MOST_ROWS: usize = 40;
/// A little less than a daemon sends.
const MOST_STEPS: u32 = 1990;
const BAR_WIDTH: u32 = 20;
const GROUPS_IN_A_ROW: usize = 3;

/// Show CPU use, waiting or memory over time, and find the spike
///
/// CORES is the mean number of busy CPUs; for off-CPU and wall time, THREADS is that of threads.
/// Where a row joins several steps, PEAK is the busiest of them, and the light part of the bar
/// reaches up to it.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl timeline --since 12h
  profctl timeline --since 03:12:00 --until 03:12:05 --step 100ms
  profctl timeline --since 1d --focus checkout
  profctl timeline --since 03:00 --until 03:30 --group-by unit
  profctl timeline --since 1h --off-cpu --where state=runnable
  profctl timeline --since 1d --type resident --group-by comm
  profctl timeline --since 1d --step 1h --comm nginx --json")]
pub(crate) struct Timeline {
    /// The start: 10m (ago), 03:12, "yesterday 03:12", "2026-12-25 14:30"
    #[arg(long, value_name = "T", allow_hyphen_values = true, default_value = "1h")]
    since: Moment,
    /// The end; where the history has no sample times, it is rounded up to a whole window [default: now]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    until: Option<Moment>,
    /// One row for each such time, down to 1ms; where the history has no sample times, a multiple of its windows
    #[arg(long, value_name = "D", value_parser = time::parse_duration)]
    step: Option<Duration>,
    /// Say which values of this label were busiest
    #[arg(long, value_name = "KEY")]
    group_by: Option<String>,
    /// Print every step as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    coverage: MinCoverage,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    stacks: StackOptions,
    #[command(flatten)]
    connection: Connection,
}

impl Timeline {
    /// `query_flags` are repeated in the command that it suggests.
    pub(crate) async fn run(self, query_flags: &str) -> Result<()> {
        let range = Range::new(self.since, self.until, &ZonedDateTime::now())?;
        let (criteria, group_by) = (self.selection.criteria()?, self.group_by.as_deref());
        let progress = Progress::start("Reading the history".to_owned());
        let daemon = self.connection.connect().await?;
        let step = self.step.or_else(|| round_step(range));
        let (timeline, covered) = daemon
            .timeline(range, &criteria, step, self.group_by.clone(), self.stacks.filter())
            .await?;
        drop(progress);
        if let Some(covered) = covered {
            console::note(format_args!("Covering {covered}"));
        }
        timeline.absent.warn_of_failures();
        let gaps = daemon::show_gaps(&timeline.gaps, timeline.profile_type).into_iter();
        gaps.chain(timeline.absent.describe_gaps(timeline.profile_type)).for_each(console::warn);
        describe_losses(&timeline).iter().for_each(console::warn);
        if self.step.is_some_and(|step| step < timeline.step) {
            let step = time::show_duration(timeline.step);
            console::warn(format_args!(
                "the step was raised to {step}, to fit the history's windows or the number of steps; a short and recent range allows any"
            ));
        }
        if busiest(&timeline.steps).is_none() && timeline.steps.iter().any(|it| it.covered > 0) {
            console::warn(selection::explain_no_stacks(&criteria, &self.stacks.filter()));
        } else if let Some(key) = group_by.filter(|_| timeline.groups == [""]) {
            console::warn(selection::explain_absence(key));
        }
        let printed = if self.json {
            console::print_json(&to_json(&timeline))
        } else {
            console::print(self.to_text(&timeline, query_flags))
        };
        self.coverage.check(range, &timeline.gaps, &timeline.absent).and(printed)
    }

    fn to_text(&self, timeline: &daemon::Timeline, query_flags: &str) -> String {
        let (steps, profile_type) = (&timeline.steps, timeline.profile_type);
        let unit = profile_type.load_unit();
        let joined = if self.step.is_some() { 1 } else { steps_in_a_row(timeline) };
        let peak = |steps| busiest(steps).and_then(Step::load).unwrap_or(0.0);
        let rows: Vec<_> = (steps.chunks(joined))
            .map(|steps| (steps[1..].iter().fold(steps[0].clone(), Step::join), peak(steps)))
            .collect();
        let settled = rows.iter().filter(|(row, _)| row.is_settled());
        let full = settled.map(|&(_, peak)| peak).fold(0.0, f64::max);
        let line = |(row, peak): &(Step, f64)| {
            let number = |it: f64| row.load().map_or("-".to_owned(), |_| show_load(it));
            let load = row.load().unwrap_or(0.0);
            let mut cells = vec![
                if timeline.step.subsec_nanos() == 0 {
                    time::show(row.start)
                } else {
                    format!("{}.{:03}", time::show(row.start), row.start.subsec_millisecond())
                },
                number(load),
            ];
            cells.extend((joined > 1).then(|| number(peak.max(load))));
            cells.push(match row.covered {
                0 => "no history".to_owned(),
                _ if row.is_settled() => bar(load, *peak, full),
                sliver => format!("only {}", time::show_duration(Duration::from_nanos(sliver))),
            });
            cells.extend(self.group_by.as_ref().map(|_| leaders(timeline, row)));
            cells
        };
        let mut header = vec![
            "TIME".to_owned(),
            if profile_type.is_time() { unit.to_uppercase() } else { unit.to_owned() },
        ];
        header.extend((joined > 1).then(|| "PEAK".to_owned()));
        let numeric = header.len();
        header.push(String::new());
        header.extend(self.group_by.as_ref().map(|key| key.to_uppercase()));
        // The warning of the gap says where the history begins.
        let first = rows.iter().position(|(row, _)| row.covered > 0).unwrap_or(0);
        let table = table::render(&header, numeric, rows[first..].iter().map(line));
        let Some(spike) = busiest(steps) else { return table };
        let leaders = self.group_by.as_ref().map(|_| format!(" ({})", leaders(timeline, spike)));
        format!(
            "{table}\nBusiest: {} {unit} from {}{}\n  profctl query{query_flags} --since '{}' --until '{}'\n",
            show_load(spike.load().unwrap_or(0.0)),
            time::show_range(spike.start, spike.end),
            printable(&leaders.unwrap_or_default()),
            time::show_exactly(spike.start),
            time::show_exactly(spike.end),
        )
    }
}

/// A short burst in a long step must not read as nothing.
fn show_load(load: f64) -> String {
    if load > 0.0 && load < 0.005 { "<0.01".to_owned() } else { format!("{load:.2}") }
}

fn describe_losses(timeline: &daemon::Timeline) -> Option<String> {
    let worst = timeline.steps.iter().min_by_key(|step| Reverse(step.lost))?;
    let detail =
        format!(", {} of them from {}", worst.lost, time::show_range(worst.start, worst.end));
    losses::describe(timeline.losses, &detail)
}

/// For a long range, the daemon's own choice would be an odd one such as 610 seconds.
fn round_step(range: Range) -> Option<Duration> {
    let length =
        range.end.unwrap_or_else(Timestamp::now).duration_since(range.start).unsigned_abs();
    let steps = [10, 30, 60, 120, 300, 600, 1800, 3600].map(Duration::from_secs);
    steps.into_iter().find(|&step| step * MOST_STEPS > length)
}

/// Rows are of a round length where the step allows it.
fn steps_in_a_row(timeline: &daemon::Timeline) -> usize {
    let least = timeline.steps.len().div_ceil(MOST_ROWS).max(1);
    let is_round = |&count: &usize| {
        let seconds = timeline.step.as_secs().saturating_mul(count as u64);
        [60, 3600]
            .into_iter()
            .any(|unit: u64| seconds.is_multiple_of(unit / 60) && unit.is_multiple_of(seconds))
            || seconds.is_multiple_of(3600)
    };
    (least..2 * least).find(is_round).unwrap_or(least)
}

/// By time, not load: the first moments of an open window can read as any load.
fn busiest(steps: &[Step]) -> Option<&Step> {
    steps.iter().filter(|step| step.time > 0).min_by_key(|step| Reverse(step.time))
}

fn bar(mean: f64, peak: f64, full: f64) -> String {
    let cell = |index| {
        let middle = (f64::from(index) + 0.5) / f64::from(BAR_WIDTH) * full;
        (middle < mean).then_some('█').or((middle < peak).then_some('░'))
    };
    (0..BAR_WIDTH).map_while(cell).collect()
}

fn leaders(timeline: &daemon::Timeline, step: &Step) -> String {
    let mut groups: Vec<_> = timeline.groups.iter().zip(&step.time_by_group).collect();
    groups.retain(|&(_, &time)| time > 0);
    groups.sort_by_key(|&(_, time)| Reverse(time));
    let shown = groups.iter().take(GROUPS_IN_A_ROW).map(|&(name, &time)| {
        let name = if name.is_empty() { "(none)" } else { name };
        format!("{name} {}", show_load(step.as_load(time).unwrap_or(0.0)))
    });
    shown.collect::<Vec<_>>().join(", ")
}

fn to_json(timeline: &daemon::Timeline) -> Value {
    let step = |step: &Step| {
        let groups = timeline.groups.iter().zip(&step.time_by_group).filter(|&(_, &time)| time > 0);
        let groups = groups.map(|(name, &time)| (name.clone(), json!(step.as_load(time))));
        let (key, amount) = summary::json_amount(timeline.profile_type, step.time);
        json!({
            "start": step.start.to_string(),
            "end": step.end.to_string(),
            "covered_seconds": step.covered as f64 / 1e9,
            key: amount,
            timeline.profile_type.load_unit().to_lowercase().replace("/s", "_per_second"): step.load(),
            "lost_samples": step.lost,
            "groups": groups.collect::<Map<_, _>>(),
        })
    };
    let [(_, failed_hosts), (_, host_gaps)] = timeline.absent.to_json();
    json!({
        "type": timeline.profile_type.name(),
        "step_seconds": timeline.step.as_secs_f64(),
        "steps": timeline.steps.iter().map(step).collect::<Vec<_>>(),
        "busiest": busiest(&timeline.steps).map(step),
        "gaps": daemon::gaps_to_json(&timeline.gaps),
        "lost_samples": timeline.losses.total(),
        "lost_switches": timeline.losses.known_switches(),
        "failed_hosts": failed_hosts,
        "host_gaps": host_gaps,
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Arguments {
        #[command(flatten)]
        timeline: Timeline,
    }

    #[test]
    fn a_sliver_of_history_does_not_pass_for_a_spike() {
        let step = |covered, time| {
            let (start, end) = (Timestamp::UNIX_EPOCH, Timestamp::constant(10, 0));
            Step {
                profile_type: <_>::default(),
                start,
                end,
                covered,
                time,
                lost: 0,
                time_by_group: Vec::new(),
            }
        };
        let steps = vec![step(10_000_000_000, 10_000_000_000), step(5_000_000, 20_000_000)];
        let timeline = daemon::Timeline {
            step: Duration::from_secs(10),
            profile_type: <_>::default(),
            absent: <_>::default(),
            losses: <_>::default(),
            steps,
            groups: Vec::new(),
            gaps: Vec::new(),
        };
        let text =
            Arguments::parse_from(["timeline", "--since=1m"]).timeline.to_text(&timeline, "");
        for part in [&"█".repeat(20), "4.00  only 5ms", "Busiest: 1.00 cores"] {
            assert!(text.contains(part), "{text}");
        }
    }

    #[test]
    fn only_no_load_reads_as_zero() {
        assert_eq!([0.0, 0.001, 0.25].map(show_load), ["0.00", "<0.01", "0.25"]);
    }
}
