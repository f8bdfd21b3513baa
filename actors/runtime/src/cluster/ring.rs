//! Each node watches one other, and raises the alarm for all if that falls silent: see `troupe_net::Attention`.

use std::sync::Arc;

use troupe_protocol::NodeId;

use super::Cluster;

pub(super) async fn watch_next(cluster: Arc<Cluster>) {
    let mut routes = cluster.routes.subscribe();
    loop {
        let _attention = {
            let links = &routes.borrow_and_update().links;
            let neighbours = links.iter().map(|(&id, link)| (id, link.peer().address.is_some()));
            next(cluster.id, neighbours).map(|id| links[&id].attend())
        };
        let _ = routes.changed().await;
    }
}

/// The next by id of the neighbours that listen, if any does. Those have a link to every node, so their alarms reach all.
fn next(own: NodeId, neighbours: impl Iterator<Item = (NodeId, bool)>) -> Option<NodeId> {
    neighbours.min_by_key(|&(id, listens)| (!listens, id < own, id)).map(|(id, _)| id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nodes_that_listen_form_a_ring_and_the_others_hang_on_it() {
        let next = |own, neighbours: &[(u64, bool)]| {
            next(NodeId(own), neighbours.iter().map(|&(id, listens)| (NodeId(id), listens))).map(|id| id.0)
        };
        assert_eq!(next(2, &[(1, true), (3, false), (5, true), (4, true)]), Some(4));
        assert_eq!(next(5, &[(1, true), (2, true), (6, false)]), Some(1));
        assert_eq!(next(2, &[(1, false)]), Some(1));
        assert_eq!(next(2, &[]), None);
    }
}
