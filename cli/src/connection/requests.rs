//! The requests that several commands make, each with the reply that it ends with.

use std::collections::HashMap;

use troupe_protocol::{
    AgentId,
    agent::{Outcome, Status},
    client::{AgentInfo, NewRoot, Reply, Request},
    command::{ClientAction, UserCommand},
    conversation::Image,
    jobs::JobKind,
    mail::{Control, Mode, Receipt},
    transcript::Entry,
};
use troupe_runtime::new_command;

use super::{Connection, Flow, unpack};
use crate::{
    failure::{Result, all_delivered},
    prompt::Prompt,
    terminal,
};

impl Connection<'_> {
    pub(crate) async fn find(&mut self, agent: &str) -> Result<AgentInfo> {
        Ok(*unpack!(self.call(&Request::Find { agent: agent.to_owned() }).await?, Agent { agent }))
    }

    /// Without `all`, families that are wholly stopped or shelved are left out. Oldest first.
    pub(crate) async fn agents(&mut self, all: bool) -> Result<Vec<AgentInfo>> {
        // By id, since a restart of the node begins the parts again.
        let mut parts = HashMap::new();
        let take = |reply| {
            if let Reply::Tree { agents } = reply {
                parts.extend(agents.into_iter().map(|agent| (agent.id, agent)));
            }
            Ok(Flow::More)
        };
        let whole = unpack!(self.stream(0, |_| Request::List { all }, take).await?, Agents { agents });
        if !whole.is_empty() {
            return Ok(whole);
        }
        let mut agents: Vec<AgentInfo> = parts.into_values().collect();
        agents.sort_by(|a, b| (a.created, a.depth, &a.name).cmp(&(b.created, b.depth, &b.name)));
        Ok(agents)
    }

    /// The roots that one might go on with, in this folder and elsewhere.
    pub(crate) async fn roots(&mut self, folder: &str) -> Result<Vec<AgentInfo>> {
        Ok(unpack!(self.call(&Request::Roots { folder: folder.to_owned() }).await?, Agents { agents }))
    }

    pub(crate) async fn start(&mut self, root: NewRoot) -> Result<AgentInfo> {
        Ok(*unpack!(self.call(&Request::Start { command: new_command(), root }).await?, Agent { agent }))
    }

    /// Gives the agent's family this process's environment, and `folder` if its own is gone.
    pub(crate) async fn resume(&mut self, agent: AgentId, folder: &str) -> Result<AgentInfo> {
        let request = Request::Resume { agent: agent.to_string(), cwd: folder.to_owned() };
        Ok(*unpack!(self.call(&request).await?, Agent { agent }))
    }

    /// As [`Self::resume`]. A program that was started with `--sandbox` or `--approve` keeps that with every agent.
    pub(crate) async fn resume_like(&mut self, agent: AgentId, template: &NewRoot) -> Result<AgentInfo> {
        if template.sandbox {
            self.require_sandbox(agent).await?;
        }
        if template.permissions.approve {
            self.control(agent.to_string(), Control::SetApproval { approve: true }).await?;
        }
        self.resume(agent, &template.cwd).await
    }

    pub(crate) async fn require_sandbox(&mut self, agent: AgentId) -> Result {
        self.command(agent, "/resume --sandbox".to_owned()).await.map(drop)
    }

    /// An interrupt keeps kernels and timers, but ends only a turn. Whatever would wake the agent again takes a stop.
    pub(crate) async fn would_wake_again(&mut self, agent: &AgentInfo) -> Result<bool> {
        Ok(self.agents(false).await?.iter().any(|other| other.parent == Some(agent.id) && !other.settled)
            || agent.jobs.iter().any(|job| job.kind == JobKind::Task)
            || (agent.status != Status::Running && !agent.needs_you.is_empty()))
    }

    /// Deletes a root that was never given anything to do.
    pub(crate) async fn delete_if_empty(&mut self, id: AgentId) -> Result {
        let agent = self.find(&id.to_string()).await?;
        let request = Request::Schedules { agent: Some(id.to_string()), all: true };
        let timers = unpack!(self.call(&request).await?, Timers { timers });
        let is_idle = agent.settled && agent.waiting == 0 && agent.jobs.is_empty() && timers.is_empty();
        if is_idle && self.last_entry(id, 0).await? == 0 {
            self.control(id.to_string(), Control::Delete).await?;
        }
        Ok(())
    }

    pub(crate) async fn send(
        &mut self,
        agent: String,
        text: String,
        mode: Mode,
        all: bool,
    ) -> Result<Vec<Receipt>> {
        let request = Request::Send { command: new_command(), agent, text, images: Vec::new(), mode, all };
        Ok(unpack!(self.call(&request).await?, Receipts { receipts }))
    }

    /// Sends a prompt from the command line, which may name a template or a skill.
    pub(crate) async fn submit(&mut self, agent: AgentId, Prompt { text, images }: Prompt) -> Result {
        let text = self.expand(agent, &text).await?.unwrap_or(text);
        self.prompt_with_pictures(agent, text, images).await
    }

    /// The message of the template or skill that a prompt names, if it names one.
    pub(crate) async fn expand(&mut self, agent: AgentId, prompt: &str) -> Result<Option<String>> {
        let request = Request::Expand { agent: agent.to_string(), prompt: prompt.to_owned() };
        Ok(unpack!(self.call(&request).await?, Expanded { text }))
    }

    pub(crate) async fn user_commands(&mut self, agent: AgentId) -> Result<Vec<UserCommand>> {
        let request = Request::UserCommands { agent: Some(agent.to_string()), cwd: None };
        Ok(unpack!(self.call(&request).await?, UserCommands { commands }))
    }

    /// Sends one message, and fails if its receipt does.
    pub(crate) async fn prompt_with_pictures(
        &mut self,
        agent: AgentId,
        text: String,
        images: Vec<Image>,
    ) -> Result {
        let (command, agent) = (new_command(), agent.to_string());
        let request = Request::Send { command, agent, text, images, mode: Mode::Auto, all: false };
        all_delivered(&unpack!(self.call(&request).await?, Receipts { receipts }))
    }

    /// Returns the agent, and the names of the agents that the control has not reached yet.
    pub(crate) async fn control(
        &mut self,
        agent: String,
        control: Control,
    ) -> Result<(AgentInfo, Vec<String>)> {
        let reply = self.call(&Request::Control { command: new_command(), agent, control }).await?;
        let (agent, pending) = unpack!(reply, Controlled { agent, pending });
        if !pending.is_empty() {
            terminal::warn(&format!("it will reach these when their nodes answer: {}", pending.join(", ")));
        }
        Ok((*agent, pending))
    }

    /// Runs a slash command. It takes an id, so that a resent `/rename` still finds the agent.
    pub(crate) async fn command(
        &mut self,
        agent: AgentId,
        line: String,
    ) -> Result<(String, Option<ClientAction>)> {
        let request = Request::Command {
            command: new_command(),
            agent: agent.to_string(),
            line,
            sending: Default::default(),
        };
        Ok(unpack!(self.call(&request).await?, Commanded { text, action }))
    }

    /// Waits until the agent's family has settled.
    pub(crate) async fn settled(&mut self, agent: AgentId) -> Result<Outcome> {
        Ok(unpack!(self.call(&Request::Wait { agent: agent.to_string() }).await?, Settled { outcome }))
    }

    pub(crate) async fn answer(&mut self, id: String, text: String) -> Result<String> {
        Ok(unpack!(
            self.call(&Request::Answer { command: new_command(), id, text }).await?,
            Commanded { text }
        ))
    }

    /// What to tell a person once the agent has settled.
    pub(crate) async fn recap(&mut self, agent: AgentId) -> Result<String> {
        Ok(unpack!(self.call(&Request::Recap { agent: agent.to_string() }).await?, Commanded { text }))
    }

    /// Passes each entry after the one numbered `after` to `take`, once, and returns the number of the last.
    pub(crate) async fn entries(
        &mut self,
        agent: AgentId,
        mut after: u64,
        mut take: impl FnMut(Entry) -> Result,
    ) -> Result<u64> {
        let request = |after| Request::Log { agent: agent.to_string(), after, follow: false };
        let reading = self.stream(after, request, |reply| {
            let Reply::Entry { entry } = reply else { return Ok(Flow::More) };
            after = entry.seq;
            take(entry).map(|()| Flow::More)
        });
        reading.await.map(|_| after)
    }

    /// The number of the transcript's last entry, which is `after` or later.
    pub(crate) async fn last_entry(&mut self, agent: AgentId, after: u64) -> Result<u64> {
        self.entries(agent, after, |_| Ok(())).await
    }
}
