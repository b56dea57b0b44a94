//! The outcome of a measurement that was made several times.

use std::fmt;

/// Prints as `median (least to most)`, with the precision that is asked for.
#[derive(Clone, Copy)]
pub struct Spread {
    /// Of an even number, the higher of the two in the middle.
    pub median: f64,
    least: f64,
    most: f64,
}

impl Spread {
    /// There has to be a figure.
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted = Vec::from_iter(figures);
        sorted.sort_by(f64::total_cmp);
        Self { median: sorted[sorted.len() / 2], least: sorted[0], most: sorted[sorted.len() - 1] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { median, least, most }, digits) = (self, formatter.precision().unwrap_or(1));
        formatter.write_fmt(format_args!("{median:.digits$} ({least:.digits$} to {most:.digits$})"))
    }
}
