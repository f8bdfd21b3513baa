//! The options for a goal and for autonomous mode.

use clap::Args;
use troupe_protocol::{
    Refusal,
    goals::{Autonomy, Mission, NewGoal},
};

use super::parsing::{positive, text};

#[derive(Debug, Clone, Default, Args)]
pub(crate) struct MissionOptions {
    /// Keep the agent at this until it completes it; with no prompt, it is the prompt too
    #[arg(long, value_name = "TEXT", value_parser = text)]
    goal: Option<String>,
    /// The tokens that the family may spend on the goal
    #[arg(long, value_name = "TOKENS", requires = "goal", allow_hyphen_values = true, value_parser = positive)]
    goal_token_budget: Option<u64>,
    /// Go on until the gates pass or a limit is reached; each --autonomous-* option implies it
    #[arg(long)]
    autonomous: bool,
    /// A shell command that must succeed for the run to end; may be repeated
    #[arg(long, value_name = "CMD", value_parser = text)]
    autonomous_gate: Vec<String>,
    /// How often in a row one gate's failure goes back to the agent [default: 3]
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = positive)]
    autonomous_gate_retries: Option<u64>,
    /// How long one gate may run [default: 300000]
    #[arg(long, value_name = "MS", allow_hyphen_values = true, value_parser = positive)]
    autonomous_gate_timeout_ms: Option<u64>,
    /// How often the agent is sent back to work [default: 3]
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = positive)]
    autonomous_max_continuations: Option<u64>,
    /// The turns of one run [default: 12]
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = positive)]
    autonomous_max_turns: Option<u64>,
    /// The tokens of one run, less the agent's cache reads [default: 80000]
    #[arg(long, value_name = "TOKENS", allow_hyphen_values = true, value_parser = positive)]
    autonomous_max_tokens: Option<u64>,
    /// How long one run may take [default: 1800000]
    #[arg(long, value_name = "MS", allow_hyphen_values = true, value_parser = positive)]
    autonomous_timeout_ms: Option<u64>,
}

impl MissionOptions {
    pub(crate) fn checked(&self) -> Result<Mission, Refusal> {
        let mut autonomy = Autonomy { gates: self.autonomous_gate.clone(), ..Autonomy::default() };
        let mut is_on = self.autonomous || !autonomy.gates.is_empty();
        for (given, limit) in [
            (self.autonomous_gate_retries, &mut autonomy.gate_retries),
            (self.autonomous_gate_timeout_ms, &mut autonomy.gate_timeout_ms),
            (self.autonomous_max_continuations, &mut autonomy.max_continuations),
            (self.autonomous_max_turns, &mut autonomy.max_turns),
            (self.autonomous_max_tokens, &mut autonomy.max_tokens),
            (self.autonomous_timeout_ms, &mut autonomy.timeout_ms),
        ] {
            *limit = given.unwrap_or(*limit);
            is_on |= given.is_some();
        }
        let goal =
            self.goal.clone().map(|objective| NewGoal { objective, token_budget: self.goal_token_budget });
        let mission = Mission { goal, autonomy: is_on.then_some(autonomy) };
        mission.check().map(|()| mission)
    }
}
