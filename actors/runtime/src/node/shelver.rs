//! Keeps the directory's memory small, by shelving the families that have slept longest.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{
    agents::Agents,
    cluster::{Cluster, directory::Row},
    storage::journal::Journal,
    support::settings::Settings,
};

/// Other commits wait behind each of these.
const ROWS_PER_COMMIT: usize = 500;
/// Batches the changes of busy agents. It also lets a starting node first wake those with work.
const PAUSE: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub(super) async fn run(
    (cluster, journal, agents, settings): (Arc<Cluster>, Journal, Arc<Agents>, Settings),
) {
    let (directory, mut edits) = (&cluster.directory, settings.changes());
    let mut changes = directory.changes();
    // The row of a damaged agent says what only this run of the node knows.
    let is_damaged = |rows: &Vec<Row>| rows.iter().any(|row| agents.damage(row.id).is_some());
    let is_awake = |rows: &Vec<Row>| rows.iter().any(|row| agents.is_awake(row.id));
    loop {
        sleep(PAUSE).await;
        changes.mark_unchanged();
        let surplus = directory.surplus(settings.current().config.runtime.sleepers_in_memory);
        let (awake, asleep): (Vec<_>, Vec<_>) =
            surplus.into_iter().filter(|rows| !is_damaged(rows)).partition(is_awake);
        let mut asleep = asleep.into_iter().peekable();
        while asleep.peek().is_some() {
            let (mut batch, mut rows) = (Vec::new(), 0);
            while let Some(family) = asleep.next_if(|_| rows < ROWS_PER_COMMIT) {
                rows += family.len();
                batch.push(family);
            }
            if let Err(error) = directory.shelve(&journal, cluster.id, batch).await {
                tracing::warn!("cannot shelve the rows of sleeping agents: {error}");
                sleep(RETRY_AFTER).await;
                changes.mark_changed();
                break;
            }
        }
        // A worker goes to sleep with no change to its row.
        if awake.is_empty() {
            tokio::select! {
                _ = changes.changed() => {}
                _ = edits.changed() => {}
            }
        }
    }
}
