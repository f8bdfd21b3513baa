//! Divides the space in a compacted conversation among its parts.

use troupe_protocol::{
    conversation::Message,
    limits::{CELL_IMAGES, IMAGE_BYTES},
};

use super::{Fold, Scope, cut};
use crate::state::{Conversation, Role};

/// Divisors: recent messages, for example, get at most a fifth of the room.
const RECENT_PARTS: usize = 5;
const TASK_PARTS: usize = 5;
const INSTRUCTION_PARTS: usize = 10;
const SUMMARY_PARTS: usize = 8;
const SECTION_PARTS: usize = 16;
/// This part always stays free, so that the next step does not compact again.
const SPARE_PARTS: usize = 8;

const KEPT_INSTRUCTIONS: usize = 8;
/// However small the room, the task and the latest instruction keep this much.
const SHORTEST_PIN: usize = 1_500;
const LONGEST_SUMMARY: usize = 24 * 1024;
const LONGEST_SECTION: usize = 16 * 1024;
const KEPT_PICTURES: usize = 20;

/// How many of the latest messages stay.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keep {
    /// The unanswered messages, and as many earlier ones as fit.
    Recent,
    /// Those that the model has yet to answer.
    Unanswered,
    /// The last, with its call if it is a result.
    Last,
}

impl Scope {
    pub(crate) fn new(conversation: &Conversation, room: usize, keep: Keep) -> Self {
        let (messages, marks) = (conversation.messages(), conversation.marks());
        let is_result = |index: usize| matches!(*messages[index], Message::Tool { .. });
        let floor = marks.iter().rposition(|meta| meta.role == Role::Summary).map_or(0, |index| index + 1);
        let mut start = conversation.first_unanswered().max(floor);
        if keep == Keep::Last {
            start = (start..messages.len()).rfind(|&index| !is_result(index)).unwrap_or(start);
        }
        let mut weight = 0;
        for index in (floor..messages.len()).rev().filter(|_| keep == Keep::Recent) {
            weight += cut::weight(&messages[index]);
            if weight > room / RECENT_PARTS {
                break;
            }
            if !is_result(index) {
                start = start.min(index);
            }
        }
        Self { through: start.checked_sub(1).map_or(0, |last| marks[last].seq), room }
    }

    pub(crate) fn summary_bytes(self) -> usize {
        (self.room / SUMMARY_PARTS).clamp(2 * cut::SHORTEST_CUT, LONGEST_SUMMARY)
    }

    pub(crate) fn section_bytes(self) -> usize {
        (self.room / SECTION_PARTS).clamp(2 * cut::SHORTEST_CUT, LONGEST_SECTION)
    }

    /// The task and the latest instructions among the folded messages, as [`Fold::pinned`].
    pub(crate) fn pinned(self, conversation: &Conversation) -> Vec<(u64, usize)> {
        let of = |role| conversation.through(self.through).filter(move |(meta, _)| meta.role == role).rev();
        let task_bytes = (self.room / TASK_PARTS).max(SHORTEST_PIN);
        let mut pinned: Vec<_> = of(Role::Task).take(1).map(|(meta, _)| (meta.seq, task_bytes)).collect();
        let mut left = (self.room / INSTRUCTION_PARTS).max(SHORTEST_PIN);
        for (meta, message) in of(Role::Instruction).take(KEPT_INSTRUCTIONS) {
            if left < cut::SHORTEST_CUT {
                break;
            }
            pinned.push((meta.seq, left));
            left = left.saturating_sub(cut::weight(message));
        }
        pinned
    }

    /// The newer messages get the room that the pinned letters and the summary leave.
    pub(crate) fn fold(self, conversation: &Conversation, notice: String) -> Fold {
        let pinned = self.pinned(conversation);
        let pinned_weight = conversation.through(self.through).filter_map(|(meta, message)| {
            let (_, bytes) = pinned.iter().find(|(seq, _)| *seq == meta.seq)?;
            Some(cut::weight(message).min(*bytes))
        });
        let taken = self.room / SPARE_PARTS + notice.len() + pinned_weight.sum::<usize>();
        let room = self.room.saturating_sub(taken);

        let later = &conversation.messages()[conversation.through(self.through).len()..];
        let unseen = conversation.messages()[conversation.first_unanswered()..].iter();
        let mut bytes = 0;
        let pictures = unseen
            .flat_map(|message| message.images())
            .rev()
            .take(KEPT_PICTURES.min(room * 3 / 4 / cut::IMAGE_WEIGHT))
            .take_while(|picture| {
                bytes += picture.data.len();
                bytes <= CELL_IMAGES * IMAGE_BYTES
            })
            .count();

        let sizes: Vec<usize> = later.iter().flat_map(|message| cut::text_sizes(message)).collect();
        let room = room.saturating_sub(pictures * cut::IMAGE_WEIGHT + sizes.len() * cut::WRAPPING);
        let cut_to =
            cut::fair_share(sizes, room).map(|bytes| bytes.max(self.room / SECTION_PARTS / later.len()));
        Fold { through: self.through, pinned, notice, cut_to, pictures }
    }
}
