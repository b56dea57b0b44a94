//! Which code lay at an address, and when.

use std::{
    collections::BTreeMap,
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use foldhash::HashMap;

use crate::clock::Timestamp;

/// How far back a lookup follows the uses of one address.
const MAX_USES: usize = 4096;
/// Ends a list of uses, or stands for those that were dropped from it.
const NO_USE: u32 = u32::MAX;
const FORGOTTEN: u32 = NO_USE - 1;

/// Code came to its address at some moment between these two.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    pub earliest: Timestamp,
    pub latest: Timestamp,
}

/// One entry of a file.
#[derive(Clone, Debug)]
pub(super) struct Code {
    /// Differs from that of every other that the table ever had.
    pub serial: u64,
    pub name: Arc<str>,
    arrival: Arrival,
    /// When a file that no longer had to list it took the place of its own.
    withdrawn: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Answer<'a> {
    Code(&'a Code),
    /// Nothing is listed, or it cannot be told which of several it was.
    Nothing,
    Forgotten,
}

/// Addresses with one past.
#[derive(Clone, Copy)]
struct Segment {
    end: u64,
    newest: u32,
}

#[derive(Clone, Copy)]
struct Use {
    code: u32,
    earlier: u32,
}

#[derive(Default)]
pub(super) struct Table {
    /// By start, and disjoint.
    segments: BTreeMap<u64, Segment>,
    uses: Vec<Use>,
    codes: Vec<Code>,
    name_bytes: usize,
    serial: u64,
    /// Whether addresses without a segment may once have had one.
    was_emptied: bool,
}

fn push<T>(list: &mut Vec<T>, entry: T) -> u32 {
    list.push(entry);
    u32::try_from(list.len() - 1).expect("its memory is capped long before")
}

impl Table {
    /// An estimate of the memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        48 * self.segments.len() + 12 * self.uses.len() + 96 * self.codes.len() + self.name_bytes
    }

    /// Entries must come in the order in which their code did.
    pub(super) fn insert(&mut self, range: Range<u64>, name: Arc<str>, arrival: Arrival) {
        self.serial += 1;
        self.name_bytes += name.len();
        let code = Code { serial: self.serial, name, arrival, withdrawn: Timestamp::NEVER };
        let code = push(&mut self.codes, code);
        self.split_at(range.start);
        self.split_at(range.end);
        let (mut gaps, mut reached) = (Vec::new(), range.start);
        for (&start, segment) in self.segments.range_mut(range.clone()) {
            segment.newest = push(&mut self.uses, Use { code, earlier: segment.newest });
            gaps.extend((reached < start).then_some(reached..start));
            reached = segment.end;
        }
        gaps.extend((reached < range.end).then_some(reached..range.end));
        for gap in gaps {
            let newest = push(&mut self.uses, Use { code, earlier: NO_USE });
            self.segments.insert(gap.start, Segment { end: gap.end, newest });
        }
    }

    fn split_at(&mut self, address: u64) {
        if let Some((_, segment)) = self.segments.range_mut(..address).next_back()
            && address < segment.end
        {
            let rest = *segment;
            segment.end = address;
            self.segments.insert(address, rest);
        }
    }

    /// Nothing that it has so far names a sample from `time` on.
    pub(super) fn withdraw_all(&mut self, time: Timestamp) {
        let listed = self.codes.iter_mut().filter(|code| code.withdrawn == Timestamp::NEVER);
        listed.for_each(|code| code.withdrawn = time);
    }

