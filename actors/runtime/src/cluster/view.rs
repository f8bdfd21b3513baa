//! Agents as a user sees them: a row, with what the cluster knows of its node.

use troupe_core::failover::Group;
use troupe_protocol::{
    AgentId, Refusal,
    agent::{Status, Summary},
    client::AgentInfo,
    replica::Standby,
};

use super::{
    Cluster,
    directory::{self, Row},
};
use crate::support::clock;

impl Cluster {
    /// Finds an agent from what a user typed, and has its family in memory for whatever comes next.
    pub(crate) fn resolve(&self, agent: &str) -> Result<Row, Refusal> {
        let row = directory::resolve(&self.directory, agent, |node| self.node_name(node))?;
        self.directory.recall(row.root, clock::now());
        Ok(row)
    }

    /// Refuses an agent that is unknown or deleted.
    pub(crate) fn row(&self, id: AgentId) -> Result<Row, Refusal> {
        self.resolve(&id.to_string())
    }

    pub(crate) fn status_of(&self, row: &Summary) -> Status {
        match self.is_up(row.node) {
            true => row.status,
            false if self.fate(row.id).is_some() => Status::Failed,
            false => Status::Unreachable,
        }
    }

    pub(crate) fn describe(&self, row: &Summary) -> AgentInfo {
        let fate = (row.node != self.id).then(|| self.fate(row.id)).flatten();
        let settled = row.settled || fate.is_some();
        AgentInfo {
            id: row.id,
            name: row.name.clone(),
            parent: row.parent,
            depth: row.depth,
            node: self.node_name(row.node),
            model: row.model.clone(),
            thinking: row.thinking,
            status: self.status_of(row),
            kernel: row.kernel,
            usage: row.usage,
            budget: row.budget,
            max_cost: row.max_cost,
            deleted_usage: self.directory.deleted_usage(row),
            warning: row.warning.clone(),
            standby: row.replicated.then(|| self.standby_of(row)),
            goal: row.goal.clone(),
            autonomous: row.autonomous.clone(),
            context: row.context,
            jobs: row.jobs.clone(),
            memory: if self.is_up(row.node) { row.memory } else { 0 },
            unmerged: row.unmerged,
            task: row.task.clone(),
            needs_you: row.needs_you.clone(),
            settled,
            waiting: row.waiting,
            activity: fate.unwrap_or_else(|| row.activity.clone()),
            blocked_reason: match self.is_up(row.node) {
                false if !settled => {
                    Some(format!("waiting for node {}, which is down", self.node_name(row.node)))
                }
                false => None,
                true => row.blocked_reason.clone(),
            },
            cwd: row.cwd.clone(),
            began_in: row.began_in.clone(),
            session_dir: row.session_dir.clone(),
            created: row.created,
            updated: row.updated,
        }
    }

    fn standby_of(&self, row: &Summary) -> Standby {
        let assignment = self.assignment(Group { owner: row.node, root: row.root });
        Standby {
            node: assignment
                .filter(|assignment| !assignment.taken)
                .map(|assignment| self.node_name(assignment.standby)),
            lag_millis: row.behind_since.map_or(0, |since| clock::now().millis_since(since)),
        }
    }
}
