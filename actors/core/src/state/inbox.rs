//! Letters that are on disk and not yet in the model's context, oldest first.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    AgentId, CommandId, MessageId,
    mail::{Letter, LetterKind},
};

/// A client that lost its answer asks again within seconds.
const REMEMBERED_WITHDRAWALS: usize = 8;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inbox {
    pub(super) slots: BTreeMap<u64, Waiting>,
    /// The latest letters that users withdrew, newest first.
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    taken_back: VecDeque<(CommandId, Waiting)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Waiting {
    pub(crate) letter: Letter,
    pub(crate) id: Option<MessageId>,
    pub(crate) answer_of: Option<AgentId>,
}

impl Inbox {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &Waiting)> {
        self.slots.iter().map(|(&slot, waiting)| (slot, waiting))
    }

    /// Notes are not counted, because they never start a turn.
    pub(crate) fn messages(&self) -> usize {
        self.slots.values().filter(|waiting| waiting.letter.kind != LetterKind::Note).count()
    }

    pub(crate) fn is_worth_a_turn(&self) -> bool {
        self.slots.values().any(|waiting| waiting.letter.kind != LetterKind::Note)
    }

    /// The most hops of any letter that waits.
    pub(crate) fn hops(&self) -> u32 {
        self.slots.values().map(|waiting| waiting.letter.hops).max().unwrap_or(0)
    }

    pub(crate) fn seqs_from(&self, sender: AgentId) -> impl Iterator<Item = u64> {
        let ids = self.slots.values().filter_map(|waiting| waiting.id);
        ids.filter(move |id| id.from == sender).map(|id| id.seq)
    }

    /// The command that lately withdrew this message, and its text.
    pub(crate) fn withdrawal(&self, id: MessageId) -> Option<(CommandId, &str)> {
        let (command, waiting) = self.taken_back.iter().find(|(_, waiting)| waiting.id == Some(id))?;
        Some((*command, &waiting.letter.text))
    }

    pub(super) fn take_back(&mut self, slot: u64, command: CommandId) {
        if let Some(waiting) = self.slots.remove(&slot) {
            self.taken_back.push_front((command, waiting));
            self.taken_back.truncate(REMEMBERED_WITHDRAWALS);
        }
    }
}
