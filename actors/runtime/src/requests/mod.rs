//! What the node does for each request of the client protocol.

mod control;
mod ending;
mod exec;
mod harness;
mod inbox;
mod inspect;
mod listing;
mod log;
mod models;
mod relocate;
mod resume;
mod reviews;
mod schedules;
mod send;
mod start;
mod tail;
mod wait;

use std::sync::Arc;

use tokio::sync::mpsc;
use troupe_protocol::{
    Refusal, RefusalKind,
    agent::Status,
    client::{Reply, Request},
    environment::Environment,
    host::Placement,
    timers::TimerInfo,
    tools::Review,
};

pub(crate) use self::{control::control, ending::waiting_for, send::send};
use crate::{Ending, agents, cluster, commands, directory::Row, node::Shared, placement};

/// A client that reads slowly holds up only its own request, with this many replies waiting.
pub(crate) const WAITING_REPLIES: usize = 16;

/// What a client brought in its hello.
pub(crate) struct Session {
    pub(crate) environment: Environment,
    /// Whether the configuration could be read just then.
    pub(crate) config: Result<(), Refusal>,
}

/// The replies that stream before a request's last.
pub(crate) struct Replies(mpsc::Sender<Reply>);

impl Replies {
    pub(crate) fn new(sender: mpsc::Sender<Reply>) -> Self {
        Self(sender)
    }

    /// If the client has left, the whole request is about to be dropped.
    pub(crate) async fn send(&self, reply: Reply) {
        let _ = self.0.send(reply).await;
    }

    /// Skipped if the client is behind.
    pub(crate) fn remark(&self, text: String) {
        let _ = self.0.try_send(Reply::Remark { text });
    }
}

pub(crate) async fn answer(
    node: &Arc<Shared>,
    session: &Session,
    request: Request,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    if let Request::Send { agent, .. } | Request::Wait { agent } | Request::Exec { agent, .. } = &request
        && let Ok(row) = node.resolve(agent)
    {
        node.families.offer(row.root, &session.environment);
        // The proxy may be why it failed.
        if matches!(request, Request::Send { .. }) && row.status == Status::Failed {
            node.families.reroute(row.root, &session.environment);
        }
    }
    match request {
        Request::Status => Ok(inspect::status(node).await),
        Request::Shutdown { force } => Ok(ending::end(node, Ending::Shutdown, force, replies).await),
        Request::Restart => Ok(ending::end(node, Ending::Restart, false, replies).await),
        Request::Resume { agent, cwd } => {
            resume::resume(node, session, &node.resolve(&agent)?, &cwd, replies).await
        }
        Request::Start { command, root } => start::start(node, session, command, root, replies).await,
        Request::Send { command, agent, text, mode, all } => {
            tokio::select! {
                sent = send::send(node, command, &agent, text, mode, all) => sent,
                never = send::explain_wait(node, &agent, replies) => match never {},
            }
        }
        Request::Control { command, agent, control } => {
            control::control_aloud(node, command, &agent, control, replies).await
        }
        Request::Find { agent } => {
            Ok(Reply::Agent { agent: Box::new(node.describe(&*node.resolve(&agent)?)) })
        }
        Request::List { all } => Ok(inspect::list(node, all)),
        Request::Watch { agent } => inspect::watch(node, node.resolve(&agent)?.id, replies).await,
        Request::WatchCluster => inspect::watch_cluster(node, replies).await,
        Request::Models { query } => models::list(node, session, &query, replies).await,
        Request::Reviews { agent, all } => listing::list::<Review>(node, agent, all, replies).await,
        Request::ResolveReview { command, id, note } => {
            reviews::resolve(node, command, id, note, replies).await
        }
        Request::AddSchedule { command, agent, schedule } => {
            let row = node.resolve(&agent)?;
            let request = Request::AddSchedule { command, agent: row.id.to_string(), schedule };
            to_owner(node, &row, request, replies).await
        }
        Request::Schedules { agent, all } => listing::list::<TimerInfo>(node, agent, all, replies).await,
        Request::CancelSchedule { command, id } => {
            let row = schedules::locate(node, &id)?;
            to_owner(node, &row, Request::CancelSchedule { command, id }, replies).await
        }
        Request::Harness { agent, action } => harness::run(node, agent, action, replies).await,
        Request::Invite => Ok(Reply::Invite { token: node.cluster.members.invite().await?.to_string() }),
        Request::Nodes => Ok(Reply::Nodes { nodes: placement::nodes(node) }),
        Request::Move { agent, to } => relocate::move_agent(node, &node.resolve(&agent)?, to, replies).await,
        Request::Drain { node: name, cancel } => relocate::drain(node, &name, cancel, replies).await,
        Request::RemoveNode { node: name } => relocate::remove(node, &name, replies).await,
        Request::Actors => Ok(inspect::actors(node).await),

        Request::Wait { agent } => wait::wait(node, &node.resolve(&agent)?, replies).await,
        Request::Log { agent, after, follow } => {
            log::log(node, &node.resolve(&agent)?, after, follow, replies).await
        }
        Request::Tail { agent, last, after } => {
            tail::tail(node, node.resolve(&agent)?.id, last, after, replies).await
        }
        Request::Earlier { agent, before, last } => {
            let row = node.resolve(&agent)?;
            to_owner(node, &row, Request::Earlier { agent: row.id.to_string(), before, last }, replies).await
        }
        Request::Inbox { agent } => inbox::fetch(node, &node.resolve(&agent)?, replies).await,
        Request::Withdraw { command, message } => {
            let row = node.row(message.to)?;
            to_owner(node, &row, Request::Withdraw { command, message }, replies).await
        }
        Request::Exec { agent, code } => {
            let row = node.resolve(&agent)?;
            if row.node != node.id {
                node.route_to(&row)?;
            }
            let ran = to_owner(node, &row, Request::Exec { agent: row.id.to_string(), code }, replies).await;
            ran.map_err(|refusal| exec::explain_loss(node, &row, refusal))
        }
        Request::Command { command, agent, line } => {
            let row = node.resolve(&agent)?;
            node.families.offer(row.root, &session.environment);
            if commands::is_for_any_node(&line)? {
                return commands::run(&commands::Call { node, id: row.id, command, replies }, &line).await;
            }
            to_owner(node, &row, Request::Command { command, agent: row.id.to_string(), line }, replies).await
        }
        Request::KillWorker { agent } => {
            let row = node.resolve(&agent)?;
            to_owner(node, &row, Request::KillWorker { agent: row.id.to_string() }, replies).await
        }
    }
}

