//! What an interpreter offers the daemon. None of it reads a process.

use profd_profile::FrameKind;

use super::{Interpreter, UnwinderId};
use crate::runtime::{Function, Symbol};

/// One interpreter.
pub struct Language {
    /// That of its frames.
    pub kind: FrameKind,
    /// The one that reads them.
    pub unwinder: UnwinderId,
    /// Whether a file with this name is worth indexing before its first sample.
    pub is_usual_file: fn(&[u8]) -> bool,
    /// `None` unless a binary with these symbols, and 64-bit addresses or not, is this interpreter.
    pub recognize: fn(&[Symbol], bool) -> Option<Build>,
    /// Decodes what the unwinder has sent.
    pub decode: fn(&[u8]) -> Option<Described>,
}

/// A binary that is an interpreter.
pub struct Build {
    /// With its version.
    pub name: String,
    /// The symbol of the native function whose frames the interpreted ones replace.
    pub evaluator: &'static str,
    /// Whether that runs each instruction in a function of its own.
    pub has_tail_calls: bool,
    /// Or else why its frames cannot be read, and what to do about it.
    pub interpreter: Result<Interpreter, String>,
}

/// What an id stands for.
pub struct Described {
    /// That id.
    pub id: u64,
    /// `None` for the interpreter's own trampolines.
    pub function: Option<Function>,
    /// Of its positions.
    pub lines: Lines,
}

/// The line of each position in a function.
#[derive(Default, PartialEq, Eq)]
pub struct Lines {
    pub(crate) first: u32,
    /// The end of each run of positions, and its line.
    pub(crate) rows: Box<[(u32, u32)]>,
}

impl Lines {
    /// 0 if the table does not reach there.
    pub fn at(&self, position: i32) -> u32 {
        // A frame that has not begun is just before its first instruction.
        if (-2..0).contains(&position) {
            return self.first;
        }
        let row = self.rows.partition_point(|&(end, _)| end <= position.cast_unsigned());
        self.rows.get(row).map_or(0, |&(_, line)| line)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.rows)
    }
}
