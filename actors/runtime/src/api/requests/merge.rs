//! `troupe merge`. It runs on the node that has the folder, and asks the agent's node for the changes.

use std::time::Duration;

use tokio::time::timeout;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    changes::{MergeOptions, Merged},
    client::Reply,
    workspace::UserFolder,
};

use super::ClientApi;
use crate::{
    agents::worktree,
    cluster::directory::Row,
    services::worktrees::{ChildWorktree, Destination},
};

/// How long the row of a remote agent has to show the merge.
const ROW_WAIT: Duration = Duration::from_secs(1);

pub(super) async fn merge(
    api: &ClientApi,
    row: &Row,
    typed_in: Option<String>,
    options: MergeOptions,
) -> Result<Reply, Refusal> {
    let (agent, destination, parent) = find(api, row, false).await?;
    let Some(destination) = destination else {
        return Ok(Reply::Merged { folder: row.cwd.clone(), merged: Merged::default() });
    };
    let folder = destination.cwd.to_string_lossy().into_owned();
    let merged = api.worktrees.merge_for_user(&agent, destination, typed_in.as_deref(), options).await?;
    if let Some(parent) = parent {
        worktree::note(&api.agents, parent, None).await;
    }
    until_listed(api, row, &agent).await;
    Ok(Reply::Merged { folder, merged })
}

pub(super) async fn branch(api: &ClientApi, row: &Row, name: String) -> Result<Reply, Refusal> {
    let (agent, destination, _) = find(api, row, true).await?;
    let destination = destination.ok_or_else(|| {
        RefusalKind::Usage.because(format!(
            "{} works in {} itself and not in a copy, so make the branch there with git.",
            row.name, row.cwd
        ))
    })?;
    let folder = destination.cwd.clone();
    let commits = api.worktrees.branch(&agent, destination, name.clone()).await?.ok_or_else(|| {
        RefusalKind::Failed.because(format!("{} has changed nothing, so no branch was made.", row.name))
    })?;
    until_listed(api, row, &agent).await;
    let commits = troupe_protocol::text::count(commits, "new commit");
    Ok(Reply::Commanded {
        text: format!("Made the branch {name} in {}, with {commits}.", folder.display()),
        action: None,
    })
}

/// The agent's worktree, and where its changes go. That may be the workspace of its parent, or nowhere.
/// A branch is always for the user's own repository.
async fn find(
    api: &ClientApi,
    row: &Row,
    is_branch: bool,
) -> Result<(ChildWorktree, Option<Destination>, Option<AgentId>), Refusal> {
    let agent = worktree::locate(&api.cluster, &api.agents, row.id).await?;
    let origin = api.worktrees.origin(&agent).await?;
    let require_here = |node| {
        (node == api.cluster.id).then_some(()).ok_or_else(|| {
            let node = api.cluster.node_name(node);
            RefusalKind::Usage
                .because(format!("the folder that {} came from is on node {node}. Run this there.", row.name))
        })
    };
    Ok(match (origin.parent.filter(|_| !is_branch), &origin.folder) {
        (None, None) => (agent, None, None),
        (Some(parent), _) => {
            require_here(api.cluster.row(parent)?.node)?;
            let profile = api.agents.profile(api.until_here(parent).await?).await?;
            (agent, Some(api.worktrees.in_folder_of(&profile, &origin).await?), Some(parent))
        }
        (None, Some(UserFolder { node, top, folder, is_sandboxed })) => {
            require_here(*node)?;
            (agent, Some(api.worktrees.in_folder(row, top.into(), folder, *is_sandboxed).await?), None)
        }
    })
}

/// So that a `list` that follows no longer marks the agent.
async fn until_listed(api: &ClientApi, before: &Row, agent: &ChildWorktree) {
    worktree::note_if_here(&api.agents, agent, None).await;
    let has_changed = || api.directory.get(before.id).is_none_or(|row| row.unmerged != before.unmerged);
    if before.unmerged > 0 && before.node != api.cluster.id {
        let _ = timeout(ROW_WAIT, api.directory.until(|| has_changed().then_some(()))).await;
    }
}
