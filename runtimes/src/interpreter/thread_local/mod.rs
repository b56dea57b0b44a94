//! Reads a thread-local variable on x86-64, under glibc or musl.

#[cfg(feature = "std")]
mod access;
#[cfg(all(test, feature = "std", target_os = "linux", target_arch = "x86_64"))]
mod tests;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{
    Sample,
    memory::{element, word},
};

/// The variable is at `offset` from the thread pointer.
const LOCAL_EXEC: u32 = 1;
/// That offset is at `address`.
const INITIAL_EXEC: u32 = 2;
/// A module's number and an offset in its block are at `address`. The DTV (dynamic thread vector) has
/// the blocks.
const DYNAMIC: u32 = 3;
/// A TLS descriptor is at `address`, whose argument is an offset or points to such a pair.
const DESCRIPTOR: u32 = 4;
/// A key for `pthread_getspecific` is at `address`.
const KEY: u32 = 5;

/// In a thread's control block.
const DTV: u16 = 8;
const GLIBC_KEY_BLOCKS: u64 = 0x510;
const MUSL_KEY_VALUES: u16 = 0x80;

/// Where each thread has its own value of a pointer. All zeros stand for none.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ThreadLocal {
    model: u32,
    offset: i32,
    address: u64,
}

/// How a binary reaches a variable, as its relocations tell.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
#[allow(missing_docs, reason = "they are the ABI's terms")]
pub enum Model {
    LocalExec = LOCAL_EXEC,
    InitialExec = INITIAL_EXEC,
    Dynamic = DYNAMIC,
    Descriptor = DESCRIPTOR,
}

impl ThreadLocal {
    /// `model` is the number of a [`Model`], and `address` that of the entry in the global offset table.
    pub fn new(model: u32, address: u64, offset: i32) -> Self {
        Self { model, offset, address }
    }

    #[inline]
    pub(crate) fn exists(&self) -> bool {
        self.model != 0
    }

    /// 0 if the thread has no value.
    #[inline(never)]
    pub fn read(&self, sample: &mut impl Sample) -> u64 {
        let thread = sample.thread_pointer();
        let argument = if self.model == DESCRIPTOR { word(sample, self.address, 8) } else { 0 };
        let base = match self.model {
            LOCAL_EXEC => thread,
            INITIAL_EXEC => thread.wrapping_add(word(sample, self.address, 0)),
            DESCRIPTOR if argument.cast_signed() < 0 => thread.wrapping_add(argument),
            KEY => return value_of_key(sample, self.address),
            _ => in_block(sample, if self.model == DYNAMIC { self.address } else { argument }),
        };
        if base == 0 { 0 } else { word(sample, base.wrapping_add_signed(self.offset.into()), 0) }
    }
}

/// glibc's entries have two words, and the second of the first is unused.
#[inline]
fn is_musl(sample: &mut impl Sample, dtv: u64) -> bool {
    word(sample, dtv, 8) != 0
}

#[inline(never)]
fn in_block(sample: &mut impl Sample, pair: u64) -> u64 {
    let (module, dtv) = (word(sample, pair, 0), word(sample, sample.thread_pointer(), DTV));
    let (modules, index) = if is_musl(sample, dtv) {
        (word(sample, dtv, 0), module)
    } else {
        (word(sample, dtv.wrapping_sub(16), 0), module << 1)
    };
    // A thread gets a module's block when it first uses it.
    let block = if module <= modules { element(sample, dtv, index) } else { 0 };
    if block.cast_signed() <= 0 { 0 } else { block.wrapping_add(word(sample, pair, 8)) }
}

#[inline(never)]
fn value_of_key(sample: &mut impl Sample, address: u64) -> u64 {
    let (key, thread) = (word(sample, address, 0) & 0x3ff, sample.thread_pointer());
    let dtv = word(sample, thread, DTV);
    // glibc has blocks of 32, each a sequence number and a value.
    let (values, index) = if is_musl(sample, dtv) {
        (word(sample, thread, MUSL_KEY_VALUES), key)
    } else {
        (element(sample, thread.wrapping_add(GLIBC_KEY_BLOCKS), key / 32), key % 32 * 2 + 1)
    };
    if values == 0 { 0 } else { element(sample, values, index) }
}
