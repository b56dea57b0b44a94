//! Counts stacks by task. Frames are addresses here; they are symbolized later.

mod detail;
mod open_waits;
mod shares;
mod times;

use std::{
    hash::{BuildHasher, Hasher},
    sync::Arc,
    time::{Duration, SystemTime},
};

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;
use profd_ebpf::rate_limit::Sum;
use profd_profile::{BySampleType, FrameKind, SampleTypes, SpanId, Weight};
use profd_unwind::LinkAddress;

pub(crate) use self::{detail::Detail, shares::DrawnWait, times::Times};
use self::{
    open_waits::{OpenWaits, WaitPart},
    shares::SampledWaits,
};
use crate::{
    binaries::{Binary, BinaryId, LocalBinary},
    clock::Timestamp,
    labels::{AppKeys, Task},
    sampler::{WaitId, Waker},
};

/// No window of the history is longer. The setting `window` can shorten them.
pub(crate) const LONGEST_WINDOW: Duration = Duration::from_secs(10);
/// About 50 MiB, and up to twice that while the window is open. Samples past it are counted as lost.
const MAX_ENTRIES: usize = 1 << 20;
const ENTRY_BYTES: usize = 48;
/// A task counts as this many entries.
const TASK_ENTRIES: usize = 4;

#[derive(Clone, Debug)]
pub(crate) enum Frame {
    Code(LocalBinary, LinkAddress),
    Marker(Marker),
}

/// A frame that lies in no known binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Marker {
    /// The root of a stack that could not be followed to its real one.
    Truncated,
    /// Anonymous executable memory.
    Jit(FrameKind),
    /// A leaf outside every known mapping, or an interpreted function that was not described.
    Unknown(FrameKind),
    /// Any number of kernel frames whose addresses are hidden or unknown.
    Kernel,
}

impl Marker {
    pub(crate) fn kind(self) -> FrameKind {
        match self {
            Self::Truncated => FrameKind::Truncation,
            Self::Jit(kind) | Self::Unknown(kind) => kind,
            Self::Kernel => FrameKind::Kernel,
        }
    }
}

impl Frame {
    /// Whether it is in generated code, and no runtime has identified it yet.
    pub(crate) fn is_jit_marker(&self) -> bool {
        matches!(self, Self::Marker(Marker::Jit(_)))
    }
}

/// A [`Frame`] inside a tally, which holds its binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FrameKey {
    Code(BinaryId, LinkAddress),
    Marker(Marker),
}

impl FrameKey {
    fn of(frame: &Frame) -> Self {
        match frame {
            Frame::Code(binary, address) => Self::Code(binary.id, *address),
            Frame::Marker(marker) => Self::Marker(*marker),
        }
    }

    fn bits(self) -> u128 {
        let (binary, address) = match self {
            Self::Code(binary, address) => (binary.into(), address.0),
            Self::Marker(Marker::Unknown(kind)) => (u64::MAX - 1, kind as u64),
            Self::Marker(marker) => (u64::MAX, marker.kind() as u64),
        };
        u128::from(binary) << 64 | u128::from(address)
    }
}

/// A stack, as its leaf in the tally's tree of callers. `None` is the empty stack.
pub(crate) type StackId = Option<u32>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    binaries: HashMap<BinaryId, Arc<Binary>>,
    /// Each frame with its caller's stack.
    nodes: Vec<(StackId, FrameKey)>,
    /// The nodes by 128 bits of a secret hash of the frames from the root to them. So a known stack
    /// takes one lookup, and not one for each frame.
    stacks: HashMap<[u64; 2], u32>,
    seeds: [RandomState; 2],
    tasks: IndexSet<Task, RandomState>,
    counts: HashMap<(usize, StackId), Weight>,
    /// For some of `counts`, in nanoseconds.
    longest_waits: HashMap<(usize, StackId), u64>,
    open_waits: OpenWaits,
    detail: Detail,
    /// Those of the applications' labels that it keeps.
    app_keys: AppKeys,
    /// They become counts when the tally is closed.
    sampled_waits: HashMap<Task, SampledWaits>,
    /// The stacks in `sampled_waits`.
    drawn_stacks: usize,
    pub times: Times,
    /// The period of the highest rate in force.
    pub finest_period: Option<u64>,
    /// The samples that were dropped.
    pub lost: BySampleType<u64>,
    /// A type can have been collected although no row has it.
    pub collected: SampleTypes,
}

/// What was counted in a span of time.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    /// Counts the windows of one sequence, whatever the wall clock does.
    pub sequence: u64,
    pub start: SystemTime,
    pub duration: Duration,
    pub tally: Tally,
}

/// One task's samples with one stack.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    /// An index into [`Tally::tasks`].
    pub task: usize,
    pub weight: Weight,
    pub stack: StackId,
}

