//! When an agent's variables and workspace are sent to its standby, and how far behind they are.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;
use troupe_core::Profile;
use troupe_protocol::{
    AgentId, NodeId, Refusal, Timestamp,
    agent::{KernelState, Status},
};

use super::{
    replication::ReplicationGroup,
    upload::{self, Upload},
};
use crate::{clock, cluster::Route, directory::Row, node::Shared, worktrees};

const AGENTS_AT_ONCE: usize = 4;
/// A save may follow its cell by this much, and a kernel may save and end before anyone looks.
const SAVES_FOLLOW_FOR: Duration = Duration::from_secs(5);
/// Looking at a workspace takes several runs of git, so a burst of cells shares one look.
const BETWEEN_COPIES: Duration = Duration::from_millis(750);
/// How often the workspace is copied in the middle of a turn with no cell's end.
const DURING_LONG_CELLS: Duration = Duration::from_secs(10);
/// Files that cannot be copied are left alone for so many times as long as the attempt took.
const REST_PER_FAILURE: u32 = 9;
const SCANS_KEPT_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct FileSyncs(Mutex<HashMap<AgentId, FileSync>>);

struct FileSync {
    profile: Arc<Profile>,
    behind_since: Option<Timestamp>,
    is_workspace_due: bool,
    last_active: Instant,
    workspace_copied: Instant,
    rests_until: Instant,
    copy: Arc<tokio::sync::Mutex<Upload>>,
}

impl FileSyncs {
    pub(super) fn enlist(&self, profile: &Arc<Profile>) {
        let now = Instant::now();
        let fresh = || FileSync {
            profile: profile.clone(),
            behind_since: None,
            is_workspace_due: false,
            last_active: now,
            workspace_copied: now,
            rests_until: now,
            copy: Arc::default(),
        };
        self.0.lock().entry(profile.spec.id).or_insert_with(fresh).profile = profile.clone();
    }

    pub(super) fn forget(&self, agent: AgentId) {
        self.0.lock().remove(&agent);
    }

    pub(super) fn knows(&self, agent: AgentId) -> bool {
        self.0.lock().contains_key(&agent)
    }

    pub(super) fn any_model(&self) -> Option<String> {
        self.0.lock().values().next().map(|file_sync| file_sync.profile.spec.model.clone())
    }

    pub(super) fn behind_since(&self, agent: AgentId) -> Option<Timestamp> {
        self.0.lock().get(&agent)?.behind_since
    }

    pub(super) fn note_cell(&self, node: &Shared, agent: AgentId) {
        for id in [agent, keeper(node, agent)] {
            self.update(id, |file_sync| {
                (file_sync.is_workspace_due, file_sync.last_active) = (true, Instant::now());
                file_sync.behind_since.get_or_insert_with(clock::now);
            });
        }
    }

    /// The standby may hold files from an earlier time as standby.
    pub(super) fn note_stale(&self, agent: AgentId) {
        self.update(agent, |file_sync| (file_sync.is_workspace_due, file_sync.copy) = (true, Arc::default()));
    }

    fn update<T>(&self, agent: AgentId, change: impl FnOnce(&mut FileSync) -> T) -> Option<T> {
        self.0.lock().get_mut(&agent).map(change)
    }
}

/// The parent's copy holds the folder `cwd` of a child on `home`. One that is leaving takes its copy along.
pub(super) fn is_host(parent: &Row, home: NodeId, cwd: &str) -> bool {
    !parent.moving && parent.node == home && parent.cwd == cwd
}

/// The agent whose copy holds this one's working folder: the topmost here that shares it.
fn keeper(node: &Shared, agent: AgentId) -> AgentId {
    let shared_with =
        |row: &Row| node.directory.get(row.parent?).filter(|parent| is_host(parent, row.node, &row.cwd));
    std::iter::successors(node.directory.get(agent), shared_with).last().map_or(agent, |row| row.id)
}

