//! Prompts an agent to continue after it has answered, within the limits of its goal and autonomous mode.

use troupe_protocol::{
    Refusal, RefusalKind,
    agent::Outcome,
    goals::{GoalStatus, Verdict},
    mail::LetterKind,
};

use super::Step;
use crate::{
    ContinueReason, Event,
    state::{Due, MAX_STALLS},
    text::headline,
};

const GO_ON: &str = include_str!("../../prompts/autonomous.md").trim_ascii();
const GATE_FAILED: &str = include_str!("../../prompts/gate-failed.md").trim_ascii();
const GATE_UNCHANGED: &str = include_str!("../../prompts/gate-unchanged.md").trim_ascii();

impl Step<'_> {
    /// Turning the mode on restores its last gates and limits.
    pub fn switch_autonomy(&mut self, on: bool) -> Result<(), Refusal> {
        self.require_alive()?;
        if on != self.agent.continuation.is_autonomous {
            let autonomy = on.then(|| self.agent.continuation.settings.clone().unwrap_or_default());
            self.emit(Event::AutonomySet { autonomy });
        }
        Ok(())
    }

    /// Between turns. Returns whether there is a letter to start the next one with.
    pub(super) fn prepare_next_turn(&mut self) -> bool {
        // No turn starts while the gates run, since it could change the files that they are checking.
        if self.agent.due() == Some(Due::GateResult) {
            return false;
        }
        if !self.agent.inbox.is_worth_a_turn() {
            match self.agent.due_next() {
                None | Some(Due::GateResult | Due::Heartbeat) => {}
                Some(Due::Gates) => self.emit(Event::GatesBegan),
                Some(Due::GateFailure) => self.prompt_to_continue(ContinueReason::Autonomy),
                Some(Due::Stalled) => {
                    let outcome = self
                        .pause_at_limit(&format!("{MAX_STALLS} continuations in a row made no progress."));
                    self.end_turn(outcome);
                }
                Some(Due::Continue(_))
                    if self.agent.continue_at().is_some_and(|at| at > self.context.now) => {}
                Some(Due::Continue(by)) => self.prompt_to_continue(by),
            }
        }
        self.agent.inbox.is_worth_a_turn()
    }

    pub(super) fn take_gate_result(&mut self, ticket: u64, verdict: Verdict) {
        if self.agent.gate_ticket() != Some(ticket) {
            return;
        }
        self.emit(Event::GatesEnded { verdict: verdict.clone() });
        if let Verdict::Unrunnable { reason } = verdict {
            self.end_turn(Outcome::Failed { reason: format!("its gates could not be run: {reason}") });
        }
    }

    /// Ends the turn, unless a compaction may help. After an outage, an active goal is tried again later.
    pub(super) fn fail_request(&mut self, refusal: Refusal) {
        if refusal.kind == RefusalKind::Overflow {
            return self.take_overflow(&refusal);
        }
        let reason = refusal.message.clone();
        // `Limit` here is the node's daily limit. Like an outage, it is temporary.
        let is_limited = refusal.kind == RefusalKind::Limit;
        self.end_turn(if is_limited { Outcome::Limited { reason } } else { Outcome::Failed { reason } });
        if (is_limited || refusal.kind == RefusalKind::Outage) && self.agent.has_active_goal() {
            self.emit(Event::GoalParked { reason: refusal.message });
        }
    }

    /// An interrupt between turns ends the gates, and whatever else was due.
    pub(super) fn interrupt_continuation(&mut self) {
        if self.agent.due().is_some() {
            self.end_turn(Outcome::Interrupted);
        }
    }

    pub(super) fn check_autonomy_clock(&mut self) {
        if self.agent.autonomy_deadline().is_some_and(|deadline| deadline <= self.context.now)
            && let Some((settings, _)) = self.agent.autonomous_run()
        {
            let outcome = self.reach_limit(&format!("{} ms", settings.timeout_ms), "timeout-ms");
            self.halt(outcome);
        }
    }

    /// Before each request. Returns whether it has halted the agent.
    pub(super) fn check_autonomy_tokens(&mut self) -> bool {
        let Some((settings, run)) = self.agent.autonomous_run() else { return false };
        let is_spent = run.tokens_used(self.agent.fresh_tokens()) >= settings.max_tokens;
        if is_spent {
            let outcome = self.reach_limit(&format!("{} tokens", settings.max_tokens), "max-tokens");
            self.halt(outcome);
        }
        is_spent
    }

    fn prompt_to_continue(&mut self, by: ContinueReason) {
        if let Some((limit, flag)) = self.limit_on_continuing(by) {
            let outcome = self.reach_limit(&limit, flag);
            return self.end_turn(outcome);
        }
        self.emit(Event::Continued { by });
        if by == ContinueReason::Retry {
            let text = "The model's provider was down, which cut your last turn short. Go on with your goal.";
            return self.tell_model(LetterKind::Notice, text.to_owned());
        }
        if self.agent.has_active_goal() {
            self.present_goal(LetterKind::Notice);
        }
        if by == ContinueReason::Autonomy {
            self.tell_model(LetterKind::Notice, self.gate_failure_text().unwrap_or_else(|| GO_ON.to_owned()));
        }
    }

    fn gate_failure_text(&self) -> Option<String> {
        let (_, run) = self.agent.autonomous_run()?;
        let failure = run.failure.as_ref()?;
        let advice = if run.unchanged { GATE_UNCHANGED } else { GATE_FAILED };
        let mut text = format!("{advice}\n<gate>\n{}\n</gate>\nIt {}.", failure.command, failure.how);
        if !run.unchanged && !failure.output.is_empty() {
            text += &format!("\n<output>\n{}\n</output>", failure.output);
        }
        Some(text)
    }

    /// The limit that forbids another continuation, and its flag.
    fn limit_on_continuing(&self, by: ContinueReason) -> Option<(String, &'static str)> {
        let (settings, run) = self.agent.autonomous_run()?;
        if run.failures > settings.gate_retries {
            Some((format!("{} retries of a gate", settings.gate_retries), "gate-retries"))
        } else if by == ContinueReason::Autonomy && run.continuations >= settings.max_continuations {
            Some((format!("{} continuations", settings.max_continuations), "max-continuations"))
        } else {
            (run.turns >= settings.max_turns).then(|| (format!("{} turns", settings.max_turns), "max-turns"))
        }
    }

    /// Pauses the goal, which would otherwise start the next run by itself.
    fn reach_limit(&mut self, limit: &str, flag: &str) -> Outcome {
        let mut reason = format!("autonomous mode reached its limit of {limit} (--autonomous-{flag}).");
        match self.agent.autonomous_run().map(|(settings, run)| (settings, &run.failure, run.unchanged)) {
            Some((_, Some(failure), unchanged)) => {
                let since = if unchanged { ", and the workspace has not changed since" } else { "" };
                reason += &format!(" The gate `{}` {}{since}.", headline(&failure.command), failure.how);
            }
            Some((settings, None, _)) if settings.gates.is_empty() && !self.agent.has_active_goal() => {
                reason += " With no --autonomous-gate and no goal, only a limit ends it.";
            }
            _ => {}
        }
        if self.agent.has_active_goal() {
            return self.pause_at_limit(&reason);
        }
        Outcome::Limited { reason: reason + " A message starts another run." }
    }

    fn pause_at_limit(&mut self, cause: &str) -> Outcome {
        self.emit(Event::GoalChanged { status: GoalStatus::Paused, reason: Some(cause.to_owned()) });
        let name = self.agent.name();
        Outcome::Limited {
            reason: format!(
                "{cause} The goal is paused, and not complete; `troupe command {name} \"/goal resume\"` goes on."
            ),
        }
    }
}
