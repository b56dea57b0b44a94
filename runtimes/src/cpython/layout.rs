//! What the unwinder is told, and how it describes a code object.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// An interpreter's settings.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Settings {
    /// The address of `_PyRuntime`.
    pub runtime: u64,
    /// Where this version of Python keeps the fields that are read.
    pub offsets: Offsets,
}

/// Byte offsets of fields, each named `structure_field`. A "call" is a `cframe`, which the evaluator
/// keeps on the native stack. A field that the version lacks is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Offsets {
    /// No offset, but the 12 of 3.12.
    pub minor: u16,
    pub runtime_interpreters: u16,
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    pub thread_next: u16,
    /// What `pthread_self` gives.
    pub thread_id: u16,
    pub thread_frame: u16,
    /// From 3.15 on, each thread's frames end with a sentinel, which this points at.
    pub thread_base_frame: u16,
    pub thread_call: u16,
    pub call_frame: u16,
    pub call_previous: u16,
    pub frame_previous: u16,
    pub frame_code: u16,
    pub frame_instruction: u16,
    /// In 3.11, `is_entry`.
    pub frame_owner: u16,
    /// Free-threaded builds give each thread its own copy of the instructions.
    pub frame_copy: u16,
    pub code_copies: u16,
    pub code_name: u16,
    pub code_file: u16,
    pub code_first_line: u16,
    pub code_line_table: u16,
    pub code_instructions: u16,
    /// The hash and then the state follow it.
    pub string_length: u16,
    /// In bits, within the state. The flags `compact` and `ascii` follow it.
    pub string_kind: u16,
    pub string_ascii_text: u16,
    pub string_other_text: u16,
    pub bytes_length: u16,
    pub bytes_data: u16,
}

/// Followed by the function's name, its file's, and the start of its line table.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Description {
    /// Made of the object's address and contents, so that another at that address has another.
    pub id: u64,
    /// The line from which the table counts.
    pub first_line: u32,
    /// The version, which decides the table's format.
    pub minor: u32,
    /// The first text.
    pub name: TextShape,
    /// The second.
    pub file: TextShape,
}

/// How a string is stored.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct TextShape {
    /// Of all of it.
    pub bytes: u16,
    /// The bytes of each code point: 1, 2 or 4.
    pub width: u16,
}
