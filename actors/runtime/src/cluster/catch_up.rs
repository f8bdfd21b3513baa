//! What a peer is sent of the directory when a route to it opens.

use std::{collections::HashSet, sync::Arc};

use troupe_protocol::{
    NodeId, Refusal,
    peer::{Digest, Json, PeerReply, PeerRequest},
};

use super::{
    Cluster, Route,
    directory::{Feed, Outline},
    unexpected_reply,
};

impl Cluster {
    /// The peer's digests of all but the rows that `outline` has in memory.
    pub(crate) async fn digests_of(&self, peer: &Route, outline: &Outline) -> Result<Vec<Digest>, Refusal> {
        let request = PeerRequest::Digests(Json(outline.in_memory.iter().map(|row| row.id).collect()));
        match peer.call(&request).await? {
            PeerReply::Digests(Json(digests)) => Ok(digests),
            _ => Err(unexpected_reply()),
        }
    }

    /// A feed with the rows in memory, and after them the parts of the shelf that the peer lacks. A node that is
    /// up sends its own, so it also returns the nodes that it relies on for that.
    pub(super) async fn feed_for(&self, peer: &Route) -> Result<(Arc<Feed>, HashSet<NodeId>), Refusal> {
        let (feed, outline) = (self.directory.feed(), self.directory.outline());
        let mut senders = HashSet::new();
        if self.directory.count_shelved() > 0 {
            let mut missing = outline.missing(&self.digests_of(peer, &outline).await?);
            senders.extend(
                missing.iter().map(|&(node, _)| node).filter(|&node| node != self.id && self.is_up(node)),
            );
            missing.retain(|(node, _)| !senders.contains(node));
            feed.owe(missing);
        }
        // A family may have come back to memory since the feed began.
        feed.add(outline.in_memory.iter().map(|row| row.id));
        Ok((feed, senders))
    }
}
