//! Where an agent's model request runs: here if this node has the provider and its key, or else on the
//! root's node. Keys never travel; the conversation does.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::sync::mpsc;
use troupe_net::Responder;
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    agent::AgentSpec,
    client::Reply,
    conversation::{Message, ModelReply},
    models::{ModelInfo, Terms},
    peer::{Completion, Json, PeerReply, PeerRequest, Progress, TermsWanted},
};

use crate::{
    cluster::{self, Route},
    gateway,
    node::Shared,
};

const RETRY_AFTER: Duration = Duration::from_millis(200);
/// A requester that falls this far behind misses deltas, never the reply.
const WAITING_PROGRESS: usize = 1024;

/// A request of an agent's own conversation if there is a system prompt, and else a plain query.
pub(crate) fn completion(
    agent: &AgentSpec,
    model: String,
    system: Option<Arc<str>>,
    messages: Arc<Vec<Arc<Message>>>,
) -> Completion {
    Completion {
        agent: agent.id,
        root: agent.root,
        origin: agent.origin.unwrap_or(agent.node),
        model,
        with_tool: system.is_some(),
        system: system.unwrap_or_default(),
        messages,
        thinking: agent.thinking,
        parked_millis: None,
        reply_allowance: None,
        empty_reply: Default::default(),
    }
}

pub(crate) async fn complete(
    node: &Shared,
    request: &Completion,
    progress: impl FnMut(Progress) + Send,
) -> Result<ModelReply, Refusal> {
    let candidates = || [node.directory.get(request.root).map(|root| root.node), Some(request.origin)];
    complete_or_relay(node, request, candidates, progress).await
}

/// The root's node may lack the key too, if the root was started or moved there. The request then goes on
/// to where the family began, and nowhere else, so it cannot circle.
pub(crate) async fn serve(
    node: &Shared,
    request: Completion,
    responder: &mut Responder,
) -> Result<PeerReply, Refusal> {
    let (sender, mut waiting) = mpsc::channel(WAITING_PROGRESS);
    let reply = complete_or_relay(
        node,
        &request,
        || [Some(request.origin), None],
        move |news| drop(sender.try_send(news)),
    );
    let forward = async {
        while let Some(news) = waiting.recv().await {
            responder.send(&PeerReply::Progress(Json(news))).await?;
        }
        Ok(())
    };
    Ok(PeerReply::Completed(Json(tokio::try_join!(reply, forward)?.0)))
}

async fn complete_or_relay(
    node: &Shared,
    request: &Completion,
    candidates: impl Fn() -> [Option<NodeId>; 2],
    mut progress: impl FnMut(Progress) + Send,
) -> Result<ModelReply, Refusal> {
    loop {
        let Some(relay) = relay(node, (request.root, request.origin), &request.model, candidates()).await?
        else {
            return gateway::complete(node, request, progress).await;
        };
        if let Some(route) = node.cluster.route(relay) {
            progress(Progress::BlockedReason(None));
            match ask(&route, request, &mut progress).await {
                Err(refusal)
                    if matches!(refusal.kind, RefusalKind::Unreachable | RefusalKind::Restarting) => {}
                answer => return answer,
            }
        }
        let name = node.node_name(relay);
        progress(Progress::BlockedReason(Some(format!(
            "waiting for node {name}, which serves its model requests"
        ))));
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

/// The first of `candidates` that is a peer, unless the request is for this node to serve.
async fn relay(
    node: &Shared,
    (root, origin): (AgentId, NodeId),
    model: &str,
    candidates: [Option<NodeId>; 2],
) -> Result<Option<NodeId>, Refusal> {
    let server = node.families.server(root, &node.settings).await?;
    let is_usable_here =
        || node.settings.current().providers(&server).and_then(|here| here.usable(model)).is_ok();
    let is_a_peer = |id: &NodeId| *id != node.id && !node.cluster.members.is_removed(*id);
    Ok(candidates.into_iter().flatten().find(is_a_peer).filter(|_| node.id != origin && !is_usable_here()))
}

/// As the node that would serve the request knows them. None while none can say; the request then waits or fails.
pub(crate) async fn terms(node: &Shared, agent: &AgentSpec, model: &str, needs_price: bool) -> Option<Terms> {
    let origin = agent.origin.unwrap_or(agent.node);
    let wanted = TermsWanted { root: agent.root, origin, model: model.to_owned(), needs_price };
    terms_from(node, wanted, node.directory.get(agent.root).map(|root| root.node)).await
}

/// `first` is asked before the node on which the family began.
pub(crate) async fn terms_from(node: &Shared, wanted: TermsWanted, first: Option<NodeId>) -> Option<Terms> {
    let TermsWanted { root, origin, ref model, needs_price } = wanted;
    let Some(relay) = relay(node, (root, origin), model, [first, Some(origin)]).await.ok()? else {
        return gateway::terms(node, root, model, needs_price).await.ok();
    };
    match node.cluster.route(relay)?.call(&PeerRequest::Terms(Json(wanted))).await {
        Ok(PeerReply::Terms(Json(terms))) => terms,
        _ => None,
    }
}

/// Refuses a cost limit for a model that is known to have no price.
pub(crate) async fn check_price(node: &Shared, agent: &AgentSpec, model: &str) -> Result<(), Refusal> {
    match Box::pin(terms(node, agent, model, true)).await {
        Some(Terms { price: None, .. }) => Err(gateway::no_price(model)),
        _ => Ok(()),
    }
}

async fn ask(
    route: &Route,
    request: &Completion,
    progress: &mut (impl FnMut(Progress) + Send),
) -> Result<ModelReply, Refusal> {
    let mut replies = route.request(&PeerRequest::Complete(Json(request.clone()))).await?;
    loop {
        match cluster::next_reply(&mut replies).await? {
            PeerReply::Progress(Json(news)) => progress(news),
            PeerReply::Completed(Json(reply)) => return Ok(reply),
            _ => return Err(cluster::unexpected_reply()),
        }
    }
}

/// This node's models, then those of the nodes that would serve the agent's other requests and are up.
pub(crate) async fn find(node: &Shared, agent: &AgentSpec, query: &str) -> Result<Vec<ModelInfo>, Refusal> {
    let mut models = offered_here(node, agent.root, query).await?;
    let Some(origin) = agent.origin.filter(|&origin| origin != node.id) else {
        return Ok(models);
    };
    let root_node = node.directory.get(agent.root).map(|root| root.node);
    let relays = root_node.filter(|&id| id != origin && id != node.id).into_iter().chain([origin]);
    for route in relays.filter_map(|relay| node.cluster.route(relay)) {
        match offered_by(&route, agent.root, query).await {
            Ok(theirs) => models.extend(theirs),
            Err(refusal) => tracing::debug!("no listing from {}: {refusal}", node.node_name(route.peer())),
        }
    }
    let mut seen = HashSet::new();
    models.retain(|model| seen.insert(model.selector.clone()));
    Ok(models)
}

pub(crate) async fn offered_here(
    node: &Shared,
    root: AgentId,
    query: &str,
) -> Result<Vec<ModelInfo>, Refusal> {
    let proxies = node.families.proxies(root, &node.settings).await?;
    Ok(gateway::find_models(&node.gateway.servers, &node.providers(root).await?, &proxies, query).await.0)
}

async fn offered_by(route: &Route, root: AgentId, query: &str) -> Result<Vec<ModelInfo>, Refusal> {
    match route.call(&PeerRequest::Models { root, query: query.to_owned() }).await? {
        PeerReply::Client(Json(Reply::Models { models })) => Ok(models),
        _ => Err(cluster::unexpected_reply()),
    }
}
