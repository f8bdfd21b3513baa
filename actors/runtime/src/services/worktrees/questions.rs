//! What an agent's node answers about its worktree. The same questions are used for local and remote agents.

use std::{path::Path, sync::Arc};

use tempfile::TempPath;
use troupe_core::Profile;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{AgentSpec, Workspace},
    peer::{Json, PeerReply, PeerRequest},
    workspace::{Changes, ObjectId, Origin, Question, Source, UserFolder, Wanted, WorkspaceRequest},
};
use troupe_workspace::Worktree;

use super::{Stores, Worktrees};
use crate::{
    cluster::{self, Route},
    storage::session::SessionDir,
    support::files,
};

pub(crate) enum ChildWorktree {
    Here(Arc<Profile>),
    Elsewhere(AgentId, Route),
}

impl Worktrees {
    pub(super) async fn ask(&self, child: &ChildWorktree, question: Question) -> Result<PeerReply, Refusal> {
        match *child {
            ChildWorktree::Here(ref profile) => self.answer(profile, question).await,
            ChildWorktree::Elsewhere(agent, ref route) => Ok(route
                .call(&PeerRequest::Workspace(Json(WorkspaceRequest::Ask { agent, question })))
                .await?),
        }
    }

    pub(crate) async fn origin(&self, child: &ChildWorktree) -> Result<Origin, Refusal> {
        match self.ask(child, Question::Origin).await? {
            PeerReply::Origin(Json(origin)) => Ok(origin),
            _ => Err(cluster::unexpected_reply()),
        }
    }

    pub(super) async fn pack_of(&self, child: &ChildWorktree, wanted: Wanted) -> Result<TempPath, Refusal> {
        match child {
            ChildWorktree::Here(profile) => self.export_worktree(profile, wanted).await,
            ChildWorktree::Elsewhere(id, route) => {
                Ok(self.download(route, Source::Worktree(*id), wanted).await?)
            }
        }
    }

    /// About an agent of this node.
    pub(crate) async fn answer(&self, profile: &Profile, question: Question) -> Result<PeerReply, Refusal> {
        let (spec, session) = (&profile.spec, SessionDir::of(profile));
        let spawned_in = spec.site.spawned_in.clone();
        match (&question, &spec.workspace) {
            (Question::Origin, _) => {
                return Ok(PeerReply::Origin(Json(origin_of(profile))));
            }
            (Question::Sync(..), Workspace::Worktree(worktree)) => {
                self.ensure_checkout(worktree, &session).await?
            }
            _ => {}
        }
        if let Some(base) = self.parent_left_at(profile).await {
            return self.answer_for_sharer(profile, base, question).await;
        }
        let top = session.workspace();
        let looked_at = top.clone();
        // The order matters, since a checkout may finish between the two checks.
        let (is_there, is_worktree) =
            files::blocking(move || (looked_at.exists(), Worktree::exists(&looked_at))).await;
        let (true, Workspace::Worktree(given)) = (is_worktree, &spec.workspace) else {
            return without_worktree(spec, is_there);
        };
        if let Question::Sync(parents, on_conflict) = question {
            return self
                .take_sync(profile, *parents, on_conflict)
                .await
                .map(|merged| PeerReply::Merged(Json(merged)));
        }

        let (head, message) =
            (given.head.as_deref().and_then(ObjectId::parse), format!("Uncommitted work of {}\n", spec.name));
        let answer =
            self.run_within(self.sandboxes.of(profile).await?, Stores::Read, move |object_stores, git| {
                let worktree = Worktree::open_in(object_stores, git, &top)?;
                let changes = |changes| PeerReply::Changes(Json(Changes { spawned_in, ..changes }));
                match question {
                    Question::Diff => worktree.diff().map(|diff| PeerReply::Diff(Json(diff))),
                    Question::Changes(paths) => worktree.changes(&paths).map(changes),
                    Question::Merged(changes) => worktree.mark_merged(&changes).map(|()| PeerReply::Done),
                    Question::Branch => worktree.branch(head.as_ref(), &message).map(changes),
                    Question::Branched => worktree.mark_branched().map(|()| PeerReply::Done),
                    Question::Origin | Question::Sync(..) => Ok(PeerReply::Done),
                }
            });
        answer.await
    }
}

fn origin_of(profile: &Profile) -> Origin {
    let spec = &profile.spec;
    let spawned_in = spec.site.spawned_in.clone();
    let Some(own_top) = profile.workspace_top() else {
        return Origin { parent: None, folder: None, spawned_in };
    };
    let is_copy_of_a_copy = matches!(&spec.workspace, Workspace::Worktree(worktree)
        if worktree.source.as_ref().is_some_and(|source| troupe_core::workspace_top(source.as_ref()).is_some()));
    let folder = Path::new(&profile.cwd).strip_prefix(own_top).unwrap_or(Path::new(""));
    // Records of format 1 name only the working folder.
    let began_in = spec
        .began_in
        .as_deref()
        .and_then(|cwd| Path::new(cwd).ancestors().nth(folder.components().count())?.to_str());
    let first_top = spec.site.copy_of.first().map(String::as_str).or(began_in);
    Origin {
        parent: spec
            .parent
            .as_ref()
            .map(|parent| parent.id)
            .filter(|_| is_copy_of_a_copy || first_top.is_none()),
        folder: first_top.map(|top| UserFolder {
            node: spec.first_node(),
            top: top.to_owned(),
            folder: folder.to_string_lossy().into_owned(),
            is_sandboxed: spec.sandbox,
        }),
        spawned_in,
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
            "it works in a shared folder and not in a copy, so its edits are there already"
        }
        Workspace::Empty => "its workspace began empty",
    };
    Err(RefusalKind::Usage.because(format!(
        "{} has nothing to diff or merge: {cause}. These need a child spawned with workspace=\"worktree\".",
        spec.name
    )))
}
