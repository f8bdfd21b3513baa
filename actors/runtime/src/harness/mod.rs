//! The way to a harness from any node. A family's is in its root's records, and a global one is in the
//! journal of the node on which the family was started.

pub(crate) mod mirror;
mod news;
pub(crate) mod refine;
mod serve;

use std::sync::Arc;

use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    agent::AgentSpec,
    harness::{Answer, Cause, Edit, HarnessRequest, Operation, Origin, Revised, Revision, Scope, Snapshot},
    peer::{Json, PeerReply, PeerRequest},
};

pub(crate) use self::{
    news::HarnessHolders,
    serve::{Global, serve},
};
use crate::{clock, cluster, node::Shared, removals};

/// One harness.
#[derive(Clone, Copy)]
pub(crate) enum HarnessScope {
    Family(AgentId),
    Home(NodeId),
}

impl HarnessScope {
    /// The one that this agent reads and writes.
    pub(crate) fn of(node: &Shared, agent: &AgentSpec, scope: Scope) -> Self {
        let origin = agent.origin.unwrap_or(agent.node);
        match scope {
            Scope::Local => Self::Family(agent.root),
            Scope::Global if node.cluster.members.is_removed(origin) => {
                Self::Home(node.directory.get(agent.root).map_or(node.id, |root| root.node))
            }
            Scope::Global => Self::Home(origin),
        }
    }

    pub(crate) async fn read(self, node: &Arc<Shared>) -> Result<Snapshot, Refusal> {
        match self.ask(node, Operation::Read { unless: None }).await? {
            Answer::Snapshot(snapshot) => Ok(snapshot),
            _ => Err(cluster::unexpected_reply()),
        }
    }

    pub(crate) async fn history(self, node: &Arc<Shared>) -> Result<Vec<Revision>, Refusal> {
        match self.ask(node, Operation::History).await? {
            Answer::Revisions(revisions) => Ok(revisions),
            _ => Err(cluster::unexpected_reply()),
        }
    }

    /// For [`Operation::Revise`] and [`Operation::Rollback`].
    pub(crate) async fn write(self, node: &Arc<Shared>, operation: Operation) -> Result<Revised, Refusal> {
        match self.ask(node, operation).await? {
            Answer::Revised(revised) => Ok(*revised),
            _ => Err(cluster::unexpected_reply()),
        }
    }

    /// A user's rollback, which acts once for each `key`.
    pub(crate) async fn roll_back(
        self,
        node: &Arc<Shared>,
        key: String,
        revision: Option<u64>,
    ) -> Result<Revision, Refusal> {
        let author = "user".to_owned();
        let origin =
            Origin { cause: Cause::Rollback, author, agent: None, summary: String::new(), key: Some(key) };
        let revised = self.write(node, Operation::Rollback { origin, revision }).await?;
        revised.revision.ok_or_else(cluster::unexpected_reply)
    }

    fn holder(self, node: &Shared) -> Result<NodeId, Refusal> {
        match self {
            Self::Family(root) => source_of(node, root),
            Self::Home(home) => Ok(home),
        }
    }

    async fn ask(self, node: &Arc<Shared>, operation: Operation) -> Result<Answer, Refusal> {
        let holder = self.holder(node)?;
        let root = match self {
            Self::Family(root) => Some(root),
            Self::Home(_) => None,
        };
        let request = HarnessRequest { root, operation };
        if holder == node.id {
            return serve(node, request).await;
        }
        let route = node.cluster.route(holder).ok_or_else(|| {
            RefusalKind::Unreachable.because(format!(
                "the {} harness is on node {}, which is down. Try again when it is up.",
                if root.is_some() { Scope::Local } else { Scope::Global },
                node.node_name(holder)
            ))
        })?;
        match route.call(&PeerRequest::Harness(Json(request))).await? {
            PeerReply::Harness(Json(answer)) => Ok(answer),
            _ => Err(cluster::unexpected_reply()),
        }
    }
}

fn source_of(node: &Shared, root: AgentId) -> Result<NodeId, Refusal> {
    if let Some(fate) = removals::fate(node, root) {
        return Err(RefusalKind::Failed.because(format!("the local harness was lost with its root: {fate}")));
    }
    node.directory.get(root).map(|row| row.node).ok_or_else(|| {
        RefusalKind::Unreachable.because("this node has yet to hear of the family's root. Try again.")
    })
}

/// For a revision that this agent makes. Its name may have changed since its birth.
pub(crate) fn origin(node: &Shared, agent: &AgentSpec, cause: Cause) -> Origin {
    let author = node.directory.get(agent.id).map_or_else(|| agent.name.clone(), |row| row.name.clone());
    Origin { cause, author, agent: Some(agent.id), summary: String::new(), key: None }
}

/// The first revision of a child's fork, whose own records lack its family's harness. One that is lost with
/// its root is no reason to lose the child's conversation too.
pub(crate) async fn copy_for_fork(
    node: &Arc<Shared>,
    child: &AgentSpec,
) -> Result<Option<Revision>, Refusal> {
    if removals::fate(node, child.root).is_some() {
        return Ok(None);
    }
    let Snapshot { scope, revision, entries } = HarnessScope::Family(child.root).read(node).await?;
    let edits = entries.into_iter().map(|entry| Edit { before: None, after: Some(entry) }).collect();
    let (at, origin) = (clock::now(), origin(node, child, Cause::Fork));
    Ok((revision > 0).then_some(Revision { number: revision, scope, at, origin, undoes: None, edits }))
}
