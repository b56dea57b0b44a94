//! `profctl repair`: rewrites a file of `perf inject --jit` so that every tool reads it right.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use profd_symbols::{CacheOptions, Source};

use super::options::open_cache;
use crate::{cache_dir::CacheDir, console, output};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl repair jitted-4242-7.so -o fixed.so
  for file in jitted-*.so; do profctl repair $file -o $file; done")]
pub(crate) struct Args {
    /// A jitted-PID-N.so from `perf inject --jit`
    file: PathBuf,
    /// Where the repaired file goes. It may be FILE itself; - is stdout
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    cache_dir: CacheDir,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let source = Source::open(&args.file)?;
    let repaired = open_cache(CacheOptions::new(args.cache_dir.path()?))?
        .repair(&source.file)
        .with_context(|| format!("cannot repair {}", args.file.display()))?;
    if args.output == Path::new("-") {
        return console::print(repaired);
    }
    (output::check(&args.output, false)?.write(&repaired, None))
        .with_context(|| format!("cannot write {}", args.output.display()))
}
