//! Tells permanent failures of a program from transient ones, and retries the transient ones.

use std::{io, process::ExitStatus};

use rustix::io::Errno;

const ATTEMPTS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The program cannot be run, or exited with an error.
    #[error("{0}")]
    Permanent(String),
    /// A signal, a timeout or a lack of resources ended the program, so another attempt may work.
    #[error("{0}")]
    Transient(String),
}

impl Failure {
    pub(crate) fn of_exit(status: ExitStatus, reason: String) -> Self {
        if status.code().is_some() { Self::Permanent(reason) } else { Self::Transient(reason) }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE | Errno::TXTBSY) => {
                Self::Transient(error.to_string())
            }
            _ => Self::Permanent(error.to_string()),
        }
    }
}

pub(crate) async fn retry_transient<T, F>(attempt: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(Failure::Transient(reason)) => tracing::warn!("Python is started again: {reason}"),
            outcome => return outcome,
        }
    }
    attempt().await
}
