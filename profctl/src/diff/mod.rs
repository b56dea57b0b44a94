//! `profctl diff`.

mod operand;
mod ranking;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use jiff::ZonedDateTime;
use profd_profile::{
    Criteria, DiffError, Key, Matcher, NS_PER_SAMPLE, Naming, Normalization, Profile, Reach,
};
use profd_query::{Answer, Files, LabelFilter};

use self::{operand::Operand, ranking::Ranking};
use crate::{
    console::{self, Regression, UsageError, some_of},
    daemon::{self, Absent, Connection, MinCoverage},
    debug_info,
    input::{self, InputOptions},
    origin::Origin,
    output::{self, Format},
    progress::Progress,
    selection::{self, Selection},
    summary::{self, SUMMARY_ROWS},
    time::Range,
    user::User,
    view::{ViewOptions, find_function},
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
    /// A saved profile, or a range of the daemon's history: 2h..1h, 03:00..03:10, 10m..
    before: PathBuf,
    /// Likewise
    after: PathBuf,
    /// What makes the sides comparable [default: none for a heap; else time, or share if samples have no duration]
    #[arg(long, ignore_case = true)]
    normalize: Option<Normalize>,
    /// Exit with 4 if a function, or the whole, grew beyond noise and by more than this share of
    /// all that BEFORE holds
    #[arg(long, value_name = "PCT", value_parser = console::parse_percent)]
    fail_above: Option<f64>,
    /// Tell functions apart by this label too, and put it at the root of the stacks (repeatable)
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    group_by: Vec<String>,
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
    view: ViewOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Normalize {
    /// Busy cores, or threads: time divided by the time covered
    Time,
    /// Shares of each side's own sum
    Share,
    /// Seconds or bytes, for two runs of the same job or two snapshots
    None,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Picture {
    Flamegraph,
    Folded,
}

struct Side {
    profile: Profile,
    origin: Origin,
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
        let (coverage, stacks) =
            (before.coverage.and(after.coverage), self.view.frames.stacks.filter());
        let captions = [&before.origin, &after.origin].map(|it| it.caption(&stacks));
        let profiles = self.show([before.profile, after.profile])?;
        let overviews = profiles.each_ref().map(Profile::overview);
        let diff = self.compare(profiles)?;
        for (&(path, picture), destination) in pictures.iter().zip(destinations) {
            let title = || {
                format!(
                    "{} to {}: red is hotter, blue is colder\nBefore: {}. After: {}",
                    self.before.display(),
                    self.after.display(),
                    captions[0],
                    captions[1],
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
        let labels = self.row_labels();
        let ranking = Ranking::new(&diff, &labels, self.view.children);
        drop(progress);
        debug_info::advise(&overviews[1]);
        let printed = if self.json {
            console::print_json(&ranking.to_json(self.view.limit.unwrap_or(usize::MAX)))
        } else if pictures.iter().all(|&(path, _)| path != "-") {
            let [before, after] = overviews.each_ref().map(summary::headline);
            let table = ranking.to_text(self.view.limit.unwrap_or(SUMMARY_ROWS));
            console::print(format!("Before:  {before}\nAfter:   {after}\n{table}"))
        } else {
            Ok(())
        };
        // A verdict on too little history would mislead, and a closed pipe must not hide one.
        coverage.and(self.judge(&ranking)).and(printed)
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
                *file = Some(self.input.read(path, self.selection.profile_type())?);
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
            let origins = [
                daemon.origin(&first, &before.summary).await,
                daemon.origin(&second, &after.summary).await,
            ];
            let [of_before, of_after] = origins;
            [
                self.side_of("BEFORE", earlier, before, of_before)?,
                self.side_of("AFTER", later, after, of_after)?,
            ]
        } else {
            let [before, after] = files;
            let before = self.load_one("BEFORE", &operands[0], before, &first).await?;
            [before, self.load_one("AFTER", &operands[1], after, &second).await?]
        };
        Ok([self.prepare("BEFORE", before, &first)?, self.prepare("AFTER", after, &second)?])
    }

    /// Those that tell rows apart.
    fn row_labels(&self) -> Vec<String> {
        let sorted_by = self.view.labels().filter(|label| !self.group_by.contains(label));
        self.group_by.iter().chain(sorted_by).cloned().collect()
    }

    fn labels(&self, criteria: &Criteria) -> LabelFilter {
        let labels =
            self.row_labels().into_iter().chain(["comm", NS_PER_SAMPLE].map(str::to_owned));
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
            let answer = daemon.profile(range, criteria, &self.labels(criteria)).await?;
            let origin = daemon.origin(criteria, &answer.summary).await;
            return self.side_of(name, range, answer, origin);
        }
        let profile = self.input.symbolize(
            Files::sum(file.into_iter().collect(), &criteria.selector, <_>::default()).await?,
        )?;
        Ok(Side {
            origin: Origin::of(&profile).narrowed(&criteria.selector),
            profile,
            coverage: Ok(()),
        })
    }

    fn side_of(&self, name: &str, range: Range, answer: Answer, origin: Origin) -> Result<Side> {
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
        Ok(Side { profile: answer.content, origin, coverage })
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
        for key in &self.row_labels() {
            if side.profile.samples().all(|sample| sample.label(key).is_none()) {
                console::warn(format_args!("{name}: no sample has the label {key}"));
            }
        }
        if !self.group_by.is_empty() {
            side.profile = side.profile.grouped_by(&self.group_by);
        }
        Ok(side)
    }

    /// As the view has them. A function may be on one side only.
    fn show(&self, profiles: [Profile; 2]) -> Result<[Profile; 2]> {
        let (mut view, has) = (self.view.shown(), |key| self.view.sort.contains(&key));
        if has(Key::Line) {
            view.naming = Naming::Lines;
        } else if has(Key::Binary) && !has(Key::Function) {
            view.naming = Naming::Binaries;
        }
        let profiles = profiles.map(|profile| profile.viewed(&view));
        if !view.stacks.is_empty() && profiles.iter().all(|it| it.samples().len() == 0) {
            bail!(selection::explain_no_stacks(&Criteria::default(), &view.stacks));
        }
        let Some((wanted, direction)) = self.view.calls() else { return Ok(profiles) };
        let name = find_function(&profiles[1], wanted)
            .or_else(|_| find_function(&profiles[0], wanted))?
            .name;
        Ok(profiles.map(|profile| {
            match profile.function(&name).ok().filter(|it| it.name == name) {
                Some(function) => profile.around(&function, direction, Reach::Neighbour),
                None => profile.with_samples(|_| false),
            }
        }))
    }

    fn compare(&self, [before, after]: [Profile; 2]) -> Result<profd_profile::Diff> {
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
                None if one.profile_type().and(other.profile_type()).is_some() => {
                    anyhow!("{error}; record both with the same --type")
                }
                None => anyhow!("{error}; --sample-index picks another of a file's types"),
            },
        })
    }

    fn judge(&self, ranking: &Ranking<'_>) -> Result<()> {
        let Some(limit) = self.fail_above else { return Ok(()) };
        let regressions = ranking.regressions(limit);
        if !regressions.is_empty() {
            let hint = if regressions[0].starts_with(ranking::WHOLE) {
                "; if the load or the machine differed, use --normalize share"
            } else {
                ""
            };
            let names = some_of(regressions);
            bail!(Regression(format!("regression of more than {limit}% of BEFORE: {names}{hint}")));
        }
        Ok(())
    }
}
