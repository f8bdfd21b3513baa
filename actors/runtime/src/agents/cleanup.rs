//! Removing this node's data of an agent that was deleted or has moved. The records are removed last: while they exist,
//! each start of the node resumes the cleanup.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use troupe_core::{Agent, Profile};
use troupe_protocol::{
    AgentId, NodeId,
    agent::{Status, Summary},
    jobs::JobCause,
};

use super::{handle::AgentError, harness::markdown, live::Live, registry::Agents, slot::Slot};
use crate::{
    cluster::directory::Directory,
    services::{environments::Environments, worktrees::Worktrees},
    storage::{
        contexts,
        home::Home,
        journal::{Journal, JournalError},
        session::SessionDir,
        unreplicated::Unreplicated,
    },
    support::{clock, files, settings::Settings},
};

pub(crate) struct Cleanup {
    pub(crate) home: Home,
    pub(crate) settings: Settings,
    pub(crate) journal: Journal,
    pub(crate) directory: Arc<Directory>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) environments: Arc<Environments>,
    pub(crate) worktrees: Arc<Worktrees>,
}

impl Cleanup {
    /// The agent belongs to `owner` now.
    pub(super) async fn hand_off(&self, slot: &Slot, agent: &Agent, row: Summary, owner: NodeId) {
        let (id, session) = (row.id, SessionDir::of_row(&row));
        self.agents.abandon_processes(id, JobCause::Moved);
        self.directory.merge(Summary { node: owner, ..row }, true);
        let keeps_workspace =
            session.as_ref().is_some_and(|session| self.directory.has_workspace_sharers(session, Some(id)));
        if let Some(profile) = agent.profile().filter(|_| !keeps_workspace) {
            self.keep_ignored(profile).await;
        }
        self.remove_files(id, session, keeps_workspace).await;
        if let Err(error) = self.evict_records(id).await {
            tracing::warn!("cannot remove the records of agent {id}, which has moved: {error}");
        }
        self.agents.evict(slot, &AgentError::Moved);
        self.agents.feeds.close(id, Live::Moved);
        // A move back to this node may be waiting for the records to be removed.
        self.directory.touch();
        slot.stop_actors();
    }

    /// A standby gets none of these, so they are kept here, and `troupe status` says where they are.
    async fn keep_ignored(&self, profile: &Profile) {
        let spec = &profile.spec;
        let kept = match self.worktrees.keep_ignored(profile).await {
            Ok(kept) => kept,
            Err(refusal) => {
                tracing::warn!("cannot keep the ignored files of agent {}: {refusal}", spec.id);
                self.worktrees.keep_whole(&spec.name, spec.id, SessionDir::of(profile).workspace()).await
            }
        };
        let Some(note) = kept.map(|kept| format!("{} has left this node, and {kept}.", spec.name)) else {
            return;
        };
        if let Err(error) =
            Unreplicated::of(&self.settings).leave_note(format!("ignored-{}", spec.id), note).await
        {
            tracing::warn!("cannot leave a note on the ignored files of agent {}: {error}", spec.id);
        }
    }

    /// Drops an agent that was taken over and has no worker to hand it off. Its files stay.
    pub(crate) async fn drop_damaged(&self, id: AgentId) -> Result<(), JournalError> {
        self.evict_records(id).await?;
        self.agents.damaged.remove(&id);
        Ok(())
    }

    /// Deletes an agent that cannot be replayed, and so cannot delete itself.
    pub(crate) async fn delete_damaged(&self, row: &Summary) -> Result<(), JournalError> {
        let session = SessionDir::of_row(row);
        let keep =
            session.as_ref().map(|session| self.worktrees.keep_whole(&row.name, row.id, session.workspace()));
        let activity = OptionFuture::from(keep).await.flatten().unwrap_or_default();
        let tombstone = Summary {
            status: Status::Deleted,
            activity,
            written_off: true,
            updated: clock::now(),
            ..row.clone()
        };
        self.journal.remember_rows([&tombstone].into_iter());
        self.purge(row.id, session).await?;
        self.directory.publish(tombstone);
        self.agents.damaged.remove(&row.id);
        Ok(())
    }

    /// Leaves only the deleted agent's tombstone.
    pub(super) async fn purge(&self, id: AgentId, session: Option<SessionDir>) -> Result<(), JournalError> {
        self.agents.feeds.close(id, Live::Deleted);
        self.remove_files(id, session, false).await;
        self.environments.forget(id);
        self.journal.purge(id).await
    }

    async fn evict_records(&self, id: AgentId) -> Result<(), JournalError> {
        self.journal.evict(id, self.directory.get(id).as_deref()).await
    }

    async fn remove_files(&self, id: AgentId, session: Option<SessionDir>, keeps_workspace: bool) {
        let others = [contexts::path(&self.home, id), markdown::path(&self.settings, Some(id))];
        files::blocking(move || {
            session.iter().for_each(|session| session.discard(keeps_workspace));
            others.iter().for_each(|path| files::discard(path));
        })
        .await;
    }
}
