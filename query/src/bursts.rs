//! Spikes, by a cumulative sum (CUSUM) of the load above a threshold.
//!
//! A burst runs from where that sum leaves zero to its peak. Real loads come in bursts, so one is a spike
//! only if it is far larger than those that the same code has again and again.

use std::time::Duration;

use foldhash::HashMap;

use crate::{
    change::{Change, ChangeKind, MAX_CHANGES},
    error::{ErrorKind, Result},
    time::{self, Interval, MILLISECOND, Nanos, SECOND},
};

/// The threshold is this many times the mean load, and this many cores more.
const THRESHOLD: (f64, f64) = (1.2, 0.15);
/// The least time above the threshold, in nanoseconds.
const LEAST_EXCESS: f64 = 1e8;
const LEAST_TICKS: u64 = 6;
/// What happens this often is usual.
const USUAL: usize = 6;
const TIMES_THE_USUAL: f64 = 2.0;
/// A function's spike has sharper ends than its process's, which the usual load blurs. So it comes first
/// unless the process's is this much larger.
const FUNCTION_FACTOR: f64 = 1.8;
/// Chance alone gives a short spike in fewer than one of this many ranges.
const RANGES_FOR_EACH_FALSE_SPIKE: f64 = 100.0;
const TICK_MARGIN: Nanos = 100 * MILLISECOND;
/// The time constant of the recent load, in nanoseconds.
const RECENT: f64 = 30e9;
const TRACK_BYTES: usize = 600;

#[derive(Clone, Default)]
struct Burst {
    time: Interval,
    /// The recent load when it began.
    before: f64,
    excess: f64,
    value: f64,
    ticks: u64,
    is_chance: bool,
}

/// The bursts of one process, or of one function in it.
#[derive(Default)]
pub(crate) struct Track {
    /// Of all its samples, and the time that they were collected for.
    total: f64,
    covered: f64,
    /// The load's exponential moving average.
    recent: f64,
    /// From where the sum left zero up to now, and up to its peak.
    current: Burst,
    peak: Burst,
    /// Largest first.
    largest: Vec<Burst>,
}

pub(crate) struct Spike {
    pub change: Change,
    excess: f64,
}

impl Spike {
    /// Whether `other` is the same event, as another track or a coarser view has it.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let (own, its) = (&self.change.time, &other.change.time);
        self.change.process == other.change.process
            && !time::overlap(own, its).is_empty()
            && 2.0 * self.excess >= other.excess
            // A brief one on a long plateau is an event of its own.
            && (20 * time::length(its)).max(Duration::from_mins(1)) >= time::length(own)
    }
}

fn threshold(load: f64) -> f64 {
    THRESHOLD.0 * load + THRESHOLD.1
}

impl Track {
    pub(crate) fn new(total: f64, covered: f64) -> Self {
        Self { total, covered, ..Self::default() }
    }

    /// `time` is empty for a tick.
    pub(crate) fn add(&mut self, time: Interval, value: u64) {
        let threshold = threshold(self.total / self.covered);
        let pause = time.start - self.current.time.end;
        let decay = |time: f64| (-time / RECENT).exp();
        let (before, passed) = (self.recent, (time.end - self.current.time.end).max(1) as f64);
        self.recent += (1.0 - decay(passed)) * (value as f64 / passed - self.recent);
        self.current.excess -= threshold * pause.max(0) as f64;
        // A pause below zero is a clock that was set back.
        if self.current.excess <= 0.0 || pause < -SECOND {
            self.close();
            let before = before * decay(pause.max(0) as f64);
            self.current = Burst { time: time.clone(), before, ..Burst::default() };
        }
        self.current.time.end = time.end;
        self.current.excess += value as f64 - threshold * (time.end - time.start) as f64;
        self.current.value += value as f64;
        self.current.ticks += if time.is_empty() { 1 } else { LEAST_TICKS };
        if self.current.excess > self.peak.excess {
            self.peak = self.current.clone();
        }
    }

    fn close(&mut self) {
        let peak = std::mem::take(&mut self.peak);
        let rank = self.largest.partition_point(|it| it.excess >= peak.excess);
        if rank < USUAL && peak.excess > 0.0 {
            self.largest.truncate(USUAL - 1);
            self.largest.insert(rank, peak);
        }
    }

    /// Marks the bursts of ticks that the mean load could give by chance in so many `trials`, by the
    /// Chernoff bound on a Poisson count.
    fn mark_chance(&mut self, trials: f64) {
        self.close();
        let (load, least) =
            (self.total / self.covered, (trials * RANGES_FOR_EACH_FALSE_SPIKE).ln());
        for burst in &mut self.largest {
            let period = burst.value / burst.ticks as f64;
            let expected = load * ((burst.time.end - burst.time.start) as f64).max(1e6) / period;
            // The first tick only says where to look.
            let seen = (burst.ticks - 1) as f64;
            burst.is_chance = seen * (seen / expected).ln() - seen + expected < least;
        }
    }

