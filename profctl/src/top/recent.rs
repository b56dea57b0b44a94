//! The stretch of time that the live view adds up.

use std::{collections::VecDeque, time::Duration};

use profd_query::Answer;

/// Profiles are joined as they come, so that adding up the span costs the same at any length.
const MOST_SLICES: u32 = 20;
/// With no span, this is what bounds the memory: the oldest slice goes.
const MOST_STACKS_IN_A_SLICE: usize = 50_000;

pub(super) struct Recent {
    /// `None` is for as long as there is room.
    span: Option<Duration>,
    slices: VecDeque<Answer>,
}

impl Recent {
    pub(super) fn new(span: Option<Duration>) -> Self {
        Self { span, slices: VecDeque::new() }
    }

    pub(super) fn clear(&mut self) {
        self.slices.clear();
    }

    pub(super) fn push(&mut self, answer: Answer) {
        let length = self.span.map_or(Duration::MAX, |span| span / MOST_SLICES);
        let has_room = |last: &&mut Answer| {
            last.content.duration().saturating_add(answer.content.duration() / 2) < length
                && last.content.samples().len() < MOST_STACKS_IN_A_SLICE
        };
        match self.slices.back_mut().filter(has_room) {
            Some(last) => join(last, &answer),
            None => self.slices.push_back(answer),
        }
        while self.slices.len() > 2 * MOST_SLICES as usize || self.oldest_is_due() {
            self.slices.pop_front();
        }
    }

    /// Half a slice of slack keeps the length steady although slices vary a little.
    fn oldest_is_due(&self) -> bool {
        let mut lengths = self.slices.iter().map(|slice| slice.content.duration());
        let half = lengths.next().unwrap_or_default() / 2;
        let length = lengths.fold(half, Duration::saturating_add);
        self.slices.len() > 1 && self.span.is_some_and(|span| length > span)
    }

    /// `None` until something has arrived.
    pub(super) fn sum(&self) -> Option<Answer> {
        let mut sum = self.slices.front()?.clone();
        self.slices.iter().skip(1).for_each(|slice| join(&mut sum, slice));
        Some(sum)
    }
}

fn join(sum: &mut Answer, next: &Answer) {
    if sum.content.append(&next.content).is_err() {
        // Another daemon has taken over, and measures something else.
        return sum.clone_from(next);
    }
    sum.summary.append(&next.summary);
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use profd_profile::{ProfileBuilder, SourceLine};
    use profd_query::Summary;

    use super::*;

    const HALF: Duration = Duration::from_millis(500);

    /// After half-second profiles of one sample each, the samples and seconds that are in.
    fn after(profiles: u32, span: Option<u64>) -> (u64, u64) {
        let mut recent = Recent::new(span.map(Duration::from_secs));
        for number in 0..profiles {
            let mut builder = ProfileBuilder::new();
            let stack = [builder.location(None, 0, &[SourceLine::named("work")])];
            let labels = builder.labels(&[]);
            builder.sample(labels, &stack, 1, 1);
            let profile = builder.finish(UNIX_EPOCH + HALF * number, HALF, 1);
            recent.push(Answer {
                content: profile,
                summary: Summary { samples: 1, ..<_>::default() },
            });
        }
        let sum = recent.sum().unwrap();
        assert_eq!(sum.summary.samples, sum.content.total_count());
        (sum.summary.samples, sum.content.duration().as_secs())
    }

    #[test]
    fn old_samples_leave_with_their_time() {
        assert_eq!(after(6, Some(10)), (6, 3));
        assert_eq!(after(100, Some(10)), (20, 10));
        assert_eq!(after(3000, Some(300)), (600, 300));
        assert_eq!(after(3000, None), (3000, 1500));
    }
}
