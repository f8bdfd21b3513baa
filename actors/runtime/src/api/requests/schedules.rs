//! Adding, listing and cancelling schedules. Each is in its agent's journal, so the agent's node answers for it.

use troupe_core::Agent;
use troupe_protocol::{
    AgentId, CommandId, Refusal, RefusalKind,
    client::{Reply, Request},
    timers::{NewSchedule, TimerInfo, TimerKind},
};

use super::{ClientApi, listing::Listed, routing::Replies};
use crate::cluster::directory::Row;

/// The most items in one answer, so that it fits in a frame.
const LISTED: usize = 10_000;
const LISTED_TEXT_BYTES: usize = 3 * 1024 * 1024;

impl Listed for TimerInfo {
    const PLURAL: &str = "schedules";

    fn request(agent: Option<String>, all: bool) -> Request {
        Request::Schedules { agent, all }
    }

    fn is_in(row: &Row, all: bool) -> bool {
        (if all { row.timers.kept } else { row.timers.schedules }) > 0
    }

    fn of(agent: &Agent, all: bool) -> Vec<Self> {
        let is_pending = |timer: &Self| timer.kind == TimerKind::Schedule && !timer.status.has_ended();
        agent.timers().filter(|timer| all || is_pending(timer)).collect()
    }

    fn into_reply(mut timers: Vec<Self>, replies: &Replies) -> Reply {
        timers.sort_by_key(|timer| (timer.status.has_ended(), timer.created));
        let mut bytes = 0;
        let fitting = timers.iter().take(LISTED).take_while(|timer| {
            bytes += timer.prompt.len() + timer.when.len();
            bytes <= LISTED_TEXT_BYTES
        });
        let fitting = fitting.count();
        if fitting < timers.len() {
            replies.remark(format!(
                "only {fitting} of {} timers are listed; --agent narrows the list",
                timers.len()
            ));
            timers.truncate(fitting);
        }
        Reply::Timers { timers }
    }

    fn from_reply(reply: Reply) -> Option<Vec<Self>> {
        if let Reply::Timers { timers } = reply { Some(timers) } else { None }
    }
}

pub(super) async fn add_here(
    api: &ClientApi,
    agent: AgentId,
    command: CommandId,
    schedule: NewSchedule,
) -> Result<Reply, Refusal> {
    let agent = api.agents.get(agent);
    Ok(Reply::Timers { timers: vec![agent.act(move |step| step.add_schedule(command, schedule)).await?] })
}

pub(super) async fn cancel_here(
    api: &ClientApi,
    agent: AgentId,
    command: CommandId,
    id: &str,
) -> Result<Reply, Refusal> {
    let agent = api.agents.get(agent);
    let (id, shown) = (id.trim().to_owned(), id.trim().to_owned());
    let cancelled = agent.act_then(
        move |step| step.once(command, |step| step.cancel_timer(None, &id).map(|_| Vec::new())),
        move |agent, _| agent.timers().filter(|timer| timer.id == shown).collect(),
    );
    Ok(Reply::Timers { timers: cancelled.await? })
}

/// The timer's agent.
pub(super) fn locate(api: &ClientApi, id: &str) -> Result<Row, Refusal> {
    let found = TimerInfo::agent_prefix(id.trim()).and_then(|prefix| {
        let fitting = api.directory.with_id_prefix(prefix).into_iter();
        fitting.max_by_key(|row| row.timers.kept)
    });
    found.ok_or_else(|| {
        RefusalKind::NotFound
            .because(format!("there is no schedule {id:?}. `troupe schedule list` shows them."))
    })
}
