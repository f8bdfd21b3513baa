//! `/heartbeat`, the user's one recurring instruction to an agent, and `/heartbeats`.

use troupe_core::{Agent, Step, command::HeartbeatCommand};
use troupe_protocol::{
    Refusal, RefusalKind,
    mail::Mode,
    timers::{TimerChange, TimerInfo, TimerKind},
};

use super::LocalCall;
use crate::support::clock;

const USERS: TimerKind = TimerKind::UserHeartbeat;
const NONE: &str = "No heartbeat is set. Set one with `/heartbeat every 10m TEXT`.";

pub(super) async fn run(call: &LocalCall<'_>, command: HeartbeatCommand) -> Result<String, Refusal> {
    match command {
        HeartbeatCommand::Status => {}
        HeartbeatCommand::Set { interval, mode, text } => {
            call.once(move |step| step.add_heartbeat(USERS, &interval, text, None, mode).map(drop)).await?;
        }
        HeartbeatCommand::Pause => call.once(|step| set_paused(step, true)).await?,
        HeartbeatCommand::Resume => call.once(|step| set_paused(step, false)).await?,
        HeartbeatCommand::Clear => {
            call.once(|step| match current(step.agent()) {
                Some(heartbeat) => step.cancel_timer(Some(USERS), &heartbeat.id).map(drop),
                None => Ok(()),
            })
            .await?;
            return Ok("The heartbeat is cleared.".to_owned());
        }
    }
    Ok(call.agent().read(current).await?.as_ref().map_or_else(|| NONE.to_owned(), describe))
}

/// The user's and the agent's own.
pub(super) async fn list(call: &LocalCall<'_>) -> Result<String, Refusal> {
    let is_shown = |timer: &TimerInfo| timer.kind != TimerKind::Schedule && !timer.status.has_ended();
    let heartbeats: Vec<_> =
        call.agent().read(move |agent| agent.timers().filter(is_shown).collect()).await?;
    if heartbeats.is_empty() {
        return Ok(NONE.to_owned());
    }
    Ok(heartbeats.iter().map(describe).collect::<Vec<_>>().join("\n"))
}

fn current(agent: &Agent) -> Option<TimerInfo> {
    agent.timers().find(|timer| timer.kind == USERS && !timer.status.has_ended())
}

fn set_paused(step: &mut Step<'_>, paused: bool) -> Result<(), Refusal> {
    let heartbeat = current(step.agent()).ok_or_else(|| RefusalKind::NotFound.because(NONE))?;
    let change = TimerChange { paused: Some(paused), ..TimerChange::default() };
    step.change_timer(USERS, &heartbeat.id, change).map(drop)
}

fn describe(heartbeat: &TimerInfo) -> String {
    let TimerInfo { id, when, run_count, .. } = heartbeat;
    let owner = if heartbeat.kind == USERS { "Heartbeat" } else { "Agent's heartbeat" };
    let label = heartbeat.label.as_ref().map(|label| format!(" {label:?}")).unwrap_or_default();
    let mode = if heartbeat.mode == Mode::FollowUp { "follow-up" } else { "steer" };
    let next = match heartbeat.next_run.map(|due| due.millis_since(clock::now()).div_ceil(1_000)) {
        None => String::new(),
        Some(0) => ", due now".to_owned(),
        Some(seconds) => format!(", next in {:#}", jiff::SignedDuration::from_secs(seconds as i64)),
    };
    let (status, text) = (heartbeat.status.as_str(), heartbeat.prompt.replace('\n', "\n    "));
    format!("{owner} {id}{label}: {status}, {when}, {mode}, {run_count} so far{next}\n    {text}")
}
