//! Slash commands. Each has a handler in a file here, and an arm in [`run`].

mod autonomous;
mod budget;
mod compact;
mod fork;
mod goal;
mod heartbeat;
mod help;
mod refine;
mod resume;
mod skill;
mod tuning;
mod usage;

use std::sync::Arc;

use troupe_core::{
    Step,
    command::{self, Command},
};
use troupe_protocol::{AgentId, CommandId, Refusal, client::Reply, command::ClientAction};

use crate::{agents::AgentHandle, directory::Row, node::Shared, requests::Replies};

/// One command, for one agent.
pub(crate) struct Call<'a> {
    pub(crate) node: &'a Arc<Shared>,
    pub(crate) id: AgentId,
    /// The same if the client sends the command again.
    pub(crate) command: CommandId,
    pub(crate) replies: &'a Replies,
}

impl<'a> Call<'a> {
    fn agent(&self) -> AgentHandle<'a> {
        self.node.agent(self.id)
    }

    fn row(&self) -> Result<Row, Refusal> {
        self.node.row(self.id)
    }

    /// Commits `act`, unless this command has done so before.
    async fn once(
        &self,
        act: impl FnOnce(&mut Step<'_>) -> Result<(), Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        let command = self.command;
        self.agent()
            .act(move |step| step.once(command, |step| act(step).map(|()| Vec::new())).map(drop))
            .await
    }
}

/// Such a command is served where it was given, so it works while the agent's node is down.
pub(crate) fn is_for_any_node(line: &str) -> Result<bool, Refusal> {
    use Command::{Effort, Export, Help, Login, Model, Name, Quit, Resume, Usage};
    Ok(match command::parse(line)? {
        Resume(agent) => agent.as_deref() != Some(resume::IF_SANDBOXED),
        other => {
            matches!(other, Usage | Model(_) | Effort(_) | Name(_) | Export(_) | Login(_) | Help(_) | Quit)
        }
    })
}

/// On the agent's own node, unless the command [`is_for_any_node`].
pub(crate) async fn run(call: &Call<'_>, line: &str) -> Result<Reply, Refusal> {
    match command::parse(line)? {
        Command::Heartbeat(command) => heartbeat::run(call, command).await.map(say),
        Command::Heartbeats => heartbeat::list(call).await.map(say),
        Command::Usage => usage::run(call).map(say),
        Command::Model(model) => tuning::model(call, model).await.map(say),
        Command::Effort(level) => tuning::effort(call, level).await.map(say),
        Command::Name(name) => tuning::name(call, name).await.map(say),
        Command::New(name) => fork::run(call, fork::Kind::New, name).await,
        Command::Fork(name) => fork::run(call, fork::Kind::Fork, name).await,
        Command::Resume(Some(flag)) if flag == resume::IF_SANDBOXED => resume::if_sandboxed(call).await,
        Command::Resume(agent) => resume::run(call, agent.as_deref()),
        Command::Export(file) => Ok(act(ClientAction::Export { agent: call.id, file })),
        Command::Login(provider) => Ok(act(ClientAction::Login { provider })),
        Command::Help(command) => Ok(say(help::run(command))),
        Command::Quit => Ok(act(ClientAction::Quit)),
        Command::Goal(command) => goal::run(call, command).await.map(say),
        Command::Autonomous(command) => autonomous::run(call, command).await.map(say),
        Command::Compact(instructions) => compact::run(call, instructions).await.map(say),
        Command::Refine(command) => refine::run(call, command).await.map(say),
        Command::Budget(command) => budget::run(call, command).await.map(say),
        Command::Skill { name, text } => skill::run(call, &name, text.as_deref()).await.map(say),
    }
}

fn act(action: ClientAction) -> Reply {
    Reply::Commanded { text: String::new(), action: Some(action) }
}

fn say(text: String) -> Reply {
    Reply::Commanded { text, action: None }
}

fn switch(node: &Shared, row: &Row, text: String) -> Reply {
    Reply::Commanded { text, action: Some(ClientAction::Switch { agent: Box::new(node.describe(row)) }) }
}
