//! The messages that wait for an agent, and taking one back.

use std::{convert::Infallible, time::Duration};

use troupe_protocol::{
    AgentId, CommandId, MessageId, Refusal,
    client::{Reply, Request},
};

use super::{ClientApi, routing::Replies};

/// A watcher gets at most one list in this time.
const WATCH_INTERVAL: Duration = Duration::from_millis(40);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The agent's row says when to ask, so an agent with an empty inbox is never woken for this.
pub(super) async fn watch(api: &ClientApi, agent: AgentId, replies: &Replies) -> Infallible {
    let (mut shown, mut version) = (None, None);
    loop {
        let changed = || api.directory.get(agent).filter(|row| Some(row.version) != version);
        let row = api.directory.until(changed).await;
        let messages = if row.waiting == 0 {
            Vec::new()
        } else if let Ok(Reply::Inbox { messages }) =
            api.ask_owner(&row, Request::Inbox { agent: agent.to_string() }, replies).await
        {
            messages
        } else {
            tokio::time::sleep(RETRY_AFTER).await;
            continue;
        };
        version = Some(row.version);
        if shown.as_ref() != Some(&messages) {
            shown = Some(messages.clone());
            replies.send(Reply::Waiting { messages }).await;
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

pub(super) async fn list_here(api: &ClientApi, agent: AgentId) -> Result<Reply, Refusal> {
    Ok(Reply::Inbox { messages: api.agents.get(agent).read(|agent| agent.waiting_messages()).await? })
}

pub(super) async fn withdraw_here(
    api: &ClientApi,
    agent: AgentId,
    command: CommandId,
    message: MessageId,
) -> Result<Reply, Refusal> {
    Ok(Reply::Withdrawn {
        text: api.agents.get(agent).act(move |step| step.withdraw(command, message)).await?,
    })
}
