//! Where one function's time comes from, and where it goes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{frame::Frame, model::Profile, weight::Weight};

/// The caller of a function that is the root of its stack.
pub const ROOT: &str = "[root]";
/// The callee of a function that is the leaf of its stack.
pub const SELF: &str = "[self]";

/// Which side of a function is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// What calls it.
    Callers,
    /// What it calls.
    Callees,
}

/// The function's total, and its parts, largest first.
pub type Split<T> = (Weight, Vec<(T, Weight)>);

/// What a function, or one place in it, weighs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    /// By itself.
    pub own: Weight,
    /// With what is called from there.
    pub total: Weight,
}

impl Profile {
    /// The frames that `is_wanted` picks, by the name and the binary of the frame next to them.
    pub fn neighbours(
        &self,
        is_wanted: impl Fn(&Frame<'_>) -> bool,
        direction: Direction,
    ) -> Split<(&str, &str)> {
        self.split(is_wanted, |frames, index| {
            let (neighbour, end) = match direction {
                Direction::Callers => (frames[..index].last(), ROOT),
                Direction::Callees => (frames.get(index + 1), SELF),
            };
            neighbour.map_or((end, ""), |frame| (frame.name, frame.module()))
        })
    }

    /// The frames that `is_wanted` picks, by source file and line, with what is called from there.
    pub fn lines(&self, is_wanted: impl Fn(&Frame<'_>) -> bool) -> Split<(&str, u32)> {
        self.split(is_wanted, |frames, index| (frames[index].file, frames[index].line))
    }

    /// The frames that `is_wanted` picks, by what `place` makes of each, such as its line.
    pub fn places<'a, T: Ord>(
        &'a self,
        is_wanted: impl Fn(&Frame<'_>) -> bool,
        place: impl Fn(&Frame<'a>) -> T,
    ) -> BTreeMap<T, Share> {
        let (_, totals) = self.split(&is_wanted, |frames, index| place(&frames[index]));
        let share = |(place, total)| (place, Share { total, ..Share::default() });
        let mut shares: BTreeMap<_, _> = totals.into_iter().map(share).collect();
        for sample in self.samples() {
            if let Some(own) =
                sample.self_location().and_then(|it| self.frames_at(it).next()).filter(&is_wanted)
            {
                shares.entry(place(&own)).or_default().own += sample.weight();
            }
        }
        shares
    }

    fn split<'a, T: Ord>(
        &'a self,
        is_wanted: impl Fn(&Frame<'_>) -> bool,
        part: impl Fn(&[Frame<'a>], usize) -> T,
    ) -> Split<T> {
        let locations = self.tables.locations.ids();
        let has_it: Vec<_> =
            locations.map(|id| self.frames_at(id).any(|it| is_wanted(&it))).collect();
        let (mut total, mut weights) = (Weight::default(), BTreeMap::<_, Weight>::new());
        for sample in self.samples().filter(|it| it.locations().any(|id| has_it[id.0 as usize])) {
            total += sample.weight();
            let frames: Vec<_> = sample.frames().collect();
            let found = (0..frames.len()).filter(|&index| is_wanted(&frames[index]));
            // A set, so that recursion counts a sample once for each part.
            for part in found.map(|index| part(&frames, index)).collect::<BTreeSet<_>>() {
                *weights.entry(part).or_default() += sample.weight();
            }
        }
        let mut weights = Vec::from_iter(weights);
        weights.sort_by_key(|(_, weight)| Reverse(weight.value));
        (total, weights)
    }
}
