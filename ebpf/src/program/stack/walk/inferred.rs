//! Finds the rule that the daemon inferred for generated code, if that code is still the same.

use core::hint::black_box;

use aya_ebpf::{helpers::generated as helpers, macros::map, maps::HashMap};
use profd_ebpf::inferred::{self, Entry, Key, MAX_ENTRIES, MAX_PIECES, PIECE_WORDS};

use crate::maps::repeat;

#[map]
static INFERRED: HashMap<Key, Entry> = HashMap::with_max_entries(MAX_ENTRIES, 0);

#[repr(C)]
pub(super) struct State {
    pub key: Key,
    /// A copy, since the daemon may overwrite the original.
    pub entry: Entry,
    fingerprint: u64,
    piece: [u64; PIECE_WORDS],
}

struct Check<'a> {
    state: &'a mut State,
}

/// Says whether there is an entry for `state.key` that holds, and leaves it in `state`.
#[inline(never)]
pub(super) fn find(state: &mut State) -> bool {
    #[allow(clippy::needless_borrows_for_generic_args, reason = "a copy would take stack space")]
    let Some(entry) = INFERRED.get_ptr(&state.key) else { return false };
    // SAFETY: map memory stays valid while the program runs, and any bytes are an entry.
    state.entry = unsafe { *entry };
    state.fingerprint = inferred::fingerprint_of(&state.entry.rule);
    #[allow(clippy::cast_possible_truncation, reason = "a small constant")]
    repeat(MAX_PIECES as u32, add_piece, &mut Check { state });
    state.fingerprint == state.entry.fingerprint
}

#[allow(clippy::cast_possible_truncation, reason = "the index is masked")]
extern "C" fn add_piece(index: u64, check: &mut Check) -> u64 {
    let State { key, entry, fingerprint, piece } = check.state;
    let index = black_box(index) as usize % MAX_PIECES;
    let length = entry.lengths[index];
    if length == 0 {
        return 1;
    }
    let address = key.address.wrapping_add_signed(entry.offsets[index].into());
    for word in &mut *piece {
        // SAFETY: it is a reference. Plain writes would become a loop over bytes.
        unsafe { core::ptr::write_volatile(word, 0) };
    }
    // SAFETY: the helper checks the source, and a piece has room for any length. A read that fails
    // leaves zeros.
    unsafe {
        helpers::bpf_probe_read_user(piece.as_mut_ptr().cast(), length.into(), address as *const _);
    }
    *fingerprint = inferred::add_piece(*fingerprint, piece);
    0
}
