//! Starts and finishes compactions. While one runs, the turn pauses and mail waits in the inbox.

use troupe_protocol::{
    Refusal, RefusalKind,
    agent::Outcome,
    compaction::{Compacted, CompactionStatus, INSTRUCTION_BYTES},
    conversation::ModelReply,
};

use super::Step;
use crate::{
    Agent, Attempt, Child, Effect, Event, Fold, Scope, Section,
    compaction::{
        cut::{self, BYTES_PER_TOKEN},
        plan::Keep,
    },
    state::{Life, Postponed, Role},
};

/// A turn fails if its request still overflows after this many compactions in a row.
const MOST_OVERFLOWS: u32 = 8;
/// After this many overflows, unanswered mail is folded away too.
const OVERFLOWS_TO_FOLD_UNANSWERED: u32 = 4;

impl Step<'_> {
    /// It runs at once if the agent is idle, and else before its next request.
    pub fn compact(&mut self, instructions: Option<&str>) -> Result<(), Refusal> {
        self.require_alive()?;
        let instructions = instructions.map(str::trim).filter(|text| !text.is_empty());
        check_instructions(instructions, "a summary")?;
        if self.agent.messages().is_empty() {
            return Err(RefusalKind::Failed.because("the agent has not begun, so it has nothing to compact"));
        }
        self.emit(Event::CompactionWanted { instructions: instructions.map(str::to_owned) });
        Ok(())
    }

    /// It is idle, and has too little to fold away for a compaction to gain anything.
    pub fn is_too_small_to_compact(&self) -> bool {
        let agent = &*self.agent;
        let scope = Scope::new(&agent.conversation, agent.room(self.context.limits), Keep::Unanswered);
        agent.turn.is_none() && !agent.has_compaction_due() && agent.folded(scope).is_too_small()
    }

    pub fn compaction_status(&self) -> CompactionStatus {
        self.agent.compaction_status(self.context.limits)
    }

    /// Before a request. Returns true if the request must wait for a compaction.
    pub(super) fn compact_if_due(&mut self) -> bool {
        let compaction = &self.agent.compaction;
        let is_due = compaction.requested.is_some()
            || (compaction.postponed != Postponed::UntilAnswered
                && self.agent.is_too_full(self.context.limits));
        // With no budget left the turn ends anyway, and a later one can have a proper summary.
        let begins = is_due && !self.agent.budgets.is_exhausted();
        if begins {
            self.begin_compaction();
        }
        begins
    }

    pub(super) fn compact_if_idle(&mut self) {
        let agent = &*self.agent;
        let is_idle = agent.turn.is_none() && agent.departure.is_none() && agent.life != Life::Deleted;
        if is_idle
            && agent.undo_due().is_none()
            && agent.compaction.requested.is_some()
            && !agent.is_compacting()
        {
            self.begin_compaction();
        }
    }

    fn begin_compaction(&mut self) {
        let compaction = &self.agent.compaction;
        let keep = match compaction.overflows {
            0 if compaction.requested.is_none() => Keep::Recent,
            ..OVERFLOWS_TO_FOLD_UNANSWERED => Keep::Unanswered,
            _ => Keep::Last,
        };
        let scope = Scope::new(&self.agent.conversation, self.agent.room(self.context.limits), keep);
        self.emit(Event::CompactionBegan { scope });
        self.ask_for_summary();
    }

    /// Also called after a restart, to resume a running compaction.
    pub(super) fn ask_for_summary(&mut self) {
        if let Some(attempt) = self.agent.compaction.running.as_ref().map(|running| running.attempt) {
            self.effect(Effect::Summarize(attempt));
        }
    }

    /// Leaves the conversation unchanged. With `again`, a compaction that was asked for starts again later.
    pub(super) fn abandon_compaction(&mut self, again: bool) {
        if self.agent.is_compacting() {
            self.effect(Effect::CancelRequest);
        }
        if self.agent.is_compacting() || (!again && self.agent.has_compaction_due()) {
            self.emit(Event::CompactionAbandoned { again });
        }
    }

    pub(super) fn finish_compaction(
        &mut self,
        attempt: Attempt,
        reply: Option<Result<ModelReply, Refusal>>,
        more_sections: Vec<Section>,
    ) {
        let agent = &*self.agent;
        let running = agent.compaction.running.as_ref().filter(|running| running.attempt == attempt);
        let Some(scope) = running.map(|running| running.scope) else { return };
        // An outline keeps far less than a summary, and the turn cannot go on before the outage ends anyway.
        let is_outage = matches!(reply, Some(Err(Refusal { kind: RefusalKind::Outage, .. })));
        if is_outage && agent.turn.is_some() && agent.compaction.may_be_postponed() {
            return self.emit(Event::CompactionPostponed);
        }
        let folded = agent.folded(scope);
        let written = reply.map(|reply| folded.accept(&reply.map_err(|refusal| refusal.message)?));
        let (summary, fallback) = match written {
            Some(Ok(summary)) => (summary, None),
            Some(Err(reason)) => (folded.outline(), Some(reason)),
            None => (folded.outline(), None),
        };
        let sections = [own_sections(agent), agent.harness_sections(), more_sections].concat();
        let fold = scope.fold(&agent.conversation, folded.notice(&summary, &sections));
        let mut after = agent.conversation.clone();
        after.fold(&fold);
        let tokens_after = agent.system_tokens() + after.weight() as u64 / BYTES_PER_TOKEN;
        let warning = cut_warning(agent, &fold);
        let compacted =
            Compacted { summary, fallback, tokens_before: agent.context_tokens(), tokens_after, warning };
        self.emit(Event::Compacted { fold, compacted });
    }

    /// Has the request retried after a compaction, as long as compactions keep making it smaller.
    pub(super) fn take_overflow(&mut self, refusal: &Refusal) {
        let (agent, compaction) = (&*self.agent, &self.agent.compaction);
        let tokens = agent.context_tokens();
        let is_no_smaller =
            compaction.overflows > 0 && agent.conversation.weight() >= compaction.overflowed_weight;
        if is_no_smaller || compaction.overflows >= MOST_OVERFLOWS {
            let reason = format!(
                "the request does not fit the model's context even after compaction: it has about {tokens} tokens, {} of them in the system prompt. Choose a larger model with `/model`, lower `max_output_tokens` under [provider] in config.toml, or start an agent with shorter instructions (AGENTS.md). The last failure: {refusal}",
                agent.system_tokens().min(tokens)
            );
            return self.end_turn(Outcome::Failed { reason });
        }
        let window = agent.conversation.window(self.context.limits.context_window);
        self.emit(Event::Overflowed { tokens, window });
    }
}

