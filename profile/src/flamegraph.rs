//! Flame graphs as self-contained SVG.

use std::io;

use inferno::flamegraph::{self, Options};

use crate::{
    model::{Measure, Profile},
    text::printable,
};

impl Profile {
    /// A searchable, zoomable flame graph. An empty profile gives one frame that says so.
    pub fn to_flamegraph(&self, title: &str) -> io::Result<Vec<u8>> {
        let mut options = Options::default();
        options.title = printable(title).into_owned();
        options.deterministic = true;
        if let Measure::Other { unit, .. } = self.measure() {
            options.count_name = unit.replace(|c: char| !c.is_ascii_alphanumeric(), "");
        }
        let folded = self.to_folded();
        let lines: Vec<_> = folded.lines().map(unambiguous).collect();
        let lines = if lines.is_empty() { vec!["[no samples] 1".to_owned()] } else { lines };
        let mut svg = Vec::new();
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)
            .map_err(io::Error::other)?;
        Ok(svg)
    }
}

/// inferno takes a line that starts with `# ` for a comment, and a name that ends in a number, as
/// in `worker 1`, for the first count of a differential graph. A no-break space prevents both.
fn unambiguous(line: &str) -> String {
    let (stack, count) = line.rsplit_once(' ').unwrap_or((line, ""));
    let mut stack =
        stack.strip_prefix("# ").map_or_else(|| stack.to_owned(), |rest| format!("#\u{a0}{rest}"));
    if let Some(space) = stack.rfind(' ')
        && stack[space + 1..].chars().all(|c| c.is_ascii_digit() || ".+".contains(c))
    {
        stack.replace_range(space..=space, "\u{a0}");
    }
    format!("{stack} {count}")
}
