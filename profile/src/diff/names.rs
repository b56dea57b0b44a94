//! Names that stay the same from one build to the next.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::{Frame, Profile, SourceLine};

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

/// An interpreter's `name (file.py:LINE)`, or another tool's `name+0xOFFSET`.
static POSITION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?::[0-9]+)+(\))$|\+0x[0-9a-f]+$").expect("the pattern is well-formed")
});

impl Profile {
    /// Without addresses, lines and hashes. All of a binary's nameless code reads as the binary.
    pub(super) fn with_stable_names(&self) -> Self {
        self.with_locations(|to, frames| {
            let names: Vec<_> = frames.iter().map(stable_name).collect();
            let lines = frames.iter().zip(&names).map(|(frame, name)| SourceLine {
                file: if frame.is_code() { "" } else { frame.file },
                ..SourceLine::named(name)
            });
            let mapping = frames[0].mapping.map(|mapping| to.add_mapping(mapping));
            Some(to.add_location(mapping, 0, &lines.collect::<Vec<_>>()))
        })
    }
}

fn stable_name(frame: &Frame<'_>) -> String {
    if !frame.is_code() {
        return frame.name.to_owned();
    }
    POSITION.replace(&BUILD_DETAIL.replace_all(frame.name, ""), "$1").into_owned()
}
