//! Turns a group's copies into agents of this node. Damage to one copy holds up no other.

use std::{collections::HashMap, io};

use troupe_core::{Event, Takeover, Unreadable, failover::Group, moved_folder};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{Summary, Workspace},
};

use super::takeover::Takeovers;
use crate::{
    relocation::install::{self, History},
    storage::{replicas::unless_damaged, session::SessionDir, staging},
    support::{
        clock,
        files::{self, blocking},
    },
};

pub(super) struct Restore<'a> {
    takeovers: &'a Takeovers,
    group: Group,
    generation: u64,
    /// The old and new working folder of each agent that has moved in.
    folders: HashMap<AgentId, (String, String)>,
}

impl<'a> Restore<'a> {
    pub(super) fn new(takeovers: &'a Takeovers, group: Group, generation: u64) -> Self {
        Self { takeovers, group, generation, folders: HashMap::new() }
    }

    /// False if nothing could be made of the copy. A parent must come before its children.
    pub(super) async fn agent(&mut self, id: AgentId, epoch: u64) -> Result<bool, Refusal> {
        let (Takeovers { cluster, standby, installer, .. }, group) = (self.takeovers, self.group);
        let read = standby.store.read(move |copies| {
            let copy = copies.of(group, id)?;
            Ok((unless_damaged(copy.records(u32::MAX))?.unwrap_or_default(), unless_damaged(copy.files())?))
        });
        let (records, listed) = read.await?;
        let mut unreadable = Unreadable {
            records: records.iter().filter(|record| record.is_none()).count(),
            all_files: listed.is_none(),
            files: Vec::new(),
        };
        let records = records.into_iter().map(|record| record.unwrap_or_else(|| (clock::now(), Event::Lost)));
        let history = blocking(move || History::replay(id, records.collect())).await;
        let (agent, (manifest, copied)) = (&history.agent, listed.unwrap_or_default());
        let Some(profile) = agent.profile() else { return self.give_up(id).await.map(|()| false) };

        let host = agent.parent().and_then(|parent| self.folders.get(&parent));
        let workspace = match (&profile.spec.workspace, host.filter(|(old, _)| *old == profile.cwd)) {
            (Workspace::Folder(_), Some((_, new))) => Workspace::Folder(new.clone()),
            (Workspace::Folder(_), None) => {
                manifest.worktree.clone().map_or(Workspace::Empty, Workspace::Worktree)
            }
            (own, _) => own.clone(),
        };
        let session = installer.settings.session_root().join(moved_folder(id, epoch));
        self.folders.insert(id, (profile.cwd.clone(), workspace.cwd(&session.to_string_lossy())));
        match installer.journal.load(id).await? {
            installed if installed.epoch() >= epoch => return Ok(true),
            earlier if earlier.version() > 0 => {
                return Err(RefusalKind::Restarting.because("it still holds an earlier copy"));
            }
            _ => {}
        }

        let staging = installer.staging(id);
        let (folder, worktree) = (staging.0.clone(), manifest.worktree.clone());
        let unpack = standby.store.read(move |copies| {
            let copy = copies.of(group, id)?;
            files::discard(&session);
            Ok(manifest
                .unpack(&folder, |chunk| unless_damaged(copy.chunk(chunk)).map_err(io::Error::other))?)
        });
        unreadable.files = unpack.await?;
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
        installer.install(history, epoch, &staging.0, |step| step.take_over(takeover)).await?;
        Ok(true)
    }

    /// Without its birth record the agent counts as deleted, as after a journal repair.
    async fn give_up(&self, id: AgentId) -> Result<(), Refusal> {
        let Takeovers { cluster, agents, .. } = self.takeovers;
        self.keep_original(id).await;
        let Some(row) = cluster.directory.get(id) else { return Ok(()) };
        if let Some(parent) = row.parent {
            let reason = format!("its node was lost, and its copy on {} is damaged", cluster.name);
            agents.user_outbox().tell(move |user_outbox| user_outbox.report_lost(parent, id, reason)).await?;
        }
        cluster.write_off(&Summary { node: cluster.id, ..Summary::clone(&row) });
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
