//! The waits that are going on, and how far each has been counted.
//!
//! Only time that the sampler reports is counted, and none of it twice.

use std::ops::Range;

use foldhash::HashMap;

use super::{recordings::RecordingId, series::Series};
use crate::{
    clock::{Timestamp, nanoseconds},
    labels::{State, Task},
    sampler::{Pid, Progress, WaitId},
    tally::{Frame, Marker, Weight},
};

const MAX_WAITS: usize = 1 << 18;
/// 64 MiB. Past it, a wait keeps its time and loses its stack.
const MAX_FRAMES: usize = 1 << 22;

/// Who waits, and where.
pub(super) struct Site {
    pub task: Task,
    pub trees: Vec<RecordingId>,
    pub frames: Vec<Frame>,
}

impl Site {
    /// Adds the part of `stretch` that is `time` to each window that has some of it.
    pub(super) fn count(&self, stretch: &Stretch, time: &Range<Timestamp>, windows: &mut Series) {
        windows.spread(time, |tally, part| {
            let has_switch = stretch.is_switch && part.start == stretch.time.start;
            let weight = Weight {
                samples: if has_switch { stretch.weight } else { 0 },
                nanoseconds: nanoseconds(part.end.since(part.start)) * stretch.weight,
            };
            tally.add_wait(&self.task, &self.frames, weight);
        });
    }
}

/// A part of a wait, in one state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stretch {
    pub state: State,
    pub time: Range<Timestamp>,
    /// How many times it counts.
    pub weight: u64,
    /// Whether it starts with the thread leaving a CPU.
    pub is_switch: bool,
}

struct Wait {
    /// `None` while its sample is being finished.
    site: Option<Site>,
    /// What was reported in the meantime.
    owed: Vec<Stretch>,
    counted_until: Timestamp,
    heard_at: Timestamp,
    is_over: bool,
}

#[derive(Default)]
pub(super) struct Waits {
    table: HashMap<WaitId, Wait>,
    /// By thread, the last wait that has ended since the census began, which may yet report it.
    ended: HashMap<u64, Timestamp>,
    frames: usize,
    /// Those that found the table full.
    pub dropped: u64,
}

impl Waits {
    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    /// Makes room for a wait whose sample has come, and says whether that sample is wanted.
    pub(super) fn open(&mut self, id: WaitId, time: Timestamp) -> bool {
        let has_ended = self.ended.get(&id.thread).is_some_and(|&last| id.began <= last);
        if has_ended || self.table.contains_key(&id) {
            return false;
        }
        if self.table.len() >= MAX_WAITS {
            self.dropped += 1;
            return false;
        }
        let (owed, counted_until) = (Vec::new(), id.began);
        self.table
            .insert(id, Wait { site: None, owed, counted_until, heard_at: time, is_over: false });
        true
    }

    /// Takes a wait's finished sample, and counts what had to wait for that.
    pub(super) fn place(
        &mut self,
        id: WaitId,
        mut site: Site,
        mut count: impl FnMut(&mut Site, &Stretch),
    ) {
        let Some(wait) = self.table.get_mut(&id) else { return };
        for stretch in std::mem::take(&mut wait.owed) {
            count(&mut site, &stretch);
        }
        if wait.is_over {
            self.table.remove(&id);
            return;
        }
        if self.frames + site.frames.len() > MAX_FRAMES {
            site.frames = vec![Frame::Marker(Marker::Truncated)];
        }
        self.frames += site.frames.len();
        wait.site = Some(site);
    }

    /// Counts a wait up to `until`, leaving out what lies before `floor`.
    pub(super) fn advance(
        &mut self,
        progress: &Progress,
        (floor, until): (Timestamp, Timestamp),
        mut count: impl FnMut(&mut Site, &Stretch),
    ) {
        let Progress { id, woken, weight, began_with_a_switch, is_over } = *progress;
        let Some(wait) = self.table.get_mut(&id).filter(|wait| !wait.is_over) else { return };
        let from = wait.counted_until.max(floor);
        let woken = woken.unwrap_or(until).min(until).max(from);
        for (state, time) in [(State::Blocked, from..woken), (State::Runnable, woken..until)] {
            let is_switch = began_with_a_switch && time.start == id.began;
            let stretch = Stretch { state, time, weight, is_switch };
            match &mut wait.site {
                _ if stretch.time.is_empty() => {}
                Some(site) => count(site, &stretch),
                None => wait.owed.push(stretch),
            }
        }
        (wait.counted_until, wait.heard_at, wait.is_over) = (until.max(from), until, is_over);
        if is_over {
            if self.ended.len() >= MAX_WAITS {
                self.ended.clear();
            }
            self.ended.insert(id.thread, id.began);
            if let Some(site) = &wait.site {
                self.frames -= site.frames.len();
                self.table.remove(&id);
            }
        }
    }

