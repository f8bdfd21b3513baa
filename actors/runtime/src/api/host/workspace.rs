//! A child's workspace: choosing it, and `diff` and `merge`.

use std::path::Path;

use troupe_protocol::{
    NodeId, Refusal, RefusalKind,
    agent::Workspace,
    host::{Placement, SpawnChild},
};

use super::{Caller, HostApi};
use crate::{
    relocation::placement,
    services::{sandbox::Confinement, worktrees::ChildWorktree},
};

impl Caller<'_> {
    /// `folder` is where the child starts, or what it gets a copy of.
    pub(super) async fn choose_workspace(
        self,
        request: &SpawnChild,
        node: NodeId,
        folder: &Path,
        confinement: Option<Confinement>,
    ) -> Result<Workspace, Refusal> {
        // Such a child's node depends on load, but its file access must not.
        let may_land_anywhere = request
            .node
            .as_ref()
            .is_some_and(|wanted| matches!(wanted, Placement::Labels(_)) || *wanted == placement::anywhere());
        let name = request.workspace.as_deref().or(may_land_anywhere.then_some("worktree"));
        match (name, node == self.api.cluster.id) {
            (Some("empty"), _) => Ok(Workspace::Empty),
            (Some("shared") | None, true) => Ok(Workspace::Folder(self.profile.cwd.clone())),
            (Some("worktree") | None, _) => {
                self.api.worktrees.capture(folder, confinement).await.map(Workspace::Worktree)
            }
            (Some("shared"), false) => Err(RefusalKind::Usage.because(
                "a child on another node cannot share your folder. Pass workspace=\"worktree\" to give it a \
                 copy, and take its changes with merge().",
            )),
            (Some(other), _) => Err(RefusalKind::Usage.because(format!(
                "there is no workspace {other:?}; there are \"shared\", \"worktree\" and \"empty\"."
            ))),
        }
    }

    pub(super) async fn diff(self, child: String) -> Result<String, Refusal> {
        self.api.worktrees.diff(&self.worktree_of(child).await?).await
    }

    pub(super) async fn merge(self, child: String) -> Result<Vec<String>, Refusal> {
        self.api.worktrees.merge(&self.worktree_of(child).await?, self.profile).await
    }

    async fn worktree_of(self, name: String) -> Result<ChildWorktree, Refusal> {
        let id = self.agent().read(move |agent| agent.child(&name).map(|child| child.id)).await??;
        let (HostApi { cluster, agents, .. }, row) = (self.api, self.api.cluster.row(id)?);
        Ok(match row.node == cluster.id {
            true => ChildWorktree::Here(agents.profile(agents.until_here(id, |_| false).await?).await?),
            false => ChildWorktree::Elsewhere(id, cluster.route_to(&row)?),
        })
    }
}
