//! How a profile is shown: which stacks, which of their frames, and under which names.

use std::borrow::Cow;

use crate::{
    filter::{Pattern, StackFilter},
    frame::Frame,
    model::Profile,
};

/// The default is that of tables and flame graphs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// It sees all frames, also those that the rest leaves out.
    pub stacks: StackFilter,
    /// Whether a runtime's machinery is shown.
    pub frames: Frames,
    /// The time of the frames that these match goes to their callers.
    pub exclude: Vec<Pattern>,
    /// So does the kernel's.
    pub hide_kernel: bool,
    /// Frames that read the same are one row, or one box.
    pub naming: Naming,
}

/// Which frames a stack of a language runtime has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Frames {
    /// Not those of the runtime's own machinery, but for the entry of its garbage collector.
    #[default]
    App,
    /// Every one.
    All,
}

/// How frames read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Naming {
    /// By [`Frame::function_name`].
    #[default]
    Functions,
    /// With the file and the line, where those are known.
    Lines,
    /// As they were recorded: native frames without a line, and a runtime's with one.
    Recorded,
    /// As the linker knows them.
    Linkage,
    /// By [`Frame::module`].
    Binaries,
}

impl View {
    /// Copies the profile only if it has to.
    #[expect(
        clippy::redundant_closure_for_method_calls,
        reason = "a method takes frames of one lifetime only"
    )]
    pub fn apply<'a>(&self, mut profile: Cow<'a, Profile>) -> Cow<'a, Profile> {
        if !self.stacks.is_empty() {
            profile = Cow::Owned(profile.focused(&self.stacks));
        }
        if self.frames == Frames::App
            && let Some(without) = profile.without_machinery()
        {
            profile = Cow::Owned(without);
        }
        if self.naming == Naming::Linkage {
            profile = Cow::Owned(profile.with_linkage_names());
        }
        if self.hide_kernel || !self.exclude.is_empty() {
            let is_excluded = |frame: &Frame<'_>| {
                frame.is_code() && self.exclude.iter().any(|it| it.matches(frame))
            };
            profile = Cow::Owned(
                profile.without_frames(|it| self.hide_kernel && it.is_kernel() || is_excluded(it)),
            );
        }
        match self.naming {
            Naming::Recorded | Naming::Linkage => {}
            Naming::Functions => (profile.to_mut().tables.locations)
                .rename(|at, it| it.function(at), |frame| frame.function_name()),
            Naming::Lines => (profile.to_mut().tables.locations)
                .rename(|at, it| (it.function(at), *it), |frame| frame.line_name()),
            Naming::Binaries => profile.to_mut().tables.locations.rename(
                |at, it| (at.kind, at.mapping, it.text),
                |frame| {
                    Some(frame.module()).filter(|it| !it.is_empty()).unwrap_or(frame.name).into()
                },
            ),
        }
        profile
    }
}

impl Profile {
    /// As the view shows it. Its frames keep their addresses and lines, however they read.
    #[must_use]
    pub fn viewed(self, view: &View) -> Self {
        view.apply(Cow::Owned(self)).into_owned()
    }
}