impl Row {
    fn key(self) -> (usize, StackId) {
        (self.task, self.stack)
    }
}

impl Tally {
    pub(crate) fn new(
        collected: SampleTypes,
        detail: Detail,
        times: Times,
        app_keys: AppKeys,
    ) -> Self {
        Self { detail, app_keys, times, collected, ..Self::default() }
    }

    fn has_room(&self) -> bool {
        self.entries() < MAX_ENTRIES
    }

    /// The row for some samples. If there is no room for one, they count as lost.
    fn admit(
        &mut self,
        task: &Task,
        leaf_first: &[Frame],
        weight: Weight,
        may_grow: bool,
    ) -> Option<Row> {
        self.collected.insert(task.sample_type);
        let row = match task.app_labels.restricted_to(&self.app_keys) {
            Some(app_labels) => {
                self.row(&Task { app_labels, ..task.clone() }, leaf_first, may_grow)
            }
            None => self.row(task, leaf_first, may_grow),
        };
        if row.is_none() {
            self.lost[task.sample_type] += weight.count.max(1);
        }
        row.map(|(task, stack)| Row { task, weight, stack })
    }

    fn count(&mut self, row: Row, occurrence: Option<(Timestamp, SpanId)>) {
        *self.counts.entry(row.key()).or_default() += row.weight;
        if let Some(occurrence) = occurrence {
            self.times.add(row, occurrence, self.detail);
        }
    }

    /// Says whether there was room.
    fn add(
        &mut self,
        task: &Task,
        leaf_first: &[Frame],
        occurrence: Option<(Timestamp, SpanId)>,
        weight: Weight,
    ) -> bool {
        let row = self.admit(task, leaf_first, weight, self.has_room());
        row.map(|row| self.count(row, occurrence)).is_some()
    }

    /// Adds a part of a wait, which has lasted for `length` nanoseconds by the end of that.
    pub(crate) fn add_wait(
        &mut self,
        (task, waker): (&Task, Option<Waker>),
        leaf_first: &[Frame],
        (start, weight): (Timestamp, Weight),
        length: u64,
    ) {
        let task = Task { waker: waker.map(|it| self.detail.waker(it)), ..task.clone() };
        if let Some(row) = self.admit(&task, leaf_first, weight, self.has_room()) {
            self.count_wait(WaitPart { row, start, length });
        }
    }

    /// Likewise for blocked time whose waker may yet come, through [`Self::set_waker`].
    pub(crate) fn add_open_wait(
        &mut self,
        (id, task): (WaitId, &Task),
        leaf_first: &[Frame],
        (start, weight): (Timestamp, Weight),
        length: u64,
    ) {
        let may_grow = self.has_room() || self.open_waits.contains(id);
        if let Some(row) = self.admit(task, leaf_first, weight, may_grow)
            && let Some(earlier) = self.open_waits.hold(id, WaitPart { row, start, length })
        {
            self.count_wait(earlier);
        }
    }

    /// Ends an open wait.
    pub(crate) fn set_waker(&mut self, id: WaitId, waker: Waker) {
        let Some(mut part) = self.open_waits.take(id) else { return };
        let waker = Some(self.detail.waker(waker));
        part.row.task =
            self.tasks.insert_full(Task { waker, ..self.tasks[part.row.task].clone() }).0;
        self.count_wait(part);
    }

    fn count_wait(&mut self, WaitPart { row, start, length }: WaitPart) {
        self.count(row, Some((start, SpanId::NONE)));
        if self.detail.longest_wait(length).is_some() {
            let longest = self.longest_waits.entry(row.key()).or_default();
            *longest = length.max(*longest);
        }
    }

    /// Adds a timer tick, which stands for `period` nanoseconds.
    pub(crate) fn add_tick(
        &mut self,
        task: &Task,
        leaf_first: &[Frame],
        occurrence: (Timestamp, SpanId),
        period: u64,
    ) {
        if self.add(task, leaf_first, Some(occurrence), Weight { count: 1, value: period }) {
            self.finest_period = Some(period.min(self.finest_period.unwrap_or(u64::MAX)));
        }
    }

    pub(crate) fn add_bytes(
        &mut self,
        task: &Task,
        leaf_first: &[Frame],
        occurrence: (Timestamp, SpanId),
        bytes: u64,
    ) {
        self.add(task, leaf_first, Some(occurrence), Weight { count: 1, value: bytes });
    }

    /// Adds what has no stack, and lies evenly over the window.
    pub(crate) fn add_untimed(&mut self, task: &Task, weight: Weight) {
        self.add(task, &[], None, weight);
    }

