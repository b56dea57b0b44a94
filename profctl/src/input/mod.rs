//! Reading saved profiles.

mod events;
mod gperftools;
mod importer;
mod other_formats;
mod perf_data;
mod perf_script;

use std::{
    fs::File,
    io::{self, BufReader, Cursor, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use profd_profile::{
    Criteria, Measure, PprofError, PprofOptions, Profile, ProfileType, Selector, sample_index,
};
use profd_query::{Files, saved_losses};

use crate::{
    binary_files::BinaryFiles,
    cache_dir::CacheDir,
    console, losses,
    output::{DEFAULT_OUTPUT, Format},
    progress::Progress,
    selection,
    time::{Range, time_range},
};

const MAX_BYTES: u64 = 512 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Reading files")]
pub(crate) struct InputOptions {
    /// Which of a file's sample types or events, such as `alloc_space` [default: the file's]
    #[arg(long, value_name = "NAME")]
    sample_index: Option<String>,
    /// Name frames again from the files under DIR, found by path or build-id, if their ids match
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) cache_dir: CacheDir,
}

impl InputOptions {
    pub(crate) fn binaries(&self) -> Result<BinaryFiles> {
        BinaryFiles::new(self.cache_dir.path()?, self.symfs.as_deref())
    }

    /// The files, if they can be added up. Without any, the one that `record` writes.
    pub(crate) fn read_all(
        &self,
        paths: &[PathBuf],
        wanted: Option<ProfileType>,
    ) -> Result<Vec<Profile>> {
        let recorded = [PathBuf::from(DEFAULT_OUTPUT)];
        ensure!(
            !paths.is_empty() || recorded[0].exists(),
            "there is no {DEFAULT_OUTPUT} here; name a file, or make one with `profctl record`"
        );
        let mut files = Vec::<Profile>::new();
        for path in if paths.is_empty() { &recorded } else { paths } {
            let next = self.read(path, wanted)?;
            if let Some(first) = files.first() {
                if let Err(error) = first.measure().check_addable(next.measure()) {
                    let hint = common_part([first.measure(), next.measure()]);
                    bail!(
                        "{}: {error}; {}",
                        path.display(),
                        hint.as_deref().unwrap_or("report them one at a time")
                    );
                }
                if first.columns() != next.columns() {
                    console::warn(format_args!(
                        "{} differs in its sample types, so the sum has only {}",
                        path.display(),
                        next.measure()
                    ));
                }
            }
            files.push(next);
        }
        Ok(files)
    }

    /// The sum of the samples in `files` that lie in `range` and that `selector` matches, with the
    /// names from --symfs.
    pub(crate) async fn select(
        &self,
        files: Vec<Profile>,
        selector: &Selector,
        range: Option<Range>,
    ) -> Result<Profile> {
        ensure!(
            range.is_none() || files.iter().all(|it| it.has_times() || it.samples().len() == 0),
            "a range needs the samples' times, which only files from `profctl record` have; leave out --since and --until"
        );
        let profile =
            Files::sum(files, selector, range.map(time_range).unwrap_or_default()).await?;
        if let Some(range) = range.filter(|_| profile.samples().len() == 0 && selector.is_empty()) {
            console::warn(format_args!("there is no sample from {range}"));
        } else if profile.samples().len() == 0 {
            let profile_type = profile.measure().profile_type().unwrap_or_default();
            console::warn(selection::explain_emptiness(&Criteria {
                profile_type,
                selector: selector.clone(),
            }));
        }
        self.symbolize(profile)
    }

    pub(crate) fn symbolize(&self, profile: Profile) -> Result<Profile> {
        if self.symfs.is_none() {
            return Ok(profile);
        }
        let _progress = Progress::start("Reading the binaries".to_owned());
        Ok(self.binaries()?.symbolize(&profile))
    }

    /// `-` is stdin. Without a type, whatever it holds.
    pub(crate) fn read(&self, path: &Path, wanted: Option<ProfileType>) -> Result<Profile> {
        let progress =
            (path != "-").then(|| Progress::start(format!("Reading {}", path.display())));
        let mut profile =
            self.decode(path).with_context(|| format!("cannot read {}", path.display()))?;
        drop(progress);
        let lost = saved_losses(&profile);
        if let Some(wanted) = wanted {
            profile = profile.into_type(wanted).map_err(|error| {
                anyhow!(
                    "{}: {error}; without --type and --off-cpu it is read as it is",
                    path.display()
                )
            })?;
        }
        if let Some(held) = profile.measure().profile_type()
            && let Some(flaw) = losses::of_profile(lost.of(held), held, profile.total_count())
        {
            console::warn(format_args!("{}: {flaw}", path.display()));
        }
        Ok(profile)
    }

    fn decode(&self, path: &Path) -> Result<Profile> {
        let too_large = format!(
            "it is larger than {} MiB; record a shorter time, or fewer processes",
            MAX_BYTES >> 20
        );
        let index = self.sample_index.as_deref();
        let binaries = || {
            let mut binaries = self.binaries()?;
            binaries.profiled_by =
                path.metadata().and_then(|it| it.modified()).unwrap_or(binaries.profiled_by);
            anyhow::Ok(binaries)
        };
        let source: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            let (file, mut magic) = (File::open(path)?, [0; 8]);
            // With its copies of stacks it is large, and so is not read whole.
            if file.read_exact_at(&mut magic, 0).is_ok() && perf_data::is_one(&magic) {
                return perf_data::read(BufReader::new(file), &binaries()?, index);
            }
            ensure!(file.metadata()?.len() <= MAX_BYTES, too_large);
            Box::new(file)
        };
        let mut bytes = Vec::new();
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, too_large);
        other_formats::refuse(&bytes, path)?;
        match bytes[..] {
            // Only folded text has nothing to say about a profile without samples.
            [] if Format::of(path) != Some(Format::Folded) => bail!("it is empty"),
            [0x1f, 0x8b, ..] => pprof(&bytes, index).map_err(|error| match error {
                PprofError::Protobuf(_) => anyhow!("{error}; if it is in another format, unpack it first"),
                _ => error.into(),
            }),
            _ if perf_data::is_one(&bytes) => perf_data::read(Cursor::new(bytes), &binaries()?, index),
            _ if gperftools::is_cpu(&bytes) => gperftools::read_cpu(&bytes, &binaries()?, index),
            _ => match encoding_rs::UTF_8.decode(&bytes).0 {
                // Every pprof message holds a zero: the length of its first string.
                text if text.contains('\0') => pprof(&bytes, index).map_err(|error| match error {
                    PprofError::UnknownIndex(_) => error.into(),
                    _ => anyhow!("{error}; only pprof, perf's and gperftools' files and folded text can be read, the latter as UTF-8 or with a byte order mark"),
                }),
                text if gperftools::is_heap(&text) => gperftools::read_heap(&text, &binaries()?, index),
                text if perf_script::is_one(&text) => perf_script::read(&text, index),
                text => {
                    index.map(|wanted| sample_index(&["samples"], wanted)).transpose()?;
                    Ok(Profile::from_folded(&text)?)
                }
            },
        }
    }
}

fn pprof(bytes: &[u8], sample_index: Option<&str>) -> Result<Profile, PprofError> {
    let read = |sample_index| {
        Profile::from_pprof_with(
            bytes,
            PprofOptions { sample_index, demangle: profd_symbols::demangle },
        )
    };
    // The parts of our own wall time are told apart by sample, and not by column.
    if let Some(part) = sample_index.and_then(|name| name.parse::<ProfileType>().ok())
        && let whole = read(None)?
        && *whole.measure() == Measure::WALL
        && let Ok(profile) = whole.into_type(part)
    {
        return Ok(profile);
    }
    read(sample_index)
}

/// What to do if one of two profiles is wall time, and the other of one of its parts.
pub(crate) fn common_part(measures: [&Measure; 2]) -> Option<String> {
    let ([&Measure::WALL, part] | [part, &Measure::WALL]) = measures else { return None };
    Some(format!("add --type {} to take that part of both", part.profile_type()?))
}
