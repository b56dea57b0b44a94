//! What makes a function the same one across lines, hosts and builds.

use std::{borrow::Cow, fmt, sync::LazyLock};

use regex::Regex;

use crate::frame::{Frame, base_name, runtime_name};

static BUILD_DETAIL: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = [
        // Rust's hashes, in the legacy and v0 manglings.
        r"::h[0-9a-f]{16}\b",
        r"\b\[[0-9a-f]{12,16}\]",
        // Copies and parts of a function that a compiler made.
        r" \[clone [^\]]*\]",
        r"(?:\.(?:llvm|constprop|isra|part|lto_priv|cold|__uniq)\.[0-9]+|\.cold)+$",
    ];
    Regex::new(&kinds.join("|")).expect("the pattern is well-formed")
});

/// What folded text and other tools put into a name: `name (file.py:LINE)` or `name+0xOFFSET`.
static POSITION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?::[0-9]+)+(\))$|\+0x[0-9a-f]+$").expect("the pattern is well-formed")
});

/// A function without its line, address, hash or directory. All of a binary's code without symbols
/// is one function, named like the binary.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function<'a> {
    /// Its qualified name.
    pub name: Cow<'a, str>,
    /// The base name of its source file, in a language runtime, where a name alone is often not unique.
    pub file: &'a str,
    /// Whether it is kernel code.
    pub is_kernel: bool,
}

impl<'a> Frame<'a> {
    /// The function that it is in.
    pub fn identity(&self) -> Function<'a> {
        let file = if self.kind.is_runtime() { base_name(self.file) } else { "" };
        let name = if self.is_code() && file.is_empty() {
            match BUILD_DETAIL.replace_all(self.function, "") {
                Cow::Borrowed(name) => POSITION.replace(name, "$1"),
                Cow::Owned(name) => POSITION.replace(&name, "$1").into_owned().into(),
            }
        } else {
            self.function.into()
        };
        Function { name, file, is_kernel: self.is_kernel() }
    }
}

impl fmt::Display for Function<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&runtime_name(&self.name, self.file, 0))
    }
}
