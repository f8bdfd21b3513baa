//! What has changed since the system prompt was made. That is never edited, so the news is appended as a message.

use serde::{Deserialize, Serialize};

use crate::Agent;

/// None for a part that is as the model last heard.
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
    /// Whether its next request begins a turn or follows a compaction. Only those look for news.
    pub fn is_due_a_briefing(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.steps == 0) || self.conversation.is_just_folded()
    }

    /// None if the model has only the date of its birth.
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
