//! What makes a function the same one across lines, hosts and builds, and how users name one.

use std::{borrow::Cow, collections::BTreeSet, sync::LazyLock};

use regex::Regex;

use crate::{
    frame::{Frame, runtime_name},
    index::{Map, Set},
    model::Profile,
};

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

/// Names that hold a position. Each form captures the function, and then the file.
static WITH_POSITION: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        // Folded text: `total (/srv/cart.py:12)`.
        r"^(.*) \(([^()]+?)(?::[0-9]+)+\)$",
        // V8's perf map: `JS:*total /srv/cart.js:12:3`.
        r"^(?:JS|LazyCompile|Function|Script|Eval):[*~^+]?'?(.*?) ((?:/|file:|node:).*?|\S+?)(?::[0-9]+)+$",
        // CPython's: `py::total:/srv/cart.py`.
        r"^py::([^:]*):(.+)$",
    ];
    Regex::new(&forms.join("|")).expect("the pattern is well-formed")
});

impl<'a> Frame<'a> {
    /// How the function that it is in reads: without a line, a hash, a directory or a JIT tier.
    /// In a language runtime, where a name alone is often not unique, it has the file's base name.
    pub fn function_name(&self) -> Cow<'a, str> {
        if !self.is_code() || !self.is_named {
            return self.function.into();
        }
        if self.kind.is_runtime() && !self.file.is_empty() {
            return runtime_name(self.function, self.file, 0).into();
        }
        // This spares most names the pattern.
        let may_have_position = self.function.starts_with("py::")
            || self.function.trim_end_matches(')').ends_with(|it: char| it.is_ascii_digit());
        match may_have_position.then(|| WITH_POSITION.captures(self.function)).flatten() {
            Some(found) => {
                let (_, [function, file]) = found.extract();
                let function = if function.is_empty() { "(anonymous)" } else { function };
                runtime_name(function, file, 0).into()
            }
            None => BUILD_DETAIL.replace_all(self.function, ""),
        }
    }

    /// How its line reads. That of native code is written as a runtime's is.
    pub fn line_name(&self) -> Cow<'a, str> {
        if self.kind.is_runtime() || !self.is_code() || self.file.is_empty() {
            return self.name.into();
        }
        runtime_name(&self.function_name(), self.file, self.line).into()
    }
}

/// One function of a profile.
pub struct Function {
    /// Its [`Frame::function_name`].
    pub name: String,
    /// How its frames read in that profile.
    frames: Set<String>,
}

impl Function {
    /// Whether the frame is in it.
    pub fn holds(&self, frame: &Frame<'_>) -> bool {
        self.has_frame(frame.name)
    }

    /// Whether one of its frames reads so.
    pub fn has_frame(&self, name: &str) -> bool {
        self.frames.contains(name)
    }
}

/// Why a name picks no function.
#[derive(Debug, PartialEq, Eq)]
pub enum NoFunction {
    /// None has it.
    Unknown,
    /// All of these fit it equally well.
    Ambiguous(BTreeSet<String>),
}

/// How well a name fits what was typed, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Whole,
    /// But for the file, or the parameters.
    Qualified,
    /// But for the class or the namespace too.
    Short,
    Part,
}

impl Fit {
    fn of(name: &str, wanted: &str) -> Option<Self> {
        // `total (cart.py)`, `total(int) const` and `total<int>(int)`.
        let is_end =
            |rest: &str| rest.is_empty() || rest.starts_with(['(', '<']) || rest.starts_with(" (");
        let fit = |(at, _): (usize, _)| {
            let (before, after) = (&name[..at], &name[at + wanted.len()..]);
            let is_open = |[open, close]: [char; 2]| {
                before.matches(open).count() > before.matches(close).count()
            };
            match before {
                _ if name == wanted => Self::Whole,
                _ if !is_end(after) || is_open(['(', ')']) || is_open(['<', '>']) => Self::Part,
                "" => Self::Qualified,
                // A closure: `block in Cart#total`.
                _ if before.contains(" in ") => Self::Part,
                _ if before.ends_with(['.', ':', '#', '/', ' ']) => Self::Short,
                _ => Self::Part,
            }
        };
        name.match_indices(wanted).take(8).map(fit).min()
    }
}

impl Profile {
    /// The function that `wanted` fits best: its whole name, that without its file or its parameters,
    /// that without its class too, or any part of it.
    pub fn function(&self, wanted: &str) -> Result<Function, NoFunction> {
        let mut functions = Map::default();
        for frame in self.tables.locations.ids().flat_map(|id| self.frames_at(id)) {
            functions.entry(frame.name).or_insert_with(|| frame.function_name());
        }
        let fit = |(frame, function): (&&str, &Cow<'_, str>)| {
            let fit = if *frame == wanted { Fit::Whole } else { Fit::of(function, wanted)? };
            Some((fit, function.to_string()))
        };
        let found: BTreeSet<_> = functions.iter().filter_map(fit).collect();
        let best = found.first().ok_or(NoFunction::Unknown)?.0;
        let mut names: BTreeSet<_> =
            found.into_iter().filter(|it| it.0 == best).map(|it| it.1).collect();
        if names.len() > 1 {
            return Err(NoFunction::Ambiguous(names));
        }
        let name = names.pop_first().unwrap_or_default();
        let frames = functions.iter().filter(|(_, function)| **function == name);
        Ok(Function { frames: frames.map(|(&frame, _)| frame.to_owned()).collect(), name })
    }
}
