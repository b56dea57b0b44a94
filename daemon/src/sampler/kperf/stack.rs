//! A stack as kperf logs it, and the frames in it.

use profd_unwind::{RuntimeAddress, Stop};

use crate::sampler::{Incarnation, LeafCaller, UserStack, WalkEnd};

pub(super) const MAX_KERNEL_ENTRIES: u64 = 128;
pub(super) const MAX_USER_ENTRIES: u64 = 256;
const VALID: u64 = 0x1;
const TRUNCATED: u64 = 0x10;
/// The link register is logged with its signature.
const USER_ADDRESS_BITS: u64 = 0x0000_7fff_ffff_ffff;

/// Leaf first: the program counter, return addresses, one entry that is no frame, and then those of
/// a Swift task.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct RawStack {
    pub flags: u64,
    pub entries: Vec<u64>,
    synchronous: usize,
    /// The entry in whose place the task's frames go.
    task_index: usize,
    length: usize,
}

impl RawStack {
    /// `None` if the header states more entries than the kernel ever logs.
    pub(super) fn begin([flags, synchronous, index, of_task]: [u64; 4], most: u64) -> Option<Self> {
        let length = synchronous.checked_add(of_task).filter(|&length| length <= most)?;
        let [synchronous, task_index, length] =
            [synchronous, index, length].map(|count| count.try_into().unwrap_or(usize::MAX));
        Some(Self { flags, entries: Vec::new(), synchronous, task_index, length })
    }

    pub(super) fn extend(&mut self, entries: [u64; 4]) {
        self.entries.extend(entries.into_iter().take(self.length - self.entries.len()));
    }

    pub(super) fn is_complete(&self) -> bool {
        self.entries.len() == self.length
    }

    pub(super) fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// A tick's kernel stack lacks the flag that says it is valid.
    pub(super) fn kernel_frames(&self) -> Vec<RuntimeAddress> {
        instructions(self.entries.iter().copied().take(self.synchronous.saturating_sub(1)))
    }

    /// `last_entry` says what the entry that is no frame holds on this machine.
    pub(super) fn user_stack(
        &self,
        incarnation: Incarnation,
        last_entry: fn(RuntimeAddress) -> LeafCaller,
    ) -> UserStack {
        let (thread, task) = self.entries.split_at(self.synchronous.min(self.entries.len()));
        let Some((last, thread)) = thread.split_last().filter(|_| self.flags & VALID != 0) else {
            let end = WalkEnd::Stopped(Stop::UnreadableStack);
            return UserStack {
                incarnation,
                frames: Vec::new(),
                managed: Vec::new(),
                context: None,
                leaf_caller: None,
                leaf: None,
                end,
                interpreted: None,
            };
        };
        let kept = if task.is_empty() { thread.len() } else { self.task_index.max(1) };
        let entries = thread.iter().take(kept).chain(task).map(|entry| entry & USER_ADDRESS_BITS);
        // The root returns to 0, and the kernel adds 1 to each entry of a task.
        let frames = instructions(entries.clone().take_while(|&entry| entry > 1));
        // A task's chain has no such mark at its end.
        let has_root = entries.count() > frames.len() || !task.is_empty();
        let end = match self.flags & TRUNCATED {
            0 if !frames.is_empty() && has_root => WalkEnd::Stopped(Stop::Root),
            // The kernel also stops, without a flag, at a frame pointer that is 0, is misaligned or
            // does not ascend. Only the last frame's rule can tell a thread's entry from a broken chain.
            0 if !frames.is_empty() => WalkEnd::Stopped(Stop::NoProgress),
            _ if self.length as u64 >= MAX_USER_ENTRIES => WalkEnd::DepthLimit,
            _ => WalkEnd::Stopped(Stop::UnreadableStack),
        };
        let call = (last & USER_ADDRESS_BITS).checked_sub(1).filter(|_| !frames.is_empty());
        UserStack {
            incarnation,
            frames,
            managed: Vec::new(),
            context: None,
            leaf_caller: call.map(RuntimeAddress).map(last_entry),
            leaf: None,
            end,
            interpreted: None,
        }
    }
}

/// A return address follows the call that its frame is executing.
fn instructions(entries: impl Iterator<Item = u64>) -> Vec<RuntimeAddress> {
    let adjust = |(depth, entry): (usize, u64)| entry.saturating_sub((depth > 0).into());
    entries.enumerate().map(adjust).map(RuntimeAddress).collect()
}
