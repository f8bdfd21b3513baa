//! Giving up an agent that has gone on elsewhere while this node was away, or since the backup that it was restored from.

use std::path::Path;

use troupe_core::Profile;
use troupe_protocol::NodeId;

use crate::{
    agents::Agents, cluster::Cluster, storage::unreplicated::Unreplicated, support::settings::Settings,
};

/// Keeps the agent's files for the user, and tells the user where they are.
pub(super) async fn keep_changes(
    cluster: &Cluster,
    settings: &Settings,
    agents: &Agents,
    profile: &Profile,
    epoch: u64,
    new_owner: NodeId,
) {
    let describe = |place: &Path| {
        format!(
            "{} went on on node {} while node {} was away. Changes that were not copied in time are still in {} on {2}.",
            profile.spec.name,
            cluster.node_name(new_owner),
            cluster.name,
            place.display()
        )
    };
    if let Some(note) = Unreplicated::of(settings).keep(profile, epoch, describe).await {
        tracing::warn!("{note}");
        let id = profile.spec.id;
        drop(agents.user_outbox().tell(move |user_outbox| user_outbox.leave_note(id, note)));
    }
}
