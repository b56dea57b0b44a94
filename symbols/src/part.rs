//! Files that hold several binaries.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Which binary of a universal Mach-O file or of a dyld shared cache is meant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Part {
    /// The only one. A file that holds several is refused.
    #[default]
    Whole,
    /// The one for this architecture, such as `arm64e`.
    Architecture(String),
    /// The one that covers this offset of the file.
    AtOffset(u64),
    /// The one with this UUID. An ELF file is taken as it is.
    Uuid(String),
    /// The same, on a process's word, which counts for no other kind of file.
    Loaded(String),
    /// A library in a dyld shared cache.
    Image {
        /// Its install name, or the last part of that.
        name: String,
        /// The cache's main file, beside which the others lie.
        #[serde(skip)]
        cache: PathBuf,
    },
}
