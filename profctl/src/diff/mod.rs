//! `profctl diff`.

mod operand;
mod ranking;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use jiff::ZonedDateTime;
use profd_profile::{Criteria, DiffError, Matcher, NS_PER_SAMPLE, Normalization, Profile};
use profd_query::{Answer, LabelFilter};

use self::{operand::Operand, ranking::Ranking};
use crate::{
    console::{self, Regression, UsageError, some_of},
    daemon::{self, Absent, Connection, MinCoverage},
    input,
    output::{self, Format},
    progress::Progress,
    selection::{self, Selection},
    summary::{self, SUMMARY_ROWS},
    time::Range,
    user::User,
};

/// Show what got hotter or colder
///
/// Functions are matched by name, without addresses, line numbers and hashes, so two builds can be
/// compared. A change that sampling alone could explain is marked as noise.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  profctl diff old.pb.gz new.pb.gz --fail-above 5
  profctl diff 'yesterday 03:00..03:30' 03:00..03:30 -o change.svg
  profctl diff 2h..1h 1h.. --off-cpu --comm nginx
  profctl diff 10m.. 10m.. --before-where unit=app.service --after-where unit=canary.service")]
pub(crate) struct Diff {
    /// A pprof or folded file, or a range of the daemon's history: 2h..1h, 03:00..03:10, 10m..
    before: PathBuf,
    /// Likewise
    after: PathBuf,
    /// What makes the sides comparable [default: time, or share if a side has no duration]
    #[arg(long, ignore_case = true)]
    normalize: Option<Normalize>,
    /// Count each function with all that it calls
    #[arg(long)]
    children: bool,
    /// Exit with 4 if a function, or the whole, grew beyond noise and by more than this share of
    /// all that BEFORE holds
    #[arg(long, value_name = "PCT", value_parser = console::parse_percent)]
    fail_above: Option<f64>,
    /// Tell functions apart by this label too, and put it at the root of the stacks (repeatable)
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    group_by: Vec<String>,
    /// Print at most this many rows [default: 20; in JSON, all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Also save a differential flame graph (.svg), or stacks with both counts (.folded); - is
    /// stdout (repeatable)
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// The format, whatever the extension; without -o, to stdout
    #[arg(long, ignore_case = true)]
    format: Option<Picture>,
    /// Print the table as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    coverage: MinCoverage,
    #[command(flatten)]
    selection: Selection,
    /// Like --where, for BEFORE alone
    #[arg(long, value_name = "CONDITION")]
    before_where: Vec<Matcher>,
    /// Like --where, for AFTER alone
    #[arg(long, value_name = "CONDITION")]
    after_where: Vec<Matcher>,
    #[command(flatten)]
    connection: Connection,
    /// Scripts give it to every command that reads files. Profiles carry their own names.
    #[arg(long, value_name = "DIR", hide = true)]
    cache_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Normalize {
    /// Busy cores, or threads: time divided by the time covered
    Time,
    /// Shares of each side's own sum
    Share,
    /// Seconds, for two runs of the same job
    None,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Picture {
    Flamegraph,
    Folded,
}

struct Side {
    profile: Profile,
    /// Fails if history covers too little of it.
    coverage: Result<()>,
}

impl Diff {
    pub(crate) async fn run(self) -> Result<()> {
        let now = ZonedDateTime::now();
        let operands = [Operand::new(&self.before, &now)?, Operand::new(&self.after, &now)?];
        let (pictures, owner) = (self.pictures()?, User::behind_sudo());
        let mut destinations = Vec::new();
        for &(path, _) in &pictures {
            destinations.push((path != "-").then(|| output::check(path, false)).transpose()?);
        }
        let [before, after] = self.load(&operands).await?;
        let progress = Progress::start("Comparing".to_owned());
        let diff = self.compare(&before.profile, &after.profile)?;
        for (&(path, picture), destination) in pictures.iter().zip(destinations) {
            let title = || {
                format!(
                    "{} to {}: red is hotter, blue is colder",
                    self.before.display(),
                    self.after.display()
                )
            };
            let contents = match picture {
                Picture::Flamegraph => diff.to_flamegraph(&title()),
                Picture::Folded => diff.to_folded()?,
            };
            let Some(destination) = destination else {
                console::print(contents)?;
                continue;
            };
            (destination.write(contents.as_bytes(), owner.as_ref()))
                .with_context(|| format!("cannot write {}", path.display()))?;
            console::note(format_args!("Saved {}", path.display()));
        }
        let ranking = Ranking::new(&diff, &self.group_by, self.children);
        drop(progress);
        let printed = if self.json {
            console::print_json(&ranking.to_json(self.limit.unwrap_or(usize::MAX)))
        } else if pictures.iter().all(|&(path, _)| path != "-") {
            let [before, after] =
                [&before, &after].map(|side| summary::headline(&side.profile.overview()));
            let table = ranking.to_text(self.limit.unwrap_or(SUMMARY_ROWS));
            console::print(format!("Before:  {before}\nAfter:   {after}\n{table}"))
        } else {
            Ok(())
        };
        // A verdict on too little history would mislead, and a closed pipe must not hide one.
        before.coverage.and(after.coverage).and(self.judge(&ranking)).and(printed)
    }

    fn pictures(&self) -> Result<Vec<(&Path, Picture)>> {
        let to_stdout = (self.output.is_empty() && self.format.is_some()).then_some(Path::new("-"));
        let picture = |path: &Path| match (self.format, Format::of(path)) {
            _ if path == "-" && self.json => Err(UsageError(
                "--json and the stacks cannot both go to stdout; give -o a file".to_owned(),
            )),
            (Some(picture), _) => Ok(picture),
            (_, Some(Format::Flamegraph)) => Ok(Picture::Flamegraph),
            (_, Some(Format::Folded)) => Ok(Picture::Folded),
            _ => Err(UsageError(format!(
                "cannot save a comparison as {}; end the name in .svg or .folded, or add --format",
                path.display()
            ))),
        };
        let paths = self.output.iter().map(PathBuf::as_path).chain(to_stdout);
        paths.map(|path| Ok((path, picture(path)?))).collect()
    }

    async fn load(&self, operands: &[Operand; 2]) -> Result<[Side; 2]> {
        let mut files = [None, None];
        for (file, operand) in files.iter_mut().zip(operands) {
            if let Operand::File(path) = operand {
                *file = Some(input::read(path, self.selection.profile_type())?);
            }
        }
        // History is asked for what a file on the other side holds.
        let mut common = self.selection.criteria()?;
        let of_a_file = files.iter().flatten().find_map(|file| file.measure().profile_type());
        common.profile_type = of_a_file.unwrap_or(common.profile_type);
        let [first, second] =
            [&self.before_where, &self.after_where].map(|own| common.narrowed(own));
        let [before, after] = if let &[Operand::Range(earlier), Operand::Range(later)] = operands {
            let _progress = Progress::start("Reading the history".to_owned());
            let (daemon, sides) =
                (self.connection.connect().await?, [(earlier, &first), (later, &second)]);
            let [before, after] = daemon.profiles_to_compare(sides, &self.labels(&first)).await?;
            [self.side_of("BEFORE", earlier, before)?, self.side_of("AFTER", later, after)?]
        } else {
            let [before, after] = files;
            let before = self.load_one("BEFORE", &operands[0], before, &first).await?;
            [before, self.load_one("AFTER", &operands[1], after, &second).await?]
        };
        Ok([self.prepare("BEFORE", before, &first)?, self.prepare("AFTER", after, &second)?])
    }

    fn labels(&self, criteria: &Criteria) -> LabelFilter {
        let labels = self.group_by.iter().map(String::as_str).chain(["comm", NS_PER_SAMPLE]);
        LabelFilter::shown(criteria.profile_type, labels)
    }

    /// `file` is what the operand holds, unless that is a range.
    async fn load_one(
        &self,
        name: &str,
        operand: &Operand,
        file: Option<Profile>,
        criteria: &Criteria,
    ) -> Result<Side> {
        if let Operand::Range(range) = *operand {
            let _progress = Progress::start(format!("Reading the history of {name}"));
            let daemon = self.connection.connect().await?;
            return self.side_of(
                name,
                range,
                daemon.profile(range, criteria, &self.labels(criteria)).await?,
            );
        }
        let profile = input::select(file.into_iter().collect(), &criteria.selector).await?;
        Ok(Side { profile, coverage: Ok(()) })
    }

    fn side_of(&self, name: &str, range: Range, answer: Answer) -> Result<Side> {
        let absent = Absent::from(&answer.summary);
        absent.warn_of_failures();
        let Some(covered) = daemon::describe_range(&answer.summary.coverage) else {
            bail!(
                "nothing was recorded in {name}; `profctl status` shows how far the history goes"
            );
        };
        console::note(format_args!("{name}: history from {covered}"));
        for flaw in daemon::flaws(&answer.summary) {
            console::warn(format_args!("{name}: {flaw}"));
        }
        let coverage = self.coverage.check(range, &answer.summary.coverage.gaps, &absent);
        Ok(Side { profile: answer.content, coverage })
    }

    fn prepare(&self, name: &str, mut side: Side, criteria: &Criteria) -> Result<Side> {
        if side.profile.samples().len() == 0 {
            let message = format!("{name}: {}", selection::explain_emptiness(criteria));
            // A gate with a mistyped selector must not pass.
            if self.fail_above.is_some() {
                bail!(message);
            }
            console::warn(message);
        }
        for key in &self.group_by {
            if side.profile.samples().all(|sample| sample.label(key).is_none()) {
                console::warn(format_args!("{name}: no sample has the label {key}"));
            }
        }
        if !self.group_by.is_empty() {
            side.profile = side.profile.grouped_by(&self.group_by);
        }
        Ok(side)
    }

    fn compare(&self, before: &Profile, after: &Profile) -> Result<profd_profile::Diff> {
        let normalization = self.normalize.map(|chosen| match chosen {
            Normalize::Time => Normalization::Time,
            Normalize::Share => Normalization::Share,
            Normalize::None => Normalization::None,
        });
        profd_profile::Diff::new(before, after, normalization).map_err(|error| match error {
            DiffError::NoDuration => anyhow!("{error}; use --normalize share"),
            DiffError::NoSamples => anyhow!("{error}; select more, or use --normalize none"),
            DiffError::Measures(ref one, ref other) => match input::common_part([one, other]) {
                Some(hint) => anyhow!("{error}; {hint}"),
                None => anyhow!("{error}; record both with the same --type"),
            },
        })
    }

    fn judge(&self, ranking: &Ranking<'_>) -> Result<()> {
        let Some(limit) = self.fail_above else { return Ok(()) };
        let regressions = ranking.regressions(limit);
        if !regressions.is_empty() {
            let names = some_of(regressions);
            bail!(Regression(format!("regression of more than {limit}% of BEFORE: {names}")));
        }
        Ok(())
    }
}
