//! Raft's log, vote, state and snapshot, in one SQLite file.

mod inspect;
mod log;
mod machine;
mod mark;

use std::{
    collections::BTreeSet,
    fs::OpenOptions,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use openraft::{
    CommittedLeaderId, EmptyNode, LogId, Membership, StorageError, StorageIOError, StoredMembership,
};
use parking_lot::{Mutex, RwLock};
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::watch;
use troupe_protocol::{NodeId, Refusal, RefusalKind};

use crate::State;

pub use self::inspect::inspect;

const FORMAT: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE log (position INTEGER PRIMARY KEY, entry TEXT NOT NULL) STRICT;
    CREATE TABLE slots (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{} has format {format}, and this release reads up to {FORMAT}. Upgrade Troupe.", path.display())]
    Newer { path: PathBuf, format: u32 },
    #[error(
        "cannot use {}: {cause}. Check the disk. If the file is damaged, move it away with its -wal and \
         -shm files, and the node fetches the records from the other voters. If no other node votes, restore \
         it from a backup.",
        path.display()
    )]
    Unusable { path: PathBuf, cause: String },
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let kind = match error {
            StoreError::Newer { .. } => RefusalKind::Version,
            StoreError::Unusable { .. } => RefusalKind::Failed,
        };
        kind.because(error.to_string())
    }
}

impl From<StoreError> for StorageError<u64> {
    fn from(error: StoreError) -> Self {
        StorageIOError::write(&error).into()
    }
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Stored<T> = Result<T, StorageError<u64>>;

/// The state as it stands after some entry of the log. It is also the content of a snapshot.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Machine {
    applied: Option<LogId<u64>>,
    membership: StoredMembership<u64, EmptyNode>,
    state: State,
}

/// What this node has applied and stored. It may lag.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct View {
    /// Rises when the group is created anew, after a lost quorum or a restore. `None` until the node has created or joined one.
    pub(crate) generation: Option<u64>,
    /// A member has told this node that it was removed. The log entry itself may never reach it.
    pub(crate) dismissed: bool,
    /// The file is new or restored. Until the node creates a group or has the leader's log, it neither votes nor starts
    /// elections: it may have lost entries that it acknowledged.
    #[serde(default)]
    pub(crate) catching_up: bool,
    /// The state of an earlier generation, until this one has merged it.
    #[serde(default)]
    pub(crate) unmerged: Option<State>,
    machine: Machine,
}

impl View {
    fn blank() -> Self {
        Self { catching_up: true, ..Self::default() }
    }

    /// A group of one voter, whose history starts at `state`. Later members get that as a snapshot.
    pub(crate) fn single_voter(generation: u64, founder: NodeId, state: State) -> Self {
        let applied = Some(LogId::new(CommittedLeaderId::new(0, 0), 0));
        let membership = Membership::new(vec![BTreeSet::from([founder.0])], None);
        let machine = Machine { applied, membership: StoredMembership::new(applied, membership), state };
        Self { generation: Some(generation), dismissed: false, catching_up: false, unmerged: None, machine }
    }

    /// For joining a later generation. The old state stays readable until the leader's snapshot replaces it.
    pub(crate) fn following(&self, generation: Option<u64>) -> Self {
        let machine = Machine { state: self.state().clone(), ..Machine::default() };
        let unmerged = self.unmerged.clone().or_else(|| Some(self.state().clone()));
        Self { generation, unmerged, machine, ..Self::blank() }
    }

    pub(crate) fn voters(&self) -> impl Iterator<Item = u64> {
        self.machine.membership.voter_ids()
    }

    pub(crate) fn applied(&self) -> Option<LogId<u64>> {
        self.machine.applied
    }

    pub fn state(&self) -> &State {
        &self.machine.state
    }

    /// Whether the file is new or restored, and the node has yet to fetch the cluster's log.
    pub fn is_catching_up(&self) -> bool {
        self.catching_up
    }

    pub fn is_voter(&self, node: NodeId) -> bool {
        self.voters().any(|voter| voter == node.0)
    }

    pub(crate) fn has_applied(&self, index: u64) -> bool {
        self.machine.applied.is_some_and(|applied| applied.index >= index)
    }
}

/// The rows of the `slots` table.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Slot {
    View,
    Vote,
    Purged,
    Snapshot,
    Mark,
}

