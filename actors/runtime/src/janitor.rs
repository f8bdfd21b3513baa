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
    AgentId,
    agent::{KernelState, Status},
};

use crate::{clock, directory::Row, files, moves, node::Shared, worktrees};

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The folders of a session that hold artifacts.
const ARTIFACTS: [&str; 3] = ["output", "results", "outgoing"];
/// A context is staged a moment before its agent is admitted. After this long, that is not going to happen.
const ORPHAN_AGE: Duration = Duration::from_secs(3600);
/// An agent that is moving in has been recorded as this node's well before its context is this old.
const SPENT_AGE: Duration = Duration::from_secs(5);

pub(crate) async fn run(node: Arc<Shared>) {
    let mut changes = node.settings.changes();
    let ages = |config: &Config| (config.session.artifact_retention, config.harness.snapshot_ttl);
    loop {
        let (retention, snapshot_ttl) = ages(&node.settings.current().config);
        let sweeping = node.clone();
        files::blocking(move || sweep(&sweeping, retention, snapshot_ttl)).await;
        let shortest = retention.into_iter().chain(snapshot_ttl).min().unwrap_or(Duration::MAX);
        let edited = changes.wait_for(|current| ages(&current.config) != (retention, snapshot_ttl));
        let _ = tokio::time::timeout((shortest / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE), edited).await;
    }
}

fn sweep(node: &Shared, retention: Option<Duration>, snapshot_ttl: Option<Duration>) {
    let rows = node.directory.all();
    let now = clock::now();
    // An agent may read a relative's files, so a family's artifacts last while any of it is in use.
    let in_use = rows.iter().filter(|row| {
        let is_recent = retention.is_none_or(|age| now.millis_since(row.updated) < clock::millis(age));
        is_recent || !row.settled || row.kernel == KernelState::Live
    });
    let families_in_use: HashSet<AgentId> = in_use.map(|row| row.root).collect();

    for row in rows.iter().filter(|row| row.node == node.id && row.version > 0) {
        let session = Path::new(&row.session_dir);
        if let Some(ttl) = snapshot_ttl {
            troupe_kernel::expire_snapshots(session, ttl);
        }
        // A kernel that was killed in the middle of a spawn leaves the child's context here.
        let outgoing = session.join("outgoing");
        if row.kernel != KernelState::Live && is_older(&outgoing, SPENT_AGE) {
            files::discard(&outgoing);
        }
        if !families_in_use.contains(&row.root) {
            ARTIFACTS.iter().for_each(|folder| files::discard(&session.join(folder)));
        }
    }

    if node.cluster.endpoint.is_some() {
        moves::sweep_left_behind(node);
        sweep_spent_contexts(node);
    }

    // A child's placeholder is made again only when its parent wakes, which has not happened at start-up.
    if now.millis_since(node.started) > clock::millis(ORPHAN_AGE) / 2 {
        let contexts = files::entries(&node.home.contexts_dir());
        contexts
            .filter(|path| owner(node, path).is_none() && is_older(path, ORPHAN_AGE))
            .for_each(|path| files::discard(&path));
        worktrees::sweep(node);
        crate::skills::sweep(node);
    }
}

/// Removes the contexts that a takeover stranded: those of children that were then born on another node.
fn sweep_spent_contexts(node: &Shared) {
    for path in files::entries(&node.home.contexts_dir()) {
        let Some(row) = owner(node, &path) else { continue };
        let is_elsewhere = row.node != node.id
            && row.version > 0
            && node.cluster.members.owner(row.id).is_none_or(|owner| owner.node != node.id);
        if (is_elsewhere || row.status == Status::Deleted) && is_older(&path, SPENT_AGE) {
            files::discard(&path);
        }
    }
}

fn owner(node: &Shared, context: &Path) -> Option<Row> {
    node.directory.get(context.file_name()?.to_str()?.parse().ok()?)
}

fn is_older(path: &Path, than: Duration) -> bool {
    let modified = path.metadata().and_then(|file| file.modified());
    modified.is_ok_and(|at| SystemTime::now().duration_since(at).is_ok_and(|age| age > than))
}
