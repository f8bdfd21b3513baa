//! A child's changes on their way back. Its node is asked the same questions, whether or not it is this one.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use troupe_core::Profile;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{PathList, Summary, Workspace},
    peer::{Json, PeerReply, PeerRequest},
    workspace::{Changes, Question, Source, WorkspaceRequest},
};
use troupe_workspace::{MergeIntent, Project, Worktree};

use super::{Stores, peers};
use crate::{
    cluster::{self, Route},
    files,
    node::Shared,
    sandbox::{self, Fence},
};

pub(crate) async fn diff(node: &Arc<Shared>, child: &Summary) -> Result<String, Refusal> {
    match ask(node, child, Question::Diff).await? {
        PeerReply::Patch(patch) => Ok(patch),
        PeerReply::Done => Ok(String::new()),
        _ => Err(cluster::unexpected_reply()),
    }
}

/// The files that a merge would take from an agent of this node. Empty if that cannot be told.
pub(crate) async fn changed_paths(node: &Shared, profile: &Profile) -> PathList {
    let top = super::top(profile.session_dir.as_ref());
    let list = async {
        let fence = sandbox::of(node, profile).await?;
        let list = move |object_stores: &_, git: &_| match Worktree::exists(&top) {
            true => Worktree::open_in(object_stores, git, &top)?.changed_paths(),
            false => Ok(PathList::default()),
        };
        node.worktrees.run_within(fence, Stores::Read, list).await
    };
    list.await
        .inspect_err(|refusal: &Refusal| tracing::warn!("cannot list a worktree's changes: {refusal}"))
        .unwrap_or_default()
}

/// Finishes the merges that a kill has cut short. It runs before any agent can look at the files.
pub(crate) async fn finish_merges(node: &Shared, merges: Vec<MergeIntent>) {
    for MergeIntent { agent, cwd, .. } in merges {
        let finish = async {
            let agent = node.journal.load(agent).await?;
            let profile =
                agent.profile().ok_or_else(|| RefusalKind::NotFound.because("its agent is gone"))?;
            let (fence, cwd) = (sandbox::of(node, profile).await?, cwd.clone());
            let finish =
                move |object_stores: &_, git: &_| Project::around(object_stores, git, &cwd)?.finish_merge();
            node.worktrees.run_within(fence, Stores::Written, finish).await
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
    node: &Arc<Shared>,
    child: &Summary,
    parent: &Profile,
) -> Result<Vec<String>, Refusal> {
    let changes = match ask(node, child, Question::Changes).await? {
        PeerReply::Changes(Json(changes)) if changes.now != changes.base => changes,
        PeerReply::Changes(_) | PeerReply::Done => return Ok(Vec::new()),
        _ => return Err(cluster::unexpected_reply()),
    };
    let (cwd, fence) = (parent.resolve(changes.spawned_in.as_deref()), sandbox::of(node, parent).await?);
    let project = node
        .worktrees
        .run_within(fence.clone(), Stores::Written, move |object_stores, git| {
            Project::around(object_stores, git, &cwd)
        })
        .await?;
    let commits = vec![changes.base.clone(), changes.now.clone()];
    peers::pull(node, route(node, child)?.as_ref(), Source::Worktree(child.id), project.store(), commits)
        .await?;
    let (merging, agent) = (changes.clone(), parent.spec.id);
    let paths =
        node.worktrees.run_within(fence, Stores::Written, move |_, _| project.merge(&merging, agent)).await?;
    // If the child never hears of it, the next merge finds these changes on both sides.
    if let Err(refusal) = ask(node, child, Question::Merged(changes)).await {
        tracing::warn!("cannot tell {} of a merge: {refusal}", child.name);
    }
    Ok(paths)
}

fn route(node: &Shared, child: &Summary) -> Result<Option<Route>, Refusal> {
    (child.node != node.id).then(|| node.route_to(child)).transpose()
}

async fn ask(node: &Arc<Shared>, child: &Summary, question: Question) -> Result<PeerReply, Refusal> {
    let agent = child.id;
    match route(node, child)? {
        Some(route) => {
            route.call(&PeerRequest::Workspace(Json(WorkspaceRequest::Ask { agent, question }))).await
        }
        None => answer(node, agent, question).await,
    }
}

pub(super) async fn answer(
    node: &Arc<Shared>,
    agent: AgentId,
    question: Question,
) -> Result<PeerReply, Refusal> {
    let top = top_of(node, agent).await?;
    let looked_at = top.clone();
    // A checkout may land between the two looks, so this is their order.
    let (is_there, is_worktree) =
        files::blocking(move || (looked_at.exists(), Worktree::exists(&looked_at))).await;
    if !is_worktree {
        return without_worktree(node, agent, is_there).await;
    }
    let profile = node.profile(agent).await?;
    let (fence, spawned_in) = (sandbox::of(node, &profile).await?, profile.spec.site.spawned_in.clone());
    let answer = node.worktrees.run_within(fence, Stores::Read, move |object_stores, git| {
        let worktree = Worktree::open_in(object_stores, git, &top)?;
        match question {
            Question::Diff => worktree.diff().map(PeerReply::Patch),
            Question::Changes => {
                worktree.changes().map(|changes| PeerReply::Changes(Json(Changes { spawned_in, ..changes })))
            }
            Question::Merged(changes) => worktree.mark_merged(&changes).map(|()| PeerReply::Done),
        }
    });
    answer.await
}

async fn without_worktree(
    node: &Arc<Shared>,
    agent: AgentId,
    has_folder: bool,
) -> Result<PeerReply, Refusal> {
    let profile = node.profile(agent).await?;
    let spec = &profile.spec;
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

pub(super) async fn fence_of(node: &Arc<Shared>, agent: AgentId) -> Result<Option<Fence>, Refusal> {
    sandbox::of(node, &*node.profile(agent).await?).await
}

/// Where an agent of this node has its worktree, or would have it.
pub(super) async fn top_of(node: &Shared, agent: AgentId) -> Result<PathBuf, Refusal> {
    let name = agent.to_string();
    node.born_here(&name).await?;
    Ok(super::top(Path::new(&node.resolve(&name)?.session_dir)))
}
