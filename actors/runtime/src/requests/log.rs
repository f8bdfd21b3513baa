//! Reading and following a transcript, by cursor.

use std::sync::Arc;

use tokio::sync::{broadcast::error::RecvError, mpsc};
use troupe_protocol::{
    AgentId, Refusal,
    client::{Reply, Request},
};

use super::{Replies, WAITING_REPLIES, to_owner, wait};
use crate::{
    agents::{self, Live},
    directory::Row,
    node::Shared,
};

pub(super) async fn log(
    node: &Arc<Shared>,
    row: &Row,
    mut after: u64,
    follow: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let request = |after| Request::Log { agent: row.id.to_string(), after, follow };
    if !follow {
        return to_owner(node, row, request(after), replies).await;
    }
    // A follower rides out a move and the loss of the owner, so the cursor is kept here.
    loop {
        let (relayed, mut stream) = mpsc::channel(WAITING_REPLIES);
        let (row, request) = (node.row(row.id)?, request(after));
        let id = row.id;
        let forward = async move { to_owner(node, &row, request, &Replies::new(relayed)).await };
        let relay = async {
            while let Some(reply) = stream.recv().await {
                if let Reply::Entry { entry } = &reply {
                    after = entry.seq;
                }
                replies.send(reply).await;
            }
        };
        match tokio::join!(forward, relay).0 {
            Err(refusal) if wait::is_passing(&refusal) => wait::for_owner(node, id, replies).await?,
            answer => return answer,
        }
    }
}

/// On the agent's own node.
pub(super) async fn read(
    node: &Shared,
    agent: AgentId,
    mut after: u64,
    follow: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let live = follow.then(|| node.agents.feeds.follow(agent).live);
    catch_up(node, agent, &mut after, u64::MAX, replies).await?;
    let Some(mut live) = live else { return Ok(Reply::Done) };
    loop {
        match live.recv().await {
            Ok(Live::Delta(delta)) => replies.send(Reply::Delta { delta }).await,
            // No further, or an entry would overtake the deltas that led up to it.
            Ok(Live::Committed(version)) => catch_up(node, agent, &mut after, version, replies).await?,
            Err(RecvError::Lagged(_)) => {
                live = live.resubscribe();
                catch_up(node, agent, &mut after, u64::MAX, replies).await?;
                if node.row(agent)?.node != node.id {
                    return Err(agents::moved_away());
                }
            }
            Ok(Live::Voided) => {}
            Ok(Live::Moved) => return Err(agents::moved_away()),
            Ok(Live::Deleted) | Err(RecvError::Closed) => return Ok(Reply::Done),
        }
    }
}

pub(super) async fn catch_up(
    node: &Shared,
    agent: AgentId,
    after: &mut u64,
    through: u64,
    replies: &Replies,
) -> Result<(), Refusal> {
    while *after < through {
        let page = node.journal.page(agent, *after, through).await?;
        if page.through == *after {
            break;
        }
        *after = page.through;
        for entry in page.entries {
            replies.send(Reply::Entry { entry }).await;
        }
    }
    Ok(())
}