    /// A burst within `margin` of an end of `whole` may be a step, and is left out.
    pub(crate) fn spikes(mut self, process: &str, whole: &Interval, margin: Nanos) -> Vec<Spike> {
        self.close();
        let least = self
            .largest
            .get(USUAL - 1)
            .map_or(0.0, |it| TIMES_THE_USUAL * it.excess)
            .max(LEAST_EXCESS);
        let is_spike = |it: &&Burst| {
            it.excess >= least
                && !it.is_chance
                && it.ticks >= LEAST_TICKS
                // A load that has crept up to the threshold crosses it by chance.
                && it.value >= threshold(it.before) * (it.time.end - it.time.start) as f64
                && it.time.start - margin >= whole.start
                && it.time.end + margin <= whole.end
        };
        let spike = |&Burst { ref time, excess, value, ticks, .. }: &Burst| {
            let (is_ticks, length) = (margin == TICK_MARGIN, (time.end - time.start) as f64);
            // Ticks span one period less than they stand for.
            let length = if is_ticks { length * ticks as f64 / (ticks - 1) as f64 } else { length };
            let levels =
                [(self.total - value) / (self.covered - length).max(1.0), value / length.max(1e6)];
            let end = if is_ticks { time.end + MILLISECOND } else { time.end };
            Spike {
                change: Change::new(ChangeKind::Spike, time.start..end, levels, process),
                excess,
            }
        };
        self.largest.iter().filter(is_spike).map(spike).collect()
    }
}

/// Where the ticks of one function in one process count.
#[derive(Clone, Copy)]
pub struct Tracks([usize; 2]);

/// What a [`Scan`](crate::Scan) gives its ticks to.
pub struct Bursts {
    /// By process, and by function or `None` for all.
    positions: HashMap<(String, Option<String>), usize>,
    tracks: Vec<Track>,
    bytes_left: usize,
    /// They are given twice, since a threshold depends on the mean.
    knows_totals: bool,
    /// The ticks of all tracks, at each of which a burst can begin.
    trials: u64,
}

impl Bursts {
    /// Largest first. `read` is [`Scan::ticks`](crate::Scan::ticks).
    pub(crate) fn find(
        bytes_left: usize,
        mut read: impl FnMut(&mut Self) -> Result<Vec<Interval>>,
    ) -> Result<Vec<Spike>> {
        let (positions, tracks) = Default::default();
        let mut bursts = Self { positions, tracks, bytes_left, knows_totals: false, trials: 0 };
        let windows = read(&mut bursts)?;
        let covered = windows.iter().map(|it| (it.end - it.start) as f64).sum();
        let Some(whole) = time::hull(windows) else { return Ok(Vec::new()) };
        bursts.tracks.iter_mut().for_each(|track| track.covered = covered);
        bursts.knows_totals = true;
        read(&mut bursts)?;
        let Self { positions, mut tracks, trials, .. } = bursts;
        for track in &mut tracks {
            track.mark_chance(trials as f64);
        }
        let of_track = |((process, function), position): ((String, Option<_>), usize)| {
            let spikes =
                std::mem::take(&mut tracks[position]).spikes(&process, &whole, TICK_MARGIN);
            let factor = if function.is_some() { FUNCTION_FACTOR } else { 1.0 };
            spikes.into_iter().map(move |it| (factor * it.excess, it))
        };
        let mut spikes: Vec<_> = positions.into_iter().flat_map(of_track).collect();
        spikes.sort_by(|one, other| other.0.total_cmp(&one.0));
        Ok(spikes.into_iter().take(10 * MAX_CHANGES).map(|it| it.1).collect())
    }

    /// Fails if they are new and there is no room for them.
    pub fn tracks(&mut self, process: &str, function: &str) -> Result<Tracks> {
        let known = self.tracks.len();
        let positions = [None, Some(function.to_owned())].map(|function| {
            *self.positions.entry((process.to_owned(), function)).or_insert_with(|| {
                self.tracks.push(Track::default());
                self.tracks.len() - 1
            })
        });
        let bytes = (self.tracks.len() - known) * (TRACK_BYTES + function.len());
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(|| {
            ErrorKind::Exhausted.because("there are too many functions; ask for a shorter range or fewer processes, or raise query_mib")
        })?;
        Ok(Tracks(positions))
    }

    /// Adds one tick, which is no earlier than the last.
    pub fn add(&mut self, Tracks(positions): Tracks, time: Nanos, value: u64) {
        for position in positions {
            let track = &mut self.tracks[position];
            if self.knows_totals {
                track.add(time..time, value);
            } else {
                track.total += value as f64;
                self.trials += 1;
            }
        }
    }
}
