//! Routes to other nodes: a direct link, or else a relay through a node that is linked to both.

use std::collections::HashMap;

use troupe_net::{Link, NetError, Replies};
use troupe_protocol::{
    NodeId, Refusal, RefusalKind,
    peer::{Json, NodeStats, PeerReply, PeerRequest},
};

use crate::storage::journal::JournalError;

/// Valid until its link closes. Get a new route for each attempt.
#[derive(Clone)]
pub(crate) struct Route {
    own: NodeId,
    peer: NodeId,
    /// To the peer, or to the node that relays.
    link: Link,
}

#[derive(Default)]
pub(super) struct Table {
    /// The newest link to each neighbour.
    pub(super) links: HashMap<NodeId, Link>,
    /// What each peer last reported, neighbour or not.
    pub(super) node_stats: HashMap<NodeId, NodeStats>,
}

/// Why an exchange with another node failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum PeerError {
    /// A link broke, or a node is down, busy or restarting. The same exchange may work later.
    #[error(transparent)]
    Unavailable(Refusal),
    /// A retry would fail too.
    #[error(transparent)]
    Failed(Refusal),
}

impl PeerError {
    pub(crate) fn unreachable(message: impl Into<String>) -> Self {
        Self::Unavailable(RefusalKind::Unreachable.because(message))
    }
}

/// The wire carries only refusals, so this is where a peer's error gets its type back.
impl From<Refusal> for PeerError {
    fn from(refusal: Refusal) -> Self {
        if refusal.kind.is_transient() { Self::Unavailable(refusal) } else { Self::Failed(refusal) }
    }
}

impl From<NetError> for PeerError {
    fn from(error: NetError) -> Self {
        match error {
            NetError::Busy => Self::unreachable(error.to_string()),
            error => Refusal::from(error).into(),
        }
    }
}

impl From<JournalError> for PeerError {
    fn from(error: JournalError) -> Self {
        Refusal::from(error).into()
    }
}

impl From<PeerError> for Refusal {
    fn from((PeerError::Unavailable(refusal) | PeerError::Failed(refusal)): PeerError) -> Self {
        refusal
    }
}

pub(crate) fn unexpected_reply<E: From<Refusal>>() -> E {
    RefusalKind::Version
        .because("the other node's reply does not fit the request. Run the same release on every node.")
        .into()
}

impl Route {
    pub(super) fn new(own: NodeId, peer: NodeId, link: Link) -> Self {
        Self { own, peer, link }
    }

    pub(crate) fn peer(&self) -> NodeId {
        self.peer
    }

    /// The node that relays, if one does.
    pub(crate) fn relay(&self) -> Option<NodeId> {
        Some(self.link.peer().id).filter(|&next| next != self.peer)
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.link.id() == other.link.id()
    }

    pub(crate) async fn request(&self, request: &PeerRequest) -> Result<Replies, PeerError> {
        if self.relay().is_none() {
            return Ok(self.link.request(request).await?);
        }
        let request = Json(Box::new(request.clone()));
        Ok(self.link.request(&PeerRequest::Via { from: self.own, to: self.peer, request }).await?)
    }

    /// One request and its reply, with the peer's refusal as an error.
    pub(crate) async fn call(&self, request: &PeerRequest) -> Result<PeerReply, PeerError> {
        next_reply(&mut self.request(request).await?).await
    }
}

/// The peer's refusal, and an end with no reply, are errors.
pub(crate) async fn next_reply(replies: &mut Replies) -> Result<PeerReply, PeerError> {
    match replies.next().await?.ok_or(NetError::NoReply)? {
        PeerReply::Refused(Json(refusal)) => Err(PeerError::from(refusal)),
        reply => Ok(reply),
    }
}

impl Table {
    /// The choice of relay is stable, so that ordered requests take the same path.
    pub(super) fn link_towards(&self, peer: NodeId) -> Option<&Link> {
        self.links.get(&peer).or_else(|| {
            let reaches_it = |relay: &NodeId| {
                self.node_stats.get(relay).is_some_and(|node_stats| node_stats.neighbours.contains(&peer))
            };
            self.links
                .iter()
                .filter(|(relay, _)| reaches_it(relay))
                .min_by_key(|(relay, _)| **relay)
                .map(|(_, link)| link)
        })
    }

    pub(super) fn neighbours(&self) -> Vec<NodeId> {
        let mut neighbours: Vec<NodeId> = self.links.keys().copied().collect();
        neighbours.sort();
        neighbours
    }
}
