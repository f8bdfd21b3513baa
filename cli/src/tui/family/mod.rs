//! A family, or the whole cluster, as a live tree. It does no I/O: updates and keys go in, actions come out.

mod columns;
mod keys;
mod nodes;
mod rows;
mod screen;
mod strip;
mod styles;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use troupe_protocol::{
    AgentId,
    client::{AgentInfo, ClusterChange, NodeInfo},
};

use self::{
    keys::Prompt,
    rows::{Outline, Row},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Action {
    Open(AgentId),
    /// With `all`, it is for each descendant too.
    Message {
        to: AgentId,
        text: String,
        all: bool,
    },
    /// The user has confirmed it.
    Stop(AgentId),
    Interrupt(AgentId),
    Leave,
}

/// By default, a view of one family.
#[derive(Default)]
pub(crate) struct Tree {
    is_cluster: bool,
    agents: HashMap<AgentId, AgentInfo>,
    nodes: Vec<NodeInfo>,
    /// The agents that the node leaves out of the cluster's view.
    shelved: usize,
    folded: HashSet<AgentId>,
    filter: String,
    /// Whether the cluster's view has the families that are wholly stopped.
    shows_stopped: bool,
    outline: Outline,
    /// An index into the outline's rows, as is `top`, the first on screen.
    cursor: usize,
    top: usize,
    page: usize,
    /// Selected before its row had arrived.
    awaited: Option<AgentId>,
    prompt: Option<Prompt>,
    last_message: String,
    /// What came of an action. It is shown until the next key.
    pub notice: Option<String>,
}

impl Tree {
    pub(crate) fn of_cluster() -> Self {
        Self { is_cluster: true, ..Self::default() }
    }

    /// Replaces all the agents.
    pub(crate) fn update(&mut self, agents: Vec<AgentInfo>) {
        self.agents = agents.into_iter().map(|agent| (agent.id, agent)).collect();
        self.arrange();
    }

    /// Takes a reply to `WatchCluster`.
    pub(crate) fn apply(&mut self, change: ClusterChange) {
        (self.nodes, self.shelved) = (change.nodes, change.shelved);
        if change.first {
            return self.update(change.agents);
        }
        self.agents.extend(change.agents.into_iter().map(|agent| (agent.id, agent)));
        for id in change.deleted {
            self.agents.remove(&id);
        }
        self.arrange();
    }

    /// Unfolds whatever hides the agent.
    pub(crate) fn select(&mut self, agent: AgentId) {
        self.awaited = Some(agent);
        self.arrange();
    }

    fn current(&self) -> Option<&Row> {
        self.outline.rows.get(self.cursor)
    }

    /// The agent, then its ancestors.
    fn lineage(&self, agent: AgentId) -> impl Iterator<Item = AgentId> {
        std::iter::successors(Some(agent), |id| self.agents.get(id)?.parent).take(self.agents.len() + 1)
    }

    /// Rebuilds the rows, keeping the selected agent on the same screen line.
    fn arrange(&mut self) {
        let awaited = self.awaited.take_if(|id| self.agents.contains_key(id));
        let wanted = awaited.or(self.current().map(|row| row.id));
        let lineage: Vec<AgentId> = wanted.into_iter().flat_map(|id| self.lineage(id)).collect();
        if awaited.is_some() {
            self.folded.retain(|id| !lineage[1..].contains(id));
        }
        self.outline = Outline::of(self);
        let rows = &self.outline.rows;
        let found = lineage.iter().find_map(|id| rows.iter().position(|row| row.id == *id));
        let cursor = found.unwrap_or(self.cursor).min(rows.len().saturating_sub(1));
        if awaited.is_none() {
            self.top = (self.top + cursor).saturating_sub(self.cursor);
        }
        self.cursor = cursor;
    }
}
