//! Removing old files. It never takes what an agent needs to go on: its records, transcript, workspace,
//! context and newest snapshot stay until the agent is deleted.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use troupe_config::Config;
use troupe_protocol::{AgentId, agent::KernelState};

use crate::{clock, files, moves, node::Shared, worktrees};

const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The folders of a session that hold artifacts.
const ARTIFACTS: [&str; 3] = ["output", "results", "outgoing"];
/// A context is staged a moment before its agent is admitted. After this long, that is not going to happen.
const ORPHAN_AGE: Duration = Duration::from_secs(3600);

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
        if !families_in_use.contains(&row.root) {
            ARTIFACTS.iter().for_each(|folder| files::discard(&session.join(folder)));
        }
    }

    if node.cluster.endpoint.is_some() {
        moves::sweep_left_behind(node);
    }

    let owner = |path: &PathBuf| node.directory.get(path.file_name()?.to_str()?.parse().ok()?);
    let is_old = |path: &PathBuf| {
        let modified = path.metadata().and_then(|file| file.modified());
        modified.is_ok_and(|at| SystemTime::now().duration_since(at).is_ok_and(|age| age > ORPHAN_AGE))
    };
    // A child's placeholder is made again only when its parent wakes, which has not happened at start-up.
    if now.millis_since(node.started) > clock::millis(ORPHAN_AGE) / 2 {
        let contexts = files::entries(&node.home.contexts_dir());
        contexts.filter(|path| owner(path).is_none() && is_old(path)).for_each(|path| files::discard(&path));
        worktrees::sweep(node);
        crate::skills::sweep(node);
    }
}
