//! Two ranges of time from the same hosts, since a host that is in only one would read as a change.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use profd_profile::{Criteria, Matcher, Operator};
use profd_query::{Answer, Coverage, LabelFilter, ProfileSource, Query, hosts_covering_both};
use profd_rpc::client::{Client, Hosts};

use super::{Daemon, Reach, clipped, query, windows};
use crate::{
    console::{self, some_of},
    time::Range,
};

impl Daemon {
    /// Of many hosts, both profiles have the same ones: those that cover both ranges.
    pub(crate) async fn profiles_to_compare(
        &self,
        sides: [(Range, &Criteria); 2],
        labels: &LabelFilter,
    ) -> Result<[Answer; 2]> {
        let (asked, (daemon, widened)) = (sides.map(|(range, _)| range), self.widen(sides).await?);
        let (covered, remark) = windows::separate(asked, widened, Timestamp::now())?;
        remark.into_iter().for_each(console::note);
        let queries = [0, 1].map(|side| query(covered[side], sides[side].1));
        let [before, after] = match &daemon.reach {
            Reach::One(client) => of_server(client, queries, labels).await?,
            Reach::Many(hosts) => of_hosts(hosts, queries, labels).await?,
        };
        Ok([clipped(asked[0], before), clipped(asked[1], after)])
    }
}

/// Without the selectors, which may choose other hosts on each side.
fn unselected(queries: &[Query; 2]) -> [Query; 2] {
    queries.clone().map(|Query { range, criteria, with_times }| Query {
        with_times,
        range,
        criteria: Criteria { profile_type: criteria.profile_type, ..Criteria::default() },
    })
}

async fn of_hosts(hosts: &Hosts, queries: [Query; 2], labels: &LabelFilter) -> Result<[Answer; 2]> {
    let sides = hosts.coverages(&unselected(&queries)).await?;
    let sides: [_; 2] = sides.try_into().expect("there is one for each query");
    let failures = [&sides[0].failed_hosts[..], &sides[1].failed_hosts].concat();
    let has_failed = |host: &str| failures.iter().any(|failure| failure.host == host);
    let (covering, _) = partition(&sides)?;
    // Those that have failed do so again at once, and so are named in the answer.
    let hosts = hosts.only(|host| covering.binary_search(&host).is_ok() || has_failed(host));
    let answers = hosts.with_failures(failures.clone()).profiles(&queries, labels).await?;
    Ok(answers.try_into().expect("there is one for each query"))
}

/// A collector is told which of its hosts to leave out.
async fn of_server(
    client: &Client,
    mut queries: [Query; 2],
    labels: &LabelFilter,
) -> Result<[Answer; 2]> {
    let [before, after] = unselected(&queries);
    let sides: [_; 2] = tokio::try_join!(client.coverage(&before), client.coverage(&after))?.into();
    if sides.iter().any(|side| side.by_host.len() < side.hosts as usize) {
        console::warn("there are too many hosts to tell which have both ranges, so all count");
    } else if sides.iter().any(|side| side.hosts > 0)
        && let (covering, others) = partition(&sides)?
        && !others.is_empty()
    {
        // A request has a limited size.
        let (operator, hosts) = if covering.len() < others.len() {
            (Operator::Equal, covering)
        } else {
            (Operator::NotEqual, others)
        };
        let only =
            [Matcher::new("host", operator, hosts.into_iter().map(str::to_owned).collect())?];
        for query in &mut queries {
            query.criteria = query.criteria.narrowed(&only);
        }
    }
    Ok([client.profile(&queries[0], labels).await?, client.profile(&queries[1], labels).await?])
}

/// Those that cover both ranges, and the others, which it names on stderr.
fn partition(sides: &[Coverage; 2]) -> Result<(Vec<&str>, Vec<&str>)> {
    let (covering, others) = hosts_covering_both(sides);
    ensure!(
        !covering.is_empty(),
        "no host has history in both ranges; `profctl status` shows how far it goes"
    );
    if !others.is_empty() {
        let names = some_of(&others);
        console::warn(format_args!("left out, for lack of history in one of the ranges: {names}"));
    }
    Ok((covering, others))
}
