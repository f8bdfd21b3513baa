//! `rlm.harness`, `refine`, and the spec of `rlm(spec=...)`.

use troupe_core::harness;
use troupe_protocol::{
    Refusal, RefusalKind,
    compaction::SEARCH_BYTES,
    harness::{
        Cause, Change, Entry, Kind, Operation, Origin, RefineRequest, RefineStatus, Refinement, Scope,
    },
};

use super::Caller;
use crate::agents::harness::Harness;

impl<'a> Caller<'a> {
    pub(super) async fn change_harness(self, scope: Scope, change: Change) -> Result<Option<Entry>, Refusal> {
        self.require_may_write(scope)?;
        let key = Some(self.call.key.to_string());
        let origin = Origin { key, ..self.api.harnesses.origin(&self.profile.spec, Cause::Call) };
        let revise = Operation::Revise { origin, changes: vec![change] };
        Ok(self.harness(scope).write(revise).await?.entry)
    }

    pub(super) async fn list_harness(
        self,
        scope: Option<Scope>,
        kind: Option<Kind>,
        text: Option<String>,
    ) -> Result<Vec<Entry>, Refusal> {
        if text.as_ref().is_some_and(|text| text.trim().is_empty() || text.len() > SEARCH_BYTES) {
            return Err(
                RefusalKind::Usage.because(format!("a search needs a text of 1 to {SEARCH_BYTES} bytes"))
            );
        }
        let mut entries = Vec::new();
        for scope in scopes(scope) {
            entries.extend(self.harness(scope).read().await?.entries);
        }
        entries.retain(|entry| kind.is_none_or(|kind| entry.kind == kind));
        Ok(match text {
            Some(text) => harness::search(entries, &text),
            None => entries,
        })
    }

    /// A local entry hides a global one of the same name.
    pub(super) async fn harness_entry(
        self,
        scope: Option<Scope>,
        kind: Kind,
        id: &str,
    ) -> Result<Option<Entry>, Refusal> {
        for scope in scopes(scope) {
            let entries = self.harness(scope).read().await?.entries;
            if let Some(entry) = harness::find(entries.iter(), kind, id)? {
                return Ok(Some(entry.clone()));
            }
        }
        Ok(None)
    }

    pub(super) async fn subagent_spec(self, scope: Option<Scope>, id: &str) -> Result<Entry, Refusal> {
        self.harness_entry(scope, Kind::Subagent, id).await?.ok_or_else(|| {
            RefusalKind::NotFound.because(format!(
                "there is no subagent spec {id:?}. `rlm.harness.list(\"subagent\")` shows those there are."
            ))
        })
    }

    pub(super) async fn refine(self, request: RefineRequest) -> Result<Refinement, Refusal> {
        self.require_may_write(request.scope)?;
        self.api.harnesses.permit_refinement(&self.profile.spec).await?;
        self.act_once(|step| step.refine(request, false)).await?;
        self.api.harnesses.refinement_outcome(self.profile.spec.id).await
    }

    pub(super) async fn refine_status(self) -> Result<RefineStatus, Refusal> {
        let allowed = self.api.harnesses.policy(&self.profile.spec).await?.allowed;
        let status = move |agent: &troupe_core::Agent| RefineStatus {
            allowed,
            in_flight: agent.is_refining(),
            last: agent.last_refinement().cloned(),
        };
        Ok(self.agent().read(status).await?)
    }

    /// A global entry would reach agents outside the sandbox.
    fn require_may_write(self, scope: Scope) -> Result<(), Refusal> {
        if scope == Scope::Global && self.profile.spec.sandbox {
            return Err(RefusalKind::Usage
                .because("an agent in a sandbox cannot change the global harness. Leave out `global_`."));
        }
        Ok(())
    }

    fn harness(self, scope: Scope) -> Harness<'a> {
        self.api.harnesses.of(&self.profile.spec, scope)
    }
}

fn scopes(only: Option<Scope>) -> Vec<Scope> {
    only.map_or(vec![Scope::Local, Scope::Global], |scope| vec![scope])
}
