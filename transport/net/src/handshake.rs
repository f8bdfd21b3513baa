//! The first stream of a connection: the caller's offer and hello, and the listener's welcome.

use std::time::Duration;

use quinn::Connection;
use tokio::time::timeout;
use troupe_protocol::{
    RELEASE, Refusal, RefusalKind,
    limits::FRAME_BYTES,
    peer::{Hello, Json, Member, Offer, VERSIONS, Welcome},
};

use crate::{
    FrameError, Link, Membership, NetError,
    liveness::{Alarms, Liveness},
    quic::{self, Receiver, Sender},
    tls,
};

/// For a caller to finish TLS and its hello, and for a listener to welcome a member.
const HELLO_DEADLINE: Duration = Duration::from_secs(5);
/// Longer, because a join waits for raft to commit it.
const ADMISSION_DEADLINE: Duration = Duration::from_secs(30);
/// For a caller to read the final reply and close the connection.
const CLOSE_DEADLINE: Duration = Duration::from_secs(2);

/// Asks `peer`, whose certificate the connection has pinned, for a link.
pub(crate) async fn link(
    connection: Connection,
    me: &Member,
    peer: &Member,
    alarms: Alarms,
) -> Result<Link, NetError> {
    let hello = Hello::Link { member: Json(me.clone()) };
    match ask(&connection, &hello, HELLO_DEADLINE).await? {
        Welcome::Linked { version, .. } if !VERSIONS.contains(&version) => {
            Err(NetError::Protocol("it chose a version that was not offered"))
        }
        Welcome::Linked { member: Json(member), .. } if is_same_node(&member, peer) => {
            Ok(Link::new(connection, member, alarms))
        }
        Welcome::Linked { .. } => Err(NetError::Protocol("its record does not match its certificate")),
        Welcome::Joined { .. } => Err(NetError::Protocol("it answered a link as a join")),
        Welcome::Refused(Json(refusal)) => Err(refusal.into()),
    }
}

/// Presents an invite's secret to the node whose certificate the connection has pinned.
pub(crate) async fn join(connection: Connection, me: &Member, secret: &str) -> Result<Vec<Member>, NetError> {
    let hello = Hello::Join { newcomer: Json(me.clone()), secret: secret.to_owned() };
    let attention = Liveness::watch(connection.clone(), Alarms::default()).attend();
    match ask(&connection, &hello, ADMISSION_DEADLINE).await.map_err(|error| attention.explain(error))? {
        Welcome::Joined { members: Json(members) } => Ok(members),
        Welcome::Linked { .. } => Err(NetError::Protocol("it answered a join as a link")),
        Welcome::Refused(Json(refusal)) => Err(refusal.into()),
    }
}

async fn ask(connection: &Connection, hello: &Hello, deadline: Duration) -> Result<Welcome, NetError> {
    let exchange = async {
        let (send, receive) = connection.open_bi().await.map_err(NetError::lost)?;
        let mut sender = Sender::new(send, quic::HELLO_BYTES as usize);
        let offer = Offer { oldest: *VERSIONS.start(), newest: *VERSIONS.end(), release: RELEASE.to_owned() };
        sender.write(&offer).await?;
        sender.write(hello).await?;
        Receiver::new(receive, FRAME_BYTES).read().await?.ok_or(NetError::NoReply)
    };
    timeout(deadline, exchange).await.map_err(|_| NetError::NoReply)?
}

