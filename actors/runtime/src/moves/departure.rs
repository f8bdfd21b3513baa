//! The old node's part of a move. The agent's worker runs it, and runs it again after any crash.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::time::timeout;
use troupe_core::{Agent, Departure, Profile};
use troupe_kernel::Folder;
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    agent::{Summary, Workspace},
    peer::{Handover, Json, PeerRequest},
};

use super::{LEFT_BEHIND, has_workspace_sharers, move_archive};
use crate::{
    Home,
    cluster::{Ownership, Route},
    contexts,
    failover::Replica,
    files::{self, Scratch, blocking},
    node::Shared,
    sandbox, worktrees,
};

/// How long a running cell or request has to finish.
const GRACE: Duration = Duration::from_secs(10);
/// How long the other node may take to come up, as after a restart of both.
const TARGET_WAIT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) fn archive(home: &Home, agent: AgentId, epoch: u64) -> PathBuf {
    home.moves_dir().join(format!("{agent}-{epoch}.out"))
}

/// Returns the node that owns the agent now, or None if it stays.
pub(crate) async fn run(
    node: &Arc<Shared>,
    profile: Arc<Profile>,
    departure: Departure,
    set_blocked: impl Fn(Option<String>),
) -> Option<NodeId> {
    let (id, Departure { to, epoch, sealed }) = (profile.spec.id, departure);
    let mut owner = node.cluster.members.owner(id).filter(|owner| owner.epoch >= epoch);
    let mut failure = None;
    if owner.is_none() {
        set_blocked(Some(format!("moving to node {}", node.node_name(to))));
        failure = hand_over(node, &profile, departure).await.err();
    }
    // An earlier run may have proposed the other node. If not, there is nothing to agree on.
    let must_agree = sealed || failure.is_none();
    while must_agree && owner.is_none() {
        let candidate = if failure.is_none() { to } else { node.id };
        match node.cluster.members.claim(id, Ownership { node: candidate, epoch }).await {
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
    if let Some(owner) = owner.filter(|owner| owner.node != node.id) {
        return Some(owner.node);
    }
    let reason = failure.map_or_else(|| "a restart called it off".to_owned(), |refusal| refusal.message);
    loop {
        let reason = reason.clone();
        let stay = node.agent(id).act(move |step| {
            step.stay(reason);
            Ok(())
        });
        if stay.await.is_ok() {
            break;
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
    if !must_agree {
        // Lets the other node drop whatever it stored.
        let _ = node.cluster.members.claim(id, Ownership { node: node.id, epoch }).await;
    }
    None
}

/// Ends with a whole copy on the other node's disk.
async fn hand_over(
    node: &Arc<Shared>,
    profile: &Profile,
    Departure { to, epoch, sealed }: Departure,
) -> Result<(), Refusal> {
    let id = profile.spec.id;
    reach(node, to).await?;
    if !sealed {
        bring_to_rest(node, id).await?;
    }
    Replica::cover_workspace_sharers(node, profile).await?;

    let session = PathBuf::from(&profile.session_dir);
    let mut fence = sandbox::of(node, profile).await?;
    let worktree = match &profile.spec.workspace {
        Workspace::Folder(folder) if Path::new(folder).try_exists().is_ok_and(|exists| !exists) => None,
        Workspace::Folder(folder) => Some(worktrees::capture(node, Path::new(folder), fence.clone()).await?),
        Workspace::Worktree(spec) => worktrees::ensure_checkout(node, spec, &session).await.map(|()| None)?,
        Workspace::Empty => None,
    };
    worktrees::detach(node, &session, fence.clone()).await?;
    let records = node.journal.records(id).await?;
    let (archive, context) = (Scratch(archive(&node.home, id, epoch)), contexts::path(&node.home, id));
    if let Some(fence) = &mut fence {
        // A child that shares the workspace may still be at work in it.
        let _ = files::create_private_dir(&node.home.moves_dir());
        fence.sandbox.writable.push(sandbox::resolved(&node.home.moves_dir()));
    }
    let pack = move || move_archive::pack(&archive.0, &records, &context, &session).map(|()| archive);
    let packed = sandbox::within(fence, pack).await?;
    let _archive =
        packed.map_err(|error| RefusalKind::Failed.because(format!("it cannot be packed: {error}")))?;

    let route = reach(node, to).await?;
    route.call(&PeerRequest::Take(Json(Handover { agent: id, epoch, worktree }))).await.map(drop)
}

/// The route to the other node, which may be a moment from coming up.
async fn reach(node: &Shared, to: NodeId) -> Result<Route, Refusal> {
    let fault = |what: &str| RefusalKind::Unreachable.because(format!("node {} {what}", node.node_name(to)));
    let route = node.directory.until(|| match node.cluster.members.is_removed(to) {
        true => Some(Err(fault("was removed"))),
        false => node.cluster.route(to).map(Ok),
    });
    timeout(TARGET_WAIT, route).await.map_err(|_| fault("is down"))?
}

async fn bring_to_rest(node: &Arc<Shared>, id: AgentId) -> Result<(), Refusal> {
    let agent = node.agent(id);
    let ready = agent.until(|agent: &Agent| (agent.is_at_rest() && !agent.has_unborn_child()).then_some(()));
    if timeout(GRACE, ready).await.is_err() {
        let cut_short = agent.act(|step| {
            step.cut_short();
            Ok(())
        });
        cut_short.await?;
        agent.until(|agent: &Agent| agent.is_at_rest().then_some(())).await?;
    }
    agent.close_kernel().await?;
    agent.act(|step| step.seal()).await
}

/// Points the row at the new owner and removes what this node holds. The records go last, because until
/// they have, each start of the node comes back to finish this.
pub(crate) async fn clear_out(node: &Shared, row: Summary, owner: NodeId) -> Result<(), Refusal> {
    let (id, session) = (row.id, PathBuf::from(&row.session_dir));
    node.directory.merge(Summary { node: owner, ..row }, true);
    let keeps_workspace = has_workspace_sharers(node, id, &session);
    let context = contexts::path(&node.home, id);
    blocking(move || {
        files::discard(&context);
        worktrees::discard_scraps(&session);
        let doomed =
            files::entries(&session).filter(|path| !(keeps_workspace && path.ends_with("workspace")));
        doomed.for_each(|path| files::discard(&path));
        if fs::remove_dir(&session).is_err() {
            let _ = Folder::open(&session).and_then(|folder| folder.create(LEFT_BEHIND));
        }
    })
    .await;
    Ok(node.journal.evict(id, node.directory.get(id).as_deref()).await?)
}
