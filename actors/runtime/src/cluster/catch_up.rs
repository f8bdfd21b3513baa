//! What a peer is sent of the directory when a route to it opens.

use std::sync::Arc;

use troupe_protocol::{
    Refusal,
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

    /// A feed with the rows in memory, and after them the parts of the shelf that the peer lacks.
    pub(super) async fn feed_for(&self, peer: &Route) -> Result<Arc<Feed>, Refusal> {
        let (feed, outline) = (self.directory.feed(), self.directory.outline());
        if self.directory.count_shelved() > 0 {
            let mut missing = outline.missing(&self.digests_of(peer, &outline).await?);
            // A node that is up sends its own.
            missing.retain(|&(node, _)| node == self.id || !self.is_up(node));
            feed.owe(missing);
        }
        // A family may have come back to memory since the feed began.
        feed.add(outline.in_memory.iter().map(|row| row.id));
        Ok(feed)
    }
}
