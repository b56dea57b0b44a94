//! Finds source files, with the user's own rights, and tells whether they are those that ran.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use profd_profile::{Frame, FrameKind};
use profd_symbols::Cache;

use crate::{binary_files::inside, rights::as_caller};

const MAX_BYTES: u64 = 32 << 20;
/// A minified script is one line.
const MAX_LINE_CHARACTERS: usize = 300;
const MAX_PATH_PARTS: usize = 32;
/// Java's frames have only their package's path.
const USUAL_DIRECTORIES: [&str; 3] = ["", "src", "src/main/java"];
/// A Java method's first line is that of its first statement.
const LONGEST_JAVA_HEADER: usize = 12;

pub(super) struct SourceFile {
    /// Where it was found.
    pub(super) place: String,
    pub(super) lines: Vec<String>,
    /// `None` for one that is known by its binary's build-id, and so is the right one.
    modified: Option<SystemTime>,
}

/// What a profile says of one function in a file.
pub(super) struct Wanted<'a> {
    pub(super) frames: &'a [&'a Frame<'a>],
    pub(super) profiled: Option<SystemTime>,
}

/// The first that is here, and the one that debuginfod has.
pub(super) fn find(
    path: &str,
    build_id: &str,
    directories: &[PathBuf],
    cache: &Cache,
) -> Vec<SourceFile> {
    let ends = || {
        path.rmatch_indices('/')
            .take(MAX_PATH_PARTS)
            .map(|(at, _)| &path[at..])
            .chain([path])
            .collect::<Vec<_>>()
    };
    let under = |directory: &Path| {
        ends().into_iter().rev().map(|end| inside(directory, end)).collect::<Vec<_>>()
    };
    let in_project = |root: &Path| USUAL_DIRECTORIES.map(|it| under(&root.join(it))).concat();
    let given = directories.iter().flat_map(|it| in_project(it));
    let mut places = given.chain([path.into()]).chain(in_project(Path::new("")));
    let open = |place: PathBuf| {
        let file = as_caller(|| {
            File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(&place)
        })
        .ok()?;
        let modified = file.metadata().ok().filter(std::fs::Metadata::is_file)?.modified().ok();
        Some(SourceFile { place: place.display().to_string(), lines: lines(file).ok()?, modified })
    };
    let download = || {
        let lines = lines(cache.download(build_id, Some(path)).ok()??).ok()?;
        Some(SourceFile { place: format!("{path} (from debuginfod)"), lines, modified: None })
    };
    if path.is_empty() {
        return Vec::new();
    }
    // Opening a device can have effects.
    places
        .by_ref()
        .filter(|place| place.is_file())
        .find_map(open)
        .into_iter()
        .chain(download())
        .collect()
}

fn lines(mut file: File) -> io::Result<Vec<String>> {
    let mut bytes = Vec::new();
    io::Seek::rewind(&mut file)?;
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    Ok(text
        .lines()
        .map(|line| {
            line.replace('\t', "    ").trim_end().chars().take(MAX_LINE_CHARACTERS).collect()
        })
        .collect())
}

impl SourceFile {
    /// Why it may not be what ran.
    pub(super) fn doubt(&self, wanted: &Wanted<'_>) -> Option<String> {
        let modified = self.modified?;
        if let Some(frame) =
            wanted.frames.iter().find(|frame| frame.line as usize > self.lines.len())
        {
            return Some(format!("it has no line {}", frame.line));
        }
        if let Some((name, line)) = wanted.frames.iter().find_map(|frame| self.misplaced(frame)) {
            return Some(format!("{name} does not begin on its line {line}"));
        }
        wanted
            .profiled
            .is_some_and(|it| modified > it)
            .then(|| "it was written after the profile began".to_owned())
    }

    /// The function's own name and its first line, unless that line has it.
    fn misplaced<'a>(&self, frame: &Frame<'a>) -> Option<(&'a str, u32)> {
        let qualified = frame
            .function
            .split(['(', ' '])
            .next()
            .filter(|_| !frame.function.contains(['<', '{', '$', '[']))?;
        let name = qualified.rsplit(['.', ':', '#', '\\']).next()?.split('/').next()?;
        // Not a closure of Go's, nor a compiler's copy such as `parse.isra.0`.
        let is_generated = frame.kind == FrameKind::Native
            && (name.starts_with("func")
                || name.starts_with(|it: char| it.is_ascii_digit())
                || name == "cold");
        let line = (frame.start_line as usize).checked_sub(1).filter(|_| !is_generated)?;
        let before = if frame.kind == FrameKind::Jvm { LONGEST_JAVA_HEADER } else { 0 };
        let mut near = self.lines.iter().take(line + 1).skip(line.saturating_sub(before));
        let is_there = near.any(|text| {
            text.contains(name)
                || text.trim_start().starts_with('@')
                || text.len() >= MAX_LINE_CHARACTERS
        });
        (!is_there).then_some((name, frame.start_line))
    }
}
