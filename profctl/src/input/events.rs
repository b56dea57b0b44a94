//! perf's events as sample types.

use std::time::Duration;

use anyhow::{Result, ensure};
use profd_profile::{
    Columns, Header, Measure, Profile, ProfileBuilder, SeriesId, StackId, ValueType, Weight,
    sample_index,
};

use crate::console;

const MAX_EVENTS: usize = 256;

pub(super) struct Events {
    names: Vec<String>,
    chosen: usize,
    /// Of the chosen one.
    total: Weight,
    has_periods: bool,
    /// Of the first sample and the last, in nanoseconds.
    times: Option<(u64, u64)>,
}

impl Events {
    /// Without a name, the first is chosen.
    pub(super) fn new(names: Vec<String>, wanted: Option<&str>) -> Result<Self> {
        ensure!(
            (1..=MAX_EVENTS).contains(&names.len()),
            "it has {} events; record from 1 to {MAX_EVENTS}",
            names.len()
        );
        let short: Vec<_> = names.iter().map(|name| without_modifiers(name)).collect();
        let chosen = wanted.map_or(Ok(0), |it| sample_index(&short, without_modifiers(it)))?;
        if names.len() > 1 && wanted.is_none() {
            console::note(format_args!(
                "note: this is {}; --sample-index picks among {}",
                short[0],
                short.join(", ")
            ));
        }
        Ok(Self { names, chosen, total: Weight::default(), has_periods: true, times: None })
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|it| it == name)
    }

    /// One sample of an event, which stands for `period` of those.
    pub(super) fn add(
        &mut self,
        builder: &mut ProfileBuilder,
        (series, stack): (SeriesId, StackId),
        event: usize,
        period: Option<u64>,
        time: Option<u64>,
    ) {
        let value = period.unwrap_or(1);
        let weight =
            if event == self.chosen { Weight { count: 1, value } } else { Weight::default() };
        let column = |it| if it == event { value.try_into().unwrap_or(i64::MAX) } else { 0 };
        let columns: Vec<_> =
            (0..self.names.len()).filter(|_| self.names.len() > 1).map(column).collect();
        builder.add_with_columns(series, stack, weight, &columns);
        self.total += weight;
        self.has_periods &= period.is_some();
        self.times = time
            .map(|time| {
                self.times.map_or((time, time), |(first, last)| (time.min(first), time.max(last)))
            })
            .or(self.times);
    }

    pub(super) fn finish(self, builder: ProfileBuilder) -> Profile {
        let types: Vec<_> = self.names.iter().map(|name| self.value_type(name)).collect();
        let (name, unit) = &types[self.chosen];
        builder.finish_with(Header {
            measure: Measure::new(name, unit),
            duration: Duration::from_nanos(self.times.map_or(0, |(first, last)| last - first)),
            period: self.total.value.checked_div(self.total.count).unwrap_or(0),
            columns: (types.len() > 1).then_some(Columns { types, period: None }),
            ..Header::default()
        })
    }

    fn value_type(&self, event: &str) -> ValueType {
        let (name, unit) = match without_modifiers(event) {
            _ if !self.has_periods && self.names.len() == 1 => Measure::Samples.name_and_unit(),
            "cpu-clock" | "task-clock" if self.has_periods => Measure::CPU.name_and_unit(),
            other => (other, "count"),
        };
        (name.to_owned(), unit.to_owned())
    }
}

/// `cycles:ppp` is `cycles`, and `sched:sched_switch` stays.
fn without_modifiers(event: &str) -> &str {
    let are_modifiers =
        |(_, rest): &(_, &str)| rest.chars().all(|it| "ukhpPGHSDIWebR".contains(it));
    event.rsplit_once(':').filter(are_modifiers).map_or(event, |it| it.0)
}
