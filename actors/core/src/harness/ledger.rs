//! One harness: its entries and revisions. A revision is planned, then stored, and only then applied.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    Refusal, RefusalKind, Timestamp,
    harness::{Change, Edit, Entry, Origin, REVISIONS, Revised, Revision, Scope, Snapshot},
};

use super::draft::{Draft, Entries, check_count};

/// The limit on the text in one `history` answer, so that it fits in a frame.
const HISTORY_BYTES: usize = 6 * 1024 * 1024;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    entries: Entries,
    revisions: VecDeque<Revision>,
}

impl Ledger {
    /// The number of the latest revision, or 0.
    pub fn revision(&self) -> u64 {
        self.revisions.back().map_or(0, |revision| revision.number)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn snapshot(&self, scope: Scope) -> Snapshot {
        Snapshot { scope, revision: self.revision(), entries: self.entries().cloned().collect() }
    }

    /// The latest revisions, oldest first.
    pub fn history(&self) -> Vec<Revision> {
        let mut bytes = 0;
        let fits = |revision: &&Revision| {
            let had_room = bytes <= HISTORY_BYTES;
            let sides = revision.edits.iter().flat_map(|edit| edit.before.iter().chain(&edit.after));
            bytes += sides.map(|entry| entry.title.len() + entry.content.len() + 256).sum::<usize>();
            had_room
        };
        let mut latest: Vec<_> = self.revisions.iter().rev().take_while(fits).cloned().collect();
        latest.reverse();
        latest
    }

    /// Ignores a revision that is already applied. Gaps are allowed, so a lost one blocks no later one.
    pub fn apply(&mut self, revision: &Revision) {
        if revision.number <= self.revision() {
            return;
        }
        for edit in &revision.edits {
            match (&edit.before, &edit.after) {
                (_, Some(entry)) => drop(self.entries.insert(entry.key(), entry.clone())),
                (Some(entry), None) => drop(self.entries.remove(&entry.key())),
                (None, None) => {}
            }
        }
        if self.revisions.len() == REVISIONS {
            self.revisions.pop_front();
        }
        self.revisions.push_back(revision.clone());
    }

    /// The revision that makes these changes, or the earlier one with the same key.
    pub fn revise(
        &self,
        scope: Scope,
        origin: Origin,
        changes: &[Change],
        at: Timestamp,
    ) -> Result<Revised, Refusal> {
        if let Some(earlier) = self.earlier(&origin) {
            return Ok(earlier);
        }
        let number = self.revision() + 1;
        let mut draft = Draft::new(scope, number, &self.entries);
        let entry = changes.iter().try_fold(None, |_, change| draft.change(change).map(Some))?;
        let edits = draft.edits();
        let revision =
            (!edits.is_empty()).then_some(Revision { number, scope, at, origin, undoes: None, edits });
        Ok(Revised { revision, entry })
    }

    /// The revision that puts the entries of another back as they were, and leaves all others alone.
    pub fn roll_back(&self, origin: Origin, number: Option<u64>, at: Timestamp) -> Result<Revised, Refusal> {
        if let Some(earlier) = self.earlier(&origin) {
            return Ok(earlier);
        }
        let undone = self.numbered(number.unwrap_or(self.revision()))?;
        let mut edits = Vec::new();
        for edit in &undone.edits {
            let Some(key) = edit.entry().map(Entry::key) else { continue };
            let now = self.entries.get(&key);
            if now == edit.after.as_ref() {
                edits.push(Edit { before: edit.after.clone(), after: edit.before.clone() });
            } else if now != edit.before.as_ref() {
                return Err(self.conflict(undone, &key, now));
            }
        }
        if edits.is_empty() {
            let message =
                format!("revision {} is undone already. The history shows by which.", undone.number);
            return Err(RefusalKind::Failed.because(message));
        }
        let count = |side: fn(&Edit) -> bool| edits.iter().filter(|edit| side(edit)).count();
        let kept = self.entries.len() - count(|edit| edit.before.is_some());
        check_count(undone.scope, kept + count(|edit| edit.after.is_some()))?;
        let (number, scope, undoes) = (self.revision() + 1, undone.scope, Some(undone.number));
        Ok(Revised { revision: Some(Revision { number, scope, at, origin, undoes, edits }), entry: None })
    }

    fn earlier(&self, origin: &Origin) -> Option<Revised> {
        origin.key.as_ref()?;
        let revision = self.revisions.iter().rfind(|revision| revision.origin.key == origin.key)?;
        let entry = revision.edits.last().and_then(Edit::entry).cloned();
        Some(Revised { revision: Some(revision.clone()), entry })
    }

    fn numbered(&self, number: u64) -> Result<&Revision, Refusal> {
        self.revisions.iter().rfind(|revision| revision.number == number).ok_or_else(|| {
            RefusalKind::NotFound.because(match self.revisions.front() {
                None => "this harness has no revision to roll back. A family's own takes --agent.".to_owned(),
                Some(first) => format!(
                    "there is no revision {number}: the history runs from {} to {}",
                    first.number,
                    self.revision()
                ),
            })
        })
    }

    fn conflict(&self, undone: &Revision, key: &str, now: Option<&Entry>) -> Refusal {
        let touches = |later: &&Revision| later.edits.iter().filter_map(Edit::entry).any(|e| e.key() == key);
        let last = self.revisions.iter().rfind(touches).map_or(self.revision(), |later| later.number);
        // Prefer the entry's own revision: after a rollback, that is the one that wrote its text.
        let changed_by =
            now.map(|entry| entry.revision).filter(|&wrote| wrote > undone.number).unwrap_or(last);
        RefusalKind::Failed.because(format!(
            "revision {changed_by} has changed {key} since revision {}. Roll that one back first.",
            undone.number
        ))
    }
}
