use std::io;

/// Why a file could not be indexed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done.
        action: String,
        /// The refusal.
        cause: io::Error,
    },
    /// The file is no binary that can be read, or not the one that was asked for.
    #[error("{0}")]
    Refused(String),
    /// The worker crashed, ran into a limit, or answered nonsense.
    #[error("the worker that read the file {0}")]
    Worker(String),
    /// The worker was killed or starved, which says nothing about the file.
    #[error("the worker that read the file {0}")]
    Interrupted(String),
    /// One of the others, from a [subprocess](crate::Cache::in_subprocess).
    #[error("{message}")]
    Relayed {
        /// Its text.
        message: String,
        /// As [`Self::is_transient`] says.
        is_transient: bool,
    },
}

impl Error {
    /// Whether the same call may well work later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Io { cause, .. } => is_transient(cause),
            Self::Refused(_) | Self::Worker(_) => false,
            Self::Interrupted(_) => true,
            Self::Relayed { is_transient, .. } => *is_transient,
        }
    }
}

/// Whether it comes from a shortage or an outage, and so says nothing about the file.
pub(crate) fn is_transient(error: &io::Error) -> bool {
    use libc::{EAGAIN, EINTR, EIO, EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC, ETIMEDOUT};
    let codes = [EAGAIN, EINTR, EIO, EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC, ETIMEDOUT];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

pub(crate) trait Context<T> {
    /// Says what was being done, as the words after "cannot".
    fn to(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action: action.into(), cause: cause.into() })
    }
}
