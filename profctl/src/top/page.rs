//! One level of drilling down.

use std::borrow::Cow;

use anyhow::{Result, anyhow};
use profd_profile::{Matcher, Operator, Profile, Selector};

use super::{
    flame::Flame,
    list::List,
    listing::{Function, GROUP_LABELS, Link, Listing},
};
use crate::{annotation::Annotator, summary::Layout, view::find_function};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Tab {
    #[default]
    Functions,
    Processes,
    Groups,
    Flame,
    Threads,
}

impl Tab {
    pub(super) const ALL: [Self; 5] =
        [Self::Functions, Self::Processes, Self::Groups, Self::Flame, Self::Threads];

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Functions => "Functions",
            Self::Processes => "Processes",
            Self::Groups => "Units/containers",
            Self::Flame => "Flame graph",
            Self::Threads => "Threads",
        }
    }
}

/// What is shown of one function.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Detail {
    #[default]
    Calls,
    Source,
    Instructions,
}

#[derive(Default)]
pub(super) struct Page {
    pub(super) tab: Tab,
    /// Set: its callers, callees and lines take the place of the tab's table.
    pub(super) function: Option<Function>,
    pub(super) detail: Detail,
    /// The samples that were drilled down to.
    pub(super) scope: Selector,
    pub(super) search: String,
    pub(super) list: List,
    pub(super) flame: Flame,
}

impl Page {
    pub(super) fn follow(&self, Link { labels, function }: Link) -> Self {
        let is_known = |label: &str| self.scope.matchers().iter().any(|it| it.label() == label);
        let added = (labels.into_iter().filter(|(label, _)| !is_known(label)))
            .filter_map(|(label, value)| Matcher::new(&label, Operator::Equal, vec![value]).ok());
        let scope = self.scope.matchers().iter().cloned().chain(added).collect();
        Self { function, scope, ..Self::default() }
    }

    /// The same samples in another view.
    pub(super) fn turn_to(&self, tab: Tab) -> Self {
        // In the flame graph, the function that was open is what to look for.
        let search = match (tab, &self.function) {
            (Tab::Flame, Some(function)) => function.name.clone(),
            (Tab::Flame, None) if self.tab == Tab::Functions => self.search.clone(),
            _ => String::new(),
        };
        Self { tab, scope: self.scope.clone(), search, ..Self::default() }
    }

    pub(super) fn part_of<'a>(&self, profile: &'a Profile) -> Cow<'a, Profile> {
        if self.scope.is_empty() {
            Cow::Borrowed(profile)
        } else {
            Cow::Owned(profile.selected(&self.scope))
        }
    }

    /// `profile` holds the scope's samples alone. Gives what is missing from the page, or may be wrong.
    pub(super) fn fill(
        &mut self,
        profile: &Profile,
        group_by: &[String],
        layout: &Layout,
        annotator: &mut Result<Annotator>,
    ) -> Option<String> {
        let (search, mut doubt) = (&self.search, None);
        self.list.fill(match (self.tab, &self.function) {
            (_, Some(function)) => {
                let listing = self.describe(profile, function, annotator);
                let (listing, warning) = listing
                    .unwrap_or_else(|error| (Listing::default(), Some(format!("{error:#}"))));
                doubt = warning;
                listing
            }
            (Tab::Functions, _) => Listing::functions(profile, layout, search),
            (Tab::Processes, _) => Listing::labels(profile, &["pid", "comm", "exe"], search),
            (Tab::Threads, _) => Listing::labels(profile, &["tid", "thread", "comm"], search),
            (Tab::Groups, _) => Listing::labels(profile, &GROUP_LABELS, search),
            (Tab::Flame, _) => {
                let grouped = (!group_by.is_empty()).then(|| profile.grouped_by(group_by));
                self.flame.fill(grouped.as_ref().unwrap_or(profile));
                return None;
            }
        });
        doubt
    }

    /// Also gives a warning.
    fn describe(
        &self,
        profile: &Profile,
        wanted: &Function,
        annotator: &mut Result<Annotator>,
    ) -> Result<(Listing, Option<String>)> {
        // One that was opened from a row is meant exactly, also once it has no more samples.
        let function = match wanted.binary {
            Some(_) => profile
                .function(&wanted.name)
                .ok()
                .filter(|it| it.has_frame(&wanted.name))
                .ok_or_else(|| anyhow!("It has no samples in this time"))?,
            None => find_function(profile, &wanted.name)?,
        };
        if self.detail == Detail::Calls {
            return Ok((
                Listing::function(profile, &function, wanted.binary.as_deref(), &self.search),
                None,
            ));
        }
        let annotator = annotator.as_mut().map_err(|error| anyhow!("{error:#}"))?;
        let mut annotation =
            annotator.annotate(profile, &function, self.detail == Detail::Instructions);
        Ok((
            Listing::annotation(
                &annotation,
                self.detail == Detail::Instructions,
                profile,
                &self.search,
            ),
            annotation.warnings.pop(),
        ))
    }
}
