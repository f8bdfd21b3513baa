//! Changes to the date and the instruction files. The system prompt is never edited, so they go in a message.

use serde::{Deserialize, Serialize};

use crate::Agent;

/// A field is `None` if it has not changed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Briefing {
    pub date: Option<String>,
    /// The text of all the `AGENTS.md` files that apply.
    pub instructions: Option<String>,
}

impl Briefing {
    pub(crate) fn take_in(&mut self, news: &Self) {
        self.date = news.date.clone().or(self.date.take());
        self.instructions = news.instructions.clone().or(self.instructions.take());
    }

    pub(crate) fn text(&self) -> String {
        let date = self.date.iter().map(|date| format!("Today is {date}."));
        let instructions = self.instructions.iter().map(|text| match text.as_str() {
            "" => "The instruction files have been removed, and their rules no longer hold.".to_owned(),
            text => format!("The instruction files have changed. These replace the earlier ones.\n\n{text}"),
        });
        date.chain(instructions).collect::<Vec<_>>().join("\n")
    }
}

impl Agent {
    /// Whether to check for changes before the next request: only at the start of a turn or after a compaction.
    pub fn needs_briefing(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.steps == 0) || self.conversation.is_just_folded()
    }

    /// The last date that the model was told, if later than the one in its system prompt.
    pub fn known_date(&self) -> Option<&str> {
        self.briefing.date.as_deref()
    }

    pub fn known_instructions(&self) -> &str {
        let at_birth = self.profile.as_ref().map(|profile| &profile.spec.prompt.instructions);
        self.briefing.instructions.as_ref().or(at_birth).map_or("", String::as_str)
    }

    pub fn created(&self) -> troupe_protocol::Timestamp {
        self.created
    }
}
