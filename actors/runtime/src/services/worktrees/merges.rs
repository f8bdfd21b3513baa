//! Merging a child's changes into its parent. The same requests are used for local and remote children.

use std::sync::Arc;

use troupe_core::Profile;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{AgentSpec, PathList, Workspace},
    peer::{Json, PeerReply, PeerRequest},
    workspace::{Changes, Question, Source, WorkspaceRequest},
};
use troupe_workspace::{MergeIntent, Project, Worktree};

use super::{Stores, Worktrees, peers};
use crate::{
    cluster::{self, Route},
    storage::{journal::Journal, session::SessionDir},
    support::files,
};

pub(crate) enum ChildWorktree {
    Here(Arc<Profile>),
    Elsewhere(AgentId, Route),
}

impl Worktrees {
    pub(crate) async fn diff(&self, child: &ChildWorktree) -> Result<String, Refusal> {
        match self.ask(child, Question::Diff).await? {
            PeerReply::Patch(patch) => Ok(patch),
            PeerReply::Done => Ok(String::new()),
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

    /// Finishes the merges that a kill has cut short. It runs before any agent can look at the files.
    pub(crate) async fn finish_merges(&self, journal: &Journal, merges: Vec<MergeIntent>) {
        for MergeIntent { agent, cwd, .. } in merges {
            let finish = async {
                let agent = journal.load(agent).await?;
                let profile =
                    agent.profile().ok_or_else(|| RefusalKind::NotFound.because("its agent is gone"))?;
                let (confinement, cwd) = (self.sandboxes.of(profile).await?, cwd.clone());
                let finish = move |object_stores: &_, git: &_| {
                    Project::around(object_stores, git, &cwd)?.finish_merge()
                };
                self.run_within(confinement, Stores::Written, finish).await
            };
            match finish.await {
                Ok(()) => tracing::info!("finished an interrupted merge into {}", cwd.display()),
                Err(refusal) => {
                    tracing::warn!("cannot finish an interrupted merge into {}: {refusal}", cwd.display())
                }
            }
        }
    }

    /// Returns the paths that changed, relative to the folder that the child was spawned in.
    pub(crate) async fn merge(
        &self,
        child: &ChildWorktree,
        parent: &Profile,
    ) -> Result<Vec<String>, Refusal> {
        let changes = match self.ask(child, Question::Changes).await? {
            PeerReply::Changes(Json(changes)) if changes.now != changes.base => changes,
            PeerReply::Changes(_) | PeerReply::Done => return Ok(Vec::new()),
            _ => return Err(cluster::unexpected_reply()),
        };
        let (cwd, confinement) =
            (parent.resolve(changes.spawned_in.as_deref()), self.sandboxes.of(parent).await?);
        let around = move |object_stores: &_, git: &_| Project::around(object_stores, git, &cwd);
        let project = self.run_within(confinement.clone(), Stores::Written, around).await?;
        let commits = vec![changes.base.clone(), changes.now.clone()];
        match child {
            ChildWorktree::Elsewhere(id, route) => {
                self.pull(route, Source::Worktree(*id), project.store(), commits).await?
            }
            ChildWorktree::Here(profile) => {
                if let Some(wanted) = peers::lacking(project.store(), commits).await {
                    let pack = self.export_worktree(profile, wanted.clone()).await?;
                    self.import(project.store(), wanted, pack).await?;
                }
            }
        }
        let (merging, agent) = (changes.clone(), parent.spec.id);
        let paths =
            self.run_within(confinement, Stores::Written, move |_, _| project.merge(&merging, agent)).await?;
        // If the child misses this notice, the next merge finds these changes on both sides.
        if let Err(refusal) = self.ask(child, Question::Merged(changes)).await {
            tracing::warn!("cannot tell a child of {} that it was merged: {refusal}", parent.spec.name);
        }
        Ok(paths)
    }

    async fn ask(&self, child: &ChildWorktree, question: Question) -> Result<PeerReply, Refusal> {
        match *child {
            ChildWorktree::Here(ref profile) => self.answer(profile, question).await,
            ChildWorktree::Elsewhere(agent, ref route) => Ok(route
                .call(&PeerRequest::Workspace(Json(WorkspaceRequest::Ask { agent, question })))
                .await?),
        }
    }

    /// About the worktree of an agent of this node.
    pub(crate) async fn answer(&self, profile: &Profile, question: Question) -> Result<PeerReply, Refusal> {
        let top = SessionDir::of(profile).workspace();
        let looked_at = top.clone();
        // The order matters, since a checkout may finish between the two checks.
        let (is_there, is_worktree) =
            files::blocking(move || (looked_at.exists(), Worktree::exists(&looked_at))).await;
        if !is_worktree {
            return without_worktree(&profile.spec, is_there);
        }

        let (confinement, spawned_in) =
            (self.sandboxes.of(profile).await?, profile.spec.site.spawned_in.clone());
        let answer = self.run_within(confinement, Stores::Read, move |object_stores, git| {
            let worktree = Worktree::open_in(object_stores, git, &top)?;
            match question {
                Question::Diff => worktree.diff().map(PeerReply::Patch),
                Question::Changes => worktree
                    .changes()
                    .map(|changes| PeerReply::Changes(Json(Changes { spawned_in, ..changes }))),
                Question::Merged(changes) => worktree.mark_merged(&changes).map(|()| PeerReply::Done),
            }
        });
        answer.await
    }
}

fn without_worktree(spec: &AgentSpec, has_folder: bool) -> Result<PeerReply, Refusal> {
    let cause = match spec.workspace {
        // It has not run a cell yet.
        Workspace::Worktree(_) if !has_folder => return Ok(PeerReply::Done),
        Workspace::Worktree(_) => {
            "the .git folder of its worktree is gone. Ask it for the files that you need"
        }
        Workspace::Folder(_) => {
            "it works in a shared folder and not in a copy, so its edits are there already, unless you have moved since"
        }
        Workspace::Empty => "its workspace began empty",
    };
    Err(RefusalKind::Usage.because(format!(
        "{} has nothing to diff or merge: {cause}. These need a child spawned with workspace=\"worktree\".",
        spec.name
    )))
}
