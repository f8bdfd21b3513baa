//! Merging a child's changes into its parent, and the parent's into the child.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use troupe_core::Profile;
use troupe_protocol::{
    Refusal,
    agent::{PathList, WorktreeSpec},
    changes::{Diff, MergeOptions, Merged, OnConflict},
    peer::{Json, PeerReply},
    workspace::{Changes, Edit, ObjectId, Question, Wanted},
};
use troupe_workspace::{Error, MergeIntent, Project, Worktree};

use super::{Stores, Worktrees, peers, questions::ChildWorktree, to_user::Destination};
use crate::{
    cluster,
    services::sandbox::Confinement,
    storage::{journal::Journal, session::SessionDir},
    support::files,
};

impl Worktrees {
    pub(crate) async fn diff(&self, child: &ChildWorktree) -> Result<Diff, Refusal> {
        match self.ask(child, Question::Diff).await? {
            PeerReply::Diff(Json(diff)) => Ok(diff),
            PeerReply::Done => Ok(Diff::default()),
            _ => Err(cluster::unexpected_reply()),
        }
    }

    /// The files that a merge would take from an agent of this node. Empty if that cannot be told.
    pub(crate) async fn changed_paths(&self, profile: &Profile) -> PathList {
        let top = SessionDir::of(profile).workspace();
        let list = async {
            let confinement = self.sandboxes.of(profile).await?;
            let list = move |object_stores: &_, git: &_| match Worktree::exists(&top) {
                true => Worktree::open_in(object_stores, git, &top)?.changed_paths(),
                false => Ok(PathList::default()),
            };
            self.run_within(confinement, Stores::Read, list).await
        };
        list.await
            .inspect_err(|refusal: &Refusal| tracing::warn!("cannot list a worktree's changes: {refusal}"))
            .unwrap_or_default()
    }

    /// Finishes the merges and undos that a kill has cut short. It runs before any agent can look at the files.
    pub(crate) async fn finish_merges(&self, journal: &Journal, merges: Vec<MergeIntent>) {
        for intent in merges {
            let cwd = intent.cwd.clone();
            let finish = async {
                let agent = journal.load(intent.agent).await?;
                // A sandboxed agent is confined to its own folder, which a user's merge is not in.
                let is_its_folder = |profile: &&Arc<Profile>| {
                    profile.workspace_top().is_none_or(|top| cwd.starts_with(files::resolved(top)))
                };
                let confinement = match (agent.profile().filter(is_its_folder), intent.family) {
                    (Some(profile), _) => self.sandboxes.of(profile).await?,
                    (None, Some(family)) => {
                        Some(self.confine_to(family, troupe_config::project_top(&cwd)).await?)
                    }
                    (None, None) => None,
                };
                self.run_within(confinement, Stores::Written, move |object_stores, git| {
                    intent.finish(object_stores, git)
                })
                .await
            };
            match finish.await {
                Ok(()) => tracing::info!("finished an interrupted merge into {}", cwd.display()),
                Err(refusal) => {
                    tracing::warn!("cannot finish an interrupted merge into {}: {refusal}", cwd.display())
                }
            }
        }
    }

    /// Paths are relative to the folder that the child was spawned in. Also returns how the child's merge base has moved.
    pub(crate) async fn merge(
        &self,
        child: &ChildWorktree,
        parent: &Profile,
        mut options: MergeOptions,
    ) -> Result<(Merged, Option<Edit>), Refusal> {
        if options.paths.iter().any(|path| Path::new(path).is_absolute()) {
            options.paths = self.in_parent(child, parent).await?.paths_from(None, options.paths);
        }
        let Some(changes) = self.changes(child, options.paths).await? else {
            return Ok((Merged::default(), None));
        };
        let destination =
            Destination::of(parent, changes.spawned_in.as_deref(), self.sandboxes.of(parent).await?);
        let edit = Edit { from: changes.base.clone(), to: changes.now.clone() };
        Ok((self.merge_into(child, destination, changes, options.conflicts).await??, Some(edit)))
    }

    /// Does nothing if the base is no longer at `edit.from`.
    pub(crate) async fn move_base(
        &self,
        child: &ChildWorktree,
        Edit { from, to }: Edit,
    ) -> Result<(), Refusal> {
        self.ask(
            child,
            Question::Merged(Changes { base: from, now: to, folder: String::new(), spawned_in: None }),
        )
        .await
        .map(drop)
    }

