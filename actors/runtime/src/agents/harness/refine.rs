//! A refinement: one side request, the curation of its proposal, and one revision.

use std::{collections::BTreeSet, sync::Arc};

use troupe_core::harness::{Proposal, curate};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::AgentSpec,
    harness::{Answer, Cause, Operation, Origin, Policy, RefineRequest, Refinement, Revision, Scope},
};

use super::Harnesses;
use crate::{agents::side_requests::Outage, cluster};

impl Harnesses {
    /// The policy of the family's home, so that a child on another node follows the same rules.
    pub(crate) async fn policy(&self, agent: &AgentSpec) -> Result<Policy, Refusal> {
        match self.of(agent, Scope::Global).ask(Operation::Policy).await? {
            Answer::Policy(policy) => Ok(policy),
            _ => Err(cluster::unexpected_reply()),
        }
    }

    /// The policy, if it lets the agent refine at all.
    pub(crate) async fn permit_refinement(&self, agent: &AgentSpec) -> Result<Policy, Refusal> {
        let policy = self.policy(agent).await?;
        if !policy.allowed {
            return Err(RefusalKind::Config.because(
                "refinement is turned off. Set `allow_refine = true` under [harness] in config.toml.",
            ));
        }
        if policy.targets.is_empty() {
            return Err(RefusalKind::Config.because(
                "`harness.refine_targets` in settings.json is empty, so there is nothing to refine",
            ));
        }
        Ok(policy)
    }

    /// Waits for the agent's refinement to end. A failed refinement is returned as a refusal.
    pub(crate) async fn refinement_outcome(&self, agent: AgentId) -> Result<Refinement, Refusal> {
        let ended = self
            .agents
            .get(agent)
            .until(|agent| (!agent.is_refining()).then(|| agent.last_refinement().cloned()));
        let refinement = ended.await?.unwrap_or_default();
        match refinement.error {
            Some(_) => Err(RefusalKind::Failed.because(refinement.to_string())),
            None => Ok(refinement),
        }
    }

    /// Safe to run again with the same ticket, after a crash or a move: it makes at most one revision.
    pub(crate) async fn refine(
        &self,
        agent: &AgentSpec,
        ticket: u64,
        request: RefineRequest,
        set_blocked: impl FnMut(Option<String>) + Send,
    ) -> Result<Refinement, Refusal> {
        let (scope, harness) = (request.scope, self.of(agent, request.scope));
        let origin =
            Origin { key: Some(format!("{}-{ticket}", agent.id)), ..self.origin(agent, Cause::Refine) };
        let recall = Operation::Revise { origin: origin.clone(), changes: Vec::new() };
        if let Some(earlier) = harness.write(recall).await?.revision {
            return Ok(report(Some(earlier)));
        }

        let policy = self.permit_refinement(agent).await?;
        let read = |scope| self.of(agent, scope).read();
        let harnesses = Arc::new([read(Scope::Global).await?, read(Scope::Local).await?]);
        let shown = harnesses.clone();
        let text = self
            .agents
            .get(agent.id)
            .act(move |step| Ok(step.refine_prompt(&request, &policy, &*shown)))
            .await?;
        let reply =
            self.side_requests.ask(agent, agent.model.clone(), text, Outage::Wait, set_blocked).await?;
        let proposal = Proposal::read(&reply).map_err(|fault| {
            RefusalKind::Failed.because(format!("{fault}, so nothing was changed. Try again."))
        })?;

        let mut existing = BTreeSet::new();
        for seq in proposal.citations() {
            existing.extend(self.journal.message(agent.id, seq).await?.map(|_| seq));
        }
        // The settings may have changed while the model thought.
        let curated = curate(&proposal, scope, &*harnesses, &self.permit_refinement(agent).await?, &existing);
        let origin = Origin { summary: proposal.summary(), ..origin };
        let revised = harness.write(Operation::Revise { origin, changes: curated.changes }).await?;
        Ok(Refinement { refused: curated.refused, merged: curated.merged, ..report(revised.revision) })
    }
}

fn report(revision: Option<Revision>) -> Refinement {
    Refinement {
        diff: revision.as_ref().map(Revision::diff).unwrap_or_default(),
        revision: revision.map(|revision| revision.number),
        ..Refinement::default()
    }
}
