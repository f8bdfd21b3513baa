//! Checks the edits that a model proposes. Only those that pass reach the harness.

use std::collections::BTreeSet;

use troupe_protocol::harness::{Change, Entry, Fields, Kind, Policy, Scope, Snapshot};

use super::{
    Proposal, REFINE_BYTES, REFINE_EDITS,
    draft::{Draft, Entries, find},
    proposal::{CITATIONS, Proposed},
};
use crate::text::headline;

#[derive(Debug, Default)]
pub struct Curated {
    pub changes: Vec<Change>,
    pub refused: Vec<String>,
    pub merged: Vec<String>,
}

struct EditChecker<'a> {
    policy: &'a Policy,
    existing: &'a BTreeSet<u64>,
    base: &'a Entries,
    /// Global entries, which a new local entry must not duplicate.
    beside: Vec<&'a Entry>,
    draft: Draft<'a>,
    curated: Curated,
}

/// `harnesses` are as the model saw them, and `existing` holds the citations that the transcript has.
pub fn curate(
    proposal: &Proposal,
    scope: Scope,
    harnesses: &[Snapshot],
    policy: &Policy,
    existing: &BTreeSet<u64>,
) -> Curated {
    let (own, mut beside): (Vec<_>, Vec<_>) =
        harnesses.iter().flat_map(|harness| &harness.entries).partition(|entry| entry.scope == scope);
    // A global entry may repeat a local one, since other families do not see that.
    beside.retain(|entry| entry.scope == Scope::Global);
    let base: Entries = own.into_iter().map(|entry| (entry.key(), entry.clone())).collect();
    let draft = Draft::new(scope, 0, &base);
    let mut checker =
        EditChecker { policy, existing, base: &base, beside, draft, curated: Curated::default() };
    for edit in &proposal.edits {
        if let Err(reason) = checker.check_edit(edit) {
            checker.curated.refused.push(format!("{}: {reason}", label(edit)));
        }
    }
    checker.curated
}

impl EditChecker<'_> {
    fn check_edit(&mut self, edit: &Proposed) -> Result<(), String> {
        let kind = self.target(&edit.kind)?;
        let evidence = self.evidence(edit)?;
        let fields = Fields {
            title: edit.title.clone(),
            content: edit.content.clone(),
            evidence,
            ..Fields::default()
        };
        let named = || {
            let name = edit.id.as_deref().or(edit.title.as_deref()).unwrap_or_default();
            let found = find(self.draft.entries(), kind, name).map_err(|refusal| refusal.message)?;
            found.ok_or_else(|| "the harness that is being refined has no such entry".to_owned())
        };
        let (change, merged_into) = match edit.action.as_str() {
            "create" => match self.create(kind, fields) {
                (None, duplicate) => {
                    self.note_merge(edit, duplicate);
                    return Ok(());
                }
                (Some(change), duplicate) => (change, duplicate),
            },
            "update" => {
                let entry = named()?;
                if entry.content.len() > REFINE_BYTES {
                    return Err(format!("a refinement rewrites no entry of more than {REFINE_BYTES} bytes"));
                }
                (self.update(entry, fields), None)
            }
            "delete" => {
                let entry = named()?;
                (Change::Delete { kind, id: entry.id.clone(), based_on: self.revision_of(entry) }, None)
            }
            _ => return Err("the actions are create, update and delete".to_owned()),
        };
        if let Change::Create { fields, .. } | Change::Update { fields, .. } = &change
            && fields.content.as_ref().is_some_and(|content| content.len() > REFINE_BYTES)
        {
            return Err(format!("its content is past the limit of {REFINE_BYTES} bytes"));
        }
        if self.curated.changes.len() == REFINE_EDITS {
            return Err(format!("a refinement makes at most {REFINE_EDITS} edits"));
        }
        let entry = self.draft.change(&change).map_err(|refusal| refusal.message)?;
        // Later edits name it by this id, so the node that holds the harness must not choose another.
        self.curated.changes.push(match change {
            Change::Create { kind, fields, .. } => Change::Create { kind, id: Some(entry.id), fields },
            change => change,
        });
        self.note_merge(edit, merged_into);
        Ok(())
    }

    fn target(&self, kind: &str) -> Result<Kind, String> {
        match serde_json::from_value(kind.into()) {
            Ok(kind) if self.policy.targets.contains(&kind) => Ok(kind),
            Ok(_) => Err("`refine_targets` in settings.json leaves this kind out".to_owned()),
            Err(_) => Err("that is no kind of entry, and the base prompt cannot be changed".to_owned()),
        }
    }

    fn evidence(&self, edit: &Proposed) -> Result<Vec<u64>, String> {
        let cited = edit.evidence();
        if !self.policy.require_evidence {
            return Ok(cited.into_iter().flatten().filter(|seq| self.existing.contains(seq)).collect());
        }
        let cited = cited.filter(|cited| !cited.is_empty());
        let cited = cited.ok_or_else(|| format!("its evidence must be 1 to {CITATIONS} message numbers"))?;
        match cited.iter().find(|seq| !self.existing.contains(seq)) {
            Some(seq) => Err(format!("its evidence, #{seq}, is not in the transcript")),
            None => Ok(cited),
        }
    }

    /// Drops content that an entry already has, and appends new content under a known title to that entry.
    /// Returns the change, if any, and the name of the existing entry.
    fn create(&self, kind: Kind, fields: Fields) -> (Option<Change>, Option<String>) {
        let (title, content) = (fields.title.as_deref(), fields.content.as_deref());
        let (title, content) = (title.unwrap_or_default(), content.unwrap_or_default());
        let wanted = plain(content);
        let has_it = |entry: &&Entry| {
            let mut parts = entry.content.split("\n\n").chain([entry.content.as_str()]);
            entry.kind == kind && !wanted.is_empty() && parts.any(|part| plain(part) == wanted)
        };
        let describe = |entry: &Entry| Some(format!("{} {}", entry.scope, entry.key()));
        if let Some(duplicate) =
            self.draft.entries().find(has_it).or(self.beside.iter().copied().find(has_it))
        {
            return (None, describe(duplicate));
        }
        let has_same_title = |entry: &&Entry| entry.kind == kind && plain(&entry.title) == plain(title);
        match self.draft.entries().find(has_same_title).filter(|_| !wanted.is_empty()) {
            Some(entry) => {
                let content = Some(format!("{}\n\n{content}", entry.content));
                (Some(self.update(entry, Fields { title: None, content, ..fields })), describe(entry))
            }
            None => (Some(Change::Create { kind, id: None, fields }), None),
        }
    }

    fn update(&self, entry: &Entry, fields: Fields) -> Change {
        Change::Update { kind: entry.kind, id: entry.id.clone(), fields, based_on: self.revision_of(entry) }
    }

    fn revision_of(&self, entry: &Entry) -> Option<u64> {
        self.base.get(&entry.key()).map(|seen| seen.revision)
    }

    fn note_merge(&mut self, edit: &Proposed, duplicate: Option<String>) {
        self.curated.merged.extend(duplicate.map(|duplicate| format!("{} into {duplicate}", label(edit))));
    }
}

/// Ignores case, spacing and a final full stop. Other punctuation may be code, so it counts.
fn plain(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").trim_end_matches('.').to_lowercase()
}

fn label(edit: &Proposed) -> String {
    let name = edit.id.as_deref().or(edit.title.as_deref()).unwrap_or_default();
    let what = headline(&format!("{} {}", edit.action, edit.kind));
    format!("{} {:?}", what.escape_debug(), headline(name))
}
