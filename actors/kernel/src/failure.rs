//! Tells a program that is broken from one that was only cut short.

use std::{io, process::ExitStatus};

use rustix::io::Errno;

/// How often a program that keeps being cut short is started.
const ATTEMPTS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// It cannot be run, or ended with an error of its own.
    #[error("{0}")]
    Broken(String),
    /// A signal, a deadline or a shortage ended it, which says nothing about the program.
    #[error("{0}")]
    CutShort(String),
}

impl Failure {
    pub(crate) fn of_exit(status: ExitStatus, reason: String) -> Self {
        if status.code().is_some() { Self::Broken(reason) } else { Self::CutShort(reason) }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE | Errno::TXTBSY) => {
                Self::CutShort(error.to_string())
            }
            _ => Self::Broken(error.to_string()),
        }
    }
}

/// Starts afresh when an attempt is cut short.
pub(crate) async fn persist<T, F>(attempt: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(Failure::CutShort(reason)) => tracing::warn!("Python is started again: {reason}"),
            outcome => return outcome,
        }
    }
    attempt().await
}
