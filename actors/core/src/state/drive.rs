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
pub(crate) const STALLS: u32 = 5;
/// The first back-off after a turn with no progress, and after an outage. Each later one doubles.
const STALL_MILLIS: u64 = 1_000;
const OUTAGE_MILLIS: u64 = 5_000;
const LONGEST_WAIT_MILLIS: u64 = 300_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Drive {
    pub(crate) goal: Option<Goal>,
    pub(crate) is_autonomous: bool,
    /// Kept while the mode is off, for when it is turned on again.
    pub(crate) settings: Option<Autonomy>,
    pub(crate) run: Option<AutonomousRun>,
    pub(crate) repeats: Repeats,
    /// The last turn ended in an answer, or an outage under a goal. Otherwise only mail starts another turn.
    owed: bool,
    not_before: Option<Timestamp>,
    /// The latest continuation has made no progress so far.
    is_fruitless: bool,
    stalls: u32,
    /// The outage that ended the last turn.
    outage: Option<String>,
    outages: u32,
}

/// Why an agent is told to go on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pressure {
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
    Verdict,
    GateFailure,
    Heartbeat,
    Stalled,
    Press(Pressure),
}

/// Whether the letter is from the user or the parent.
pub(crate) fn is_from_above(letter: &Letter) -> bool {
    matches!(letter.from, Sender::User | Sender::Agent { relation: Relation::Parent, .. })
}

impl Agent {
    /// An agent with something due is not settled.
    pub(crate) fn due(&self) -> Option<Due> {
        let drive = &self.drive;
        if !drive.owed || self.life != Life::Active {
            return None;
        }
        if drive.outage.is_some() {
            return self.has_active_goal().then_some(Due::Press(Pressure::Retry));
        }
        let run = self.autonomous_run();
        match run.filter(|(settings, _)| !settings.gates.is_empty()).map(|(_, run)| run) {
            Some(run) if run.ticket.is_some() => return Some(Due::Verdict),
            Some(run) if !run.judged => return Some(Due::Gates),
            Some(run) if run.failure.is_some() => return Some(Due::GateFailure),
            _ => {}
        }
        let pressure = match run {
            _ if self.has_active_goal() => Pressure::Goal,
            Some((settings, run)) if settings.gates.is_empty() && !run.had_goal => Pressure::Autonomy,
            _ => return None,
        };
        Some(match pressure {
            _ if self.has_own_heartbeat() && !self.budgets.is_dry() => Due::Heartbeat,
            Pressure::Goal if drive.stalls >= STALLS => Due::Stalled,
            _ => Due::Press(pressure),
        })
    }

    /// As `due`, but None while the agent moves, compacts, or waits for children or acks.
    pub(crate) fn due_next(&self) -> Option<Due> {
        let is_free = || {
            self.departure.is_none()
                && !self.is_compacting()
                && self.children.unsettled() == 0
                && !self.post.pending().any(|to| self.awaits_ack_from(to))
        };
        self.due().filter(|_| is_free())
    }

    /// The end of the back-off that the next continuation waits for.
    pub(crate) fn press_at(&self) -> Option<Timestamp> {
        let backs_off = || matches!(self.due_next(), Some(Due::Press(Pressure::Goal | Pressure::Retry)));
        self.drive.not_before.filter(|_| backs_off())
    }

    pub(super) fn drive_deadline(&self) -> Option<Timestamp> {
        self.press_at().into_iter().chain(self.autonomy_deadline()).min()
    }

