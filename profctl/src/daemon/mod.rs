//! One daemon or many, as the commands ask them.

mod absent;
mod answer;
mod comparison;
mod connect;
mod gaps;
mod recording;
mod timeline;
mod times;
mod windows;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use profd_profile::{
    Criteria, FlameGraph, FlameGraphOptions, StackFilter, Table, TableOptions, View,
};
use profd_proto::v1;
use profd_query::{
    Answer, Change, Events, LabelFilter, LabelKey, Labels, LabelsOptions, MAX_LABEL_ENTRIES,
    MAX_SERIES, MAX_STEPS, ProfileSource, Query, Summary, TimelineOptions,
};
use profd_rpc::client::{Client, Hosts};

pub(crate) use self::{
    absent::Absent,
    answer::{
        MOST_NANOSECONDS, TOO_MUCH_TIME, describe_range, flaws, to_json, warn,
        warn_of_missing_names,
    },
    connect::Connection,
    gaps::{MinCoverage, gaps_to_json, show_gaps},
    recording::Recording,
    timeline::{Step, Timeline},
    times::{ends, timestamp},
};
use crate::{
    console::{self, UsageError},
    origin::Origin,
    time::Range,
};

#[derive(Clone)]
pub(crate) struct Daemon {
    pub(crate) reach: Reach,
    /// What messages call it.
    pub(crate) name: String,
    /// Whether it runs in this process, where nobody can ask it afterwards.
    is_embedded: bool,
}

#[derive(Clone)]
pub(crate) enum Reach {
    One(Client),
    Many(Hosts),
}

/// Makes a call of [`ProfileSource`] on a [`Daemon`].
macro_rules! ask {
    ($daemon:expr, |$source:ident| $answer:expr) => {
        match &$daemon.reach {
            $crate::daemon::Reach::One($source) => $answer.await,
            $crate::daemon::Reach::Many($source) => $answer.await,
        }
    };
    ($daemon:expr, $call:ident($($argument:expr),*)) => {
        match &$daemon.reach {
            $crate::daemon::Reach::One(client) => client.$call($($argument),*).await,
            $crate::daemon::Reach::Many(hosts) => hosts.$call($($argument),*).await,
        }
    };
}
use ask;

impl Daemon {
    fn new(reach: Reach) -> Self {
        let name = match &reach {
            Reach::One(client) => client.name.clone(),
            Reach::Many(hosts) => format!("{} hosts", hosts.count()),
        };
        Self { reach, name, is_embedded: false }
    }

    /// Says what `profctl status` would, if a flawed answer came from the embedded sampler.
    pub(crate) async fn explain_flaws(&self, summary: &Summary) {
        if self.is_embedded
            && !flaws(summary).is_empty()
            && let Ok(status) = self.status().await
        {
            for v1::NamedCount { name, count } in status.truncation_reasons {
                console::note(format_args!(
                    "{count} stacks on this machine were truncated: {name}"
                ));
            }
            status.problems.iter().for_each(console::warn);
        }
    }

    pub(crate) async fn status(&self) -> Result<v1::StatusResponse> {
        match &self.reach {
            Reach::One(client) => Ok(client.status().await?),
            Reach::Many(_) => {
                bail!(UsageError("this takes one --target; `profctl status` takes many".to_owned()))
            }
        }
    }

    /// That of an answer to these criteria.
    pub(crate) async fn origin(&self, criteria: &Criteria, summary: &Summary) -> Origin {
        let host = match (summary.coverage.hosts, self.status().await) {
            (0, Ok(status)) => status.host,
            (1, _) => "1 host".to_owned(),
            (0, _) => self.name.clone(),
            (hosts, _) => format!("{hosts} hosts"),
        };
        let range = summary.coverage.range.as_ref().map(ends);
        Origin { host, selection: Vec::new(), range }.narrowed(&criteria.selector)
    }

    /// Also gives the time that the list covers.
    pub(crate) async fn labels(
        &self,
        range: Range,
        criteria: &Criteria,
        key: LabelKey,
    ) -> Result<(Labels, Range)> {
        let (daemon, [covered]) = self.widen([(range, criteria)]).await?;
        let options = LabelsOptions { key, limit: MAX_LABEL_ENTRIES };
        Ok((ask!(daemon, labels(&query(covered, criteria), &options))?, covered))
    }

    /// How much of the range has history.
    pub(crate) async fn covered(&self, range: Range, criteria: &Criteria) -> Result<Duration> {
        Ok(ask!(self, coverage(&query(range, criteria)))?.covered)
    }

