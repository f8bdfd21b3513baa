//! Where a takeover starts. When an owner's lease has lapsed, its standby claims the group and moves the agents in.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};
use troupe_core::failover::{FailoverCommand, Group, LeaseWatcher, StandbyAssignment};
use troupe_protocol::{AgentId, NodeId, Refusal, RefusalKind, agent::Status};

use super::{restore::Restore, standby::Standby};
use crate::{
    agents::Agents,
    cluster::Cluster,
    relocation::install::Installer,
    support::{
        supervision::{ChildSpec, Context, Handler, Port},
        telemetry::Telemetry,
        watching,
    },
};

const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A copy is made before its standby is appointed, so one with no standby assignment may be about to get one.
const UNASSIGNED_FOR: Duration = Duration::from_secs(60);

/// How long an owner that may be healthy has to renew its lease, once there is a quorum.
const OWNERS_HEAD_START: Duration = Duration::from_secs(2);

pub(crate) struct Takeovers {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) standby: Arc<Standby>,
    pub(crate) installer: Arc<Installer>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) telemetry: Telemetry,
}

enum Message {
    /// A lease has been renewed or may have lapsed, or an assignment has changed.
    Look,
    Ended(Group, Result<(), Refusal>),
}

/// The actor that watches the leases of the owners whose standby this node is.
struct Watcher {
    context: Context<Message>,
    takeovers: Arc<Takeovers>,
    leases: LeaseWatcher,
    began: Instant,
    attempts: BTreeMap<Group, Attempt>,
    next_sweep: Instant,
}

#[derive(Clone, Copy)]
enum Attempt {
    Running { has_failed: bool },
    RetryAt(Instant),
}

impl Handler for Watcher {
    type Message = Message;

    async fn handle(&mut self, message: Message) {
        let now = Instant::now();
        if let Message::Ended(group, outcome) = message {
            let was_first = matches!(
                self.attempts.insert(group, Attempt::RetryAt(now + RETRY_AFTER)),
                Some(Attempt::Running { has_failed: false })
            );
            if let (Err(refusal), true) = (outcome, was_first) {
                tracing::warn!(
                    "cannot take over from {} yet: {refusal}",
                    self.takeovers.cluster.node_name(group.owner)
                );
            }
        }
        let lapsed = self.lapsed_groups(now);
        self.attempts.retain(|group, attempt| {
            lapsed.contains_key(group) || matches!(attempt, Attempt::Running { .. })
        });
        for (group, renewals) in lapsed {
            match self.attempts.get(&group).copied() {
                Some(Attempt::Running { .. }) => {}
                Some(Attempt::RetryAt(at)) if now < at => self.context.set_alarm(at, Message::Look),
                earlier => {
                    self.attempts.insert(group, Attempt::Running { has_failed: earlier.is_some() });
                    let takeovers = self.takeovers.clone();
                    self.context.run(async move {
                        Message::Ended(group, takeovers.take_over(group, renewals, earlier.is_some()).await)
                    });
                }
            }
        }
        if self.next_sweep <= now {
            self.next_sweep = now + UNASSIGNED_FOR;
            let takeovers = self.takeovers.clone();
            self.context.spawn(async move {
                takeovers
                    .sweep()
                    .await
                    .unwrap_or_else(|refusal| tracing::warn!("cannot drop old copies: {refusal}"));
            });
        }
        self.context.set_alarm(self.next_sweep, Message::Look);
    }
}

impl Watcher {
    /// Returns each lapsed group with its owner's last renewal. Sets the alarm for the leases that have not lapsed.
    fn lapsed_groups(&mut self, now: Instant) -> BTreeMap<Group, u64> {
        let cluster = &self.takeovers.cluster;
        let watched: Vec<_> = cluster.members.assignments(|assignments| {
            let mine = assignments
                .all()
                .filter(|(_, assignment)| assignment.standby == cluster.id && !assignment.moved_in);
            mine.filter_map(|(group, assignment)| Some((group, assignment, assignments.lease(group.owner)?)))
                .collect()
        });
        let mut lapsed = BTreeMap::new();
        for (group, assignment, lease) in watched {
            // This clock stops while the machine sleeps, which only delays a takeover.
            match self.leases.remaining(group.owner, lease, now - self.began) {
                remaining if assignment.taken || remaining.is_zero() => {
                    lapsed.insert(group, lease.renewals);
                }
                remaining => self.context.set_alarm(now + remaining.min(UNASSIGNED_FOR), Message::Look),
            }
        }
        lapsed
    }
}

impl Takeovers {
    pub(super) fn spec(self: &Arc<Self>) -> ChildSpec {
        let takeovers = self.clone();
        ChildSpec::handler("takeovers", &Port::default(), move |mut context| {
            let (began, (leases, attempts)) = (Instant::now(), Default::default());
            context.follow(takeovers.cluster.members.changes(), || Message::Look);
            context.set_alarm(began, Message::Look);
            Watcher {
                context,
                takeovers: takeovers.clone(),
                leases,
                began,
                attempts,
                next_sweep: began + UNASSIGNED_FOR,
            }
        })
    }

