//! The old node's part of a move. The agent's worker runs it, and runs it again after any crash.

use std::{io, path::Path, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::time::timeout;
use troupe_consensus::Ownership;
use troupe_core::{Agent, Departure, Profile};
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind, Timestamp,
    agent::{Workspace, WorktreeSpec},
    jobs::JobCause,
    peer::{Handover, Json, PeerRequest},
};

use crate::{
    agents::{
        AgentError, Agents,
        hooks::{Committed, Mover},
    },
    cluster::{Cluster, Route},
    relocation::{
        failover::Replication,
        send::{self, Target},
    },
    services::{
        sandbox::{self, Confinement, Sandboxes},
        worktrees::Worktrees,
    },
    storage::{contexts, home::Home, journal::Journal, replicas::manifest::Scan, session::SessionDir},
    support::{clock, watching},
};

/// How long the other node may take to come up, as after a restart of both.
const TARGET_WAIT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Departures {
    pub(crate) home: Home,
    pub(crate) journal: Journal,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) worktrees: Arc<Worktrees>,
    pub(crate) replication: Arc<Replication>,
}

impl Mover for Departures {
    fn depart<'a>(
        &'a self,
        profile: &'a Profile,
        departure: Departure,
        set_blocked: &'a (dyn Fn(Option<String>) + Sync),
    ) -> BoxFuture<'a, Option<NodeId>> {
        Box::pin(self.run(profile, departure, set_blocked))
    }
}

