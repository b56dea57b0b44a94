//! The file formats, and their extensions.

use std::{
    io::{self, Write},
    path::Path,
};

use flate2::{Compression, write::GzEncoder};
use profd_profile::{Profile, View};

use crate::view::ViewOptions;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    /// .pb.gz or .pprof, for `profctl report` and `go tool pprof`
    Pprof,
    /// .folded, one stack a line
    Folded,
    /// .svg, for a browser
    Flamegraph,
    /// .json or .json.gz, for the Firefox Profiler
    Firefox,
    /// .html, the web page with the profile inside it
    Html,
}

impl Format {
    pub(super) const EXTENSIONS: [(&str, Self); 7] = [
        (".pb.gz", Self::Pprof),
        (".pprof", Self::Pprof),
        (".folded", Self::Folded),
        (".svg", Self::Flamegraph),
        (".json", Self::Firefox),
        (".json.gz", Self::Firefox),
        (".html", Self::Html),
    ];

    pub(crate) fn of(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_lowercase();
        Self::EXTENSIONS
            .into_iter()
            .find(|(extension, _)| name.ends_with(extension))
            .map(|(_, format)| format)
    }

    /// The contents of the file `path`, compressed if its name says so.
    pub(super) fn encode(self, profile: &Profile, title: &str, path: &Path) -> io::Result<Vec<u8>> {
        let plain = match self {
            Self::Pprof => return Ok(profile.to_pprof()),
            Self::Folded => profile.to_folded().map_err(io::Error::other)?.into_bytes(),
            Self::Flamegraph => profile.to_flamegraph(title).into_bytes(),
            Self::Firefox => profile.to_firefox(&title.trim_end().replace('\n', ", ")),
            Self::Html => {
                profd_web::page_with(profile, title.lines().next_back().unwrap_or_default())
                    .into_bytes()
            }
        };
        compressed_as(path, plain)
    }

    pub(super) fn view(self, options: &ViewOptions) -> View {
        if self == Self::Flamegraph { options.shown() } else { options.saved() }
    }

    /// The labels that it shows. `None` is all of them.
    pub(super) fn labels(self) -> Option<&'static [&'static str]> {
        match self {
            Self::Pprof | Self::Html => None,
            Self::Folded | Self::Flamegraph => Some(&["comm"]),
            Self::Firefox => Some(&["comm", "pid", "thread", "tid"]),
        }
    }
}

/// With gzip, if the file's name says so.
pub(super) fn compressed_as(path: &Path, plain: Vec<u8>) -> io::Result<Vec<u8>> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
        return Ok(plain);
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&plain)?;
    gzip.finish()
}
