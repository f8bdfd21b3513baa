//! Prime Agent's session files. Their entries form a tree, and the last one ends the branch in use.

use std::collections::HashMap;

use serde_json::Value;
use troupe_protocol::{
    Timestamp,
    agent::Outcome,
    conversation::{CellResult, CellStatus, Image, ModelReply, ToolCall},
    limits::{CELL_IMAGES, IMAGE_BYTES},
    mail::{Letter, LetterKind, Sender},
};

use super::pairing::Pairing;
use crate::{Event, initial_history::Records};

pub(super) const VERSION: u64 = 3;

const MEDIA_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

pub(super) fn records(entries: &[(usize, Value)]) -> Records {
    let branch = branch(entries);
    let time = |entry: &Value| entry["message"]["timestamp"].as_u64().map(Timestamp);
    let mut at = branch.iter().find_map(|entry| time(entry)).unwrap_or_default();
    let (mut records, mut has_task) = (Pairing::default(), false);
    for entry in branch {
        at = time(entry).unwrap_or(at);
        let message = &entry["message"];
        let events = match (string(&entry["type"]), string(&message["role"])) {
            ("message", "user") => {
                let kind =
                    if std::mem::replace(&mut has_task, true) { LetterKind::Mail } else { LetterKind::Task };
                heard(Sender::User, kind, user_text(&message["content"]))
            }
            ("message", "assistant") => replied(message),
            ("message", "toolResult") => {
                records.close(at, string(&message["toolCallId"]), result(message), images(message));
                continue;
            }
            ("message", "bashExecution") if message["excludeFromContext"] != true => note(format!(
                "The user ran `{}`:\n{}",
                string(&message["command"]),
                string(&message["output"])
            )),
            ("message", "custom" | "hookMessage") => note(user_text(&message["content"])),
            ("custom_message", _) => note(user_text(&entry["content"])),
            ("branch_summary", _) => {
                note(format!("A summary of a branch that was left:\n{}", string(&entry["summary"])))
            }
            ("compaction", _) => {
                note(format!("A summary of the conversation so far:\n{}", string(&entry["summary"])))
            }
            _ => continue,
        };
        events.into_iter().for_each(|event| records.push(at, event));
    }
    records.finish()
}

/// An entry whose parent is unknown, as in the oldest version or after damage, follows the line before it.
fn branch(entries: &[(usize, Value)]) -> Vec<&Value> {
    let (mut places, mut parents) = (HashMap::new(), Vec::new());
    for (place, (_, entry)) in entries.iter().enumerate() {
        parents.push(match entry.get("parentId") {
            Some(Value::Null) => None,
            parent => parent.and_then(|id| places.get(id.as_str()?).copied()).or(place.checked_sub(1)),
        });
        places.extend(entry["id"].as_str().map(|id| (id, place)));
    }
    let upwards = std::iter::successors(entries.len().checked_sub(1), |&place| parents[place]);
    let mut branch: Vec<_> = upwards.map(|place| &entries[place].1).collect();
    branch.reverse();
    branch
}

fn heard(from: Sender, kind: LetterKind, text: String) -> Vec<Event> {
    vec![Event::Heard { slot: 0, letter: Letter::new(from, kind, text) }]
}

fn note(text: String) -> Vec<Event> {
    heard(Sender::Troupe, LetterKind::Note, text)
}

fn replied(message: &Value) -> Vec<Event> {
    let content = &message["content"];
    let call = |block: &Value| ToolCall {
        id: string(&block["id"]).to_owned(),
        name: string(&block["name"]).to_owned(),
        arguments: Some(&block["arguments"])
            .filter(|value| value.is_object())
            .map_or("{}".into(), Value::to_string),
        echo: None,
    };
    let reply = ModelReply {
        text: joined(content, "text"),
        reasoning: joined(content, "thinking"),
        calls: blocks(content, "toolCall").map(call).collect(),
        ..ModelReply::default()
    };
    // A failed request leaves an empty message, which APIs reject.
    if reply.text.trim().is_empty() && reply.calls.is_empty() {
        return Vec::new();
    }
    let answer = reply.calls.is_empty().then(|| reply.text.clone());
    let end = answer.map(|answer| Event::TurnEnded { outcome: Outcome::Answered { answer } });
    [Event::Replied { reply }].into_iter().chain(end).collect()
}

fn result(message: &Value) -> CellResult {
    let status = match string(&message["details"]["status"]) {
        "aborted" => CellStatus::Interrupted,
        "error" => CellStatus::Error,
        _ if message["isError"] == true => CellStatus::Error,
        _ => CellStatus::Ok,
    };
    let millis = message["details"]["durationMs"].as_u64().unwrap_or(0);
    CellResult { status, output: joined(&message["content"], "text"), millis }
}

fn images(message: &Value) -> Vec<Image> {
    blocks(&message["content"], "image")
        .map(|block| Image {
            media_type: string(&block["mimeType"]).to_owned(),
            data: string(&block["data"]).into(),
        })
        .filter(|image| MEDIA_TYPES.contains(&image.media_type.as_str()) && image.data.len() <= IMAGE_BYTES)
        .take(CELL_IMAGES)
        .collect()
}

fn user_text(content: &Value) -> String {
    joined(content, "text")
        + &"\n(A picture was here, and was not loaded.)".repeat(blocks(content, "image").count())
}

/// Content is a list of blocks, or for text alone a string.
fn joined(content: &Value, kind: &str) -> String {
    match content {
        Value::String(text) if kind == "text" => text.clone(),
        _ => blocks(content, kind).map(|block| string(&block[kind])).collect::<Vec<_>>().join("\n"),
    }
}

fn blocks<'a>(content: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    content.as_array().into_iter().flatten().filter(move |block| block["type"] == kind)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
