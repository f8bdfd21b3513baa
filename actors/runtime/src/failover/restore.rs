//! Turns a group's copies into agents of this node. Damage to one copy holds up no other.

use std::{collections::HashMap, io, sync::Arc};

use troupe_core::{Event, Takeover, Unreadable, failover::Group, moved_folder};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{Summary, Workspace},
};

use super::store::unless_damaged;
use crate::{
    clock,
    files::{self, Scratch, blocking},
    moves::{arrival, move_archive},
    node::Shared,
    removals, worktrees,
};

pub(super) struct Restore<'a> {
    node: &'a Arc<Shared>,
    group: Group,
    generation: u64,
    /// The old and new working folder of each agent that has moved in.
    folders: HashMap<AgentId, (String, String)>,
}

impl<'a> Restore<'a> {
    pub(super) fn new(node: &'a Arc<Shared>, group: Group, generation: u64) -> Self {
        Self { node, group, generation, folders: HashMap::new() }
    }

    /// False if nothing could be made of the copy. A parent must come before its children.
    pub(super) async fn inherit(&mut self, id: AgentId, epoch: u64) -> Result<bool, Refusal> {
        let (node, group) = (self.node, self.group);
        let read = node.failover.store.read(move |copies| {
            let copy = copies.of(group, id)?;
            Ok((unless_damaged(copy.records(u32::MAX))?, unless_damaged(copy.files())?))
        });
        let (records, listed) = read.await?;
        let records = records.unwrap_or_default();
        let mut unreadable = Unreadable {
            records: records.iter().filter(|record| record.is_none()).count(),
            all_files: listed.is_none(),
            files: Vec::new(),
        };
        let lost = || (clock::now(), Event::Lost);
        let history: Vec<_> = records.into_iter().map(|record| record.unwrap_or_else(lost)).collect();
        let (manifest, copied) = listed.unwrap_or_default();
        let agent = arrival::replay(id, &history);
        let Some(profile) = agent.profile() else { return self.give_up(id).await.map(|()| false) };

        let host = agent.parent().and_then(|parent| self.folders.get(&parent));
        let workspace = match (&profile.spec.workspace, host.filter(|(old, _)| *old == profile.cwd)) {
            (Workspace::Folder(_), Some((_, new))) => Workspace::Folder(new.clone()),
            (Workspace::Folder(_), None) => {
                manifest.worktree.clone().map_or(Workspace::Empty, Workspace::Worktree)
            }
            (own, _) => own.clone(),
        };
        let session_root = node.session_root();
        let session = session_root.join(moved_folder(id, epoch));
        self.folders.insert(id, (profile.cwd.clone(), workspace.cwd(&session.to_string_lossy())));
        match node.journal.load(id).await? {
            installed if installed.epoch() >= epoch => return Ok(true),
            earlier if earlier.version() > 0 => {
                return Err(RefusalKind::Restarting.because("it still holds an earlier copy"));
            }
            _ => {}
        }

        let name = format!("{}-{id}-{:x}", arrival::staging_prefix(node), clock::random_id());
        let staging = Scratch(session_root.join(name));
        let (folder, worktree) = (staging.0.clone(), manifest.worktree.clone());
        let unpack = node.failover.store.read(move |copies| {
            let copy = copies.of(group, id)?;
            files::discard(&session);
            Ok(manifest
                .unpack(&folder, |chunk| unless_damaged(copy.chunk(chunk)).map_err(io::Error::other))?)
        });
        unreadable.files = unpack.await?;
        if unreadable != Unreadable::default() {
            self.keep_original(id).await;
        }
        // The start of its kernel tries again, where a failure is this agent's alone.
        if let Some(spec) = &worktree
            && let Err(refusal) =
                worktrees::ensure_checkout(node, spec, &staging.0.join(move_archive::SESSION)).await
        {
            tracing::error!("cannot check out the files of {}: {refusal}", profile.spec.name);
        }
        let folder = staging.0.clone();
        blocking(move || files::make_durable(&folder)).await.map_err(arrival::unstorable)?;
        let lost = node.node_name(group.owner);
        let takeover = Takeover { node: node.id, epoch, lost: &lost, workspace, copied, unreadable };
        arrival::install(node, id, epoch, &staging.0, history, |step| step.take_over(takeover)).await?;
        Ok(true)
    }

    /// Without the record of its birth it counts as deleted, as after a repair of the journal.
    async fn give_up(&self, id: AgentId) -> Result<(), Refusal> {
        let node = self.node;
        self.keep_original(id).await;
        let Some(row) = node.directory.get(id) else { return Ok(()) };
        if let Some(parent) = row.parent {
            let reason = format!("its node was lost, and its copy on {} is damaged", node.name);
            let report = node.user_outbox().act(move |user_outbox| {
                user_outbox.report_lost(parent, id, reason);
                Ok(())
            });
            report.await?;
        }
        removals::leave_tombstone(node, &Summary { node: node.id, ..Summary::clone(&row) });
        Ok(())
    }

    async fn keep_original(&self, id: AgentId) {
        let label = format!("{}-{}-{}", self.group.root, self.group.owner, self.generation);
        match self.node.failover.store.keep_aside(label).await {
            Ok(folder) => {
                tracing::error!("the copy of agent {id} is damaged, and is kept in {}", folder.display())
            }
            Err(error) => tracing::error!("the copy of agent {id} is damaged, and cannot be kept: {error}"),
        }
    }
}
