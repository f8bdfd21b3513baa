use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use quinn::Connection;
use tokio::sync::mpsc;
use troupe_protocol::{
    NodeId, Refusal, RefusalKind, Timestamp,
    limits::FRAME_BYTES,
    peer::{Hello, Json, Member, Offer, VERSIONS, Welcome},
};

use crate::{
    BoxFuture, Endpoint, Identity, Invite, Link, Membership, NetError,
    quic::{self, Receiver, Sender},
    tls,
};

pub(super) const LOOPBACK: &str = "127.0.0.1:0";

/// Turns a hang into a failure.
pub(super) async fn eventually<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it never happened")
}

pub(super) fn refusal(error: NetError) -> Refusal {
    match error {
        NetError::Refused(refusal) => refusal,
        other => panic!("not a refusal: {other:?}"),
    }
}

pub(super) struct Roll {
    me: Member,
    pub(super) others: Mutex<Vec<Member>>,
    pub(super) unused_secrets: Mutex<Vec<String>>,
    pub(super) greetings: Mutex<Vec<Member>>,
}

impl Membership for Roll {
    fn me(&self) -> Member {
        self.me.clone()
    }

    fn by_fingerprint(&self, fingerprint: &str) -> Option<Member> {
        self.others.lock().iter().find(|member| member.fingerprint == fingerprint).cloned()
    }

    fn admit(&self, secret: String, newcomer: Member) -> BoxFuture<'_, Result<Vec<Member>, Refusal>> {
        Box::pin(async move {
            let used = self.unused_secrets.lock().pop_if(|unused| *unused == secret);
            used.ok_or_else(|| RefusalKind::Usage.because("the invite is used"))?;
            self.others.lock().push(newcomer);
            Ok([self.me()].into_iter().chain(self.others.lock().clone()).collect())
        })
    }

    fn on_hello(&self, member: Member) {
        self.greetings.lock().push(member);
    }
}

pub(super) struct Node {
    pub(super) identity: Identity,
    pub(super) endpoint: Endpoint,
    pub(super) me: Member,
    pub(super) roll: Arc<Roll>,
    links: mpsc::UnboundedReceiver<Link>,
}

impl Node {
    pub(super) fn listening(id: u64) -> Self {
        Self::start(id, Identity::generate().unwrap(), LOOPBACK.parse().ok()).unwrap()
    }

    pub(super) fn dialling(id: u64) -> Self {
        Self::start(id, Identity::generate().unwrap(), None).unwrap()
    }

    pub(super) fn start(id: u64, identity: Identity, listen: Option<SocketAddr>) -> Result<Self, NetError> {
        let endpoint = Endpoint::bind(&identity, listen)?;
        let me = Member {
            id: NodeId(id),
            name: format!("n{id}"),
            address: endpoint.local_address().map(|address| address.to_string()),
            labels: BTreeMap::new(),
            fingerprint: identity.fingerprint(),
            session_dir: "/s".to_owned(),
            role: Default::default(),
            revision: 1,
        };
        let roll = Arc::new(Roll {
            me: me.clone(),
            others: Mutex::default(),
            unused_secrets: Mutex::default(),
            greetings: Mutex::default(),
        });
        let (linked, links) = mpsc::unbounded_channel();
        let (acceptor, membership) = (endpoint.clone(), roll.clone());
        tokio::spawn(async move { acceptor.accept(membership, move |link| drop(linked.send(link))).await });
        Ok(Self { identity, endpoint, me, roll, links })
    }

    pub(super) fn invite(&self) -> Invite {
        let invite = Invite::new(self.me.address.clone().unwrap(), self.me.fingerprint.clone(), Timestamp(0));
        self.roll.unused_secrets.lock().push(invite.secret.clone());
        invite
    }

    pub(super) fn knows(&self, other: &Node) {
        self.roll.others.lock().push(other.me.clone());
    }

    /// `None` once the node has stopped accepting.
    pub(super) async fn accepted(&mut self) -> Option<Link> {
        eventually(self.links.recv()).await
    }

    /// This node's end of a new link, and then the listener's.
    pub(super) async fn link_to(&self, listener: &mut Node) -> (Link, Link) {
        listener.knows(self);
        let dialled = self.endpoint.dial(&self.me, &listener.me).await.unwrap();
        (dialled, listener.accepted().await.unwrap())
    }

    /// A connection on which nothing has been said yet.
    pub(super) async fn connect_to(&self, listener: &Node) -> Connection {
        connect(tls::client(&self.identity, &listener.me.fingerprint).unwrap(), listener).await.unwrap()
    }

    pub(super) fn hello(&self) -> Hello {
        Hello::Link { member: Json(self.me.clone()) }
    }
}

pub(super) async fn connect(
    tls: rustls::ClientConfig,
    to: &Node,
) -> Result<Connection, quinn::ConnectionError> {
    let client = quinn::Endpoint::client(LOOPBACK.parse().unwrap()).unwrap();
    let address = to.endpoint.local_address().unwrap();
    client.connect_with(quic::client(tls).unwrap(), address, tls::SERVER_NAME).unwrap().await
}

pub(super) fn offer() -> Offer {
    Offer { oldest: *VERSIONS.start(), newest: *VERSIONS.end(), release: "0.0.1".to_owned() }
}

pub(super) async fn greet(
    connection: &Connection,
    offer: &Offer,
    hello: &Hello,
) -> Result<Welcome, NetError> {
    let (send, receive) = connection.open_bi().await.map_err(NetError::lost)?;
    let mut sender = Sender::new(send, FRAME_BYTES);
    sender.write(offer).await?;
    sender.write(hello).await?;
    Receiver::new(receive, FRAME_BYTES).read().await?.ok_or(NetError::NoReply)
}

/// Sends these bytes, and no more, on a new stream, and reads the first frame that comes back.
pub(super) async fn send_raw<T: serde::de::DeserializeOwned>(connection: &Connection, bytes: &[u8]) -> T {
    let (mut send, receive) = connection.open_bi().await.unwrap();
    send.write_all(bytes).await.unwrap();
    drop(send);
    eventually(Receiver::new(receive, FRAME_BYTES).read()).await.unwrap().unwrap()
}
