//! What can go wrong with the journal, in words that name the remedy.

use rusqlite::ErrorCode;
use troupe_protocol::{Refusal, RefusalKind};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum JournalError {
    #[error("the disk is full, so the journal cannot be written. Free some space; work goes on by itself.")]
    Full,
    #[error(
        "the journal is damaged: {0}. Run `troupe doctor --fix`, which saves what it can and keeps the original."
    )]
    Damaged(String),
    #[error("the journal has format {found}, and this release reads up to {known}. Upgrade Troupe.")]
    Newer { found: u32, known: u32 },
    #[error("the journal's writer restarted, so it is not known whether the change was stored")]
    Interrupted,
    #[error("the journal cannot be used: {0}. Check that the home's disk is not full and can be written.")]
    Unusable(String),
}

impl From<rusqlite::Error> for JournalError {
    fn from(error: rusqlite::Error) -> Self {
        match (error.sqlite_error_code(), &error) {
            (Some(ErrorCode::DiskFull), _) => Self::Full,
            (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _)
            | (
                None,
                rusqlite::Error::InvalidColumnType(..) | rusqlite::Error::FromSqlConversionFailure(..),
            ) => Self::Damaged(error.to_string()),
            _ => Self::Unusable(error.to_string()),
        }
    }
}

impl From<JournalError> for Refusal {
    fn from(error: JournalError) -> Self {
        let kind = match error {
            JournalError::Interrupted => RefusalKind::Restarting,
            JournalError::Newer { .. } => RefusalKind::Version,
            JournalError::Full | JournalError::Damaged(_) | JournalError::Unusable(_) => RefusalKind::Failed,
        };
        kind.because(error.to_string())
    }
}
