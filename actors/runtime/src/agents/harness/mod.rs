//! Access to a harness from any node. A family's harness is in its root's records; a global harness is in the journal
//! of the node on which the family was started.

mod copies;
mod global;
pub(super) mod markdown;
mod news;
mod refine;

use std::sync::Arc;

use tokio::sync::watch;
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    agent::AgentSpec,
    harness::{
        Answer, Cause, Edit, HarnessRequest, Operation, Origin, Policy, Revised, Revision, Scope, Snapshot,
    },
    peer::{Json, PeerReply, PeerRequest},
};

use self::global::GlobalHarness;
use super::{handle::AgentError, registry::Agents, side_requests::SideRequests};
use crate::{
    cluster::{self, Cluster},
    storage::journal::Journal,
    support::{
        clock,
        settings::Settings,
        supervision::{ChildSpec, Port},
    },
};

pub(crate) struct Harnesses {
    settings: Settings,
    journal: Journal,
    cluster: Arc<Cluster>,
    agents: Arc<Agents>,
    side_requests: Arc<SideRequests>,
    global: Port<global::Request>,
    /// Marks each revision of the global harness.
    revised: watch::Sender<()>,
    holders: news::Holders,
}

/// Names one harness.
#[derive(Clone, Copy)]
pub(crate) enum HarnessScope {
    Family(AgentId),
    Home(NodeId),
}

/// A handle to one harness, local or remote.
#[derive(Clone, Copy)]
pub(crate) struct Harness<'a> {
    all: &'a Harnesses,
    pub(super) scope: HarnessScope,
}

impl Harnesses {
    pub(crate) fn new(settings: Settings, journal: Journal, side_requests: Arc<SideRequests>) -> Self {
        let (agents, (global, revised, holders)) = (side_requests.agents.clone(), Default::default());
        Self {
            settings,
            journal,
            cluster: agents.cluster.clone(),
            agents,
            side_requests,
            global,
            revised,
            holders,
        }
    }

    pub(crate) fn spec(&self) -> ChildSpec {
        let (settings, journal, revised) =
            (self.settings.clone(), self.journal.clone(), self.revised.clone());
        ChildSpec::handler("global harness", &self.global, move |_| GlobalHarness {
            settings: settings.clone(),
            journal: journal.clone(),
            ledger: None,
            revised: revised.clone(),
        })
    }

    pub(crate) fn get(&self, scope: HarnessScope) -> Harness<'_> {
        Harness { all: self, scope }
    }

    /// The harness that this agent reads and writes.
    pub(crate) fn of(&self, agent: &AgentSpec, scope: Scope) -> Harness<'_> {
        let origin = agent.first_node();
        self.get(match scope {
            Scope::Local => HarnessScope::Family(agent.root),
            Scope::Global if self.cluster.members.is_removed(origin) => HarnessScope::Home(
                self.cluster.directory.get(agent.root).map_or(self.cluster.id, |root| root.node),
            ),
            Scope::Global => HarnessScope::Home(origin),
        })
    }

    /// For a harness that is on this node.
    pub(crate) async fn serve(&self, request: HarnessRequest) -> Result<Answer, Refusal> {
        match (request.root, request.operation) {
            (_, Operation::Policy) => {
                let refine = &self.settings.current().config.refine;
                let targets = refine.targets.clone();
                Ok(Answer::Policy(Policy {
                    allowed: refine.allowed,
                    targets,
                    require_evidence: refine.require_evidence,
                }))
            }
            (Some(root), operation) => Ok(self.serve_family(root, operation).await?),
            (None, operation) => self.ask_global(global::Job::Serve(operation)).await,
        }
    }

    async fn ask_global(&self, job: global::Job) -> Result<Answer, Refusal> {
        self.global.ask_once(|reply| (job, reply)).await.ok_or_else(|| {
            RefusalKind::Restarting
                .because("the global harness restarted. Check it before you repeat a change.")
        })?
    }

    async fn serve_family(&self, root: AgentId, operation: Operation) -> Result<Answer, AgentError> {
        let row = self.cluster.directory.get(root).filter(|row| row.node == self.cluster.id);
        match operation {
            // Answer from the directory row, to avoid waking the root.
            Operation::Read { unless } if row.is_some_and(|row| Some(row.harness_revision) == unless) => {
                Ok(Answer::Unchanged)
            }
            Operation::Read { .. } | Operation::History => {
                self.agents
                    .get(root)
                    .read(move |root| global::read(root.ledger(), Scope::Local, &operation))
                    .await
            }
            _ => {
                let revised = self.agents.get(root).act(|step| {
                    step.revise_harness(|ledger, now| global::plan(ledger, Scope::Local, operation, now))
                });
                Ok(Answer::Revised(Box::new(revised.await?)))
            }
        }
    }

    fn node_of_family(&self, root: AgentId) -> Result<NodeId, Refusal> {
        if let Some(fate) = self.cluster.fate(root) {
            return Err(
                RefusalKind::Failed.because(format!("the local harness was lost with its root: {fate}"))
            );
        }
        self.cluster.directory.get(root).map(|row| row.node).ok_or_else(|| {
            RefusalKind::Unreachable.because("this node has yet to hear of the family's root. Try again.")
        })
    }

    /// For a revision that this agent makes. Its name may have changed since its birth.
    pub(crate) fn origin(&self, agent: &AgentSpec, cause: Cause) -> Origin {
        let author =
            self.cluster.directory.get(agent.id).map_or_else(|| agent.name.clone(), |row| row.name.clone());
        Origin { cause, author, agent: Some(agent.id), summary: String::new(), key: None }
    }

    /// The first harness revision for a fork of a child, whose own records lack the family's harness. If the harness
    /// was lost with its root, the fork goes ahead without it.
    pub(crate) async fn copy_for_fork(&self, child: &AgentSpec) -> Result<Option<Revision>, Refusal> {
        if self.cluster.fate(child.root).is_some() {
            return Ok(None);
        }
        let Snapshot { scope, revision, entries } = self.of(child, Scope::Local).read().await?;
        let edits = entries.into_iter().map(|entry| Edit { before: None, after: Some(entry) }).collect();
        let (at, origin) = (clock::now(), self.origin(child, Cause::Fork));
        Ok((revision > 0).then_some(Revision { number: revision, scope, at, origin, undoes: None, edits }))
    }
}

