//! `harness`: what agents have learned, and its revisions.

use console::style;
use troupe_protocol::{
    client::Request,
    harness::{Entry, HarnessAction, Revision},
};
use troupe_runtime::new_command;

use crate::{
    arguments::{Harness, WhichHarness},
    connection::{LocalHome, unpack},
    failure::{Failure, Result},
    terminal::{
        self, table,
        text::{self, escape, one_line},
    },
};

pub(super) async fn run(local: &LocalHome, command: Harness) -> Result {
    let ask =
        |which: &WhichHarness, action| local.call(Request::Harness { agent: which.agent.clone(), action });
    let none = |which: &WhichHarness, noun| match which.agent {
        Some(_) => format!("the family's harness has no {noun}"),
        None => format!("the global harness has no {noun}; --agent shows a family's own"),
    };
    match command {
        Harness::List(which) => {
            let entries = unpack!(ask(&which, HarnessAction::List).await?, Harness { entries });
            which.format.print_list(&entries, &entry_lines(&entries), &none(&which, "entries"))
        }
        Harness::History(which) => {
            let revisions = unpack!(ask(&which, HarnessAction::History).await?, Revisions { revisions });
            which.format.print_list(&revisions, &history_lines(&revisions), &none(&which, "revisions"))
        }
        Harness::Rollback { revision, which } => {
            let action = HarnessAction::Rollback { command: new_command(), revision };
            let revisions = unpack!(ask(&which, action).await?, Revisions { revisions });
            let revision = revisions.first().ok_or_else(Failure::unexpected_reply)?;
            if which.format.json {
                terminal::print_json(revision)
            } else {
                terminal::print_lines(&diff_lines(revision))
            }
        }
    }
}

fn entry_lines(entries: &[Entry]) -> Vec<String> {
    let row = |entry: &Entry| {
        [entry.kind.to_string(), one_line(&entry.id), entry.revision.to_string(), one_line(&entry.title)]
    };
    let content = |entry: &Entry| entry.content.lines().map(escape).collect();
    table::with_details(["KIND", "ID", "REVISION", "TITLE"], entries, row, content)
}

fn history_lines(revisions: &[Revision]) -> Vec<String> {
    let dated = |revision: &Revision| {
        let mut lines = diff_lines(revision);
        lines[0].push_str(&format!(", {} ago", text::time_since(revision.at)));
        lines
    };
    revisions.iter().map(dated).collect::<Vec<_>>().join(&String::new())
}

fn diff_lines(revision: &Revision) -> Vec<String> {
    let coloured = |line: &str| match line.chars().next() {
        Some('+') => style(escape(line)).green().to_string(),
        Some('-') => style(escape(line)).red().to_string(),
        _ => escape(line),
    };
    revision.diff().lines().map(coloured).collect()
}
