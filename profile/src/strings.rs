//! Interned strings.

use crate::index::{Index, narrow};

/// A string, in the builder that gave out the id. The default is the empty string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StringId(pub(crate) u32);

impl StringId {
    pub(crate) const EMPTY: Self = Self(0);
}

#[derive(Clone, Debug)]
pub(crate) struct Strings {
    /// All of them, one after the other.
    text: String,
    /// Where each starts, and where the last ends.
    bounds: Vec<usize>,
    index: Index,
}

impl Default for Strings {
    fn default() -> Self {
        Self { text: String::new(), bounds: vec![0, 0], index: Index::default() }
    }
}

impl Strings {
    pub(crate) fn add(&mut self, text: &str) -> StringId {
        if text.is_empty() {
            return StringId::EMPTY;
        }
        let next = self.len();
        let is_at = |at: usize| &self.text[self.bounds[at]..self.bounds[at + 1]] == text;
        StringId(self.index.find_or_add(text, next, is_at).unwrap_or_else(|| {
            self.text.push_str(text);
            self.bounds.push(self.text.len());
            narrow(next)
        }))
    }

    pub(crate) fn get(&self, StringId(id): StringId) -> &str {
        &self.text[self.bounds[id as usize]..self.bounds[id as usize + 1]]
    }

    pub(crate) fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// In the order of their ids.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> {
        self.bounds.windows(2).map(|ends| &self.text[ends[0]..ends[1]])
    }

    pub(crate) fn text_bytes(&self) -> usize {
        self.text.len()
    }
}
