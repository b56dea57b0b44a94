//! What the live view shows, and what its keys do.

use std::{env, ops::ControlFlow};

use anyhow::Result;
use profd_profile::{Selector, printable};
use ratatui::{
    Frame,
    crossterm::event::{KeyCode, KeyEvent, KeyModifiers},
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::Line,
    widgets::{Paragraph, Row, Table, Wrap},
};

use super::{COLUMNS, window::Window};
use crate::{
    breakdown::{Cells, Order, Tally},
    daemon::{self, Answer},
    selection,
    summary::{self, Column},
    table, time,
};

const NUMBER_WIDTH: u16 = 7;

pub(super) struct Screen {
    window: Window,
    order: Order,
    source: String,
    selector: Selector,
    /// Why no profiles are arriving.
    failure: Option<String>,
    first_row: usize,
    page: usize,
    has_colour: bool,
}

impl Screen {
    pub(super) fn new(window: Window, order: Order, source: String, selector: Selector) -> Self {
        let has_colour = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { window, order, source, selector, failure: None, first_row: 0, page: 1, has_colour }
    }

    pub(super) fn receive(&mut self, answer: Result<Answer>) {
        self.failure =
            answer.map(|answer| self.window.push(answer)).err().map(|error| format!("{error:#}"));
    }

    /// Breaks on a key that quits.
    pub(super) fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return ControlFlow::Break(());
            }
            KeyCode::Char('q' | 'Q') | KeyCode::Esc => return ControlFlow::Break(()),
            KeyCode::Char('s') => (self.order, self.first_row) = (Order::Own, 0),
            KeyCode::Char('t') => (self.order, self.first_row) = (Order::Total, 0),
            KeyCode::Up | KeyCode::Char('k') => self.first_row = self.first_row.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.first_row += 1,
            KeyCode::PageUp => self.first_row = self.first_row.saturating_sub(self.page),
            KeyCode::PageDown => self.first_row += self.page,
            KeyCode::Home => self.first_row = 0,
            KeyCode::End => self.first_row = usize::MAX,
            _ => {}
        }
        ControlFlow::Continue(())
    }

    pub(super) fn draw(&mut self, frame: &mut Frame<'_>) {
        let notice = self.notice().map(|notice| printable(&notice).into_owned());
        let notice_height = notice
            .as_ref()
            .map_or(0, |it| 1 + u16::from(table::width(it) > frame.area().width.into()));
        let [title, totals, body, notice_area, keys] = frame.area().layout(&Layout::vertical([
            Constraint::Length(1),
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(notice_height),
            Constraint::Length(1),
        ]));
        let selector =
            if self.selector.is_empty() { String::new() } else { format!("  {}", self.selector) };
        let source = format!("  {}{selector}", self.source);
        frame.render_widget(
            Line::from(vec!["profctl top".bold(), printable(&source).into()]),
            title,
        );
        frame.render_widget(self.totals(), totals);
        let position = self.draw_table(frame, body);
        let style = if self.has_colour { Style::new().yellow() } else { Style::new().bold() };
        frame.render_widget(
            Paragraph::new(notice.unwrap_or_default()).style(style).wrap(Wrap { trim: true }),
            notice_area,
        );
        frame.render_widget(
            format!("q quit  s sort by self  t sort by total  ↑↓ scroll  {position}").dim(),
            keys,
        );
    }

    fn totals(&self) -> String {
        let Window { breakdown, duration, .. } = &self.window;
        if duration.is_zero() {
            return "Waiting for the first samples...".to_owned();
        }
        let (cores, samples) =
            (summary::cores(breakdown.whole, *duration), breakdown.whole.samples);
        format!("{cores:.2} cores busy, {samples} samples in {}", time::show_duration(*duration))
    }

    fn notice(&self) -> Option<String> {
        if let Some(failure) = &self.failure {
            return Some(format!("Reconnecting: {failure}"));
        }
        if self.window.breakdown.whole.samples == 0
            && !self.window.duration.is_zero()
            && !self.selector.is_empty()
        {
            return Some(selection::explain_emptiness(&self.selector));
        }
        daemon::flaws(&self.window.summary).into_iter().next()
    }

    /// Returns which rows are on screen, in words.
    fn draw_table(&mut self, frame: &mut Frame<'_>, area: Rect) -> String {
        let rows = self.window.breakdown.sorted(self.order);
        self.page = area.height.saturating_sub(1).into();
        self.first_row = self.first_row.min(rows.len().saturating_sub(self.page));
        let shown = &rows[self.first_row..rows.len().min(self.first_row + self.page)];
        let table = Table::new(
            shown.iter().map(|&(cells, tally)| self.row(cells, tally)),
            self.widths(shown, area),
        );
        frame.render_widget(table.header(self.header()), area);
        if shown.is_empty() {
            return String::new();
        }
        format!("{}-{} of {}", self.first_row + 1, self.first_row + shown.len(), rows.len())
    }

    fn header(&self) -> Row<'_> {
        let sorted = if self.order == Order::Own { Column::Own } else { Column::Total };
        let number = |column: &Column| {
            Line::from(format!("{}{}", if *column == sorted { "▼" } else { "" }, column.heading()))
                .right_aligned()
        };
        Row::new(
            COLUMNS
                .iter()
                .map(number)
                .chain(self.window.keys.iter().map(|key| key.heading().into())),
        )
        .reversed()
    }

    fn row<'a>(&self, cells: &'a Cells, tally: Tally) -> Row<'a> {
        let Window { breakdown, duration, .. } = &self.window;
        let numbers = COLUMNS.map(|column| {
            Line::from(column.cell(tally, breakdown.whole, *duration)).right_aligned()
        });
        let row = Row::new(
            numbers
                .into_iter()
                .chain(cells.iter().map(|cell| printable(summary::or_dash(cell)).into())),
        );
        let is_hot = tally.own.value > breakdown.whole.value / 10;
        if is_hot { row.bold() } else { row }
    }

    /// The function, which comes last, gets what the others leave, and at least an equal share.
    fn widths(&self, rows: &[(&Cells, Tally)], area: Rect) -> Vec<Constraint> {
        let others = &self.window.keys[..self.window.keys.len() - 1];
        let most = usize::from(area.width.saturating_sub(3 * (NUMBER_WIDTH + 1)))
            / (others.len() + 1).max(3);
        let fitted = others.iter().enumerate().map(|(column, key)| {
            let widest =
                rows.iter().map(|(cells, _)| table::width(&cells[column])).max().unwrap_or(0);
            // In steps, so that the table does not jump as rows come and go.
            let width = widest.max(key.heading().len()).next_multiple_of(6).min(most);
            Constraint::Length(width.try_into().unwrap_or(u16::MAX))
        });
        COLUMNS
            .map(|_| Constraint::Length(NUMBER_WIDTH))
            .into_iter()
            .chain(fitted)
            .chain([Constraint::Fill(1)])
            .collect()
    }
}