    /// None if there are none.
    pub(super) async fn changes(
        &self,
        child: &ChildWorktree,
        paths: Vec<String>,
    ) -> Result<Option<Changes>, Refusal> {
        match self.ask(child, Question::Changes(paths)).await? {
            PeerReply::Changes(Json(changes)) => {
                Ok(Some(changes).filter(|changes| changes.now != changes.base))
            }
            PeerReply::Done => Ok(None),
            _ => Err(cluster::unexpected_reply()),
        }
    }

    pub(super) async fn merge_into(
        &self,
        child: &ChildWorktree,
        Destination { agent, cwd, confinement, .. }: Destination,
        changes: Changes,
        on_conflict: OnConflict,
    ) -> Result<Result<Merged, Error>, Refusal> {
        let project = self.project(cwd, confinement.clone()).await?;
        if let Some(wanted) =
            peers::lacking(project.store(), vec![changes.base.clone(), changes.now.clone()]).await
        {
            self.import(project.store(), wanted.clone(), self.pack_of(child, wanted).await?).await?;
        }
        let merging = changes.clone();
        let merged = self
            .run_within(confinement, Stores::Written, move |_, _| {
                Ok(project.merge(&merging, on_conflict, agent))
            })
            .await?;
        // If the child misses this notice, the next merge finds these changes on both sides.
        if merged.is_ok()
            && let Err(refusal) = self.ask(child, Question::Merged(changes)).await
        {
            tracing::warn!("cannot tell an agent that it was merged: {refusal}");
        }
        Ok(merged)
    }

    pub(super) async fn project(
        &self,
        cwd: PathBuf,
        confinement: Option<Confinement>,
    ) -> Result<Project, Refusal> {
        self.run_within(confinement, Stores::Written, move |object_stores, git| {
            Project::around(object_stores, git, &cwd)
        })
        .await
    }

    /// The folder of the parent that the child was spawned in.
    pub(super) async fn in_parent(
        &self,
        child: &ChildWorktree,
        parent: &Profile,
    ) -> Result<Destination, Refusal> {
        self.in_folder_of(parent, &self.origin(child).await?).await
    }

    /// Merges the parent's files, as they are now, into the child's worktree.
    pub(crate) async fn sync(
        &self,
        child: &ChildWorktree,
        parent: &Profile,
        on_conflict: OnConflict,
    ) -> Result<Merged, Refusal> {
        let Destination { cwd, confinement, .. } = self.in_parent(child, parent).await?;
        let spec = WorktreeSpec { head: None, included: None, ..self.capture(&cwd, confinement).await? };
        match self.ask(child, Question::Sync(Box::new(spec), on_conflict)).await? {
            PeerReply::Merged(Json(merged)) => Ok(merged),
            _ => Err(cluster::unexpected_reply()),
        }
    }

    /// On the child's node, whose store has the parent's capture. That becomes the base of the next merge.
    pub(super) async fn take_sync(
        &self,
        profile: &Profile,
        parents: WorktreeSpec,
        on_conflict: OnConflict,
    ) -> Result<Merged, Refusal> {
        let (top, confinement) = (SessionDir::of(profile).workspace(), self.sandboxes.of(profile).await?);
        let opened = top.clone();
        let base = self
            .run_within(confinement.clone(), Stores::Read, move |_, git| Worktree::open(git, &opened).base())
            .await?;
        let (now, project) = (
            ObjectId::try_from(parents.commit)?,
            self.project(PathBuf::from(&profile.cwd), confinement.clone()).await?,
        );
        if let Some(wanted) = peers::lacking(project.store(), vec![base.clone()]).await {
            self.import(project.store(), wanted.clone(), self.export_worktree(profile, wanted).await?)
                .await?;
        }
        if let Some(wanted) = peers::lacking(project.store(), vec![now.clone()]).await {
            self.import(project.store(), wanted.clone(), self.export_store(parents.store, wanted).await?)
                .await?;
        }
        let agent = profile.spec.id;
        self.run_within(confinement, Stores::Written, move |object_stores, git| {
            let (worktree, pack) = (Worktree::open_in(object_stores, git, &top)?, object_stores.scratch()?);
            project.store().export(
                &Wanted { commits: vec![now.clone()], have: vec![base.clone()], shallow: Vec::new() },
                &pack,
            )?;
            worktree.import(&pack)?;
            let changes = Changes { base, now, folder: project.location().folder, spawned_in: None };
            let merged = project.merge(&changes, on_conflict, agent)?;
            worktree.mark_merged(&changes).map(|()| merged)
        })
        .await
    }
}
