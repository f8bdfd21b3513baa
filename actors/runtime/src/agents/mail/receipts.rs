//! Sending a letter for a user or an agent, and making its receipt.

use std::time::Duration;

use troupe_protocol::{
    AgentId, MessageId, Refusal,
    agent::Status,
    mail::{DeliveryStatus, Receipt},
};

use super::Mail;

/// How long a sender waits to learn whether another node's agent has read its letter.
const REMOTE_WAIT: Duration = Duration::from_millis(200);
/// An agent of this node answers after one commit, unless the node is in trouble.
const LOCAL_WAIT: Duration = Duration::from_secs(2);

impl Mail {
    /// The receipt of a letter that has just been committed.
    pub(crate) async fn receipt_after_ack(&self, id: MessageId) -> Receipt {
        let row = self.cluster.directory.get(id.to);
        let is_replicated = row.as_ref().is_some_and(|row| row.replicated);
        let wait = match row.map(|row| row.node) {
            // The user outbox would be lost together with the receiver, and is not replicated.
            Some(home)
                if home == self.cluster.id && id.from == self.cluster.id.user_outbox() && is_replicated =>
            {
                Duration::MAX
            }
            Some(home) if home == self.cluster.id || self.cluster.fate(id.to).is_some() => LOCAL_WAIT,
            Some(home) if self.cluster.is_up(home) => REMOTE_WAIT,
            _ => return self.receipt(id, DeliveryStatus::Queued),
        };
        let acked = self
            .agents
            .get(id.from)
            .until(move |sender| sender.delivery(id).filter(|_| sender.is_acknowledged(id)));
        let status = tokio::time::timeout(wait, acked).await.ok().and_then(Result::ok);
        self.receipt(id, status.unwrap_or(DeliveryStatus::Queued))
    }

    pub(crate) fn receipt(&self, id: MessageId, delivery_status: DeliveryStatus) -> Receipt {
        let error = (delivery_status == DeliveryStatus::Failed).then(|| {
            let may_be_withdrawn = id.from == self.cluster.id.user_outbox()
                && self.cluster.directory.get(id.to).is_some_and(|row| row.status != Status::Deleted);
            self.cluster.fate(id.to).unwrap_or_else(|| match may_be_withdrawn {
                true => "this was withdrawn, or its receiver deleted, before it was read".to_owned(),
                false => "the receiver was deleted before it read this".to_owned(),
            })
        });
        Receipt { id: Some(id), delivery_status, receiver: self.name_of(id.to), error }
    }

    /// The receipts of a broadcast. One refusal does not affect the other letters.
    pub(crate) async fn receipts(&self, sent: Vec<(AgentId, Result<MessageId, Refusal>)>) -> Vec<Receipt> {
        let receipts = sent.into_iter().map(async |(to, sent)| match sent {
            Ok(id) => self.receipt_after_ack(id).await,
            Err(refusal) => Receipt {
                id: None,
                delivery_status: DeliveryStatus::Failed,
                receiver: self.name_of(to),
                error: Some(refusal.message),
            },
        });
        futures_util::future::join_all(receipts).await
    }

    fn name_of(&self, agent: AgentId) -> String {
        self.cluster.directory.get(agent).map_or_else(|| agent.to_string(), |row| row.name.clone())
    }
}
