//! What the keys do.

use std::{
    env, mem,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::{Timestamp, ZonedDateTime};
use profd_profile::Order;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    page::{Detail, Tab},
    period::Period,
    screen::{Question, Screen, When},
};
use crate::{
    daemon,
    origin::Origin,
    output, summary,
    time::{self, Moment},
    user::User,
};

const MOST_PAGES: usize = 100;
const LONGEST_ANSWER: usize = 1000;

pub(super) const HELP: [(&str, &str); 19] = [
    ("1 to 5, Tab", "functions, processes, units, flame graph, threads"),
    ("↑ ↓, k j", "move; also PgUp, PgDn, Home, End; in the flame graph, ← →"),
    ("Enter", "open a function's callers, callees and source lines,"),
    ("", "look into a process or unit, or zoom the flame graph"),
    ("a", "a function's source, and then its instructions"),
    ("Esc", "go back"),
    ("T", "CPU, off-CPU or wall time"),
    ("s, t", "sort functions by SELF or by TOTAL (with what they call)"),
    ("/", "search"),
    ("Space", "pause, or go on"),
    ("[ ], ← →", "step back and forth through history"),
    ("- +", "look at a longer or shorter time"),
    ("g", "go to a time, such as 03:12 or 2h"),
    ("l", "back to live"),
    ("w", "save what is on screen: .pb.gz, .svg, .folded or .json"),
    ("q", "quit"),
    ("", ""),
    ("CORES", "busy CPUs; in the strip, a dot is a time without history"),
    ("THREADS", "for off-CPU and wall time, the mean number of threads"),
];

