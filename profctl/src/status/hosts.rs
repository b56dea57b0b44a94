//! The status of many hosts, a row each.

use anyhow::{Result, bail};
use futures_util::StreamExt;
use profd_proto::v1::StatusResponse;
use profd_rpc::client::{Hosts, Outcomes, Reply};
use serde_json::{Value, json};

use crate::{
    console::{self, PartialResult, percent, some_of},
    daemon::{Absent, timestamp},
    table,
};

pub(super) async fn show(hosts: &Hosts, as_json: bool) -> Result<()> {
    let mut replies = hosts.ask(|_, status| async { Ok(status) });
    let (mut statuses, mut outcomes) = (Vec::new(), Outcomes::default());
    while let Some(Reply { host, outcome, .. }) = replies.next().await {
        statuses.extend(outcomes.take(&host, outcome).map(|status| (host, status)));
    }
    statuses.sort_by(|one, other| (&one.1.host, &one.0).cmp(&(&other.1.host, &other.0)));
    let absent = Absent { failed: outcomes.close()?, gaps: Vec::new() };
    absent.warn_of_failures();
    let printed = if as_json {
        let host = |(target, status): &(String, StatusResponse)| {
            let mut host = super::to_json(status);
            host["target"] = json!(target);
            host
        };
        let [(key, failed), _] = absent.to_json();
        console::print_json(
            &json!({ "hosts": statuses.iter().map(host).collect::<Value>(), key: failed }),
        )
    } else {
        let header = [
            "HZ",
            "SAMPLES",
            "WHOLE",
            "LOST",
            "HOST",
            "TARGET",
            "VERSION",
            "HISTORY SINCE",
            "PROBLEMS",
        ];
        let rows = statuses.iter().map(|(target, status)| row(target, status));
        console::print(table::render(&header, 4, rows))
    };
    let idle: Vec<_> = statuses.iter().filter(|it| !it.1.sampling).map(|it| &it.0).collect();
    match idle.len() {
        0 => absent.check().and(printed),
        count if count == statuses.len() => bail!("no host is sampling; check their logs"),
        _ => bail!(PartialResult(format!("not sampling: {}", some_of(idle)))),
    }
}

fn row(target: &str, status: &StatusResponse) -> Vec<String> {
    let samples = status.samples.unwrap_or_default();
    let whole = percent(samples.total.saturating_sub(samples.truncated), samples.total);
    let oldest = status.history.and_then(|range| timestamp(range.start));
    let problems = super::problems(status);
    vec![
        if status.sampling { status.frequency.to_string() } else { "off".to_owned() },
        samples.total.to_string(),
        if samples.total > 0 { format!("{whole:.2}%") } else { "-".to_owned() },
        samples.lost.to_string(),
        status.host.clone(),
        target.to_owned(),
        status.version.clone(),
        oldest.map(|time| format!("{time:.0}")).unwrap_or_default(),
        match &problems[..] {
            [] => String::new(),
            [only] => table::cut(only, 60),
            [first, others @ ..] => {
                format!("{} (and {} more)", table::cut(first, 60), others.len())
            }
        },
    ]
}
