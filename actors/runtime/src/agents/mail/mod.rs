//! The one path of mail. A parcel is sent to its receiver's node, here or elsewhere, until it is acknowledged.
//!
//! So a parcel may arrive twice. The receiver drops the repeats, in `Step::deliver` of `troupe-core`.

mod admission;
mod receipts;
mod spawns;

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::timeout;
use troupe_core::{Profile, ack_for_deleted};
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    agent::{AgentSpec, Outcome, Status, Summary, Workspace},
    mail::{Ack, Body, Parcel},
    peer::{Json, PeerReply, PeerRequest},
};

use super::registry::Agents;
use crate::{
    cluster::{self, Cluster, Route},
    services::{skills::Skills, worktrees::Worktrees},
    storage::{contexts, home::Home, journal::Journal},
    support::settings::Settings,
};

const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();

/// After this, a receiver that no node knows was deleted so long ago that its row is gone.
const UNKNOWN_FOR: Duration = Duration::from_secs(60);

pub(crate) struct Mail {
    home: Home,
    settings: Settings,
    journal: Journal,
    cluster: Arc<Cluster>,
    agents: Arc<Agents>,
    worktrees: Arc<Worktrees>,
    skills: Arc<Skills>,
    inboxes: admission::Inboxes,
}

impl Mail {
    pub(crate) fn new(
        home: Home,
        settings: Settings,
        journal: Journal,
        agents: Arc<Agents>,
        worktrees: Arc<Worktrees>,
        skills: Arc<Skills>,
    ) -> Self {
        Self {
            home,
            settings,
            journal,
            cluster: agents.cluster.clone(),
            agents,
            worktrees,
            skills,
            inboxes: Default::default(),
        }
    }

    /// Never gives up: unreachable does not mean dead.
    pub(crate) async fn send(&self, mut parcel: Parcel, sender: Option<&Profile>) -> Ack {
        let in_worktree = sender.filter(|sender| matches!(sender.spec.workspace, Workspace::Worktree(_)));
        for envelope in &mut parcel.envelopes {
            match (&mut envelope.body, in_worktree) {
                (Body::Spawn { spec, .. }, _) => Box::pin(self.ready_for_birth(spec, sender)).await,
                // A halted agent reports at once, before its files are listed.
                (Body::Settled { report }, Some(sender))
                    if !matches!(report.outcome, Outcome::Answered { .. }) =>
                {
                    report.unmerged = self.worktrees.changed_paths(sender).await
                }
                _ => {}
            }
        }
        let (parcel, cluster) = (Arc::new(parcel), &self.cluster);
        // The receiver's node and the route to it may both change during the wait.
        let way = || match self.destination(parcel.to)? {
            home if home == cluster.id => Some(None),
            home => cluster.route(home).map(Some),
        };
        let (mut delays, mut was_unknown) = (RETRIES.build(), false);
        loop {
            // Its row may be damaged, and its worker writes that again.
            if self.destination(parcel.to).is_none()
                && self.journal.is_resident(parcel.to).await.unwrap_or(false)
            {
                self.agents.wake(parcel.to);
            }
            let Ok(way) = timeout(UNKNOWN_FOR, cluster.directory.until(way)).await else {
                let is_unknown = self.destination(parcel.to).is_none() && cluster.down().is_empty();
                if std::mem::replace(&mut was_unknown, is_unknown) && is_unknown {
                    return ack_for_deleted(&parcel);
                }
                continue;
            };
            let delivered = match way {
                None => self.deliver(parcel.clone()).await,
                Some(route) => self.deliver_remotely(&route, &parcel).await,
            };
            match delivered {
                Ok(ack) => return ack,
                Err(refusal) => {
                    tracing::debug!("mail from {} to {} waits: {refusal}", parcel.from, parcel.to)
                }
            }
            tokio::time::sleep(delays.next().unwrap_or_default()).await;
        }
    }

    fn destination(&self, receiver: AgentId) -> Option<NodeId> {
        let as_user_outbox = || self.cluster.members.get(NodeId(receiver.0)).map(|member| member.id);
        self.cluster.directory.get(receiver).map(|row| row.node).or_else(as_user_outbox)
    }

    async fn deliver(&self, mut parcel: Arc<Parcel>) -> Result<Ack, Refusal> {
        self.rehome(&mut parcel)?;
        let delivered = parcel.clone();
        let delivery = self.agents.get(parcel.to).act_then(
            move |step| step.deliver(&delivered).map(|()| delivered),
            |agent, parcel| agent.ack(&parcel),
        );
        match delivery.await {
            Err(_) if self.is_purged(parcel.to) => Ok(ack_for_deleted(&parcel)),
            answer => Ok(answer?),
        }
    }

    fn is_purged(&self, agent: AgentId) -> bool {
        !self.agents.is_awake(agent)
            && self.cluster.directory.get(agent).is_some_and(|row| row.status == Status::Deleted)
    }

    async fn deliver_remotely(&self, route: &Route, parcel: &Parcel) -> Result<Ack, Refusal> {
        self.journal.sync().await?;
        let rows = self.cluster.directory.get(parcel.from).map(Arc::unwrap_or_clone).into_iter().collect();
        let request = PeerRequest::Deliver { parcel: Json(parcel.clone()), rows: Json(rows) };
        let PeerReply::Delivered { ack, receiver } = route.call(&request).await? else {
            return Err(cluster::unexpected_reply());
        };
        self.cluster.absorb(receiver.0.map(|row| *row), None);
        if spawned(parcel).is_some_and(|spec| spec.context.is_some()) {
            contexts::discard(&self.home, parcel.to).await;
        }
        Ok(ack.0)
    }

    /// A peer's side of [`Self::send`].
    pub(crate) async fn receive(
        &self,
        route: &Route,
        parcel: Parcel,
        rows: Vec<Summary>,
    ) -> Result<PeerReply, Refusal> {
        if rows
            .iter()
            .any(|row| row.replicated && self.cluster.new_owner(row.root, row.id, route.peer()).is_some())
        {
            return Err(RefusalKind::Unreachable.because("the sender has been taken over by another node"));
        }
        self.cluster.absorb(rows, None);
        // A node that was restored from a backup may run an agent that has since moved away.
        if self
            .cluster
            .directory
            .get(parcel.from)
            .is_some_and(|row| row.is_born() && !row.written_off && row.node != route.peer())
        {
            return Err(RefusalKind::Unreachable.because("the sender has moved to another node"));
        }
        let (to, spawned) = (parcel.to, spawned(&parcel));
        if self.destination(to).or(spawned.map(|spec| spec.node)) != Some(self.cluster.id) {
            return Err(
                RefusalKind::NotFound.because(format!("agent {to} is not on node {}", self.cluster.name))
            );
        }
        if let Some(spec) = spawned {
            self.fetch_for_birth(route, spec).await?;
        }
        let ack = self.deliver(Arc::new(parcel)).await?;
        Ok(PeerReply::Delivered {
            ack: Json(ack),
            receiver: Json(self.cluster.directory.get(to).map(Arc::unwrap_or_clone).map(Box::new)),
        })
    }
}

fn spawned(parcel: &Parcel) -> Option<&AgentSpec> {
    match &parcel.envelopes.first()?.body {
        Body::Spawn { spec, .. } => Some(spec),
        _ => None,
    }
}
