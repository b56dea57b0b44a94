//! Adds up hosts' profiles as they arrive, so that only a few are held at a time.

use std::{num::NonZero, thread::available_parallelism, time::Duration};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream::BoxStream};
use profd_profile::{Criteria, Profile};
use profd_proto::v1::{HostGaps, ProfileSummary, QueryRequest, TimeRange};

use super::{Answer, Hosts, Packed, Parsed, Reply, Roll};
use crate::{
    losses::Losses,
    server::request,
    summary::{add_missing_frames, comments, ends},
};

/// About 2 GiB, if the hosts share their stacks.
const MAX_SAMPLES: usize = 30_000_000;
const MAX_PENDING_BINARIES: usize = 100;

/// Does `work` on each answer, on as many threads as there are CPUs.
pub fn in_parallel<T: Send + 'static, U: Send + 'static>(
    replies: BoxStream<'static, Reply<T>>,
    work: fn(T) -> Result<U>,
) -> BoxStream<'static, Reply<U>> {
    let spawn = move |Reply { host, outcome, turn }: Reply<T>| async move {
        let done = tokio::task::spawn_blocking(move || outcome.and_then(work)).await;
        Reply { host, outcome: done.unwrap_or_else(|panic| Err(panic.into())), turn }
    };
    replies.map(spawn).buffer_unordered(available_parallelism().map_or(1, NonZero::get)).boxed()
}

/// The profiles of hosts over the same time.
pub struct Sum {
    criteria: Criteria,
    total: Answer,
    longest: Duration,
}

impl Sum {
    /// For the answers to a request with these criteria.
    pub fn new(criteria: Criteria) -> Self {
        let profile_type = request::encode_type(criteria.profile_type);
        let summary = ProfileSummary { profile_type, ..ProfileSummary::default() };
        let total = Answer { profile: Profile::empty(criteria.profile_type), summary };
        Self { criteria, total, longest: Duration::ZERO }
    }

    /// Fails, with nothing added, if the answer does not fit.
    pub fn add(&mut self, host: &str, answer: Parsed) -> Result<()> {
        let Answer { profile, summary } = &mut self.total;
        ensure!(
            profile.samples().len() + answer.pprof.stacks() <= MAX_SAMPLES,
            "the merged profile is full at {MAX_SAMPLES} stacks; drop labels such as pid and tid"
        );
        // One without history is dated now, which would stretch the sum.
        if answer.summary.range.is_some() {
            profile.merge_pprof(&answer.pprof)?;
            profile.clear_comments();
            self.longest = self.longest.max(answer.covered());
        }
        add_summary(summary, host, answer.summary);
        Ok(())
    }

    /// Its duration is that of the longest, so that CPU time over it is the fleet's busy cores.
    pub fn finish(self, failures: Vec<profd_proto::v1::HostFailure>) -> Answer {
        let Answer { mut profile, mut summary } = self.total;
        summary.failed_hosts.extend(failures);
        summary.host_gaps.sort_by(|one, other| one.host.cmp(&other.host));
        profile.set_duration(self.longest);
        for comment in comments(&summary, self.longest, &self.criteria.selector) {
            profile.add_comment(comment);
        }
        Answer { profile, summary }
    }
}

fn add_summary(total: &mut ProfileSummary, host: &str, one: ProfileSummary) {
    let spans = [total.range, one.range].into_iter().flatten().filter_map(|range| ends(&range));
    let span = spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    total.range =
        span.map(|(start, end)| TimeRange { start: Some(start.into()), end: Some(end.into()) });
    total.samples = total.samples.saturating_add(one.samples);
    total.truncated_samples = total.truncated_samples.saturating_add(one.truncated_samples);
    Losses::from(&one).add_to(total);
    total.resolution =
        total.resolution.into_iter().chain(one.resolution).max_by_key(|it| it.seconds);
    total.hosts = total.hosts.saturating_add(one.hosts.max(1));
    total.failed_hosts.extend(one.failed_hosts);
    total.host_gaps.extend(one.host_gaps);
    if !one.gaps.is_empty() {
        total.host_gaps.push(HostGaps { host: host.to_owned(), gaps: one.gaps });
    }
    for mut missing in one.missing_frames {
        if missing.hosts.is_empty() {
            missing.hosts.push(host.to_owned());
        }
        add_missing_frames(&mut total.missing_frames, missing);
    }
    for binary in one.pending_binaries {
        let pending = &mut total.pending_binaries;
        if pending.len() < MAX_PENDING_BINARIES && !pending.contains(&binary) {
            pending.push(binary);
        }
    }
}

impl Hosts {
    /// One profile of all who answer. Its summary names the others.
    pub async fn query(&self, request: QueryRequest) -> Result<Answer> {
        let criteria = request::criteria(request.profile_type, request.matchers.clone())?;
        let asked = self.ask(move |client, _| async move { client.query(request).await });
        let mut replies = in_parallel(asked, Packed::parse);
        let (mut sum, mut roll) = (Sum::new(criteria), Roll::default());
        while let Some(Reply { host, outcome, .. }) = replies.next().await {
            roll.take(&host, outcome.and_then(|answer| sum.add(&host, answer)));
        }
        Ok(sum.finish(roll.close()?))
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, time::UNIX_EPOCH};

    use profd_profile::{ProfileBuilder, SourceLine};
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, failure_persistence: None, ..<_>::default() })]

        #[test]
        fn the_sum_is_exact_and_lasts_as_long_as_the_longest(
            hosts in vec((0..30_u64, 1..30_u64, vec(("[ab]", "[xyz]", 1..99_u64, 1..9_u64), 0..6)), 1..6),
        ) {
            let (mut sum, mut expected) = (Sum::new(Criteria::default()), BTreeMap::<_, (u64, u64)>::new());
            for (start, seconds, samples) in &hosts {
                let mut builder = ProfileBuilder::new();
                for (comm, function, count, period) in samples {
                    let stack = [builder.location(None, 0, &[SourceLine::named(function)])];
                    let labels = builder.labels(&[("comm", comm)]);
                    builder.sample(labels, &stack, *count, count * period);
                    let entry = expected.entry((&**comm, &**function)).or_default();
                    *entry = (entry.0 + count, entry.1 + count * period);
                }
                let [start, end] = [*start, start + seconds].map(|it| UNIX_EPOCH + Duration::from_secs(it));
                let profile = builder.finish(start, Duration::from_secs(*seconds), 1);
                let range = Some(TimeRange { start: Some(start.into()), end: Some(end.into()) });
                let summary = ProfileSummary { range, samples: profile.total_count(), ..<_>::default() };
                sum.add("host", Packed { pprof: profile.to_pprof(), summary }.parse().unwrap()).unwrap();
            }
            let Answer { profile, summary } = sum.finish(Vec::new());
            let rows = profile.samples().map(|it| {
                ((it.label("comm").unwrap(), it.frames().next().unwrap().name), (it.count, it.value))
            });
            prop_assert_eq!(rows.collect::<BTreeMap<_, _>>(), expected);
            prop_assert_eq!((summary.samples, summary.hosts as usize), (profile.total_count(), hosts.len()));
            prop_assert_eq!(Some(profile.duration().as_secs()), hosts.iter().map(|host| host.1).max());
        }
    }
}
