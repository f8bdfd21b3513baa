//! A child's changes on their way back. Its node is asked the same questions, whether or not it is this one.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::{Summary, Workspace},
    peer::{Json, PeerReply, PeerRequest},
    workspace::{Question, Source, WorkspaceRequest},
};
use troupe_workspace::{Project, Worktree};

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

/// Returns the paths that changed, relative to `cwd`.
pub(crate) async fn merge(
    node: &Arc<Shared>,
    child: &Summary,
    cwd: PathBuf,
    fence: Option<Fence>,
) -> Result<Vec<String>, Refusal> {
    let changes = match ask(node, child, Question::Changes).await? {
        PeerReply::Changes(Json(changes)) if changes.now != changes.base => changes,
        PeerReply::Changes(_) | PeerReply::Done => return Ok(Vec::new()),
        _ => return Err(cluster::unexpected_reply()),
    };
    let project = node
        .worktrees
        .run_within(fence.clone(), Stores::Written, move |depot, git| Project::around(depot, git, &cwd))
        .await?;
    let commits = vec![changes.base.clone(), changes.now.clone()];
    peers::pull(node, route(node, child)?.as_ref(), Source::Worktree(child.id), project.store(), commits)
        .await?;
    let merging = changes.clone();
    let paths =
        node.worktrees.run_within(fence, Stores::Written, move |_, _| project.merge(&merging)).await?;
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
    let fence = fence_of(node, agent).await?;
    let answer = node.worktrees.run_within(fence, Stores::Read, move |depot, git| {
        let worktree = Worktree::open_in(depot, git, &top)?;
        match question {
            Question::Diff => worktree.diff().map(PeerReply::Patch),
            Question::Changes => worktree.changes().map(|changes| PeerReply::Changes(Json(changes))),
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
