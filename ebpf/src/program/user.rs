//! Reads the memory of the running task.

use aya_ebpf::helpers::generated as helpers;

/// A read that fails leaves zeros.
#[inline]
#[allow(clippy::cast_possible_truncation, reason = "no buffer is that large")]
pub(crate) fn read(address: u64, buffer: &mut [u8]) -> bool {
    let (start, length) = (buffer.as_mut_ptr().cast(), buffer.len() as u32);
    // SAFETY: the helper checks the source, and the buffer is this long.
    unsafe { helpers::bpf_probe_read_user(start, length, address as *const _) == 0 }
}
