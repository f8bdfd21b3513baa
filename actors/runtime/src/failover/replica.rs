//! A worker's way to its agent's second copy. Nothing that the agent decides counts until that has it.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};
use troupe_core::{Event, Profile};
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind, Timestamp,
    replica::{Record, ReplicaReply, ReplicaRequest},
};

use super::{ask, file_syncs, new_owner, replication::ReplicationGroup};
use crate::{
    cluster::{self, Route},
    moves::folder_epoch,
    node::Shared,
};

const LOOK_AGAIN: Duration = Duration::from_millis(100);
/// Finding a lease and a standby at the start takes a moment, which is no news.
const UNREMARKED: Duration = Duration::from_millis(500);
/// Long enough for a lost standby to be replaced.
const STANDBY_WAIT: Duration = Duration::from_secs(10);
/// Larger commits go in pages, from the journal.
const DIRECT_BYTES: usize = 4 * 1024 * 1024;

pub(crate) struct Replica {
    replication: Arc<ReplicationGroup>,
    agent: AgentId,
    /// The standby, and how many records it is known to hold.
    confirmed: Option<(NodeId, u64)>,
    /// The last commit, which saves reading it back.
    fresh: Vec<Record>,
}

pub(crate) enum Unsecured {
    /// The agent belongs to this other node now.
    TakenOver(NodeId),
    Stopping(Refusal),
}

/// What is to be copied: an agent as of so many records.
#[derive(Clone, Copy)]
pub(super) struct Original<'a> {
    pub(super) profile: &'a Arc<Profile>,
    pub(super) epoch: u64,
    pub(super) version: u64,
}

impl Replica {
    pub(crate) fn of(node: &Shared, profile: &Arc<Profile>) -> Self {
        let replication = ReplicationGroup::of(node, profile.spec.root);
        replication.file_syncs.enlist(profile);
        Self { replication, agent: profile.spec.id, confirmed: None, fresh: Vec::new() }
    }

    /// The standby has a shared folder in the parent's copy alone. So before a parent leaves, it gets that
    /// folder for each child that stays in it.
    pub(crate) async fn cover_workspace_sharers(
        node: &Arc<Shared>,
        leaving: &Profile,
    ) -> Result<(), Refusal> {
        let Some(replication) =
            node.failover.replications.get(&leaving.spec.root).map(|replication| replication.clone())
        else {
            return Ok(());
        };
        let mut workspace_sharers = node.directory.children(Some(leaving.spec.id));
        workspace_sharers.retain(|row| row.node == node.id && row.cwd == leaving.cwd);
        for row in workspace_sharers {
            let mut appointed = replication.standby.subscribe();
            let found = async { appointed.wait_for(Option::is_some).await.ok().and_then(|standby| *standby) };
            let standby = timeout(STANDBY_WAIT, found).await.ok().flatten().ok_or_else(|| {
                RefusalKind::Unreachable
                    .because(format!("{} works in its folder, and has no standby to keep that", row.name))
            })?;
            let (workspace_sharer, route) = (node.journal.load(row.id).await?, node.route_to_node(standby)?);
            if let Some(profile) = workspace_sharer.profile() {
                file_syncs::send_now(node, &replication, &route, profile).await?;
            }
        }
        Ok(())
    }

    pub(crate) fn note_commit(&mut self, records: Vec<Record>) {
        let is_small = records.iter().map(|record| record.body.len()).sum::<usize>() <= DIRECT_BYTES;
        self.fresh = if is_small { records } else { Vec::new() };
    }

    pub(crate) fn note_events(&self, node: &Shared, events: &[Event]) {
        if events.iter().any(|event| matches!(event, Event::CallClosed { .. } | Event::ExecEnded { .. })) {
            self.replication.file_syncs.note_cell(node, self.agent);
        }
    }

    pub(crate) fn behind_since(&self) -> Option<Timestamp> {
        self.replication.file_syncs.behind_since(self.agent)
    }

    /// Returns once the standby holds `version` records, and this node has been seen to hold its lease
    /// after that.
    pub(crate) async fn secure(
        &mut self,
        node: &Arc<Shared>,
        profile: &Arc<Profile>,
        (epoch, version): (u64, u64),
        set_blocked: impl Fn(String),
    ) -> Result<(), Unsecured> {
        let began = Instant::now();
        let mut appointed = self.replication.standby.subscribe();
        loop {
            node.require_running().map_err(Unsecured::Stopping)?;
            let is_held = node.failover.lease.is_held();
            if let Some(new_owner) = new_owner(node, profile.spec.root, self.agent, node.id) {
                return Err(Unsecured::TakenOver(new_owner));
            }
            let standby = *appointed.borrow_and_update();
            let trouble = match standby {
                _ if !is_held => "stopped until its node reaches most of the cluster's voters".to_owned(),
                None => format!("waiting for a standby{}", self.replication.trouble()),
                Some(standby) if self.confirmed == Some((standby, version)) => return Ok(()),
                Some(standby) => {
                    let copied = tokio::select! {
                        copied = self.copy(node, standby, Original { profile, epoch, version }) => copied,
                        _ = appointed.changed() => continue,
                    };
                    self.replication.note_append(copied.as_ref().err());
                    match copied {
                        Ok(()) => continue,
                        Err(refusal) => format!("waiting for its standby: {refusal}"),
                    }
                }
            };
            if began.elapsed() >= UNREMARKED {
                set_blocked(trouble);
            }
            tokio::select! {
                () = sleep(LOOK_AGAIN) => {}
                _ = appointed.changed() => {}
            }
        }
    }

    async fn copy(
        &mut self,
        node: &Arc<Shared>,
        standby: NodeId,
        original: Original<'_>,
    ) -> Result<(), Refusal> {
        let (route, fresh) = (node.route_to_node(standby)?, std::mem::take(&mut self.fresh));
        if copy(node, &self.replication, &route, original, fresh).await? > original.version {
            // A repair has cut the journal short, so the two would differ from here on.
            ask(&route, ReplicaRequest::Forget { root: self.replication.root, agent: self.agent }).await?;
            copy(node, &self.replication, &route, original, Vec::new()).await?;
        }
        self.confirmed = Some((standby, original.version));
        Ok(())
    }
}

/// Sends `latest`, the last records, then whatever else the standby lacks, and the files if it has none.
/// Returns how many records it holds.
pub(super) async fn copy(
    node: &Arc<Shared>,
    replication: &ReplicationGroup,
    route: &Route,
    Original { profile, epoch, version }: Original<'_>,
    latest: Vec<Record>,
) -> Result<u64, Refusal> {
    let (root, agent) = (replication.root, profile.spec.id);
    let arrived = folder_epoch(profile.session_dir.as_ref()).unwrap_or(0);
    let (mut after, mut records) = (version - latest.len() as u64, latest);
    loop {
        let reply = ask(
            route,
            ReplicaRequest::Append { root, agent, epoch, arrived, total: version, after, records },
        )
        .await?;
        let ReplicaReply::Holds { records: held, files } = reply else {
            return Err(cluster::unexpected_reply());
        };
        if held >= version {
            if !files {
                file_syncs::send_first(node, replication, route, profile).await?;
            }
            return Ok(held);
        }
        (after, records) = (held, node.journal.copies(agent, held).await?);
        if records.is_empty() {
            return Err(crate::agents::moved_away());
        }
    }
}
