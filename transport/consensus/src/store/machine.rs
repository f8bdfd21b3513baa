//! Applying entries, and snapshots. Every apply is stored, so a node knows the members as soon as it starts.

use std::io::Cursor;

use openraft::{
    EmptyNode, Entry, EntryPayload, LogId, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership,
    storage::RaftStateMachine,
};
use serde::{Deserialize, Serialize};
use troupe_protocol::Refusal;

use super::{BoxError, Machine, Slot, Store, Stored};
use crate::Types;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredSnapshot {
    meta: SnapshotMeta<u64, EmptyNode>,
    machine: Machine,
}

impl StoredSnapshot {
    fn into_snapshot(self) -> Result<Snapshot<Types>, BoxError> {
        Ok(Snapshot { meta: self.meta, snapshot: Box::new(Cursor::new(serde_json::to_vec(&self.machine)?)) })
    }
}

impl Machine {
    fn apply(&mut self, entry: Entry<Types>) -> Result<(), Refusal> {
        self.applied = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Normal(change) => self.state.apply(change)?,
            EntryPayload::Membership(new) => self.membership = StoredMembership::new(self.applied, new),
        }
        Ok(())
    }
}

impl RaftSnapshotBuilder<Types> for Store {
    async fn build_snapshot(&mut self) -> Stored<Snapshot<Types>> {
        // The view is read under the disk's lock, so this never replaces a newer snapshot.
        let build = self.on_disk(|disk, shared| {
            let machine = shared.view.read().machine.clone();
            let meta = SnapshotMeta {
                last_log_id: machine.applied,
                last_membership: machine.membership.clone(),
                snapshot_id: machine.applied.unwrap_or_default().to_string(),
            };
            let saved = StoredSnapshot { meta, machine };
            Slot::Snapshot.set(&disk.db, &saved)?;
            saved.into_snapshot()
        });
        Ok(build.await?)
    }
}

impl RaftStateMachine<Types> for Store {
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> Stored<(Option<LogId<u64>>, StoredMembership<u64, EmptyNode>)> {
        let view = self.view();
        Ok((view.machine.applied, view.machine.membership.clone()))
    }

    async fn apply<I>(&mut self, entries: I) -> Stored<Vec<Result<(), Refusal>>>
    where
        I: IntoIterator<Item = Entry<Types>> + Send,
    {
        let entries = Vec::from_iter(entries).into_iter();
        Ok(self.revise(|_, view| Ok(entries.map(|entry| view.machine.apply(entry)).collect())).await?)
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Stored<Box<Cursor<Vec<u8>>>> {
        Ok(Box::default())
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta<u64, EmptyNode>,
        snapshot: Box<Cursor<Vec<u8>>>,
    ) -> Stored<()> {
        let meta = meta.clone();
        let install = self.revise(move |db, view| {
            view.machine = serde_json::from_slice(snapshot.get_ref())?;
            Slot::Snapshot.set(db, &StoredSnapshot { meta, machine: view.machine.clone() })
        });
        Ok(install.await?)
    }

    async fn get_current_snapshot(&mut self) -> Stored<Option<Snapshot<Types>>> {
        Ok(self.transact(|db| Slot::Snapshot.get(db)?.map(StoredSnapshot::into_snapshot).transpose()).await?)
    }
}
