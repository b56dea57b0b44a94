//! Two ranges of time from the same hosts, since a host that is in only one would read as a change.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use profd_proto::v1::{
    self, HostFailure, LabelEntry, ListLabelsRequest, QueryRequest, TimelineRequest,
    matcher::Operator,
};
use profd_rpc::{
    client::{Answer, Client, Hosts, Packed, Reply, Roll, Sum, in_parallel},
    server::request::criteria,
};

use crate::console::{self, some_of};

/// A host covers a range if it has this share of the history that the best host has.
const LEAST_PERCENT: u64 = 90;

pub(super) async fn query_both(hosts: &Hosts, requests: [QueryRequest; 2]) -> Result<[Answer; 2]> {
    let (covering, mut failures) = covering_both(hosts, requests.clone()).await?;
    let [first, second] = requests.clone().map(|it| criteria(it.profile_type, it.matchers));
    let [before, after] = requests;
    let asked = covering.ask(move |client, _| async move {
        Ok([client.query(before).await?, client.query(after).await?])
    });
    let both = |[before, after]: [Packed; 2]| Ok([before.parse()?, after.parse()?]);
    let mut replies = in_parallel(asked, both);
    let (mut sums, mut roll) = ([Sum::new(first?), Sum::new(second?)], Roll::default());
    while let Some(Reply { host, outcome, .. }) = replies.next().await {
        for (sum, answer) in sums.iter_mut().zip(roll.take(&host, outcome).into_iter().flatten()) {
            sum.add(&host, answer)?;
        }
    }
    failures.extend(roll.close()?);
    let [before, after] = sums;
    Ok([before.finish(failures), after.finish(Vec::new())])
}

async fn covering_both(
    hosts: &Hosts,
    requests: [QueryRequest; 2],
) -> Result<(Hosts, Vec<HostFailure>)> {
    let mut replies = hosts.ask(move |client, _| async move {
        Ok([history_in(&client, &requests[0]).await?, history_in(&client, &requests[1]).await?])
    });
    let (mut times, mut roll) = (BTreeMap::new(), Roll::default());
    while let Some(Reply { host, outcome, .. }) = replies.next().await {
        times.extend(roll.take(&host, outcome).map(|time| (host, time)));
    }
    let failures = roll.close()?;
    let (covering, _) = partition(&times)?;
    Ok((hosts.only(|host| covering.binary_search(&host).is_ok()), failures))
}

/// The same for a collector, which is told whom to leave out.
pub(super) async fn query_collector(
    client: &Client,
    mut requests: [QueryRequest; 2],
) -> Result<[Answer; 2]> {
    let mut times = BTreeMap::<String, [u64; 2]>::new();
    for (side, &QueryRequest { range, profile_type, .. }) in requests.iter().enumerate() {
        let labels =
            ListLabelsRequest { range, profile_type, label: "host".to_owned(), ..<_>::default() };
        let hosts = client.labels(labels).await?;
        if hosts.omitted > 0 {
            console::warn("there are too many hosts to tell which have both ranges, so all count");
            times.clear();
            break;
        }
        let is_told = |entry: &LabelEntry| entry.covered_nanoseconds > 0;
        ensure!(
            hosts.entries.is_empty() || hosts.entries.iter().any(is_told),
            "{} does not say which hosts have both ranges; upgrade it",
            client.name
        );
        for LabelEntry { text: host, covered_nanoseconds, .. } in hosts.entries {
            times.entry(host).or_default()[side] = covered_nanoseconds;
        }
    }
    let (covering, others) = if times.is_empty() { <_>::default() } else { partition(&times)? };
    if !others.is_empty() {
        // A request has a limited size.
        let (operator, hosts) = if covering.len() < others.len() {
            (Operator::Equal, covering)
        } else {
            (Operator::NotEqual, others)
        };
        let values = hosts.into_iter().map(str::to_owned).collect();
        let matcher = v1::Matcher { label: "host".to_owned(), operator: operator.into(), values };
        for request in &mut requests {
            request.matchers.push(matcher.clone());
        }
    }
    query_one(client, requests).await
}

pub(super) async fn query_one(
    client: &Client,
    [before, after]: [QueryRequest; 2],
) -> Result<[Answer; 2]> {
    Ok([client.query(before).await?.unpack()?, client.query(after).await?.unpack()?])
}

/// Those that cover both ranges, and the others, which it names on stderr.
fn partition(times: &BTreeMap<String, [u64; 2]>) -> Result<(Vec<&str>, Vec<&str>)> {
    let covering = choose(times);
    ensure!(
        !covering.is_empty(),
        "no host has history in both ranges; `profctl status` shows how far it goes"
    );
    let mut others: Vec<_> = times.keys().map(String::as_str).collect();
    others.retain(|host| covering.binary_search(host).is_err());
    if !others.is_empty() {
        let names = some_of(&others);
        console::warn(format_args!("left out, for lack of history in one of the ranges: {names}"));
    }
    Ok((covering, others))
}

/// In nanoseconds.
async fn history_in(client: &Client, query: &QueryRequest) -> Result<u64> {
    let step = Some(prost_types::Duration { seconds: 86_400, nanos: 0 });
    let QueryRequest { range, profile_type, .. } = *query;
    let timeline = client.timeline(TimelineRequest { range, profile_type, step, ..<_>::default() });
    Ok(timeline.await?.covered_nanoseconds.into_iter().fold(0, u64::saturating_add))
}

/// Sorted by name.
fn choose(times: &BTreeMap<String, [u64; 2]>) -> Vec<&str> {
    let in_both = || times.iter().filter(|(_, time)| !time.contains(&0));
    let best = [0, 1].map(|side| in_both().map(|(_, time)| time[side]).max().unwrap_or(0));
    let covers =
        |time: &[u64; 2]| (0..2).all(|side| time[side] >= best[side] / 100 * LEAST_PERCENT);
    in_both().filter(|(_, time)| covers(time)).map(|(host, _)| host.as_str()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_needs_nearly_the_history_of_the_best_in_both_ranges() {
        let times = [
            ("gone", [9000, 0]),
            ("joined midway", [500, 1000]),
            ("new", [0, 1000]),
            ("restarted", [1000, 950]),
            ("steady", [1000, 1000]),
        ];
        let times = times.map(|(host, time)| (host.to_owned(), time)).into();
        assert_eq!(choose(&times), ["restarted", "steady"]);
    }
}
