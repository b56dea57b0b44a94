//! Walks the user stack as far as the kernel's rules reach.

mod inferred;
mod managed;

use aya_ebpf::helpers::generated as helpers;
use profd_ebpf::{
    inferred::Key,
    records::{Handover, Outcome},
    rules::{
        self, BLOCK_WORDS, FRAME_POINTERS, INFERRED_RULES, INTERPRETER_JIT, MANAGED, MAX_MAPPINGS,
        MAY_INTERPRET, Mapping, NO_TABLE, ProcessEntry, at_most,
    },
};
use profd_runtimes::{
    context::ContextSource,
    interpreter::{JitState, JitStep},
};
use profd_unwind::{Cursor, MAX_FRAMES, Rule, Stop, WordSize};
use zerocopy::FromZeros;

use super::{Scratch, recent::RecentRules};
use crate::{
    maps::{CHUNKS, POOL, PROCESSES, repeat},
    ring::Record,
    task::Task,
    user,
};

/// Reading a word of user memory costs nearly as much as reading this many.
const WINDOW_WORDS: usize = 128;
const WINDOW_BYTES: u64 = WINDOW_WORDS as u64 * 8;
/// No window starts at this address, since it is not aligned.
const NO_WINDOW: u64 = 1;

#[repr(C)]
pub(crate) struct State {
    stack: StackWindows,
    /// The previous frame's mapping, which is usually the next one's too.
    mapping: Mapping,
    /// The bits of the tables of all frames so far.
    tables: u32,
    /// 1 if the walk missed for want of an inferred rule.
    lacks_inferred_rule: u32,
    pub context: ContextSource,
    pub jit: JitState,
    inferred: inferred::State,
    managed: profd_runtimes::State,
}

impl State {
    /// Of a walk that has reached the root.
    #[inline]
    pub(crate) fn may_have_met_an_interpreter(&self) -> bool {
        self.tables & MAY_INTERPRET != 0
    }

    /// Of a walk that has missed.
    #[inline]
    pub(crate) fn needs_code(&self) -> bool {
        self.lacks_inferred_rule != 0
    }
}

/// Copies of two neighbouring stretches of the stack, so that a frame may straddle them.
#[repr(C)]
struct StackWindows {
    words: [[u64; WINDOW_WORDS]; 2],
    starts: [u64; 2],
}

struct Walk<'a> {
    scratch: &'a mut Scratch,
    process: &'a ProcessEntry,
}

/// Appends user frames to a record whose outcome so far is a miss, and sets its outcome.
#[inline]
pub(crate) fn walk(task: Task, scratch: &mut Scratch) {
    let Record { handover, header, .. } = &mut scratch.record;
    (scratch.walk.lacks_inferred_rule, scratch.walk.jit) = (0, JitState::new_zeroed());
    scratch.walk.context.kind = 0;
    let Some(process) = PROCESSES.get_ptr(header.pid) else { return };
    // SAFETY: map memory stays valid while the program runs. That the entry was not given to
    // another process meanwhile is checked below.
    let (process, generation) =
        unsafe { (&*process, (&raw const (*process).generation).read_volatile()) };
    if process.incarnation != header.incarnation {
        return;
    }
    header.outcome = Outcome::DepthLimit.pack();
    (scratch.walk.stack.starts, scratch.walk.context) = ([NO_WINDOW; 2], process.context);
    let leaf = handover.cursor.pc().instruction().0;
    scratch.walk.mapping = *nearest_mapping(process, leaf);
    scratch.walk.tables = 0;
    if scratch.walk.mapping.table == FRAME_POINTERS {
        take_leaf(handover);
    }
    #[allow(clippy::cast_possible_truncation, reason = "a small constant")]
    repeat(MAX_FRAMES as u32, step, &mut Walk { scratch, process });

    // SAFETY: as above.
    if unsafe { (&raw const process.generation).read_volatile() } != generation {
        let header = &mut scratch.record.header;
        (header.user_frames, header.managed_frames, header.outcome) =
            (0, 0, Outcome::Missed.pack());
        (scratch.walk.lacks_inferred_rule, scratch.walk.context.kind) = (0, 0);
        task.read_user_state(&mut scratch.record);
    } else if scratch.record.header.outcome == Outcome::Missed.pack() {
        managed::note_collections(&process.unwinder, &mut scratch.record.handover);
    }
}

/// The cursor must be on the innermost frame.
#[inline]
pub(crate) fn take_leaf(handover: &mut Handover) {
    handover.leaf.take(&mut handover.cursor, user::read);
}