    /// The code that samples at `address` were in, at all of `times`.
    pub(super) fn find(&self, address: u64, times: &RangeInclusive<Timestamp>) -> Answer<'_> {
        let segment = self.segments.range(..=address).next_back();
        let unlisted = if self.was_emptied { FORGOTTEN } else { NO_USE };
        let mut next =
            segment.filter(|(_, it)| address < it.end).map_or(unlisted, |it| it.1.newest);
        let mut found: Option<&Code> = None;
        for _ in 0..MAX_USES {
            let Some(&Use { code, earlier }) = self.uses.get(next as usize) else { break };
            let code = &self.codes[code as usize];
            let Arrival { earliest, latest } = code.arrival;
            // A file without times may list code long after it began to run.
            let may_be_late = earlier == NO_USE && earliest < latest;
            if (earliest <= *times.end() || may_be_late)
                && *times.start() < code.withdrawn
                && found.get_or_insert(code).name != code.name
            {
                return Answer::Nothing;
            }
            next = if latest <= *times.start() { NO_USE } else { earlier };
        }
        if next == NO_USE { found.map_or(Answer::Nothing, Answer::Code) } else { Answer::Forgotten }
    }

    /// Gives its memory back. Frames keep the names that they have.
    pub(super) fn empty(&mut self) {
        *self = Self { serial: self.serial, was_emptied: true, ..Self::default() };
    }

    /// A copy with only the newest code at each address.
    pub(super) fn without_past(&self) -> Self {
        let mut new =
            Self { serial: self.serial, was_emptied: self.was_emptied, ..Self::default() };
        let mut kept = HashMap::default();
        let mut last: Option<(u64, u32)> = None;
        for (&start, segment) in &self.segments {
            let old = self.uses[segment.newest as usize].code;
            let code = &self.codes[old as usize];
            if code.withdrawn != Timestamp::NEVER {
                continue;
            }
            let newest = *kept.entry(old).or_insert_with(|| {
                new.name_bytes += code.name.len();
                let code = push(&mut new.codes, code.clone());
                push(&mut new.uses, Use { code, earlier: FORGOTTEN })
            });
            let joins =
                |&(before, had): &(u64, u32)| had == newest && new.segments[&before].end == start;
            let start = last.filter(joins).map_or(start, |(before, _)| before);
            new.segments.insert(start, Segment { end: segment.end, newest });
            last = Some((start, newest));
        }
        new
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn between(earliest: u64, latest: u64) -> Arrival {
        Arrival { earliest: Timestamp(earliest), latest: Timestamp(latest) }
    }

    fn name(table: &Table, address: u64, first: u64, last: u64) -> Option<&str> {
        match table.find(address, &(Timestamp(first)..=Timestamp(last))) {
            Answer::Code(code) => Some(&code.name),
            Answer::Nothing => None,
            Answer::Forgotten => Some("forgotten"),
        }
    }

    #[test]
    fn a_sample_that_may_be_in_either_of_two_functions_gets_no_name() {
        let mut table = Table::default();
        table.insert(0..8, "old".into(), between(5, 10));
        table.insert(4..12, "new".into(), between(20, 30));
        let at = |address| [1, 19, 25, 30].map(|time| name(&table, address, time, time));
        assert_eq!(at(4), [Some("old"), Some("old"), None, Some("new")]);
        assert_eq!((at(11), at(12)), ([Some("new"); 4], [None; 4]));
        assert_eq!(name(&table, 4, 19, 30), None);
    }

    #[test]
    fn between_two_snapshots_only_what_they_do_not_dispute_is_named() {
        let mut table = Table::default();
        for (start, name) in [(0, "same"), (1, "replaced"), (2, "freed")] {
            table.insert(start..start + 1, name.into(), between(0, 10));
        }
        table.withdraw_all(Timestamp(20));
        for (start, name) in [(0, "same"), (1, "other"), (3, "added")] {
            table.insert(start..start + 1, name.into(), between(10, 20));
        }
        let at = |time| [0, 1, 2, 3].map(|address| name(&table, address, time, time));
        assert_eq!(at(15), [Some("same"), None, Some("freed"), Some("added")]);
        assert_eq!(at(25), [Some("same"), Some("other"), None, Some("added")]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn with_exact_times_each_sample_gets_the_name_of_its_time(loads in vec((0..30_u64, 1..10_u64), 1..20)) {
            let mut table = Table::default();
            let mut model = vec![BTreeMap::new()];
            for (time, (start, size)) in (1..).zip(loads) {
                table.insert(start..start + size, time.to_string().into(), between(time, time));
                let mut now = model.last().unwrap().clone();
                now.extend((start..start + size).map(|address| (address, time.to_string())));
                model.push(now);
            }
            let (compact, end) = (table.without_past(), model.len() as u64 - 1);
            prop_assert!(compact.bytes() <= table.bytes());
            for (time, expected) in (0..).zip(&model) {
                for address in 0..41 {
                    let expected = expected.get(&address).map(String::as_str);
                    prop_assert_eq!(name(&table, address, time, time), expected);
                    let remembered = name(&compact, address, time, time);
                    prop_assert!(remembered == expected || time < end && remembered == Some("forgotten"));
                }
            }
        }
    }
}
