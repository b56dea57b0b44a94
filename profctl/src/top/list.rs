//! A table with a cursor.

use ratatui::{
    Frame,
    crossterm::event::KeyCode,
    layout::Rect,
    style::Style,
    text::{Line, Span},
};

use super::{
    listing::{Link, Listing, Row},
    theme::Theme,
};
use crate::{summary, table};

const NUMBER_WIDTH: usize = 8;

#[derive(Default)]
pub(super) struct List {
    listing: Listing,
    cursor: usize,
    /// The row that the cursor was moved to. It follows that row as the order changes.
    chosen: Option<(&'static str, Vec<String>)>,
    first_row: usize,
    page: usize,
}

impl List {
    pub(super) fn fill(&mut self, listing: Listing) {
        let is_chosen = |row: &Row| {
            self.chosen
                .as_ref()
                .is_some_and(|(section, cells)| (*section, cells) == (row.section, &row.cells))
        };
        let cursor = listing.rows.iter().position(is_chosen).unwrap_or(self.cursor);
        self.listing = listing;
        self.place(cursor, true);
    }

    pub(super) fn rewind(&mut self) {
        (self.cursor, self.chosen, self.first_row) = (0, None, 0);
    }

    /// On the nearest row that is no heading, looking in one direction first.
    fn place(&mut self, wanted: usize, looks_down: bool) {
        let rows = &self.listing.rows;
        let wanted = wanted.min(rows.len());
        let is_entry = |&index: &usize| rows.get(index).is_some_and(|row| !row.cells.is_empty());
        let (down, up) = ((wanted..rows.len()).find(is_entry), (0..=wanted).rfind(is_entry));
        self.cursor = if looks_down { down.or(up) } else { up.or(down) }.unwrap_or(0);
    }

    pub(super) fn press(&mut self, key: KeyCode) {
        match key {
            KeyCode::Up => self.place(self.cursor.saturating_sub(1), false),
            KeyCode::Down => self.place(self.cursor + 1, true),
            KeyCode::PageUp => self.place(self.cursor.saturating_sub(self.page), false),
            KeyCode::PageDown => self.place(self.cursor + self.page, true),
            KeyCode::Home => self.place(0, true),
            KeyCode::End => self.place(usize::MAX, false),
            _ => return,
        }
        let row = self.row().filter(|_| self.cursor > 0);
        self.chosen = row.map(|row| (row.section, row.cells.clone()));
    }

    fn row(&self) -> Option<&Row> {
        self.listing.rows.get(self.cursor)
    }

    pub(super) fn link(&self) -> Option<Link> {
        self.row()?.link.clone()
    }

    /// The row under the cursor, with the cell that is most likely to be cut first.
    pub(super) fn caption(&self) -> String {
        let cells = self.row().into_iter().flat_map(|row| row.cells.iter().rev());
        cells.filter(|cell| !cell.is_empty()).cloned().collect::<Vec<_>>().join("  ")
    }

    pub(super) fn position(&self) -> String {
        let Listing { rows, left_out, .. } = &self.listing;
        let entries = |limit| rows.iter().take(limit).filter(|row| !row.cells.is_empty()).count();
        format!("{}/{}", entries(self.cursor + 1), entries(rows.len()) + left_out)
    }

    pub(super) fn draw(&mut self, frame: &mut Frame<'_>, area: Rect, theme: Theme) {
        let Listing { number_headings, sorted_by, headings, rows, .. } = &self.listing;
        self.page = usize::from(area.height.saturating_sub(1)).max(1);
        // One row of margin keeps a section's heading in sight.
        self.first_row = (self.first_row.min(self.cursor.saturating_sub(1)))
            .max((self.cursor + 1).saturating_sub(self.page))
            .min(rows.len().saturating_sub(self.page));
        let shown = &rows[self.first_row..rows.len().min(self.first_row + self.page)];
        let longest = shown.iter().flat_map(|row| &row.numbers).map(String::len).max().unwrap_or(0);
        let number_width = NUMBER_WIDTH.max(longest + 1);
        let show_numbers = |numbers: &[String; 3]| {
            numbers.each_ref().map(|it| format!("{it:>number_width$}")).concat()
        };
        let widths =
            widths(headings, shown, usize::from(area.width).saturating_sub(3 * number_width));
        let numbers = std::array::from_fn(|column| {
            format!("{}{}", if column == *sorted_by { "▼" } else { "" }, number_headings[column])
        });
        let header = Line::from(show_numbers(&numbers) + &show_cells(headings, &widths))
            .style(theme.header());
        let lines = shown.iter().zip(self.first_row..).map(|(row, index)| {
            if row.cells.is_empty() {
                return Line::from(row.section).style(theme.accent().bold());
            }
            let (numbers, cells) = (show_numbers(&row.numbers), show_cells(&row.cells, &widths));
            if index == self.cursor {
                return Line::from(numbers + &cells).style(theme.cursor());
            }
            let is_kernel = row.cells.iter().any(|cell| cell == "[kernel]");
            let style = if is_kernel { theme.kernel() } else { Style::new() };
            Line::from(vec![
                Span::styled(numbers, theme.heat(row.share)),
                Span::styled(cells, style),
            ])
        });
        for (line, area) in [header].into_iter().chain(lines).zip(area.rows()) {
            frame.render_widget(line, area);
        }
    }
}

fn show_cells(cells: &[String], widths: &[usize]) -> String {
    let mut text = String::new();
    for (cell, &width) in cells.iter().zip(widths) {
        let cell = table::cut(summary::or_dash(cell), width);
        text.extend(["  ", &cell, &" ".repeat(width.saturating_sub(table::width(&cell)))]);
    }
    text
}

/// The last column gets what the others leave, and at least an equal share.
fn widths(headings: &[String], rows: &[Row], whole: usize) -> Vec<usize> {
    let room = whole.saturating_sub(2 * headings.len());
    let fitted = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.cells.get(column)).chain([&headings[column]]);
        // In steps, so that the table does not jump as rows come and go.
        let widest = cells.map(|cell| table::width(cell)).max().unwrap_or(0).next_multiple_of(6);
        widest.min(room / headings.len().max(3))
    };
    let mut widths: Vec<_> = (0..headings.len().saturating_sub(1)).map(fitted).collect();
    widths.push(room - widths.iter().sum::<usize>());
    widths
}
