//! Revising a family's harness, telling the model of changes, and the beginning and end of a refinement.

use std::collections::BTreeMap;

use troupe_protocol::{
    Refusal, RefusalKind, Timestamp,
    harness::{Policy, RefineRequest, Refinement, Revised, Snapshot},
    mail::{Letter, LetterKind, Sender},
};

use super::{Step, compaction::check_instructions};
use crate::{
    Event,
    harness::{
        Ledger,
        prompts::{self, MAX_PROMPT_BYTES, REQUEST_BYTES},
    },
};

/// Each harness gets at most the room divided by `PROMPT_PARTS`, but at least `MIN_PROMPT_BYTES` bytes.
const PROMPT_PARTS: usize = 16;
const MIN_PROMPT_BYTES: usize = 1_500;

impl Step<'_> {
    /// For a root. Records the revision that `plan` gives, if it is new.
    pub fn revise_harness(
        &mut self,
        plan: impl FnOnce(&Ledger, Timestamp) -> Result<Revised, Refusal>,
    ) -> Result<Revised, Refusal> {
        self.require_alive()?;
        let revised = plan(self.agent.ledger(), self.context.now)?;
        if let Some(revision) =
            revised.revision.as_ref().filter(|r| r.number > self.agent.ledger().revision())
        {
            self.emit(Event::HarnessRevised { revision: Box::new(revision.clone()) });
        }
        Ok(revised)
    }

    /// Tells the model of these changed harnesses. Its request is then sent again.
    pub(super) fn tell_of_harnesses(&mut self, harnesses: Vec<Snapshot>) {
        let room =
            (self.agent.room(self.context.limits) / PROMPT_PARTS).clamp(MIN_PROMPT_BYTES, MAX_PROMPT_BYTES);
        let focus = self.agent.focus();
        for now in harnesses {
            let known =
                self.agent.harness.told.get(&now.scope).map(|told| told.entries.clone()).unwrap_or_default();
            let news = prompts::news(&now, &known, &focus, room);
            let mut changed: BTreeMap<_, _> = known.keys().map(|key| (key.clone(), None)).collect();
            changed.extend(now.entries.iter().map(|entry| (entry.key(), Some(entry.revision))));
            changed.retain(|key, revision| known.get(key) != revision.as_ref());
            let digest = prompts::digest(&now.entries, &focus, room);
            self.emit(Event::HarnessTold { scope: now.scope, revision: now.revision, changed, digest });
            if let Some(text) = news {
                // Skip the inbox, so that a fork never copies the record above without this letter.
                let letter = Letter::new(Sender::Troupe, LetterKind::Note, text);
                self.emit(Event::Heard { slot: 0, letter });
            }
        }
    }

    /// A refinement runs in parallel with any turn.
    pub fn refine(&mut self, mut request: RefineRequest, by_user: bool) -> Result<(), Refusal> {
        self.require_alive()?;
        request.instructions = request.instructions.filter(|text| !text.trim().is_empty());
        check_instructions(request.instructions.as_deref(), "a refinement")?;
        if self.agent.messages().is_empty() {
            return Err(
                RefusalKind::Failed.because("the agent has not begun, so there is nothing to learn from")
            );
        }
        if self.agent.is_refining() {
            return Err(RefusalKind::Failed.because(
                "a refinement is under way already. Wait for it, or end it with `troupe interrupt`.",
            ));
        }
        self.emit(Event::RefineBegan { request, by_user });
        Ok(())
    }

    /// What to ask the model for a refinement.
    pub fn refine_prompt(&self, request: &RefineRequest, policy: &Policy, harnesses: &[Snapshot]) -> String {
        let room = self.agent.room(self.context.limits).min(REQUEST_BYTES);
        let (conversation, focus) = (&self.agent.conversation, self.agent.focus());
        prompts::refine_request(conversation, request, policy, harnesses, &focus, room)
    }

    pub(super) fn finish_refinement(&mut self, ticket: u64, refinement: Refinement) {
        let Some(refining) = self.agent.harness.refining.as_ref().filter(|it| it.ticket == ticket) else {
            return;
        };
        // No slash command reports a refinement that the agent started, so show it in the transcript.
        if !refining.by_user && refinement.revision.is_some() {
            let text = format!("{refinement}\nThe user can undo this with `/refine rollback`.");
            self.tell_model(LetterKind::Note, text);
        }
        self.emit(Event::RefineEnded { refinement });
    }

    pub(super) fn abandon_refinement(&mut self) {
        if self.agent.is_refining() {
            let error = "it was interrupted. `troupe harness history` shows whether it had stored its edits.";
            let refinement = Refinement { error: Some(error.to_owned()), ..Refinement::default() };
            self.emit(Event::RefineEnded { refinement });
        }
    }
}
