//! `send`: mail from the user, and its receipts.

use serde_json::json;
use troupe_protocol::{
    client::Request,
    mail::{DeliveryStatus, Mode, Receipt},
};
use troupe_runtime::new_command;

use crate::{
    arguments::Send,
    failure::{Exit, Failure, Result},
    prompt,
    session::{Place, Session, unpack},
    terminal::{self, table, text::one_line},
};

pub(super) async fn run(place: &Place, Send { agent, text, mode, all, format }: Send) -> Result {
    let text = prompt::text_or_stdin(text).await?;
    if text.trim().is_empty() {
        return Err(Exit::Usage.because("the message is empty"));
    }
    let receipts = deliver(&mut Session::open(place).await?, agent, text, mode.into(), all).await?;
    match (format.json, all) {
        (true, true) => terminal::print_json(&json!({ "receipts": receipts }))?,
        (true, false) => terminal::print_json(receipts.first().ok_or_else(Failure::unexpected_reply)?)?,
        (false, _) => terminal::print_lines(&table::align(&receipts.iter().map(row).collect::<Vec<_>>()))?,
    }
    check(&receipts)
}

pub(super) async fn deliver(
    session: &mut Session<'_>,
    agent: String,
    text: String,
    mode: Mode,
    all: bool,
) -> Result<Vec<Receipt>> {
    let request = Request::Send { command: new_command(), agent, text, mode, all };
    Ok(unpack!(session.call(&request).await?, Receipts { receipts }))
}

/// Fails if any receipt did.
pub(super) fn check(receipts: &[Receipt]) -> Result {
    let failures: Vec<String> = receipts
        .iter()
        .filter(|receipt| receipt.delivery_status == DeliveryStatus::Failed)
        .map(|receipt| {
            let cause = receipt.error.as_deref().unwrap_or("it is gone");
            format!("the message did not reach {}: {cause}", receipt.receiver)
        })
        .collect();
    if failures.is_empty() { Ok(()) } else { Err(Exit::Failed.because(failures.join("\n"))) }
}

fn row(receipt: &Receipt) -> [String; 3] {
    let status = match receipt.delivery_status {
        DeliveryStatus::Delivered => "delivered",
        DeliveryStatus::Queued => "queued",
        DeliveryStatus::Failed => "failed",
    };
    [status.to_owned(), one_line(&receipt.receiver), receipt.id.map(|id| id.to_string()).unwrap_or_default()]
}
