//! What the node does for each request of the client protocol. [`ClientApi::answer`] is the one table of them.

pub(super) mod changes;
mod control;
mod drain;
mod ending;
mod exec;
pub(super) mod expand;
mod harness;
mod inbox;
mod inspect;
mod jobs;
mod listing;
mod log;
mod mcp;
mod merge;
mod models;
mod relocate;
mod report;
mod resume;
mod reviews;
mod root_plan;
mod routing;
mod schedules;
mod send;
mod spending;
mod start;
mod tail;
mod timeline;
mod user_inbox;
mod wait;

use std::sync::Arc;

use troupe_protocol::{
    Refusal,
    agent::{Status, Summary},
    client::{Reply, Request},
    jobs::JobInfo,
    timers::TimerInfo,
    tools::Review,
};

use self::routing::Owner::{Here, Peer};
pub(crate) use self::routing::{Asker, Forward, Owner, Replies, Session};
pub(super) use self::{control::control, send::send};
use super::slash;
use crate::{
    agents::{
        Agents, cleanup::Cleanup, harness::Harnesses, kernel::Launcher, mail::Mail,
        side_requests::SideRequests,
    },
    cluster::{Cluster, directory::Directory},
    relocation::{failover::Standby, placement::Placer},
    services::{
        environments::Environments, folder_facts::FolderFacts, gateway::Gateway, mcp::McpServers,
        models::Models, pythons::Pythons, sandbox::Sandboxes, skills::Skills, worktrees::Worktrees,
    },
    storage::{home::Home, journal::Journal},
    support::{
        settings::Settings,
        shutdown::{Ending, Shutdown},
        supervision::{Port, SupervisorMessage},
        telemetry::Telemetry,
    },
};

/// What clients' requests and slash commands may use.
pub(crate) struct ClientApi {
    pub(crate) home: Home,
    /// A keeper or service manager restarts this node when it exits.
    pub(crate) kept: bool,
    /// The keeper is another process.
    pub(crate) kernels_outlive_node: bool,
    /// The top of the supervision tree.
    pub(crate) root: Port<SupervisorMessage>,
    pub(crate) settings: Settings,
    pub(crate) side_requests: Arc<SideRequests>,
    pub(crate) shutdown: Shutdown,
    pub(crate) telemetry: Telemetry,
    pub(crate) journal: Journal,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) environments: Arc<Environments>,
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) models: Arc<Models>,
    pub(crate) sandboxes: Arc<Sandboxes>,
    pub(crate) worktrees: Arc<Worktrees>,
    pub(crate) folder_facts: Arc<FolderFacts>,
    pub(crate) skills: Arc<Skills>,
    pub(crate) mcp: Arc<McpServers>,
    pub(crate) pythons: Pythons,
    pub(crate) agents: Arc<Agents>,
    pub(crate) launcher: Arc<Launcher>,
    pub(crate) mail: Arc<Mail>,
    pub(crate) harnesses: Arc<Harnesses>,
    pub(crate) cleanup: Arc<Cleanup>,
    pub(crate) placer: Arc<Placer>,
    pub(crate) standby: Arc<Standby>,
}

