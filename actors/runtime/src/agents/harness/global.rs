//! The actor that owns this home's global harness, so that a cancelled caller cannot separate a commit from its effect.

use tokio::sync::oneshot;
use troupe_core::harness::Ledger;
use troupe_protocol::{
    Refusal, Timestamp,
    harness::{Answer, Operation, Revised, Revision, Scope},
};

use super::markdown;
use crate::{
    storage::journal::{Fact, Journal},
    support::{clock, settings::Settings, supervision::Handler},
};

pub(super) type Request = (Operation, oneshot::Sender<Result<Answer, Refusal>>);

pub(super) struct GlobalHarness {
    pub(super) settings: Settings,
    pub(super) journal: Journal,
    /// Read from the journal at its first use, and again after a failed commit.
    pub(super) ledger: Option<Ledger>,
}

impl Handler for GlobalHarness {
    type Message = Request;

    async fn handle(&mut self, (operation, reply): Request) {
        let _ = reply.send(self.serve(operation).await);
    }
}

impl GlobalHarness {
    async fn serve(&mut self, operation: Operation) -> Result<Answer, Refusal> {
        let ledger = match &mut self.ledger {
            Some(ledger) => ledger,
            None => self.ledger.insert(load(&self.journal, &self.settings).await?),
        };
        if let Operation::Read { unless: None } = operation {
            // The folder's setting may have changed.
            markdown::write(&self.settings, None, ledger).await;
        }
        if let Operation::Read { .. } | Operation::History = operation {
            return Ok(read(ledger, Scope::Global, &operation));
        }
        let revised = plan(ledger, Scope::Global, operation, clock::now())?;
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
            markdown::write(&self.settings, None, ledger).await;
        }
        Ok(Answer::Revised(Box::new(revised)))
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
