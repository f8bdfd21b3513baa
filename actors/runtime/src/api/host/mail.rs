//! `agent_message`: letters, broadcasts and receipts.

use troupe_core::Recipient;
use troupe_protocol::{
    MessageId, Refusal, RefusalKind,
    mail::{Mode, Receipt, Relation},
};

use super::Caller;

impl Caller<'_> {
    pub(super) async fn send(
        self,
        text: String,
        role: Option<Relation>,
        name: Option<&str>,
        mode: Mode,
    ) -> Result<Receipt, Refusal> {
        if let Some(sent) = self.earlier() {
            return self.once_on_disk(self.api.mail.receipt_after_ack(sent?).await).await;
        }
        let (row, relation) = self.relative(role, name)?;
        if let Some(damage) = self.api.agents.damage(row.id) {
            return Err(damage.kind.because(format!("{} cannot take mail: {damage}", row.name)));
        }
        let _pass = self.api.mail.pass(row.id).await;
        let mail = self.api.mail.clone();
        // The row is read in the step, so that a burst of sends sees the receiver's inbox as it grows.
        let send = self.act_once(move |step| step.send(&mail.recipient(&row, Some(relation)), &text, mode));
        let receipt = self.api.mail.receipt_after_ack(send.await?).await;
        self.once_on_disk(receipt).await
    }

    pub(super) async fn broadcast(self, text: String, mode: Mode) -> Result<Vec<Receipt>, Refusal> {
        troupe_core::check_message(&text)?;
        let is_root = self.profile.spec.parent.is_none();
        let relations = if is_root {
            &[Relation::Child][..]
        } else {
            &[Relation::Parent, Relation::Sibling, Relation::Child]
        };
        let rows: Vec<_> = relations
            .iter()
            .flat_map(|&relation| self.relatives(relation).into_iter().map(move |row| (row, relation)))
            .collect();
        let _passes = self.api.mail.passes(rows.iter().map(|(row, _)| row.id).collect()).await;
        let recipients: Vec<Recipient> =
            rows.iter().map(|(row, relation)| self.api.mail.recipient(row, Some(*relation))).collect();
        let send = self.act_once(move |step| {
            Ok(recipients.iter().map(|to| (to.id, step.send(to, &text, mode))).collect())
        });
        let receipts = self.api.mail.receipts(send.await?).await;
        self.once_on_disk(receipts).await
    }

    /// A receiver on this node syncs the sender's record along with its own, unless it has failed to answer.
    async fn once_on_disk<T>(self, receipt: T) -> Result<T, Refusal> {
        self.api.journal.sync().await.map_err(|error| {
            RefusalKind::Failed.because(format!("the message is sent, but a power cut may lose it: {error}"))
        })?;
        Ok(receipt)
    }

    pub(super) async fn message_status(self, text: &str) -> Result<Receipt, Refusal> {
        let unknown = || {
            RefusalKind::NotFound
                .because(format!("you sent no message {text:?}. Pass the \"id\" of a receipt."))
        };
        let id: MessageId = text.parse().map_err(|_| unknown())?;
        let status = self.agent().read(move |agent| agent.delivery(id)).await?.ok_or_else(unknown)?;
        Ok(self.api.mail.receipt(id, status))
    }
}
