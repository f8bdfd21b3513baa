//! The one path of mail. A parcel is carried to its receiver's node, here or elsewhere, until it is
//! acknowledged; the receiver drops what it has seen.

use std::{sync::Arc, time::Duration};

use troupe_core::ack_of_the_deleted;
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    agent::{AgentSpec, Status, Summary},
    environment::Environment,
    mail::{Ack, Body, Parcel},
    peer::{Json, PeerReply, PeerRequest},
};

use crate::{
    cluster::{self, Route},
    contexts, failover,
    node::Shared,
    worktrees,
};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// Never gives up: unreachable does not mean dead.
pub(crate) async fn carry(node: &Arc<Shared>, mut parcel: Parcel) -> Ack {
    if let Some(Body::Spawn { spec, .. }) = parcel.envelopes.first_mut().map(|envelope| &mut envelope.body) {
        if let Err(refusal) = worktrees::recapture_for_birth(node, spec).await {
            tracing::warn!("cannot capture the files of {} again: {refusal}", spec.name);
        }
        worktrees::claim(node, spec).await;
    }
    let parcel = Arc::new(parcel);
    let mut delay = FIRST_RETRY;
    loop {
        // Both may change while this waits: the receiver's node, and the way there.
        let way = || match destination(node, parcel.to)? {
            home if home == node.id => Some(None),
            home => node.cluster.route(home).map(Some),
        };
        let delivered = match node.directory.until(way).await {
            None => deliver(node, parcel.clone()).await,
            Some(route) => deliver_remotely(node, &route, &parcel).await,
        };
        match delivered {
            Ok(ack) => return ack,
            Err(refusal) => tracing::debug!("mail from {} to {} waits: {refusal}", parcel.from, parcel.to),
        }
        tokio::time::sleep(delay).await;
        delay = (delay * 2).min(LONGEST_RETRY);
    }
}

fn destination(node: &Shared, receiver: AgentId) -> Option<NodeId> {
    let as_user_outbox = || node.cluster.members.get(NodeId(receiver.0)).map(|member| member.id);
    node.directory.get(receiver).map(|row| row.node).or_else(as_user_outbox)
}

async fn deliver(node: &Arc<Shared>, mut parcel: Arc<Parcel>) -> Result<Ack, Refusal> {
    failover::rehome(node, &mut parcel)?;
    let delivered = parcel.clone();
    let delivery = node.agent(parcel.to).act_then(
        move |step| step.deliver(&delivered).map(|()| delivered),
        |agent, parcel| agent.ack(&parcel),
    );
    match delivery.await {
        Err(_) if is_purged(node, parcel.to) => Ok(ack_of_the_deleted(&parcel)),
        answer => answer,
    }
}

fn is_purged(node: &Shared, agent: AgentId) -> bool {
    !node.agents.is_awake(agent) && node.directory.get(agent).is_some_and(|row| row.status == Status::Deleted)
}

async fn deliver_remotely(node: &Shared, route: &Route, parcel: &Parcel) -> Result<Ack, Refusal> {
    node.journal.sync().await?;
    let rows = node.directory.get(parcel.from).map(Arc::unwrap_or_clone).into_iter().collect();
    let request = PeerRequest::Deliver { parcel: Json(parcel.clone()), rows: Json(rows) };
    let PeerReply::Delivered { ack, receiver } = route.call(&request).await? else {
        return Err(cluster::unexpected_reply());
    };
    cluster::absorb(node, receiver.0.map(|row| *row), None);
    if spawned(parcel).is_some_and(|spec| spec.context.is_some()) {
        contexts::discard(&node.home, parcel.to).await;
    }
    Ok(ack.0)
}

/// A peer's side of [`carry`].
pub(crate) async fn receive(
    node: &Arc<Shared>,
    route: &Route,
    parcel: Parcel,
    rows: Vec<Summary>,
) -> Result<PeerReply, Refusal> {
    if rows
        .iter()
        .any(|row| row.replicated && failover::new_owner(node, row.root, row.id, route.peer()).is_some())
    {
        return Err(RefusalKind::Unreachable.because("the sender has been taken over by another node"));
    }
    cluster::absorb(node, rows, None);
    let (to, spawned) = (parcel.to, spawned(&parcel));
    if destination(node, to).or(spawned.map(|spec| spec.node)) != Some(node.id) {
        return Err(RefusalKind::NotFound.because(format!("agent {to} is not on node {}", node.name)));
    }
    if spawned.is_some() {
        // A server sees few commands of its own, and edits to its files should count all the same.
        let _ = node.settings.refresh(&Environment::default());
    }
    let is_born = node.directory.get(to).is_some_and(|row| row.version > 0);
    if let Some(context) = spawned.and_then(|spec| spec.context).filter(|_| !is_born) {
        match contexts::fetch(&node.home, route, to, context).await {
            // Its parent was taken over, and the file stayed behind.
            Err(refusal)
                if refusal.kind == RefusalKind::NotFound && spawned.is_some_and(|spec| spec.replicated) => {}
            fetched => fetched?,
        }
    }
    if let Some(spec) = spawned.filter(|_| !is_born) {
        worktrees::fetch_for_birth(node, route, spec).await?;
        crate::skills::fetch_ahead(node, route, spec).await?;
    }
    let ack = deliver(node, Arc::new(parcel)).await?;
    Ok(PeerReply::Delivered {
        ack: Json(ack),
        receiver: Json(node.directory.get(to).map(Arc::unwrap_or_clone).map(Box::new)),
    })
}

fn spawned(parcel: &Parcel) -> Option<&AgentSpec> {
    match &parcel.envelopes.first()?.body {
        Body::Spawn { spec, .. } => Some(spec),
        _ => None,
    }
}
