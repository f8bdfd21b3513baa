//! Removing old files. It never takes what an agent needs to go on: its records, transcript, workspace,
//! context and newest snapshot stay until the agent is deleted.

use std::{
    collections::HashSet,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use troupe_config::Config;
use troupe_protocol::{
    AgentId, Timestamp,
    agent::{KernelState, Status},
};

use crate::{
    cluster::{Cluster, directory::Row},
    services::{skills::Skills, worktrees::Worktrees},
    storage::{
        home::Home,
        journal::Journal,
        session::{self, SessionDir},
    },
    support::{clock, files, settings::Settings},
};

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// A context is staged just before its agent is admitted. An older context with no agent is an orphan.
const ORPHAN_AGE: Duration = Duration::from_secs(3600);
/// An agent that is moving in has been recorded as this node's well before its context is this old.
const SPENT_AGE: Duration = Duration::from_secs(5);

pub(super) struct Janitor {
    pub(super) home: Home,
    pub(super) settings: Settings,
    pub(super) journal: Journal,
    pub(super) cluster: Arc<Cluster>,
    pub(super) worktrees: Arc<Worktrees>,
    pub(super) skills: Arc<Skills>,
}

impl Janitor {
    pub(super) async fn run(self: Arc<Self>) {
        let mut changes = self.settings.changes();
        let ages = |config: &Config| (config.session.artifact_retention, config.harness.snapshot_ttl);
        // The first sweep leaves out what costs as much as there are shelved agents, to keep a start light.
        let mut is_whole = self.cluster.directory.count_shelved() == 0;
        loop {
            let (retention, snapshot_ttl) = ages(&self.settings.current().config);
            let sweeping = self.clone();
            files::blocking(move || sweeping.sweep(retention, snapshot_ttl, is_whole)).await;
            if let Err(error) = self.journal.drop_old_spending(clock::now()).await {
                tracing::warn!("cannot drop what deleted agents spent long ago: {error}");
            }
            is_whole = true;
            let shortest = retention.into_iter().chain(snapshot_ttl).min().unwrap_or(Duration::MAX);
            let edited = changes.wait_for(|current| ages(&current.config) != (retention, snapshot_ttl));
            let _ = tokio::time::timeout((shortest / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE), edited).await;
        }
    }

    /// `rows` are whole families.
    fn sweep_sessions(
        &self,
        mut rows: Vec<Row>,
        retention: Option<Duration>,
        snapshot_ttl: Option<Duration>,
    ) {
        rows.retain(|row| row.status != Status::Deleted);
        let now = clock::now();
        // An agent may read a relative's files, so a family's artifacts last while any of it is in use.
        let in_use = rows.iter().filter(|row| {
            let is_recent = retention.is_none_or(|age| now.millis_since(row.updated) < clock::millis(age));
            is_recent || !row.settled || row.kernel == KernelState::Live
        });
        let families_in_use: HashSet<AgentId> = in_use.map(|row| row.root).collect();

        for row in rows.iter().filter(|row| row.node == self.cluster.id && row.is_born()) {
            let session = SessionDir::new(&row.session_dir);
            if let Some(ttl) = snapshot_ttl {
                troupe_kernel::expire_snapshots(session.path(), ttl);
            }
            // A kernel that was killed in the middle of a spawn leaves the child's context here.
            let outgoing = session.path().join(session::OUTGOING);
            if row.kernel != KernelState::Live && is_older(&outgoing, SPENT_AGE) {
                files::discard(&outgoing);
            }
            if !families_in_use.contains(&row.root) {
                session.artifacts().iter().for_each(|folder| files::discard(folder));
            }
        }
    }

    fn sweep(&self, retention: Option<Duration>, snapshot_ttl: Option<Duration>, is_whole: bool) {
        let parts =
            self.cluster.directory.parts(Timestamp::default()).take(if is_whole { usize::MAX } else { 1 });
        parts.for_each(|rows| self.sweep_sessions(rows, retention, snapshot_ttl));
        // The rest removes what belongs to no agent.
        if self.cluster.directory.has_unreadable_rows() {
            return;
        }

        if self.cluster.endpoint.is_some() {
            if is_whole {
                self.sweep_left_behind();
            }
            self.sweep_spent_contexts();
        }

        // A child's placeholder is made again only when its parent wakes, which has not happened at start-up.
        if clock::now().millis_since(self.cluster.started) > clock::millis(ORPHAN_AGE) / 2 {
            let contexts = files::entries(&self.home.contexts_dir());
            contexts
                .filter(|path| self.owner(path).is_none() && is_older(path, ORPHAN_AGE))
                .for_each(|path| files::discard(&path));
            self.worktrees.sweep();
            self.skills.sweep();
        }
    }

    /// Removes the session folders of agents that have left, once no agent works in them.
    fn sweep_left_behind(&self) {
        for session in files::entries(&self.settings.session_root()).map(SessionDir::new) {
            if session.is_left_behind() && !self.cluster.directory.has_workspace_sharers(&session, None) {
                files::discard(session.path());
            }
        }
    }

    /// Removes the contexts that a takeover stranded: those of children that were then born on another node.
    fn sweep_spent_contexts(&self) {
        for path in files::entries(&self.home.contexts_dir()) {
            let Some(row) = self.owner(&path) else { continue };
            let is_elsewhere = row.node != self.cluster.id
                && row.is_born()
                && self.cluster.members.owner(row.id).is_none_or(|owner| owner.node != self.cluster.id);
            if (is_elsewhere || row.status == Status::Deleted) && is_older(&path, SPENT_AGE) {
                files::discard(&path);
            }
        }
    }

    fn owner(&self, context: &Path) -> Option<Row> {
        self.cluster.directory.get(context.file_name()?.to_str()?.parse().ok()?)
    }
}

fn is_older(path: &Path, than: Duration) -> bool {
    let modified = path.metadata().and_then(|file| file.modified());
    modified.is_ok_and(|at| SystemTime::now().duration_since(at).is_ok_and(|age| age > than))
}
