//! Sending a letter for a user or an agent, and making its receipt.

use std::{sync::Arc, time::Duration};

use troupe_protocol::{
    AgentId, MessageId, Refusal,
    agent::Status,
    mail::{DeliveryStatus, Receipt},
};

use crate::{node::Shared, removals};

/// How long a sender waits to learn whether another node's agent has read its letter.
const REMOTE_WAIT: Duration = Duration::from_millis(200);
/// An agent of this node answers after one commit, unless the node is in trouble.
const LOCAL_WAIT: Duration = Duration::from_secs(2);

/// The receipt of a letter that has just been committed.
pub(crate) async fn after_ack(node: &Arc<Shared>, id: MessageId) -> Receipt {
    let row = node.directory.get(id.to);
    let is_replicated = row.as_ref().is_some_and(|row| row.replicated);
    let wait = match row.map(|row| row.node) {
        // The user outbox would be lost together with the receiver, and it has no second copy.
        Some(home) if home == node.id && id.from == node.id.user_outbox() && is_replicated => Duration::MAX,
        Some(home) if home == node.id || removals::fate(node, id.to).is_some() => LOCAL_WAIT,
        Some(home) if node.cluster.is_up(home) => REMOTE_WAIT,
        _ => return receipt(node, id, DeliveryStatus::Queued),
    };
    let acked =
        node.agent(id.from).until(move |sender| sender.delivery(id).filter(|_| sender.is_acknowledged(id)));
    let status = tokio::time::timeout(wait, acked).await.ok().and_then(Result::ok);
    receipt(node, id, status.unwrap_or(DeliveryStatus::Queued))
}

pub(crate) fn receipt(node: &Shared, id: MessageId, delivery_status: DeliveryStatus) -> Receipt {
    let error = (delivery_status == DeliveryStatus::Failed).then(|| {
        let may_be_withdrawn = id.from == node.id.user_outbox()
            && node.directory.get(id.to).is_some_and(|row| row.status != Status::Deleted);
        removals::fate(node, id.to).unwrap_or_else(|| match may_be_withdrawn {
            true => "this was withdrawn, or its receiver deleted, before it was read".to_owned(),
            false => "the receiver was deleted before it read this".to_owned(),
        })
    });
    Receipt { id: Some(id), delivery_status, receiver: name_of(node, id.to), error }
}

/// The receipts of a broadcast, where one refusal spoils no other letter.
pub(crate) async fn of_each(
    node: &Arc<Shared>,
    sent: Vec<(AgentId, Result<MessageId, Refusal>)>,
) -> Vec<Receipt> {
    let receipts = sent.into_iter().map(async |(to, sent)| match sent {
        Ok(id) => after_ack(node, id).await,
        Err(refusal) => Receipt {
            id: None,
            delivery_status: DeliveryStatus::Failed,
            receiver: name_of(node, to),
            error: Some(refusal.message),
        },
    });
    futures_util::future::join_all(receipts).await
}

fn name_of(node: &Shared, agent: AgentId) -> String {
    node.directory.get(agent).map_or_else(|| agent.to_string(), |row| row.name.clone())
}
