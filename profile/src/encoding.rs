//! Writing a profile for another program, in one piece or in parts.

use crate::{model::Profile, pprof::PprofWriter};

/// How a profile travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    /// Gzipped pprof, for any tool.
    #[default]
    Pprof,
    /// For [`Packed::parse`](crate::Packed::parse).
    Packed,
}

/// Writes the sum of several profiles, so that only one of them is held at a time.
pub enum ProfileWriter {
    /// For [`Encoding::Pprof`].
    Pprof(PprofWriter),
    /// For [`Encoding::Packed`].
    Packed(Vec<u8>),
}

impl Encoding {
    /// A writer that has no part yet.
    pub fn writer(self) -> ProfileWriter {
        match self {
            Self::Pprof => ProfileWriter::Pprof(PprofWriter::default()),
            Self::Packed => ProfileWriter::Packed(Vec::new()),
        }
    }
}

impl ProfileWriter {
    /// Adds the samples of a part, whose measure has to be that of the last.
    pub fn add(&mut self, part: &Profile) {
        match self {
            Self::Pprof(writer) => writer.add(part),
            Self::Packed(bytes) => bytes.extend(part.pack()),
        }
    }

    /// Adds the last part, whose times and comments are those of the whole.
    pub fn finish(self, last: &Profile) -> Vec<u8> {
        match self {
            Self::Pprof(writer) => writer.finish(last),
            Self::Packed(bytes) => [bytes, last.pack()].concat(),
        }
    }
}
