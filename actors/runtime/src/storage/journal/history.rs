//! An agent's conversation as it happened, read one record at a time.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use troupe_core::{Event, prompt, transcript};
use troupe_protocol::{
    AgentId, CommandId,
    compaction::{HistoryEntry, HistoryMatches},
    transcript::Item,
};

use super::{
    Journal,
    error::JournalError,
    read::{self, Stored},
    schema::key,
};

/// A match comes with this many characters from each side of it.
const CHARS_AROUND: usize = 200;

pub(crate) struct Search {
    /// Matched case-insensitively.
    pub(crate) text: String,
    pub(crate) after: u64,
    pub(crate) limit: usize,
    /// A record to pass over.
    pub(crate) except: Option<u64>,
}

impl Journal {
    pub(crate) async fn search(
        &self,
        agent: AgentId,
        search: Search,
    ) -> Result<HistoryMatches, JournalError> {
        self.read(move |connection| {
            let (wanted, mut found) = (lowercase(&search.text), HistoryMatches::default());
            read::walk(connection, agent, search.after, |record| {
                let entry = message(&record).filter(|entry| Some(entry.seq) != search.except);
                match entry.and_then(|entry| excerpt(entry, &wanted)) {
                    Some(_) if found.matches.len() == search.limit => found.has_more = true,
                    entry => found.matches.extend(entry),
                }
                !found.has_more
            })?;
            Ok(found)
        })
        .await
    }

    /// The stored answers to those of these calls from Python that have acted.
    pub(crate) async fn answers_to_calls(
        &self,
        agent: AgentId,
        calls: HashSet<CommandId>,
    ) -> Result<HashMap<CommandId, Value>, JournalError> {
        self.read(move |connection| {
            let sql = r#"SELECT seq, at, checksum, body FROM records WHERE agent = ? AND body LIKE '{"type":"called"%'"#;
            let (mut statement, mut answers) = (connection.prepare(sql)?, HashMap::new());
            let mut rows = statement.query([key(agent)])?;
            while let Some(row) = rows.next()? {
                if let Event::Called { call, answer } = read::record(agent, row)?.event && calls.contains(&call) {
                    answers.insert(call, answer);
                }
            }
            Ok(answers)
        })
        .await
    }

    pub(crate) async fn message(
        &self,
        agent: AgentId,
        seq: u64,
    ) -> Result<Option<HistoryEntry>, JournalError> {
        let Some(before) = seq.checked_sub(1) else { return Ok(None) };
        self.read(move |connection| {
            let mut found = None;
            read::walk(connection, agent, before, |record| {
                found = message(&record);
                false
            })?;
            Ok(found)
        })
        .await
    }
}

/// A user's own cells are no part of the conversation.
fn message(record: &Stored) -> Option<HistoryEntry> {
    let (role, text) = match transcript::entry(record.seq, record.at, &record.event)?.item {
        Item::Heard(letter) => ("user", prompt::letter(&letter)),
        Item::Reply { text, reasoning, cells, .. } => {
            let parts = [reasoning, text].into_iter().chain(cells.into_iter().map(|cell| cell.code));
            ("assistant", parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n"))
        }
        Item::Result { result, .. } if matches!(record.event, Event::CallClosed { .. }) => {
            ("tool", result.output)
        }
        Item::Compacted(compacted) => ("summary", compacted.summary),
        _ => return None,
    };
    Some(HistoryEntry { seq: record.seq, role: role.to_owned(), text, truncated: false })
}

/// One character at a time, so that a substring is lowercased the same way as within the whole text.
fn lowercase(text: &str) -> String {
    if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        text.chars().flat_map(char::to_lowercase).collect()
    }
}

fn excerpt(entry: HistoryEntry, wanted: &str) -> Option<HistoryEntry> {
    let offset = lowercase(&entry.text).find(wanted)?;
    // A character's lower case may have another length.
    let mut lowered = 0;
    let is_before = |character: &char| {
        lowered += character.to_lowercase().map(char::len_utf8).sum::<usize>();
        lowered <= offset
    };
    let before = entry.text.chars().take_while(is_before).count();
    let skipped = before.saturating_sub(CHARS_AROUND);
    let length = before - skipped + wanted.chars().count() + CHARS_AROUND;
    let text: String = entry.text.chars().skip(skipped).take(length).collect();
    Some(HistoryEntry { truncated: text.len() < entry.text.len(), text, ..entry })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_surrounds_its_match_in_any_script_and_case() {
        let text = format!("{}Größe{}", "İ".repeat(900), "界".repeat(900));
        let entry = HistoryEntry { seq: 1, role: "tool".into(), text, truncated: false };
        let found = excerpt(entry.clone(), &lowercase("GRÖßE")).unwrap();
        assert_eq!(found.text, format!("{}Größe{}", "İ".repeat(200), "界".repeat(200)));
        assert!(found.truncated);
        assert_eq!(excerpt(entry, "absent"), None);
    }
}
