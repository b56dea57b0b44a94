//! An annotation as the rows of a listing.

use profd_profile::Share;

use super::{Annotation, Instruction, Line};

pub(crate) enum Row {
    /// The path of a source file or a binary.
    File(String),
    /// The line that the next instructions belong to, or a gap.
    Remark(String),
    /// A line or an instruction, with its number or its address.
    Code { place: String, text: String, share: Share },
}

impl Annotation {
    pub(crate) fn source_rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for block in &self.sources {
            rows.push(Row::File(
                Some(&*block.path)
                    .filter(|it| !it.is_empty())
                    .unwrap_or("[no source file]")
                    .to_owned(),
            ));
            let mut next = None;
            for Line { number, text, share } in &block.entries {
                if next.replace(number.saturating_add(1)).is_some_and(|it| it != *number)
                    && text.is_some()
                {
                    rows.push(Row::Remark("...".to_owned()));
                }
                let place = if *number == 0 { "?".to_owned() } else { number.to_string() };
                rows.push(Row::Code {
                    place,
                    text: text.clone().unwrap_or_default(),
                    share: *share,
                });
            }
        }
        rows
    }

    pub(crate) fn instruction_rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for block in &self.binaries {
            rows.push(Row::File(block.path.clone()));
            let mut last = None;
            for Instruction { address, text, source, share } in &block.entries {
                if let Some((file, line)) =
                    source.as_ref().filter(|&it| last.replace(it) != Some(it))
                {
                    rows.push(Row::Remark(self.describe(file, *line)));
                }
                rows.push(Row::Code {
                    place: format!("{address:x}"),
                    text: format!("  {text}"),
                    share: *share,
                });
            }
        }
        rows
    }

    /// With the text of the line, if that is among those shown.
    fn describe(&self, path: &str, line: u32) -> String {
        let name = path.rsplit('/').next().unwrap_or(path);
        let blocks = self.sources.iter().filter(|block| block.recorded_path == path);
        let text = blocks
            .flat_map(|block| &block.entries)
            .find(|it| it.number == line)
            .and_then(|it| it.text.as_deref());
        format!("{name}:{line}  {}", text.unwrap_or_default().trim_start())
    }
}