    /// Also gives the time that it covers, unless it reaches the present.
    pub(crate) async fn timeline(
        &self,
        range: Range,
        criteria: &Criteria,
        step: Option<Duration>,
        group_by: Option<String>,
        stacks: StackFilter,
    ) -> Result<(Timeline, Option<Range>)> {
        let (daemon, covered) = self.widen_past(range, criteria).await?;
        let options = TimelineOptions {
            step: step.unwrap_or_default(),
            group_by,
            limit: MAX_SERIES,
            stacks,
            max_steps: if step.is_some_and(|it| it < Duration::from_secs(10)) {
                MAX_STEPS
            } else {
                0
            },
        };
        let mut timeline =
            ask!(daemon, timeline(&query(covered.unwrap_or(range), criteria), &options))?;
        windows::clip_gaps(range, &mut timeline.gaps, &mut timeline.host_gaps);
        let timeline = Timeline::new(timeline, criteria.profile_type);
        Ok((timeline.ok_or_else(|| anyhow!("{} sent a malformed timeline", self.name))?, covered))
    }

    pub(crate) async fn profile(
        &self,
        range: Range,
        criteria: &Criteria,
        labels: &LabelFilter,
    ) -> Result<Answer> {
        let (daemon, query) = self.widened(range, criteria).await?;
        Ok(clipped(range, ask!(daemon, profile(&query, labels))?))
    }

    /// With the samples' times, unless there are too many.
    pub(crate) async fn timed_profile(
        &self,
        range: Range,
        criteria: &Criteria,
        labels: &LabelFilter,
    ) -> Result<Answer> {
        let (daemon, query) = self.widened(range, criteria).await?;
        match ask!(daemon, profile(&Query { with_times: true, ..query.clone() }, labels)) {
            Err(error) if error.kind == profd_query::ErrorKind::Exhausted => {
                console::warn(
                    "there are too many samples to keep their times; ask for a shorter range or fewer processes",
                );
                self.profile(range, criteria, labels).await
            }
            answer => Ok(clipped(range, answer?)),
        }
    }

    pub(crate) async fn events(&self, range: Range, criteria: &Criteria) -> Result<Events> {
        let (daemon, query) = self.widened(range, criteria).await?;
        Ok(ask!(daemon, |source| profd_query::events(source, &query))?)
    }

    /// The first so many, each with its function and any deploy.
    pub(crate) async fn changes(
        &self,
        range: Range,
        criteria: &Criteria,
        limit: usize,
    ) -> Result<Answer<Vec<Change>>> {
        let (mut daemon, query) = self.widened(range, criteria).await?;
        let mut answer = clipped(range, ask!(daemon, changes(&query))?);
        answer.content.truncate(limit);
        if let Reach::Many(hosts) = &mut daemon.reach {
            *hosts = hosts.with_failures(answer.summary.coverage.failed_hosts.clone());
        }
        let events = if answer.content.is_empty() {
            Vec::new()
        } else {
            daemon.events(range, criteria).await?.list
        };
        for change in &mut answer.content {
            ask!(daemon, |source| profd_query::explain(source, &query, &events, change))?;
        }
        Ok(answer)
    }

    pub(crate) async fn table(
        &self,
        range: Range,
        criteria: &Criteria,
        view: &View,
        options: &TableOptions,
    ) -> Result<Answer<Table>> {
        let (daemon, query) = self.widened(range, criteria).await?;
        Ok(clipped(range, ask!(daemon, table(&query, view, options))?))
    }

    pub(crate) async fn flame_graph(
        &self,
        range: Range,
        criteria: &Criteria,
        view: &View,
        options: &FlameGraphOptions,
    ) -> Result<Answer<FlameGraph>> {
        let (daemon, query) = self.widened(range, criteria).await?;
        Ok(clipped(range, ask!(daemon, flame_graph(&query, view, options))?))
    }

    async fn widened(&self, range: Range, criteria: &Criteria) -> Result<(Self, Query)> {
        let (daemon, covered) = self.widen_past(range, criteria).await?;
        Ok((daemon, query(covered.unwrap_or(range), criteria)))
    }
}

fn query(range: Range, criteria: &Criteria) -> Query {
    Query { range: crate::time::time_range(range), criteria: criteria.clone(), with_times: false }
}

fn clipped<T>(asked: Range, mut answer: Answer<T>) -> Answer<T> {
    let coverage = &mut answer.summary.coverage;
    windows::clip_gaps(asked, &mut coverage.gaps, &mut coverage.host_gaps);
    answer
}
