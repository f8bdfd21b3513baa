//! An authenticated connection between two members, and the requests on it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use quinn::{Connection, ConnectionError};
use tokio::time::timeout;
use troupe_protocol::{
    limits::FRAME_BYTES,
    peer::{Json, Member, PeerReply, PeerRequest},
};

use crate::{
    Attention, FrameError, NetError,
    liveness::{Alarms, Liveness},
    quic::{self, Receiver, Sender},
};

/// How long a request waits for a free stream.
const STREAM_DEADLINE: Duration = Duration::from_secs(10);
/// Streams have priority 0 by default, and higher ones are sent first.
const BULK_PRIORITY: i32 = -1;

/// Either side may open requests. It closes when its last clone and its last request have been dropped.
#[derive(Debug, Clone)]
pub struct Link {
    connection: Connection,
    peer: Arc<Member>,
    id: usize,
    liveness: Arc<Liveness>,
}

impl Link {
    pub(crate) fn new(connection: Connection, peer: Member, alarms: Alarms) -> Self {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);
        quic::raise_limits(&connection);
        let liveness = Liveness::watch(connection.clone(), alarms);
        Self { connection, peer: Arc::new(peer), id: NEXT_ID.fetch_add(1, Ordering::Relaxed), liveness }
    }

    /// The other node's record, as it gave it when the link opened.
    pub fn peer(&self) -> &Member {
        &self.peer
    }

    /// Never reused in this process, and higher for a newer link.
    pub fn id(&self) -> usize {
        self.id
    }

    /// Has the link watched as it is during a request. If the peer falls silent, this node and its other peers check
    /// all their links.
    pub fn attend(&self) -> Attention {
        self.liveness.attend()
    }

    /// Probes the peer now. The link closes if there is no answer.
    pub fn check(&self) {
        self.liveness.check();
    }

    /// Sends a request on a stream of its own. Requests may overtake each other.
    pub async fn request(&self, request: &PeerRequest) -> Result<Replies, NetError> {
        let attention = self.attend();
        let opened = timeout(STREAM_DEADLINE, self.connection.open_bi()).await.map_err(|_| NetError::Busy)?;
        let (send, receive) = opened.map_err(|error| self.lost(error))?;
        match Sender::new(send, FRAME_BYTES).write(request).await.map_err(|error| attention.explain(error)) {
            // A peer that stops reading says why in its reply.
            Ok(()) | Err(NetError::Abandoned) => Ok(Replies(Receiver::new(receive, FRAME_BYTES), attention)),
            Err(error) => Err(error),
        }
    }

    /// A request and its only reply, which may be [`PeerReply::Refused`].
    pub async fn call(&self, request: &PeerRequest) -> Result<PeerReply, NetError> {
        self.request(request).await?.next().await?.ok_or(NetError::NoReply)
    }

    /// The next request, before its bytes have arrived. Cancel-safe. Fails once the link is closed.
    pub async fn incoming(&self) -> Result<Incoming, NetError> {
        let (send, receive) = self.connection.accept_bi().await.map_err(|error| self.lost(error))?;
        Ok(Incoming {
            receiver: Receiver::new(receive, FRAME_BYTES),
            responder: Responder(Sender::new(send, FRAME_BYTES), self.attend()),
        })
    }

    /// Waits for the link to end, and says why it did.
    pub async fn closed(&self) -> NetError {
        self.lost(self.connection.closed().await)
    }

    /// Ends the link and every request on it. Replies that are still on their way may be lost.
    pub fn close(&self) {
        self.connection.close(quic::CLOSED, b"");
    }

    fn lost(&self, error: ConnectionError) -> NetError {
        self.liveness.explain(NetError::lost(error))
    }
}

/// The replies to one request. Dropping it tells the other side.
#[derive(Debug)]
pub struct Replies(Receiver, Attention);

impl Replies {
    /// `None` once the other side has dropped its [`Responder`]. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<PeerReply>, NetError> {
        self.0.read().await.map_err(|error| self.1.explain(error))
    }
}

/// A request that has yet to be read.
#[derive(Debug)]
pub struct Incoming {
    receiver: Receiver,
    responder: Responder,
}

impl Incoming {
    /// An oversized or corrupt request is refused here, and costs only its own stream.
    pub async fn read(self) -> Result<(PeerRequest, Responder), NetError> {
        let Self { mut receiver, mut responder } = self;
        match receiver.read().await.and_then(|request| request.ok_or(FrameError::Truncated)) {
            Ok(request) => Ok((request, responder)),
            Err(error) => Err(responder.refuse_bad_frame(error).await),
        }
    }
}

/// Sends the replies to one request. Dropping it ends them, after those already sent.
#[derive(Debug)]
pub struct Responder(Sender, Attention);

impl Responder {
    /// Waits if the requester reads slowly. If the reply is too large, sends a refusal instead and fails.
    pub async fn send(&mut self, reply: &PeerReply) -> Result<(), NetError> {
        match self.0.write(reply).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.refuse_bad_frame(error).await),
        }
    }

    /// Completes when no one waits for replies any more, or the link ends.
    pub fn abandoned(&self) -> impl Future<Output = ()> + Send + 'static + use<> {
        let stopped = self.0.stream().stopped();
        async move { drop(stopped.await) }
    }

    /// Lets every other request and reply on the link go before these.
    pub fn set_bulk(&mut self) {
        // It fails only on a stream that has ended, which the next send reports.
        let _ = self.0.stream().set_priority(BULK_PRIORITY);
    }

    /// Tells the requester of a bad frame, if the stream still works.
    async fn refuse_bad_frame(&mut self, error: FrameError) -> NetError {
        if let Some(refusal) = error.refusal() {
            // The bad frame is the error to report, whether or not the requester hears of it.
            let _ = self.0.write(&PeerReply::Refused(Json(refusal))).await;
        }
        self.1.explain(error)
    }
}