extern "C" fn step(_: u64, walk: &mut Walk) -> u64 {
    let Scratch { walk: state, record, interpreter, recent, .. } = walk.scratch;
    let cursor = &mut record.handover.cursor;
    let pc = cursor.pc();
    interpreter.record_native_frame(record.header.user_frames, cursor.stack_pointer());
    let is_mapped = enter_mapping(walk.process, &mut state.mapping, pc.instruction().0);
    if !is_mapped || state.mapping.table & MAY_INTERPRET != 0 {
        core::hint::cold_path();
        let is_generated = is_mapped && state.mapping.table == INTERPRETER_JIT;
        match cross_jit(walk.process, state, cursor, is_generated) {
            JitStep::Again => return 0,
            JitStep::Native => {}
            JitStep::Root => {
                record.header.outcome = Outcome::Stopped(Stop::Root).pack();
                return 1;
            }
            JitStep::Lost => {
                record.push_user_frame(pc.instruction().0);
                record.header.outcome = Outcome::Stopped(Stop::NoRule).pack();
                return 1;
            }
        }
    }
    let is_claimed = is_mapped && state.mapping.table == MANAGED;
    let rule = is_mapped.then(|| find_rule(state, recent, cursor, record.header.pid));
    let Some(Some(rule)) = rule else {
        record.header.outcome = Outcome::Missed.pack();
        return 1;
    };
    let unwinder = &walk.process.unwinder;
    if is_claimed || rule.is_interpreted() && unwinder.takes_interpreted_rules() {
        core::hint::cold_path();
        return managed::step(unwinder, state, record);
    }
    state.tables |= state.mapping.table;
    record.push_user_frame(rule.frame_address(pc).0);
    let word = record.handover.cursor.word_size();
    match record.handover.cursor.step(rule, &mut |address| state.stack.read(address, word)) {
        Ok(()) => {
            if state.mapping.table == INFERRED_RULES {
                core::hint::cold_path();
                state.inferred.entry.rule.adjust(&mut record.handover.cursor);
            }
            0
        }
        Err(stop) => {
            record.header.outcome = Outcome::Stopped(stop).pack();
            1
        }
    }
}

#[inline(never)]
fn cross_jit(
    process: &ProcessEntry,
    state: &mut State,
    cursor: &mut Cursor,
    is_generated: bool,
) -> JitStep {
    profd_runtimes::step_jit(
        &process.jit,
        &mut state.jit,
        cursor,
        is_generated,
        &mut state.stack,
        None,
    )
}

/// Makes `mapping` that of `address`, and says whether there is one.
#[inline]
fn enter_mapping(process: &ProcessEntry, mapping: &mut Mapping, address: u64) -> bool {
    if address.wrapping_sub(mapping.start) >= mapping.length {
        *mapping = *nearest_mapping(process, address);
    }
    address.wrapping_sub(mapping.start) < mapping.length
}

#[inline]
fn find_rule(
    state: &mut State,
    recent: &mut RecentRules,
    cursor: &Cursor,
    pid: u32,
) -> Option<Rule> {
    let (mapping, address) = (&state.mapping, cursor.pc().instruction().0);
    if mapping.table == NO_TABLE || mapping.table == MANAGED {
        return Some(Rule::MISSING);
    }
    if mapping.table == FRAME_POINTERS {
        return Some(cursor.frame_pointer_rule());
    }
    if mapping.table == INFERRED_RULES {
        core::hint::cold_path();
        state.inferred.key = Key::new(pid, cursor.pc());
        if inferred::find(&mut state.inferred) {
            return Some(state.inferred.entry.rule.rule);
        }
        state.lacks_inferred_rule = 1;
        return None;
    }
    let offset =
        mapping.offset.wrapping_add((address.wrapping_sub(mapping.start) & 0xffff_ffff) as u32);
    recent.get(mapping.table, offset, || {
        // SAFETY: map memory stays valid while the program runs, and `find_rule` notices stale values.
        let chunk = unsafe { *CHUNKS.get_ptr(rules::chunk_key(mapping.table, offset))? };
        rules::find_rule(chunk, mapping.table, offset, pool_word)
    })
}

/// The last mapping that starts at or before `address`, else the first.
#[inline]
fn nearest_mapping(process: &ProcessEntry, address: u64) -> &Mapping {
    let at = |index: u32| &process.mappings[core::hint::black_box(index) as usize % MAX_MAPPINGS];
    let (mut index, mut remaining) = (0_u32, process.count);
    // Unrolled, it would be more code to fetch.
    for _ in 0..core::hint::black_box(MAX_MAPPINGS.ilog2()) {
        if remaining <= 1 {
            break;
        }
        let half = remaining / 2;
        index = index.wrapping_add(half & at_most(at(index.wrapping_add(half)).start, address));
        remaining -= half;
    }
    at(index)
}

#[inline]
#[allow(clippy::cast_possible_truncation, reason = "a small constant")]
fn pool_word(index: u32) -> Option<u64> {
    let block = POOL.get_ptr(index / BLOCK_WORDS as u32)?;
    // SAFETY: the index is within the block. The read is volatile because the daemon writes too.
    Some(unsafe { block.cast::<u64>().add(index as usize % BLOCK_WORDS).read_volatile() })
}

impl StackWindows {
    #[inline]
    #[allow(clippy::cast_possible_truncation, reason = "the values are masked")]
    fn read(&mut self, address: u64, size: WordSize) -> Option<u64> {
        let start = address & !(WINDOW_BYTES - 1);
        let window = (address / WINDOW_BYTES % 2) as usize;
        if self.starts[window] != start {
            let words = self.words[window].as_mut_ptr().cast();
            // SAFETY: the helper checks the source, and a window is this long.
            let failed = unsafe {
                helpers::bpf_probe_read_user(words, WINDOW_BYTES as u32, start as *const _)
            };
            if failed != 0 {
                self.starts[window] = NO_WINDOW;
                return None;
            }
            self.starts[window] = start;
        }
        let word = self.words[window][(address / 8) as usize % WINDOW_WORDS];
        match size {
            WordSize::Eight => address.is_multiple_of(8).then_some(word),
            WordSize::Four => {
                address.is_multiple_of(4).then_some(word >> (address % 8 * 8) & 0xffff_ffff)
            }
        }
    }
}
