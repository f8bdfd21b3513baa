//! Finding an agent's worktree, and telling the agent that someone else has changed or merged it.

use troupe_protocol::{AgentId, Refusal, changes::Merged};

use super::registry::Agents;
use crate::{cluster::Cluster, services::worktrees::ChildWorktree};

pub(crate) async fn locate(
    cluster: &Cluster,
    agents: &Agents,
    id: AgentId,
) -> Result<ChildWorktree, Refusal> {
    let row = cluster.row(id)?;
    Ok(match row.node == cluster.id {
        true => ChildWorktree::Here(agents.profile(agents.until_here(id, |_| false).await?).await?),
        false => ChildWorktree::Elsewhere(id, cluster.route_to(&row)?),
    })
}

/// The node of a remote agent does this itself.
pub(crate) async fn note_if_here(agents: &Agents, worktree: &ChildWorktree, synced: Option<Merged>) {
    if let ChildWorktree::Here(profile) = worktree {
        note(agents, profile.spec.id, synced).await;
    }
}

/// Returns once the agent's row is up to date. If this fails, only that row is stale.
pub(crate) async fn note(agents: &Agents, id: AgentId, synced: Option<Merged>) {
    let told = agents.get(id).tell(|step| match synced {
        Some(Merged { paths, conflicts }) => {
            step.note_sync(paths.into_iter().collect(), conflicts.into_iter().collect())
        }
        None => step.note_worktree_change(),
    });
    if told.await.is_ok() {
        let _ = agents.get(id).until(|agent| agent.unmerged_ticket().is_none().then_some(())).await;
    }
}
