//! Copies the stacks of a thread that is not running.

use std::{fs::File, ops::Range, os::unix::fs::FileExt};

use profd_ebpf::{
    go,
    records::{MAX_COPIED_PAGES, MAX_STACK_BYTES, PAGE_BYTES, RED_ZONE, StackHints},
};
use profd_runtimes::Memory;
use profd_unwind::{Cursor, Machine};

use crate::sampler::StackCopy;

/// Of one stack, from its leaf on.
const MAX_BYTES: u64 = MAX_COPIED_PAGES as u64 * PAGE_BYTES as u64;
/// How much is copied of a stack of which only one end is known.
const GUESSED_BYTES: u64 = 64 << 10;
/// A thread's first frames lie above the top that the kernel or Go knows.
const ABOVE_TOP: u64 = 4096;
const GO_RECORD_BYTES: u64 = 128;

pub(super) fn copy_stacks(memory: &File, cursor: &Cursor, hints: StackHints) -> StackCopy {
    let (mut copy, mut buffer) = (StackCopy::default(), Vec::new());
    for Range { start, end } in ranges(memory, cursor, hints) {
        buffer.resize(usize::try_from(end.saturating_sub(start).min(MAX_BYTES)).unwrap_or(0), 0);
        // It stops short where the mapping ends.
        let length = memory.read_at(&mut buffer, start).unwrap_or(0);
        copy.push(start, &buffer[..length]);
    }
    copy
}

fn ranges(memory: &dyn Memory, cursor: &Cursor, hints: StackHints) -> Vec<Range<u64>> {
    let (sp, StackHints { main_top, thread_pointer, go_register }) =
        (cursor.stack_pointer(), hints);
    let up_to = |sp: u64, top: u64| sp.saturating_sub(RED_ZONE)..top.saturating_add(ABOVE_TOP);
    let top_above = |address: u64| {
        [main_top, thread_pointer]
            .into_iter()
            .filter(|top| top.wrapping_sub(address) < MAX_STACK_BYTES)
            .min()
    };
    let go = go::Reader(|address| memory.number(address, 8).unwrap_or(0));
    let offset = if cursor.machine() == Machine::Arm64 {
        go::ARM64_THREAD_LOCAL
    } else {
        go::X86_THREAD_LOCAL
    };
    if let Some(thread) = go.thread(thread_pointer.wrapping_add_signed(offset), go_register) {
        let (goroutine, system) = (go.goroutine_stack(thread), go.system_stack(thread));
        let leaf = |it: &go::Stack| {
            if it.bounds.contains(&sp) {
                sp
            } else {
                it.left_at.saturating_sub(ABOVE_TOP).max(it.bounds.start)
            }
        };
        let top =
            top_above(system.bounds.end).filter(|top| top - system.bounds.end < GUESSED_BYTES);
        return vec![
            up_to(leaf(&goroutine), goroutine.bounds.end),
            goroutine.record..goroutine.record.saturating_add(GO_RECORD_BYTES),
            up_to(leaf(&system), top.unwrap_or(system.bounds.end)),
        ];
    }
    if let Some(top) = top_above(sp) {
        return vec![up_to(sp, top)];
    }
    // That of a fiber or a signal handler, which leads back to one of the others.
    let below = |top: u64| up_to(top.saturating_sub(GUESSED_BYTES), top);
    vec![up_to(sp, sp.saturating_add(GUESSED_BYTES)), below(main_top), below(thread_pointer)]
}
