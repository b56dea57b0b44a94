//! Many hosts as one source. Each answer is that of all who gave one, and names the others.

use std::sync::Arc;

use futures_util::{StreamExt, future::try_join_all};
use profd_profile::Profile;
use profd_query::{
    Answer, Change, Coverage, ErrorKind, LabelFilter, Labels, LabelsOptions, MAX_LABEL_ENTRIES,
    MAX_SERIES, ProfileSource, Query, Ranking, Result, Summary, Timeline, TimelineOptions,
    TimelineSum, rank, time,
};
use tokio::sync::mpsc;

use super::{
    calls::blocking,
    chunks::{Compressed, parse},
    hosts::{Hosts, Outcomes, Reply},
    sum::{Sum, in_parallel},
};

/// About a million values. Further ones are counted as omitted.
const MAX_RANKING_BYTES: usize = 128 << 20;
const TIMELINE_TRIES: usize = 3;

impl Hosts {
    /// A profile for each query. A host counts in all of them or in none, and the first names those
    /// that do not.
    pub async fn profiles(&self, queries: &[Query], labels: &LabelFilter) -> Result<Vec<Answer>> {
        let request = Arc::new((queries.to_vec(), labels.clone()));
        let asked = self.ask(move |client, _| async move {
            let mut answers = Vec::new();
            for query in &request.0 {
                answers.push(client.compressed(query, &request.1).await?);
            }
            Ok(answers)
        });
        let parse_all =
            |all: Vec<Compressed>| all.into_iter().map(parse).collect::<Result<Vec<_>>>();
        let mut replies = in_parallel(asked, parse_all);
        let mut sums: Vec<_> =
            queries.iter().map(|it| Sum::new(it.criteria.profile_type)).collect();
        // Adding up has a thread of its own, so that further answers arrive meanwhile.
        let (sender, mut parsed) = mpsc::channel(1);
        let receiving = async move {
            while let Some(reply) = replies.next().await
                && sender.send(reply).await.is_ok()
            {}
        };
        let adding = blocking(move || {
            let mut outcomes = Outcomes::default();
            while let Some(Reply { host, outcome, .. }) = parsed.blocking_recv() {
                let add = |answers: Vec<_>| {
                    sums.iter().zip(&answers).try_for_each(|(sum, it)| sum.check_room(it))?;
                    sums.iter_mut().zip(answers).try_for_each(|(sum, it)| sum.add(&host, it))
                };
                outcomes.take(&host, outcome.and_then(add));
            }
            Ok((sums, outcomes))
        });
        let (sums, outcomes) = tokio::join!(receiving, adding).1?;
        let mut failures = outcomes.close()?;
        Ok(sums.into_iter().map(|sum| sum.finish(std::mem::take(&mut failures))).collect())
    }

    /// Likewise the coverage of each query. A host that has two names has the same one in all.
    pub async fn coverages(&self, queries: &[Query]) -> Result<Vec<Coverage>> {
        let request: Arc<[Query]> = queries.into();
        let mut replies = self.ask(move |client, _| async move {
            try_join_all(request.iter().map(|query| client.coverage(query))).await
        });
        let (mut sums, mut outcomes) =
            (vec![Coverage::default(); queries.len()], Outcomes::default());
        while let Some(Reply { host, outcome, .. }) = replies.next().await {
            for (sum, one) in sums.iter_mut().zip(outcomes.take(&host, outcome).unwrap_or_default())
            {
                sum.by_host.insert(host.clone(), one.covered);
                sum.add_host(&host, one);
            }
        }
        let failures = outcomes.close()?;
        if let Some(first) = sums.first_mut() {
            first.failed_hosts.extend(failures);
        }
        Ok(sums)
    }
}

impl ProfileSource for Hosts {
    async fn analyze<T: Send + 'static>(
        &self,
        query: &Query,
        labels: &LabelFilter,
        analysis: impl Fn(&mut Profile, &Summary) -> T + Send + Sync + 'static,
    ) -> Result<Answer<T>> {
        let answer = self.profiles(std::slice::from_ref(query), labels).await?.swap_remove(0);
        blocking(move || Ok(answer.analyzed(analysis))).await
    }

    async fn labels(&self, query: &Query, options: &LabelsOptions) -> Result<Labels> {
        // What is small on each host may be large on all together.
        let (query, all) =
            (query.clone(), LabelsOptions { limit: MAX_LABEL_ENTRIES, ..options.clone() });
        let mut replies =
            self.ask(move |client, _| async move { client.labels(&query, &all).await });
        let (mut ranking, mut outcomes) = (Ranking::new(MAX_RANKING_BYTES), Outcomes::default());
        let (mut total, mut omitted) = (0_u64, 0_u64);
        while let Some(Reply { host, outcome, .. }) = replies.next().await {
            let Some(list) = outcomes.take(&host, outcome) else { continue };
            let refused =
                list.entries.iter().filter(|(text, value)| ranking.add(text, *value).is_err());
            omitted = omitted.saturating_add(list.omitted).saturating_add(refused.count() as u64);
            total = total.saturating_add(list.total);
        }
        let list = ranking.into_labels(options.limit, total);
        let omitted = list.omitted.saturating_add(omitted);
        Ok(Labels { omitted, failed_hosts: outcomes.close()?, ..list })
    }

    /// A host with coarser windows raises the step, and then all are asked again with the longest.
    async fn timeline(&self, query: &Query, options: &TimelineOptions) -> Result<Timeline> {
        let mut step = options.step;
        for _ in 0..TIMELINE_TRIES {
            let (query, all) =
                (query.clone(), TimelineOptions { step, limit: MAX_SERIES, ..options.clone() });
            let mut replies =
                self.ask(move |client, _| async move { client.timeline(&query, &all).await });
            let (mut sum, mut outcomes, mut do_all_fit) =
                (TimelineSum::default(), Outcomes::default(), true);
            while let Some(Reply { host, outcome, .. }) = replies.next().await {
                let Some(timeline) = outcomes.take(&host, outcome) else { continue };
                step = step.max(time::duration(timeline.steps.length));
                do_all_fit &= sum.add_host(&host, timeline);
            }
            let failed_hosts = outcomes.close()?;
            if do_all_fit {
                return Ok(Timeline { failed_hosts, ..sum.finish(options.limit) });
            }
        }
        let advice = "the hosts do not agree on a step; give a --step that is a multiple of 5m";
        Err(ErrorKind::Precondition.because(advice))
    }

    /// Each host is judged by itself, where a change stands out most.
    async fn changes(&self, query: &Query) -> Result<Answer<Vec<Change>>> {
        let mut sum = Answer::<Vec<_>>::default();
        sum.summary.profile_type = query.criteria.profile_type;
        let query = query.clone();
        let mut replies = self.ask(move |client, status| async move {
            Ok((client.changes(&query).await?, status.host))
        });
        let mut outcomes = Outcomes::default();
        while let Some(Reply { host, outcome, .. }) = replies.next().await {
            let Some((Answer { content, summary }, name)) = outcomes.take(&host, outcome) else {
                continue;
            };
            // A collector's are of all its hosts.
            let name = if summary.coverage.hosts == 0 { name } else { String::new() };
            sum.content.extend(content.into_iter().map(|it| Change { host: name.clone(), ..it }));
            sum.summary.add_host(&host, summary);
            rank(&mut sum.content);
        }
        sum.summary.coverage.failed_hosts.extend(outcomes.close()?);
        Ok(sum)
    }

    async fn coverage(&self, query: &Query) -> Result<Coverage> {
        Ok(self.coverages(std::slice::from_ref(query)).await?.swap_remove(0))
    }
}
