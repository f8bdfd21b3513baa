//! Commits between nodes, and a node's answers about the worktrees that it holds.

use std::sync::Arc;

use tempfile::TempPath;
use troupe_net::Responder;
use troupe_protocol::{
    Refusal, RefusalKind,
    agent::{AgentSpec, Workspace, WorktreeSpec},
    peer::{Json, PeerReply, PeerRequest},
    workspace::{ObjectId, Source, Wanted, WorkspaceRequest},
};
use troupe_workspace::{PACK_BYTES, Store, Worktree};

use super::{Stores, returns};
use crate::{cluster::Route, files, node::Shared, transfer};

/// Brings a capture into this node's store, durably. Only what the store lacks is sent.
pub(crate) async fn fetch(node: &Arc<Shared>, route: &Route, spec: &WorktreeSpec) -> Result<(), Refusal> {
    let commit = ObjectId::try_from(spec.commit.clone())?;
    let head = spec.head.clone().map(ObjectId::try_from).transpose()?;
    let queue = node.worktrees.fetching.join(spec.store.clone());
    let _turn = queue.lock().await;
    let (name, sample) = (spec.store.clone(), commit.clone());
    let store =
        node.worktrees.run(move |object_stores, git| object_stores.store(git, &name, &sample)).await?;
    let source = || Source::Store(spec.store.clone());
    // The history goes first, since it holds most of the files.
    if let Some(head) = head {
        match pull(node, Some(route), source(), &store, vec![head]).await {
            Err(refusal) if is_lasting(&refusal) => tracing::warn!("a worktree gets no history: {refusal}"),
            pulled => pulled?,
        }
    }
    if let Some(included) = spec.included.clone() {
        pull(node, Some(route), source(), &store, vec![included.try_into()?]).await?;
    }
    pull(node, Some(route), source(), &store, vec![commit]).await
}

/// A spawn is sent again until it is taken. So when no second try would help, the agent is born without
/// its files, and hears why as its kernel starts.
pub(crate) async fn fetch_for_birth(
    node: &Arc<Shared>,
    route: &Route,
    agent: &AgentSpec,
) -> Result<(), Refusal> {
    let Workspace::Worktree(spec) = &agent.workspace else { return Ok(()) };
    match fetch(node, route, spec).await {
        Ok(()) => super::claim(node, agent).await,
        Err(refusal) if is_lasting(&refusal) => {
            tracing::warn!("cannot fetch the worktree of {}: {refusal}", agent.name);
            node.worktrees.unfetched.lock().insert(spec.commit.clone(), refusal);
        }
        Err(refusal) => return Err(refusal),
    }
    Ok(())
}

pub(crate) fn is_lasting(refusal: &Refusal) -> bool {
    // The limit is that of a link's streams.
    !matches!(refusal.kind, RefusalKind::Unreachable | RefusalKind::Restarting | RefusalKind::Limit)
}

/// Without a route, the source is on this node.
pub(super) async fn pull(
    node: &Arc<Shared>,
    route: Option<&Route>,
    from: Source,
    store: &Store,
    commits: Vec<ObjectId>,
) -> Result<(), Refusal> {
    let asking = store.clone();
    let Some(wanted) = files::blocking(move || asking.lacks(&commits)).await else { return Ok(()) };
    let pack = match route {
        Some(route) => {
            let pack = node.worktrees.object_stores.scratch()?;
            let request = WorkspaceRequest::Objects { from, wanted: wanted.clone() };
            transfer::download(route, &PeerRequest::Workspace(Json(request)), &pack, PACK_BYTES).await?;
            pack
        }
        None => export(node, from, wanted.clone()).await?,
    };
    let store = store.clone();
    node.worktrees.run(move |_, _| store.import(&wanted, &pack)).await
}

async fn export(node: &Arc<Shared>, from: Source, wanted: Wanted) -> Result<TempPath, Refusal> {
    let pack = node.worktrees.object_stores.scratch()?;
    match from {
        Source::Store(name) => {
            let sample = wanted.commits.first().cloned();
            let sample = sample.ok_or_else(|| RefusalKind::Usage.because("the request names no commit"))?;
            let export = node.worktrees.run(move |object_stores, git| {
                object_stores.store(git, &name, &sample)?.export(&wanted, &pack).map(|()| pack)
            });
            export.await
        }
        Source::Worktree(agent) => {
            let top = returns::top_of(node, agent).await?;
            let mut fence = returns::fence_of(node, agent).await?;
            fence.iter_mut().for_each(|fence| fence.sandbox.writable.push(pack.to_path_buf()));
            let target = pack.to_path_buf();
            let export = node.worktrees.run_within(fence, Stores::Read, move |_, git| {
                Worktree::open(git, &top).export(&wanted, &target)
            });
            export.await.map(|()| pack)
        }
    }
}

pub(crate) async fn serve(
    node: &Arc<Shared>,
    request: WorkspaceRequest,
    responder: &mut Responder,
) -> Result<PeerReply, Refusal> {
    match request {
        WorkspaceRequest::Objects { from, wanted } => {
            transfer::upload(&export(node, from, wanted).await?, responder).await
        }
        WorkspaceRequest::Ask { agent, question } => returns::answer(node, agent, question).await,
    }
}
