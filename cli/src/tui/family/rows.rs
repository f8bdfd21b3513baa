//! Builds the tree's rows: their order, folding, filtering and totals.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use troupe_protocol::{AgentId, agent::Status, client::AgentInfo, conversation::Usage};

use super::Tree;

/// A branch shows only this many of the levels above it.
const BRANCH_LEVELS: usize = 6;

#[derive(Default)]
pub(super) struct Outline {
    pub(super) rows: Vec<Row>,
    /// Every agent in the tree's order, whatever is folded or filtered.
    pub(super) order: Vec<AgentId>,
    pub(super) total: Counts,
    pub(super) by_node: BTreeMap<String, Counts>,
    pub(super) stopped_families: usize,
}

pub(super) struct Row {
    pub(super) id: AgentId,
    pub(super) branch: String,
    /// The agent and its descendants.
    pub(super) family: Counts,
    pub(super) is_folded: bool,
    /// Whether it matches the filter. If not, it is shown only as the ancestor of a match.
    pub(super) matches: bool,
}

#[derive(Default, Clone, Copy, derive_more::AddAssign)]
pub(super) struct Counts {
    pub(super) agents: usize,
    pub(super) running: usize,
    pub(super) blocked: usize,
    pub(super) queued: usize,
    pub(super) failed: usize,
    pub(super) unreachable: usize,
    pub(super) stopped: usize,
    pub(super) usage: Usage,
}

impl Counts {
    fn of(agent: &AgentInfo) -> Self {
        let is = |status| usize::from(agent.status == status);
        let blocked = usize::from(super::styles::is_blocked(agent));
        Self {
            agents: 1,
            running: is(Status::Running).saturating_sub(blocked),
            blocked,
            queued: is(Status::Queued).saturating_sub(blocked),
            failed: is(Status::Failed),
            unreachable: is(Status::Unreachable),
            stopped: is(Status::Stopped),
            usage: agent.spending(),
        }
    }
}

struct Entry<'a> {
    agent: &'a AgentInfo,
    /// The parent's index, which is lower than this one's.
    parent: Option<usize>,
    family: Counts,
    matches: bool,
    /// The last child that the filter keeps.
    last_child: Option<usize>,
}

impl Outline {
    pub(super) fn of(tree: &Tree) -> Self {
        let words: Vec<String> = tree.filter.split_whitespace().map(str::to_lowercase).collect();
        let mut entries = in_order(&tree.agents, &words);
        for index in (0..entries.len()).rev() {
            let Entry { parent: Some(parent), family, matches, last_child, .. } = entries[index] else {
                continue;
            };
            entries[parent].family += family;
            if matches || last_child.is_some() {
                entries[parent].last_child.get_or_insert(index);
            }
        }

        let mut outline = Self::default();
        // What the rows of each agent's children begin with, if they have rows.
        let mut stems: Vec<Option<String>> = vec![None; entries.len()];
        let mut is_left_out = false;
        for (index, entry) in entries.iter().enumerate() {
            let Entry { agent, family, matches, .. } = *entry;
            if entry.parent.is_none() {
                is_left_out = tree.is_cluster && !tree.shows_stopped && family.stopped == family.agents;
                outline.stopped_families += usize::from(is_left_out);
            }
            if is_left_out {
                continue;
            }
            outline.order.push(agent.id);
            outline.total += Counts::of(agent);
            *outline.by_node.entry(agent.node.clone()).or_default() += Counts::of(agent);
            if !matches && entry.last_child.is_none() {
                continue;
            }
            let (branch, stem) = match entry.parent.map(|parent| (&stems[parent], entries[parent].last_child))
            {
                None => (String::new(), String::new()),
                Some((None, _)) => continue,
                Some((Some(stem), last)) if last == Some(index) => (format!("{stem}└ "), format!("{stem}  ")),
                Some((Some(stem), _)) => (format!("{stem}├ "), format!("{stem}│ ")),
            };
            let is_folded = words.is_empty() && family.agents > 1 && tree.folded.contains(&agent.id);
            let excess = stem.chars().count().saturating_sub(2 * BRANCH_LEVELS);
            stems[index] = (!is_folded).then(|| stem.chars().skip(excess).collect());
            outline.rows.push(Row { id: agent.id, branch, family, is_folded, matches });
        }
        outline
    }
}

/// Depth first, and oldest first. An agent whose parent is not among them counts as a root.
fn in_order<'a>(agents: &'a HashMap<AgentId, AgentInfo>, words: &[String]) -> Vec<Entry<'a>> {
    let mut children =
        agents.values().into_group_map_by(|agent| agent.parent.filter(|parent| agents.contains_key(parent)));
    let mut newest_first = |parent| {
        let found = children.remove(&parent).into_iter().flatten();
        // By length before spelling, so that `worker-9` precedes `worker-10`.
        found.sorted_by_key(|&agent| (agent.created, agent.name.len(), &agent.name, agent.id)).rev()
    };
    let mut pending: Vec<(Option<usize>, &AgentInfo)> = newest_first(None).map(|root| (None, root)).collect();
    let mut entries = Vec::with_capacity(agents.len());
    while let Some((parent, agent)) = pending.pop() {
        pending.extend(newest_first(Some(agent.id)).map(|child| (Some(entries.len()), child)));
        entries.push(Entry {
            agent,
            parent,
            family: Counts::of(agent),
            matches: matches_filter(agent, words),
            last_child: None,
        });
    }
    entries
}

fn matches_filter(agent: &AgentInfo, words: &[String]) -> bool {
    if words.is_empty() {
        return true;
    }
    let AgentInfo { id, name, node, model, activity, blocked_reason, .. } = agent;
    let (status, blocked_reason) =
        (super::styles::status(agent), blocked_reason.as_deref().unwrap_or_default());
    let text = format!("{name}@{node} {status} {model} {activity} {blocked_reason}").to_lowercase();
    let id = id.to_string();
    // A short word would match some id by chance.
    words.iter().all(|word| text.contains(word) || (word.len() >= 4 && id.starts_with(word)))
}
