//! A refinement: one side request, the curation of its proposal, and one revision.

use std::{collections::BTreeSet, sync::Arc};

use troupe_core::harness::{Proposal, curate};
use troupe_protocol::{
    AgentId, Refusal, RefusalKind,
    agent::AgentSpec,
    harness::{Answer, Cause, Operation, Origin, Policy, RefineRequest, Refinement, Revision, Scope},
};

use super::HarnessScope;
use crate::{cluster, node::Shared, side_requests};

/// That of the family's home, so that a child on another node is held to the same rules.
pub(crate) async fn policy(node: &Arc<Shared>, agent: &AgentSpec) -> Result<Policy, Refusal> {
    match HarnessScope::of(node, agent, Scope::Global).ask(node, Operation::Policy).await? {
        Answer::Policy(policy) => Ok(policy),
        _ => Err(cluster::unexpected_reply()),
    }
}

/// The policy, if it lets the agent refine at all.
pub(crate) async fn permit(node: &Arc<Shared>, agent: &AgentSpec) -> Result<Policy, Refusal> {
    let policy = policy(node, agent).await?;
    if !policy.allowed {
        return Err(RefusalKind::Config
            .because("refinement is turned off. Set `allow_refine = true` under [harness] in config.toml."));
    }
    if policy.targets.is_empty() {
        return Err(RefusalKind::Config
            .because("`harness.refine_targets` in settings.json is empty, so there is nothing to refine"));
    }
    Ok(policy)
}

/// Waits for the agent's refinement to end. One that failed is a refusal.
pub(crate) async fn outcome(node: &Arc<Shared>, agent: AgentId) -> Result<Refinement, Refusal> {
    let ended =
        node.agent(agent).until(|agent| (!agent.is_refining()).then(|| agent.last_refinement().cloned()));
    let refinement = ended.await?.unwrap_or_default();
    match refinement.error {
        Some(_) => Err(RefusalKind::Failed.because(refinement.to_string())),
        None => Ok(refinement),
    }
}

/// Safe to run again with the same ticket, after a crash or a move: it makes at most one revision.
pub(crate) async fn run(
    node: &Arc<Shared>,
    agent: &AgentSpec,
    ticket: u64,
    request: RefineRequest,
    set_blocked: impl FnMut(Option<String>) + Send,
) -> Result<Refinement, Refusal> {
    let (scope, harness_scope) = (request.scope, HarnessScope::of(node, agent, request.scope));
    let origin =
        Origin { key: Some(format!("{}-{ticket}", agent.id)), ..super::origin(node, agent, Cause::Refine) };
    let recall = Operation::Revise { origin: origin.clone(), changes: Vec::new() };
    if let Some(earlier) = harness_scope.write(node, recall).await?.revision {
        return Ok(report(Some(earlier)));
    }

    let policy = permit(node, agent).await?;
    let read = |scope| HarnessScope::of(node, agent, scope).read(node);
    let harnesses = Arc::new([read(Scope::Global).await?, read(Scope::Local).await?]);
    let shown = harnesses.clone();
    let text =
        node.agent(agent.id).act(move |step| Ok(step.refine_prompt(&request, &policy, &*shown))).await?;
    let reply = side_requests::ask(node, agent, agent.model.clone(), text, set_blocked).await?;
    let proposal = Proposal::read(&reply).map_err(|fault| {
        RefusalKind::Failed.because(format!("{fault}, so nothing was changed. Try again."))
    })?;

    let mut existing = BTreeSet::new();
    for seq in proposal.citations() {
        existing.extend(node.journal.message(agent.id, seq).await?.map(|_| seq));
    }
    // The settings may have changed while the model thought.
    let curated = curate(&proposal, scope, &*harnesses, &permit(node, agent).await?, &existing);
    let origin = Origin { summary: proposal.summary(), ..origin };
    let revised = harness_scope.write(node, Operation::Revise { origin, changes: curated.changes }).await?;
    Ok(Refinement { refused: curated.refused, merged: curated.merged, ..report(revised.revision) })
}

fn report(revision: Option<Revision>) -> Refinement {
    Refinement {
        diff: revision.as_ref().map(Revision::diff).unwrap_or_default(),
        revision: revision.map(|revision| revision.number),
        ..Refinement::default()
    }
}
