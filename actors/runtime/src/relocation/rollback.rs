//! Finding out from a peer that this node's home has gone back in time, and going on safely.
//!
//! A peer's row shows a record that an agent had made. If the journal lacks that record, or has a later one under its
//! number, then the journal is an older copy.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use troupe_core::{Input, Rollback};
use troupe_protocol::{
    AgentId, Refusal, Timestamp,
    agent::{Status, Summary},
    peer::{Bucket, Claims, Json, PeerReply, PeerRequest, Seen},
};

use super::step_down;
use crate::{
    agents::Agents,
    cluster::{self, Cluster, Route, directory::Row, lease::Lease},
    storage::{
        home::Home,
        journal::{Fact, Journal, JournalError},
        unreplicated::Unreplicated,
    },
    support::{clock, files, settings::Settings},
};

/// The user's note names this many agents.
const NAMED: usize = 20;
/// Until then a node's raft state may be too old to tell whether a standby will bring an agent back.
const CATCHING_UP: Duration = Duration::from_secs(60);

pub(crate) struct Rollbacks {
    pub(crate) home: Home,
    /// When `troupe restore` filled the home, if no peer had been asked since by the time this node started.
    pub(crate) restored_at: Option<Timestamp>,
    pub(crate) settings: Settings,
    pub(crate) journal: Journal,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) lease: Lease,
    pub(crate) agents: Arc<Agents>,
    /// What the user's note says of each agent. It is locked for each comparison, since peers report the same losses.
    pub(crate) losses: tokio::sync::Mutex<BTreeMap<AgentId, String>>,
}

impl Rollbacks {
    /// Returns whether it must be done again, because a standby has yet to bring an agent back.
    pub(crate) async fn compare_with(&self, peer: &Route) -> Result<bool, Refusal> {
        let mut residents: HashSet<AgentId> =
            self.journal.residents().await?.into_iter().map(|(id, _)| id).collect();
        let Seen { rows, entry } = self.ask_what_differs(peer, &residents).await?;
        for seen in &rows {
            if !residents.contains(&seen.id) && self.journal.is_resident(seen.id).await? {
                residents.insert(seen.id);
            }
        }
        if let Some(entry) = entry {
            self.cluster.members.check_log(entry).await?;
        }
        let mut losses = self.losses.lock().await;
        let (known, mut is_open) = (losses.len(), false);
        for seen in &rows {
            let loss = match residents.contains(&seen.id) {
                true => self.compare_resident(seen, &rows, losses.contains_key(&seen.id)).await,
                false => self.compare_unknown(seen, &mut is_open).await,
            };
            // An agent with damaged records runs nowhere, so it can do no harm.
            losses.extend(loss.unwrap_or_default().map(|loss| (seen.id, format!("{} {loss}", seen.name))));
        }
        if losses.len() > known {
            self.tell_user(&losses).await;
        }
        files::discard(&self.home.restore_mark());
        Ok(is_open)
    }

    /// Names the agents in memory, and the shelved ones only of those buckets whose digests differ.
    async fn ask_what_differs(&self, peer: &Route, residents: &HashSet<AgentId>) -> Result<Seen, Refusal> {
        let (here, directory) = (self.cluster.id, &self.cluster.directory);
        let ask = async |rows: Vec<Row>, bucket: Option<Bucket>| {
            let agents = rows.iter().map(|row| (row.id, row.version, row.last_record)).collect();
            match peer.call(&PeerRequest::Seen(Json(Claims { agents, bucket }))).await? {
                PeerReply::Seen(Json(seen)) => Ok(seen),
                _ => Err(cluster::unexpected_reply::<Refusal>()),
            }
        };
        let mut outline = directory.outline();
        outline.in_memory.retain(|row| row.node == here || residents.contains(&row.id));
        let disputed = outline.disputed(here, &self.cluster.digests_of(peer, &outline).await?);
        let mut seen = ask(outline.in_memory, None).await?;
        for bucket in disputed {
            seen.rows.extend(ask(directory.bucket(here, bucket), Some(bucket)).await?.rows);
        }
        let mut ids = HashSet::new();
        seen.rows.retain(|row| ids.insert(row.id));
        Ok(seen)
    }

