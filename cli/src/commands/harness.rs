//! `harness`: what agents have learned, and its revisions.

use console::style;
use troupe_protocol::{
    client::{Reply, Request},
    harness::{Entry, HarnessAction, Revision},
};
use troupe_runtime::new_command;

use crate::{
    arguments::{Harness, WhichHarness},
    failure::{Failure, Result},
    session::{Place, Session, unpack},
    terminal::{
        self, table,
        text::{self, escape, one_line},
    },
};

pub(super) async fn run(place: &Place, command: Harness) -> Result {
    match command {
        Harness::List(which) => {
            let entries = unpack!(ask(place, &which, HarnessAction::List).await?, Harness { entries });
            show(&which, &entries, "entries", entry_lines)
        }
        Harness::History(which) => {
            let revisions =
                unpack!(ask(place, &which, HarnessAction::History).await?, Revisions { revisions });
            show(&which, &revisions, "revisions", history_lines)
        }
        Harness::Rollback { revision, which } => {
            let action = HarnessAction::Rollback { command: new_command(), revision };
            let revisions = unpack!(ask(place, &which, action).await?, Revisions { revisions });
            let revision = revisions.first().ok_or_else(Failure::unexpected_reply)?;
            if which.format.json {
                return terminal::print_json(revision);
            }
            terminal::print_lines(&diff_lines(revision))
        }
    }
}

async fn ask(place: &Place, which: &WhichHarness, action: HarnessAction) -> Result<Reply> {
    Session::open(place).await?.call(&Request::Harness { agent: which.agent.clone(), action }).await
}

fn show<T: serde::Serialize>(
    which: &WhichHarness,
    items: &[T],
    noun: &str,
    lines: fn(&[T]) -> Vec<String>,
) -> Result {
    if which.format.json {
        return terminal::print_json(&items);
    }
    if !items.is_empty() {
        return terminal::print_lines(&lines(items));
    }
    terminal::note(&match which.agent {
        Some(_) => format!("the family's harness has no {noun}"),
        None => format!("the global harness has no {noun}; --agent shows a family's own"),
    });
    Ok(())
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
