//! Where one function's time comes from, and where it goes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use profd_profile::{Frame, Profile};

use crate::breakdown::Amount;

pub(crate) const ROOT: &str = "[root]";
pub(crate) const OWN: &str = "[self]";

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Callers,
    Callees,
}

/// The function's total, and its parts, largest first.
pub(crate) type Split<T> = (Amount, Vec<(T, Amount)>);

/// A frame's name, and its binary's.
pub(crate) fn identify<'a>(frame: &Frame<'a>) -> (&'a str, &'a str) {
    (frame.name, frame.mapping.map_or("", |mapping| mapping.file_name()))
}

/// By the function next to it.
pub(crate) fn neighbours(
    profile: &Profile,
    is_wanted: impl Fn(&Frame<'_>) -> bool,
    direction: Direction,
) -> Split<(&str, &str)> {
    split(profile, is_wanted, |frames, index| match direction {
        Direction::Callers => frames[..index].last().map_or((ROOT, ""), identify),
        Direction::Callees => frames.get(index + 1).map_or((OWN, ""), identify),
    })
}

/// By its source file and line, with what is called from there.
pub(crate) fn lines(
    profile: &Profile,
    is_wanted: impl Fn(&Frame<'_>) -> bool,
) -> Split<(&str, u32)> {
    split(profile, is_wanted, |frames, index| (frames[index].file, frames[index].line))
}

fn split<'a, T: Ord>(
    profile: &'a Profile,
    is_wanted: impl Fn(&Frame<'_>) -> bool,
    part: impl Fn(&[Frame<'a>], usize) -> T,
) -> Split<T> {
    let mut total = Amount::default();
    let mut amounts = BTreeMap::<_, Amount>::new();
    for sample in profile.samples().filter(|sample| sample.frames().any(|it| is_wanted(&it))) {
        total.add(Amount::of_sample(&sample));
        let frames: Vec<_> = sample.frames().collect();
        let found = (0..frames.len()).filter(|&index| is_wanted(&frames[index]));
        // A set, so that recursion counts a sample once for each part.
        for part in found.map(|index| part(&frames, index)).collect::<BTreeSet<_>>() {
            amounts.entry(part).or_default().add(Amount::of_sample(&sample));
        }
    }
    let mut amounts = Vec::from_iter(amounts);
    amounts.sort_by_key(|(_, amount)| Reverse(amount.value));
    (total, amounts)
}