    /// Safe to run again at any point, since the copies are dropped last.
    async fn take_over(&self, group: Group, renewals: u64, has_failed: bool) -> Result<(), Refusal> {
        let taken = || {
            self.cluster
                .assignment(group)
                .filter(|assignment| assignment.taken && assignment.standby == self.cluster.id)
        };
        // A claim that was proposed before must be seen through, since it may still take effect.
        if taken().is_none()
            && !self.standby.claimed.contains_key(&group)
            && self.owner_renews(group.owner, renewals, has_failed).await?
        {
            return Ok(());
        }
        self.standby.claimed.insert(group, renewals);
        let listed = self
            .standby
            .store
            .with(move |copies| copies.is_whole(group)?.then(|| copies.agents(group)).transpose());
        // An agent whose files never arrived has not acted on the old owner.
        let has_acted = |(agent, epoch, files): (AgentId, u64, bool)| files.then_some((agent, epoch));
        let agents: Option<Vec<_>> =
            listed.await?.map(|copies| copies.into_iter().filter_map(has_acted).collect());
        if taken().is_none() {
            let Some(agents) = agents.clone() else {
                self.standby.claimed.remove(&group);
                return Err(RefusalKind::NotFound.because("this node has lost its copy"));
            };
            self.cluster
                .members
                .propose(FailoverCommand::TakeOver { group, standby: self.cluster.id, renewals, agents })
                .await?;
        }
        if let Some(StandbyAssignment { generation, .. }) = taken() {
            self.move_in(group, generation, &agents.unwrap_or_default()).await?;
            self.cluster.members.propose(FailoverCommand::MovedIn { group, generation }).await?;
        }
        self.standby.claimed.remove(&group);
        Ok(())
    }

    /// A lease also lapses when there is no quorum to renew it, through no fault of its owner.
    async fn owner_renews(
        &self,
        owner: NodeId,
        renewals: u64,
        was_without_quorum: bool,
    ) -> Result<bool, Refusal> {
        let members = &self.cluster.members;
        let may_be_healthy = was_without_quorum || !self.cluster.has_quorum();
        members.require_quorum().await?;
        let wait =
            if may_be_healthy || self.cluster.is_up(owner) { OWNERS_HEAD_START } else { Duration::ZERO };
        let renewed = || {
            members
                .assignments(|assignments| assignments.lease(owner))
                .filter(|lease| lease.renewals != renewals)
        };
        Ok(timeout(wait, watching::until(members.changes(), renewed)).await.is_ok())
    }

    async fn move_in(&self, group: Group, generation: u64, agents: &[(AgentId, u64)]) -> Result<(), Refusal> {
        let mut taken = Vec::new();
        for &(id, epoch) in agents {
            let is_ours = self
                .cluster
                .members
                .owner(id)
                .is_some_and(|owner| (owner.node, owner.epoch) == (self.cluster.id, epoch + 1));
            let row = self.cluster.directory.get(id);
            if is_ours
                && !row
                    .as_ref()
                    .is_some_and(|row| row.status == Status::Deleted && row.node == self.cluster.id)
            {
                taken.push((row.map_or(u32::MAX, |row| row.depth), id, epoch + 1));
            }
        }
        // Parents first, since their children may share their folders.
        taken.sort_by_key(|&(depth, ..)| depth);
        let (mut restore, mut arrived) = (Restore::new(self, group, generation), Vec::new());
        for (_, id, epoch) in taken {
            arrived.extend(restore.agent(id, epoch).await?.then_some(id));
        }
        self.standby.store.drop_group(group).await?;
        let detail = format!(
            "Its node {} was lost, and it goes on from its copy here.",
            self.cluster.node_name(group.owner)
        );
        for id in arrived {
            self.telemetry.record_restart(Some(id), "agent", &detail);
            self.agents.wake(id);
        }
        Ok(())
    }

    /// Drops the copies of groups that have ended, or have another standby.
    async fn sweep(&self) -> Result<(), Refusal> {
        if !self.standby.store.exists() {
            return Ok(());
        }
        for group in self.standby.store.with(|copies| copies.groups()).await? {
            let is_assigned = self
                .cluster
                .assignment(group)
                .is_some_and(|assignment| assignment.standby == self.cluster.id && !assignment.moved_in);
            let is_wanted = self.standby.written.get(&group).is_some_and(|at| at.elapsed() < UNASSIGNED_FOR);
            if !is_assigned && !is_wanted && !self.standby.claimed.contains_key(&group) {
                self.standby.written.remove(&group);
                self.standby.store.drop_group(group).await?;
            }
        }
        Ok(())
    }
}
