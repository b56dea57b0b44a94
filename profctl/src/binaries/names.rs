//! Names of functions and files as they are printed.

use std::borrow::Cow;

use foldhash::HashMap;
use profd_profile::printable;
use profd_symbols::demangle;

/// Demangles and escapes each name once.
pub(super) struct Names<'a> {
    demangles: bool,
    /// By where the index keeps a name, which is cheaper to hash than a long name.
    known: HashMap<(*const u8, usize), &'a str>,
}

impl<'a> Names<'a> {
    pub(super) fn new(demangles: bool) -> Self {
        Self { demangles, known: HashMap::default() }
    }

    pub(super) fn printable(&mut self, name: &'a str) -> &'a str {
        self.known.entry((name.as_ptr(), name.len())).or_insert_with(|| {
            let shown = if self.demangles {
                printable(&demangle(name)).into_owned().into()
            } else {
                printable(name)
            };
            match shown {
                Cow::Borrowed(same) => same,
                // It is needed until the command ends.
                Cow::Owned(changed) => changed.leak(),
            }
        })
    }
}