impl Departures {
    async fn run(
        &self,
        profile: &Profile,
        departure: Departure,
        set_blocked: impl Fn(Option<String>),
    ) -> Option<NodeId> {
        let (id, Departure { to, epoch, sealed, .. }) = (profile.spec.id, departure);
        let mut owner = self.cluster.members.owner(id).filter(|owner| owner.epoch >= epoch);
        let mut failure = None;
        if owner.is_none() {
            set_blocked(Some(format!("moving to node {}", self.cluster.node_name(to))));
            failure = self.hand_over(profile, departure).await.err();
        }
        // An earlier run may have proposed the other node. If not, there is nothing to agree on.
        let must_agree = sealed || failure.is_none();
        while must_agree && owner.is_none() {
            let candidate = if failure.is_none() { to } else { self.cluster.id };
            match self.cluster.members.claim(id, Ownership { node: candidate, epoch }).await {
                Ok(Some(agreed)) if agreed.epoch >= epoch => owner = Some(agreed),
                Ok(_) if failure.is_none() => {
                    failure = Some(RefusalKind::NotFound.because("that node was removed"))
                }
                // This node was itself removed, so no other can have the agent.
                Ok(_) => break,
                Err(refusal) => {
                    set_blocked(Some(format!("its move waits for the cluster to agree: {refusal}")));
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            }
        }
        set_blocked(None);
        if let Some(owner) = owner.filter(|owner| owner.node != self.cluster.id) {
            return Some(owner.node);
        }
        let reason = failure.map_or_else(|| "a restart called it off".to_owned(), |refusal| refusal.message);
        let stay = |reason| self.agents.get(id).tell(|step| step.stay(reason));
        while stay(reason.clone()).await.is_err() {
            tokio::time::sleep(RETRY_AFTER).await;
        }
        if !must_agree {
            // Lets the other node drop whatever it stored.
            let _ = self.cluster.members.claim(id, Ownership { node: self.cluster.id, epoch }).await;
        }
        None
    }

    /// Ends with a whole copy on the other node's disk.
    async fn hand_over(
        &self,
        profile: &Profile,
        Departure { to, epoch, sealed, deadline }: Departure,
    ) -> Result<(), Refusal> {
        let id = profile.spec.id;
        self.reach(to).await?;
        if !sealed {
            self.bring_to_rest(id, deadline).await?;
        }
        self.replication.cover_workspace_sharers(profile).await?;

        let session = SessionDir::of(profile);
        // A sealed agent cannot take note of that, so its folder would be sent as empty.
        if session.moved_from(&self.replication.settings.session_root()).is_some() {
            return Err(RefusalKind::Failed.because("its home has moved meanwhile. Try again."));
        }
        let confinement = self.sandboxes.of(profile).await?;
        let worktree = match &profile.spec.workspace {
            Workspace::Folder(folder) if Path::new(folder).try_exists().is_ok_and(|exists| !exists) => None,
            Workspace::Folder(folder) => {
                // What it did since its parent left the folder is still to be merged.
                let base = self.worktrees.parent_left_at(profile).await.map(|base| base.to_string());
                Some(WorktreeSpec {
                    base,
                    ..self.worktrees.capture(Path::new(folder), confinement.clone()).await?
                })
            }
            Workspace::Worktree(spec) => {
                self.worktrees.ensure_checkout(spec, &session).await.map(|()| None)?
            }
            Workspace::Empty => None,
        };
        if let Err(refusal) = self.worktrees.note_leaving(profile, worktree.as_ref()).await {
            tracing::warn!(
                "the children that share the folder of {} cannot be merged later: {refusal}",
                profile.spec.name
            );
        }
        self.worktrees.detach(&session, confinement.clone()).await?;
        let handover = Handover { agent: id, epoch, worktree };
        let route = self.reach(to).await?;
        self.send_copy(&route, &handover, session, confinement).await?;
        Ok(route.call(&PeerRequest::Take(Json(handover))).await.map(drop)?)
    }

    /// Unlike a standby's copy it leaves nothing out, since the original is then removed.
    async fn send_copy(
        &self,
        route: &Route,
        handover: &Handover,
        session: SessionDir,
        confinement: Option<Confinement>,
    ) -> Result<(), Refusal> {
        let target = Target { route, root: handover.copy_id(), agent: handover.agent };
        let agent = self.journal.load(handover.agent).await?;
        let committed = Committed::of(&agent, agent.version()).ok_or(AgentError::Moved)?;
        target.send_records(&self.journal, committed, Vec::new()).await?;
        let context = contexts::path(&self.home, handover.agent);
        let scanned = sandbox::within(confinement.clone(), move || {
            let mut scan = Scan::default();
            match send::scan_agent(&mut scan, &context, &session, None, &|_| false)? {
                Some(path) => Err(io::Error::other(format!(
                    "{} is not readable. Change its permissions.",
                    path.display()
                ))),
                None => Ok(scan),
            }
        });
        let mut scan = scanned.await?.map_err(send::unreadable)?;
        Ok(target.send_files(&mut scan, handover.worktree.as_ref(), clock::now(), confinement).await?)
    }

    /// The route to the other node, which may be a moment from coming up.
    async fn reach(&self, to: NodeId) -> Result<Route, Refusal> {
        let fault = |what: &str| {
            RefusalKind::Unreachable.because(format!("node {} {what}", self.cluster.node_name(to)))
        };
        let route = self.cluster.directory.until(|| match self.cluster.members.is_removed(to) {
            true => Some(Err(fault("was removed"))),
            false => self.cluster.route(to).map(Ok),
        });
        timeout(TARGET_WAIT, route).await.map_err(|_| fault("is down"))?
    }

    async fn bring_to_rest(&self, id: AgentId, deadline: Timestamp) -> Result<(), Refusal> {
        let agent = self.agents.get(id);
        let ready =
            agent.until(|agent: &Agent| (agent.is_at_rest() && !agent.has_pending_spawn()).then_some(()));
        let (members, own) = (&self.cluster.members, self.cluster.id);
        let was_draining = members.is_draining(own);
        let cancelled =
            watching::until(members.changes(), || (was_draining && !members.is_draining(own)).then_some(()));
        let rested = tokio::select! {
            rested = timeout(Duration::from_millis(deadline.millis_since(clock::now())), ready) => rested,
            () = cancelled => return Err(RefusalKind::Failed.because("the drain was cancelled")),
        };
        if rested.is_err() {
            agent.tell(|step| step.cut_short()).await?;
            agent.until(|agent: &Agent| agent.is_at_rest().then_some(())).await?;
        }
        agent.close_kernel().await?;
        self.agents.keeper.kill_jobs(id, JobCause::Moved).await?;
        Ok(agent.act(|step| step.seal()).await?)
    }
}
