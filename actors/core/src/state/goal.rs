//! An agent's goal, and what it has used.

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    Timestamp,
    goals::{GoalInfo, GoalReport, GoalStatus, NewGoal, TimedGoal},
};

use super::Agent;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Goal {
    /// Its `tokens_used` covers only the time before `counted_from`.
    pub(crate) info: GoalInfo,
    /// The family's tokens when it last became active. None while they do not count against it.
    counted_from: Option<u64>,
    /// How long it had been active when its status last changed.
    millis: u64,
}

impl Goal {
    pub(super) fn new(goal: &NewGoal, family_tokens: u64, at: Timestamp) -> Self {
        let info = GoalInfo {
            objective: goal.objective.clone(),
            status: GoalStatus::Active,
            reason: None,
            token_budget: goal.token_budget,
            tokens_used: 0,
            continuations_used: 0,
            created_at: at,
            updated_at: at,
        };
        Self { info, counted_from: Some(family_tokens), millis: 0 }
    }

    /// A goal at its budget keeps counting, so the family stays blocked until the budget is lifted.
    pub(super) fn change(&mut self, status: GoalStatus, reason: Option<String>, tokens: u64, at: Timestamp) {
        self.millis = self.millis_at(at);
        self.stop_counting(tokens);
        self.counted_from =
            matches!(status, GoalStatus::Active | GoalStatus::BudgetLimited).then_some(tokens);
        (self.info.status, self.info.reason, self.info.updated_at) = (status, reason, at);
    }

    pub(super) fn stop_counting(&mut self, family_tokens: u64) {
        self.info.tokens_used = self.tokens_used(family_tokens);
        self.counted_from = None;
    }

    /// The family's total of tokens at which the goal's budget runs out.
    pub(super) fn cap(&self) -> Option<u64> {
        Some(self.counted_from?.saturating_add(self.info.remaining_tokens()?))
    }

    fn tokens_used(&self, family_tokens: u64) -> u64 {
        let since = self.counted_from.map_or(0, |from| family_tokens.saturating_sub(from));
        self.info.tokens_used.saturating_add(since)
    }

    fn millis_at(&self, now: Timestamp) -> u64 {
        let is_active = self.info.status == GoalStatus::Active;
        self.millis + if is_active { now.millis_since(self.info.updated_at) } else { 0 }
    }
}

impl Agent {
    /// None if there is no goal, or it is complete.
    pub(crate) fn goal_objective(&self) -> Option<&str> {
        let goal = self.continuation.goal.as_ref().filter(|goal| goal.info.status != GoalStatus::Complete)?;
        Some(&goal.info.objective)
    }

    pub fn goal(&self) -> Option<GoalInfo> {
        let goal = self.continuation.goal.as_ref()?;
        Some(GoalInfo { tokens_used: goal.tokens_used(self.family_tokens()), ..goal.info.clone() })
    }

    pub fn goal_report(&self, now: Timestamp) -> GoalReport {
        let time_used_seconds = self.continuation.goal.as_ref().map_or(0, |goal| goal.millis_at(now) / 1000);
        let goal = self.goal();
        let complete = goal.as_ref().filter(|goal| goal.status == GoalStatus::Complete);
        GoalReport {
            remaining_tokens: goal.as_ref().and_then(GoalInfo::remaining_tokens),
            completion_budget_report: complete.and_then(|goal| {
                Some(format!("The goal took {} of its {} tokens.", goal.tokens_used, goal.token_budget?))
            }),
            goal: goal.map(|info| TimedGoal { info, time_used_seconds }),
        }
    }

    pub(crate) fn goal_status(&self) -> Option<GoalStatus> {
        Some(self.continuation.goal.as_ref()?.info.status)
    }

    pub(crate) fn has_active_goal(&self) -> bool {
        self.goal_status() == Some(GoalStatus::Active)
    }
}
