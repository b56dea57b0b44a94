//! The load over time, as a row of bars.

use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};
use profd_profile::{Criteria, StackFilter};
use ratatui::{
    Frame,
    layout::Rect,
    style::Style,
    text::{Line, Span},
};

use super::{
    period::{Period, minus, plus},
    theme::Theme,
};
use crate::{
    daemon::{Step, Timeline},
    time::Range,
};

pub(super) const HEIGHT: u16 = 3;
const SCALE_WIDTH: u16 = 7;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const GAP: char = '·';

/// What the strip shows.
#[derive(Clone, PartialEq)]
pub(super) struct Strip {
    pub(super) start: Timestamp,
    pub(super) step: Duration,
    columns: u16,
    pub(super) criteria: Criteria,
    pub(super) stacks: StackFilter,
}

impl Strip {
    pub(super) fn around(
        period: Period,
        width: u16,
        criteria: Criteria,
        stacks: StackFilter,
    ) -> Self {
        let columns = width.saturating_sub(SCALE_WIDTH).clamp(1, 1000);
        let end = period.surroundings(columns, Timestamp::now()).end;
        Self {
            start: minus(end, period.step() * columns.into()),
            step: period.step(),
            columns,
            criteria,
            stacks,
        }
    }

    pub(super) fn range(&self) -> Range {
        Range { start: self.start, end: Some(self.time(self.columns)) }
    }

    fn time(&self, column: u16) -> Timestamp {
        plus(self.start, self.step * column.into())
    }

    /// Two rows of bars and an axis, on which the time from `marked.0` to `marked.1` stands out.
    pub(super) fn draw(
        &self,
        frame: &mut Frame<'_>,
        area: Rect,
        timeline: Option<&Timeline>,
        marked: (Timestamp, Timestamp),
        theme: Theme,
    ) {
        let steps: Vec<_> = (0..self.columns).map(|it| timeline?.step_at(self.time(it))).collect();
        let full = steps
            .iter()
            .flatten()
            .filter(|it| it.is_settled())
            .filter_map(|it| it.load())
            .fold(0.01, f64::max);
        let is_marked = |column| self.time(column + 1) > marked.0 && self.time(column) < marked.1;
        let bars = |below: usize, scale: String| {
            let cells = steps.iter().zip(0..).map(|(step, column)| {
                let symbol = match step.and_then(Step::load) {
                    Some(load) => BARS[eighths(load / full).saturating_sub(below).min(8)],
                    None if below == 0 && timeline.is_some() => GAP,
                    None => ' ',
                };
                let style = match symbol {
                    _ if is_marked(column) => theme.warning(),
                    GAP => Style::new().dim(),
                    _ => theme.accent(),
                };
                Span::styled(symbol.to_string(), style)
            });
            [Span::styled(format!("{:7.7}", format!("{scale:>6}")), Style::new().dim())]
                .into_iter()
                .chain(cells)
                .collect()
        };
        let scale = if timeline.is_some() { format!("{full:.2}") } else { String::new() };
        let lines: [Line<'_>; 3] = [
            bars(8, scale),
            bars(0, self.criteria.profile_type.load_unit().to_owned()),
            self.axis(is_marked, theme),
        ];
        for (line, area) in lines.into_iter().zip(area.rows()) {
            frame.render_widget(line, area);
        }
    }

    fn axis(&self, is_marked: impl Fn(u16) -> bool, theme: Theme) -> Line<'static> {
        let format =
            if self.step < Duration::from_mins(10) { "╵%H:%M" } else { "╵%d %b %H:%M" };
        let mut cells = vec![' '; self.columns.into()];
        for column in 0..self.columns {
            let time = self.time(column);
            let label = time.to_zoned_datetime(TimeZone::system()).strftime(format).to_string();
            let end = column + u16::try_from(label.chars().count()).unwrap_or(0);
            let is_round = crate::time::floor(time, self.step * 18) == time;
            if is_round && end <= self.columns && !(column..end).any(&is_marked) {
                cells.splice(usize::from(column)..usize::from(end), label.chars());
            }
        }
        let cells = cells.into_iter().zip(0..).map(|(cell, column)| {
            if is_marked(column) {
                Span::styled("▲", theme.warning())
            } else {
                Span::styled(cell.to_string(), Style::new().dim())
            }
        });
        [Span::raw(" ".repeat(SCALE_WIDTH.into()))].into_iter().chain(cells).collect()
    }
}

/// The height of a bar of two rows. Even an idle step shows, unlike a gap.
fn eighths(fraction: f64) -> usize {
    1 + (2..=16).filter(|&it| fraction * 16.0 >= f64::from(it) - 0.5).count()
}
