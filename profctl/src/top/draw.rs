//! Putting the live view on the terminal.

use jiff::Timestamp;
use profd_profile::{Measure, printable};
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::{Line, Span},
    widgets::{Block, Clear, Padding, Paragraph, Wrap},
};

use super::{
    keys::HELP,
    page::Tab,
    period::minus,
    screen::{Question, Screen, When},
    strip,
};
use crate::{daemon, selection, summary, table, time};

/// On a terminal with fewer rows, the table needs them more than the strip does.
const ROWS_FOR_STRIP: u16 = 16;

impl Screen {
    pub(super) fn draw(&mut self, frame: &mut Frame<'_>) {
        self.refresh();
        let (whole, notice) = (frame.area(), self.notice());
        let is_long = notice.as_ref().is_some_and(|it| table::width(it) > whole.width.into());
        let breadcrumb = self.breadcrumb();
        let [title, strip, tabs, scope, body, remark, footer] = whole.layout(&Layout::vertical([
            Constraint::Length(1),
            Constraint::Length(if whole.height < ROWS_FOR_STRIP || self.when == When::Saved {
                0
            } else {
                strip::HEIGHT
            }),
            Constraint::Length(1),
            Constraint::Length((!breadcrumb.is_empty()).into()),
            Constraint::Fill(1),
            Constraint::Length(1 + u16::from(is_long)),
            Constraint::Length(1),
        ]));
        draw_ends(frame, title, self.title(), &self.source);
        if !strip.is_empty() {
            self.draw_strip(frame, strip);
        }
        let (caption, position) = if self.page.tab == Tab::Flame {
            self.page.flame.draw(frame, body, self.theme, &self.page.search);
            (self.page.flame.caption(), String::new())
        } else {
            self.page.list.draw(frame, body, self.theme);
            (self.page.list.caption(), self.page.list.position())
        };
        draw_ends(frame, tabs, self.tabs(), &position);
        frame.render_widget(table::cut(&breadcrumb, scope.width.into()).bold(), scope);
        match notice {
            Some(notice) => {
                let text = Paragraph::new(printable(&notice)).wrap(Wrap { trim: true });
                frame.render_widget(text.style(self.theme.warning()), remark);
            }
            None => frame.render_widget(table::cut(&caption, remark.width.into()), remark),
        }
        self.draw_footer(frame, footer);
        if self.has_help {
            self.draw_help(frame);
        }
    }

