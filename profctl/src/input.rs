//! Reading saved profiles.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use profd_profile::{Criteria, Measure, PprofError, Profile, ProfileType, Selector};
use profd_query::{Files, LabelFilter, ProfileSource, Query, saved_losses};

use crate::{console, losses, output::Format, progress::Progress};

const MAX_BYTES: u64 = 512 << 20;

/// The files, of which there is at least one, if they can be added up.
pub(crate) fn read_all(paths: &[PathBuf], wanted: Option<ProfileType>) -> Result<Vec<Profile>> {
    let mut files = Vec::<Profile>::new();
    for path in paths {
        let next = read(path, wanted)?;
        if let Some(first) = files.first()
            && let Err(error) = first.measure().check_addable(next.measure())
        {
            let hint = common_part([first.measure(), next.measure()]);
            bail!(
                "{}: {error}; {}",
                path.display(),
                hint.as_deref().unwrap_or("report them one at a time")
            );
        }
        files.push(next);
    }
    Ok(files)
}

/// The sum of the samples in `files` that `selector` matches.
pub(crate) async fn select(files: Vec<Profile>, selector: &Selector) -> Result<Profile> {
    let profile_type = files.iter().find_map(|it| it.measure().profile_type()).unwrap_or_default();
    let query =
        Query { criteria: Criteria { profile_type, selector: selector.clone() }, ..<_>::default() };
    Ok(Files(files.into()).profile(&query, &LabelFilter::ALL).await?.content)
}

/// What to do if one of two profiles is wall time, and the other of one of its parts.
pub(crate) fn common_part(measures: [&Measure; 2]) -> Option<String> {
    let ([&Measure::WALL, part] | [part, &Measure::WALL]) = measures else { return None };
    Some(format!("add --type {} to take that part of both", part.profile_type()?))
}

/// A pprof file or folded text; `-` is stdin. Without a type, whatever it holds.
pub(crate) fn read(path: &Path, wanted: Option<ProfileType>) -> Result<Profile> {
    let progress = (path != "-").then(|| Progress::start(format!("Reading {}", path.display())));
    let mut profile = decode(path).with_context(|| format!("cannot read {}", path.display()))?;
    drop(progress);
    let lost = saved_losses(&profile);
    if let Some(wanted) = wanted {
        profile = profile.into_type(wanted).map_err(|error| {
            anyhow!("{}: {error}; without --type and --off-cpu it is read as it is", path.display())
        })?;
    }
    if let Some(held) = profile.measure().profile_type()
        && let Some(flaw) = losses::of_profile(lost.of(held), held, profile.total_count())
    {
        console::warn(format_args!("{}: {flaw}", path.display()));
    }
    Ok(profile)
}

fn decode(path: &Path) -> Result<Profile> {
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
        // Only folded text has nothing to say about a profile without samples.
        [] if Format::of(path) != Some(Format::Folded) => bail!("it is empty"),
        [0x1f, 0x8b, ..] => Profile::from_pprof(&bytes).map_err(|error| match error {
            PprofError::Protobuf(_) => anyhow!("{error}; if it is folded text, unpack it first"),
            _ => error.into(),
        }),
        _ if [&b"<?xml"[..], b"{\"meta\":"].iter().any(|start| bytes.starts_with(start)) => {
            bail!(
                "flame graphs and Firefox profiles cannot be read back; use a .pb.gz or .folded file"
            )
        }
        _ if bytes.starts_with(b"PERFILE2") => {
            bail!("it is a perf.data file; fold the output of `perf script` first")
        }
        _ => match encoding_rs::UTF_8.decode(&bytes).0 {
            // Every pprof message holds a zero: the length of its first string.
            text if text.contains('\0') => Profile::from_pprof(&bytes)
                .map_err(|error| anyhow!("{error}; only pprof files and folded text can be read, the latter as UTF-8 or with a byte order mark")),
            text => Ok(Profile::from_folded(&text)?),
        },
    }
}
