//! Reads the interpreter's structures out of the running process.

use aya_ebpf::helpers::generated as helpers;

const FIELD_WORDS: usize = 32;

/// The start of a structure, read in one go.
#[repr(C)]
pub(super) struct Fields([u64; FIELD_WORDS]);

impl Fields {
    /// Reads up to the word that holds the field at `last`.
    #[inline]
    pub(super) fn read(&mut self, structure: u64, last: u16) -> Option<()> {
        let words = usize::from(last) / 8 % FIELD_WORDS + 1;
        // SAFETY: there are that many words.
        unsafe { copy(structure, self.0.as_mut_ptr().cast(), 8 * words) }
    }

    /// The field is in the low bits, below whatever follows it in its word.
    #[inline]
    pub(super) fn at(&self, offset: u16) -> u64 {
        self.0[usize::from(offset) / 8 % FIELD_WORDS] >> (offset % 8 * 8)
    }
}

/// 0 if it cannot be read.
#[inline(never)]
pub(super) fn word(structure: u64, offset: u16) -> u64 {
    let mut word = 0_u64;
    // A read that faults costs ten that do not.
    if structure != 0 {
        // SAFETY: `word` has eight bytes.
        unsafe { copy(structure.wrapping_add(offset.into()), (&raw mut word).cast(), 8) };
    }
    word
}

/// # Safety
///
/// `target` has room for `bytes`.
#[inline]
#[allow(clippy::cast_possible_truncation, reason = "no target is that large")]
pub(super) unsafe fn copy(source: u64, target: *mut u8, bytes: usize) -> Option<()> {
    // SAFETY: the helper checks the source, and the caller the target.
    let failed = unsafe { helpers::bpf_probe_read_user(target.cast(), bytes as u32, source as _) };
    (failed == 0).then_some(())
}
