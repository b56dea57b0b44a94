//! The maps and settings that the programs share. The daemon sizes those that depend on the machine.

use aya_ebpf::{
    macros::map,
    maps::{Array, HashMap, PerCpuArray},
};
use profd_ebpf::{
    interpreter::{InterpreterEntry, MAX_INTERPRETERS},
    records::Counter,
    rules::{BLOCK_WORDS, Chunk, MAX_CHUNKS, MAX_PROCESSES, POOL_BLOCKS, ProcessEntry},
    settings::Settings,
};

#[map]
pub(crate) static PROCESSES: HashMap<u32, ProcessEntry> =
    HashMap::with_max_entries(MAX_PROCESSES, 0);
#[map]
pub(crate) static CHUNKS: HashMap<u64, Chunk> = HashMap::with_max_entries(MAX_CHUNKS, 0);
#[map]
pub(crate) static POOL: Array<[u64; BLOCK_WORDS]> = Array::with_max_entries(POOL_BLOCKS, 0);
/// Not 0 while the daemon polls the ring on a timer. A miss then does not wake it.
#[map]
pub(crate) static POLLING: Array<u64> = Array::with_max_entries(1, 0);
/// How many switches a second are recorded for each thread. 0 has a census forget all threads.
#[map]
pub(crate) static SWITCH_RATE: Array<u64> = Array::with_max_entries(1, 0);
#[map]
pub(crate) static INTERPRETERS: HashMap<u32, InterpreterEntry> =
    HashMap::with_max_entries(MAX_INTERPRETERS, 0);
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

pub(crate) fn count(counter: Counter, amount: u64) {
    if let Some(value) = COUNTERS.get_ptr_mut(counter as u32) {
        // SAFETY: the value is this CPU's own.
        unsafe { *value = (*value).wrapping_add(amount) };
    }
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
