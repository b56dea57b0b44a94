//! The calls of `profd.v1`, to one daemon or to many, in the client's own types.

mod absent;
mod answer;
mod comparison;
mod connect;
mod gaps;
mod timeline;
mod times;
mod totals;
mod windows;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use profd_profile::{Criteria, STATE};
use profd_proto::v1;
use profd_rpc::{
    client::{self, Client, Hosts, Recordings},
    server::request,
};

use self::times::time_range;
pub(crate) use self::{
    absent::Absent,
    answer::{Answer, MOST_NANOSECONDS, TOO_MUCH_TIME, flaws},
    connect::Connection,
    gaps::{Coverage, gaps_to_json, show_gaps},
    timeline::{Step, Timeline},
    times::{duration, ends, timestamp},
};
use crate::{
    console::{self, UsageError},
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

/// What to record.
#[derive(Clone, Default)]
pub(crate) struct Plan {
    pub(crate) criteria: Criteria,
    pub(crate) frequency: Option<u32>,
    pub(crate) duration: Option<Duration>,
    pub(crate) interval: Option<Duration>,
    pub(crate) tree: Option<v1::ProcessTree>,
    pub(crate) labels: Option<v1::LabelFilter>,
}

impl Daemon {
    fn new(reach: Reach) -> Self {
        let name = match &reach {
            Reach::One(client) => client.name.clone(),
            Reach::Many(hosts) => format!("{} hosts", hosts.count()),
        };
        Self { reach, name, is_embedded: false }
    }

    /// Says what `profctl status` would, if a flawed answer came from the embedded sampler.
    pub(crate) async fn explain_flaws(&self, answer: &Answer) {
        if self.is_embedded
            && !flaws(&answer.summary).is_empty()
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
            Reach::One(client) => client.status().await,
            Reach::Many(_) => {
                bail!(UsageError("this takes one --target; `profctl status` takes many".to_owned()))
            }
        }
    }

    /// Also gives the time that the list covers.
    pub(crate) async fn labels(
        &self,
        range: Range,
        criteria: &Criteria,
        label: &str,
    ) -> Result<(v1::ListLabelsResponse, Absent, Range)> {
        let (daemon, [covered]) = self.widen([(range, criteria)]).await?;
        let request = v1::ListLabelsRequest {
            range: Some(time_range(covered)),
            matchers: matchers(criteria),
            profile_type: request::encode_type(criteria.profile_type),
            label: label.to_owned(),
            limit: 0,
        };
        let (list, absent) = match &daemon.reach {
            Reach::One(client) => (client.labels(request).await?, Absent::default()),
            Reach::Many(hosts) => totals::labels(hosts, request).await?,
        };
        Ok((list, absent, covered))
    }

    /// Also gives the time that it covers, unless it reaches the present.
    pub(crate) async fn timeline(
        &self,
        range: Range,
        criteria: &Criteria,
        step: Option<Duration>,
        group_by: Option<&str>,
    ) -> Result<(Timeline, Option<Range>)> {
        let (daemon, covered) = self.widen_past(range, criteria).await?;
        let request = v1::TimelineRequest {
            range: Some(time_range(covered.unwrap_or(range))),
            matchers: matchers(criteria),
            profile_type: request::encode_type(criteria.profile_type),
            step: step.map(TryInto::try_into).transpose()?,
            group_by: group_by.unwrap_or_default().to_owned(),
            limit: 0,
        };
        let (mut response, mut absent) = match &daemon.reach {
            Reach::One(client) => (client.timeline(request).await?, Absent::default()),
            Reach::Many(hosts) => totals::timeline(hosts, request).await?,
        };
        windows::clip_gaps(range, &mut response.gaps, &mut absent.gaps);
        Timeline::new(response, criteria.profile_type, absent)
            .map(|timeline| (timeline, covered))
            .ok_or_else(|| anyhow!("{} sent a malformed timeline", self.name))
    }

    pub(crate) async fn query(
        &self,
        range: Range,
        criteria: &Criteria,
        labels: v1::LabelFilter,
    ) -> Result<Answer> {
        let (daemon, covered) = self.widen_past(range, criteria).await?;
        let request = query_request(covered.unwrap_or(range), criteria, labels);
        let answer = match &daemon.reach {
            Reach::One(client) => client.query(request).await?.unpack()?,
            Reach::Many(hosts) => hosts.query(request).await?,
        };
        Ok(answer_for(range, answer))
    }

    /// Of many hosts, both profiles have the same ones: those that cover both ranges.
    pub(crate) async fn query_both(
        &self,
        sides: [(Range, &Criteria); 2],
        labels: &v1::LabelFilter,
    ) -> Result<[Answer; 2]> {
        let (asked, (daemon, widened)) = (sides.map(|(range, _)| range), self.widen(sides).await?);
        let (covered, remark) = windows::separate(asked, widened, Timestamp::now())?;
        remark.into_iter().for_each(console::note);
        let [before, after] =
            [0, 1].map(|side| query_request(covered[side], sides[side].1, labels.clone()));
        let [before, after] = match &daemon.reach {
            Reach::One(client) if client.status().await?.collector.is_some() => {
                comparison::query_collector(client, [before, after]).await?
            }
            Reach::One(client) => comparison::query_one(client, [before, after]).await?,
            Reach::Many(hosts) => comparison::query_both(hosts, [before, after]).await?,
        };
        Ok([answer_for(asked[0], before), answer_for(asked[1], after)])
    }

    /// Returns once sampling is under way.
    pub(crate) async fn record(&self, plan: &Plan) -> Result<Recording> {
        let request = v1::RecordRequest {
            duration: plan.duration.map(TryInto::try_into).transpose()?,
            frequency: plan.frequency.unwrap_or(0),
            matchers: matchers(&plan.criteria),
            profile_type: request::encode_type(plan.criteria.profile_type),
            tree: plan.tree,
            interval: plan.interval.map(TryInto::try_into).transpose()?,
            labels: plan.labels.clone().map(|labels| with_state(labels, &plan.criteria)),
        };
        Ok(match &self.reach {
            Reach::One(client) => Recording::One(client.record(request).await?.into()),
            Reach::Many(hosts) => Recording::Many(hosts.record(request).await?.into()),
        })
    }
}