/// Answers one caller. A join gives no link: the newcomer dials once it has stored the members.
pub(crate) async fn answer(
    incoming: quinn::Incoming,
    membership: &dyn Membership,
    alarms: Alarms,
) -> Result<Option<Link>, NetError> {
    let read = async {
        let connection = incoming.await.map_err(NetError::lost)?;
        let (send, receive) = connection.accept_bi().await.map_err(NetError::lost)?;
        let mut receiver = Receiver::new(receive, quic::HELLO_BYTES as usize);
        let hello = read_hello(&mut receiver, membership).await;
        Ok::<_, NetError>((connection, Sender::new(send, FRAME_BYTES), receiver, hello))
    };
    // The receiver stays open to the end, so that a caller that is still writing gets to read its refusal.
    let (connection, mut sender, _receiver, hello) =
        timeout(HELLO_DEADLINE, read).await.map_err(|_| NetError::Protocol("it sent no hello in time"))??;
    let fingerprint =
        tls::peer_fingerprint(&connection).ok_or(NetError::Protocol("it showed no certificate"))?;

    let admission = match hello {
        Ok((version, Hello::Link { member: Json(member) })) => {
            match check_member(&member, &fingerprint, membership) {
                Ok(()) => {
                    membership.on_hello(member.clone());
                    let link = Link::new(connection, member, alarms);
                    let welcome = Welcome::Linked { version, member: Json(membership.me()) };
                    timeout(HELLO_DEADLINE, sender.write(&welcome))
                        .await
                        .map_err(|_| NetError::Abandoned)??;
                    return Ok(Some(link));
                }
                Err(refusal) => Err(refusal),
            }
        }
        Ok((_, Hello::Join { newcomer: Json(newcomer), secret })) if newcomer.fingerprint == fingerprint => {
            membership.admit(secret, newcomer).await
        }
        Ok((_, Hello::Join { .. })) => Err(record_mismatch()),
        Err(refusal) => Err(refusal),
    };
    let reply = match &admission {
        Ok(members) => Welcome::Joined { members: Json(members.clone()) },
        Err(refusal) => Welcome::Refused(Json(refusal.clone())),
    };
    // Let the caller close, because closing here could discard the reply. A failure changes nothing.
    let _ = timeout(CLOSE_DEADLINE, async {
        if sender.write(&reply).await.is_ok() {
            connection.closed().await;
        }
    })
    .await;
    admission.map(|_| None).map_err(NetError::Refused)
}

/// Checks the versions first, because a hello from an incompatible release may be unreadable.
async fn read_hello(receiver: &mut Receiver, membership: &dyn Membership) -> Result<(u32, Hello), Refusal> {
    let offer = required(receiver.read().await)?;
    let version = negotiate(&offer, membership)?;
    Ok((version, required(receiver.read().await)?))
}

fn required<T>(frame: Result<Option<T>, FrameError>) -> Result<T, Refusal> {
    Ok(frame.and_then(|frame| frame.ok_or(FrameError::Truncated)).map_err(NetError::from)?)
}

fn negotiate(offer: &Offer, membership: &dyn Membership) -> Result<u32, Refusal> {
    let (oldest, newest) = VERSIONS.into_inner();
    let version = newest.min(offer.newest);
    if version >= oldest.max(offer.oldest) {
        return Ok(version);
    }
    let name = membership.me().name;
    let behind = if offer.newest < oldest { "this node".to_owned() } else { format!("node {name}") };
    Err(RefusalKind::Version.because(format!(
        "node {name} (Troupe {RELEASE}) speaks protocol versions {oldest} to {newest}, and this node \
         (Troupe {}) speaks {} to {}; upgrade Troupe on {behind}",
        offer.release.escape_debug(),
        offer.oldest,
        offer.newest,
    )))
}

fn check_member(claimed: &Member, fingerprint: &str, membership: &dyn Membership) -> Result<(), Refusal> {
    if let Some(refusal) = membership.revoked(fingerprint) {
        return Err(refusal);
    }
    match membership.by_fingerprint(fingerprint) {
        Some(known) if is_same_node(claimed, &known) => Ok(()),
        Some(_) => Err(record_mismatch()),
        None => Err(RefusalKind::NotFound.because(
            "this node is not a member of that cluster; run `troupe node invite` on a member, then \
             `troupe serve --join TOKEN` here",
        )),
    }
}

fn is_same_node(a: &Member, b: &Member) -> bool {
    a.id == b.id && a.fingerprint == b.fingerprint
}

fn record_mismatch() -> Refusal {
    RefusalKind::Failed.because("this node's record does not match its certificate; join from a new home")
}
