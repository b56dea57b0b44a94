//! The state of the live view.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use profd_profile::{
    Criteria, Measure, NS_PER_SAMPLE, Order, Profile, ProfileType, SampleTypes, Weight,
};
use profd_query::{Answer, LabelFilter};

use super::{
    listing::Function,
    page::{Page, Tab},
    period::Period,
    recent::Recent,
    strip::Strip,
    theme::Theme,
};
use crate::{
    annotation::Annotator, daemon::Timeline, origin::Origin, summary::Layout, time::Range,
    view::ViewOptions,
};

/// Which time is on screen.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum When {
    Live,
    /// What was live until then.
    Paused(Timestamp),
    Past(Period),
    /// What --since and --until have asked for.
    Between(Range),
    /// That of a file.
    Saved,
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
    Past(Range, Result<Answer>),
    Strip(Strip, Result<Timeline>),
}

pub(super) struct Screen {
    pub(super) source: String,
    pub(super) criteria: Criteria,
    pub(super) origin: Origin,
    pub(super) view: ViewOptions,
    pub(super) group_by: Vec<String>,
    annotator: Result<Annotator>,
    /// All of the file that is being browsed.
    saved: Option<Profile>,
    /// Whether threads have been looked at. They can make a long profile many times larger.
    has_threads: bool,
    /// Of the annotation on screen.
    pub(super) doubt: Option<String>,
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
        (view, group_by): (ViewOptions, Vec<String>),
        annotator: Result<Annotator>,
        recent: Recent,
    ) -> Self {
        let function =
            view.calls().map(|(name, _)| Function { name: name.to_owned(), binary: None });
        Self {
            origin: Origin::default(),
            annotator,
            saved: None,
            has_threads: false,
            doubt: None,
            source,
            criteria,
            group_by,
            theme: Theme::from_environment(),
            shown: recent.sum(),
            recent,
            when: When::Live,
            amount: Weight::default(),
            timeline: None,
            earlier_pages: Vec::from_iter(function.as_ref().map(|_| Page::default())),
            page: Page { function, ..Page::default() },
            order: if view.children { Order::TotalFirst } else { Order::SelfFirst },
            view,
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
            Update::Past(range, answer) if self.wanted_past() == Some(range) => {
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
            When::Paused(_) | When::Saved => {}
            When::Past(_) | When::Between(_) => self.show(None),
        }
        (self.when, self.past_failure) = (when, None);
    }

    /// The period of history that is on screen, or else the one that is nearest to what is.
    pub(super) fn period(&self) -> Period {
        match self.when {
            When::Live | When::Saved => Period::at(Timestamp::now()),
            When::Between(range) => Period::at(range.start),
            When::Paused(time) => Period::at(time),
            When::Past(period) => period,
        }
    }

    pub(super) fn wanted_past(&self) -> Option<Range> {
        match self.when {
            When::Past(period) => Some(period.range()),
            When::Between(range) => Some(range),
            When::Live | When::Paused(_) | When::Saved => None,
        }
    }

    pub(super) fn history_labels(&self) -> LabelFilter {
        let is_shown = |label: &String| {
            self.has_threads && label != NS_PER_SAMPLE
                || self.group_by.iter().chain(self.view.labels()).any(|it| it == label)
        };
        LabelFilter::Except(
            ["tid", "thread", NS_PER_SAMPLE]
                .map(String::from)
                .into_iter()
                .filter(|it| !is_shown(it))
                .collect(),
        )
    }

    pub(super) fn open(&mut self, origin: Origin, profile: Profile) {
        self.show(Some(Answer { content: profile.clone(), ..<_>::default() }));
        (self.when, self.origin, self.saved) = (When::Saved, origin, Some(profile));
    }

    /// Goes on to the next profile type. Of a file, that has to be a part.
    pub(super) fn change_type(&mut self) {
        // Probes are not to be set by a stray key.
        let is_offered = |it: &ProfileType| {
            it.is_time()
                || self.saved.is_none()
                    && it.has_load()
                    && SampleTypes::STORED.contains_all(it.parts())
        };
        let types = || ProfileType::all().chain(ProfileType::all());
        let next = types()
            .skip_while(|&it| it != self.criteria.profile_type)
            .skip(1)
            .find(is_offered)
            .unwrap_or_default();
        match self.saved.clone() {
            Some(whole) if *whole.measure() != Measure::WALL => {
                self.message = Some(format!(
                    "The file holds {}; one from `record --type wall` has all three types",
                    whole.measure()
                ));
                return;
            }
            Some(whole) => self.show(
                whole.into_type(next).ok().map(|content| Answer { content, ..<_>::default() }),
            ),
            None => {}
        }
        self.criteria.profile_type = next;
    }

    /// They are being fetched again.
    pub(super) fn forget_samples(&mut self) {
        self.recent.clear();
        self.when = if let When::Paused(_) = self.when { When::Live } else { self.when };
        (self.live_failure, self.past_failure) = (None, None);
        self.show(None);
    }

    pub(super) fn wanted_strip(&self, width: u16) -> Strip {
        Strip::around(self.period(), width, self.whole_criteria(), self.view.frames.stacks.filter())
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
            let profile = self.view.shown().apply(profile);
            self.amount = profile.total();
            self.has_threads |= self.page.tab == Tab::Threads;
            let layout = Layout {
                order: self.order,
                limit: self.view.limit,
                ..Layout::summary(&self.view, &self.group_by, false)
                    .suited_to(self.criteria.profile_type)
            };
            self.doubt = self.page.fill(&profile, &self.group_by, &layout, &mut self.annotator);
        }
    }
}