impl Slot {
    fn get<T: DeserializeOwned>(self, db: &Connection) -> Result<Option<T>, BoxError> {
        let query = "SELECT value FROM slots WHERE name = ?";
        let json: Option<String> = db.query_row(query, [<&str>::from(self)], |row| row.get(0)).optional()?;
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    fn set(self, db: &Connection, value: &impl Serialize) -> Result<(), BoxError> {
        db.execute("REPLACE INTO slots VALUES (?, ?)", (<&str>::from(self), serde_json::to_string(value)?))?;
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct Store {
    shared: Arc<Shared>,
    /// The run of raft that this handle belongs to. Its tasks may outlive the run, and must not write then.
    run_id: Option<u64>,
}

struct Shared {
    path: PathBuf,
    disk: Mutex<Disk>,
    view: RwLock<Arc<View>>,
    changes: watch::Sender<()>,
}

struct Disk {
    db: Connection,
    run_id: u64,
}

impl Store {
    /// `changes` is told whenever the view changes.
    pub(crate) fn open(path: &Path, changes: watch::Sender<()>) -> Result<Self, StoreError> {
        let unusable =
            |cause: BoxError| StoreError::Unusable { path: path.to_owned(), cause: cause.to_string() };
        let (mut db, format) = connect(path).map_err(unusable)?;
        if format > FORMAT {
            return Err(StoreError::Newer { path: path.to_owned(), format });
        }
        mark::check(&mut db, path).map_err(unusable)?;
        let view = Slot::View.get(&db).map_err(unusable)?;
        let view = RwLock::new(Arc::new(view.unwrap_or_else(View::blank)));
        let shared =
            Shared { path: path.to_owned(), disk: Mutex::new(Disk { db, run_id: 0 }), view, changes };
        Ok(Self { shared: Arc::new(shared), run_id: None })
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.shared.view.read().clone()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.shared.changes.subscribe()
    }

    /// A handle for a new run of raft. Those of earlier runs stop working.
    pub(crate) async fn for_new_run(&self) -> Result<Self, StoreError> {
        let run_id = self.on_disk(|disk, _| {
            disk.run_id += 1;
            Ok(disk.run_id)
        });
        Ok(Self { shared: self.shared.clone(), run_id: Some(run_id.await?) })
    }

    /// Replaces the whole stored group, log included, in one commit.
    pub(crate) async fn replace(&self, view: View) -> Result<(), StoreError> {
        let replace = move |db: &Connection, old: &mut View| {
            *old = view;
            Ok(db.execute_batch("DELETE FROM log; DELETE FROM slots WHERE name != 'mark';")?)
        };
        self.for_new_run().await?.revise(replace).await
    }

    /// Notes that the file has gone back in time.
    pub(crate) async fn distrust(&self) -> Result<(), StoreError> {
        self.for_new_run().await?.revise(mark::distrust).await
    }

    /// Changes the view and the file in one commit. Readers see the new view only after that.
    pub(crate) async fn revise<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &mut View) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.on_disk(|disk, shared| {
            let mut view = View::clone(&shared.view.read());
            let transaction = disk.db.transaction()?;
            let result = work(&transaction, &mut view)?;
            Slot::View.set(&transaction, &view)?;
            transaction.commit()?;
            *shared.view.write() = Arc::new(view);
            shared.changes.send_replace(());
            Ok(result)
        })
        .await
    }

    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.on_disk(|disk, _| {
            let transaction = disk.db.transaction()?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
        .await
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Disk, &Shared) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let Self { shared, run_id } = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            let mut disk = shared.disk.lock();
            if run_id.is_some_and(|run_id| run_id != disk.run_id) {
                return Err("a later run of raft has taken the file over".into());
            }
            work(&mut disk, &shared)
        });
        let result = task.await.unwrap_or_else(|error| Err(error.into()));
        result.map_err(|cause| StoreError::Unusable {
            path: self.shared.path.clone(),
            cause: cause.to_string(),
        })
    }
}

/// Also returns the format that the file was found in.
fn connect(path: &Path) -> Result<(Connection, u32), BoxError> {
    // SQLite gives its side files the mode of this one.
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    let db = Connection::open(path)?;
    db.pragma_update(None, "synchronous", "FULL")?;
    db.pragma_update(None, "fullfsync", true)?;
    let format = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format == 0 {
        db.pragma_update(None, "journal_mode", "WAL")?;
        db.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
    }
    Ok((db, format))
}

#[cfg(test)]
mod tests {
    use openraft::testing::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;
    use crate::Types;

    struct OnDisk;

    impl StoreBuilder<Types, Store, Store, TempDir> for OnDisk {
        async fn build(&self) -> Result<(TempDir, Store, Store), StorageError<u64>> {
            let folder = TempDir::new().unwrap();
            let store = Store::open(&folder.path().join("cluster.db"), watch::Sender::default())?;
            Ok((folder, store.clone(), store))
        }
    }

    #[test]
    fn it_passes_the_storage_suite_of_openraft() {
        Suite::test_all(OnDisk).unwrap();
    }

    #[test]
    fn a_newer_or_damaged_file_is_refused() {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("cluster.db");
        let open = || Store::open(&path, watch::Sender::default()).err();

        Connection::open(&path).unwrap().pragma_update(None, "user_version", FORMAT + 1).unwrap();
        assert!(matches!(open(), Some(StoreError::Newer { .. })));
        std::fs::write(&path, [7; 4096]).unwrap();
        assert!(matches!(open(), Some(StoreError::Unusable { .. })));
    }
}
