//! Saving a profile where, and as, the user asked.

mod destination;
mod format;

use std::{
    borrow::Cow,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use profd_profile::{
    Direction, FlameGraph, FlameGraphOptions, Measure, Overview, Profile, ProfileType, STATE,
    is_standard_label, printable,
};
use profd_query::LabelFilter;

use self::destination::Destination;
pub(crate) use self::format::Format;
use crate::{
    console::{self, UsageError},
    origin::Origin,
    progress::Progress,
    summary,
    user::User,
    view::ViewOptions,
};

/// What `record` writes, and other commands read, unless a file is named.
pub(crate) const DEFAULT_OUTPUT: &str = "profile.pb.gz";

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputOptions {
    /// Save the profile as .pb.gz or .pprof, .folded, .svg, .html, .json or .json.gz; - is stdout (repeatable)
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// The format, whatever the extension; without -o, to stdout
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Put this label at the root of the stacks, and in a column of the table (repeatable)
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    pub(crate) group_by: Vec<String>,
    /// Leave this label out of the saved profile (repeatable)
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    drop_label: Vec<String>,
    /// Save the stacks from their leaves to their roots
    #[arg(long)]
    inverted: bool,
    /// Print the table as JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl OutputOptions {
    /// Whether a table goes to stdout.
    pub(crate) fn wants_table(&self, view: &ViewOptions) -> bool {
        self.json || self.paths().is_empty() || view.calls().is_some() && !self.takes_stdout()
    }

    pub(crate) fn takes_stdout(&self) -> bool {
        self.json || self.paths().contains(&Path::new("-"))
    }

    fn paths(&self) -> Vec<&Path> {
        if self.output.is_empty() && self.format.is_some() {
            return vec![Path::new("-")];
        }
        self.output.iter().map(PathBuf::as_path).collect()
    }

    /// Finds out, before any work is done, whether every output can be written. `default` is
    /// used if none was named. It gets all frames and stacks, and the file that it replaces is kept as `.old`.
    pub(crate) fn prepare<'a>(
        &'a self,
        view: &'a ViewOptions,
        default: Option<&'a Path>,
        owner: Option<User>,
    ) -> Result<Outputs<'a>> {
        let named = self.paths();
        let is_default = named.is_empty();
        let mut outputs =
            Outputs { options: self, view, is_default, files: Vec::new(), stdout: None, owner };
        for path in if is_default { Vec::from_iter(default) } else { named } {
            if path == "-" {
                outputs.stdout = Some(self.stdout_format()?);
                continue;
            }
            let format =
                self.format.or_else(|| Format::of(path)).ok_or_else(|| unknown_extension(path))?;
            let destination = check(path, is_default)?;
            outputs.files.push((path, destination, format));
        }
        Ok(outputs)
    }

    fn stdout_format(&self) -> Result<Format> {
        let format = self.format.unwrap_or(Format::Pprof);
        if self.json {
            bail!(UsageError(
                "--json and the profile cannot both go to stdout; give -o a file".to_owned()
            ));
        }
        if format == Format::Pprof && io::stdout().is_terminal() {
            bail!(UsageError(
                "pprof is binary and stdout is a terminal; redirect it, or add --format folded"
                    .to_owned()
            ));
        }
        Ok(format)
    }
}

/// Fails now if `path` could not be written later.
pub(crate) fn check(path: &Path, keeps_old: bool) -> Result<Destination> {
    Destination::check(path, keeps_old).map_err(|cause| {
        anyhow!("cannot write {}: {cause}; choose another place with -o", path.display())
    })
}

/// Saves in the format that the extension names, without a word on stderr.
pub(crate) fn save_as(
    path: &Path,
    profile: &Profile,
    view: &ViewOptions,
    origin: &Origin,
) -> Result<Overview> {
    let owner = User::behind_sudo();
    let format = Format::of(path).ok_or_else(|| anyhow!("end the name in {}", extensions()))?;
    let profile = format.view(view).apply(Cow::Borrowed(profile));
    let overview = profile.overview();
    let contents = format.encode(&profile, &title(&overview, view, origin), path)?;
    Destination::check(path, false)?.write(&contents, owner.as_ref())?;
    Ok(overview)
}

