//! Reading and following a transcript, by cursor.

use tokio::sync::broadcast::error::RecvError;
use troupe_protocol::{
    AgentId, Refusal,
    client::{Reply, Request},
};

use super::{ClientApi, routing::Replies, wait};
use crate::{
    agents::{AgentError, Live},
    cluster::directory::Row,
};

pub(super) async fn log(
    api: &ClientApi,
    row: &Row,
    mut after: u64,
    follow: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let request = |after| Request::Log { agent: row.id.to_string(), after, follow };
    if !follow {
        return api.ask_owner(row, request(after), replies).await;
    }
    // The cursor is kept here, so that following survives a move or the loss of the agent's node.
    loop {
        let (relayed, mut stream) = Replies::channel();
        let (row, request) = (api.cluster.row(row.id)?, request(after));
        let id = row.id;
        let forward = async move { api.ask_owner(&row, request, &relayed).await };
        let relay = async {
            while let Some(reply) = stream.recv().await {
                if let Reply::Entry { entry } = &reply {
                    after = entry.seq;
                }
                replies.send(reply).await;
            }
        };
        match tokio::join!(forward, relay).0 {
            Err(refusal) if refusal.kind.is_transient() => wait::for_owner(api, id, replies).await?,
            answer => return answer,
        }
    }
}

/// On the agent's own node.
pub(super) async fn read(
    api: &ClientApi,
    agent: AgentId,
    mut after: u64,
    follow: bool,
    replies: &Replies,
) -> Result<Reply, Refusal> {
    let live = follow.then(|| api.agents.feeds.follow(agent).live);
    catch_up(api, agent, &mut after, u64::MAX, replies).await?;
    let Some(mut live) = live else { return Ok(Reply::Done) };
    loop {
        match live.recv().await {
            Ok(Live::Delta(delta)) => replies.send(Reply::Delta { delta }).await,
            // Read no further, or an entry would be sent before its deltas.
            Ok(Live::Committed(version)) => catch_up(api, agent, &mut after, version, replies).await?,
            Err(RecvError::Lagged(_)) => {
                live = live.resubscribe();
                catch_up(api, agent, &mut after, u64::MAX, replies).await?;
                if api.cluster.row(agent)?.node != api.cluster.id {
                    return Err(AgentError::Moved.into());
                }
            }
            Ok(Live::Voided) => {}
            Ok(Live::Moved) => return Err(AgentError::Moved.into()),
            Ok(Live::Deleted) | Err(RecvError::Closed) => return Ok(Reply::Done),
        }
    }
}

pub(super) async fn catch_up(
    api: &ClientApi,
    agent: AgentId,
    after: &mut u64,
    through: u64,
    replies: &Replies,
) -> Result<(), Refusal> {
    while *after < through {
        let page = api.journal.page(agent, *after, through).await?;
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
