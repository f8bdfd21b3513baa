//! Decides whether an agent continues after it has answered, for its goal or in autonomous mode.

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    Timestamp,
    agent::Outcome,
    goals::{Autonomy, GoalStatus},
    mail::{Letter, Relation, Sender},
    timers::TimerKind,
};

use super::{Agent, Life, autonomy::AutonomousRun, goal::Goal, repeats::Repeats};
use crate::Event;

/// The goal is paused after this many continuations in a row with no progress.
pub(crate) const MAX_STALLS: u32 = 5;
/// The first back-off after a turn with no progress, and after an outage. Each later one doubles.
const STALL_MILLIS: u64 = 1_000;
const OUTAGE_MILLIS: u64 = 5_000;
const LONGEST_WAIT_MILLIS: u64 = 300_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Continuation {
    pub(crate) goal: Option<Goal>,
    pub(crate) is_autonomous: bool,
    /// Kept while the mode is off, for when it is turned on again.
    pub(crate) settings: Option<Autonomy>,
    pub(crate) run: Option<AutonomousRun>,
    pub(crate) repeats: Repeats,
    /// The last turn ended in an answer, or an outage under a goal. Otherwise only mail starts another turn.
    #[serde(rename = "owed")]
    may_continue: bool,
    not_before: Option<Timestamp>,
    /// The latest continuation has made no progress so far.
    #[serde(rename = "is_fruitless")]
    made_no_progress: bool,
    stalls: u32,
    /// The outage that ended the last turn.
    outage: Option<String>,
    outages: u32,
}

/// Why an agent is told to go on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContinueReason {
    /// The user has set or resumed its goal.
    User,
    Goal,
    Autonomy,
    /// The outage may be over.
    Retry,
}

/// What must happen next, after the last turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Due {
    Gates,
    GateResult,
    GateFailure,
    Heartbeat,
    Stalled,
    Continue(ContinueReason),
}

pub(crate) fn is_from_user_or_parent(letter: &Letter) -> bool {
    matches!(letter.from, Sender::User | Sender::Agent { relation: Relation::Parent, .. })
}

impl Agent {
    /// An agent with something due is not settled.
    pub(crate) fn due(&self) -> Option<Due> {
        let continuation = &self.continuation;
        if !continuation.may_continue || self.life != Life::Active {
            return None;
        }
        if continuation.outage.is_some() {
            return self.has_active_goal().then_some(Due::Continue(ContinueReason::Retry));
        }
        let run = self.autonomous_run();
        match run.filter(|(settings, _)| !settings.gates.is_empty()).map(|(_, run)| run) {
            Some(run) if run.ticket.is_some() => return Some(Due::GateResult),
            Some(run) if !run.judged => return Some(Due::Gates),
            Some(run) if run.failure.is_some() => return Some(Due::GateFailure),
            _ => {}
        }
        let reason = match run {
            _ if self.has_active_goal() => ContinueReason::Goal,
            Some((settings, run)) if settings.gates.is_empty() && !run.had_goal => ContinueReason::Autonomy,
            _ => return None,
        };
        Some(match reason {
            _ if self.has_own_heartbeat() && !self.budgets.is_used_up() => Due::Heartbeat,
            ContinueReason::Goal if continuation.stalls >= MAX_STALLS => Due::Stalled,
            _ => Due::Continue(reason),
        })
    }

    /// As `due`, but None while the agent moves, compacts, or waits for answers, children, jobs or acks.
    pub(crate) fn due_next(&self) -> Option<Due> {
        let is_free = || {
            self.departure.is_none()
                && !self.is_compacting()
                && self.undo_due().is_none()
                && self.asks.open.is_empty()
                && self.children.unsettled() == 0
                && self.jobs.tasks().next().is_none()
                && !self.mail.pending().any(|to| self.awaits_ack_from(to))
        };
        self.due().filter(|_| is_free())
    }

    /// The end of the back-off that the next continuation waits for.
    pub(crate) fn continue_at(&self) -> Option<Timestamp> {
        let backs_off =
            || matches!(self.due_next(), Some(Due::Continue(ContinueReason::Goal | ContinueReason::Retry)));
        self.continuation.not_before.filter(|_| backs_off())
    }

    pub(super) fn continuation_deadline(&self) -> Option<Timestamp> {
        self.continue_at().into_iter().chain(self.autonomy_deadline()).min()
    }

