//! The options that say how a profile is shown. They are the same on every command.

use std::borrow::Cow;

use anyhow::{Result, anyhow};
use profd_profile::{
    Direction, Frames, Function, Key, Naming, NoFunction, Pattern, Profile, Reach, StackFilter,
    View,
};

use crate::console::some_of;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Viewing")]
pub(crate) struct StackOptions {
    /// Only the stacks with a function that has a match in its name (repeated, any of them)
    #[arg(long, value_name = "REGEX")]
    focus: Vec<Pattern>,
    /// Leave out the stacks with such a function (repeatable)
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<Pattern>,
}

impl StackOptions {
    pub(crate) fn filter(&self) -> StackFilter {
        StackFilter { focus: self.focus.clone(), ignore: self.ignore.clone() }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum FramesOption {
    /// Without a language runtime's own machinery, in the stacks that have its frames
    App,
    /// Every frame
    All,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Viewing")]
pub(crate) struct FrameOptions {
    #[command(flatten)]
    pub(crate) stacks: StackOptions,
    /// Which frames are shown [default: app in tables and flame graphs, else all]
    #[arg(long, ignore_case = true)]
    frames: Option<FramesOption>,
    /// Give the time of functions with a match in their name to their callers (repeatable)
    #[arg(long, value_name = "REGEX")]
    exclude: Vec<Pattern>,
    /// Give the kernel's time to the code that called it
    #[arg(long)]
    hide_kernel: bool,
}

impl FrameOptions {
    /// `usual` holds unless --frames was given.
    pub(crate) fn view(&self, usual: Frames, naming: Naming) -> View {
        let frames = self
            .frames
            .map_or(usual, |it| if it == FramesOption::App { Frames::App } else { Frames::All });
        View {
            stacks: self.stacks.filter(),
            frames,
            exclude: self.exclude.clone(),
            hide_kernel: self.hide_kernel,
            naming,
        }
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Viewing")]
pub(crate) struct ViewOptions {
    #[command(flatten)]
    pub(crate) frames: FrameOptions,
    /// A row or a box for each line, and not for each function
    #[arg(long)]
    pub(crate) lines: bool,
    /// One row for each combination of comm, pid, tid, dso, symbol (or sym), line or any label
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',', conflicts_with = "other_table")]
    pub(crate) sort: Vec<Key>,
    /// Rank each row with all that it calls
    #[arg(long, conflicts_with = "other_table")]
    pub(crate) children: bool,
    /// Print at most this many rows [default: 20; in JSON and in `report`, all]
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<usize>,
    /// List what calls this function; its short name will do, or a part that no other has
    #[arg(long, value_name = "FUNCTION", group = "other_table")]
    callers: Option<String>,
    /// List what this function calls
    #[arg(long, value_name = "FUNCTION", group = "other_table")]
    callees: Option<String>,
    #[arg(skip)]
    pub(crate) no_demangle: bool,
}

impl ViewOptions {
    /// For tables and flame graphs.
    pub(crate) fn shown(&self) -> View {
        self.view(Frames::App, Naming::Functions)
    }

    /// For the files that other tools read.
    pub(crate) fn saved(&self) -> View {
        self.view(Frames::All, Naming::Recorded)
    }

    fn view(&self, usual: Frames, naming: Naming) -> View {
        let naming = if self.lines { Naming::Lines } else { naming };
        self.frames.view(usual, if self.no_demangle { Naming::Linkage } else { naming })
    }

    /// The function whose callers or callees are asked for.
    pub(crate) fn calls(&self) -> Option<(&str, Direction)> {
        let callers = self.callers.as_deref().map(|it| (it, Direction::Callers));
        callers.or(self.callees.as_deref().map(|it| (it, Direction::Callees)))
    }

    /// The labels that --sort names.
    pub(crate) fn labels(&self) -> impl Iterator<Item = &String> {
        self.sort
            .iter()
            .filter_map(|key| if let Key::Label(label) = key { Some(label) } else { None })
    }

    /// As `view` shows it, and cut down to any callers or callees that are asked for.
    pub(crate) fn apply<'a>(&self, view: &View, profile: &'a Profile) -> Result<Cow<'a, Profile>> {
        let shown = view.apply(Cow::Borrowed(profile));
        let Some((wanted, direction)) = self.calls() else { return Ok(shown) };
        Ok(Cow::Owned(shown.around(&find_function(&shown, wanted)?, direction, Reach::Whole)))
    }
}

pub(crate) fn find_function(profile: &Profile, wanted: &str) -> Result<Function> {
    profile.function(wanted).map_err(|error| match error {
        NoFunction::Ambiguous(names) => anyhow!("{wanted} is part of several names: {}; give one in full", some_of(&names)),
        NoFunction::Unknown => anyhow!(
            "no function in the profile is named {wanted}; `profctl report --children` lists them all, and --frames all adds a runtime's own"
        ),
    })
}
