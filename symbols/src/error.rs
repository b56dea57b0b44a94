use std::io;

/// Why a file could not be compiled.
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
