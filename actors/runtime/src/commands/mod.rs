//! Slash commands. Each has a handler in a file here, and an arm in [`run`].

mod budget;

use std::sync::Arc;

use troupe_core::{
    Step,
    command::{self, Command},
};
use troupe_protocol::{AgentId, CommandId, Refusal, RefusalKind, client::Reply};

use crate::{agents::AgentHandle, node::Shared};

/// One command, for one agent.
pub(crate) struct Call<'a> {
    pub(crate) node: &'a Arc<Shared>,
    pub(crate) id: AgentId,
    /// The same if the client sends the command again.
    pub(crate) command: CommandId,
}

impl<'a> Call<'a> {
    fn agent(&self) -> AgentHandle<'a> {
        self.node.agent(self.id)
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

/// On the agent's own node.
pub(crate) async fn run(call: &Call<'_>, line: &str) -> Result<Reply, Refusal> {
    match command::parse(line)? {
        Command::Budget(command) => budget::run(call, command).await.map(say),
        _ => Err(RefusalKind::Usage.because("that command is not available in this release")),
    }
}

fn say(text: String) -> Reply {
    Reply::Commanded { text, action: None }
}
