//! `review`: the tool calls that were left for a person.

use console::style;
use troupe_protocol::{client::Request, tools::Review};
use troupe_runtime::new_command;

use crate::{
    arguments::Format,
    connection::{LocalHome, unpack},
    failure::{Failure, Result},
    prompt,
    terminal::{
        table,
        text::{self, one_line},
    },
};

pub(super) async fn list(local: &LocalHome, agent: Option<String>, all: bool, format: Format) -> Result {
    let reviews = unpack!(local.call(Request::Reviews { agent, all }).await?, Reviews { reviews });
    let lines = table::with_details(["ID", "AGENT", "TOOL", "STATUS", "OPENED"], &reviews, row, details);
    let none = if all { "no reviews" } else { "no open reviews; --all includes resolved ones" };
    format.print_list(&reviews, &lines, none)
}

pub(super) async fn resolve(local: &LocalHome, id: String, note: Option<String>, format: Format) -> Result {
    let note = prompt::text_or_stdin(note.unwrap_or_default()).await?;
    let request = Request::ResolveReview { command: new_command(), id, note };
    let reviews = unpack!(local.call(request).await?, Reviews { reviews });
    let review = reviews.first().ok_or_else(Failure::unexpected_reply)?;
    format.print(review, &format!("resolved {}; {} is told", review.id, review.agent_name))
}

fn row(review: &Review) -> [String; 5] {
    let status = if review.resolution.is_some() { style("resolved").green() } else { style("open").yellow() };
    [
        one_line(&review.id),
        one_line(&review.agent_name),
        one_line(&review.tool),
        status.to_string(),
        format!("{} ago", text::time_since(review.opened)),
    ]
}

/// The facts that a person needs to resolve the review.
fn details(review: &Review) -> Vec<String> {
    let details = [
        ("arguments", Some(&review.arguments)),
        ("error", Some(&review.error)),
        ("idempotency key", review.idempotency_key.as_ref()),
        ("note", review.resolution.as_ref().map(|resolution| &resolution.note)),
    ];
    let line = |(label, text): (&str, Option<&String>)| {
        let text = text.filter(|text| !text.trim().is_empty())?;
        Some(format!("{} {}", style(format!("{label}:")).dim(), one_line(text)))
    };
    details.into_iter().filter_map(line).collect()
}