/// A recording under way. Dropping it cancels it.
pub(crate) enum Recording {
    One(Box<client::Recording>),
    Many(Box<Recordings>),
}

impl Recording {
    pub(crate) fn frequency(&self) -> u32 {
        match self {
            Self::One(recording) => recording.frequency,
            Self::Many(recordings) => recordings.frequency,
        }
    }

    pub(crate) fn warn_if_throttled(&self, plan: &Plan) {
        let allowed = self.frequency();
        if let Some(wanted) = plan.frequency.filter(|&wanted| wanted > allowed) {
            crate::console::warn(format_args!(
                "sampling at {allowed} Hz and not {wanted}, since the kernel would throttle more, and CPU times allow for that; for more samples, raise kernel.perf_event_max_sample_rate"
            ));
        }
    }

    /// The next profile. Cancelling the wait loses nothing.
    pub(crate) async fn next(&mut self) -> Result<Answer> {
        Ok(Answer::from(match self {
            Self::One(recording) => recording.next().await?.unpack()?,
            Self::Many(recordings) => recordings.next().await?.0,
        }))
    }

    /// Ends the recording, and gives what it has.
    pub(crate) async fn stop(&mut self) -> Result<Answer> {
        match self {
            Self::One(recording) => Ok(recording.stop().await?.unpack()?.into()),
            Self::Many(recordings) => {
                recordings.stopper().stop();
                self.next().await
            }
        }
    }
}

/// Keeps these labels alone.
pub(crate) fn only_labels(names: impl IntoIterator<Item: ToString>) -> v1::LabelFilter {
    let names = names.into_iter().map(|name| name.to_string()).collect();
    v1::LabelFilter { names, exclude: false }
}

/// A headline tells blocked time from runnable, unless the user has dropped the label.
fn with_state(mut labels: v1::LabelFilter, criteria: &Criteria) -> v1::LabelFilter {
    if criteria.profile_type.has_off_cpu() && !labels.exclude {
        labels.names.push(STATE.to_owned());
    }
    labels
}

fn query_request(range: Range, criteria: &Criteria, labels: v1::LabelFilter) -> v1::QueryRequest {
    v1::QueryRequest {
        range: Some(time_range(range)),
        matchers: matchers(criteria),
        profile_type: request::encode_type(criteria.profile_type),
        labels: Some(with_state(labels, criteria)),
    }
}

fn answer_for(asked: Range, mut answer: client::Answer) -> Answer {
    windows::clip_gaps(asked, &mut answer.summary.gaps, &mut answer.summary.host_gaps);
    answer.into()
}

fn matchers(criteria: &Criteria) -> Vec<v1::Matcher> {
    criteria.selector.matchers().iter().map(request::encode).collect()
}
