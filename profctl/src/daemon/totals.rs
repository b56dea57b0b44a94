//! Adds up many hosts' labels and timelines.

use std::{cmp::Reverse, collections::HashMap};

use anyhow::{Result, bail};
use futures_util::StreamExt;
use profd_proto::v1::{
    HostGaps, LabelEntry, ListLabelsRequest, ListLabelsResponse, TimelineRequest, TimelineResponse,
    TimelineSeries,
};
use profd_rpc::{
    client::{Hosts, Reply, Roll},
    losses::Losses,
    server::request::{MAX_LABEL_ENTRIES, MAX_SERIES, list_of_labels, profile_type},
};

use super::Absent;

const MOST_LABEL_VALUES: usize = 1 << 20;
/// At twice this many, the idlest are let go.
const KEPT_SERIES: usize = 1000;
const MOST_STEPS: usize = 4000;

pub(super) async fn labels(
    hosts: &Hosts,
    request: ListLabelsRequest,
) -> Result<(ListLabelsResponse, Absent)> {
    let profile_type = profile_type(request.profile_type)?;
    let mut replies = hosts.ask(move |client, _| async move { client.labels(request).await });
    let (mut times, mut roll) = (HashMap::<String, u64>::new(), Roll::default());
    let (mut total, mut omitted) = (0_u64, 0_u64);
    while let Some(Reply { host, outcome, .. }) = replies.next().await {
        let Some(list) = roll.take(&host, outcome) else { continue };
        total = total.saturating_add(list.nanoseconds);
        omitted = omitted.saturating_add(list.omitted);
        for LabelEntry { text, nanoseconds, .. } in list.entries {
            if times.len() < MOST_LABEL_VALUES || times.contains_key(&text) {
                let time = times.entry(text).or_default();
                *time = time.saturating_add(nanoseconds);
            } else {
                omitted = omitted.saturating_add(1);
            }
        }
    }
    let mut ranked: Vec<_> = times.into_iter().map(|(text, time)| (Reverse(time), text)).collect();
    ranked.sort_unstable();
    let entries = ranked.into_iter().map(|(time, text)| LabelEntry {
        text,
        nanoseconds: time.0,
        ..<_>::default()
    });
    let mut list = list_of_labels(entries, MAX_LABEL_ENTRIES as usize, total, profile_type);
    list.omitted = list.omitted.saturating_add(omitted);
    Ok((list, Absent { failed: roll.close()?, gaps: Vec::new() }))
}

/// A host with coarser windows raises the step, so all are asked again with the longest.
pub(super) async fn timeline(
    hosts: &Hosts,
    mut request: TimelineRequest,
) -> Result<(TimelineResponse, Absent)> {
    for _ in 0..3 {
        let asked = request.clone();
        let mut replies = hosts.ask(move |client, _| async move { client.timeline(asked).await });
        let (mut sum, mut roll, mut gaps) = (Steps::default(), Roll::default(), Vec::new());
        let mut do_all_fit = true;
        while let Some(Reply { host, outcome, .. }) = replies.next().await {
            let Some(mut timeline) = roll.take(&host, outcome) else { continue };
            request.step =
                request.step.into_iter().chain(timeline.step).max_by_key(|it| it.seconds);
            if !timeline.gaps.is_empty() {
                gaps.push(HostGaps { host, gaps: std::mem::take(&mut timeline.gaps) });
            }
            do_all_fit &= sum.add(timeline);
        }
        let failed = roll.close()?;
        if do_all_fit {
            gaps.sort_by(|one, other| one.host.cmp(&other.host));
            return Ok((sum.finish(), Absent { failed, gaps }));
        }
    }
    bail!("the hosts do not agree on a step; give a --step that is a multiple of 5m")
}

#[derive(Default)]
struct Steps {
    /// Without its series.
    total: Option<TimelineResponse>,
    series: HashMap<String, Vec<u64>>,
}

/// Hosts that answer later may have a step more.
fn combine(sums: &mut Vec<u64>, more: &[u64], join: fn(u64, u64) -> u64) {
    sums.resize(sums.len().max(more.len()).min(MOST_STEPS), 0);
    sums.iter_mut().zip(more).for_each(|(sum, &more)| *sum = join(*sum, more));
}

impl Steps {
    /// Whether its steps are those of the others.
    fn add(&mut self, one: TimelineResponse) -> bool {
        let TimelineResponse { start, step, .. } = one;
        let total = self.total.get_or_insert(TimelineResponse { start, step, ..<_>::default() });
        // The longest, so that CPU time over it is the busy cores of the whole fleet.
        combine(&mut total.covered_nanoseconds, &one.covered_nanoseconds, u64::max);
        combine(&mut total.nanoseconds, &one.nanoseconds, u64::saturating_add);
        let losses = Losses::from(&*total) + Losses::from(&one);
        combine(&mut total.lost_samples, &one.lost_samples, u64::saturating_add);
        total.lost_switches = losses.known_switches();
        let fits = (total.start, total.step) == (start, step);
        for TimelineSeries { value, nanoseconds } in one.series {
            combine(self.series.entry(value).or_default(), &nanoseconds, u64::saturating_add);
        }
        if self.series.len() > 2 * KEPT_SERIES {
            self.series = self.take_busiest(KEPT_SERIES).into_iter().collect();
        }
        fits
    }

    fn take_busiest(&mut self, most: usize) -> Vec<(String, Vec<u64>)> {
        let mut ranked: Vec<_> = self.series.drain().collect();
        ranked.sort_by_cached_key(|(value, times)| {
            (Reverse(times.iter().copied().fold(0, u64::saturating_add)), value.clone())
        });
        ranked.truncate(most);
        ranked
    }

    fn finish(mut self) -> TimelineResponse {
        let total = self.total.take().unwrap_or_default();
        let series = |(value, mut nanoseconds): (String, Vec<u64>)| {
            nanoseconds.resize(total.nanoseconds.len(), 0);
            TimelineSeries { value, nanoseconds }
        };
        let series = self.take_busiest(MAX_SERIES as usize).into_iter().map(series).collect();
        TimelineResponse { series, ..total }
    }
}
