//! Where an agent's model request runs: here if this node has the provider and its key, or else on the
//! root's node. Keys never travel; the conversation does.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::sync::mpsc;
use troupe_net::Responder;
use troupe_protocol::{
    AgentId, NodeId, Refusal,
    agent::AgentSpec,
    client::Reply,
    conversation::{Message, ModelReply},
    models::{ModelInfo, Terms},
    peer::{Completion, Json, PeerReply, PeerRequest, Progress, TermsWanted},
};

use super::{
    environments::{Environments, Unusable},
    gateway::{self, Gateway},
};
use crate::cluster::{self, Cluster, PeerError, Route};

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
        origin: agent.first_node(),
        model,
        with_tool: system.is_some(),
        system: system.unwrap_or_default(),
        messages,
        thinking: agent.thinking,
        parked_millis: None,
        never_parks: false,
        reply_allowance: None,
        empty_reply: Default::default(),
    }
}

pub(crate) struct Models {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) environments: Arc<Environments>,
    pub(crate) gateway: Arc<Gateway>,
}

impl Models {
    pub(crate) async fn complete(
        &self,
        request: &Completion,
        progress: impl FnMut(Progress) + Send,
    ) -> Result<ModelReply, Refusal> {
        let candidates =
            || [self.cluster.directory.get(request.root).map(|root| root.node), Some(request.origin)];
        self.complete_or_relay(request, candidates, progress).await
    }

    /// The root's node may lack the key too, if the root was started or moved there. The request then goes on
    /// to where the family began, and nowhere else, so it cannot circle.
    pub(crate) async fn serve(
        &self,
        request: Completion,
        responder: &mut Responder,
    ) -> Result<PeerReply, Refusal> {
        let (sender, mut waiting) = mpsc::channel(WAITING_PROGRESS);
        let reply = self.complete_or_relay(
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
        &self,
        request: &Completion,
        candidates: impl Fn() -> [Option<NodeId>; 2],
        mut progress: impl FnMut(Progress) + Send,
    ) -> Result<ModelReply, Refusal> {
        loop {
            let Some(relay) =
                self.relay((request.root, request.origin), &request.model, candidates()).await?
            else {
                return self.gateway.complete(request, progress).await;
            };
            if let Some(route) = self.cluster.route(relay) {
                progress(Progress::BlockedReason(None));
                match ask(&route, request, &mut progress).await {
                    Err(PeerError::Unavailable(_)) => {}
                    answer => return Ok(answer?),
                }
            }
            let name = self.cluster.node_name(relay);
            progress(Progress::BlockedReason(Some(format!(
                "waiting for node {name}, which serves its model requests"
            ))));
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// The first of `candidates` that is a peer, unless the request is for this node to serve.
    async fn relay(
        &self,
        (root, origin): (AgentId, NodeId),
        model: &str,
        candidates: [Option<NodeId>; 2],
    ) -> Result<Option<NodeId>, Refusal> {
        let is_a_peer = |id: &NodeId| *id != self.cluster.id && !self.cluster.members.is_removed(*id);
        let Some(peer) =
            candidates.into_iter().flatten().find(is_a_peer).filter(|_| self.cluster.id != origin)
        else {
            return Ok(None);
        };
        match self.environments.providers(root).await {
            Ok(here) if here.usable(model).is_ok() => Ok(None),
            Ok(_) | Err(Unusable::Unconfigured(_)) => Ok(Some(peer)),
            Err(Unusable::Journal(error)) => Err(error.into()),
        }
    }

    /// The terms as the node that would serve the request knows them. None while no node can answer.
    pub(crate) async fn terms(&self, agent: &AgentSpec, model: &str, needs_price: bool) -> Option<Terms> {
        let origin = agent.first_node();
        let wanted = TermsWanted { root: agent.root, origin, model: model.to_owned(), needs_price };
        self.terms_from(wanted, self.cluster.directory.get(agent.root).map(|root| root.node)).await
    }

    /// `first` is asked before the node on which the family began.
    pub(crate) async fn terms_from(&self, wanted: TermsWanted, first: Option<NodeId>) -> Option<Terms> {
        let TermsWanted { root, origin, ref model, needs_price } = wanted;
        let Some(relay) = self.relay((root, origin), model, [first, Some(origin)]).await.ok()? else {
            return self.gateway.terms(root, model, needs_price).await;
        };
        match self.cluster.route(relay)?.call(&PeerRequest::Terms(Json(wanted))).await {
            Ok(PeerReply::Terms(Json(terms))) => terms,
            _ => None,
        }
    }

    /// Refuses a cost limit for a model that is known to have no price.
    pub(crate) async fn check_price(&self, agent: &AgentSpec, model: &str) -> Result<(), Refusal> {
        match Box::pin(self.terms(agent, model, true)).await {
            Some(Terms { price: None, .. }) => Err(gateway::no_price(model)),
            _ => Ok(()),
        }
    }

    /// This node's models, then those of the nodes that would serve the agent's other requests and are up.
    pub(crate) async fn find(&self, agent: &AgentSpec, query: &str) -> Result<Vec<ModelInfo>, Refusal> {
        let mut models = self.offered_here(agent.root, query).await?;
        let Some(origin) = agent.origin.filter(|&origin| origin != self.cluster.id) else {
            return Ok(models);
        };
        let root_node = self.cluster.directory.get(agent.root).map(|root| root.node);
        let relays =
            root_node.filter(|&id| id != origin && id != self.cluster.id).into_iter().chain([origin]);
        for route in relays.filter_map(|relay| self.cluster.route(relay)) {
            let request = PeerRequest::Models { root: agent.root, query: query.to_owned() };
            let refusal: Refusal = match route.call(&request).await {
                Ok(PeerReply::Client(Json(Reply::Models { models: theirs }))) => {
                    models.extend(theirs);
                    continue;
                }
                Ok(_) => cluster::unexpected_reply(),
                Err(error) => error.into(),
            };
            tracing::debug!("no listing from {}: {refusal}", self.cluster.node_name(route.peer()));
        }
        let mut seen = HashSet::new();
        models.retain(|model| seen.insert(model.selector.clone()));
        Ok(models)
    }

    pub(crate) async fn offered_here(&self, root: AgentId, query: &str) -> Result<Vec<ModelInfo>, Refusal> {
        let proxies = self.environments.proxies(root).await?;
        let providers = self.environments.providers(root).await?;
        Ok(gateway::find_models(&self.gateway.servers, &providers, &proxies, query).await.0)
    }
}

async fn ask(
    route: &Route,
    request: &Completion,
    progress: &mut (impl FnMut(Progress) + Send),
) -> Result<ModelReply, PeerError> {
    let mut replies = route.request(&PeerRequest::Complete(Json(request.clone()))).await?;
    loop {
        match cluster::next_reply(&mut replies).await? {
            PeerReply::Progress(Json(news)) => progress(news),
            PeerReply::Completed(Json(reply)) => return Ok(reply),
            _ => return Err(cluster::unexpected_reply()),
        }
    }
}
