//! `turns`, `diff`, `undo`, `redo` and `merge`.

use std::path::Path;

use serde_json::json;
use troupe_protocol::{
    changes::{MergeOptions, Merged, OnConflict, UndoScope},
    client::Request,
};
use troupe_runtime::new_command;

use crate::{
    arguments::{Diff, Merge, Target, Undo},
    connection::{LocalHome, unpack},
    failure::Result,
    folders,
    terminal::{
        self, changes,
        text::{count, one_line},
    },
};

pub(super) async fn turns(local: &LocalHome, Target { agent, format }: Target) -> Result {
    let turns = unpack!(local.call(Request::Turns { agent }).await?, Turns { turns });
    format.print_list(&turns, &changes::turns(&turns), changes::NO_TURNS)
}

pub(super) async fn diff(local: &LocalHome, Diff { agent, turn, stat, format }: Diff) -> Result {
    let diff = unpack!(local.call(Request::Diff { agent, turn }).await?, Diff { diff });
    match () {
        () if format.json => terminal::print_json(&diff),
        () if diff.files.is_empty() => {
            terminal::note(&diff.stat().to_string());
            Ok(())
        }
        () if stat => terminal::print_lines(&changes::stat(&diff)),
        () => changes::print_patch(&diff),
    }
}

pub(super) async fn undo(
    local: &LocalHome,
    Undo { agent, to, files_only, conversation_only }: Undo,
) -> Result {
    let scope = match (files_only, conversation_only) {
        (true, _) => UndoScope::Files,
        (_, true) => UndoScope::Conversation,
        _ => UndoScope::All,
    };
    terminal::print_line(&text_of(local, Request::Undo { command: new_command(), agent, to, scope }).await?)
}

pub(super) async fn redo(local: &LocalHome, agent: String) -> Result {
    terminal::print_line(&text_of(local, Request::Redo { command: new_command(), agent }).await?)
}

pub(super) async fn merge(
    local: &LocalHome,
    Merge { agent, paths, markers, branch, format }: Merge,
) -> Result {
    if let Some(name) = branch {
        let text = text_of(local, Request::Branch { agent, name: name.clone() }).await?;
        return format.print(&json!({ "branch": name }), &text);
    }
    let options =
        MergeOptions { paths, conflicts: if markers { OnConflict::Markers } else { OnConflict::Refuse } };
    let request = Request::Merge { agent, cwd: folders::absolute(Path::new(".")).ok(), options };
    let (folder, merged) = unpack!(local.call(request).await?, Merged { folder, merged });
    let Merged { paths, conflicts } = &merged;
    let mut lines = vec![match paths.len() {
        0 => format!("Nothing was left to merge into {folder}."),
        files => format!("Merged {} into {folder}:", count(files, "file")),
    }];
    lines.extend(paths.iter().map(|path| format!("  {}", one_line(path))));
    if !conflicts.is_empty() {
        lines.push("Resolve the conflicts in:".to_owned());
        lines.extend(conflicts.iter().map(|path| format!("  {}", one_line(path))));
    }
    format.print(&json!({ "folder": folder, "paths": paths, "conflicts": conflicts }), &lines.join("\n"))
}

async fn text_of(local: &LocalHome, request: Request) -> Result<String> {
    Ok(unpack!(local.call(request).await?, Commanded { text }))
}