    async fn compare_resident(
        &self,
        seen: &Summary,
        all_seen: &[Summary],
        is_reported: bool,
    ) -> Result<Option<String>, JournalError> {
        let Self { settings, journal, cluster, agents, .. } = self;
        let is_here = seen.node == cluster.id;
        if is_here && !seen.written_off && journal.has_record(seen.id, seen.version, seen.last_record).await?
        {
            return Ok(None);
        }
        let agent = journal.load(seen.id).await?;
        // A sealed agent learns from raft how its move has ended.
        let is_sealed = agent.departure().is_some_and(|departure| departure.sealed);
        let Some((own, profile)) = agent.summary().zip(agent.profile()).filter(|_| !is_sealed) else {
            return Ok(None);
        };
        if !is_here {
            if seen.epoch > agent.arrival_epoch() && !agents.has_given_up(seen.id) {
                cluster.absorb([seen.clone()], None);
                step_down::keep_changes(cluster, settings, agents, profile, own.epoch, seen.node).await;
                agents.give_up(seen.id, seen.node);
            }
            return Ok(None);
        }
        // After `troupe restore` a busy agent is told at once, before any peer can say what it has lost.
        let is_half_told = self.restored_at.is_some_and(|at| own.rolled_back >= at) && !is_reported;
        let is_news = (seen.epoch, seen.rolled_back) >= (own.epoch, own.rolled_back) || is_half_told;
        // An agent that was told before a restart has still not acted, if this node has had no lease since.
        if is_news || (own.rolled_back > seen.rolled_back && !is_reported && !self.lease.is_held()) {
            self.yield_to_standby(seen);
        }
        if !is_news || agent.is_deleted() {
            return Ok(None);
        }
        let known = cluster.directory.children_with_tombstones(seen.id);
        let reported = all_seen.iter().filter(|row| row.parent == Some(seen.id));
        let children = known.iter().map(Arc::as_ref).chain(reported).filter(|row| row.node != cluster.id);
        let (deleted, children): (Vec<_>, Vec<_>) = children.partition(|row| row.status == Status::Deleted);
        let deleted_children: Vec<AgentId> = deleted.iter().map(|row| row.id).collect();
        let rollback = Rollback {
            epoch: seen.epoch,
            rolled_back: seen.rolled_back,
            last_seen: Some(seen.last_record),
            was_ended: matches!(seen.status, Status::Stopped | Status::Deleted),
            children: children
                .iter()
                .filter(|row| !deleted_children.contains(&row.id))
                .map(|row| (row.id, row.name.clone()))
                .collect(),
            deleted_children,
        };
        agents.wake_with(seen.id, Input::RolledBack(Box::new(rollback)));
        Ok(Some(match seen.status {
            Status::Deleted => "was deleted later, and is now stopped".to_owned(),
            _ if seen.replicated => "goes on from its standby's copy, if that is up".to_owned(),
            _ => "has lost its later work, and is told so".to_owned(),
        }))
    }

    /// For an agent that the peer has seen here, and of which there are no records.
    async fn compare_unknown(
        &self,
        seen: &Summary,
        is_open: &mut bool,
    ) -> Result<Option<String>, JournalError> {
        let Self { journal, cluster, agents, .. } = self;
        // The fact is read first, since the commit that installs an agent also removes it.
        if seen.node != cluster.id
            || journal.get::<serde_json::Value>(Fact::Arrival, seen.id.to_string()).await?.is_some()
            || journal.has_record(seen.id, 1, Timestamp::default()).await?
        {
            return Ok(None);
        }
        let was_taken_over =
            |known: &Row| !known.is_born() && known.node != cluster.id && known.epoch >= seen.epoch;
        if cluster
            .directory
            .get(seen.id)
            .is_some_and(|known| known.stage() >= seen.stage() || was_taken_over(&known))
        {
            return Ok(None);
        }
        if seen.status == Status::Deleted {
            cluster.directory.merge(seen.clone(), false);
            return Ok(None);
        }
        let is_catching_up = clock::now().millis_since(cluster.started) < clock::millis(CATCHING_UP);
        if seen.replicated && (is_catching_up || cluster.has_standby(seen)) {
            self.yield_to_standby(seen);
            *is_open = true;
            return Ok(None);
        }
        cluster.write_off(seen);
        if let Some(parent) = seen.parent {
            let (id, reason) = (
                seen.id,
                format!("its node, {}, was restored from a backup that does not have it", cluster.name),
            );
            drop(agents.user_outbox().tell(move |user_outbox| user_outbox.report_lost(parent, id, reason)));
        }
        Ok(Some("is not in the backup, and is lost".to_owned()))
    }

    /// The standby has what this node has lost, and takes over once the lease lapses.
    fn yield_to_standby(&self, seen: &Summary) {
        if seen.replicated && seen.status != Status::Deleted {
            self.lease.withheld.send_replace(true);
        }
    }

    async fn tell_user(&self, losses: &BTreeMap<AgentId, String>) {
        let mut lines: Vec<String> = losses.values().take(NAMED).cloned().collect();
        lines.extend((losses.len() > NAMED).then(|| format!("and {} more", losses.len() - NAMED)));
        let note =
            format!("Node {} was restored to an earlier state: {}.", self.cluster.name, lines.join("; "));
        tracing::warn!("{note}");
        let name = format!("restored-{}", self.cluster.started.0);
        if let Err(error) = Unreplicated::of(&self.settings).leave_note(name, note).await {
            tracing::error!("cannot leave that note for `troupe status`: {error}");
        }
    }
}