/// A warning for the user, if the compaction shortens a task or instruction that the model has not seen.
fn cut_warning(agent: &Agent, fold: &Fold) -> Option<String> {
    let conversation = &agent.conversation;
    let unseen =
        conversation.marks().iter().zip(conversation.messages().iter()).skip(conversation.first_unanswered());
    let (kept, whole) = unseen
        .filter(|(meta, _)| matches!(meta.role, Role::Task | Role::Instruction))
        .find_map(|(meta, message)| {
            let pinned =
                || fold.pinned.iter().find(|(seq, _)| *seq == meta.seq).map_or(0, |(_, bytes)| *bytes);
            let kept = if meta.seq > fold.through { fold.cut_to? } else { pinned() };
            cut::text_sizes(message).into_iter().find(|&whole| whole > kept).map(|whole| (kept, whole))
        })?;
    Some(format!(
        "a message of {whole} bytes does not fit the model's context, so the model was shown {kept} of them, and told how to read the rest. Pass large input with --context FILE."
    ))
}

/// The goal and the children, which are listed after the summary.
fn own_sections(agent: &Agent) -> Vec<Section> {
    let mut children = agent.children();
    children.reverse();
    children.sort_by_key(|child| agent.child_outcome(child).is_some());
    let line = |child: &&Child| {
        let state = match agent.child_outcome(child) {
            None if child.queued => "queued",
            None => "running",
            Some(Outcome::Answered { .. }) => "answered",
            Some(Outcome::Failed { .. } | Outcome::Limited { .. }) => "failed",
            Some(Outcome::Interrupted | Outcome::Stopped) => "stopped",
        };
        format!("{}: {state}", child.name)
    };
    vec![
        Section {
            title: "Your goal",
            lines: agent.goal_objective().map(str::to_owned).into_iter().collect(),
        },
        Section { title: "Your children", lines: children.iter().map(line).collect() },
    ]
}

pub(super) fn check_instructions(instructions: Option<&str>, purpose: &str) -> Result<(), Refusal> {
    if instructions.is_some_and(|text| text.len() > INSTRUCTION_BYTES) {
        let limit = INSTRUCTION_BYTES >> 10;
        let message =
            format!("the instructions for {purpose} are past the limit of {limit} KiB. Shorten them.");
        return Err(RefusalKind::Limit.because(message));
    }
    Ok(())
}
