//! The standby's watch: when an owner's lease has lapsed, it claims the group and moves its agents in.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};
use troupe_core::failover::{FailoverCommand, Group, LeaseWatcher, StandbyAssignment};
use troupe_protocol::{AgentId, Refusal, RefusalKind, agent::Status};

use super::{assignment, restore::Restore};
use crate::{agents, node::Shared, telemetry::Recovery};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A copy is made before its standby is appointed, so one with no standby assignment may be about to get one.
const UNGUARDED_FOR: Duration = Duration::from_secs(60);

pub(super) async fn run(node: Arc<Shared>) {
    let (mut lease_watcher, mut changes) = (LeaseWatcher::default(), node.cluster.members.changes());
    let (began, mut swept, mut complained) = (Instant::now(), Instant::now(), BTreeSet::new());
    loop {
        changes.mark_unchanged();
        let is_mine = |(_, assignment): &(Group, StandbyAssignment)| {
            assignment.standby == node.id && !assignment.moved_in
        };
        let mine: Vec<(Group, StandbyAssignment)> =
            node.cluster.members.assignments(|assignments| assignments.all().filter(is_mine).collect());
        let (mut next, mut due) = (UNGUARDED_FOR, Vec::new());
        for (group, assignment) in mine {
            let Some(lease) = node.cluster.members.assignments(|assignments| assignments.lease(group.owner))
            else {
                continue;
            };
            // This clock stands still while the machine sleeps, which only makes it wait longer.
            match lease_watcher.remaining(group.owner, lease, began.elapsed()) {
                remaining if assignment.taken || remaining.is_zero() => due.push((group, lease.renewals)),
                remaining => next = next.min(remaining),
            }
        }
        let outcomes = join_all(due.iter().map(|&(group, renewals)| take_over(&node, group, renewals))).await;
        for (&(group, _), outcome) in due.iter().zip(outcomes) {
            if let Err(refusal) = outcome {
                next = next.min(RETRY_AFTER);
                if complained.insert(group) {
                    tracing::warn!("cannot take over from {} yet: {refusal}", node.node_name(group.owner));
                }
            }
        }
        complained.retain(|group| due.iter().any(|(still, _)| still == group));
        if swept.elapsed() >= UNGUARDED_FOR {
            swept = Instant::now();
            if let Err(refusal) = sweep(&node).await {
                tracing::warn!("cannot drop old copies: {refusal}");
            }
        }
        let _ = timeout(next, changes.changed()).await;
    }
}

/// Safe to run again at any point, since the copies are dropped last.
async fn take_over(node: &Arc<Shared>, group: Group, renewals: u64) -> Result<(), Refusal> {
    let taken =
        || assignment(node, group).filter(|assignment| assignment.taken && assignment.standby == node.id);
    node.failover.claimed.insert(group, renewals);
    let listed = node
        .failover
        .store
        .with(move |copies| copies.is_whole(group)?.then(|| copies.agents(group)).transpose());
    // One whose files have not come has never acted there.
    let has_acted = |(agent, epoch, files): (AgentId, u64, bool)| files.then_some((agent, epoch));
    let agents: Option<Vec<_>> =
        listed.await?.map(|copies| copies.into_iter().filter_map(has_acted).collect());
    if taken().is_none() {
        let Some(agents) = agents.clone() else {
            node.failover.claimed.remove(&group);
            return Err(RefusalKind::NotFound.because("this node has lost its copy"));
        };
        node.cluster
            .members
            .put_forward(FailoverCommand::TakeOver { group, standby: node.id, renewals, agents })
            .await?;
    }
    if let Some(StandbyAssignment { generation, .. }) = taken() {
        move_in(node, group, generation, &agents.unwrap_or_default()).await?;
        node.cluster.members.put_forward(FailoverCommand::MovedIn { group, generation }).await?;
    }
    node.failover.claimed.remove(&group);
    Ok(())
}

async fn move_in(
    node: &Arc<Shared>,
    group: Group,
    generation: u64,
    agents: &[(AgentId, u64)],
) -> Result<(), Refusal> {
    let mut taken = Vec::new();
    for &(id, epoch) in agents {
        let is_ours = node
            .cluster
            .members
            .owner(id)
            .is_some_and(|owner| (owner.node, owner.epoch) == (node.id, epoch + 1));
        let row = node.directory.get(id);
        if is_ours && !row.as_ref().is_some_and(|row| row.status == Status::Deleted && row.node == node.id) {
            taken.push((row.map_or(u32::MAX, |row| row.depth), id, epoch + 1));
        }
    }
    // Parents first, since their children may share their folders.
    taken.sort_by_key(|&(depth, ..)| depth);
    let (mut restore, mut arrived) = (Restore::new(node, group, generation), Vec::new());
    for (_, id, epoch) in taken {
        arrived.extend(restore.inherit(id, epoch).await?.then_some(id));
    }
    node.failover.store.drop_group(group).await?;
    let detail =
        format!("Its node {} was lost, and it goes on from its copy here.", node.node_name(group.owner));
    for id in arrived {
        node.telemetry.record(
            Some(id),
            Recovery::Restart { part: "agent".to_owned(), delay: None, detail: detail.clone() },
        );
        agents::wake(node, id);
    }
    Ok(())
}

/// Drops the copies of groups that have ended, or have another standby.
async fn sweep(node: &Shared) -> Result<(), Refusal> {
    if !node.failover.store.exists() {
        return Ok(());
    }
    for group in node.failover.store.with(|copies| copies.groups()).await? {
        let is_guarded = assignment(node, group)
            .is_some_and(|assignment| assignment.standby == node.id && !assignment.moved_in);
        let is_wanted = node.failover.written.get(&group).is_some_and(|at| at.elapsed() < UNGUARDED_FOR);
        if !is_guarded && !is_wanted && !node.failover.claimed.contains_key(&group) {
            node.failover.written.remove(&group);
            node.failover.store.drop_group(group).await?;
        }
    }
    Ok(())
}
