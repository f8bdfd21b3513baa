//! A child's workspace: choosing it, and `diff` and `merge`.

use troupe_protocol::{NodeId, Refusal, RefusalKind, agent::Workspace};

use super::Caller;
use crate::{directory::Row, sandbox, worktrees};

impl Caller<'_> {
    pub(super) async fn choose_workspace(
        self,
        name: Option<&str>,
        node: NodeId,
    ) -> Result<Workspace, Refusal> {
        let cwd = &self.profile.cwd;
        match (name, node == self.node.id) {
            (Some("empty"), _) => Ok(Workspace::Empty),
            (Some("shared") | None, true) => Ok(Workspace::Folder(cwd.clone())),
            (Some("worktree") | None, _) => {
                let fence = sandbox::of(self.node, self.profile).await?;
                worktrees::capture(self.node, cwd.as_ref(), fence).await.map(Workspace::Worktree)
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
        worktrees::diff(self.node, &*self.child_row(child).await?).await
    }

    pub(super) async fn merge(self, child: String) -> Result<Vec<String>, Refusal> {
        let (child, fence) = (self.child_row(child).await?, sandbox::of(self.node, self.profile).await?);
        worktrees::merge(self.node, &child, self.profile.cwd.clone().into(), fence).await
    }

    async fn child_row(self, name: String) -> Result<Row, Refusal> {
        let id = self.agent().read(move |agent| agent.child(&name).map(|child| child.id)).await??;
        self.node.row(id)
    }
}