/// Serves the request here, or has the agent's node serve it.
async fn to_owner(
    node: &Arc<Shared>,
    row: &Row,
    request: Request,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    if row.node == node.id {
        at_owner(node, request, replies).await
    } else {
        cluster::forward(&node.route_to(row)?, request, replies).await
    }
}

/// The requests that only the agent's own node can serve.
pub(crate) async fn at_owner(
    node: &Arc<Shared>,
    request: Request,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    match request {
        Request::Wait { agent } => {
            let id = node.born_here(&agent).await?;
            let settled = wait::outcome(node, id).await?;
            if let Ok(Some(text)) = node.agent(id).read(|agent| agent.warning().map(str::to_owned)).await {
                replies.send(Reply::Remark { text }).await;
            }
            Ok(settled)
        }
        Request::Log { agent, after, follow } => {
            log::read(node, node.born_here(&agent).await?, after, follow, replies).await
        }
        Request::Tail { agent, last, after } => {
            tail::follow_here(node, node.born_here(&agent).await?, last, after, replies).await
        }
        Request::Earlier { agent, before, last } => {
            let tail =
                node.journal.tail(node.born_here(&agent).await?, before.saturating_sub(1), last).await?;
            Ok(Reply::Page { entries: tail.entries, earlier: tail.earlier })
        }
        Request::Inbox { agent } => inbox::list_here(node, node.born_here(&agent).await?).await,
        Request::Withdraw { command, message } => inbox::withdraw_here(node, command, message).await,
        Request::KillWorker { agent } => {
            agents::kill_worker(node, node.born_here(&agent).await?).await.map(|()| Reply::Done)
        }
        Request::Exec { agent, code } => exec::exec(node, node.born_here(&agent).await?, code, replies).await,
        Request::Command { command, agent, line } => {
            commands::run(
                &commands::Call { node, id: node.born_here(&agent).await?, command, replies },
                &line,
            )
            .await
        }
        Request::Move { agent, to: Placement::Name(to) } => {
            relocate::send_off(node, node.born_here(&agent).await?, &to).await
        }
        Request::Reviews { agent, all } => listing::list_here::<Review>(node, agent, all, replies).await,
        Request::ResolveReview { command, id, note } => {
            reviews::resolve_here(node, command, &id, note, replies).await
        }
        Request::AddSchedule { command, agent, schedule } => {
            schedules::add_here(node, command, &agent, schedule).await
        }
        Request::Schedules { agent, all } => listing::list_here::<TimerInfo>(node, agent, all, replies).await,
        Request::CancelSchedule { command, id } => schedules::cancel_here(node, command, &id).await,
        _ => Err(RefusalKind::Usage.because("that request is not for an agent's node")),
    }
}
