//! Linkage names as people read them.
//!
//! C++ names follow the Itanium ABI: `parse` reads one into a `tree`, and `print` writes that out.
//! Histories store the text and `diff` compares it, so the spelling must stay as it is.

mod parse;
mod print;
#[cfg(test)]
mod tests;
mod tree;

use std::borrow::Cow;
use std::fmt::{self, Write};

pub(crate) use tree::LONGEST_NAME;

/// A linkage name as people read it: Rust without its hash, and C++. Any other name is left as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    if !name.starts_with('_') {
        return name.into();
    }
    let (symbol, suffix) = name.split_at(name.find('@').unwrap_or(name.len()));
    rust(symbol).or_else(|| cpp(symbol)).map_or(name.into(), |text| (text + suffix).into())
}

fn rust(symbol: &str) -> Option<String> {
    let mut text = Bounded::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(symbol).ok()?).ok()?;
    Some(text.0)
}

fn cpp(symbol: &str) -> Option<String> {
    let mut texts = parse::readings(symbol).filter_map(|(tree, root)| print::text(&tree, root));
    // If GCC and clang would mean different functions by it, either text may be wrong.
    texts.next().filter(|text| texts.all(|other| other == *text))
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}
