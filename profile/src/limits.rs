//! What an encoded profile may expand to. It refers to strings and locations by number, and is
//! compressed, so a few hundred bytes can stand for gigabytes.

use std::ops::Add;

/// A profile expands to more than a limit.
#[derive(Debug, thiserror::Error)]
#[error("it expands to more than {0}; record a shorter time, or fewer processes")]
pub struct TooLarge(&'static str);

/// An amount that may not be passed, and how messages name it.
#[derive(Clone, Copy)]
pub(crate) struct Limit(pub(crate) u64, &'static str);

pub(crate) const UNPACKED: Limit = Limit(512 << 20, "512 MiB");
const ENTRIES: Limit = Limit(16_000_000, "16 million samples, locations, lines, texts and labels");
pub(crate) const ONE_ENTRY: Limit = Limit(4 << 20, "4 MiB for one sample, location or text");
pub(crate) const NUMBERS: Limit = Limit(200_000_000, "200 million numbers");
pub(crate) const COMMENTS: Limit = Limit(1 << 18, "256 KiB of references to comments");
const TEXT: Limit = Limit(1 << 30, "1 GiB of labels, comments and paths");
const FRAMES: Limit = Limit(250_000_000, "250 million frames");
pub(crate) const TREE: Limit = Limit(50_000_000, "50 million frames with distinct callers");
const ONE_STACK: Limit = Limit(32 << 20, "32 MiB of names in one stack");
const NAMES: Limit = Limit(32 << 30, "32 GiB of names in all stacks");
/// What a frame counts for beside its name.
const FRAME_BYTES: u64 = 16;

impl Limit {
    pub(crate) fn check(self, amount: u64) -> Result<(), TooLarge> {
        if amount > self.0 { Err(TooLarge(self.1)) } else { Ok(()) }
    }
}

/// The size of a location or a stack, with its inlined functions.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub(crate) frames: u64,
    pub(crate) name_bytes: u64,
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            frames: self.frames.saturating_add(other.frames),
            name_bytes: self.name_bytes.saturating_add(other.name_bytes),
        }
    }
}

/// What a file has expanded to so far. Each amount is added before its memory is taken.
#[derive(Default)]
pub(crate) struct Expansion {
    entries: u64,
    text_bytes: u64,
    pub(crate) stacks: Size,
}

impl Expansion {
    pub(crate) fn add_entries(&mut self, count: usize) -> Result<(), TooLarge> {
        self.entries += count as u64;
        ENTRIES.check(self.entries)
    }

    /// Text that is going to be copied.
    pub(crate) fn add_text(&mut self, bytes: u64) -> Result<(), TooLarge> {
        self.text_bytes += bytes;
        TEXT.check(self.text_bytes)
    }

    /// Text that is going to be read.
    pub(crate) fn add_names(&mut self, bytes: u64) -> Result<(), TooLarge> {
        self.stacks.name_bytes += bytes;
        NAMES.check(self.stacks.name_bytes)
    }

    pub(crate) fn add_stack(&mut self, Size { frames, name_bytes }: Size) -> Result<(), TooLarge> {
        ONE_STACK.check(name_bytes.saturating_add(FRAME_BYTES * frames))?;
        self.stacks.frames += frames;
        FRAMES.check(self.stacks.frames)?;
        self.add_names(name_bytes)
    }
}
