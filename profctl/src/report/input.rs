//! Reading saved profiles.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use profd_profile::Profile;

const MAX_BYTES: u64 = 512 << 20;

/// The sum of the files, of which there is at least one.
pub(super) fn read_all(paths: &[PathBuf]) -> Result<Profile> {
    let read = |path: &Path| read(path).with_context(|| format!("cannot read {}", path.display()));
    let mut sum = read(&paths[0])?;
    for path in &paths[1..] {
        sum.merge(&read(path)?)
            .map_err(|error| anyhow!("{}: {error}; report them one at a time", path.display()))?;
    }
    Ok(sum)
}

fn read(path: &Path) -> Result<Profile> {
    let too_large = format!(
        "it is larger than {} MiB; record a shorter time, or fewer processes",
        MAX_BYTES >> 20
    );
    let source: Box<dyn Read> = if path == "-" {
        Box::new(io::stdin())
    } else {
        let file = File::open(path)?;
        ensure!(file.metadata()?.len() <= MAX_BYTES, too_large);
        Box::new(file)
    };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, too_large);
    match bytes[..] {
        [0x1f, 0x8b, ..] => Ok(Profile::from_pprof(&bytes)?),
        // Every pprof message holds a zero: the length of its first string.
        _ if bytes.contains(&0) => match Profile::from_pprof(&bytes) {
            Ok(profile) => Ok(profile),
            Err(error) => bail!("{error}; only pprof files and folded text in UTF-8 can be read"),
        },
        _ => Ok(Profile::from_folded(&String::from_utf8_lossy(&bytes))?),
    }
}
