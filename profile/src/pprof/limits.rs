//! What a pprof file may expand to. It refers to texts and locations by number, and is compressed, so
//! a few hundred bytes can stand for gigabytes.

use prost::encoding::{DecodeContext, decode_key, skip_field};

use super::{error::PprofError, wire};

/// An amount that may not be passed, and how messages name it.
#[derive(Clone, Copy)]
pub(super) struct Limit(pub(super) u64, &'static str);

pub(super) const UNPACKED: Limit = Limit(512 << 20, "512 MiB");
const ENTRIES: Limit = Limit(16_000_000, "16 million samples, locations, lines, texts and labels");
const ONE_ENTRY: Limit = Limit(4 << 20, "4 MiB for one sample, location or text");
const COMMENTS: Limit = Limit(1 << 18, "256 KiB of references to comments");
const TEXT: Limit = Limit(1 << 30, "1 GiB of labels, comments and paths");
const FRAMES: Limit = Limit(250_000_000, "250 million frames");
pub(super) const TREE: Limit = Limit(50_000_000, "50 million frames with distinct callers");
const ONE_STACK: Limit = Limit(32 << 20, "32 MiB of names in one stack");
const NAMES: Limit = Limit(32 << 30, "32 GiB of names in all stacks");
/// What a frame counts for beside its name.
const FRAME_BYTES: u64 = 16;

impl Limit {
    pub(super) fn check(self, amount: u64) -> Result<(), PprofError> {
        if amount > self.0 { Err(PprofError::TooLarge(self.1)) } else { Ok(()) }
    }
}

/// The size of a location or a stack, with its inlined functions.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub(super) frames: u64,
    pub(super) name_bytes: u64,
}

/// What a file has expanded to so far. Each amount is added before its memory is taken.
#[derive(Default)]
pub(super) struct Expansion {
    entries: u64,
    text_bytes: u64,
    pub(super) stacks: Size,
}

impl Expansion {
    /// Counts the entries of a message's lists, without decoding them.
    pub(super) fn of_lists(mut message: &[u8]) -> Result<Self, PprofError> {
        let (mut expansion, mut comment_bytes) = (Self::default(), 0);
        while !message.is_empty() {
            let (tag, kind) = decode_key(&mut message).map_err(PprofError::Protobuf)?;
            let before = message.len();
            skip_field(kind, tag, &mut message, DecodeContext::default())
                .map_err(PprofError::Protobuf)?;
            let bytes = (before - message.len()) as u64;
            if tag == wire::PROFILE_COMMENTS {
                comment_bytes += bytes;
                COMMENTS.check(comment_bytes)?;
            }
            ONE_ENTRY.check(bytes)?;
            expansion.add_entries(1)?;
        }
        Ok(expansion)
    }

    pub(super) fn add_entries(&mut self, count: usize) -> Result<(), PprofError> {
        self.entries += count as u64;
        ENTRIES.check(self.entries)
    }

    /// Text that is going to be copied.
    pub(super) fn add_text(&mut self, bytes: u64) -> Result<(), PprofError> {
        self.text_bytes += bytes;
        TEXT.check(self.text_bytes)
    }

    /// Text that is going to be read.
    pub(super) fn add_names(&mut self, bytes: u64) -> Result<(), PprofError> {
        self.stacks.name_bytes += bytes;
        NAMES.check(self.stacks.name_bytes)
    }

    pub(super) fn add_stack(
        &mut self,
        Size { frames, name_bytes }: Size,
    ) -> Result<(), PprofError> {
        ONE_STACK.check(name_bytes + FRAME_BYTES * frames)?;
        self.stacks.frames += frames;
        FRAMES.check(self.stacks.frames)?;
        self.add_names(name_bytes)
    }
}