    pub(super) fn begin_census(&mut self) {
        self.ended.clear();
    }

    /// Forgets the waits of which nothing has been heard since `time`. Their ends were lost.
    pub(super) fn forget_silent(&mut self, time: Timestamp) {
        self.table.retain(|_, wait| {
            wait.is_over |= wait.heard_at < time;
            let gone = wait.site.as_ref().filter(|_| wait.is_over);
            self.frames -= gone.map_or(0, |site| site.frames.len());
            gone.is_none()
        });
        self.table.shrink_to(2 * self.table.len());
        self.ended.shrink_to(2 * self.ended.len());
    }

    /// The threads of `pid` that are waiting already belong to a recording of its tree too.
    pub(super) fn join_tree(&mut self, pid: Pid, trees: &[RecordingId]) {
        let sites = self.table.values_mut().filter_map(|wait| wait.site.as_mut());
        sites.filter(|site| site.task.image.pid == pid).for_each(|site| site.trees = trees.into());
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{labels::Image, sampler::TaskName};

    const ID: WaitId = WaitId { thread: 1, began: Timestamp(100) };

    fn site() -> Site {
        let (image, name, state) = (Image::new(1), TaskName::default(), State::Blocked);
        let task =
            Task { image, tid: 1, process_name: name, thread_name: name, cgroup: None, state };
        Site { task, trees: Vec::new(), frames: vec![Frame::Marker(Marker::Jit)] }
    }

    fn report(waits: &mut Waits, woken: u64, until: u64, is_over: bool) -> Vec<Stretch> {
        let woken = (woken <= until).then_some(Timestamp(woken));
        let progress = Progress { id: ID, woken, weight: 1, began_with_a_switch: true, is_over };
        let mut counted = Vec::new();
        waits
            .advance(&progress, (Timestamp(0), Timestamp(until)), |_, it| counted.push(it.clone()));
        counted
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_moment_counts_once_whenever_censuses_and_the_stack_come(
            (blocked, runnable) in (0..50_u64, 1..50_u64),
            censuses in vec(0..100_u64, 0..6),
            stack_comes_at in 0..8_usize,
        ) {
            let (woken, end) = (100 + blocked, 100 + blocked + runnable);
            let censuses = censuses.iter().map(|part| (100 + (end - 100) * part / 100, false));
            let reports: Vec<_> = censuses.chain([(end, true), (end + 1, false)]).collect();
            let (early, late) = reports.split_at(stack_comes_at.min(reports.len()));

            let (mut waits, mut counted) = (Waits::default(), Vec::new());
            prop_assert!(waits.open(ID, ID.began));
            for &(until, is_over) in early {
                prop_assert!(report(&mut waits, woken, until, is_over).is_empty());
            }
            waits.place(ID, site(), |_, it| counted.push(it.clone()));
            for &(until, is_over) in late {
                counted.extend(report(&mut waits, woken, until, is_over));
                prop_assert!(!waits.open(ID, Timestamp(until)));
            }

            let time_in = |state| -> u64 {
                let stretches = counted.iter().filter(|it| it.state == state);
                stretches.map(|it| it.time.end.0 - it.time.start.0).sum()
            };
            prop_assert_eq!([State::Blocked, State::Runnable].map(time_in), [blocked, runnable]);
            prop_assert_eq!(counted.iter().filter(|it| it.is_switch).count(), 1);
            prop_assert_eq!((waits.len(), waits.frames), (0, 0));
        }
    }

    #[test]
    fn a_wait_whose_end_was_lost_is_forgotten() {
        let mut waits = Waits::default();
        waits.open(ID, ID.began);
        waits.place(ID, site(), |_, _| {});
        assert_eq!(report(&mut waits, u64::MAX, 200, false).len(), 1);
        waits.forget_silent(Timestamp(200));
        assert_eq!(waits.len(), 1);
        waits.forget_silent(Timestamp(201));
        assert_eq!((waits.len(), waits.frames), (0, 0));
    }
}
