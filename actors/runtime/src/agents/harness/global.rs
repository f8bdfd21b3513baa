//! The actor that owns this home's global harness, so that a cancelled caller cannot separate a commit from its effect.

use std::collections::{BTreeMap, HashSet};

use tokio::sync::{oneshot, watch};
use troupe_core::harness::Ledger;
use troupe_protocol::{
    Refusal, Timestamp,
    harness::{Answer, Cause, Edit, Entry, Operation, Origin, Revised, Revision, Scope, Snapshot},
};

use super::markdown;
use crate::{
    storage::journal::{Fact, Journal},
    support::{clock, settings::Settings, supervision::Handler},
};

pub(super) type Request = (Job, oneshot::Sender<Result<Answer, Refusal>>);

pub(super) enum Job {
    Serve(Operation),
    /// Adds the entries that this harness lacks, from a copy of the named node's.
    Adopt(Snapshot, String),
    /// Goes back to a peer's copy of this harness, except in the entries that were changed since this time.
    Restore(Snapshot, Timestamp),
}

pub(super) struct GlobalHarness {
    pub(super) settings: Settings,
    pub(super) journal: Journal,
    /// Read from the journal at its first use, and again after a failed commit.
    pub(super) ledger: Option<Ledger>,
    pub(super) revised: watch::Sender<()>,
}

impl Handler for GlobalHarness {
    type Message = Request;

    async fn handle(&mut self, (job, reply): Request) {
        let _ = reply.send(self.serve(job).await);
    }
}

impl GlobalHarness {
    async fn serve(&mut self, job: Job) -> Result<Answer, Refusal> {
        let ledger = match &mut self.ledger {
            Some(ledger) => ledger,
            None => self.ledger.insert(load(&self.journal, &self.settings).await?),
        };
        let revised = match job {
            Job::Serve(operation @ (Operation::Read { .. } | Operation::History)) => {
                if let Operation::Read { unless: None } = operation {
                    // The folder's setting may have changed.
                    markdown::write(&self.settings, None, ledger).await;
                }
                return Ok(read(ledger, Scope::Global, &operation));
            }
            Job::Serve(operation) => plan(ledger, Scope::Global, operation, clock::now())?,
            Job::Adopt(copy, node) => {
                let summary = format!("from the global harness of the removed node {node}");
                take_from(ledger, copy, summary, |edit| edit.before.is_none())
            }
            Job::Restore(copy, since) => {
                let recent = ledger.history().into_iter().filter(|revision| revision.at >= since);
                let changed: HashSet<String> = recent
                    .flat_map(|revision| revision.edits)
                    .filter_map(|edit| edit.entry().map(Entry::key))
                    .collect();
                let summary = "from a peer's copy, which is newer than the restored home".to_owned();
                take_from(ledger, copy, summary, |edit| {
                    edit.entry().is_some_and(|entry| !changed.contains(&entry.key()))
                })
            }
        };
        if let Some(revision) =
            revised.revision.as_ref().filter(|revision| revision.number > ledger.revision())
        {
            if let Err(error) =
                self.journal.set(Fact::Harness, revision.number.to_string(), Some(revision)).await
            {
                self.ledger = None;
                return Err(error.into());
            }
            ledger.apply(revision);
            self.revised.send_replace(());
            markdown::write(&self.settings, None, ledger).await;
        }
        Ok(Answer::Revised(Box::new(revised)))
    }
}

/// Makes the `wanted` ones of the edits that would turn the ledger into the copy. The revision's number is past the copy's
/// too, so that the copy's holder accepts it.
fn take_from(ledger: &Ledger, copy: Snapshot, summary: String, wanted: impl Fn(&Edit) -> bool) -> Revised {
    let number = ledger.revision().max(copy.revision) + 1;
    let mut own: BTreeMap<String, Entry> =
        ledger.entries().map(|entry| (entry.key(), entry.clone())).collect();
    let mut edits: Vec<Edit> = copy
        .entries
        .into_iter()
        .map(|entry| Edit { before: own.remove(&entry.key()), after: Some(entry) })
        .collect();
    edits.extend(own.into_values().map(|entry| Edit { before: Some(entry), after: None }));
    edits.retain(|edit| edit.before != edit.after && wanted(edit));
    edits.iter_mut().flat_map(|edit| &mut edit.after).for_each(|entry| entry.revision = number);
    let origin = Origin { cause: Cause::Fork, author: "troupe".to_owned(), agent: None, summary, key: None };
    Revised {
        revision: Some(Revision {
            number,
            scope: Scope::Global,
            at: clock::now(),
            origin,
            undoes: None,
            edits,
        }),
        entry: None,
    }
}

async fn load(journal: &Journal, settings: &Settings) -> Result<Ledger, Refusal> {
    let mut revisions: Vec<Revision> = journal.all(Fact::Harness).await?;
    revisions.sort_by_key(|revision| revision.number);
    let mut ledger = Ledger::default();
    revisions.iter().for_each(|revision| ledger.apply(revision));
    markdown::write(settings, None, &ledger).await;
    Ok(ledger)
}

pub(super) fn read(ledger: &Ledger, scope: Scope, operation: &Operation) -> Answer {
    match operation {
        Operation::History => Answer::Revisions(ledger.history()),
        Operation::Read { unless } if *unless == Some(ledger.revision()) => Answer::Unchanged,
        _ => Answer::Snapshot(ledger.snapshot(scope)),
    }
}

pub(super) fn plan(
    ledger: &Ledger,
    scope: Scope,
    operation: Operation,
    now: Timestamp,
) -> Result<Revised, Refusal> {
    match operation {
        Operation::Revise { origin, changes } => ledger.revise(scope, origin, &changes, now),
        Operation::Rollback { origin, revision } => ledger.roll_back(origin, revision, now),
        Operation::Read { .. } | Operation::History | Operation::Policy => {
            Ok(Revised { revision: None, entry: None })
        }
    }
}
