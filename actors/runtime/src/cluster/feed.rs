//! Keeping one peer informed of the members, the directory, and this node's links and room.

use std::{collections::HashMap, time::Duration};

use troupe_protocol::{
    NodeId, Refusal,
    peer::{Json, NodeStats, PeerRequest},
};

use super::{Cluster, routes::Route, serve::PeerRequests};

const ROWS_PER_REQUEST: usize = 1000;
/// Batches the changes of a busy agent.
const PAUSE: Duration = Duration::from_millis(10);
const RETRY_AFTER: Duration = Duration::from_millis(200);
const COMPARE_EVERY: Duration = Duration::from_secs(5);

/// Starts over on each new route, since the peer may have restarted or missed something.
pub(super) async fn run(cluster: &Cluster, handler: &dyn PeerRequests, peer: NodeId) {
    loop {
        let route = cluster.wait_for_route(peer).await;
        let replaced =
            cluster.until(|| (!cluster.route(peer).is_some_and(|now| now.is_same_as(&route))).then_some(()));
        tokio::select! {
            () = replaced => {}
            Err(refusal) = inform(cluster, handler, &route) => {
                tracing::debug!("cannot keep {} informed: {refusal}", cluster.node_name(peer));
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }
}

/// Sends one request at a time, to keep their order. Behind a relay, a quick restart of the peer shows only in its
/// statistics.
async fn inform(cluster: &Cluster, handler: &dyn PeerRequests, route: &Route) -> Result<(), Refusal> {
    let mut must_compare = handler.compare_with(route).await?;
    cluster.note_compared(route.peer());
    let (mut feed, mut senders) = cluster.feed_for(route).await?;
    let mut members = cluster.members.changes();
    members.mark_changed();
    let mut members_told = HashMap::new();
    let boot = || cluster.node_stats(route.peer()).map(|node_stats| node_stats.started);
    let (mut told, mut known_boot) = (None, boot());
    let mut free_memory = cluster.free_memory.subscribe();
    let mut clock = tokio::time::interval(COMPARE_EVERY);
    clock.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let links_changed = cluster.until(|| {
            (told.as_ref().map(|told: &NodeStats| &told.neighbours) != Some(&cluster.neighbours()))
                .then_some(())
        });
        let request = tokio::select! {
            biased;
            _ = members.changed() => {
                // Most changes concern voters and owners, which raft replicates.
                let mut news = cluster.members.all();
                news.retain(|member| members_told.insert(member.id, member.revision) != Some(member.revision));
                if !news.is_empty() {
                    // The statistics may have changed as well.
                    members.mark_changed();
                    PeerRequest::Members(Json(news))
                } else if told.as_ref().is_some_and(|told| told.is_catching_up != cluster.members.is_catching_up()) {
                    PeerRequest::NodeStats(Json(cluster.own_stats()))
                } else {
                    continue;
                }
            }
            () = links_changed => PeerRequest::NodeStats(Json(cluster.own_stats())),
            _ = free_memory.changed() => PeerRequest::NodeStats(Json(cluster.own_stats())),
            _ = clock.tick(), if must_compare => {
                must_compare = handler.compare_with(route).await?;
                continue;
            }
            () = cluster.until(|| (boot() != known_boot).then_some(())) => {
                if std::mem::replace(&mut known_boot, boot()).is_some() && route.relay().is_some() {
                    (feed, senders) = cluster.feed_for(route).await?;
                }
                // A peer that has just started may not have the statistics.
                if route.relay().is_some() {
                    told = None;
                }
                continue;
            }
            () = cluster.until(|| senders.iter().any(|&node| !cluster.is_up(node)).then_some(())) => {
                (feed, senders) = cluster.feed_for(route).await?;
                continue;
            }
            rows = cluster.directory.next_rows(&feed, ROWS_PER_REQUEST) => PeerRequest::Directory(Json(rows)),
        };
        route.call(&request).await?;
        if let PeerRequest::NodeStats(Json(node_stats)) = request {
            told = Some(node_stats);
        }
        tokio::time::sleep(PAUSE).await;
    }
}
