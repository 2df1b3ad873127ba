pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The farm could not do its job. A build or check that fails is a result, not an error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command line, the config or the project's files are wrong.
    #[error("{0}")]
    Usage(String),
    /// jlkiln will not go on, because doing so would mislead.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Infrastructure(String),
    #[error("interrupted")]
    Cancelled,
    #[error(transparent)]
    Store(#[from] jlkiln_dist::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// For a file of the user's that does not parse. `fault` starts with the line and column.
    pub(crate) fn in_file(path: &std::path::Path, fault: impl std::fmt::Display) -> Self {
        Self::Usage(format!("{}:{fault}", path.display()))
    }
}

impl From<jlkiln_dist::Refusal> for Error {
    fn from(refusal: jlkiln_dist::Refusal) -> Self {
        Self::Store(refusal.into())
    }
}
