//! What the editor is shown of the turns that a prompt has run, from their checkpoints.

use std::path::Path;

use agent_client_protocol::v1::schema::{SessionUpdate, ToolCall, ToolCallStatus, ToolKind};
use troupe_config::project_top;
use troupe_protocol::{
    AgentId,
    changes::{TurnInfo, UndoScope},
    client::{Reply, Request},
};
use troupe_runtime::new_command;

use super::diffs::{self, HUNKS, Hunk};
use crate::{
    connection::{Connection, unpack},
    failure::Result,
};

/// Oldest first. An agent that keeps no checkpoints has none.
pub(super) async fn list(node: &mut Connection<'_>, agent: AgentId) -> Vec<TurnInfo> {
    match node.call(&Request::Turns { agent: agent.to_string() }).await {
        Ok(Reply::Turns { turns }) => turns,
        _ => Vec::new(),
    }
}

/// All that a turn has changed, by whatever means, as one tool call.
pub(super) async fn changes(node: &mut Connection<'_>, agent: AgentId, turn: u64) -> Result<SessionUpdate> {
    let diff = unpack!(
        node.call(&Request::Diff { agent: agent.to_string(), turn: Some(turn) }).await?,
        Diff { diff }
    );
    let cwd = node.find(&agent.to_string()).await?.cwd;
    let mut hunks = diffs::of_patch(&diff.patch, project_top(Path::new(&cwd)));
    let is_cut = diff.truncated || hunks.len() > HUNKS;
    hunks.truncate(HUNKS);
    let mut content: Vec<_> = hunks.iter().map(Hunk::content).collect();
    content.extend(
        is_cut.then(|| format!("The rest is left out. See `troupe diff {agent} --turn {turn}`.").into()),
    );
    let call = ToolCall::new(format!("turn-{turn}"), format!("Turn {turn}: {}", diff.stat()))
        .kind(ToolKind::Edit)
        .status(ToolCallStatus::Completed)
        .content(content)
        .locations(hunks.iter().map(Hunk::location).collect());
    Ok(SessionUpdate::ToolCall(call))
}

/// Takes a turn out of the conversation, and leaves the files alone.
pub(super) async fn forget(node: &mut Connection<'_>, agent: AgentId, turn: u64) -> Result {
    let (agent, scope) = (agent.to_string(), UndoScope::Conversation);
    node.call(&Request::Undo { command: new_command(), agent, to: Some(turn), scope }).await.map(drop)
}
