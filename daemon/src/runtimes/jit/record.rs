//! What either kind of file says of a piece of code.

use std::{ops::Range, sync::Arc};

use crate::clock::Timestamp;

pub(super) const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Record {
    pub range: Range<u64>,
    pub subject: Subject,
    /// When the code got there, by the file's own account.
    pub time: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    Named(Arc<str>),
    MovedFrom(u64),
}

impl Record {
    /// `None` for code without a size, or past the end of memory.
    pub(super) fn new(
        start: u64,
        size: u64,
        subject: Subject,
        time: Option<Timestamp>,
    ) -> Option<Self> {
        let range = start..start.checked_add(size)?;
        (!range.is_empty()).then_some(Self { range, subject, time })
    }
}

impl Subject {
    pub(super) fn named(name: &[u8]) -> Option<Self> {
        let name = name[..name.len().min(MAX_NAME_BYTES)].trim_ascii();
        (!name.is_empty()).then(|| Self::Named(String::from_utf8_lossy(name).into()))
    }
}
