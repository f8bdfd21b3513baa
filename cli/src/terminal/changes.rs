//! A root's turns and their diffs, as text.

use std::io::{self, IsTerminal};

use console::{Style, style};
use troupe_protocol::changes::{Diff, TurnInfo, UndoScope};

use super::{
    table,
    text::{self, one_line},
};
use crate::failure::Result;

pub(crate) const NO_TURNS: &str = "no turn has a checkpoint; a root gets one at each of its turns";
pub(crate) const TRUNCATED: &str = "the patch is cut at 4 MiB; --stat counts all of it";

/// One file's part of a patch.
pub(crate) struct Section<'a> {
    /// Up to its first hunk.
    pub(crate) header: &'a str,
    pub(crate) hunks: &'a str,
}

/// No line of a hunk can pass for a header, since each starts with its sign.
pub(crate) fn sections(mut patch: &str) -> impl Iterator<Item = Section<'_>> {
    std::iter::from_fn(move || {
        let section;
        (section, patch) = patch.split_at(patch.find("\ndiff --git ").map_or(patch.len(), |at| at + 1));
        let (header, hunks) = section.split_at(section.find("\n@@ ").map_or(section.len(), |at| at + 1));
        (!section.is_empty()).then_some(Section { header, hunks })
    })
}

/// In colour on a terminal, and elsewhere as `git apply` takes it.
pub(crate) fn print_patch(diff: &Diff) -> Result {
    if io::stdout().is_terminal() {
        let paint =
            |line: &str, style: Style| style.apply_to(text::escape(line).replace('\n', "\\r")).to_string();
        let mut lines = Vec::new();
        for Section { header, hunks } in sections(&diff.patch) {
            lines.extend(header.lines().map(|line| paint(line, Style::new().bold())));
            lines.extend(hunks.lines().map(|line| match line.bytes().next() {
                Some(b'+') => paint(line, Style::new().green()),
                Some(b'-') => paint(line, Style::new().red()),
                Some(b'@') => paint(line, Style::new().cyan()),
                _ => paint(line, Style::new()),
            }));
        }
        super::print_lines(&lines)?;
    } else {
        super::print(&diff.patch)?;
    }
    if diff.truncated {
        super::warn(TRUNCATED);
    }
    Ok(())
}

pub(crate) fn stat(diff: &Diff) -> Vec<String> {
    let rows = diff.files.iter().map(|file| match file.binary {
        true => [one_line(&file.path), "binary".to_owned(), String::new()],
        false => [
            one_line(&file.path),
            style(format!("+{}", file.added)).green().to_string(),
            style(format!("-{}", file.removed)).red().to_string(),
        ],
    });
    [table::align(&rows.collect::<Vec<_>>()), vec![diff.stat().to_string()]].concat()
}

pub(crate) fn turns(turns: &[TurnInfo]) -> Vec<String> {
    let rows = turns.iter().map(|turn| {
        [
            turn.turn.to_string(),
            format!("{} ago", text::time_since(turn.at)),
            effect(turn),
            one_line(&turn.prompt),
        ]
    });
    table::with_headings(["TURN", "BEGAN", "CHANGES", "MESSAGE"], rows)
}

pub(crate) fn effect(turn: &TurnInfo) -> String {
    let undone = match turn.undone {
        None => "",
        Some(UndoScope::All) => " (undone)",
        Some(UndoScope::Files) => " (files undone)",
        Some(UndoScope::Conversation) => " (conversation undone)",
    };
    turn.changes.map_or("not known".to_owned(), |stat| stat.to_string()) + undone
}

/// Of a line such as `@@ -3,2 +3,4 @@`: the first new line, and the numbers of old and new lines.
pub(crate) fn hunk_heading(line: &str) -> Option<(u32, [u32; 2])> {
    let (old, new) = line.strip_prefix("@@ -")?.split_once(" @@")?.0.split_once(" +")?;
    let [old, new] = [old, new].map(|range| range.split_once(',').unwrap_or((range, "1")));
    Some((new.0.parse::<u32>().ok()?.max(1), [old.1.parse().ok()?, new.1.parse().ok()?]))
}
