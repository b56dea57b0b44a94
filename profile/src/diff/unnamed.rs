//! Code without symbols is named by an address, which means the same only in the same build.

use std::{borrow::Cow, collections::BTreeSet};

use crate::{
    index::{Map, Set},
    model::Profile,
};

/// What a profile has of the binaries with one file name.
#[derive(Default, PartialEq)]
struct Builds<'a> {
    ids: BTreeSet<&'a str>,
    /// Otherwise each of its addresses has a name of its own.
    has_functions: bool,
}

fn builds(profile: &Profile) -> Map<&str, Builds<'_>> {
    let mut all = Map::<_, Builds<'_>>::default();
    for frame in profile.tables.locations.ids().filter_map(|id| profile.frames_at(id).next()) {
        if let Some(mapping) = frame.mapping {
            let builds = all.entry(mapping.file_name()).or_default();
            builds.ids.insert(mapping.build_id);
            builds.has_functions =
                builds.has_functions || !frame.is_named && !frame.is_bare_address();
        }
    }
    all
}

/// Unless both sides have one and the same build of a binary, or only one has it at all, all of its
/// code without symbols becomes one function, which is named like the binary.
pub(super) fn match_up(mut sides: [&mut Profile; 2]) {
    let [before, after] = sides.each_ref().map(|side| builds(side));
    let is_comparable = |(name, builds): &(&&str, &Builds<'_>)| {
        let is_same =
            [&before, &after].iter().all(|side| side.get(*name).is_none_or(|it| it == *builds));
        is_same && builds.has_functions && builds.ids.len() == 1 && !builds.ids.contains("")
    };
    let comparable: Set<_> = before
        .iter()
        .chain(&after)
        .filter(is_comparable)
        .map(|(&name, _)| name.to_owned())
        .collect();
    for side in &mut sides {
        side.tables.locations.rename(
            |at, it| (at.kind, at.mapping, *it),
            |frame| {
                // Folded text has such names too, and no binaries.
                let is_kept = !frame.is_code() || comparable.contains(frame.module());
                let is_offset =
                    |(_, offset): &(_, &str)| !is_kept && u64::from_str_radix(offset, 16).is_ok();
                Cow::Borrowed(
                    frame.name.rsplit_once("+0x").filter(is_offset).map_or(frame.name, |it| it.0),
                )
            },
        );
    }
}
