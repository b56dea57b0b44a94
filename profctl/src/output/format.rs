//! The file formats, and their extensions.

use std::{io, path::Path};

use profd_profile::Profile;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    /// .pb.gz or .pprof, for `profctl report` and `go tool pprof`
    Pprof,
    /// .folded, one stack a line
    Folded,
    /// .svg, for a browser
    Flamegraph,
}

impl Format {
    pub(super) const EXTENSIONS: [(&str, Self); 4] = [
        (".pb.gz", Self::Pprof),
        (".pprof", Self::Pprof),
        (".folded", Self::Folded),
        (".svg", Self::Flamegraph),
    ];

    pub(super) fn of(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_lowercase();
        Self::EXTENSIONS
            .into_iter()
            .find(|(extension, _)| name.ends_with(extension))
            .map(|(_, format)| format)
    }

    pub(super) fn encode(self, profile: &Profile, title: &str) -> io::Result<Vec<u8>> {
        match self {
            Self::Pprof => Ok(profile.to_pprof()),
            Self::Folded => Ok(profile.to_folded().into_bytes()),
            Self::Flamegraph => profile.to_flamegraph(title),
        }
    }
}