    pub(super) fn drive_activity(&self) -> Option<&'static str> {
        Some(match self.due_next()? {
            Due::Verdict => "running its gates",
            Due::Heartbeat => "waiting for its heartbeat",
            Due::Press(Pressure::Retry) => "waiting for its provider",
            _ => "backing off, since its last turn made no progress",
        })
    }

    pub(super) fn drive_blocked_reason(&self) -> Option<String> {
        let reason = self.drive.outage.as_ref().filter(|_| self.due().is_some())?;
        let seconds = back_off(OUTAGE_MILLIS, self.drive.outages) / 1000;
        Some(format!("parked for {seconds} s, then its goal goes on: {reason}"))
    }

    /// Runs for each event before the rest of the state changes.
    pub(super) fn apply_to_drive(&mut self, event: &Event, at: Timestamp) {
        let drive = &mut self.drive;
        match event {
            Event::TurnBegan => {
                (drive.owed, drive.not_before, drive.outage) = (false, None, None);
                drive.repeats.reset();
                drive.run.iter_mut().for_each(|run| run.judged = false);
            }
            Event::Heard { letter, .. } if letter.from != Sender::Troupe => {
                (drive.is_fruitless, drive.stalls) = (false, 0);
                drive.repeats.reset();
                if is_from_above(letter) {
                    self.begin_run(at);
                }
            }
            Event::Replied { .. } => drive.outages = 0,
            Event::CallClosed { result, .. } => {
                let arguments = self.conversation.next_call().map_or("", |call| &call.arguments);
                if drive.repeats.see(arguments, result) {
                    (drive.is_fruitless, drive.stalls) = (false, 0);
                }
            }
            Event::RepeatNoted => drive.repeats.noted = true,
            Event::TurnEnded { outcome } => drive.end_turn(matches!(outcome, Outcome::Answered { .. }), at),
            Event::Settled | Event::Halted { .. } | Event::Deleted => {
                drive.end_turn(false, at);
                let tokens = self.fresh_tokens();
                self.drive.run.iter_mut().for_each(|run| run.close(tokens));
            }
            Event::GoalParked { reason } => {
                drive.outages += 1;
                (drive.owed, drive.outage) = (true, Some(reason.clone()));
                drive.not_before = Some(at.plus_millis(back_off(OUTAGE_MILLIS, drive.outages)));
            }
            Event::Pressed { by } => self.press(*by, at),
            Event::GoalSet { goal } => {
                let goal = Goal::new(goal, self.family_tokens(), at);
                self.change_goal(|old| *old = Some(goal));
            }
            Event::GoalChanged { status, reason } => {
                let tokens = self.family_tokens();
                self.change_goal(|goal| {
                    goal.iter_mut().for_each(|goal| goal.change(*status, reason.clone(), tokens, at));
                });
            }
            Event::GoalBudgetLifted => {
                let tokens = self.family_tokens();
                self.change_goal(|goal| goal.iter_mut().for_each(|goal| goal.stop_counting(tokens)));
            }
            Event::GoalCleared => self.change_goal(|goal| *goal = None),
            Event::AutonomySet { autonomy } => {
                (drive.is_autonomous, drive.run) = (autonomy.is_some(), None);
                drive.settings = autonomy.clone().or(drive.settings.take());
                if self.run.open && self.life == Life::Active {
                    self.begin_run(at);
                }
            }
            Event::GatesBegan => drive.run.iter_mut().for_each(|run| run.ticket = Some(self.version)),
            Event::GatesEnded { verdict } => drive.run.iter_mut().for_each(|run| run.hear(verdict)),
            _ => {}
        }
    }

    fn press(&mut self, by: Pressure, at: Timestamp) {
        self.begin_run(at);
        let drive = &mut self.drive;
        drive.is_fruitless = by == Pressure::Goal;
        match by {
            Pressure::Goal => drive.goal.iter_mut().for_each(|goal| goal.info.continuations_used += 1),
            Pressure::Autonomy => drive.run.iter_mut().for_each(|run| run.continuations += 1),
            Pressure::User | Pressure::Retry => {}
        }
    }

    fn begin_run(&mut self, at: Timestamp) {
        if self.drive.is_autonomous && self.autonomous_run().is_none() {
            let mut run = AutonomousRun::new(self.fresh_tokens(), at);
            run.had_goal = self.has_active_goal();
            self.drive.run = Some(run);
        }
    }

    fn change_goal(&mut self, change: impl FnOnce(&mut Option<Goal>)) {
        if self.is_held_by_goal_budget() {
            self.budgets.tokens.exhausted = false;
        }
        change(&mut self.drive.goal);
        self.budgets.tokens.goal_cap = self.drive.goal.as_ref().and_then(Goal::cap);
        let is_active = self.has_active_goal();
        self.drive.run.iter_mut().for_each(|run| run.had_goal |= is_active);
        (self.drive.is_fruitless, self.drive.stalls) = (false, 0);
    }

    fn has_own_heartbeat(&self) -> bool {
        let mut timers = self.timers.kept.values();
        timers.any(|timer| timer.plan.kind == TimerKind::AgentHeartbeat && timer.due.is_some())
    }

    pub(crate) fn is_held_by_goal_budget(&self) -> bool {
        self.goal_status() == Some(GoalStatus::BudgetLimited) && self.budgets.tokens.goal_cap.is_some()
    }
}

impl Drive {
    fn end_turn(&mut self, answered: bool, at: Timestamp) {
        (self.owed, self.not_before, self.outage) = (answered, None, None);
        if std::mem::take(&mut self.is_fruitless) && answered {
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
