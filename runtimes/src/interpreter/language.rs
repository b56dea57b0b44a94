//! What an interpreter offers the daemon. None of it reads a process.

use std::ops::Range;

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
    /// Finds a function's name in the text of its file, if the interpreter keeps no names.
    pub name_from_source: Option<fn(&Definition, &str) -> Option<String>>,
}

/// A binary that is an interpreter.
pub struct Build {
    /// With its version.
    pub name: String,
    /// The code of the native function whose frames the interpreted ones replace.
    pub evaluator: Vec<Range<u64>>,
    /// How that appears on the native stack.
    pub calls: Calls,
    /// Or else why its frames cannot be read, and what to do about it.
    pub interpreter: Result<Interpreter, &'static str>,
}

/// How the calls of an evaluator appear on the native stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Calls {
    /// As one frame each.
    Plain,
    /// Each has a callee that runs the instructions for it.
    WithHandlers,
    /// As one frame each, but the interpreter's own stack does not show them all.
    PartlyUnrecorded,
}

/// Where a function stands in its file, and what has to be there.
#[derive(Clone, Copy)]
pub struct Definition {
    pub(crate) first_line: u32,
    pub(crate) last_line: u32,
    pub(crate) parameters: u32,
}

/// What an id stands for.
pub struct Described {
    /// That id.
    pub id: u64,
    /// `None` for the interpreter's own trampolines.
    pub function: Option<Function>,
    /// Of its positions.
    pub lines: Lines,
    /// Set if a better name is to be found in its file.
    pub definition: Option<Definition>,
}

/// The line of each position in a function.
#[derive(Default, PartialEq, Eq)]
pub struct Lines {
    pub(crate) first: u32,
    /// The end of each run of positions, and its line. Without any, a position is itself a line.
    pub(crate) rows: Option<Box<[(u32, u32)]>>,
}

impl Lines {
    /// From the line of each position in turn.
    pub(crate) fn of_each(first: u32, lines: impl Iterator<Item = u32>) -> Self {
        let mut rows = Vec::<(u32, u32)>::new();
        for (end, line) in (1..).zip(lines) {
            rows.pop_if(|row| row.1 == line);
            rows.push((end, line));
        }
        Self { first, rows: Some(rows.into()) }
    }

    /// 0 if the table does not reach there.
    pub fn at(&self, position: i32) -> u32 {
        // A frame that has not begun is just before its first instruction.
        if (-2..0).contains(&position) {
            return self.first;
        }
        let Some(rows) = &self.rows else { return position.cast_unsigned() };
        let row = rows.partition_point(|&(end, _)| end <= position.cast_unsigned());
        rows.get(row).map_or(0, |&(_, line)| line)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.rows.as_deref().map_or(0, size_of_val)
    }
}
