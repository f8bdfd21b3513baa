//! A user's mail. It leaves from this node's user outbox, on the same path as any other.

use std::{convert::Infallible, sync::Arc, time::Duration};

use troupe_core::Recipient;
use troupe_protocol::{CommandId, MessageId, Refusal, RefusalKind, client::Reply, mail::Mode};

use super::Replies;
use crate::{admission, node::Shared, receipts};

/// A send that takes no longer than this needs no word.
const UNREMARKED: Duration = Duration::from_secs(1);

/// A replicated agent of this node gives no receipt until its standby has the message. This says what holds that up.
pub(super) async fn explain_wait(node: &Shared, agent: &str, replies: &Replies) -> Infallible {
    tokio::time::sleep(UNREMARKED).await;
    if let Some(row) = node.resolve(agent).ok().filter(|row| row.replicated && row.node == node.id) {
        let blocked_reason =
            node.directory.until(|| node.directory.get(row.id)?.blocked_reason.clone()).await;
        replies.remark(format!("the message waits for {}: {blocked_reason}", row.name));
    }
    std::future::pending().await
}

pub(crate) async fn send(
    node: &Arc<Shared>,
    command: CommandId,
    agent: &str,
    text: String,
    mode: Mode,
    all: bool,
) -> Result<Reply, Refusal> {
    troupe_core::check_message(&text)?;
    let top = node.resolve(agent)?;
    if top.node == node.id && top.version > 0 {
        // Waking it first turns damage into a refusal, where it would otherwise be a receipt.
        match node.agent(top.id).read(|_| ()).await {
            // It has left meanwhile, and the mail follows it.
            Err(refusal) if refusal.kind == RefusalKind::Unreachable => {}
            woken => woken?,
        }
    }
    let rows = if all { node.directory.subtree(top.id) } else { vec![top] };
    let _passes = admission::passes(node, rows.iter().map(|row| row.id).collect()).await;
    let mut recipients: Vec<Recipient> =
        rows.iter().map(|row| admission::recipient(node, row, None)).collect();
    // The agent that the user names waits for no place.
    recipients.iter_mut().take(1).for_each(|top| top.queues = false);
    let post = node.user_outbox().act(move |user_outbox| {
        let mut refused = Vec::new();
        let posted = user_outbox.once(command, |user_outbox| {
            let mut posted: Vec<MessageId> = Vec::new();
            for to in &recipients {
                match user_outbox.send(to, &text, mode) {
                    Ok(id) => posted.push(id),
                    Err(refusal) if all => refused.push((to.id, Err(refusal))),
                    Err(refusal) => return Err(refusal),
                }
            }
            Ok(posted)
        })?;
        Ok(posted.into_iter().map(|id| (id.to, Ok(id))).chain(refused).collect())
    });
    Ok(Reply::Receipts { receipts: receipts::of_each(node, post.await?).await })
}
