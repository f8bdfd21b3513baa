//! Reading a session file: an export, a bare transcript, or one of Prime Agent's.

mod pairing;
mod prime;

use serde::Deserialize;
use serde_json::{Value, json};
use troupe_protocol::{
    conversation::{ModelReply, ToolCall},
    text,
    transcript::{EXPORT_TYPE, EXPORT_VERSION, Entry, Item},
};

use self::pairing::Pairing;
use crate::{Event, initial_history::Records, prompt::TOOL_NAME};

/// More line numbers than this would be noise.
const LISTED_LINES: usize = 10;

#[derive(Debug)]
pub struct Loaded {
    pub records: Records,
    /// What was left out, if anything.
    pub warning: Option<String>,
}

/// The error is a clause on what is wrong with the file.
pub fn read(bytes: &[u8]) -> Result<Loaded, String> {
    let decoded = text::decode(bytes);
    let lines = decoded.text.lines().zip(1..).filter(|(line, _)| !line.trim_ascii().is_empty());
    let (mut objects, mut skipped, mut last) = (Vec::new(), Vec::new(), 0);
    for (line, number) in lines {
        match serde_json::from_str::<Value>(line).ok().filter(Value::is_object) {
            Some(object) => objects.push((number, object)),
            None => skipped.push(number),
        }
        last = number;
    }
    let first = objects.first().map_or(&Value::Null, |(_, object)| object);
    let records = match first["type"].as_str() {
        Some("session") => {
            check_version(first, prime::VERSION)?;
            prime::records(&objects[1..])
        }
        Some(EXPORT_TYPE) => {
            check_version(first, EXPORT_VERSION)?;
            own_records(&objects[1..], &mut skipped)
        }
        Some(_) if first["seq"].is_u64() => own_records(&objects, &mut skipped),
        _ => {
            return Err(
                "it is neither a JSONL export of Troupe's nor a session file of Prime Agent's".to_owned()
            );
        }
    };
    if !records.iter().any(|(_, event)| matches!(event, Event::Heard { .. })) {
        return Err("it holds no conversation".to_owned());
    }
    skipped.sort_unstable();
    let warnings = decoded.warning("it").into_iter().chain(warning(&skipped, last));
    Ok(Loaded { records, warning: warnings.reduce(|one, other| format!("{one} Also, {other}")) })
}

fn check_version(header: &Value, known: u64) -> Result<(), String> {
    match header["version"].as_u64() {
        Some(version) if version > known => {
            Err(format!("it has version {version}, and this release reads up to {known}. Upgrade Troupe"))
        }
        _ => Ok(()),
    }
}

fn warning(skipped: &[usize], last: usize) -> Option<String> {
    let listed = skipped.iter().take(LISTED_LINES).map(usize::to_string).collect::<Vec<_>>().join(", ");
    match skipped {
        [] => None,
        [line] if *line == last => Some(format!("its last line, {line}, is torn and was skipped")),
        [line] => Some(format!("line {line} is unreadable and was skipped")),
        _ => Some(format!("{} lines are unreadable and were skipped, first {listed}", skipped.len())),
    }
}

/// The entries that no undo has taken out of the conversation.
fn standing_entries(
    objects: &[(usize, Value)],
    skipped: &mut Vec<usize>,
) -> impl Iterator<Item = Entry> + use<> {
    let (mut entries, mut last) = (Vec::new(), u64::MAX);
    for (number, object) in objects.iter().rev() {
        match Entry::deserialize(object) {
            Ok(entry) if entry.seq > last => {}
            Ok(Entry { item: Item::Undone { through: Some(through), .. }, .. }) => last = through,
            Ok(entry) => entries.push(entry),
            Err(_) => skipped.push(*number),
        }
    }
    entries.into_iter().rev()
}

fn own_records(objects: &[(usize, Value)], skipped: &mut Vec<usize>) -> Records {
    let mut records = Pairing::default();
    let (mut execs_begun, mut execs_ended) = (0, 0);
    for Entry { at, item, .. } in standing_entries(objects, skipped) {
        let event = match item {
            Item::Heard(letter) => Event::Heard { slot: 0, letter },
            Item::Reply { text, reasoning, cells, .. } => {
                let calls = cells.into_iter().map(|cell| ToolCall {
                    id: cell.call_id,
                    name: TOOL_NAME.to_owned(),
                    arguments: json!({ "code": cell.code }).to_string(),
                    echo: None,
                });
                Event::Replied {
                    reply: ModelReply { text, reasoning, calls: calls.collect(), ..Default::default() },
                }
            }
            Item::Result { call_id, result } if records.is_open(&call_id) => {
                records.close(at, &call_id, result, Vec::new());
                continue;
            }
            Item::Shell { job, command, result } => Event::ShellEnded { id: job, command, result },
            Item::Exec { code } => {
                execs_begun += 1;
                Event::ExecStarted { cell: execs_begun, code }
            }
            // A user's cells end in the order in which they began.
            Item::Result { call_id, result }
                if call_id.starts_with(crate::transcript::EXEC_CALL_PREFIX) && execs_ended < execs_begun =>
            {
                execs_ended += 1;
                Event::ExecEnded { cell: execs_ended, result }
            }
            Item::TurnEnded { outcome } => Event::TurnEnded { outcome },
            _ => continue,
        };
        records.push(at, event);
    }
    records.finish()
}
