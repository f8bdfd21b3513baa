//! `/autonomous`.

use troupe_core::{Agent, command::AutonomousCommand};
use troupe_protocol::{Refusal, goals::AutonomyInfo};

use super::LocalCall;

pub(super) async fn run(call: &LocalCall<'_>, command: AutonomousCommand) -> Result<String, Refusal> {
    if command != AutonomousCommand::Status {
        call.once(move |step| step.switch_autonomy(command == AutonomousCommand::On)).await?;
    }
    let mode = call.agent().read(Agent::autonomy).await?;
    Ok(mode.map_or_else(|| "Autonomous mode is off.".to_owned(), |mode| describe(&mode)))
}

fn describe(mode: &AutonomyInfo) -> String {
    let limits = &mode.settings;
    let run = if mode.running { "A run is under way." } else { "The next message starts a run." };
    let mut lines = vec![
        format!("Autonomous mode is on. {run}"),
        format!(
            "Continuations: {} of {}. Turns: {} of {}. Tokens: {} of {}. Time limit: {} ms.",
            mode.continuations_used,
            limits.max_continuations,
            mode.turns_used,
            limits.max_turns,
            mode.tokens_used,
            limits.max_tokens,
            limits.timeout_ms,
        ),
    ];
    let verdict = match mode.gates_passed {
        Some(true) => "They last passed",
        Some(false) => "They last failed",
        None => "They have not run yet",
    };
    lines.push(match limits.gates.is_empty() {
        true => "There is no gate, so a run ends only with a goal or at a limit.".to_owned(),
        false => format!(
            "Gates get {} ms and {} retries each. {verdict}:",
            limits.gate_timeout_ms, limits.gate_retries
        ),
    });
    lines.extend(limits.gates.iter().map(|gate| format!("  {gate}")));
    lines.join("\n")
}
