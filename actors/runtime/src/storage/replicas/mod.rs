//! The copies that this node keeps as a standby, in a separate SQLite file that is created with the first copy.

mod copies;
pub(crate) mod manifest;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};
use troupe_core::failover::Group;
use troupe_protocol::{Refusal, RefusalKind};

pub(crate) use self::copies::Copies;
use super::sqlite;
use crate::support::files::{self, Scratch, blocking};

const FORMAT: u32 = 1;

#[derive(Clone)]
pub(crate) struct ReplicaStore {
    path: PathBuf,
    connection: Arc<Mutex<Option<Connection>>>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it has format {0}, and this release reads up to {FORMAT}. Upgrade Troupe")]
    Newer(u32),
    #[error("{0} is missing or damaged")]
    Damaged(String),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType, Utf8Error,
        };
        match error {
            InvalidColumnType(..)
            | FromSqlConversionFailure(..)
            | IntegralValueOutOfRange(..)
            | Utf8Error(..) => Self::Damaged("a value".to_owned()),
            _ if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
                Self::Damaged("a page".to_owned())
            }
            _ => Self::Sqlite(error),
        }
    }
}

type Result<T> = std::result::Result<T, StoreError>;

/// Returns None for damage, which unlike other faults would persist on a retry.
pub(crate) fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(StoreError::Damaged(_)) => Ok(None),
        result => result.map(Some),
    }
}

impl ReplicaStore {
    /// Refuses a newer file. Any other fault waits for its first use, so that the node's own agents run.
    pub(crate) fn new(path: PathBuf) -> std::result::Result<Self, Refusal> {
        if let Some(Err(error @ StoreError::Newer(_))) = path.exists().then(|| open(&path)) {
            return Err(RefusalKind::Version.because(format!("cannot use {}: {error}.", path.display())));
        }
        Ok(Self { path, connection: Arc::default() })
    }

    pub(crate) fn exists(&self) -> bool {
        self.path.exists()
    }

    /// What `work` wrote is on disk when this returns.
    pub(crate) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(Copies<'_>) -> Result<T> + Send + 'static,
    ) -> std::result::Result<T, Refusal> {
        self.connected(|connection| transact(connection, work)).await
    }

    /// For work that goes on past damage, after which SQLite refuses to commit.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(Copies<'_>) -> Result<T> + Send + 'static,
    ) -> std::result::Result<T, Refusal> {
        self.connected(|connection| work(Copies(connection))).await
    }

    /// Copies in damaged pages cannot be deleted, and stay.
    pub(crate) async fn drop_group(&self, group: Group) -> std::result::Result<(), Refusal> {
        let remove = move |copies: Copies<'_>| copies.remove(group);
        self.connected(move |connection| unless_damaged(transact(connection, remove)).map(drop)).await?;
        self.shrink().await
    }

    /// Gives the space of dropped copies back, if there is room to rewrite the file.
    pub(crate) async fn shrink(&self) -> std::result::Result<(), Refusal> {
        self.connected(|connection| {
            if sqlite::shrink(connection).unwrap_or(true) {
                let _ = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
            }
            Ok(())
        })
        .await
    }

    /// As [`Self::read`]. It blocks.
    pub(crate) fn read_blocking<T>(&self, work: impl FnOnce(Copies<'_>) -> Result<T>) -> Result<T> {
        self.connected_blocking(|connection| work(Copies(connection)))
    }

    fn connected_blocking<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        match &mut *self.connection.lock() {
            Some(connection) => work(connection),
            slot @ None => work(slot.insert(open(&self.path)?)),
        }
    }

    async fn connected<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> std::result::Result<T, Refusal> {
        let store = self.clone();
        let done = blocking(move || store.connected_blocking(work));
        done.await.map_err(|error: StoreError| {
            RefusalKind::Failed
                .because(format!("the other node cannot store it in {}: {error}", self.path.display()))
        })
    }

    /// Copies the file as it is into a folder beside it, once for each label.
    pub(crate) async fn keep_aside(&self, label: String) -> io::Result<PathBuf> {
        let store = self.clone();
        blocking(move || {
            let mut connection = store.connection.lock();
            let folder = store.path.with_extension(format!("db.damaged-{label}"));
            if !folder.exists() {
                // Closing any descriptor of the file would drop SQLite's lock on it.
                *connection = None;
                let partial = Scratch(store.path.with_extension("partial"));
                files::create_private_dir(&partial.0)?;
                for file in [store.path.clone(), store.path.with_extension("db-wal")] {
                    if file.exists() {
                        fs::copy(&file, partial.0.join(file.file_name().unwrap_or_default()))?;
                    }
                }
                files::make_durable(&partial.0)?;
                files::move_durably(&partial.0, &folder)?;
            }
            Ok(folder)
        })
        .await
    }
}

fn transact<T>(connection: &mut Connection, work: impl FnOnce(Copies<'_>) -> Result<T>) -> Result<T> {
    let transaction = connection.transaction()?;
    let value = work(Copies(&transaction))?;
    Ok(transaction.commit().map(|()| value)?)
}

fn open(path: &Path) -> Result<Connection> {
    files::private().open(path)?;
    let connection = Connection::open(path)?;
    let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format > FORMAT {
        return Err(StoreError::Newer(format));
    }
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON;
         PRAGMA journal_size_limit = 16777216;",
    )?;
    if format == 0 {
        connection.execute_batch(&format!(
            "BEGIN; {} PRAGMA user_version = {FORMAT}; COMMIT;",
            include_str!("schema.sql")
        ))?;
    }
    Ok(connection)
}