    /// Adds the exact time of some of a task's sampled waits, drawn or not.
    pub(crate) fn add_sampled_waits(&mut self, task: &Task, sum: Sum) {
        self.collected.insert(task.sample_type);
        let may_grow = self.has_room();
        match self.sampled_waits.get_mut(task) {
            Some(waits) => waits.add_total(sum),
            None if may_grow => self.sampled_waits.entry(task.clone()).or_default().add_total(sum),
            None => self.lost[task.sample_type] += 1,
        }
    }

    /// Gives a stack a share of that time, for one of the waits.
    pub(crate) fn add_drawn_wait(&mut self, task: &Task, leaf_first: &[Frame], wait: DrawnWait) {
        let may_grow = self.has_room();
        let stack = self.stack(leaf_first, may_grow);
        let is_known =
            stack.zip(self.sampled_waits.get(task)).is_some_and(|(it, waits)| waits.has(it));
        let Some(stack) = stack.filter(|_| is_known || may_grow) else {
            self.lost[task.sample_type] += 1;
            return;
        };
        self.drawn_stacks += usize::from(!is_known);
        self.sampled_waits.entry(task.clone()).or_default().add_drawn(stack, wait);
    }

    fn row(
        &mut self,
        task: &Task,
        leaf_first: &[Frame],
        may_grow: bool,
    ) -> Option<(usize, StackId)> {
        let stack = self.stack(leaf_first, may_grow)?;
        let known = self.tasks.get_index_of(task);
        let task = known.or_else(|| may_grow.then(|| self.tasks.insert_full(task.clone()).0))?;
        Some((task, stack)).filter(|row| may_grow || self.counts.contains_key(row))
    }

    /// `None` if it is new and there is no room.
    fn stack(&mut self, leaf_first: &[Frame], may_grow: bool) -> Option<StackId> {
        let Some(whole) = self.hashes(leaf_first).last() else { return Some(None) };
        if let Some(&known) = self.stacks.get(&whole) {
            return Some(Some(known));
        }
        may_grow.then(|| self.grow(leaf_first))?
    }

    /// Adds the frames that lie beyond the longest known stack of callers.
    fn grow(&mut self, leaf_first: &[Frame]) -> Option<StackId> {
        let mut hashes: Vec<_> = self.hashes(leaf_first).collect();
        hashes.reverse();
        let known = |(depth, hash)| Some((depth, Some(*self.stacks.get(hash)?)));
        let (new, mut stack) =
            hashes.iter().enumerate().find_map(known).unwrap_or((hashes.len(), None));
        for (frame, hash) in leaf_first.iter().zip(hashes).take(new).rev() {
            if let Frame::Code(binary, _) = frame {
                self.binaries.entry(binary.id).or_insert_with(|| binary.shared());
            }
            let node = self.nodes.len().try_into().ok()?;
            self.nodes.push((stack.replace(node), FrameKey::of(frame)));
            self.stacks.insert(hash, node);
        }
        Some(stack)
    }

    /// That of each frame with its callers, from the root on.
    fn hashes(&self, leaf_first: &[Frame]) -> impl Iterator<Item = [u64; 2]> {
        let mut hashers = self.seeds.each_ref().map(BuildHasher::build_hasher);
        leaf_first.iter().rev().map(move |frame| {
            let bits = FrameKey::of(frame).bits();
            hashers.each_mut().map(|hasher| {
                hasher.write_u128(bits);
                hasher.finish()
            })
        })
    }

    fn entries(&self) -> usize {
        // A share or a longest wait can need a task of its own, for its label.
        let waits = self.longest_waits.len() + self.open_waits.len();
        let labelled = self.sampled_waits.len() + self.drawn_stacks + waits;
        self.nodes.len()
            + self.counts.len()
            + labelled
            + TASK_ENTRIES * (self.tasks.len() + labelled)
    }

    /// Labels the longest waits, shares out the sampled ones, and frees what only serves to add more.
    pub(crate) fn close(&mut self) {
        (self.stacks, self.drawn_stacks) = (HashMap::default(), 0);
        std::mem::take(&mut self.open_waits).into_parts().for_each(|part| self.count_wait(part));
        let mut labelled = HashMap::default();
        for (row @ (task, stack), longest) in std::mem::take(&mut self.longest_waits) {
            let task = Task {
                longest_wait: self.detail.longest_wait(longest),
                ..self.tasks[task].clone()
            };
            let weight = self.counts.remove(&row).unwrap_or_default();
            let task = self.tasks.insert_full(task).0;
            labelled.insert(row, task);
            *self.counts.entry((task, stack)).or_default() += weight;
        }
        for row in self.times.rows_mut() {
            row.task = labelled.get(&(row.task, row.stack)).copied().unwrap_or(row.task);
        }
        for (task, waits) in std::mem::take(&mut self.sampled_waits) {
            for (stack, weight, each) in waits.shares() {
                let task =
                    self.tasks.insert_full(Task { ns_per_sample: Some(each), ..task.clone() }).0;
                *self.counts.entry((task, stack)).or_default() += weight;
            }
        }
    }

