//! The tree of function and inline ranges, rebuilt from an index.

use std::io::{self, Write};

use profd_profile::printable;
use profd_symbols::{Frame, Index};

use super::names::Names;

/// One unbroken run of a function or of an inlined call.
#[derive(serde::Serialize)]
pub(super) struct Scope<'a> {
    name: &'a str,
    start: u64,
    end: u64,
    /// Where an inlined function was called.
    call_file: Option<&'a str>,
    call_line: Option<u32>,
    children: Vec<Scope<'a>>,
}

pub(super) fn tree(index: &Index) -> Vec<Scope<'_>> {
    let mut roots: Vec<Scope<'_>> = Vec::new();
    for (range, frames) in index.ranges() {
        let mut siblings = &mut roots;
        let mut caller: Option<Frame<'_>> = None;
        for frame in frames.collect::<Vec<_>>().into_iter().rev() {
            let (call_file, call_line) =
                caller.replace(frame).map(|caller| (caller.file, caller.line)).unzip();
            let is_continued = |last: &Scope<'_>| {
                (last.end, last.name, last.call_file, last.call_line)
                    == (range.start.0, frame.name, call_file, call_line)
            };
            if !siblings.last().is_some_and(is_continued) {
                siblings.push(Scope {
                    name: frame.name,
                    start: range.start.0,
                    end: 0,
                    call_file,
                    call_line,
                    children: Vec::new(),
                });
            }
            let Some(scope) = siblings.last_mut() else { break };
            scope.end = range.end.0;
            siblings = &mut scope.children;
        }
    }
    roots
}

pub(super) fn print<'a>(
    out: &mut impl Write,
    scopes: &[Scope<'a>],
    names: &mut Names<'a>,
    indent: usize,
) -> io::Result<()> {
    for scope in scopes {
        write!(
            out,
            "{:indent$}{:#x}..{:#x} {}",
            "",
            scope.start,
            scope.end,
            names.printable(scope.name)
        )?;
        match scope.call_file.zip(scope.call_line) {
            Some((file, line)) => writeln!(out, " (inlined at {}:{line})", printable(file))?,
            None => writeln!(out)?,
        }
        print(out, &scope.children, names, indent + 2)?;
    }
    Ok(())
}
