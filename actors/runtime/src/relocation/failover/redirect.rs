//! What every node does after a takeover: it ignores the old owner's rows, and sends mail to the new owner.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::sleep;
use troupe_core::failover::Group;
use troupe_protocol::AgentId;

use super::standby::Standby;

/// Batches the changes of busy agents.
const PAUSE: Duration = Duration::from_millis(50);

pub(super) async fn run(standby: Arc<Standby>) {
    let cluster = &standby.cluster;
    let mut rows = cluster.directory.changes();
    let (mut changes, mut known) = (cluster.members.changes(), BTreeSet::new());
    loop {
        let taken: BTreeSet<Group> = cluster.members.assignments(|assignments| {
            assignments.all().filter(|(_, assignment)| assignment.taken).map(|(group, _)| group).collect()
        });
        for &group in &taken {
            redirect(&standby, group).await;
        }
        // The old owner has released the group, and may have ignored our rows as older than its own. Resend them.
        for released in known.difference(&taken) {
            let rows = cluster.directory.subtree(released.root);
            rows.iter()
                .filter(|row| row.node == cluster.id)
                .for_each(|row| cluster.directory.pass_on(row.id));
        }
        known = taken;
        tokio::select! {
            _ = changes.changed() => {}
            // A parent that has been taken over may announce a child on the node that was lost.
            _ = rows.changed(), if !known.is_empty() => sleep(PAUSE).await,
        }
    }
}

async fn redirect(standby: &Standby, group: Group) {
    let cluster = &standby.cluster;
    for row in cluster.directory.subtree(group.root).iter().filter(|row| row.node == group.owner) {
        match cluster.new_owner(group.root, row.id, group.owner) {
            // An agent that this node took over publishes its own row once it is installed.
            Some(new_owner) if new_owner == cluster.id && is_moving_in(standby, group, row.id).await => {}
            Some(new_owner) => cluster.directory.redirect(row.id, group.owner, new_owner),
            None => {}
        }
    }
}

async fn is_moving_in(standby: &Standby, group: Group, agent: AgentId) -> bool {
    standby.cluster.members.owner(agent).is_some()
        && standby.store.with(move |copies| copies.is_whole(group)).await != Ok(false)
}