/// In two lines.
fn title(overview: &Overview, view: &ViewOptions, origin: &Origin) -> String {
    let calls = view.calls().map(|(function, direction)| match direction {
        Direction::Callers => format!("Callers of {}: ", printable(function)),
        Direction::Callees => format!("Callees of {}: ", printable(function)),
    });
    let caption = origin.caption(&view.frames.stacks.filter());
    format!("{}{}\n{}", calls.unwrap_or_default(), summary::headline(overview), printable(&caption))
}

/// Whether [`save_as`] would replace a file.
pub(crate) fn would_replace(path: &Path) -> bool {
    Format::of(path).is_some()
        && Destination::check(path, false).is_ok_and(|it| it.replaces_a_file())
}

fn extensions() -> String {
    format!("one of {}", Format::EXTENSIONS.map(|(extension, _)| extension).join(", "))
}

fn unknown_extension(path: &Path) -> UsageError {
    let (path, extensions) = (path.display(), extensions());
    UsageError(format!("cannot tell the format of {path}; end it in {extensions}, or add --format"))
}

/// Places that were found to be writable.
pub(crate) struct Outputs<'a> {
    options: &'a OutputOptions,
    view: &'a ViewOptions,
    is_default: bool,
    files: Vec<(&'a Path, Destination, Format)>,
    stdout: Option<Format>,
    owner: Option<User>,
}

