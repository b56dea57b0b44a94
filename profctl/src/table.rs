//! Plain text in columns.

use profd_profile::printable;
use ratatui::{style::Style, text::Span};

/// One long name must not push every other row's columns off the screen.
const WIDEST_PADDING: usize = 60;

/// The first `numeric` columns are aligned right, the rest left. No cell is ever cut.
pub(crate) fn render(
    header: &[impl AsRef<str>],
    numeric: usize,
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let headings = header.iter().map(|heading| heading.as_ref().to_owned()).collect();
    let lines: Vec<Vec<_>> = [headings].into_iter().chain(rows).collect();
    let widths: Vec<_> = (0..header.len())
        .map(|column| {
            lines.iter().map(|line| width(&line[column])).max().unwrap_or(0).min(WIDEST_PADDING)
        })
        .collect();
    let mut text = String::new();
    for line in &lines {
        for (column, cell) in line.iter().enumerate() {
            let padding = " ".repeat(widths[column].saturating_sub(width(cell)));
            let cell = &*printable(cell);
            text.extend(if column < numeric {
                [&padding, cell, "  "]
            } else {
                [cell, &padding, "  "]
            });
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

/// Printable, and at most `room` cells wide. An ellipsis shows that it was cut.
pub(crate) fn cut(text: &str, room: usize) -> String {
    let text = printable(text);
    if width(&text) <= room {
        return text.into_owned();
    }
    let span = Span::raw(text);
    let (mut kept, mut used) = (String::new(), 1);
    for grapheme in span.styled_graphemes(Style::new()) {
        used += Span::raw(grapheme.symbol).width();
        if used > room {
            break;
        }
        kept.push_str(grapheme.symbol);
    }
    if room == 0 { kept } else { kept + "…" }
}

/// In terminal cells, once it is made printable.
pub(crate) fn width(text: &str) -> usize {
    Span::raw(printable(text)).width()
}
