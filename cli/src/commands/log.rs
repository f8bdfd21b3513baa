//! `log`: the transcript, resumed by cursor after a restart.

use std::{
    cell::RefCell,
    io::{self, IsTerminal},
};

use console::style;
use jiff::tz::TimeZone;
use troupe_protocol::{
    client::{Reply, Request},
    conversation::Delta,
    transcript::Entry,
};

use crate::{
    arguments::Format,
    connection::{Connection, Flow, LocalHome},
    failure::{Context, Result},
    terminal::{self, text, transcript},
};

/// How much of an unfinished reply or cell output a terminal shows.
const DRAFT_LINES: usize = 10;
const DRAFT_BYTES: usize = 8 * 1024;

pub(super) async fn run(local: &LocalHome, agent: &str, follow: bool, format: Format) -> Result {
    let mut node = Connection::open(local).await?;
    // Use the id, so that a rename does not break the stream.
    let agent = node.find(agent).await?.id.to_string();
    let shows_drafts = !format.json && io::stdout().is_terminal();
    let zone = TimeZone::system();
    let draft = RefCell::new(String::new());
    let request = |after| {
        // After a restart the node sends the draft again.
        draft.take();
        Request::Log { agent: agent.clone(), after, follow }
    };
    let show = |reply| match reply {
        Reply::Entry { entry } => {
            draft.take();
            print(&entry, format, &zone)
        }
        Reply::Delta { delta } if shows_drafts => {
            draw_draft(&mut draft.borrow_mut(), delta);
            Ok(Flow::More)
        }
        _ => Ok(Flow::More),
    };
    node.stream(0, request, show).await.map(drop)
}

fn print(entry: &Entry, format: Format, zone: &TimeZone) -> Result<Flow> {
    if format.json {
        return terminal::print(&(serde_json::to_string(entry).context("cannot write JSON")? + "\n"));
    }
    terminal::print_rendered(&(transcript::render(entry, zone).join("\n") + "\n"))
}

/// Text that streams in is only drawn live, so stdout gets each entry once and whole.
fn draw_draft(draft: &mut String, delta: Delta) {
    match delta {
        Delta::Text(piece) | Delta::Reasoning(piece) | Delta::Output(piece) => draft.push_str(&piece),
        Delta::Retry(reason) => *draft = format!("[the request failed: {}]\n", text::one_line(&reason)),
    }
    text::keep_end(draft, DRAFT_BYTES);
    let shown = text::escape(draft).replace('\t', "    ");
    let lines: Vec<_> = shown.lines().map(|line| format!("    {}", style(line).dim().for_stderr())).collect();
    terminal::draw_live(&lines[lines.len().saturating_sub(DRAFT_LINES)..]);
}