impl Harness<'_> {
    fn holder(self) -> Result<NodeId, Refusal> {
        match self.scope {
            HarnessScope::Family(root) => self.all.node_of_family(root),
            HarnessScope::Home(home) => Ok(home),
        }
    }

    pub(crate) async fn read(self) -> Result<Snapshot, Refusal> {
        match self.ask(Operation::Read { unless: None }).await? {
            Answer::Snapshot(snapshot) => Ok(snapshot),
            _ => Err(cluster::unexpected_reply()),
        }
    }

    pub(crate) async fn history(self) -> Result<Vec<Revision>, Refusal> {
        match self.ask(Operation::History).await? {
            Answer::Revisions(revisions) => Ok(revisions),
            _ => Err(cluster::unexpected_reply()),
        }
    }

    /// For [`Operation::Revise`] and [`Operation::Rollback`].
    pub(crate) async fn write(self, operation: Operation) -> Result<Revised, Refusal> {
        match self.ask(operation).await? {
            Answer::Revised(revised) => Ok(*revised),
            _ => Err(cluster::unexpected_reply()),
        }
    }

    /// A user's rollback, which acts once for each `key`.
    pub(crate) async fn roll_back(self, key: String, revision: Option<u64>) -> Result<Revision, Refusal> {
        let author = "user".to_owned();
        let origin =
            Origin { cause: Cause::Rollback, author, agent: None, summary: String::new(), key: Some(key) };
        let revised = self.write(Operation::Rollback { origin, revision }).await?;
        revised.revision.ok_or_else(cluster::unexpected_reply)
    }

    async fn ask(self, operation: Operation) -> Result<Answer, Refusal> {
        let holder = self.holder()?;
        let root = match self.scope {
            HarnessScope::Family(root) => Some(root),
            HarnessScope::Home(_) => None,
        };
        let request = HarnessRequest { root, operation };
        if holder == self.all.cluster.id {
            return self.all.serve(request).await;
        }
        if let (None, Operation::Read { unless }, false) =
            (root, &request.operation, self.all.cluster.is_up(holder))
            && let Some(copy) = self.all.copy_of(holder).await?
        {
            return Ok(if *unless == Some(copy.revision) {
                Answer::Unchanged
            } else {
                Answer::Snapshot(copy)
            });
        }
        let route = self.all.cluster.route(holder).ok_or_else(|| {
            RefusalKind::Unreachable.because(format!(
                "the {} harness is on node {}, which is down. Try again when it is up.",
                if root.is_some() { Scope::Local } else { Scope::Global },
                self.all.cluster.node_name(holder)
            ))
        })?;
        match route.call(&PeerRequest::Harness(Json(request))).await? {
            PeerReply::Harness(Json(answer)) => Ok(answer),
            _ => Err(cluster::unexpected_reply()),
        }
    }
}