    pub(crate) fn closed_copy(&self) -> Self {
        let mut copy = Self {
            binaries: self.binaries.clone(),
            nodes: self.nodes.clone(),
            stacks: HashMap::default(),
            seeds: self.seeds.clone(),
            tasks: self.tasks.clone(),
            counts: self.counts.clone(),
            longest_waits: self.longest_waits.clone(),
            open_waits: self.open_waits.clone(),
            sampled_waits: self.sampled_waits.clone(),
            times: self.times.clone(),
            app_keys: self.app_keys.clone(),
            ..*self
        };
        copy.close();
        copy
    }

    /// An estimate of the memory that it holds once it is closed.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.entries() * ENTRY_BYTES
            + self.times.span_ids().len() * 2 * size_of::<SpanId>()
            + size_of_val(self.times.all().unwrap_or_default())
    }

    pub(crate) fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter()
    }

    pub(crate) fn binary(&self, id: BinaryId) -> &Arc<Binary> {
        &self.binaries[&id]
    }

    /// Each frame with its caller's stack, which comes before it.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (StackId, FrameKey)> {
        self.nodes.iter().copied()
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = Row> {
        self.counts.iter().map(|(&(task, stack), &weight)| Row { task, weight, stack })
    }
}

#[cfg(test)]
mod tests {
    use profd_profile::SampleType;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{
        binaries::Symbols,
        labels::{Image, State},
        sampler::TaskName,
    };

    fn task(image: &Arc<Image>, tid: u32) -> Task {
        let name = TaskName::default();
        Task {
            image: image.clone(),
            tid,
            process_name: name,
            thread_name: name,
            cgroup: None,
            sample_type: SampleType::Cpu,
            state: State::OnCpu,
            ns_per_sample: None,
            waker: None,
            longest_wait: None,
            app_labels: <_>::default(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn gives_back_every_stack_with_its_count(samples in vec((0..3_u32, vec(0..3_u64, 0..5), 1..9_u64), 0..60)) {
            let (binary, image) = (Binary::user("a".into(), Symbols::Unavailable), Image::new(1));
            let mut tally = Tally::default();
            let mut expected = HashMap::<_, Weight>::default();
            for (tid, addresses, period) in samples {
                let addresses = addresses.into_iter().map(LinkAddress);
                let frames: Vec<_> = addresses.clone().map(|at| Frame::Code(binary.clone().into(), at)).collect();
                tally.add_tick(&task(&image, tid), &frames, <_>::default(), period);
                let keys: Vec<_> = addresses.map(|at| FrameKey::Code(binary.id, at)).collect();
                let weight = expected.entry((tid, keys)).or_default();
                *weight = Weight { count: weight.count + 1, value: weight.value + period };
            }
            let tids: Vec<_> = tally.tasks().map(|task| task.tid).collect();
            let nodes: Vec<_> = tally.nodes().collect();
            let node = |stack: StackId| stack.map(|leaf| nodes[leaf as usize]);
            let keys = |stack| std::iter::successors(node(stack), |it| node(it.0)).map(|it| it.1).collect();
            let counted = tally.rows().map(|row| ((tids[row.task], keys(row.stack)), row.weight));
            prop_assert_eq!(counted.collect::<HashMap<_, _>>(), expected);
        }
    }

    #[test]
    fn the_same_addresses_in_other_binaries_are_another_stack() {
        let binaries = ["a", "b"].map(|path| Binary::user(path.into(), Symbols::Unavailable));
        let (mut tally, task) = (Tally::default(), task(&Image::new(1), 1));
        for binary in binaries.iter().cycle().take(6) {
            tally.add_tick(
                &task,
                &[Frame::Code(binary.clone().into(), LinkAddress(1))],
                <_>::default(),
                1,
            );
        }
        assert_eq!(tally.rows().map(|row| row.weight.count).collect::<Vec<_>>(), [3, 3]);
    }

    #[test]
    fn a_full_tally_counts_known_stacks_and_reports_new_ones_as_lost() {
        let (binary, task) =
            (Binary::user("a".into(), Symbols::Unavailable), task(&Image::new(1), 1));
        let stack = |leaf: u64| vec![Frame::Code(binary.clone().into(), LinkAddress(leaf)); 1024];
        let mut tally = Tally::default();
        (0..1100).for_each(|leaf| tally.add_tick(&task, &stack(leaf), <_>::default(), 1));
        let lost = tally.lost[SampleType::Cpu];
        tally.add_tick(&task, &stack(0), <_>::default(), 1);
        assert!(
            lost > 0 && tally.lost[SampleType::Cpu] == lost && tally.entries() < MAX_ENTRIES + 1030
        );
        assert_eq!(tally.rows().map(|row| row.weight.count).sum::<u64>() + lost, 1101);
    }
}
