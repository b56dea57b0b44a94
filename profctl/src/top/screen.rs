//! The state of the live view.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use profd_profile::{Criteria, Order, Profile, Weight};
use profd_query::Answer;

use super::{page::Page, period::Period, recent::Recent, strip::Strip, theme::Theme};
use crate::daemon::Timeline;

/// Which time is on screen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum When {
    Live,
    /// What was live until then.
    Paused(Timestamp),
    Past(Period),
}

/// What a line of typed text is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Question {
    Search,
    Save,
    /// Whether to save over a file, whose name stands in place of the text.
    Replace,
    GoTo,
}

/// News from the daemon.
pub(super) enum Update {
    Live(Result<Answer>),
    Past(Period, Result<Answer>),
    Strip(Strip, Result<Timeline>),
}

pub(super) struct Screen {
    pub(super) source: String,
    pub(super) criteria: Criteria,
    pub(super) group_by: Vec<String>,
    pub(super) theme: Theme,
    recent: Recent,
    pub(super) when: When,
    /// `None` while it is awaited.
    pub(super) shown: Option<Answer>,
    /// The part of it that is in the page's scope.
    pub(super) amount: Weight,
    pub(super) timeline: Option<(Strip, Timeline)>,
    pub(super) page: Page,
    /// Those that Esc goes back to.
    pub(super) earlier_pages: Vec<Page>,
    pub(super) order: Order,
    pub(super) prompt: Option<(Question, String)>,
    pub(super) has_help: bool,
    /// Shown until the next key.
    pub(super) message: Option<String>,
    /// Why no live profiles are arriving.
    pub(super) live_failure: Option<String>,
    pub(super) past_failure: Option<String>,
    pub(super) strip_failure: Option<String>,
    /// Whether the page has to be filled again before it is drawn.
    pub(super) is_stale: bool,
}

impl Screen {
    pub(super) fn new(
        source: String,
        criteria: Criteria,
        group_by: Vec<String>,
        recent: Recent,
    ) -> Self {
        Self {
            source,
            criteria,
            group_by,
            theme: Theme::from_environment(),
            shown: recent.sum(),
            recent,
            when: When::Live,
            amount: Weight::default(),
            timeline: None,
            page: Page::default(),
            earlier_pages: Vec::new(),
            order: Order::SelfFirst,
            prompt: None,
            has_help: false,
            message: None,
            live_failure: None,
            past_failure: None,
            strip_failure: None,
            is_stale: true,
        }
    }

    pub(super) fn receive(&mut self, update: Update) {
        let explain = |error: anyhow::Error| format!("{error:#}");
        match update {
            Update::Live(answer) => {
                self.live_failure = answer.map(|it| self.recent.push(it)).err().map(explain);
                if self.when == When::Live {
                    self.show(self.recent.sum());
                }
            }
            Update::Past(period, answer) if self.when == When::Past(period) => {
                self.past_failure = answer.map(|it| self.show(Some(it))).err().map(explain);
            }
            Update::Past(..) => {}
            Update::Strip(strip, timeline) => {
                self.strip_failure =
                    timeline.map(|it| self.timeline = Some((strip, it))).err().map(explain);
            }
        }
    }

    fn show(&mut self, answer: Option<Answer>) {
        (self.shown, self.is_stale) = (answer, true);
    }

    pub(super) fn go_to(&mut self, when: When) {
        match when {
            _ if when == self.when => return,
            When::Live => self.show(self.recent.sum()),
            When::Paused(_) => {}
            When::Past(_) => self.show(None),
        }
        (self.when, self.past_failure) = (when, None);
    }

    /// The period of history that is on screen, or else the one that is nearest to what is.
    pub(super) fn period(&self) -> Period {
        match self.when {
            When::Live => Period::at(Timestamp::now()),
            When::Paused(time) => Period::at(time),
            When::Past(period) => period,
        }
    }

    pub(super) fn wanted_past(&self) -> Option<Period> {
        if let When::Past(period) = self.when { Some(period) } else { None }
    }

    pub(super) fn wanted_strip(&self, width: u16) -> Strip {
        Strip::around(self.period(), width, self.whole_criteria())
    }

    /// What was asked for on the command line, and what was drilled down to.
    pub(super) fn whole_criteria(&self) -> Criteria {
        self.criteria.narrowed(self.page.scope.matchers())
    }

    pub(super) fn duration(&self) -> Duration {
        self.shown.as_ref().map_or(Duration::ZERO, |shown| shown.content.duration())
    }

    pub(super) fn refresh(&mut self) {
        if std::mem::take(&mut self.is_stale) {
            let nothing = Profile::empty(self.criteria.profile_type);
            let profile = self.page.part_of(self.shown.as_ref().map_or(&nothing, |it| &it.content));
            self.amount = profile.total();
            self.page.fill(&profile, &self.group_by, self.order);
        }
    }
}
