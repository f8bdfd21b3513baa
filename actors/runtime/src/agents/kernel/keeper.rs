//! The node's dealings with its keeper that belong to no one agent.

use std::sync::Arc;

use troupe_kernel::{
    Secret,
    keeper::{KeeperLink, Rules},
};
use troupe_protocol::{AgentId, jobs::JobCause};

use crate::{
    agents::{
        handle::AgentError,
        registry::Agents,
        slot::Job,
        worker::{Poke, WorkerDeps},
    },
    support::settings::{Current, Settings},
};

pub(crate) async fn follow_keeper(deps: Arc<WorkerDeps>) {
    tokio::join!(send_rules(&deps.agents.keeper, &deps.settings), pass_on_news(&deps));
}

pub(super) fn rules(current: &Current) -> Rules {
    let configured = current.config.repl.memory_limit_mb.map(|megabytes| u64::from(megabytes) << 20);
    Rules {
        keys: current.keys().iter().map(|key| Secret::after("", key)).collect(),
        secrets: current.secrets().to_vec(),
        memory_limit: configured.or_else(|| Some(troupe_kernel::total_memory()? / 2)),
    }
}

async fn send_rules(keeper: &KeeperLink, settings: &Settings) {
    let mut changes = settings.changes();
    loop {
        let current = changes.borrow_and_update().clone();
        keeper.set_rules(rules(&current));
        if changes.changed().await.is_err() {
            return;
        }
    }
}

/// Wakes the agents whose kernels or jobs have outlived the last node, and then those whose jobs or memory change.
async fn pass_on_news(deps: &WorkerDeps) {
    let Agents { keeper, cluster, .. } = &*deps.agents;
    // A worker may have gone to sleep before the keeper saw that its memory was free.
    let shows_memory =
        |id| cluster.directory.get(id).is_some_and(|row| row.node == cluster.id && row.memory > 0);
    let mut agents = keeper.agents();
    loop {
        for id in agents {
            if let Some(slot) = deps.agents.awake.get(&id) {
                slot.worker.cast(Poke);
            } else if !keeper.holds(id) && !shows_memory(id) {
                continue;
            } else if cluster.directory.get(id).is_none() {
                deps.agents.abandon_processes(id, JobCause::Stopped);
            } else if let Err(AgentError::Moved | AgentError::Deleted(_) | AgentError::Refused(_)) =
                deps.agents.submit(id, Job::wake())
            {
                deps.agents.abandon_processes(id, JobCause::Stopped);
            }
        }
        agents = keeper.news().await;
    }
}

impl Agents {
    /// Kills the kernel and the jobs of an agent that has no worker to record their end.
    pub(in crate::agents) fn abandon_processes(&self, id: AgentId, cause: JobCause) {
        self.keeper.release(id);
        drop(self.keeper.kill_jobs(id, cause));
        for ended in self.keeper.jobs(id).iter().filter(|report| report.end.is_some()) {
            self.keeper.forget_job(id, ended.job.id);
        }
    }
}
