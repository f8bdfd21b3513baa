//! Turns a group's copies into agents of this node. Damage to one copy holds up no other.

use std::collections::HashMap;

use troupe_core::{Takeover, Unreadable, failover::Group, moved_folder};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind, Timestamp,
    agent::{Summary, Workspace},
};

use super::takeover::Takeovers;
use crate::{
    relocation::install,
    storage::{replicas::unless_damaged, session::SessionDir, staging},
    support::files,
};

pub(super) struct Restore<'a> {
    takeovers: &'a Takeovers,
    group: Group,
    generation: u64,
    /// The old and new working folder of each agent that has moved in, and when that was copied.
    folders: HashMap<AgentId, (String, String, Timestamp)>,
}

impl<'a> Restore<'a> {
    pub(super) fn new(takeovers: &'a Takeovers, group: Group, generation: u64) -> Self {
        Self { takeovers, group, generation, folders: HashMap::new() }
    }

    /// False if nothing could be made of the copy. A parent must come before its children.
    pub(super) async fn agent(&mut self, id: AgentId, epoch: u64) -> Result<bool, Refusal> {
        let (Takeovers { cluster, standby, installer, .. }, group) = (self.takeovers, self.group);
        let staging = installer.staging(id);
        let records = standby.stage_records(group, id, staging.0.clone()).await?;
        let listed = standby.store.read(move |copies| unless_damaged(copies.of(group, id)?.files())).await?;
        let mut unreadable = Unreadable { records, all_files: listed.is_none(), files: Vec::new() };
        let (agent, (manifest, copied)) =
            (install::replay(id, &staging.0).await?, listed.unwrap_or_default());
        let Some(profile) = agent.profile() else { return self.give_up(id, epoch).await.map(|()| false) };

        let host = agent.parent().and_then(|parent| self.folders.get(&parent));
        let (workspace, copied) =
            match (&profile.spec.workspace, host.filter(|(old, ..)| *old == profile.cwd)) {
                (Workspace::Folder(_), Some((_, new, copied))) => (Workspace::Folder(new.clone()), *copied),
                (Workspace::Folder(_), None) => match manifest.worktree.clone() {
                    Some(worktree) => (Workspace::Worktree(worktree), copied),
                    None => (Workspace::Empty, Timestamp::default()),
                },
                (own, _) => (own.clone(), copied),
            };
        let session = installer.settings.session_root().join(moved_folder(id, epoch));
        self.folders.insert(id, (profile.cwd.clone(), workspace.cwd(&session.to_string_lossy()), copied));
        match installer.journal.load(id).await? {
            installed if installed.epoch() >= epoch => return Ok(true),
            earlier if earlier.version() > 0 => {
                return Err(RefusalKind::Restarting.because("it still holds an earlier copy"));
            }
            _ => {}
        }

        files::remove(session).await;
        let worktree = manifest.worktree.clone();
        let (staging, damaged) = standby.stage_files(group, id, manifest, staging).await?;
        unreadable.files = damaged;
        if unreadable != Unreadable::default() {
            self.keep_original(id).await;
        }
        // The kernel's start tries again, and a failure there affects only this agent.
        if let Some(spec) = &worktree
            && let Err(refusal) = installer
                .worktrees
                .ensure_checkout(spec, &SessionDir::new(staging.0.join(staging::SESSION)))
                .await
        {
            tracing::error!("cannot check out the files of {}: {refusal}", profile.spec.name);
        }
        let (staging, ()) = staging.fill(files::make_durable).await.map_err(install::unstorable)?;
        let lost = cluster.node_name(group.owner);
        let takeover = Takeover { node: cluster.id, epoch, lost: &lost, workspace, copied, unreadable };
        installer.install(agent, epoch, &staging.0, |step| step.take_over(takeover)).await?;
        Ok(true)
    }

    /// Without its birth record the agent counts as deleted, as after a journal repair.
    async fn give_up(&self, id: AgentId, epoch: u64) -> Result<(), Refusal> {
        let Takeovers { cluster, agents, .. } = self.takeovers;
        self.keep_original(id).await;
        let Some(row) = cluster.directory.get(id) else { return Ok(()) };
        if let Some(parent) = row.parent {
            let reason = format!("its node was lost, and its copy on {} is damaged", cluster.name);
            agents.user_outbox().tell(move |user_outbox| user_outbox.report_lost(parent, id, reason)).await?;
        }
        cluster.write_off(&Summary { node: cluster.id, epoch, ..Summary::clone(&row) });
        Ok(())
    }

    async fn keep_original(&self, id: AgentId) {
        let label = format!("{}-{}-{}", self.group.root, self.group.owner, self.generation);
        match self.takeovers.standby.store.keep_aside(label).await {
            Ok(folder) => {
                tracing::error!("the copy of agent {id} is damaged, and is kept in {}", folder.display())
            }
            Err(error) => tracing::error!("the copy of agent {id} is damaged, and cannot be kept: {error}"),
        }
    }
}