    fn title(&self) -> Line<'static> {
        let (state, range) = match self.when {
            When::Live if self.live_failure.is_some() => (" OFFLINE ", None),
            When::Live => (" LIVE ", None),
            When::Paused(time) => (" PAUSED ", Some(time::show(time))),
            When::Saved => {
                let headline =
                    self.shown.as_ref().map(|it| summary::headline(&it.content.overview()));
                return Line::from(vec![
                    Span::styled(" FILE ", self.theme.badge(false)),
                    format!(" {}", headline.unwrap_or_default()).into(),
                ]);
            }
            When::Past(_) | When::Between(_) => {
                let covered = self
                    .shown
                    .as_ref()
                    .and_then(|it| it.summary.coverage.range.as_ref())
                    .map(daemon::ends);
                let (start, end) = covered.unwrap_or(self.marked());
                (" HISTORY ", Some(time::show_range(start, end)))
            }
        };
        // A range tells its own length, and leaves little room.
        let length = match self.when {
            When::Past(_) | When::Between(_) => String::new(),
            _ => format!(" in {}", time::show_duration(self.duration())),
        };
        let totals = match self.shown {
            None if self.past_failure.is_some() => String::new(),
            None if range.is_some() => "reading...".to_owned(),
            None => "waiting for samples...".to_owned(),
            Some(_) => {
                let (measure, duration) =
                    (&Measure::Of(self.criteria.profile_type), self.duration());
                let load = summary::show_load(self.amount, measure, duration).map(|it| it + ", ");
                format!(
                    "{}{}{length}",
                    load.unwrap_or_default(),
                    summary::show_amount(self.amount, measure, duration)
                )
            }
        };
        let style = self.theme.badge(self.when == When::Live && self.live_failure.is_none());
        let range = range.map(|range| range + "  ").unwrap_or_default();
        Line::from(vec![Span::styled(state, style), format!(" {range}{totals}").into()])
    }

    fn draw_strip(&self, frame: &mut Frame<'_>, area: Rect) {
        if let (None, Some(failure)) = (&self.timeline, &self.strip_failure) {
            let text = Paragraph::new(format!("No timeline: {}", printable(failure)));
            return frame.render_widget(text.dim().wrap(Wrap { trim: true }), area);
        }
        let wanted = self.wanted_strip(area.width);
        // Until the wanted one arrives, one of the same samples at the same scale is as true.
        let fitting = (self.timeline.as_ref())
            .filter(|(strip, _)| (strip.step, &strip.criteria) == (wanted.step, &wanted.criteria));
        wanted.draw(frame, area, fitting.map(|(_, timeline)| timeline), self.marked(), self.theme);
    }

    /// The time that is wanted on screen.
    fn marked(&self) -> (Timestamp, Timestamp) {
        let end = if let When::Paused(time) = self.when { time } else { Timestamp::now() };
        self.wanted_past()
            .map_or((minus(end, self.duration()), end), |it| (it.start, it.end.unwrap_or(end)))
    }

    fn tabs(&self) -> Line<'static> {
        let tab = |(tab, number): (Tab, u8)| {
            let style = if tab == self.page.tab { self.theme.header() } else { Style::new() };
            Span::styled(format!(" {number} {} ", tab.title()), style)
        };
        Tab::ALL.into_iter().zip(1..).map(tab).collect()
    }

    /// How the page differs from the whole machine.
    fn breadcrumb(&self) -> String {
        let selector = self.whole_criteria().selector;
        let parts = [
            self.page.function.as_ref().map(|function| function.name.clone()),
            (!self.page.search.is_empty()).then(|| format!("/{}", self.page.search)),
            (!selector.is_empty()).then(|| selector.to_string()),
            Some(self.view.frames.stacks.filter().to_string()).filter(|it| !it.is_empty()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
    }

    fn notice(&self) -> Option<String> {
        let lost = self.live_failure.as_ref().map(|failure| format!("Reconnecting: {failure}"));
        self.message
            .clone()
            .or(lost)
            .or_else(|| self.past_failure.clone())
            .or_else(|| self.doubt.clone())
            .or_else(|| {
                let summary = &self.shown.as_ref()?.summary;
                match self.when {
                    When::Saved => None,
                    When::Past(_) | When::Between(_)
                        if summary.coverage.range.is_none() && summary.coverage.gaps.is_empty() =>
                    {
                        Some("The history of this time has not arrived yet".to_owned())
                    }
                    _ if self.amount.value == 0 && summary.coverage.range.is_some() => {
                        Some(selection::explain_no_stacks(
                            &self.whole_criteria(),
                            &self.view.frames.stacks.filter(),
                        ))
                    }
                    _ => (daemon::Absent::from(summary).describe_failures())
                        .or_else(|| daemon::flaws(summary).into_iter().next()),
                }
            })
    }

    fn draw_footer(&self, frame: &mut Frame<'_>, area: Rect) {
        let Some((question, text)) = &self.prompt else {
            let keys = [
                ("?", "help"),
                ("q", "quit"),
                ("Enter", if self.page.tab == Tab::Flame { "zoom" } else { "open" }),
                ("Esc", "back"),
                ("/", "search"),
                if self.when == When::Live { ("Space", "pause") } else { ("l", "live") },
                ("[ ]", "history"),
                ("w", "save"),
            ];
            let has_use = |(_, action): &(_, &str)| {
                self.when != When::Saved || !["live", "history"].contains(action)
            };
            let spans = keys.into_iter().filter(has_use).flat_map(|(key, action)| {
                [Span::styled(key, self.theme.accent().bold()), format!(" {action}  ").dim()]
            });
            return frame.render_widget(spans.collect::<Line<'_>>(), area);
        };
        let asked = match question {
            Question::Replace => "Replace the file? (y/n) ".to_owned(),
            Question::Search => "Search: ".to_owned(),
            Question::GoTo => "Go to (03:12, yesterday 03:12, 2h): ".to_owned(),
            Question::Save if text.is_empty() => format!("Save as [{}]: ", self.default_file()),
            Question::Save => "Save as: ".to_owned(),
        };
        let line = asked + &printable(text);
        let width = u16::try_from(table::width(&line)).unwrap_or(u16::MAX);
        let hidden = width.saturating_sub(area.width.saturating_sub(1));
        frame.render_widget(Paragraph::new(line).scroll((0, hidden)), area);
        frame.set_cursor_position((area.x + width - hidden, area.y));
    }

    fn draw_help(&self, frame: &mut Frame<'_>) {
        let lines = HELP.map(|(keys, action)| {
            Line::from(vec![
                Span::styled(format!("{keys:14}"), self.theme.accent().bold()),
                action.into(),
            ])
        });
        let area = frame.area().centered(Constraint::Length(76), Constraint::Length(21));
        let border = Block::bordered().title(" Keys ").title_bottom(" Any key closes this ");
        frame.render_widget(Clear, area);
        frame.render_widget(
            Paragraph::new(lines.to_vec()).block(border.padding(Padding::horizontal(1))),
            area,
        );
    }
}

/// `right` is shown only where there is room for it.
fn draw_ends(frame: &mut Frame<'_>, area: Rect, left: Line<'_>, right: &str) {
    if left.width() + 2 + table::width(right) <= area.width.into() {
        frame.render_widget(Line::from(printable(right)).right_aligned(), area);
    }
    frame.render_widget(left, area);
}