/// Files that cannot be copied must not keep the records from counting, so the standby then gets none.
pub(super) async fn send_first(
    node: &Arc<Shared>,
    replication: &ReplicationGroup,
    route: &Route,
    profile: &Arc<Profile>,
) -> Result<(), Refusal> {
    super::restore_shared_folder(node, profile).await;
    let lock = replication
        .file_syncs
        .update(profile.spec.id, |file_sync| file_sync.copy.clone())
        .unwrap_or_default();
    let mut copy = lock.clone().lock_owned().await;
    copy.forget_standby();
    match upload::send(node, route, profile, copy, true).await {
        Err(refusal) if !worktrees::is_lasting(&refusal) => Err(refusal),
        Err(refusal) => {
            tracing::warn!("the files of {} cannot be copied to its standby: {refusal}", profile.spec.name);
            replication.file_syncs.note_cell(node, profile.spec.id);
            match lock.lock().await.has_arrived() {
                true => Ok(()),
                false => upload::send_empty(route, profile).await,
            }
        }
        sent => sent,
    }
}

/// Sends the workspace out of turn. One that cannot be copied at all is no reason to wait.
pub(super) async fn send_now(
    node: &Arc<Shared>,
    replication: &ReplicationGroup,
    route: &Route,
    profile: &Arc<Profile>,
) -> Result<(), Refusal> {
    replication.file_syncs.enlist(profile);
    let lock = replication
        .file_syncs
        .update(profile.spec.id, |file_sync| file_sync.copy.clone())
        .unwrap_or_default();
    match upload::send(node, route, profile, lock.lock_owned().await, true).await {
        Err(refusal) if worktrees::is_lasting(&refusal) => Ok(()),
        sent => sent,
    }
}

pub(super) async fn send_changes(
    node: &Arc<Shared>,
    replication: &ReplicationGroup,
    route: &Route,
    rows: &[Row],
) -> Result<(), Refusal> {
    let now = Instant::now();
    let at_work: HashSet<AgentId> =
        rows.iter().filter(|row| row.status == Status::Running).map(|row| keeper(node, row.id)).collect();
    let due = |row: &Row| {
        let look = |file_sync: &mut FileSync| {
            if now < file_sync.rests_until {
                return None;
            }
            if row.kernel == KernelState::Live {
                file_sync.last_active = now;
            } else if file_sync.last_active + SCANS_KEPT_FOR < now && !file_sync.is_workspace_due {
                file_sync.copy = Arc::default();
            }
            let is_long = at_work.contains(&row.id) && file_sync.workspace_copied + DURING_LONG_CELLS < now;
            let has_rested = file_sync.workspace_copied + BETWEEN_COPIES < now;
            let with_workspace = has_rested && (std::mem::take(&mut file_sync.is_workspace_due) || is_long);
            (with_workspace || now < file_sync.last_active + SAVES_FOLLOW_FOR)
                .then(|| (file_sync.profile.clone(), file_sync.copy.clone(), with_workspace))
        };
        replication.file_syncs.update(row.id, look).flatten()
    };
    let sends = rows.iter().filter_map(due).map(|(profile, copy, with_workspace)| async move {
        let (id, began, watch) = (profile.spec.id, clock::now(), Instant::now());
        let sent = upload::send(node, route, &profile, copy.lock_owned().await, with_workspace).await;
        let has_caught_up = replication.file_syncs.update(id, |file_sync| {
            if let Err(refusal) = &sent {
                if worktrees::is_lasting(refusal) {
                    let rest = (watch.elapsed() * REST_PER_FAILURE).clamp(BETWEEN_COPIES, DURING_LONG_CELLS);
                    file_sync.rests_until = Instant::now() + rest;
                }
                file_sync.is_workspace_due |= with_workspace;
                file_sync.behind_since.get_or_insert(began);
                return false;
            }
            if with_workspace {
                file_sync.workspace_copied = Instant::now();
            }
            let still = if with_workspace { Some(began) } else { file_sync.behind_since };
            let before =
                std::mem::replace(&mut file_sync.behind_since, still.filter(|_| file_sync.is_workspace_due));
            before != file_sync.behind_since
        });
        if has_caught_up == Some(true) {
            // Its worker publishes the lag.
            drop(node.agent(id).act(|_| Ok(())));
        }
        match sent {
            // The lag shows it. Another standby would fare no better.
            Err(refusal) if worktrees::is_lasting(&refusal) => {
                tracing::debug!("the files of {} are not copied yet: {refusal}", profile.spec.name);
                Ok(())
            }
            sent => sent,
        }
    });
    let sends: Vec<_> = sends.collect();
    stream::iter(sends).buffer_unordered(AGENTS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}
