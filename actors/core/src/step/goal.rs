//! Setting, pausing and ending a goal. Its budget is one more limit on the agent's tokens.

use troupe_protocol::{
    Refusal, RefusalKind,
    budget::Meter,
    goals::{GoalStatus, Mission, NewGoal},
    mail::LetterKind,
};

use super::Step;
use crate::{ContinueReason, Event};

const GOAL: &str = include_str!("../../prompts/goal.md").trim_ascii();

impl Step<'_> {
    /// For the user. It replaces any other goal, and sets the agent to work.
    pub fn set_goal(&mut self, goal: NewGoal) -> Result<(), Refusal> {
        self.require_alive()?;
        goal.check()?;
        self.record_goal(Event::GoalSet { goal });
        self.start_on_goal();
        Ok(())
    }

    /// For the agent itself, which must not get out of a goal by replacing it.
    pub fn create_goal(&mut self, goal: NewGoal) -> Result<(), Refusal> {
        self.require_alive()?;
        goal.check()?;
        if self.agent.goal_objective().is_some() {
            return Err(RefusalKind::Usage.because(
                "you already have a goal that is not complete. `goal.get()` shows it; only the user can replace it.",
            ));
        }
        if self.agent.turn.is_none() && !self.agent.life.is_halted() {
            return self.set_goal(goal);
        }
        self.record_goal(Event::GoalSet { goal });
        Ok(())
    }

    pub fn complete_goal(&mut self) -> Result<(), Refusal> {
        if self.require_goal()? != GoalStatus::Complete {
            self.emit(Event::GoalChanged { status: GoalStatus::Complete, reason: None });
        }
        Ok(())
    }

    pub fn pause_goal(&mut self) -> Result<(), Refusal> {
        if self.require_goal()? == GoalStatus::Active {
            self.emit(Event::GoalChanged { status: GoalStatus::Paused, reason: None });
            self.tell_model(LetterKind::Note, "The user paused your goal. Leave it for now.".to_owned());
        }
        Ok(())
    }

    /// Also restarts an active goal whose last turn was interrupted or failed.
    pub fn resume_goal(&mut self) -> Result<(), Refusal> {
        let fault = match self.require_goal()? {
            GoalStatus::Complete => "the goal is complete. `/goal TEXT` sets another.",
            GoalStatus::BudgetLimited => {
                "the goal's budget is used up. Set it again with `/goal --budget N TEXT`."
            }
            GoalStatus::Active if self.agent.turn.is_some() => return Ok(()),
            GoalStatus::Active | GoalStatus::Paused => {
                self.record_goal(Event::GoalChanged { status: GoalStatus::Active, reason: None });
                self.start_on_goal();
                return Ok(());
            }
        };
        Err(RefusalKind::Usage.because(fault))
    }

    pub fn clear_goal(&mut self) -> Result<(), Refusal> {
        self.require_alive()?;
        if self.agent.goal_objective().is_some() {
            self.tell_model(LetterKind::Note, "The user cleared your goal. Work on it no more.".to_owned());
        }
        if self.agent.goal_status().is_some() {
            self.emit(Event::GoalCleared);
        }
        Ok(())
    }

    /// It starts no turn, since a prompt comes with it.
    pub(super) fn take_mission(&mut self, mission: Mission) {
        if let Some(goal) = mission.goal {
            self.record_goal(Event::GoalSet { goal });
            self.present_goal(LetterKind::Note);
        }
        if mission.autonomy.is_some() {
            self.emit(Event::AutonomySet { autonomy: mission.autonomy });
        }
    }

    pub(super) fn present_goal(&mut self, kind: LetterKind) {
        let Some(goal) = self.agent.goal() else { return };
        let mut text = GOAL.replace("{objective}", &goal.objective);
        text.extend(goal.remaining_tokens().map(|left| format!(" Its budget has {left} tokens left.")));
        self.tell_model(kind, text);
    }

    /// Whether it is the goal's budget that leaves no room. If so, this marks the goal and gives the reason.
    pub(super) fn limit_goal(&mut self, need: u64) -> Option<String> {
        let budget = &self.agent.budgets.tokens;
        budget.goal_cap.filter(|&cap| budget.bounds.limit.is_none_or(|limit| cap < limit))?;
        let goal = self.agent.goal()?;
        let reason = format!(
            "the goal's budget is used up before the goal is complete: {} of its {} tokens are left, and a request needs about {need}. To go on, set it again with `troupe command {} \"/goal --budget TOKENS TEXT\"`.",
            self.agent.headroom(Meter::Tokens).max(0),
            goal.token_budget?,
            self.agent.name(),
        );
        self.emit(Event::GoalChanged { status: GoalStatus::BudgetLimited, reason: Some(reason.clone()) });
        Some(reason)
    }

    /// Lets the user or the parent talk to an agent whose goal has used up its budget.
    pub(super) fn lift_goal_budget(&mut self) {
        if self.agent.is_held_by_goal_budget() {
            self.emit(Event::GoalBudgetLifted);
        }
    }

    /// A new budget recalls the children's shares, to learn what they have spent.
    fn record_goal(&mut self, event: Event) {
        self.emit(event);
        if self.agent.budgets.tokens.goal_cap.is_some() {
            self.recall(Meter::Tokens, self.agent.children.ids());
        }
    }

    fn start_on_goal(&mut self) {
        if self.agent.life.is_halted() {
            self.emit(Event::Activated);
        }
        self.emit(Event::Continued { by: ContinueReason::User });
        self.present_goal(LetterKind::Notice);
    }

    fn require_goal(&self) -> Result<GoalStatus, Refusal> {
        self.require_alive()?;
        let none = || RefusalKind::Usage.because("there is no goal. The user sets one with `/goal TEXT`.");
        self.agent.goal_status().ok_or_else(none)
    }
}
