//! Serving the harnesses that this node keeps.

use std::sync::Arc;

use tokio::sync::Mutex;
use troupe_core::harness::Ledger;
use troupe_protocol::{
    AgentId, Refusal, RefusalKind, Timestamp,
    harness::{Answer, HarnessRequest, Operation, Policy, Revised, Revision, Scope},
};

use super::mirror;
use crate::{clock, journal::Fact, node::Shared};

/// This home's harness. It is read from the journal at its first use, and again after a failed commit.
#[derive(Default)]
pub(crate) struct Global(Mutex<Option<Ledger>>);

pub(crate) async fn serve(node: &Arc<Shared>, request: HarnessRequest) -> Result<Answer, Refusal> {
    match (request.root, request.operation) {
        (_, Operation::Policy) => Ok(Answer::Policy(policy(node))),
        (Some(root), operation) => serve_family(node, root, operation).await,
        (None, operation @ (Operation::Read { .. } | Operation::History)) => {
            serve_global(node, operation).await
        }
        (None, operation) => {
            // A caller that leaves must not leave a revision that is stored and not applied.
            let node = node.clone();
            let served = tokio::spawn(async move { serve_global(&node, operation).await });
            served.await.map_err(|_| RefusalKind::Restarting.because("the node is stopping"))?
        }
    }
}

async fn serve_family(node: &Arc<Shared>, root: AgentId, operation: Operation) -> Result<Answer, Refusal> {
    let row = node.directory.get(root).filter(|row| row.node == node.id);
    match operation {
        // The row spares a root that sleeps.
        Operation::Read { unless } if row.is_some_and(|row| Some(row.harness_revision) == unless) => {
            Ok(Answer::Unchanged)
        }
        Operation::Read { .. } | Operation::History => {
            node.agent(root).read(move |root| read(root.ledger(), Scope::Local, &operation)).await
        }
        _ => {
            let revised = node
                .agent(root)
                .act(|step| step.revise_harness(|ledger, now| plan(ledger, Scope::Local, operation, now)));
            Ok(Answer::Revised(Box::new(revised.await?)))
        }
    }
}

async fn serve_global(node: &Shared, operation: Operation) -> Result<Answer, Refusal> {
    let mut held = node.harness.0.lock().await;
    let ledger = match &mut *held {
        Some(ledger) => ledger,
        None => held.insert(load(node).await?),
    };
    if let Operation::Read { unless: Some(_) } | Operation::History = operation {
        return Ok(read(ledger, Scope::Global, &operation));
    }
    if let Operation::Read { .. } = operation {
        // The folder's setting may have changed.
        mirror::write(node, None, ledger).await;
        return Ok(read(ledger, Scope::Global, &operation));
    }
    let revised = plan(ledger, Scope::Global, operation, clock::now())?;
    if let Some(revision) = revised.revision.as_ref().filter(|revision| revision.number > ledger.revision()) {
        if let Err(error) = node.journal.set(Fact::Harness, revision.number.to_string(), Some(revision)).await
        {
            *held = None;
            return Err(error.into());
        }
        ledger.apply(revision);
        mirror::write(node, None, ledger).await;
    }
    Ok(Answer::Revised(Box::new(revised)))
}

async fn load(node: &Shared) -> Result<Ledger, Refusal> {
    let mut revisions: Vec<Revision> = node.journal.all(Fact::Harness).await?;
    revisions.sort_by_key(|revision| revision.number);
    let mut ledger = Ledger::default();
    revisions.iter().for_each(|revision| ledger.apply(revision));
    mirror::write(node, None, &ledger).await;
    Ok(ledger)
}

fn read(ledger: &Ledger, scope: Scope, operation: &Operation) -> Answer {
    match operation {
        Operation::History => Answer::Revisions(ledger.history()),
        Operation::Read { unless } if *unless == Some(ledger.revision()) => Answer::Unchanged,
        _ => Answer::Snapshot(ledger.snapshot(scope)),
    }
}

fn plan(ledger: &Ledger, scope: Scope, operation: Operation, now: Timestamp) -> Result<Revised, Refusal> {
    match operation {
        Operation::Revise { origin, changes } => ledger.revise(scope, origin, &changes, now),
        Operation::Rollback { origin, revision } => ledger.roll_back(origin, revision, now),
        Operation::Read { .. } | Operation::History | Operation::Policy => {
            Ok(Revised { revision: None, entry: None })
        }
    }
}

fn policy(node: &Shared) -> Policy {
    let current = node.settings.current();
    let refine = &current.config.refine;
    let targets = refine.targets.clone();
    Policy { allowed: refine.allowed, targets, require_evidence: refine.require_evidence }
}
