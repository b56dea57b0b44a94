//! The options that choose a binary, its debug information and the cache.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use profd_symbols::{Cache, CacheOptions, Detail, Index, Part, Source};

use crate::{cache_dir::CacheDir, console::warn};

#[derive(clap::Args)]
pub(super) struct Lookup {
    /// Look for debug files here, before /usr/lib/debug (repeatable)
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    cache_dir: CacheDir,
}

impl Lookup {
    pub(super) fn cache(&self) -> Result<Cache> {
        let mut options = CacheOptions::new(self.cache_dir.path()?);
        for directory in &self.debug_dir {
            fs::read_dir(directory)
                .with_context(|| format!("cannot read --debug-dir {}", directory.display()))?;
        }
        options.debug_dirs.clone_from(&self.debug_dir);
        open_cache(options)
    }
}

pub(super) fn open_cache(options: CacheOptions) -> Result<Cache> {
    Cache::open(options)
        .map_err(|error| anyhow::anyhow!("{error}; choose another with --cache-dir"))
}

/// For files that hold several binaries.
#[derive(clap::Args)]
pub(super) struct Choice {
    /// The slice of a universal Mach-O file, such as arm64
    #[arg(long, value_name = "ARCH")]
    arch: Option<String>,
    /// The library in a dyld shared cache, by its path or its name
    #[arg(long, value_name = "NAME", conflicts_with = "arch")]
    image: Option<String>,
}

impl Choice {
    pub(super) fn open(&self, path: &Path) -> Result<Source> {
        let source = Source::open(path)?;
        let image = self.image.clone().map(|name| Part::Image { name, cache: source.path.clone() });
        let part = image.or(self.arch.clone().map(Part::Architecture)).unwrap_or_default();
        Ok(Source { part, ..source })
    }
}

#[derive(clap::Args)]
pub(super) struct Executable {
    /// The binary, or its separate debug file or dSYM
    #[arg(short, long, value_name = "FILE", default_value = "a.out")]
    exe: PathBuf,
    /// Refuse the file unless it has this build-id or UUID
    #[arg(long, value_name = "HEX")]
    build_id: Option<String>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    lookup: Lookup,
}

impl Executable {
    pub(super) fn index(&self) -> Result<Index> {
        let (mut source, cache) = (self.choice.open(&self.exe)?, self.lookup.cache()?);
        let name = self.exe.display();
        if let Some(wanted) = &self.build_id {
            if source.part == Part::Whole {
                source.part = Part::Uuid(wanted.trim().into());
            }
            let found = cache.build_id(&source).with_context(|| cannot_read(&self.exe))?;
            // Case and dashes matter in a Go build id, which is not in hex.
            let in_hex = wanted.trim().replace('-', "").to_ascii_lowercase();
            ensure!(
                [wanted.trim(), &in_hex].contains(&found.as_str()),
                "the build-id of {name} is {found}, not {wanted}; give -e the file of that build"
            );
        }
        let index = indexing(&self.exe, || cache.index_file(&source))?;
        warn_about(&index);
        if index.detail() == Detail::Exports && index.ranges().next().is_none() {
            warn(format_args!("{name} has no symbols; `profctl inspect` says how to get them"));
        }
        Ok(index)
    }
}

/// Indexing a large file, or downloading its debug information, can take minutes.
pub(super) fn indexing(
    path: &Path,
    index: impl FnOnce() -> Result<Index, profd_symbols::Error>,
) -> Result<Index> {
    let _progress = crate::progress::Progress::start(format!("Indexing {}", path.display()));
    index().with_context(|| cannot_read(path))
}

pub(super) fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub(super) fn warn_about(index: &Index) {
    index.warnings().iter().for_each(warn);
}
