//! `/refine`.

use std::collections::BTreeSet;

use troupe_core::command::RefineCommand;
use troupe_protocol::{
    Refusal, RefusalKind,
    agent::AgentSpec,
    harness::{Cause, RefineRequest, Revision, Scope},
};

use super::LocalCall;

pub(super) async fn run(call: &LocalCall<'_>, command: RefineCommand) -> Result<String, Refusal> {
    let profile = call.profile().await?;
    let RefineCommand::Run(text) = command else { return roll_back(call, &profile.spec).await };
    let request = request(text.unwrap_or_default().trim());
    call.api.harnesses.permit_refinement(&profile.spec).await?;
    call.once(|step| step.refine(request, true)).await?;
    let refinement = call.api.harnesses.refinement_outcome(call.id).await?;
    let hint = if refinement.revision.is_some() { "\n`/refine rollback` undoes this." } else { "" };
    Ok(format!("{refinement}{hint}"))
}

fn request(text: &str) -> RefineRequest {
    let (scope, rest) = match text.split_once(char::is_whitespace).unwrap_or((text, "")) {
        ("--global", rest) => (Scope::Global, rest),
        _ => (Scope::Local, text),
    };
    RefineRequest { instructions: Some(rest.to_owned()), scope }
}

/// Undoes the agent's latest refinement that still stands, in either harness.
async fn roll_back(call: &LocalCall<'_>, agent: &AgentSpec) -> Result<String, Refusal> {
    let (api, key) = (call.api, call.command.to_string());
    let mut candidates = Vec::new();
    for scope in [Scope::Local, Scope::Global] {
        let history = api.harnesses.of(agent, scope).history().await?;
        if let Some(earlier) = history.iter().find(|revision| revision.origin.key.as_ref() == Some(&key)) {
            return Ok(earlier.diff());
        }
        candidates.extend(standing(history).find(|revision| {
            revision.origin.cause == Cause::Refine && revision.origin.agent == Some(agent.id)
        }));
    }
    let latest = candidates.into_iter().max_by_key(|revision| revision.at).ok_or_else(|| {
        RefusalKind::NotFound.because(
            "this agent has no refinement to roll back. `troupe harness rollback` undoes any other revision.",
        )
    })?;
    Ok(api.harnesses.of(agent, latest.scope).roll_back(key, Some(latest.number)).await?.diff())
}

/// The revisions still in effect, newest first. Undoing a rollback restores what it rolled back.
fn standing(history: Vec<Revision>) -> impl Iterator<Item = Revision> {
    let mut undone = BTreeSet::new();
    history.into_iter().rev().filter(move |revision| {
        let stands = !undone.contains(&revision.number);
        undone.extend(revision.undoes.filter(|_| stands));
        stands
    })
}
