//! What every node does about a takeover: it stops listening to the old owner, and sends to the new.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::timeout;
use troupe_core::failover::Group;
use troupe_protocol::{
    AgentId, NodeId, Refusal, RefusalKind,
    agent::Workspace,
    mail::{Body, Parcel},
};

use super::assignment;
use crate::{contexts, node::Shared};

/// A parent that has been taken over may announce a child on the node that was lost.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// The node that has taken over this agent from `owner`, until that has given it up. An agent that had only
/// just moved to `owner` was not taken, and one that was being born there is born on the new owner.
pub(crate) fn new_owner(node: &Shared, root: AgentId, agent: AgentId, owner: NodeId) -> Option<NodeId> {
    let assignment = assignment(node, Group { owner, root }).filter(|assignment| assignment.taken)?;
    match node.cluster.members.owner(agent) {
        Some(recorded) => Some(recorded.node).filter(|&recorded| recorded != owner),
        None => Some(assignment.standby),
    }
}

pub(super) async fn run(node: Arc<Shared>) {
    let (mut changes, mut known) = (node.cluster.members.changes(), BTreeSet::new());
    loop {
        let taken: BTreeSet<Group> = node.cluster.members.assignments(|assignments| {
            assignments.all().filter(|(_, assignment)| assignment.taken).map(|(group, _)| group).collect()
        });
        for &group in &taken {
            redirect(&node, group).await;
        }
        // The old owner has let go, and may have taken its own rows for newer than ours.
        for released in known.difference(&taken) {
            let rows = node.directory.subtree(released.root);
            rows.iter().filter(|row| row.node == node.id).for_each(|row| node.directory.pass_on(row.id));
        }
        known = taken;
        let _ = timeout(if known.is_empty() { Duration::MAX } else { LOOK_AGAIN }, changes.changed()).await;
    }
}

async fn redirect(node: &Shared, group: Group) {
    for row in node.directory.subtree(group.root).iter().filter(|row| row.node == group.owner) {
        match new_owner(node, group.root, row.id, group.owner) {
            // One that this node has taken speaks for itself as soon as it has moved in.
            Some(new_owner) if new_owner == node.id && is_moving_in(node, group, row.id).await => {}
            Some(new_owner) => node.directory.redirect(row.id, group.owner, new_owner),
            None => {}
        }
    }
}

async fn is_moving_in(node: &Shared, group: Group, agent: AgentId) -> bool {
    node.cluster.members.owner(agent).is_some()
        && node.failover.store.with(move |copies| copies.is_whole(group)).await != Ok(false)
}

/// Fits the spawn of a replicated child to this node, if it was meant for one that has been lost since.
pub(crate) fn rehome(node: &Shared, parcel: &mut Arc<Parcel>) -> Result<(), Refusal> {
    let Some(Body::Spawn { spec, .. }) = parcel.envelopes.first().map(|envelope| &envelope.body) else {
        return Ok(());
    };
    let lacks_context = || spec.context.is_some() && !contexts::path(&node.home, spec.id).exists();
    if !spec.replicated || (spec.node == node.id && !lacks_context()) {
        return Ok(());
    }
    let is_born = node.directory.get(spec.id).is_some_and(|row| row.version > 0 && row.node == node.id);
    if !is_born && node.cluster.members.owner(spec.id).is_some() {
        return Err(RefusalKind::Restarting.because("the agent is being taken over"));
    }
    let lacks_context = lacks_context();
    if let Body::Spawn { spec, task, .. } = &mut Arc::make_mut(parcel).envelopes[0].body {
        if spec.node != node.id && matches!(spec.workspace, Workspace::Folder(_)) {
            let parent = spec.parent.as_ref().and_then(|parent| node.directory.get(parent.id));
            let folder = parent.filter(|parent| parent.node == node.id).map(|parent| parent.cwd.clone());
            spec.workspace = folder.map_or(Workspace::Empty, Workspace::Folder);
        }
        spec.origin = spec.origin.or(Some(spec.node)).filter(|&origin| origin != node.id);
        spec.node = node.id;
        if lacks_context {
            spec.context = None;
            task.text.push_str(
                "\n\n[The variable `context` for this task was lost with a node. Ask your parent for it.]",
            );
        }
    }
    Ok(())
}
