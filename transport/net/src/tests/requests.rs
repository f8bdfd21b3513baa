//! Requests and replies on a link.

use troupe_protocol::{
    AgentId, RefusalKind,
    limits::FRAME_BYTES,
    peer::{Json, Member, PeerReply, PeerRequest},
};

use super::support::{Node, eventually, greet, offer, send_raw};
use crate::{FrameError, Link, NetError, Replies, Responder};

const REQUEST: PeerRequest = PeerRequest::Context(AgentId(7));

async fn linked() -> (Link, Link) {
    Node::dialling(2).link_to(&mut Node::listening(1)).await
}

async fn open(from: &Link, to: &Link) -> (Replies, Responder) {
    let replies = from.request(&REQUEST).await.unwrap();
    let (request, responder) = eventually(to.incoming()).await.unwrap().read().await.unwrap();
    assert_eq!(request, REQUEST);
    (replies, responder)
}

/// Answers each request with its agent's number, and passes over those that cannot be read.
fn echo(link: Link) {
    tokio::spawn(async move {
        while let Ok(incoming) = link.incoming().await {
            if let Ok((PeerRequest::Context(agent), mut responder)) = incoming.read().await {
                responder.send(&PeerReply::Chunk(agent.0.to_be_bytes().into())).await.unwrap();
            }
        }
    });
}

async fn assert_echoes(link: &Link, number: u64) {
    let reply = eventually(link.call(&PeerRequest::Context(AgentId(number)))).await.unwrap();
    assert_eq!(reply, PeerReply::Chunk(number.to_be_bytes().into()));
}

#[tokio::test]
async fn either_side_asks_and_replies_come_in_order_to_an_end() {
    let (dialled, accepted) = linked().await;
    for (from, to) in [(&accepted, &dialled), (&dialled, &accepted)] {
        let (mut replies, mut responder) = open(from, to).await;
        let sent = [PeerReply::Chunk(vec![1]), PeerReply::Chunk(vec![]), PeerReply::Done];
        for reply in &sent {
            responder.send(reply).await.unwrap();
        }
        drop(responder);
        for reply in sent {
            assert_eq!(replies.next().await.unwrap(), Some(reply));
        }
        assert_eq!(replies.next().await.unwrap(), None);
    }
}

#[tokio::test]
async fn thousands_of_requests_stay_open_and_ended_ones_make_room() {
    let (dialled, accepted) = linked().await;
    for _ in 0..2 {
        let mut held = Vec::new();
        for _ in 0..3_000 {
            held.push(dialled.request(&REQUEST).await.unwrap());
        }
        for _ in &held {
            let (_, mut responder) = accepted.incoming().await.unwrap().read().await.unwrap();
            responder.send(&PeerReply::Done).await.unwrap();
        }
        for mut replies in held {
            assert_eq!(replies.next().await.unwrap(), Some(PeerReply::Done));
        }
    }
}

#[tokio::test]
async fn dropping_the_replies_abandons_the_request() {
    let (dialled, accepted) = linked().await;
    let (replies, mut responder) = open(&dialled, &accepted).await;
    let abandoned = tokio::spawn(responder.abandoned());
    responder.send(&PeerReply::Done).await.unwrap();
    assert!(!abandoned.is_finished());
    drop(replies);
    eventually(abandoned).await.unwrap();
    assert!(matches!(responder.send(&PeerReply::Done).await, Err(NetError::Abandoned)));
}

#[tokio::test]
async fn a_call_without_a_reply_fails() {
    let (dialled, accepted) = linked().await;
    echo(accepted);
    let unanswered = PeerRequest::Members(Json(Vec::new()));
    assert!(matches!(dialled.call(&unanswered).await, Err(NetError::NoReply)));
}

#[tokio::test]
async fn unread_bulk_streams_hold_back_no_other_request() {
    let (dialled, accepted) = linked().await;
    // Text is the cheapest way to fill a frame, and each of these is larger than a stream's window.
    let filler = PeerReply::Refused(Json(RefusalKind::Failed.because("x".repeat(1_100_000))));
    let mut unread = Vec::new();
    for _ in 0..12 {
        let (replies, mut responder) = open(&dialled, &accepted).await;
        responder.set_bulk();
        let filler = filler.clone();
        unread.push((replies, tokio::spawn(async move { responder.send(&filler).await })));
    }
    echo(accepted);
    assert_echoes(&dialled, 1).await;
    for (mut replies, sending) in unread {
        assert!(!sending.is_finished());
        assert!(replies.next().await.unwrap().unwrap() == filler);
    }
}

#[tokio::test]
async fn a_bad_request_is_refused_and_costs_only_its_stream() {
    let (mut a, b) = (Node::listening(1), Node::dialling(2));
    a.knows(&b);
    let connection = b.connect_to(&a).await;
    greet(&connection, &offer(), &b.hello()).await.unwrap();
    echo(a.accepted().await.unwrap());

    let oversized = (FRAME_BYTES as u32 + 1).to_be_bytes();
    let cases: [(&[u8], _); 5] = [
        (&oversized, "too large"),
        (&[0, 0, 0, 1, 200], "newer release"),
        (&[0, 0, 0, 10, 0, 253, 255, 255, 255, 255, 255, 255, 255, 127], "corrupt"),
        (&[0, 0, 0, 9, 0], "middle of a frame"),
        (&[], "middle of a frame"),
    ];
    for (bytes, cause) in cases {
        let reply: PeerReply = send_raw(&connection, bytes).await;
        assert!(matches!(&reply, PeerReply::Refused(Json(it)) if it.message.contains(cause)), "{reply:?}");
    }
    assert_echoes(&Link::new(connection, a.me.clone(), Default::default()), 2).await;
}

#[tokio::test]
async fn an_oversized_frame_is_never_sent() {
    let (dialled, accepted) = linked().await;
    let (mut replies, mut responder) = open(&dialled, &accepted).await;
    let huge = "x".repeat(FRAME_BYTES);
    let sent = responder.send(&PeerReply::Refused(Json(RefusalKind::Failed.because(&huge)))).await;
    assert!(matches!(sent, Err(NetError::Frame(FrameError::TooLarge { .. }))));
    let reply = replies.next().await.unwrap();
    assert!(matches!(reply, Some(PeerReply::Refused(Json(it))) if it.kind == RefusalKind::Limit));

    echo(accepted);
    let request = PeerRequest::Members(Json(vec![Member { name: huge, ..dialled.peer().clone() }]));
    assert!(matches!(dialled.call(&request).await, Err(NetError::Frame(FrameError::TooLarge { .. }))));
    assert_echoes(&dialled, 3).await;
}
