//! The texts that tell a model of a harness: its entries, their changes, and the request to refine it.

use std::{collections::BTreeMap, fmt::Write};

use troupe_protocol::harness::{Entry, Kind, Policy, RefineRequest, Snapshot};

use super::{REFINE_BYTES, REFINE_EDITS, rank::ranked};
use crate::{
    compaction::{cut, texts::with_conversation},
    state::Conversation,
    text,
};

const PREAMBLE: &str = include_str!("../../prompts/harness.md").trim_ascii();
const SUBAGENT: &str = include_str!("../../prompts/subagent.md").trim_ascii();
const REFINE: &str = include_str!("../../prompts/refine.md").trim_ascii();

/// The most that one message shows of one harness.
pub(crate) const MAX_PROMPT_BYTES: usize = 8 * 1024;
pub(crate) const REQUEST_BYTES: usize = 96 * 1024;
/// Reserved for the line that names the entries left out.
const REMAINDER_BYTES: usize = 400;

/// The task of a child that is spawned from a subagent spec.
pub fn task_with_spec(task: &str, spec: &Entry) -> String {
    format!("{task}\n\n{}\n{}", SUBAGENT.replace("{title}", &spec.title), spec.content)
}

/// A line for each of the entries that rank highest, within `room`, and one for the rest.
pub(crate) fn digest(entries: &[Entry], focus: &str, room: usize) -> Vec<String> {
    listing(ranked(entries, focus), room, shown_bytes)
}

/// What has changed for a model that knows these entries, by key and revision. None if nothing has.
pub(crate) fn news(
    now: &Snapshot,
    known: &BTreeMap<String, u64>,
    focus: &str,
    room: usize,
) -> Option<String> {
    let mut fresh = ranked(&now.entries, focus);
    let mut gone = known.clone();
    fresh.retain(|entry| gone.remove(&entry.key()) != Some(entry.revision));
    let mut lines = Vec::new();
    if known.is_empty() {
        lines.push(PREAMBLE.replace("{scope}", &now.scope.to_string()));
    } else {
        lines.push(format!("Your {} harness has changed.", now.scope));
    }
    if !gone.is_empty() {
        lines.push(format!("Deleted, and no longer to be followed: {}.", names(gone.into_keys(), room / 4)));
    }
    if !fresh.is_empty() && !known.is_empty() {
        lines.push("New or replaced:".to_owned());
    }
    let used: usize = lines.iter().map(|line| line.len() + 1).sum();
    lines.extend(listing(fresh, room.saturating_sub(used), shown_bytes));
    (lines.len() > 1).then(|| lines.join("\n"))
}

/// The prompt for a refinement, cut to fit in `room`.
pub(crate) fn refine_request(
    conversation: &Conversation,
    request: &RefineRequest,
    policy: &Policy,
    harnesses: &[Snapshot],
    focus: &str,
    room: usize,
) -> String {
    let kinds: Vec<_> = policy.targets.iter().map(Kind::to_string).collect();
    let mut text = REFINE
        .replace("{scope}", &request.scope.to_string())
        .replace("{kinds}", &kinds.join(", "))
        .replace("{edits}", &REFINE_EDITS.to_string())
        .replace("{bytes}", &REFINE_BYTES.to_string());
    if let Some(instructions) = &request.instructions {
        let _ = write!(text, "\n\n<focus>\n{}\n</focus>", cut::around(instructions, room / 8));
    }
    for Snapshot { scope, entries, .. } in harnesses {
        let lines = listing(ranked(entries, focus), room / 6, |_| REFINE_BYTES);
        let _ = write!(text, "\n\n<{scope}_harness>\n{}\n</{scope}_harness>", lines.join("\n"));
    }
    with_conversation(text, conversation.through(u64::MAX).map(|(meta, message)| (meta.seq, message)), room)
}

/// Skills and specs are cut shortest, because the model fetches them whole when it needs them.
fn shown_bytes(kind: Kind) -> usize {
    match kind {
        Kind::PromptNote => 2048,
        Kind::Memory => 1024,
        Kind::Skill | Kind::Subagent => 300,
    }
}

fn listing(entries: Vec<&Entry>, room: usize, shown_bytes: fn(Kind) -> usize) -> Vec<String> {
    let mut free = room.saturating_sub(REMAINDER_BYTES);
    let (mut lines, mut left_out) = (Vec::new(), Vec::new());
    for entry in entries {
        let line = line(entry, shown_bytes(entry.kind).min(room / 3));
        match free.checked_sub(line.len() + 1) {
            Some(rest) => {
                free = rest;
                lines.push(line);
            }
            None => left_out.push(entry.id.clone()),
        }
    }
    if !left_out.is_empty() {
        lines.push(format!(
            "{} more are left out: {}. `rlm.harness.search(text)` finds them.",
            left_out.len(),
            names(left_out.into_iter(), REMAINDER_BYTES - 100)
        ));
    }
    lines
}

/// Later lines are indented, so that no content can pass for another entry or for a letter's heading.
fn line(entry: &Entry, bytes: usize) -> String {
    let content = entry.content.trim();
    let head = text::head(content, bytes);
    let body = head.lines().collect::<Vec<_>>().join("\n  ");
    let mut line = format!("- [{}] {}: {body}", entry.key(), entry.title);
    if head.len() < content.len() {
        let _ = write!(line, "… (`rlm.harness.get(\"{}\", \"{}\")` has all)", entry.kind, entry.id);
    }
    line
}

fn names(names: impl ExactSizeIterator<Item = String>, room: usize) -> String {
    let count = names.len();
    let mut shown = text::first_that_fit(names, 2, room);
    if shown.len() < count {
        shown.push(format!("and {} others", count - shown.len()));
    }
    shown.join(", ")
}
