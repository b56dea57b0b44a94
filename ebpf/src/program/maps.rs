//! The program's maps and settings. The daemon sizes those that depend on the number of CPUs.

use core::{mem::offset_of, slice};

use aya_ebpf::{
    bindings::BPF_RB_AVAIL_DATA,
    macros::map,
    maps::{Array, HashMap, LpmTrie, PerCpuArray, RingBuf},
};
use profd_ebpf::{
    interpreter::{InterpreterEntry, MAX_INTERPRETERS},
    limit::{KEY_BYTES, MAX_KEYS},
    records::{Counter, HANDOVER, Handover, SampleHeader, UNCOUNTED_NANOSECONDS},
    routine::RoutineNames,
    rules::{BLOCK_WORDS, Chunk, MAX_CHUNKS, MAX_PROCESSES, POOL_BLOCKS, ProcessEntry},
    settings::Settings,
};

use crate::{copy, cpython, interpreter, limit, recent::RecentRules, walk};

#[map]
pub(crate) static RING: RingBuf = RingBuf::with_byte_size(0, 0);
#[map]
pub(crate) static PROCESSES: HashMap<u32, ProcessEntry> =
    HashMap::with_max_entries(MAX_PROCESSES, 0);
#[map]
pub(crate) static CHUNKS: HashMap<u64, Chunk> = HashMap::with_max_entries(MAX_CHUNKS, 0);
#[map]
pub(crate) static POOL: Array<[u64; BLOCK_WORDS]> = Array::with_max_entries(POOL_BLOCKS, 0);
/// Per CPU by index, since it is too large for a real per-CPU array.
#[map]
pub(crate) static SCRATCH: Array<Scratch> = Array::with_max_entries(0, 0);
#[map]
pub(crate) static COPY_DEBTS: Array<u64> = Array::with_max_entries(copy::DEBT_SLOTS, 0);
#[map]
pub(crate) static ROUTINE: Array<RoutineNames> = Array::with_max_entries(1, 0);
#[map]
pub(crate) static LIMIT: Array<u64> = Array::with_max_entries(1, 0);
#[map]
pub(crate) static CHOSEN: LpmTrie<[u8; KEY_BYTES], u8> = LpmTrie::with_max_entries(2 * MAX_KEYS, 0);
#[map]
pub(crate) static VERDICTS: Array<u64> = Array::with_max_entries(limit::VERDICT_SLOTS, 0);
/// How many switches a second are recorded for each thread. 0 has a census forget all threads.
#[map]
pub(crate) static SWITCH_RATE: Array<u64> = Array::with_max_entries(1, 0);
#[map]
pub(crate) static INTERPRETERS: HashMap<u32, InterpreterEntry> =
    HashMap::with_max_entries(MAX_INTERPRETERS, 0);
#[map]
pub(crate) static PYTHON_THREADS: Array<u64> = Array::with_max_entries(cpython::THREAD_SLOTS, 0);
#[map]
pub(crate) static PYTHON_CODE: Array<u64> = Array::with_max_entries(cpython::DESCRIBED_SLOTS, 0);
#[map]
static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(Counter::COUNT, 0);

#[unsafe(no_mangle)]
// SAFETY: `Settings` holds only integers.
static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// The settings as the loader wrote them, which the compiler must not take for zeros.
#[inline]
pub(crate) fn settings() -> &'static Settings {
    core::hint::black_box(&SETTINGS)
}

/// Room for the deepest kernel and user stacks together. A power of two, for masking.
const FRAME_SLOTS: usize = 2048;

/// A sample as it goes into the ring.
#[repr(C)]
pub(crate) struct Record {
    pub handover: Handover,
    pub header: SampleHeader,
    pub frames: [u64; FRAME_SLOTS],
}

impl Record {
    #[inline]
    pub(crate) fn next_frame(&self) -> usize {
        self.header.kernel_frames.wrapping_add(self.header.user_frames) as usize % FRAME_SLOTS
    }

    /// As much of it as is in use, without the handover.
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.bytes_from(size_of::<Handover>())
    }

    #[inline]
    pub(crate) fn bytes_with_handover(&mut self) -> &[u8] {
        self.handover.kind = HANDOVER;
        self.bytes_from(0)
    }

    #[inline]
    fn bytes_from(&self, start: usize) -> &[u8] {
        let end = offset_of!(Self, frames) + self.next_frame() * size_of::<u64>();
        // SAFETY: it is plain data without padding, and `next_frame` is within `frames`.
        unsafe { slice::from_raw_parts((&raw const *self).cast::<u8>().add(start), end - start) }
    }
}

/// One CPU's working state. Loops keep theirs here, since the verifier does not follow the
/// contents of maps, and so sees every iteration as the same.
#[repr(C)]
pub(crate) struct Scratch {
    /// When a miss on this CPU last woke the daemon.
    pub woke_at: u64,
    pub copy: copy::Plan,
    pub walk: walk::State,
    uncounted_nanoseconds: u64,
    pub record: Record,
    pub limit: limit::State,
    pub interpreter: interpreter::State,
    pub cpython: cpython::State,
    /// When the timer for idle CPUs last fired on this one.
    pub idle_tick_at: u64,
    pub recent: RecentRules,
}

impl Scratch {
    #[inline]
    pub(crate) fn count_time_since(&mut self, start: u64) {
        // SAFETY: the helper takes no arguments.
        let spent = unsafe { aya_ebpf::helpers::generated::bpf_ktime_get_ns() }.wrapping_sub(start);
        self.uncounted_nanoseconds = self.uncounted_nanoseconds.wrapping_add(spent);
        if self.uncounted_nanoseconds >= UNCOUNTED_NANOSECONDS {
            core::hint::cold_path();
            count(Counter::Nanoseconds, core::mem::take(&mut self.uncounted_nanoseconds));
        }
    }
}

pub(crate) fn count(counter: Counter, amount: u64) {
    if let Some(value) = COUNTERS.get_ptr_mut(counter as u32) {
        // SAFETY: the value is this CPU's own.
        unsafe { *value = (*value).wrapping_add(amount) };
    }
}

/// The bytes that the daemon has yet to drain.
pub(crate) fn ring_fill() -> u64 {
    RING.query(BPF_RB_AVAIL_DATA.into())
}

/// Calls `body` up to `times` times, until it returns 1. The verifier checks the body only once.
#[inline]
pub(crate) fn repeat<Context>(
    times: u32,
    body: extern "C" fn(u64, &mut Context) -> u64,
    context: &mut Context,
) {
    // SAFETY: `body` has the signature that the helper calls, and `context` outlives the call.
    unsafe {
        aya_ebpf::helpers::generated::bpf_loop(
            times,
            body as *mut _,
            (&raw mut *context).cast(),
            0,
        );
    }
}
