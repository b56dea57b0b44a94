//! The rules that one CPU has looked up lately.
//!
//! They lie in the order in which they were first needed, so a caller's rule mostly follows its
//! callee's. A walk then waits for memory at a few frames, and not at each.

use profd_unwind::Rule;

/// A power of two, for masking.
const SLOTS: usize = 4096;

#[repr(C)]
pub(crate) struct RecentRules {
    last_used: usize,
    last_filled: usize,
    /// By the hash of a key, the slot that it may be in.
    index: [u16; SLOTS],
    slots: [Slot; SLOTS],
}

/// The rule of one instruction. Keyed by table and offset, it serves every process.
#[repr(C)]
struct Slot {
    key: u64,
    rule: Rule,
}

impl RecentRules {
    /// The rule for `offset` in `table`, for which it may have to `search`.
    #[inline]
    #[allow(clippy::cast_possible_truncation, reason = "the values are masked")]
    pub(crate) fn get(
        &mut self,
        table: u32,
        offset: u32,
        search: impl FnOnce() -> Option<Rule>,
    ) -> Option<Rule> {
        let key = u64::from(table) << 32 | u64::from(offset);
        let mut position = self.last_used.wrapping_add(1) % SLOTS;
        if self.slots[position].key != key {
            let hash = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize;
            position = usize::from(self.index[hash]) % SLOTS;
            if self.slots[position].key != key {
                core::hint::cold_path();
                let rule = search()?;
                position = self.last_filled.wrapping_add(1) % SLOTS;
                self.slots[position] = Slot { key, rule };
                (self.index[hash], self.last_filled) = (position as u16, position);
            }
        }
        self.last_used = position;
        Some(self.slots[position].rule)
    }
}