    pub(super) fn continuation_activity(&self) -> Option<&'static str> {
        Some(match self.due_next()? {
            Due::GateResult => "running its gates",
            Due::Heartbeat => "waiting for its heartbeat",
            Due::Continue(ContinueReason::Retry) => "waiting for its provider",
            _ => "backing off, since its last turn made no progress",
        })
    }

    pub(super) fn outage_reason(&self) -> Option<String> {
        let reason = self.continuation.outage.as_ref().filter(|_| self.due().is_some())?;
        let seconds = back_off(OUTAGE_MILLIS, self.continuation.outages) / 1000;
        Some(format!("parked for {seconds} s, then its goal goes on: {reason}"))
    }

    /// Runs for each event before the rest of the state changes.
    pub(super) fn apply_to_continuation(&mut self, event: &Event, at: Timestamp) {
        let continuation = &mut self.continuation;
        match event {
            Event::TurnBegan => {
                (continuation.may_continue, continuation.not_before, continuation.outage) =
                    (false, None, None);
                continuation.repeats.reset();
                continuation.run.iter_mut().for_each(|run| run.judged = false);
            }
            Event::Heard { letter, .. } if letter.from != Sender::Troupe => {
                (continuation.made_no_progress, continuation.stalls) = (false, 0);
                continuation.repeats.reset();
                if is_from_user_or_parent(letter) {
                    self.begin_run(at);
                }
            }
            Event::Replied { .. } => continuation.outages = 0,
            Event::CallClosed { result, .. } => {
                let arguments = self.conversation.next_call().map_or("", |call| &call.arguments);
                if continuation.repeats.see(arguments, result) {
                    (continuation.made_no_progress, continuation.stalls) = (false, 0);
                }
            }
            Event::CellStarted { .. } => continuation.run.iter_mut().for_each(|run| run.workspace = None),
            Event::RepeatNoted => continuation.repeats.noted = true,
            Event::TurnEnded { outcome } => {
                continuation.end_turn(matches!(outcome, Outcome::Answered { .. }), at)
            }
            Event::UndoBegan { .. } => continuation.end_turn(false, at),
            Event::Settled | Event::Halted { .. } | Event::Deleted => {
                continuation.end_turn(false, at);
                let tokens = self.fresh_tokens();
                self.continuation.run.iter_mut().for_each(|run| run.close(tokens));
            }
            Event::GoalParked { reason } => {
                continuation.outages += 1;
                (continuation.may_continue, continuation.outage) = (true, Some(reason.clone()));
                continuation.not_before = Some(at.plus_millis(back_off(OUTAGE_MILLIS, continuation.outages)));
            }
            Event::Continued { by } => self.record_continuation(*by, at),
            Event::GoalSet { goal } => {
                self.change_goal(|old, tokens| *old = Some(Goal::new(goal, tokens, at)))
            }
            Event::GoalChanged { status, reason } => self.change_goal(|goal, tokens| {
                goal.iter_mut().for_each(|goal| goal.change(*status, reason.clone(), tokens, at));
            }),
            Event::GoalBudgetLifted => {
                self.change_goal(|goal, tokens| goal.iter_mut().for_each(|goal| goal.stop_counting(tokens)))
            }
            Event::GoalCleared => self.change_goal(|goal, _| *goal = None),
            Event::AutonomySet { autonomy } => {
                (continuation.is_autonomous, continuation.run) = (autonomy.is_some(), None);
                continuation.settings = autonomy.clone().or(continuation.settings.take());
                if self.run.open && self.life == Life::Active {
                    self.begin_run(at);
                }
            }
            Event::GatesBegan => continuation.run.iter_mut().for_each(|run| run.ticket = Some(self.version)),
            Event::GatesEnded { verdict } => {
                continuation.run.iter_mut().for_each(|run| run.record_gate_result(verdict))
            }
            _ => {}
        }
    }

    fn record_continuation(&mut self, by: ContinueReason, at: Timestamp) {
        self.begin_run(at);
        let continuation = &mut self.continuation;
        continuation.made_no_progress = by == ContinueReason::Goal;
        match by {
            ContinueReason::Goal => {
                continuation.goal.iter_mut().for_each(|goal| goal.info.continuations_used += 1)
            }
            ContinueReason::Autonomy => continuation.run.iter_mut().for_each(|run| run.continuations += 1),
            ContinueReason::User | ContinueReason::Retry => {}
        }
    }

    fn begin_run(&mut self, at: Timestamp) {
        if self.continuation.is_autonomous && self.autonomous_run().is_none() {
            let mut run = AutonomousRun::new(self.fresh_tokens(), at);
            run.had_goal = self.has_active_goal();
            self.continuation.run = Some(run);
        }
    }

    /// `change` is also given the family's tokens.
    fn change_goal(&mut self, change: impl FnOnce(&mut Option<Goal>, u64)) {
        if self.is_held_by_goal_budget() {
            self.budgets.tokens.exhausted = false;
        }
        let tokens = self.family_tokens();
        change(&mut self.continuation.goal, tokens);
        self.budgets.tokens.goal_cap = self.continuation.goal.as_ref().and_then(Goal::cap);
        let is_active = self.has_active_goal();
        self.continuation.run.iter_mut().for_each(|run| run.had_goal |= is_active);
        (self.continuation.made_no_progress, self.continuation.stalls) = (false, 0);
    }

    fn has_own_heartbeat(&self) -> bool {
        let mut timers = self.timers.kept.values();
        timers.any(|timer| timer.plan.kind == TimerKind::AgentHeartbeat && timer.due.is_some())
    }

    pub(crate) fn is_held_by_goal_budget(&self) -> bool {
        self.goal_status() == Some(GoalStatus::BudgetLimited) && self.budgets.tokens.goal_cap.is_some()
    }
}

impl Continuation {
    fn end_turn(&mut self, answered: bool, at: Timestamp) {
        (self.may_continue, self.not_before, self.outage) = (answered, None, None);
        if std::mem::take(&mut self.made_no_progress) && answered {
            self.stalls += 1;
            self.not_before = Some(at.plus_millis(back_off(STALL_MILLIS, self.stalls)));
        }
        if let Some(run) = self.run.as_mut().filter(|run| run.is_open()) {
            (run.turns, run.ticket) = (run.turns + u64::from(answered), None);
        }
    }
}

fn back_off(first_millis: u64, times: u32) -> u64 {
    (first_millis << times.saturating_sub(1).min(16)).min(LONGEST_WAIT_MILLIS)
}
