//! Finds the start of the method at an address. A radix tree leads to a heap of code, whose map has
//! a nibble for each 32 bytes: 0, or one more than the offset of a start in words of four.

use core::hint::black_box;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::step::SampledMemory;

pub(super) const SECTION_FLAGS: u64 = 16;
pub(super) const SECTION_HEAP: u64 = 40;
pub(super) const HEAP_START: u64 = 16;
const IS_CODE_HEAP: u64 = 2;
const MOST_FRAGMENTS: usize = 4;
/// Before .NET 10, a start has to be searched for. This reaches back 16 KiB.
const MAP_WORDS: usize = 64;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct CodeMap {
    /// The next, its start, its end and its section.
    fragment: [u64; 4],
    /// The heap's start and end, and the address from which its map counts.
    start: u64,
    end: u64,
    base: u64,
    map: u64,
    words_left: usize,
    words: [u32; MAP_WORDS],
}

#[inline(never)]
pub(super) fn word(memory: &mut impl SampledMemory, address: u64) -> u64 {
    let mut word = 0_u64;
    if address < 4096 || !memory.read(address, word.as_mut_bytes()) { 0 } else { word }
}

impl CodeMap {
    /// The last heap may be another process's.
    #[inline]
    pub(super) fn forget(&mut self) {
        self.end = 0;
    }

    /// `None` for an address in no heap, such as a stub's.
    #[inline(never)]
    pub(super) fn enter(
        &mut self,
        memory: &mut impl SampledMemory,
        tree: u64,
        address: u64,
    ) -> Option<()> {
        if (self.start..self.end).contains(&address) {
            return Some(());
        }
        self.fragment[0] = tree;
        for level in 0..black_box(5_u64) {
            // The low bit says whether it can be unloaded.
            let index = address >> (49 - 8 * level) & 0xff;
            self.fragment[0] = word(memory, (self.fragment[0] & !1).wrapping_add(8 * index));
        }
        (0..black_box(MOST_FRAGMENTS)).find(|_| {
            let next = self.fragment[0] & !1;
            next != 0
                && memory.read(next, self.fragment.as_mut_bytes())
                && (self.fragment[1]..self.fragment[2]).contains(&address)
        })?;
        let section = self.fragment[3];
        (word(memory, section.wrapping_add(SECTION_FLAGS)) & IS_CODE_HEAP != 0).then_some(())?;
        let heap = word(memory, section.wrapping_add(SECTION_HEAP));
        memory.read(heap.wrapping_add(HEAP_START), self.fragment.as_mut_bytes()).then_some(())?;
        [self.start, self.end, self.base, self.map] = self.fragment;
        (self.start..self.end).contains(&address).then_some(())
    }

    /// Leaves out the zeros at the end of `count` words. The verifier does not follow a number that is
    /// kept here, and so checks what comes next only once.
    #[inline(never)]
    fn find_last_word(&mut self, count: usize) {
        self.words_left = count;
        for _ in 0..black_box(MAP_WORDS) {
            let left = black_box(&*self).words_left;
            if left == 0 || self.words[left.wrapping_sub(1) % MAP_WORDS] != 0 {
                return;
            }
            self.words_left = left - 1;
        }
    }

    /// In the heap that was entered last. 0 if it is not found.
    #[inline(never)]
    pub(super) fn method_start(&mut self, memory: &mut impl SampledMemory, address: u64) -> u64 {
        let offset = address.wrapping_sub(self.base);
        let mut index = offset >> 8;
        let mut nibbles = word(memory, self.map.wrapping_add(4 * index)) & 0xffff_ffff;
        if !is_pointer(nibbles) {
            // The first nibble is the highest. Starts beyond the address are of later methods.
            let shift = 28 - (offset >> 5 & 7) * 4;
            let is_later = nibbles >> shift & 0xf > (offset >> 2 & 7) + 1;
            nibbles &= u64::MAX << shift << (4 * u64::from(is_later));
        }
        if nibbles == 0 {
            let count = (black_box(index.min(MAP_WORDS as u64 - 1)) & 0xff) as usize % MAP_WORDS;
            let first = index - count as u64;
            memory.read(self.map.wrapping_add(4 * first), self.words[..count].as_mut_bytes());
            self.find_last_word(count);
            let Some(at) = self.words_left.checked_sub(1) else { return 0 };
            (index, nibbles) = (first + at as u64, self.words[black_box(at) % MAP_WORDS].into());
        }
        if is_pointer(nibbles) {
            return self.base.wrapping_add(nibbles & !0xf).wrapping_add(((nibbles & 0xf) - 9) << 2);
        }
        let last = u64::from(nibbles.trailing_zeros() / 4 % 8);
        let within =
            (7 - last) * 32 + (nibbles >> (4 * last) & 0xf).wrapping_sub(1).wrapping_mul(4);
        self.base.wrapping_add(index << 8).wrapping_add(within)
    }
}

/// From .NET 10 on, a word that one method covers holds that method's offset.
#[inline]
fn is_pointer(nibbles: u64) -> bool {
    nibbles & 0xf > 8
}
