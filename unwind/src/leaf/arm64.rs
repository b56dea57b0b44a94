//! Tells from the instructions ahead whether arm64 code that keeps frame pointers has its frame.

const FRAME_POINTER: u32 = 29;
const LINK: u32 = 30;

/// If so, x29 is the caller's, and the return address is in x30.
pub(super) fn lacks_frame(code: &[u8]) -> bool {
    for word in code.as_chunks().0.iter().copied().map(u32::from_le_bytes) {
        let [target, base, second] = [0, 5, 10].map(|shift| word >> shift & 31);
        let is_return = word == 0xd65f_03c0;
        // `add x29, sp, #n`, of which `mov x29, sp` is a form.
        let builds_frame = word & 0xff80_03ff == 0x9100_03fd;
        if is_return || builds_frame {
            return true;
        }
        let jumps = word & 0x7c00_0000 == 0x1400_0000 || word & 0xfe00_0000 == 0xd600_0000;
        let is_pair = word & 0x3e00_0000 == 0x2800_0000;
        let stores_pair = is_pair && word >> 22 & 1 == 0;
        let is_kept = |register| matches!(register, FRAME_POINTER | LINK);
        let touches_frame = is_kept(target) || base == FRAME_POINTER || is_pair && is_kept(second);
        if jumps || touches_frame && !stores_pair {
            break;
        }
    }
    false
}
