//! `/goal`.

use troupe_core::{Agent, command::GoalCommand};
use troupe_protocol::{
    Refusal,
    goals::{GoalStatus, NewGoal, TimedGoal},
};

use super::LocalCall;
use crate::support::clock;

pub(super) async fn run(call: &LocalCall<'_>, command: GoalCommand) -> Result<String, Refusal> {
    match command {
        GoalCommand::Set { objective, budget } => {
            call.once(move |step| step.set_goal(NewGoal { objective, token_budget: budget })).await?;
        }
        GoalCommand::Pause => call.once(|step| step.pause_goal()).await?,
        GoalCommand::Resume => call.once(|step| step.resume_goal()).await?,
        GoalCommand::Clear => call.once(|step| step.clear_goal()).await?,
        GoalCommand::Status => {}
    }
    Ok(call.agent().read(describe).await?)
}

fn describe(agent: &Agent) -> String {
    let Some(TimedGoal { info: goal, time_used_seconds }) = agent.goal_report(clock::now()).goal else {
        return "There is no goal. `/goal TEXT` sets one.".to_owned();
    };
    let budget = goal.token_budget.map(|budget| format!(" of {budget}")).unwrap_or_default();
    let mut lines = vec![
        format!("Goal ({}): {}", goal.status.as_str(), goal.objective),
        format!(
            "Tokens: {}{budget}. Continuations: {}. Time: {time_used_seconds} s.",
            goal.tokens_used, goal.continuations_used
        ),
    ];
    lines.extend(goal.reason.map(|reason| format!("Why: {reason}")));
    lines.extend(agent.summary().and_then(|row| row.blocked_reason));
    if goal.status == GoalStatus::Active && agent.settled_outcome().is_some() {
        lines.push("Its last turn was cut short, so it waits for a message or `/goal resume`.".to_owned());
    }
    lines.join("\n")
}
