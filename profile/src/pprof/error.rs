use std::io;

use crate::{columns::UnknownIndex, limits::TooLarge, selector::SelectorError};

/// Why bytes are not a pprof file that can be read.
#[derive(Debug, thiserror::Error)]
pub enum PprofError {
    /// The compressed stream is damaged or cut short.
    #[error("its gzip stream is damaged or cut short ({0})")]
    Gzip(io::Error),
    /// It expands to more than a limit.
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
    /// The bytes are no pprof message.
    #[error("it is not a pprof message, or is cut short ({0})")]
    Protobuf(prost::DecodeError),
    /// A part that it refers to is not there.
    #[error("it is damaged: a {0} is missing")]
    Missing(&'static str),
    /// It lacks the sample type that was asked for.
    #[error(transparent)]
    UnknownIndex(#[from] UnknownIndex),
    /// Its `drop_frames` or `keep_frames` cannot be used.
    #[error("it names the frames to drop by a pattern that cannot be used: {0}")]
    Pattern(SelectorError),
    /// It is the difference of two profiles.
    #[error(
        "it has negative values, as the difference of two profiles does; read those two instead"
    )]
    Negative,
}
