//! A parent's view of its children, built from their reports alone, so it holds across nodes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::Outcome,
    mail::{Body, Report},
};

use super::Agent;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Children {
    all: BTreeMap<AgentId, Child>,
    queue: VecDeque<AgentId>,
    /// Includes the queued children.
    unsettled: BTreeSet<AgentId>,
    /// The sum of theirs, and of those that were removed.
    #[serde(default)]
    cache_read: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Child {
    pub id: AgentId,
    pub name: String,
    pub queued: bool,
    /// The latest run that it is known to have begun. Reports arrive in any order, so this and `settled_run`
    /// only ever increase.
    pub(crate) run: u64,
    settled_run: u64,
    /// It is damaged or its node is gone. This is cleared if it reports another run.
    pub(crate) lost: bool,
    outcome: Option<Outcome>,
    admitted: u64,
    /// The tokens that it and its descendants have read from a cache.
    #[serde(default)]
    cache_read: u64,
    #[serde(default)]
    pub(super) shares_folder: bool,
    /// An undo is stopping it, so what it sends until then is dropped.
    #[serde(default)]
    pub(crate) is_undone: bool,
}

impl Child {
    /// Its latest answer, even if it is at work again.
    pub fn answer(&self) -> Option<&str> {
        match &self.outcome {
            Some(Outcome::Answered { answer }) => Some(answer),
            _ => None,
        }
    }

    /// Its last run ended at a limit, so it may be holding mail at the hop limit.
    pub(crate) fn is_at_a_limit(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Limited { .. }))
    }

    /// Whether the child was restored from a backup, and reports again what it has reported before.
    pub(crate) fn repeats_itself(&self, report: &Report) -> bool {
        report.restored_run.is_some_and(|run| run <= self.settled_run)
            && self.outcome.as_ref() == Some(&report.outcome)
    }

    pub(crate) fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref().filter(|_| self.settled_run >= self.run)
    }
}

impl Children {
    pub(crate) fn get(&self, id: AgentId) -> Option<&Child> {
        self.all.get(&id)
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Child> {
        self.all.values().find(|child| child.name == name)
    }

    pub(crate) fn ids(&self) -> Vec<AgentId> {
        self.all.keys().copied().collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn unsettled(&self) -> usize {
        self.unsettled.len()
    }

    pub(crate) fn running(&self) -> usize {
        self.unsettled.len().saturating_sub(self.queue.len())
    }

    pub(crate) fn has_unsettled_sharer(&self) -> bool {
        self.unsettled.iter().any(|id| self.all.get(id).is_some_and(|child| child.shares_folder))
    }

    pub(crate) fn admitted_after(&self, seq: u64) -> Vec<AgentId> {
        self.all.values().filter(|child| child.admitted > seq).map(|child| child.id).collect()
    }

    /// A child that has settled sends nothing when it is stopped.
    pub(super) fn set_undone(&mut self, id: AgentId, is_undone: bool) {
        self.update(id, |child| child.is_undone = is_undone && child.outcome().is_none());
    }

    pub(crate) fn next_queued(&self) -> Option<AgentId> {
        self.queue.front().copied()
    }

    pub(super) fn admit(&mut self, id: AgentId, name: String, queued: bool, admitted: u64) {
        let child = Child {
            id,
            name,
            queued,
            run: 1,
            settled_run: 0,
            lost: false,
            outcome: None,
            admitted,
            cache_read: 0,
            shares_folder: false,
            is_undone: false,
        };
        self.all.insert(id, child);
        self.unsettled.insert(id);
        if queued {
            self.queue.push_back(id);
        }
    }

    pub(super) fn enqueue(&mut self, id: AgentId) {
        if let Some(child) = self.all.get_mut(&id).filter(|child| !child.queued && child.outcome().is_none())
        {
            child.queued = true;
            self.queue.push_back(id);
        }
    }

    pub(super) fn dequeue(&mut self, id: AgentId) {
        if let Some(child) = self.all.get_mut(&id).filter(|child| child.queued) {
            child.queued = false;
            self.queue.retain(|&queued| queued != id);
        }
    }

    pub(super) fn expect_run(&mut self, id: AgentId, run: u64) {
        if let Some(child) = self.all.get_mut(&id).filter(|child| run > child.run) {
            (child.run, child.lost) = (run, false);
            self.unsettled.insert(id);
        }
    }

    pub(super) fn settle(&mut self, id: AgentId, run: u64, outcome: Outcome) {
        self.dequeue(id);
        if let Some(child) = self.all.get_mut(&id) {
            child.settled_run = child.settled_run.max(run);
            child.run = child.run.max(run);
            (child.outcome, child.lost) = (Some(outcome), false);
            if child.settled_run >= child.run {
                child.is_undone = false;
                self.unsettled.remove(&id);
            }
        }
    }

    pub(super) fn note_cache_read(&mut self, id: AgentId, total: u64) {
        if let Some(child) = self.all.get_mut(&id).filter(|child| total > child.cache_read) {
            self.cache_read = self.cache_read.saturating_add(total - child.cache_read);
            child.cache_read = total;
        }
    }

    pub(super) fn update(&mut self, id: AgentId, change: impl FnOnce(&mut Child)) {
        self.all.entry(id).and_modify(change);
    }

    pub(super) fn remove(&mut self, id: AgentId) {
        self.dequeue(id);
        self.all.remove(&id);
        self.unsettled.remove(&id);
    }
}

impl Agent {
    /// Oldest first.
    pub fn children(&self) -> Vec<&Child> {
        let mut children: Vec<_> = self.children.all.values().collect();
        children.sort_by_key(|child| child.admitted);
        children
    }

    pub fn child(&self, name_or_id: &str) -> Result<&Child, Refusal> {
        let by_id = name_or_id.parse().ok().and_then(|id| self.children.get(id));
        by_id.or_else(|| self.children.named(name_or_id)).ok_or_else(|| {
            RefusalKind::NotFound.because(format!(
                "you have no child {name_or_id:?}; it may have been deleted. `rlm.list_subagents()` lists your children."
            ))
        })
    }

    /// How a child's work ended, if it has settled and has acknowledged all our letters.
    pub fn child_outcome<'a>(&self, child: &'a Child) -> Option<&'a Outcome> {
        child.outcome().filter(|_| !self.awaits_ack_from(child.id))
    }

    pub(crate) fn family_cache_read(&self) -> u64 {
        self.usage.cache_read.saturating_add(self.children.cache_read)
    }

    /// Where a child's answer is written.
    pub fn result_path(&self, child: AgentId) -> String {
        let session_dir = self.profile.as_ref().map_or("", |profile| &profile.session_dir);
        format!("{session_dir}/results/{child}.md")
    }

    pub fn has_pending_spawn(&self) -> bool {
        self.mail
            .pending()
            .any(|to| self.mail.unacked(to).any(|envelope| matches!(envelope.body, Body::Spawn { .. })))
    }
}
