//! The options that choose a binary, its debug information and the cache.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use profd_symbols::{Cache, CacheOptions, Detail, Index, Source};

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

#[derive(clap::Args)]
pub(super) struct Executable {
    /// The binary, or its separate debug file
    #[arg(short, long, value_name = "FILE", default_value = "a.out")]
    exe: PathBuf,
    /// Refuse the file unless it has this build-id
    #[arg(long, value_name = "HEX")]
    build_id: Option<String>,
    #[command(flatten)]
    lookup: Lookup,
}

impl Executable {
    pub(super) fn index(&self) -> Result<Index> {
        let (source, cache) = (Source::open(&self.exe)?, self.lookup.cache()?);
        let name = self.exe.display();
        if let Some(wanted) = &self.build_id {
            let found = cache.build_id(&source.file).with_context(|| cannot_read(&self.exe))?;
            // Case matters in a Go build id, which is not in hex.
            ensure!(
                [wanted.trim(), &wanted.trim().to_ascii_lowercase()].contains(&found.as_str()),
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
