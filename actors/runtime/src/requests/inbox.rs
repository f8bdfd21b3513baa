//! The messages that wait for an agent, and taking one back.

use std::{convert::Infallible, sync::Arc, time::Duration};

use troupe_protocol::{
    AgentId, CommandId, MessageId, Refusal,
    client::{Reply, Request},
};

use super::{Replies, to_owner};
use crate::{directory::Row, node::Shared};

/// A watcher gets at most one list in this time.
const WATCH_INTERVAL: Duration = Duration::from_millis(40);
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) async fn fetch(node: &Arc<Shared>, row: &Row, replies: &Replies) -> Result<Reply, Refusal> {
    to_owner(node, row, Request::Inbox { agent: row.id.to_string() }, replies).await
}

/// The agent's row says when to ask, so an agent with an empty inbox is never woken for this.
pub(super) async fn watch(node: &Arc<Shared>, agent: AgentId, replies: &Replies) -> Infallible {
    let (mut shown, mut version) = (None, None);
    loop {
        let changed = || node.directory.get(agent).filter(|row| Some(row.version) != version);
        let row = node.directory.until(changed).await;
        let messages = if row.waiting == 0 {
            Vec::new()
        } else if let Ok(Reply::Inbox { messages }) = fetch(node, &row, replies).await {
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

pub(super) async fn list_here(node: &Arc<Shared>, agent: AgentId) -> Result<Reply, Refusal> {
    Ok(Reply::Inbox { messages: node.agent(agent).read(|agent| agent.waiting_messages()).await? })
}

pub(super) async fn withdraw_here(
    node: &Arc<Shared>,
    command: CommandId,
    message: MessageId,
) -> Result<Reply, Refusal> {
    let agent = node.born_here(&message.to.to_string()).await?;
    Ok(Reply::Withdrawn { text: node.agent(agent).act(move |step| step.withdraw(command, message)).await? })
}
