//! A worker's harness duties: reporting changes to the model, writing the family's file, and running refinements.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::task::AbortHandle;
use troupe_core::{Input, Profile};
use troupe_protocol::{
    conversation::Message,
    harness::{Refinement, Scope, Snapshot},
};

use super::Worker;
use crate::agents::harness::{HarnessScope, markdown};

#[derive(Default)]
pub(super) struct HarnessWork {
    /// The revision that the family's file shows.
    written: u64,
    /// The latest refinement that the worker started, by its ticket.
    refinement: Option<(u64, AbortHandle)>,
}

impl Worker {
    /// Gives the harnesses that have changed since the model was last told of them.
    pub(super) fn harness_news(&self, profile: &Arc<Profile>) -> impl Future<Output = Vec<Snapshot>> + use<> {
        let (deps, spec, ledger) = (self.deps.clone(), &profile.spec, self.agent.ledger());
        let look = |scope| {
            self.agent.told_revision(scope).map(|known| (deps.harnesses.of(spec, scope).scope, known))
        };
        let (global, mut local) = (look(Scope::Global), look(Scope::Local));
        // A root's own state is ahead of its row.
        let own = local.take_if(|_| spec.root == spec.id).filter(|(_, known)| *known != ledger.revision());
        let own = own.map(|_| ledger.snapshot(Scope::Local));
        let is_first =
            !self.agent.messages().iter().any(|message| matches!(**message, Message::Assistant(_)));
        async move {
            let fetch = |look: Option<(HarnessScope, u64)>| {
                OptionFuture::from(
                    look.map(|(harness, known)| Box::pin(deps.harnesses.news(harness, known, is_first))),
                )
            };
            let (global, local) = tokio::join!(fetch(global), fetch(local));
            [global.flatten(), local.flatten(), own].into_iter().flatten().collect()
        }
    }

    pub(super) async fn update_harness(&mut self) {
        let revision = self.agent.ledger().revision();
        if std::mem::replace(&mut self.harness.written, revision) != revision {
            markdown::write(&self.deps.settings, Some(self.slot.id), self.agent.ledger()).await;
        }
        self.update_refinement();
    }

    /// Starts or cancels the refinement to match the agent's state.
    fn update_refinement(&mut self) {
        let due = self.agent.refinement_due();
        if self.harness.refinement.as_ref().map(|(ticket, _)| *ticket) == due.map(|(ticket, _)| ticket) {
            return;
        }
        if let Some((_, task)) = self.harness.refinement.take().filter(|(_, task)| !task.is_finished()) {
            task.abort();
            self.slot.set_blocked(None);
        }
        let Some(((ticket, request), profile)) = due.zip(self.agent.profile().cloned()) else { return };
        let (deps, slot, request) = (self.deps.clone(), self.slot.clone(), request.clone());
        let task = self.context.spawn(async move {
            let ended = deps
                .harnesses
                .refine(&profile.spec, ticket, request, |reason| slot.set_blocked(reason))
                .await;
            slot.set_blocked(None);
            // A refinement cut short by node shutdown has not failed. It runs again at the next start.
            if deps.shutdown.require_running().is_ok() {
                let failed = |error| Refinement { error: Some(error), ..Refinement::default() };
                let refinement = ended.unwrap_or_else(|refusal| failed(refusal.message));
                slot.input(Input::Refined { ticket, refinement });
            }
        });
        self.harness.refinement = Some((ticket, task));
    }
}
