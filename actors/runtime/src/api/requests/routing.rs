//! Who asks, where the replies go, and passing a request to the node of its agent.

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    agent::Summary,
    client::{Reply, Request},
    environment::Environment,
    peer::{Json, PeerReply, PeerRequest},
};

use super::ClientApi;
use crate::cluster::{self, Route, next_reply};

/// A client that reads slowly holds up only its own request, with this many replies waiting.
const WAITING_REPLIES: usize = 16;

/// What a client brought in its hello.
pub(crate) struct Session {
    pub(crate) environment: Environment,
    /// Whether the configuration loaded when the client connected.
    pub(crate) config: Result<(), Refusal>,
}

#[derive(Clone, Copy)]
pub(crate) enum Asker<'a> {
    Client(&'a Session),
    /// A node, local or remote, that has located the agent here. Its request is not forwarded again.
    Node,
}

impl<'a> Asker<'a> {
    pub(super) fn session(self) -> Result<&'a Session, Refusal> {
        match self {
            Self::Client(session) => Ok(session),
            Self::Node => Err(RefusalKind::Usage.because("that request is not for an agent's node")),
        }
    }
}

/// The replies that stream before a request's last.
pub(crate) struct Replies(mpsc::Sender<Reply>);

impl Replies {
    pub(crate) fn channel() -> (Self, mpsc::Receiver<Reply>) {
        let (sender, receiver) = mpsc::channel(WAITING_REPLIES);
        (Self(sender), receiver)
    }

    /// If the client has left, the whole request is about to be dropped.
    pub(crate) async fn send(&self, reply: Reply) {
        let _ = self.0.send(reply).await;
    }

    /// Skipped if the client is behind.
    pub(crate) fn remark(&self, text: String) {
        let _ = self.0.try_send(Reply::Remark { text });
    }
}

/// Where an agent is.
pub(crate) enum Owner<'a> {
    Here(AgentId),
    Peer(Forward<'a>),
}

pub(crate) struct Forward<'a> {
    route: Route,
    agent: AgentId,
    replies: &'a Replies,
}

impl Forward<'_> {
    pub(super) fn node(&self) -> NodeId {
        self.route.peer()
    }

    /// `request` is given the agent's id, since a name may mean another agent there.
    pub(crate) async fn ask(self, request: impl FnOnce(String) -> Request) -> Result<Reply, Refusal> {
        forward(&self.route, request(self.agent.to_string()), self.replies).await
    }
}

impl ClientApi {
    pub(crate) async fn owner<'a>(
        &self,
        asker: Asker<'_>,
        agent: String,
        replies: &'a Replies,
    ) -> Result<Owner<'a>, Refusal> {
        let Asker::Client(_) = asker else { return self.here(&agent).await.map(Owner::Here) };
        match self.cluster.resolve(&agent)? {
            row if row.node == self.cluster.id => self.until_here(row.id).await.map(Owner::Here),
            row => Ok(Owner::Peer(Forward { route: self.cluster.route_to(&row)?, agent: row.id, replies })),
        }
    }

    /// The agent that a node has named by its id.
    pub(crate) async fn here(&self, agent: &str) -> Result<AgentId, Refusal> {
        self.until_here(
            agent.parse().map_err(|_| RefusalKind::Usage.because(format!("{agent:?} is no agent's id")))?,
        )
        .await
    }

    pub(crate) async fn until_here(&self, agent: AgentId) -> Result<AgentId, Refusal> {
        self.agents.until_here(agent, |row| self.standby.has_claimed(row)).await
    }

    pub(crate) fn answer_here<'a>(
        &'a self,
        request: Request,
        replies: &'a Replies,
    ) -> BoxFuture<'a, Result<Reply, Refusal>> {
        Box::pin(self.answer(Asker::Node, request, replies))
    }

    /// Sends the request to the agent's node, local or remote.
    pub(super) async fn ask_owner(
        &self,
        row: &Summary,
        request: Request,
        replies: &Replies,
    ) -> Result<Reply, Refusal> {
        match row.node == self.cluster.id {
            true => self.answer_here(request, replies).await,
            false => forward(&self.cluster.route_to(row)?, request, replies).await,
        }
    }
}

/// Streams the peer's replies into `replies`, and returns its last.
pub(super) async fn forward(route: &Route, request: Request, replies: &Replies) -> Result<Reply, Refusal> {
    let mut stream = route.request(&PeerRequest::Client(Json(request))).await?;
    loop {
        match next_reply(&mut stream).await? {
            PeerReply::Client(Json(reply)) if reply.is_last() => return Ok(reply),
            PeerReply::Client(Json(reply)) => replies.send(reply).await,
            _ => return Err(cluster::unexpected_reply()),
        }
    }
}
