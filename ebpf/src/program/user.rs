//! Reads the memory of the running task.

use aya_ebpf::helpers::generated as helpers;
use zerocopy::IntoBytes;

/// A read that fails leaves zeros.
#[inline]
#[allow(clippy::cast_possible_truncation, reason = "no buffer is that large")]
pub(crate) fn read(address: u64, buffer: &mut [u8]) -> bool {
    let (start, length) = (buffer.as_mut_ptr().cast(), buffer.len() as u32);
    // SAFETY: the helper checks the source, and the buffer is this long.
    unsafe { helpers::bpf_probe_read_user(start, length, address as *const _) == 0 }
}

/// 0 if it cannot be read.
#[inline]
pub(crate) fn word(address: u64) -> u64 {
    let mut word = 0_u64;
    read(address, word.as_mut_bytes());
    word
}
