//! Parses the edits that a model proposes. `curate` checks them.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;
use troupe_protocol::conversation::ModelReply;

use crate::text::headline;

const REPLY_BYTES: usize = 256 * 1024;
/// A reply with more is not read at all.
const PROPOSED_EDITS: usize = 50;
pub(super) const CITATIONS: usize = 16;

#[derive(Debug, Deserialize)]
pub struct Proposal {
    summary: Option<String>,
    pub(super) edits: Vec<Proposed>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Proposed {
    pub(super) action: String,
    pub(super) kind: String,
    pub(super) id: Option<String>,
    pub(super) title: Option<String>,
    pub(super) content: Option<String>,
    evidence: Option<Vec<Value>>,
}

impl Proposal {
    /// Takes one JSON object, bare or in a code fence, with any words around it.
    pub fn read(reply: &ModelReply) -> Result<Self, String> {
        if reply.truncated {
            return Err("the proposal ran into the model's output limit".to_owned());
        }
        if reply.text.len() > REPLY_BYTES {
            return Err(format!("the proposal is past the limit of {} KiB", REPLY_BYTES >> 10));
        }
        let text = reply.text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        // Words before a fence may hold braces, and a bare object may hold fences.
        let fenced = text.split_once("```").filter(|_| !text.starts_with('{')).map(|(_, rest)| rest);
        let read = |text: &str| {
            let json = &text[text.find('{').ok_or("the reply holds no JSON object")?..];
            Self::deserialize(&mut serde_json::Deserializer::from_str(json))
                .map_err(|error| format!("the proposal is malformed ({})", headline(&error.to_string())))
        };
        let proposal = fenced.and_then(|rest| read(rest).ok()).map_or_else(|| read(text), Ok)?;
        if proposal.edits.len() > PROPOSED_EDITS {
            return Err(format!("the proposal has more than {PROPOSED_EDITS} edits"));
        }
        Ok(proposal)
    }

    pub fn summary(&self) -> String {
        headline(self.summary.as_deref().unwrap_or_default()).replace(char::is_control, " ")
    }

    /// The transcript entries that it cites.
    pub fn citations(&self) -> BTreeSet<u64> {
        self.edits.iter().flat_map(|edit| edit.evidence().unwrap_or_default()).collect()
    }
}

impl Proposed {
    /// None unless it is at most [`CITATIONS`] numbers, each as `42`, `"42"` or `"#42"`.
    pub(super) fn evidence(&self) -> Option<Vec<u64>> {
        let cited = self.evidence.as_deref().unwrap_or_default();
        let number = |cited: &Value| {
            cited.as_u64().or_else(|| cited.as_str()?.trim().trim_start_matches('#').parse().ok())
        };
        cited.iter().map(number).collect::<Option<_>>().filter(|_| cited.len() <= CITATIONS)
    }
}
