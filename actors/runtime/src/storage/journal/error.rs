//! What can go wrong with the journal, in words that name the remedy.

use std::io;

use rusqlite::{ErrorCode, ffi};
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
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType, SqlInputError,
            SqliteFailure, Utf8Error,
        };
        match &error {
            SqliteFailure(failure, _) | SqlInputError { error: failure, .. } => match failure.code {
                ErrorCode::DiskFull => Self::Full,
                // The index of the write-ahead log could not grow.
                _ if failure.extended_code == ffi::SQLITE_IOERR_SHMSIZE => Self::Full,
                // The statements are fixed, so a statement that SQLite rejects means that the schema is damaged.
                ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown => {
                    Self::Damaged(error.to_string())
                }
                _ => Self::Unusable(error.to_string()),
            },
            InvalidColumnType(..)
            | FromSqlConversionFailure(..)
            | IntegralValueOutOfRange(..)
            | Utf8Error(..) => Self::Damaged(error.to_string()),
            _ => Self::Unusable(error.to_string()),
        }
    }
}

impl From<io::Error> for JournalError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_is_not_utf8_is_damage() {
        let connection = rusqlite::Connection::open_in_memory().unwrap();
        let read = connection.query_row("SELECT CAST(x'ff' AS TEXT)", [], |row| row.get::<_, String>(0));
        assert!(matches!(read.unwrap_err().into(), JournalError::Damaged(_)));
    }
}
