//! One level of drilling down.

use std::borrow::Cow;

use profd_profile::{Matcher, Operator, Order, Profile, Selector};

use super::{
    flame::Flame,
    list::List,
    listing::{Function, GROUP_LABELS, Link, Listing},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Tab {
    #[default]
    Functions,
    Processes,
    Groups,
    Flame,
}

impl Tab {
    pub(super) const ALL: [Self; 4] = [Self::Functions, Self::Processes, Self::Groups, Self::Flame];

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Functions => "Functions",
            Self::Processes => "Processes",
            Self::Groups => "Units/containers",
            Self::Flame => "Flame graph",
        }
    }
}

#[derive(Default)]
pub(super) struct Page {
    pub(super) tab: Tab,
    /// Set: its callers, callees and lines take the place of the tab's table.
    pub(super) function: Option<Function>,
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

    /// `profile` holds the scope's samples alone.
    pub(super) fn fill(&mut self, profile: &Profile, group_by: &[String], order: Order) {
        let search = &self.search;
        self.list.fill(match (self.tab, &self.function) {
            (_, Some(function)) => Listing::function(profile, function, search),
            (Tab::Functions, _) => Listing::functions(profile, group_by, order, search),
            (Tab::Processes, _) => Listing::labels(profile, &["pid", "comm", "exe"], search),
            (Tab::Groups, _) => Listing::labels(profile, &GROUP_LABELS, search),
            (Tab::Flame, _) if group_by.is_empty() => return self.flame.fill(profile),
            (Tab::Flame, _) => return self.flame.fill(&profile.grouped_by(group_by)),
        });
    }
}