impl ClientApi {
    /// Each arm serves its request both where the client is and, if that differs, on the agent's node.
    pub(crate) async fn answer(
        &self,
        asker: Asker<'_>,
        request: Request,
        replies: &Replies,
    ) -> Result<Reply, Refusal> {
        let (api, cluster) = (self, &self.cluster);
        let for_client = || asker.session().map(|_| api);
        let owner = |agent| self.owner(asker, agent, replies);
        if let (
            Asker::Client(session),
            Request::Send { agent, .. }
            | Request::Exec { agent, .. }
            | Request::Shell { agent, .. }
            | Request::Command { agent, .. },
        ) = (asker, &request)
            && let Ok(row) = cluster.resolve(agent)
        {
            self.environments.offer(row.root, &session.environment);
            // The send may be a retry after a failure that the proxy caused.
            if matches!(request, Request::Send { .. }) && row.status == Status::Failed {
                self.environments.reroute(row.root, &session.environment);
            }
        }
        match request {
            Request::Status => Ok(inspect::status(api).await),
            Request::Shutdown { force } => ending::end(for_client()?, Ending::Shutdown, force, replies).await,
            Request::Restart => ending::end(for_client()?, Ending::Restart, false, replies).await,
            Request::Invite => {
                Ok(Reply::Invite { token: for_client()?.cluster.members.invite().await?.to_string() })
            }
            Request::Start { command, root } => {
                start::start(api, asker.session()?, command, root, replies).await
            }
            Request::Resume { agent, cwd } => {
                resume::resume(api, asker.session()?, &cluster.resolve(&agent)?, &cwd, replies).await
            }
            Request::Send { command, agent, text, images, mode, all } => {
                let api = for_client()?;
                tokio::select! { sent = send::send(api, command, &agent, text, images, mode, all) => sent,
                    never = send::explain_wait(api, &agent, replies) => match never {},
                }
            }
            Request::Control { command, agent, control } => {
                control::control_with_remarks(for_client()?, command, &agent, control, replies).await
            }
            Request::UserCommands { agent, cwd } => {
                Box::pin(slash::user_commands(api, asker, agent, cwd, replies)).await
            }
            Request::Expand { agent, prompt } => {
                let id = cluster.resolve(&agent)?.id;
                Ok(Reply::Expanded {
                    text: Box::pin(expand::for_agent(api, asker, id, &prompt, replies)).await?,
                })
            }
            Request::OfferMcpServers { agent, servers } => {
                mcp::offer(for_client()?, &cluster.resolve(&agent)?, servers, replies).await
            }
            Request::Find { agent } => Ok(api.agent_reply(&*cluster.resolve(&agent)?)),
            Request::List { all } => Ok(inspect::list(api, all, replies).await),
            Request::Roots { folder } => Ok(inspect::roots(api, &folder).await),
            Request::Watch { agent } => inspect::watch(api, cluster.resolve(&agent)?.id, replies).await,
            Request::WatchCluster => inspect::watch_cluster(api, replies).await,
            Request::Actors => Ok(inspect::actors(api).await),
            Request::Models { query } => models::list(api, asker.session()?, &query, replies).await,
            Request::Harness { agent, action } => harness::run(for_client()?, agent, action, replies).await,
            Request::Nodes => {
                cluster.until_started().await;
                Ok(Reply::Nodes { nodes: self.placer.nodes() })
            }
            Request::Drain { node, cancel, timeout_millis } => {
                drain::drain(for_client()?, &node, cancel, timeout_millis, replies).await
            }
            Request::RemoveNode { node, others, force } => {
                drain::remove(for_client()?, [vec![node], others].concat(), force, replies).await
            }
            Request::Merge { agent, cwd, options } => {
                Box::pin(merge::merge(for_client()?, &cluster.resolve(&agent)?, cwd, options)).await
            }
            Request::Branch { agent, name } => {
                Box::pin(merge::branch(for_client()?, &cluster.resolve(&agent)?, name)).await
            }
            Request::UserInbox { agent } => Box::pin(user_inbox::list(api, asker, agent, replies)).await,
            Request::WaitForQuestions { agent } => {
                Box::pin(user_inbox::until_stalled(for_client()?, asker, &cluster.resolve(&agent)?, replies))
                    .await
            }
            Request::Report { since } => Box::pin(report::report(api, asker, since, replies)).await,
            Request::Spending { since } => Ok(Box::pin(spending::spending(api, asker, since, replies)).await),
            Request::Timeline { agent, after } => {
                Box::pin(timeline::timeline(api, asker, &agent, after, replies)).await
            }
            Request::Reviews { agent, all } => listing::list::<Review>(api, asker, agent, all, replies).await,
            Request::Jobs { agent, all } => listing::list::<JobInfo>(api, asker, agent, all, replies).await,
            Request::Schedules { agent, all } => {
                listing::list::<TimerInfo>(api, asker, agent, all, replies).await
            }

            // The client's node retries these if the agent moves or its node is lost.
            Request::Move { agent, to, timeout_millis } => match asker {
                Asker::Client(_) => {
                    relocate::move_agent(api, &cluster.resolve(&agent)?, to, timeout_millis, replies).await
                }
                Asker::Node => {
                    relocate::send_off(api, self.here(&agent).await?, &to, timeout_millis, replies).await
                }
            },
            Request::Wait { agent } => match asker {
                Asker::Client(_) => wait::wait(api, &cluster.resolve(&agent)?, replies).await,
                Asker::Node => wait::outcome(api, self.here(&agent).await?, replies).await,
            },
            Request::Log { agent, after, follow } => match asker {
                Asker::Client(_) => log::log(api, &cluster.resolve(&agent)?, after, follow, replies).await,
                Asker::Node => log::read(api, self.here(&agent).await?, after, follow, replies).await,
            },
            Request::Tail { agent, last, after } => match asker {
                Asker::Client(_) => tail::tail(api, cluster.resolve(&agent)?.id, last, after, replies).await,
                Asker::Node => tail::follow_here(api, self.here(&agent).await?, last, after, replies).await,
            },

            // These are passed to the agent's node once.
            Request::Earlier { agent, before, last } => match owner(agent).await? {
                Here(id) => tail::earlier(api, id, before, last).await,
                Peer(peer) => peer.ask(|agent| Request::Earlier { agent, before, last }).await,
            },
            Request::Picture { agent, seq } => match owner(agent).await? {
                Here(id) => tail::picture(api, id, seq).await,
                Peer(peer) => peer.ask(|agent| Request::Picture { agent, seq }).await,
            },
            Request::Turns { agent } => match owner(agent).await? {
                Here(id) => Ok(Reply::Turns { turns: changes::turns(api, id).await? }),
                Peer(peer) => peer.ask(|agent| Request::Turns { agent }).await,
            },
            Request::Recap { agent } => match owner(agent).await? {
                Here(id) => Ok(slash::say(Box::pin(changes::recap(api, id)).await?.join("\n"))),
                Peer(peer) => peer.ask(|agent| Request::Recap { agent }).await,
            },
            Request::Diff { agent, turn } => match owner(agent).await? {
                Here(id) => Ok(Reply::Diff { diff: Box::pin(changes::diff(api, id, turn, replies)).await? }),
                Peer(peer) => peer.ask(|agent| Request::Diff { agent, turn }).await,
            },
            Request::Undo { command, agent, to, scope } => match owner(agent).await? {
                Here(id) => {
                    Box::pin(changes::undo(api, id, command, to, scope, replies)).await.map(slash::say)
                }
                Peer(peer) => peer.ask(|agent| Request::Undo { command, agent, to, scope }).await,
            },
            Request::Redo { command, agent } => match owner(agent).await? {
                Here(id) => Box::pin(changes::redo(api, id, command, replies)).await.map(slash::say),
                Peer(peer) => peer.ask(|agent| Request::Redo { command, agent }).await,
            },
            Request::Inbox { agent } => match owner(agent).await? {
                Here(id) => inbox::list_here(api, id).await,
                Peer(peer) => peer.ask(|agent| Request::Inbox { agent }).await,
            },
            Request::Withdraw { command, message } => match owner(message.to.to_string()).await? {
                Here(id) => inbox::withdraw_here(api, id, command, message).await,
                Peer(peer) => peer.ask(|_| Request::Withdraw { command, message }).await,
            },
            Request::KillWorker { agent } => match owner(agent).await? {
                Here(id) => Ok(self.agents.kill_worker(id).await.map(|()| Reply::Done)?),
                Peer(peer) => peer.ask(|agent| Request::KillWorker { agent }).await,
            },
            Request::Exec { agent, code } => match owner(agent).await? {
                Here(id) => exec::exec(api, id, code, replies).await,
                Peer(peer) => {
                    let node = cluster.node_name(peer.node());
                    peer.ask(|agent| Request::Exec { agent, code })
                        .await
                        .map_err(|refusal| exec::explain_loss(&node, refusal))
                }
            },
            Request::Shell { command, agent, line, shown } => match owner(agent).await? {
                Here(id) => jobs::shell_here(api, id, command, line, shown, replies).await,
                Peer(peer) => peer.ask(|agent| Request::Shell { command, agent, line, shown }).await,
            },
            Request::JobLog { id, follow } => match owner(jobs::locate(api, id)?).await? {
                Here(agent) => jobs::log_here(api, agent, id, follow, replies).await,
                Peer(peer) => peer.ask(|_| Request::JobLog { id, follow }).await,
            },
            Request::KillJob { id } => match owner(jobs::locate(api, id)?).await? {
                Here(agent) => jobs::kill_here(api, agent, id, replies).await,
                Peer(peer) => peer.ask(|_| Request::KillJob { id }).await,
            },
            Request::AddSchedule { command, agent, schedule } => match owner(agent).await? {
                Here(id) => schedules::add_here(api, id, command, schedule).await,
                Peer(peer) => peer.ask(|agent| Request::AddSchedule { command, agent, schedule }).await,
            },
            Request::CancelSchedule { command, id } => {
                match owner(schedules::locate(api, &id)?.id.to_string()).await? {
                    Here(agent) => schedules::cancel_here(api, agent, command, &id).await,
                    Peer(peer) => peer.ask(|_| Request::CancelSchedule { command, id }).await,
                }
            }
            Request::Answer { command, id, text } => {
                let (row, item) = user_inbox::locate(api, &id)?;
                match owner(row.id.to_string()).await? {
                    Here(_) => {
                        Box::pin(user_inbox::answer_here(api, &row, command, item, text, replies)).await
                    }
                    Peer(peer) => peer.ask(|_| Request::Answer { command, id, text }).await,
                }
            }
            Request::ResolveReview { command, id, note } => {
                let (row, number) = reviews::locate(api, &id)?;
                match owner(row.id.to_string()).await? {
                    Here(_) => reviews::resolve_here(api, &row, command, number, note, replies).await,
                    Peer(peer) => peer.ask(|_| Request::ResolveReview { command, id, note }).await,
                }
            }
            Request::Command { command, agent, line, sending } => {
                slash::run(api, asker, command, &agent, line, sending, replies).await
            }
        }
    }

    fn agent_reply(&self, row: &Summary) -> Reply {
        Reply::Agent { agent: Box::new(self.cluster.describe(row)) }
    }
}