impl Outputs<'_> {
    /// The labels to ask a daemon for. The fewer there are, the smaller its answer is.
    pub(crate) fn labels(&self, profile_type: ProfileType) -> LabelFilter {
        if let Some(shown) = self.formats().map(Format::labels).collect::<Option<Vec<_>>>() {
            let shown = shown.concat().into_iter().map(str::to_owned);
            let names = shown.chain(self.expected_labels().cloned());
            return LabelFilter::shown(profile_type, names);
        }
        let is_used = |key: &String| self.expected_labels().any(|it| it == key);
        let unused =
            self.options.drop_label.iter().filter(|key| is_standard_label(key) && !is_used(key));
        LabelFilter::Except(unused.cloned().collect())
    }

    /// The labels that the profile has to be searched for. One that is to be dropped and is not
    /// standard may be a typing mistake.
    fn expected_labels(&self) -> impl Iterator<Item = &String> {
        let OutputOptions { group_by, drop_label, .. } = self.options;
        group_by
            .iter()
            .chain(self.view.labels())
            .chain(drop_label.iter().filter(|key| !is_standard_label(key)))
    }

    fn formats(&self) -> impl Iterator<Item = Format> {
        self.files.iter().map(|&(_, _, format)| format).chain(self.stdout)
    }

    /// Whether one of them has a time axis.
    pub(crate) fn show_times(&self) -> bool {
        self.formats().any(|it| matches!(it, Format::Firefox | Format::Html))
    }

    /// Whether one of them has that, or can be turned into one that has.
    pub(crate) fn keep_times(&self) -> bool {
        self.show_times() || self.formats().any(|it| it == Format::Pprof)
    }

    /// Whether there is none, so that a table is all that is needed.
    pub(crate) fn is_empty(&self) -> bool {
        self.formats().next().is_none()
            && self.options.drop_label.is_empty()
            && self.view.calls().is_none()
    }

    /// `Some` if this flame graph is all that is needed.
    pub(crate) fn only_flame_graph(&self) -> Option<FlameGraphOptions> {
        let OutputOptions { group_by, drop_label, .. } = self.options;
        (self.formats().all(|it| it == Format::Flamegraph)
            && drop_label.is_empty()
            && !self.options.inverted
            && self.view.calls().is_none()
            && !self.options.wants_table(self.view))
        .then(|| FlameGraphOptions { group_by: group_by.clone(), ..<_>::default() })
    }

    /// Warns of options that do nothing to this profile.
    pub(crate) fn check_labels(&self, overview: &Overview) {
        for key in self.expected_labels() {
            if !overview.is_empty() && !overview.labels.contains(key) {
                console::warn(crate::selection::explain_absence(key));
            }
        }
        if overview.measure == Measure::WALL
            && self.options.drop_label.iter().any(|key| key == STATE)
        {
            console::warn("wall time keeps the label state, which tells its parts apart");
        }
    }

    /// Writes every output that it can, and fails if there was one that it could not.
    pub(crate) fn save(&self, profile: &Profile, origin: &Origin) -> Result<()> {
        if !self.is_empty() || self.expected_labels().next().is_some() {
            self.check_labels(&profile.overview());
        }
        self.write(|format, path| {
            let shown = if self.is_default {
                Cow::Borrowed(profile)
            } else {
                self.view.apply(&format.view(self.view), profile)?
            };
            let overview = shown.overview();
            Ok((
                format.encode(&self.shape(&shown), &title(&overview, self.view, origin), path)?,
                overview,
            ))
        })
    }

    /// Like `save`, for the graph of [`Self::only_flame_graph`].
    pub(crate) fn save_flame_graph(&self, graph: &FlameGraph, origin: &Origin) -> Result<()> {
        self.check_labels(&graph.overview);
        let svg = graph.to_svg(&title(&graph.overview, self.view, origin));
        self.write(|_, path| {
            Ok((format::compressed_as(path, svg.clone().into_bytes())?, graph.overview.clone()))
        })
    }

    /// `encode` gives a file's contents, and what they hold.
    fn write(&self, encode: impl Fn(Format, &Path) -> Result<(Vec<u8>, Overview)>) -> Result<()> {
        let _progress =
            self.formats().next().map(|_| Progress::start("Saving the profile".to_owned()));
        let mut failures = Vec::new();
        for (path, destination, format) in &self.files {
            let write = |(contents, overview): (Vec<u8>, _)| {
                Ok(destination.write(&contents, self.owner.as_ref()).map(|()| overview)?)
            };
            match encode(*format, path).and_then(write) {
                Ok(Overview { total, measure, duration, .. }) => console::note(format_args!(
                    "Saved {} to {}",
                    summary::show_amount(total, &measure, duration),
                    path.display()
                )),
                Err(cause) => failures.push(format!("cannot write {}: {cause}", path.display())),
            }
        }
        let printed =
            self.stdout.map_or(Ok(()), |it| console::print(encode(it, Path::new("-"))?.0));
        if failures.is_empty() { printed } else { Err(anyhow!(failures.join("; "))) }
    }

    /// Like `save`, but if that fails, keeps the profile in the temporary directory.
    pub(crate) fn save_or_rescue(&self, profile: &Profile, origin: &Origin) -> Result<()> {
        match self.save(profile, origin) {
            Err(error) if !console::is_closed_pipe(&error) => {
                match destination::rescue(&self.shape(profile).to_pprof(), self.owner.as_ref()) {
                    Ok(path) => bail!("{error:#}; the profile is in {} instead", path.display()),
                    Err(_) => Err(error),
                }
            }
            result => result,
        }
    }

    fn shape<'p>(&self, profile: &'p Profile) -> Cow<'p, Profile> {
        let OutputOptions { group_by, drop_label, .. } = self.options;
        let mut profile = Cow::Borrowed(profile);
        if self.options.inverted {
            profile = Cow::Owned(profile.without_labels(&["comm".to_owned()]).inverted());
        }
        if !group_by.is_empty() {
            profile = Cow::Owned(profile.grouped_by(group_by));
        }
        if !drop_label.is_empty() {
            profile = Cow::Owned(profile.without_labels(drop_label));
        }
        profile
    }
}
