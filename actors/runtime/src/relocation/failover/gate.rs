//! Replicates a worker's commits. The agent acts on a decision only once the standby has it.

use std::{sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, OptionFuture};
use tokio::time::Instant;
use troupe_core::Profile;
use troupe_protocol::{
    NodeId, Timestamp,
    agent::Summary,
    replica::{Record, ReplicaRequest},
};

use super::{
    group_handle::{GroupHandle, Message, NoStandby},
    replication::Replication,
    upload,
};
use crate::{
    agents::hooks::{CommitGate, Committed, Replicator, Unsecured},
    cluster::{PeerError, Route},
    relocation::{send::ask, step_down},
};

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// Finding a lease and a standby takes a moment at the start, so only a longer wait is shown.
const SHOWN_AFTER: Duration = Duration::from_millis(500);
/// Larger commits go in pages, from the journal.
const DIRECT_BYTES: usize = 4 * 1024 * 1024;

struct Gate {
    replication: Arc<Replication>,
    group: Arc<GroupHandle>,
    profile: Arc<Profile>,
    /// The standby, and how many records it is known to hold.
    confirmed: Option<(NodeId, u64)>,
    /// The agent whose copy includes this one's working folder, if that is another.
    folder_holder: Option<Arc<Profile>>,
    /// The last commit.
    fresh: Vec<Record>,
}

impl Replicator for Replication {
    fn gate(self: Arc<Self>, profile: &Arc<Profile>) -> Box<dyn CommitGate> {
        let group = self.group(profile.spec.root, Some(profile));
        Box::new(Gate {
            replication: self,
            group,
            profile: profile.clone(),
            confirmed: None,
            folder_holder: None,
            fresh: Vec::new(),
        })
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.group.leave(self.profile.spec.id);
    }
}

impl CommitGate for Gate {
    fn note_commit(&mut self, records: Vec<Record>) {
        let is_small = records.iter().map(|record| record.body.len()).sum::<usize>() <= DIRECT_BYTES;
        self.fresh = if is_small { records } else { Vec::new() };
    }

    fn secure<'a>(&'a mut self, committed: Committed<'a>) -> BoxFuture<'a, Result<(), Unsecured>> {
        Box::pin(self.until_secured(committed))
    }

    fn note_cell(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.group.note_cell(&self.replication.cluster.directory, self.profile.spec.id))
    }

    fn note_save(&self) {
        self.group.port.cast(Message::Saved(self.profile.spec.id));
    }

    fn behind_since(&self) -> Option<Timestamp> {
        self.group.behind_since.borrow().get(&self.profile.spec.id).copied()
    }
}

impl Gate {
    async fn until_secured(&mut self, committed: Committed<'_>) -> Result<(), Unsecured> {
        let (replication, spec) = (self.replication.clone(), &committed.profile.spec);
        let Replication { cluster, settings, agents, lease, shutdown, .. } = &*replication;
        let (mut standbys, mut leases, mut owners) =
            (self.group.standby.subscribe(), lease.changes(), cluster.members.changes());
        let shown_at = Instant::now() + SHOWN_AFTER;
        loop {
            shutdown.require_running().map_err(Unsecured::Stopping)?;
            // Check the lease first: a held lease shows that every takeover has been applied.
            let is_held = lease.is_held();
            if let Some(new_owner) = cluster.new_owner(spec.root, spec.id, cluster.id) {
                cluster.directory.redirect(spec.id, cluster.id, new_owner);
                step_down::keep_changes(
                    cluster,
                    settings,
                    agents,
                    committed.profile,
                    committed.epoch,
                    new_owner,
                )
                .await;
                return Err(Unsecured::TakenOver(new_owner));
            }
            let (standby, mut retry_at) = (standbys.borrow_and_update().clone(), None);
            let trouble = match standby {
                _ if lease.is_withheld() => {
                    "its node was restored, so it waits for its standby to take over".to_owned()
                }
                _ if !is_held => "stopped until its node reaches most of the cluster's voters".to_owned(),
                Err(NoStandby(None)) => "waiting for a standby".to_owned(),
                Err(NoStandby(Some(cause))) => format!("waiting for a standby: {cause}"),
                Ok(standby) if self.confirmed == Some((standby, committed.version)) => return Ok(()),
                Ok(standby) => {
                    let copied = tokio::select! {
                        copied = self.copy(standby, committed) => copied,
                        _ = standbys.changed() => continue,
                    };
                    self.group.port.cast(Message::Appended { is_ok: copied.is_ok() });
                    let Err(error) = copied else { continue };
                    retry_at = Some(Instant::now() + RETRY_AFTER);
                    format!("waiting for its standby: {error}")
                }
            };
            if Instant::now() < shown_at {
                retry_at = retry_at.or(Some(shown_at));
            } else if let Some(row) = cluster.directory.get(spec.id).filter(|row| row.node == cluster.id) {
                // The rest of the row stays as it was last secured.
                cluster.directory.publish(Summary { blocked_reason: Some(trouble), ..Summary::clone(&row) });
            }
            tokio::select! {
                Some(()) = OptionFuture::from(retry_at.map(tokio::time::sleep_until)) => {}
                _ = standbys.changed() => {}
                _ = leases.changed() => {}
                _ = owners.changed() => {}
                () = shutdown.until_stopping() => {}
            }
        }
    }

    async fn copy(&mut self, standby: NodeId, committed: Committed<'_>) -> Result<(), PeerError> {
        let (route, fresh) =
            (self.replication.cluster.route_to_node(standby)?, std::mem::take(&mut self.fresh));
        // Files go first if the standby has a copy to add them to, so that it never holds an answer without them.
        let has_copy = self.confirmed.is_some_and(|(confirmed, _)| confirmed == standby);
        if has_copy {
            self.copy_files(&route, committed).await?;
        }
        if self.replication.copy(&self.group, &route, committed, fresh).await? > committed.version {
            // A repair has shortened the journal, so the standby's copy would diverge from it.
            ask(&route, ReplicaRequest::Forget { root: self.group.root, agent: self.profile.spec.id })
                .await?;
            self.replication.copy(&self.group, &route, committed, Vec::new()).await?;
        }
        if !has_copy {
            self.copy_files(&route, committed).await?;
        }
        self.confirmed = Some((standby, committed.version));
        Ok(())
    }

    async fn copy_files(&mut self, route: &Route, committed: Committed<'_>) -> Result<(), PeerError> {
        let Some(since) = committed.files_as_of else { return Ok(()) };
        let (replication, own) = (&self.replication, committed.profile);
        let holder = upload::folder_holder(&replication.cluster.directory, own.spec.id);
        if holder == own.spec.id {
            self.folder_holder = None;
        } else if self
            .folder_holder
            .as_ref()
            .is_none_or(|known| known.spec.id != holder || known.cwd != own.cwd)
        {
            self.folder_holder =
                replication.journal.load(holder).await.ok().and_then(|agent| agent.profile().cloned());
        }
        Box::pin(replication.upload_changes(
            &self.group,
            route,
            self.folder_holder.as_ref().unwrap_or(own),
            since,
        ))
        .await
    }
}
