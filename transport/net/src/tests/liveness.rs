//! How a link ends, and what each side learns.

use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use troupe_protocol::{AgentId, peer::PeerRequest};

use super::support::{Node, eventually};
use crate::{CloseReason, Link, NetError};

async fn loss(link: &Link) -> CloseReason {
    // Before the probe of a link at rest could be the cause.
    match tokio::time::timeout(Duration::from_secs(20), link.closed()).await.unwrap() {
        NetError::Closed(loss) => loss,
        other => panic!("{other:?}"),
    }
}

/// A runtime for one node. Dropping it ends the node without a word to its peers, as a kill does.
fn process() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

#[tokio::test]
async fn closing_a_link_ends_its_requests_on_both_sides() {
    let (dialled, accepted) = Node::dialling(2).link_to(&mut Node::listening(1)).await;
    let mut replies = dialled.request(&PeerRequest::Context(AgentId(1))).await.unwrap();
    let (_, responder) = accepted.incoming().await.unwrap().read().await.unwrap();
    accepted.close();
    assert_eq!(
        (loss(&accepted).await, loss(&dialled).await),
        (CloseReason::ClosedHere, CloseReason::ClosedThere)
    );
    assert!(matches!(replies.next().await, Err(NetError::Closed(CloseReason::ClosedThere))));
    assert!(dialled.incoming().await.is_err());
    eventually(responder.abandoned()).await;
}

#[test]
fn a_node_that_closes_and_exits_has_told_its_peers() {
    let (here, there) = (process(), process());
    let mut a = here.block_on(async { Node::listening(1) });
    let mut b = there.block_on(async { Node::dialling(2) });
    let (_dialled, accepted) = there.block_on(b.link_to(&mut a));
    there.block_on(async {
        b.endpoint.close().await;
        assert!(b.accepted().await.is_none());
        assert!(matches!(
            b.endpoint.dial(&b.me, &a.me).await,
            Err(NetError::Closed(CloseReason::ClosedHere))
        ));
    });
    drop(there);
    here.block_on(async {
        assert_eq!(loss(&accepted).await, CloseReason::Stopped);
        a.endpoint.close().await;
        assert!(a.accepted().await.is_none());
    });
}

#[test]
fn a_killed_peer_is_noticed_and_an_older_idle_link_is_kept() {
    let (here, there) = (process(), process());
    let mut a = here.block_on(async { Node::listening(1) });
    let idle = here.block_on(async { Node::dialling(2).link_to(&mut a).await });
    let (_dialled, accepted) = there.block_on(async { Node::dialling(3).link_to(&mut a).await });
    drop(there);
    here.block_on(async {
        let mut replies = accepted.request(&PeerRequest::Context(AgentId(1))).await.unwrap();
        assert!(matches!(eventually(replies.next()).await, Err(NetError::Closed(CloseReason::Silent))));
        assert_eq!(loss(&accepted).await, CloseReason::Silent);
        idle.0.request(&PeerRequest::Context(AgentId(1))).await.unwrap();
        idle.1.incoming().await.unwrap();
    });
}

#[test]
fn a_watchers_alarm_has_its_peers_check_their_own_links() {
    let (here, there) = (process(), process());
    let (mut watcher, mut other) = here.block_on(async { (Node::listening(1), Node::listening(2)) });
    let _between = here.block_on(other.link_to(&mut watcher));
    let (watched, unwatched) = there.block_on(async {
        let lost = Node::dialling(3);
        (lost.link_to(&mut watcher).await, lost.link_to(&mut other).await)
    });
    drop(there);
    let _attention = watched.1.attend();
    assert_eq!(here.block_on(loss(&unwatched.1)), CloseReason::Silent);
}

#[test]
fn a_restarted_node_resets_its_old_links_whichever_side_dialled() {
    for it_dialled in [false, true] {
        let (here, there) = (process(), process());
        let mut a = here.block_on(async { Node::listening(1) });
        let mut b = there.block_on(async { Node::listening(2) });
        let (ours, theirs) = if it_dialled {
            let (dialled, accepted) = there.block_on(b.link_to(&mut a));
            (accepted, dialled)
        } else {
            here.block_on(a.link_to(&mut b))
        };
        let (identity, address) = (b.identity.clone(), b.endpoint.local_address());
        drop(there);
        drop((b, theirs));
        here.block_on(async {
            let _restarted = eventually(async {
                loop {
                    // A child process of another test may hold the port between its fork and its exec.
                    match Node::start(2, identity.clone(), address) {
                        Ok(node) => break node,
                        Err(_) => tokio::time::sleep(Duration::from_millis(5)).await,
                    }
                }
            })
            .await;
            ours.check();
            assert_eq!(loss(&ours).await, CloseReason::Restarted, "it dialled: {it_dialled}");
        });
    }
}
