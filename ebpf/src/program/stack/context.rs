//! Reads what the application says that the running thread is doing.

#![allow(
    clippy::needless_borrows_for_generic_args,
    reason = "a copy of a key would take up the stack"
)]

use core::hint::black_box;

use aya_ebpf::{macros::map, maps::HashMap};
use profd_ebpf::{
    context::{
        ANY_ATTRIBUTE, ContextHeader, GO_LABELS, KEY_BYTES, Label, MAX_KEYS, MAX_LABELS,
        THREAD_CONTEXT, ThreadContext, VALUE_BYTES,
    },
    go,
};
use profd_runtimes::context::ContextSource;
use profd_unwind::WordSize;
use zerocopy::{Immutable, IntoBytes};

use super::Scratch;
use crate::{
    maps::repeat,
    ring,
    task::{Task, machine},
    user::{read, word},
};

#[map]
static LABEL_KEYS: HashMap<[u8; KEY_BYTES], u8> = HashMap::with_max_entries(MAX_KEYS, 0);

/// The most labels of a goroutine that are looked at.
const MOST_VISITED: u32 = 32;
const STRING_BYTES: u64 = 16;
/// A bucket of a map has eight bytes that say which slots are in use, eight keys, eight values and a link.
const BUCKET_SLOTS: u64 = 8;
const BUCKET_BYTES: u64 = 8 + 2 * BUCKET_SLOTS * STRING_BYTES + 8;
const LEAST_IN_USE: u64 = 5;
/// In the head of a map, which has 2^B buckets.
const MAP_B: u64 = 9;
const MAP_BUCKETS: u64 = 16;
const MOST_ATTRIBUTE_BYTES: usize = 1024;

#[repr(C)]
pub(crate) struct State {
    /// The slice's elements or the map's buckets, how many slots they have, and how many labels were taken.
    slots: u64,
    slot_count: u64,
    taken: usize,
    /// The address and length of a key or a value.
    string: [u64; 2],
    labels: Labels,
    thread: ThreadRecord,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Labels(ContextHeader, [Label; MAX_LABELS]);

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct ThreadRecord(ContextHeader, ThreadContext, [u8; MOST_ATTRIBUTE_BYTES + 4]);

/// Comes after a walk that has found a source.
#[inline(never)]
pub(super) fn submit(task: Task, scratch: &mut Scratch) {
    let thread_pointer = machine::thread_pointer(task, WordSize::Eight);
    if scratch.walk.context.kind == ContextSource::OPEN_TELEMETRY {
        submit_thread_context(thread_pointer, scratch);
    } else {
        submit_labels(task, thread_pointer, scratch);
    }
}

#[inline]
fn header(kind: u32, scratch: &Scratch) -> ContextHeader {
    ContextHeader { kind, cpu: scratch.record.header.cpu, time: scratch.record.header.time }
}

#[inline(never)]
fn submit_thread_context(thread_pointer: u64, scratch: &mut Scratch) -> Option<()> {
    scratch.interpreter.thread_pointer = thread_pointer;
    let address = scratch.walk.context.variable.read(&mut scratch.interpreter);
    scratch.context.thread.0 = header(THREAD_CONTEXT, scratch);
    let ThreadRecord(_, head, attributes) = &mut scratch.context.thread;
    (address != 0 && read(address, head.as_mut_bytes()) && head.valid == 1).then_some(())?;
    let wanted =
        if LABEL_KEYS.get_ptr(&ANY_ATTRIBUTE).is_some() { head.attributes_size } else { 0 };
    let length = black_box(usize::from(wanted).min(MOST_ATTRIBUTE_BYTES));
    read(address.wrapping_add(size_of::<ThreadContext>() as u64), attributes.get_mut(..length)?);
    let length = black_box(size_of::<ContextHeader>() + size_of::<ThreadContext>() + length);
    ring::submit(scratch.context.thread.as_bytes().get(..length)?, false)
}

#[inline(never)]
fn submit_labels(task: Task, thread_pointer: u64, mut scratch: &mut Scratch) -> Option<()> {
    let (reader, source) = (go::Reader(word), &scratch.walk.context);
    let thread_local = thread_pointer.wrapping_add_signed(machine::GO_THREAD_LOCAL);
    let thread = reader.thread(thread_local, machine::go_register(task.saved_registers()))?;
    let labels = word(reader.goroutine(thread)?.wrapping_add(source.go_labels.into()));
    (labels != 0).then_some(())?;
    let state = &mut scratch.context;
    (state.slots, state.slot_count, state.taken) = (word(labels), word(labels.wrapping_add(8)), 0);
    if source.kind == ContextSource::GO_MAP {
        state.slot_count = BUCKET_SLOTS << (word(state.slots.wrapping_add(MAP_B)) & 7);
        state.slots = word(state.slots.wrapping_add(MAP_BUCKETS));
    }
    repeat(MOST_VISITED, visit, &mut scratch);
    scratch.context.labels.0 = header(GO_LABELS, scratch);
    let taken = Some(scratch.context.taken).filter(|&taken| taken != 0)?;
    let length = black_box(size_of::<ContextHeader>() + taken.min(MAX_LABELS) * size_of::<Label>());
    ring::submit(scratch.context.labels.as_bytes().get(..length)?, false)
}

#[allow(clippy::mut_mut, reason = "the context of a loop has to be on the stack")]
extern "C" fn visit(slot: u64, scratch: &mut &mut Scratch) -> u64 {
    let state = &mut scratch.context;
    if slot >= state.slot_count || state.taken >= MAX_LABELS {
        return 1;
    }
    if scratch.walk.context.kind == ContextSource::GO_SLICE {
        state.take(state.slots.wrapping_add(2 * STRING_BYTES * slot), STRING_BYTES);
        return 0;
    }
    let (bucket, slot) =
        (state.slots.wrapping_add(slot / BUCKET_SLOTS * BUCKET_BYTES), slot % BUCKET_SLOTS);
    if word(bucket) >> (8 * slot) & 0xff >= LEAST_IN_USE {
        state.take(bucket.wrapping_add(8 + STRING_BYTES * slot), BUCKET_SLOTS * STRING_BYTES);
    }
    0
}

impl State {
    /// Takes the label whose key is at `address`, if its value may be read.
    #[inline(never)]
    fn take(&mut self, address: u64, distance_to_value: u64) -> Option<()> {
        let label = &mut self.labels.1[black_box(self.taken) % MAX_LABELS];
        read(address, self.string.as_mut_bytes());
        let length = usize::try_from(self.string[1]).ok().filter(|&it| it != 0)?;
        // Reading nothing fails, and so clears a buffer.
        read(0, label.as_mut_bytes());
        read(self.string[0], label.key.get_mut(..length)?).then_some(())?;
        LABEL_KEYS.get_ptr(&label.key).filter(|_| label.key[0] != 0)?;
        read(address.wrapping_add(distance_to_value), self.string.as_mut_bytes());
        let length = black_box(usize::try_from(self.string[1]).ok()?.min(VALUE_BYTES));
        read(self.string[0], label.value.get_mut(..length)?).then_some(())?;
        self.taken = self.taken.wrapping_add(1);
        Some(())
    }
}
