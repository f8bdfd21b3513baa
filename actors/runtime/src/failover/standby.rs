//! A standby's answers to the node whose agents it keeps copies of.

use std::sync::Arc;

use troupe_core::{Event, failover::Group};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind, Timestamp,
    environment::Environment,
    peer::{ByteBuf, PeerReply},
    replica::{ReplicaReply, ReplicaRequest},
};

use super::{
    assignment,
    store::{Copies, StoreError},
};
use crate::{cluster::Route, node::Shared, skills, vault::Server, worktrees};

/// The owner asks again when it has sent these.
const CHUNKS_ASKED_FOR: usize = 8192;

pub(crate) async fn answer(
    node: &Arc<Shared>,
    route: &Route,
    request: ReplicaRequest,
) -> Result<ReplicaReply, Refusal> {
    let group = |root| Group { owner: route.peer(), root };
    let listed = |copies: &Copies<'_>, group| {
        Ok(ReplicaReply::Agents(copies.agents(group)?.into_iter().map(|(agent, ..)| agent).collect()))
    };
    match request {
        ReplicaRequest::Serves { model } => {
            // A server sees few commands of its own, and edits to its files should count all the same.
            let _ = node.settings.refresh(&Environment::default());
            let current = node.settings.current();
            let providers = current.providers(&Server::of(current.vault.own()));
            Ok(ReplicaReply::Serves(providers.and_then(|providers| providers.usable(&model)).is_ok()))
        }
        ReplicaRequest::Append { root, agent, epoch, arrived, total, after, records } => {
            let group = group(root);
            let append = fenced(node, group, move |copies| {
                copies.of_stay(group, agent, arrived, &records)?.append((epoch, total), after, &records)
            });
            append.await.map(|(records, files)| ReplicaReply::Holds { records, files })
        }
        ReplicaRequest::Files { root, agent, manifest, at } => {
            take_files(node, route, group(root), agent, manifest, at).await.map(ReplicaReply::Lacks)
        }
        ReplicaRequest::Whole { root } => {
            let group = group(root);
            fenced(node, group, move |copies| copies.mark_whole(group).and_then(|()| listed(&copies, group)))
                .await
        }
        ReplicaRequest::Forget { root, agent } => {
            let group = group(root);
            fenced(node, group, move |copies| {
                copies.of(group, agent)?.remove().and_then(|()| listed(&copies, group))
            })
            .await
        }
    }
}

pub(crate) async fn store_chunks(
    node: &Shared,
    route: &Route,
    root: AgentId,
    agent: AgentId,
    chunks: Vec<ByteBuf>,
) -> Result<PeerReply, Refusal> {
    let group = Group { owner: route.peer(), root };
    let store = fenced(node, group, move |copies| {
        let copy = copies.of(group, agent)?;
        chunks.iter().try_for_each(|bytes| copy.add_chunk(bytes))
    });
    store.await.map(|()| PeerReply::Done)
}

/// Returns the chunks that it lacks: first those of the manifest, and then those of the files.
async fn take_files(
    node: &Arc<Shared>,
    route: &Route,
    group: Group,
    agent: AgentId,
    parts: Vec<String>,
    at: Timestamp,
) -> Result<Vec<String>, Refusal> {
    let wanted = parts.clone();
    let check = fenced(node, group, move |copies| {
        let copy = copies.of(group, agent)?;
        let mut held = copy.chunk_ids()?;
        let mut lacks = |ids: &mut dyn Iterator<Item = &String>| -> Vec<String> {
            ids.filter(|&id| held.insert(id.clone())).take(CHUNKS_ASKED_FOR).cloned().collect()
        };
        match lacks(&mut wanted.iter()) {
            lacking if !lacking.is_empty() => Ok((lacking, None)),
            _ => {
                let manifest = copy.manifest(&wanted)?;
                let lacking = lacks(&mut manifest.chunk_ids());
                Ok((lacking, manifest.worktree))
            }
        }
    });
    let (lacking, worktree) = check.await?;
    if lacking.is_empty() {
        let birth = node.failover.store.with(move |copies| copies.of(group, agent)?.records(1)).await?;
        if let Some(Some((_, Event::Born { profile, .. }))) = birth.first() {
            skills::fetch_ahead(node, route, &profile.spec).await?;
        }
        if let Some(spec) = worktree {
            worktrees::fetch(node, route, &spec).await?;
            worktrees::claim_store(node, spec.store, agent).await;
        }
        fenced(node, group, move |copies| copies.of(group, agent)?.adopt(&parts, at)).await?;
    }
    Ok(lacking)
}

/// Refuses an owner that this node has moved to replace. It looks again after the write, so whatever it has
/// confirmed is in the copy that it takes over, whatever the clocks did.
async fn fenced<T: Send + 'static>(
    node: &Shared,
    group: Group,
    work: impl FnOnce(Copies<'_>) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, Refusal> {
    let check = || match is_taking_over(node, group) {
        true => {
            Err(RefusalKind::Unreachable.because(format!("node {} is taking over from this one", node.name)))
        }
        false => Ok(()),
    };
    // If it took over now, its old copy of an agent would pass for the one that it has been given.
    if assignment(node, Group { owner: node.id, ..group }).is_some_and(|own| own.taken) {
        let message = format!("node {} has yet to give up its own copy of the family", node.name);
        return Err(RefusalKind::Unreachable.because(message));
    }
    check()?;
    node.failover.written.insert(group, tokio::time::Instant::now());
    let value = node.failover.store.with(work).await?;
    check().map(|()| value)
}

/// A claim is void once the owner has renewed its lease again.
fn is_taking_over(node: &Shared, group: Group) -> bool {
    let renewals = node
        .cluster
        .members
        .assignments(|assignments| assignments.lease(group.owner))
        .map(|lease| lease.renewals);
    let is_claimed = node.failover.claimed.get(&group).is_some_and(|claimed| Some(*claimed) == renewals);
    is_claimed || assignment(node, group).is_some_and(|assignment| assignment.taken)
}
