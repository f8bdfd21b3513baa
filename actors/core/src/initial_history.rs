//! The first records of a root that starts with a history: a fork, or a loaded session file.

use std::sync::Arc;

use troupe_protocol::{
    Timestamp,
    agent::Outcome,
    conversation::{CellResult, CellStatus, ModelReply, Usage},
    mail::{Letter, LetterKind, Sender},
};

use crate::{Agent, Event, Profile};

const FORKED: &str = include_str!("../prompts/forked.md").trim_ascii();
const IMPORTED: &str = include_str!("../prompts/imported.md").trim_ascii();

pub type Records = Vec<(Timestamp, Event)>;

pub enum Past {
    Blank,
    /// All of another agent's records.
    Fork {
        source: String,
        records: Records,
    },
    /// As [`session_file`](crate::session_file) read them.
    File(Records),
}

/// Builds a settled root and its records. In a fork each record keeps its number, so references to `history`
/// stay valid.
pub fn found(profile: Profile, past: Past, now: Timestamp) -> (Agent, Records) {
    let name = profile.spec.name.clone();
    let mut new_root = NewRoot { agent: Agent::new(profile.spec.id), records: Vec::new() };
    new_root.push(now, Event::Born { profile: Arc::new(profile), queued: false });
    let (records, note) = match past {
        Past::Blank => (Vec::new(), String::new()),
        Past::Fork { source, mut records } => {
            records.drain(..records.len().min(1));
            (records, FORKED.replace("{source}", &source))
        }
        Past::File(records) => (records, IMPORTED.to_owned()),
    };
    for (at, event) in records {
        new_root.inherit(at, event);
    }
    new_root.close_everything(now);
    if !new_root.agent.messages().is_empty() {
        let text = note.replace("{name}", &name);
        let letter = Letter::new(Sender::Troupe, LetterKind::Note, text);
        new_root.push(now, Event::Heard { slot: 0, letter });
    }
    new_root.push(now, Event::Settled);
    (new_root.agent, new_root.records)
}

struct NewRoot {
    agent: Agent,
    records: Records,
}

impl NewRoot {
    fn push(&mut self, at: Timestamp, event: Event) {
        self.agent.apply(&event, at);
        self.records.push((at, event));
    }

    /// Keeps the conversation and the cells. Drops the records that link to other agents or would start work.
    fn inherit(&mut self, at: Timestamp, event: Event) {
        if matches!(event, Event::Heard { .. } | Event::Replied { .. }) {
            self.close_calls(at);
        }
        let event = match event {
            Event::Heard { slot, letter } => Event::Heard { slot, letter: Letter { hops: 0, ..letter } },
            // The usage belongs to the source agent.
            Event::Replied { reply } => {
                Event::Replied { reply: ModelReply { usage: Usage::default(), window: None, ..reply } }
            }
            Event::Halted { outcome } if self.agent.turn.is_some() => Event::TurnEnded { outcome },
            Event::TurnBegan
            | Event::CellStarted { .. }
            | Event::Attached { .. }
            | Event::CallClosed { .. }
            | Event::Compacted { .. }
            | Event::Rewound { .. }
            | Event::UndoEnded { .. }
            | Event::HarnessRevised { .. }
            | Event::HarnessTold { .. }
            | Event::TurnEnded { .. }
            | Event::ShellEnded { .. }
            | Event::ExecStarted { .. }
            | Event::ExecEnded { .. } => event,
            _ => Event::Omitted,
        };
        self.push(at, event);
    }

    fn close_calls(&mut self, at: Timestamp) {
        while let Some(call_id) = self.agent.conversation.next_call().map(|call| call.id.clone()) {
            self.push(at, Event::CallClosed { call_id, result: cut_off() });
        }
    }

    fn close_everything(&mut self, at: Timestamp) {
        self.close_calls(at);
        for cell in self.agent.cells.unfinished_execs().collect::<Vec<_>>() {
            self.push(at, Event::ExecEnded { cell, result: cut_off() });
        }
        if self.agent.turn.is_some() {
            self.push(at, Event::TurnEnded { outcome: Outcome::Interrupted });
        }
    }
}

fn cut_off() -> CellResult {
    let output = "This cell had no result when the conversation was copied. It may have had some or all of its effects.";
    CellResult { status: CellStatus::Interrupted, output: output.to_owned(), millis: 0 }
}
