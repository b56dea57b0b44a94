//! The rules that one CPU has looked up lately.

use profd_unwind::Rule;

/// Powers of two, for masking.
const SLOTS: usize = 4096;
const TRAIL_SLOTS: usize = 128;

#[repr(C)]
pub(crate) struct RecentRules {
    trail_length: usize,
    /// The slots that the last walk used.
    trail: [u16; TRAIL_SLOTS],
    slots: [Slot; SLOTS],
}

/// The rule of one instruction. Keyed by table and offset, it serves every process.
#[repr(C)]
struct Slot {
    key: u64,
    rule: Rule,
}

impl RecentRules {
    /// A walk waits for memory at each frame in turn, and mostly needs the last walk's rules.
    /// Loads that do not depend on one another wait together.
    #[inline]
    pub(crate) fn prefetch(&mut self) {
        for &slot in self.trail.iter().take(core::mem::take(&mut self.trail_length)) {
            // SAFETY: it comes from a reference.
            unsafe { (&raw const self.slots[usize::from(slot) % SLOTS].key).read_volatile() };
        }
    }

    /// The rule for `offset` in `table`, for which it may have to `search`.
    #[inline]
    pub(crate) fn get(
        &mut self,
        table: u32,
        offset: u32,
        search: impl FnOnce() -> Option<Rule>,
    ) -> Option<Rule> {
        let key = u64::from(table) << 32 | u64::from(offset);
        let hash = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16 >> (16 - SLOTS.ilog2());
        self.trail[self.trail_length % TRAIL_SLOTS] = hash;
        self.trail_length = self.trail_length.wrapping_add(1);
        let slot = &mut self.slots[usize::from(hash)];
        if slot.key != key {
            core::hint::cold_path();
            *slot = Slot { key, rule: search()? };
        }
        Some(slot.rule)
    }
}