impl Screen {
    /// Breaks on a key that quits.
    pub(super) fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        self.message = None;
        // Keys that were typed ahead must act on the rows that they would have seen.
        self.refresh();
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            KeyCode::Char('c') if is_control => return ControlFlow::Break(()),
            _ if self.prompt.is_some() => self.edit(key.code, is_control),
            _ if is_control => {}
            _ if mem::take(&mut self.has_help) => {}
            KeyCode::Char('q' | 'Q') => return ControlFlow::Break(()),
            KeyCode::Char('k') => self.command(KeyCode::Up),
            KeyCode::Char('j') => self.command(KeyCode::Down),
            KeyCode::Left if self.page.tab != Tab::Flame => self.command(KeyCode::Char('[')),
            KeyCode::Right if self.page.tab != Tab::Flame => self.command(KeyCode::Char(']')),
            code => self.command(code),
        }
        ControlFlow::Continue(())
    }

    fn command(&mut self, key: KeyCode) {
        let (now, period, tab) = (Timestamp::now(), self.period(), self.page.tab as usize);
        match key {
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => self.has_help = true,
            KeyCode::Char(digit @ '1'..='5') => self.turn_to(digit as usize - '1' as usize),
            KeyCode::Char('f') => self.turn_to(Tab::Flame as usize),
            KeyCode::Tab => self.turn_to(tab + 1),
            KeyCode::BackTab => self.turn_to(tab + Tab::ALL.len() - 1),
            KeyCode::Char('s') => self.sort(Order::SelfFirst),
            KeyCode::Char('t') => self.sort(Order::TotalFirst),
            KeyCode::Char('T') => self.change_type(),
            KeyCode::Char('a') => self.annotate(),
            KeyCode::Char('g' | ' ' | 'p' | 'l' | '[' | ']' | '-') if self.when == When::Saved => {
                self.message =
                    Some("A file has no other times; `profctl top --since` has".to_owned());
            }
            KeyCode::Enter => self.drill_down(),
            KeyCode::Esc | KeyCode::Backspace => self.go_back(),
            KeyCode::Char('/') => self.prompt = Some((Question::Search, self.page.search.clone())),
            KeyCode::Char('g') => self.prompt = Some((Question::GoTo, String::new())),
            KeyCode::Char('w') => self.prompt = Some((Question::Save, String::new())),
            KeyCode::Char(' ' | 'p') if self.when == When::Live => self.go_to(When::Paused(now)),
            KeyCode::Char(' ' | 'p' | 'l') => self.go_to(When::Live),
            KeyCode::Char('[') => self.go_to(When::Past(period.earlier())),
            KeyCode::Char(']') => self.go_to(period.later(now).map_or(When::Live, When::Past)),
            KeyCode::Char('-') => self.go_to(When::Past(period.wider(now))),
            KeyCode::Char('+' | '=') if self.wanted_past().is_some() => {
                self.go_to(When::Past(period.narrower(now)));
            }
            _ if self.page.tab == Tab::Flame => self.page.flame.press(key),
            _ => self.page.list.press(key),
        }
    }

    fn turn_to(&mut self, tab: usize) {
        let page = self.page.turn_to(Tab::ALL[tab % Tab::ALL.len()]);
        while self.page.function.is_some()
            && let Some(earlier) = self.earlier_pages.pop_if(|it| it.scope == page.scope)
        {
            self.page = earlier;
        }
        (self.page, self.is_stale) = (page, true);
    }

    fn sort(&mut self, order: Order) {
        self.page.list.rewind();
        (self.order, self.is_stale) = (order, true);
    }

    fn drill_down(&mut self) {
        if self.page.tab == Tab::Flame {
            return self.page.flame.zoom_in();
        }
        let Some(link) = self.page.list.link() else { return };
        if self.earlier_pages.len() == MOST_PAGES {
            self.earlier_pages.remove(1);
        }
        let page = self.page.follow(link);
        self.earlier_pages.push(mem::replace(&mut self.page, page));
        self.is_stale = true;
    }

    fn annotate(&mut self) {
        if self.page.function.is_none()
            && self.page.list.link().is_some_and(|it| it.function.is_some())
        {
            self.drill_down();
        }
        if self.page.function.is_some() {
            self.page.detail = match self.page.detail {
                Detail::Calls => Detail::Source,
                Detail::Source => Detail::Instructions,
                Detail::Instructions => Detail::Calls,
            };
            self.page.list.rewind();
            self.is_stale = true;
        }
    }

    fn go_back(&mut self) {
        if mem::take(&mut self.page.search).is_empty()
            && !self.page.flame.zoom_out()
            && let Some(page) = self.earlier_pages.pop()
        {
            self.page = page;
        }
        self.is_stale = true;
    }

    fn edit(&mut self, key: KeyCode, is_control: bool) {
        let Some((question, mut text)) = self.prompt.take() else { return };
        if question == Question::Replace {
            match key {
                KeyCode::Char('y' | 'Y') => self.save(&text),
                KeyCode::Esc => {}
                _ => self.prompt = Some((Question::Save, text)),
            }
            return;
        }
        match key {
            KeyCode::Esc => text.clear(),
            KeyCode::Char('u') if is_control => text.clear(),
            KeyCode::Char('h') if is_control => drop(text.pop()),
            KeyCode::Backspace => drop(text.pop()),
            KeyCode::Char(typed) if !is_control && text.len() < LONGEST_ANSWER => text.push(typed),
            _ => {}
        }
        match (question, key) {
            (Question::Search, _) if self.page.search != text => {
                self.page.list.rewind();
                (self.page.search, self.is_stale) = (text.clone(), true);
            }
            (Question::Save, KeyCode::Enter) if output::would_replace(&self.path_of(&text)) => {
                self.prompt = Some((Question::Replace, text));
                return;
            }
            (Question::Save, KeyCode::Enter) => self.save(&text),
            (Question::GoTo, KeyCode::Enter) => match period_at(&text) {
                Ok(period) => self.go_to(When::Past(period)),
                Err(error) => self.message = Some(error.to_string()),
            },
            _ => {}
        }
        self.prompt = (!matches!(key, KeyCode::Enter | KeyCode::Esc)).then_some((question, text));
    }

    pub(super) fn default_file(&self) -> String {
        let extension = if self.page.tab == Tab::Flame { "svg" } else { "pb.gz" };
        format!("profile-{}.{extension}", ZonedDateTime::now().strftime("%Y%m%d-%H%M%S"))
    }

    fn path_of(&self, name: &str) -> PathBuf {
        let (name, home) =
            (name.trim(), User::behind_sudo().map_or_else(env::home_dir, |it| it.home()));
        match name.strip_prefix("~/").zip(home) {
            Some((rest, home)) => home.join(rest),
            None if name.is_empty() => self.default_file().into(),
            None => PathBuf::from(name),
        }
    }

    fn save(&mut self, name: &str) {
        let outcome = self.write(&self.path_of(name));
        self.message = Some(outcome.unwrap_or_else(|error| format!("{error:#}")));
    }

    fn write(&self, path: &Path) -> Result<String> {
        let shown = self.shown.as_ref().context("There is nothing to save yet")?;
        let profile = self.page.part_of(&shown.content).grouped_by(&self.group_by);
        let range = shown
            .summary
            .coverage
            .range
            .as_ref()
            .map(daemon::ends)
            .filter(|_| self.wanted_past().is_some());
        let origin = Origin { range: range.or(Origin::of(&profile).range), ..self.origin.clone() };
        let saved = output::save_as(
            path,
            &profile,
            &self.view,
            &origin.narrowed(&self.whole_criteria().selector),
        )
        .with_context(|| format!("Cannot save {}", path.display()))?;
        let amount = summary::show_amount(saved.total, &saved.measure, saved.duration);
        Ok(format!("Saved {amount} to {}", path.display()))
    }
}

fn period_at(text: &str) -> Result<Period> {
    let moment = text.parse::<Moment>().map_err(|expected| anyhow!(expected))?;
    let time = moment.resolve(&ZonedDateTime::now(), None)?;
    ensure!(time <= Timestamp::now(), "{} is in the future", time::show(time));
    Ok(Period::at(time))
}
