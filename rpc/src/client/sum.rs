//! Adds up hosts' profiles as they arrive, so that only a few are held at a time.

use std::{num::NonZero, thread::available_parallelism};

use futures_util::{StreamExt, stream::BoxStream};
use profd_profile::{Packed, Profile, ProfileType};
use profd_query::{Answer, ErrorKind, HostFailure, Result, Summary};

use super::{calls::blocking, hosts::Reply};

/// About 2 GiB, if the hosts share their stacks.
const MAX_SAMPLES: usize = 30_000_000;

/// Does `work` on each answer, on as many threads as there are CPUs.
pub(super) fn in_parallel<T: Send + 'static, U: Send + 'static>(
    replies: BoxStream<'static, Reply<T>>,
    work: fn(T) -> Result<U>,
) -> BoxStream<'static, Reply<U>> {
    let spawn = move |Reply { host, outcome, permit }: Reply<T>| async move {
        Reply { host, outcome: blocking(move || outcome.and_then(work)).await, permit }
    };
    replies.map(spawn).buffer_unordered(available_parallelism().map_or(1, NonZero::get)).boxed()
}

/// The profiles of hosts over the same time.
pub(super) struct Sum(Answer);

impl Sum {
    pub(super) fn new(profile_type: ProfileType) -> Self {
        let summary = Summary { profile_type, ..Summary::default() };
        Self(Answer { content: Profile::empty(profile_type), summary })
    }

    pub(super) fn check_room(&self, answer: &Answer<Packed>) -> Result<()> {
        if self.0.content.samples().len() + answer.content.stacks() <= MAX_SAMPLES {
            return Ok(());
        }
        Err(ErrorKind::Exhausted.because(format!(
            "the merged profile is full at {MAX_SAMPLES} stacks; drop labels such as pid and tid"
        )))
    }

    /// Fails, with nothing added, if the answer does not fit.
    pub(super) fn add(&mut self, host: &str, answer: Answer<Packed>) -> Result<()> {
        self.check_room(&answer)?;
        // One without history is dated now, which would stretch the sum.
        if answer.summary.coverage.range.is_some() {
            let merged = self.0.content.merge_packed(&answer.content);
            merged.map_err(|error| ErrorKind::Internal.because(error.to_string()))?;
        }
        self.0.summary.add_host(host, answer.summary);
        Ok(())
    }

    pub(super) fn finish(self, failures: Vec<HostFailure>) -> Answer {
        let Self(mut answer) = self;
        answer.summary.coverage.failed_hosts.extend(failures);
        answer.content.set_duration(answer.summary.coverage.covered);
        answer
    }
}

#[cfg(test)]
mod tests {
    use std::{
        collections::BTreeMap,
        time::{Duration, UNIX_EPOCH},
    };

    use profd_profile::{ProfileBuilder, SourceLine};
    use profd_query::{Coverage, time::since_epoch};
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, failure_persistence: None, ..<_>::default() })]

        #[test]
        fn the_sum_is_exact_and_lasts_as_long_as_the_longest(
            hosts in vec((0..30_u64, 1..30_u64, vec(("[ab]", "[xyz]", 1..99_u64, 1..9_u64), 0..6)), 1..6),
        ) {
            let (mut sum, mut expected) = (Sum::new(ProfileType::CPU), BTreeMap::<_, (u64, u64)>::new());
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
                let range = Some(since_epoch(start)..since_epoch(end));
                let coverage = Coverage { range, covered: profile.duration(), ..<_>::default() };
                let summary = Summary { coverage, samples: profile.total_count(), ..<_>::default() };
                sum.add("host", Answer { content: Packed::parse(&profile.pack()).unwrap(), summary }).unwrap();
            }
            let Answer { content: profile, summary } = sum.finish(Vec::new());
            let rows = profile.samples().map(|it| {
                ((it.label("comm").unwrap(), it.frames().next().unwrap().name), (it.count, it.value))
            });
            prop_assert_eq!(rows.collect::<BTreeMap<_, _>>(), expected);
            prop_assert_eq!((summary.samples, summary.coverage.hosts as usize), (profile.total_count(), hosts.len()));
            prop_assert_eq!(Some(profile.duration().as_secs()), hosts.iter().map(|host| host.1).max());
        }
    }
}
