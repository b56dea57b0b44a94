//! The further files that a worker asks for, and what it was given.

use std::fs::File;

use serde::{Deserialize, Serialize};

use crate::digest::{Digest, Stamp};

/// A file that a worker would like to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Want {
    /// The debug file for this build-id, from a `.build-id` tree.
    BuildId(String),
    /// The file that `.gnu_debuglink` names.
    DebugLink(String),
    /// The file that dwz moved shared DWARF into.
    Supplement(String),
    /// A `.dwo` file, and the directory in which it was compiled.
    SplitUnit { directory: String, name: String },
    /// The binary's `.dwp` file.
    Package,
    /// The debug file for this build-id, from a debuginfod server.
    Download(String),
    /// The DWARF files in a Mach-O binary's dSYM bundles.
    Dsym,
    /// The file of a dyld shared cache whose name has this suffix.
    Subcache(String),
    /// The portable PDB beside a .NET assembly.
    Pdb,
}

/// A request and a digest of the files that answered it. While that holds, so does the index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Input {
    pub(crate) want: Want,
    answer: Digest,
    pub(crate) was_found: bool,
}

/// A path at which something was found: the file, or why it is not handed over.
pub(crate) struct Candidate {
    pub(crate) path: String,
    pub(crate) file: Result<File, String>,
}

impl Input {
    pub(crate) fn new(want: Want, candidates: &[Candidate]) -> Self {
        let stamps: Vec<_> =
            candidates.iter().map(|it| it.file.as_ref().map(|file| Stamp::of(file).ok())).collect();
        Self { want, answer: Digest::of(&stamps), was_found: stamps.iter().any(Result::is_ok) }
    }
}
