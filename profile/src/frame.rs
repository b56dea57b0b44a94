//! Frames, and the binaries that they lie in.

use crate::frame_kind::FrameKind;

/// A function and a position in it. Unknown parts are empty or 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceLine<'a> {
    /// Demangled, and without a file or a line.
    pub name: &'a str,
    /// As the linker knows it.
    pub linkage_name: &'a str,
    /// The source file.
    pub file: &'a str,
    /// The line in that file.
    pub line: u32,
    /// The line on which the function begins.
    pub start_line: u32,
}

impl<'a> SourceLine<'a> {
    /// A function of which only the name is known.
    pub fn named(name: &'a str) -> Self {
        Self { name, ..Self::default() }
    }
}

/// One function's part in a stack. Unknown parts are empty or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame<'a> {
    /// How it reads: `parse`, `libfoo.so+0x1a2b` without a symbol, or `Cart.total (cart.py:12)` in a
    /// language runtime.
    pub name: &'a str,
    /// The demangled name alone.
    pub function: &'a str,
    /// As the linker knows it.
    pub linkage_name: &'a str,
    /// The source file, or the key of a [label](FrameKind::Label).
    pub file: &'a str,
    /// The line in that file.
    pub line: u32,
    /// The line on which the function begins.
    pub start_line: u32,
    /// What it stands for.
    pub kind: FrameKind,
    /// The binary that holds the code. A language runtime's frames have none.
    pub mapping: Option<Mapping<'a>>,
    /// The position in that binary; see [`Mapping::addresses`].
    pub address: u64,
    /// False if `name` only states an address: that of its function, or else its own.
    pub is_named: bool,
    /// Whether the code was inlined into the frame before it.
    pub is_inlined: bool,
}

impl<'a> Frame<'a> {
    /// Whether this is kernel code.
    pub fn is_kernel(&self) -> bool {
        self.kind == FrameKind::Kernel
    }

    /// False for `[truncated]` and for labels, which only mark a stack.
    pub fn is_code(&self) -> bool {
        self.kind.is_code()
    }

    /// The label's key, if stacks are grouped by this frame.
    pub(crate) fn label_key(&self) -> Option<&'a str> {
        (self.kind == FrameKind::Label).then_some(self.file)
    }

    /// Whether not even the start of its function is known, unless that is where it is.
    pub fn is_bare_address(&self) -> bool {
        !self.is_named && self.function == address_name(self.mapping, self.address)
    }

    /// What tables show as its binary: a file's name, or a runtime such as `[python]`.
    pub fn module(&self) -> &'a str {
        self.mapping.map(|it| it.file_name()).or(self.kind.module()).unwrap_or_default()
    }
}

/// A binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mapping<'a> {
    /// Its path, or a name such as `[kernel]`.
    pub path: &'a str,
    /// In hexadecimal; empty if it has none.
    pub build_id: &'a str,
    /// Whether it is part of the kernel.
    pub is_kernel: bool,
    /// What the addresses of its frames mean.
    pub addresses: AddressKind,
}

impl<'a> Mapping<'a> {
    /// The last part of the path.
    pub fn file_name(&self) -> &'a str {
        base_name(self.path)
    }
}

/// What a frame's address means. It is never a runtime address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AddressKind {
    /// The binary's own link-time address; in the kernel, an offset in its image.
    Linked,
    /// An offset in the file, which is all that other tools' profiles tell.
    FileOffset,
}

pub(crate) fn base_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The name to give a function of which only the start is known. Its frames put their binary before it.
pub fn unnamed_function(start: u64) -> String {
    format!("+{start:#x}")
}

/// The start that `name` states, with or without its binary before it.
pub(crate) fn unnamed_start(name: &str, mapping: Mapping<'_>) -> Option<u64> {
    let rest = name.strip_prefix(mapping.file_name()).unwrap_or(name);
    u64::from_str_radix(rest.strip_prefix("+0x")?, 16).ok()
}

/// How a frame without a symbol reads.
pub(crate) fn address_name(mapping: Option<Mapping<'_>>, address: u64) -> String {
    match mapping {
        Some(mapping) if !mapping.path.is_empty() => {
            format!("{}+{address:#x}", mapping.file_name())
        }
        _ if address == 0 => "[unknown]".to_owned(),
        _ => format!("[unknown]+{address:#x}"),
    }
}

/// How the frame of a language runtime reads. Line 0 is an unknown one.
pub(crate) fn runtime_name(function: &str, file: &str, line: u32) -> String {
    match (base_name(file), line) {
        ("", _) => function.to_owned(),
        (file, 0) => format!("{function} ({file})"),
        (file, line) => format!("{function} ({file}:{line})"),
    }
}
