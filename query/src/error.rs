//! Why a query has no answer.

/// What a caller can do about an [`Error`]. They follow gRPC's status codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request makes no sense.
    Invalid,
    /// It names something that does not exist.
    NotFound,
    /// Something has to be set up first, such as collecting the type.
    Precondition,
    /// The answer is too large, or there are too many requests.
    Exhausted,
    /// Trying again may help.
    Unavailable,
    /// Nobody waits for the answer any more.
    Cancelled,
    /// Anything else.
    Internal,
}

/// Its message names the cause, and what to do next.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// For programs.
    pub kind: ErrorKind,
    /// For people.
    pub message: String,
}

/// An answer, or why there is none.
pub type Result<T> = std::result::Result<T, Error>;

impl ErrorKind {
    /// An error of this kind.
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }
}
