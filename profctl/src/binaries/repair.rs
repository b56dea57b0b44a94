//! `profctl repair`: rewrites a file of `perf inject --jit` so that every tool reads it right.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use profd_symbols::{CacheOptions, Source};

use super::options::open_cache;
use crate::{cache_dir::CacheDir, console};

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
    write_whole(&args.output, &repaired)
        .with_context(|| format!("cannot write {}", args.output.display()))
}

fn write_whole(path: &Path, contents: &[u8]) -> io::Result<()> {
    // A device, a pipe or a link must stay what it is.
    if fs::symlink_metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return fs::write(path, contents);
    }
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(path))
        // Its message would name the temporary file.
        .map_err(|error| error.kind())?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}
