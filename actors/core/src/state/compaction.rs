//! How full the context is, and the state of its compaction.

use serde::{Deserialize, Serialize};
use troupe_protocol::{
    compaction::{Compacted, CompactionStatus, ContextUse},
    limits::FRAME_BYTES,
};

use super::Agent;
use crate::{
    Attempt, Limits, Scope,
    compaction::{cut::BYTES_PER_TOKEN, texts::Folded},
};

/// No tokenizer fits more bytes in a token, so a server's lower count is ignored.
const MOST_BYTES_PER_TOKEN: u64 = 8;
/// An overflow may be spurious, so a learned window always has this much room beside the system prompt.
const LEAST_LEARNED_TOKENS: u64 = 4_000;
const LEAST_ROOM: usize = 2_000;
/// A request may go to another node in one frame, with room left for JSON escapes.
const LARGEST_REQUEST_BYTES: usize = FRAME_BYTES / 4 * 3;
const LARGEST_ROOM: usize = FRAME_BYTES / 8;
/// APIs accept about a hundred pictures in one request.
const MOST_PICTURES: usize = 80;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Compaction {
    /// Set when the user or the agent has asked for a compaction.
    #[serde(rename = "wish")]
    pub(crate) requested: Option<Requested>,
    pub(crate) running: Option<Running>,
    /// The requests that have overflowed since the last reply.
    pub(crate) overflows: u32,
    /// The conversation's weight at the latest overflow.
    pub(crate) overflowed_weight: usize,
    /// The latest overflow has not been followed by a compaction yet.
    pub(crate) is_overflowing: bool,
    /// The latest warning from a compaction in this run.
    pub(crate) warning: Option<String>,
    #[serde(default)]
    pub(crate) postponed: Postponed,
    learned: Option<Learned>,
    last: Option<Compacted>,
    count: u64,
}

/// A compaction is postponed only once, since it may be only the requests for summaries that fail.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Postponed {
    #[default]
    No,
    UntilAnswered,
    Before,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Requested {
    pub(crate) instructions: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Running {
    pub(crate) attempt: Attempt,
    pub(crate) scope: Scope,
    #[serde(rename = "wish")]
    requested: Option<Requested>,
}

/// A request of `tokens` overflowed. This limit applies until the stated `window` changes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Learned {
    tokens: u64,
    window: u64,
}

impl Compaction {
    pub(super) fn want(&mut self, instructions: Option<String>) {
        let earlier = self.requested.take().and_then(|requested| requested.instructions);
        self.requested = Some(Requested { instructions: instructions.or(earlier) });
    }

    pub(super) fn begin(&mut self, attempt: Attempt, scope: Scope) {
        self.running = Some(Running { attempt, scope, requested: self.requested.take() });
    }

    pub(super) fn abandon(&mut self, again: bool) {
        let requested = self.running.take().and_then(|running| running.requested);
        self.requested = self.requested.take().or(requested).filter(|_| again);
    }

    pub(crate) fn may_be_postponed(&self) -> bool {
        let is_asked_for = self.running.as_ref().is_some_and(|running| running.requested.is_some());
        self.postponed == Postponed::No && self.overflows == 0 && !is_asked_for
    }

    pub(super) fn postpone(&mut self) {
        (self.running, self.postponed) = (None, Postponed::UntilAnswered);
    }

    fn note_answer(&mut self) {
        if self.postponed == Postponed::UntilAnswered {
            self.postponed = Postponed::Before;
        }
    }

    pub(super) fn finish(&mut self, compacted: &Compacted) {
        (self.running, self.is_overflowing, self.postponed) = (None, false, Postponed::No);
        self.warning = compacted.warning.clone().or(self.warning.take());
        (self.last, self.count) = (Some(compacted.clone()), self.count + 1);
    }

    pub(super) fn rewind(&mut self, last: Option<Compacted>) {
        self.last = last;
    }

    pub(super) fn overflow(&mut self, tokens: u64, window: u64, weight: usize) {
        (self.overflows, self.overflowed_weight, self.is_overflowing) = (self.overflows + 1, weight, true);
        self.learned = Some(Learned { tokens, window });
        self.note_answer();
    }

    /// A request of `tokens` has been answered.
    pub(super) fn fit(&mut self, tokens: u64) {
        (self.overflows, self.is_overflowing) = (0, false);
        self.learned = self.learned.filter(|learned| tokens < learned.tokens);
        self.note_answer();
    }

    /// If no smaller request succeeded either, the overflows say nothing about the window.
    pub(super) fn begin_turn(&mut self) {
        if self.overflows > 0 {
            self.forget_window();
        }
    }

    pub(super) fn forget_window(&mut self) {
        self.fit(u64::MAX);
    }
}

impl Agent {
    /// A compaction is running, or has been asked for.
    pub(crate) fn has_compaction_due(&self) -> bool {
        self.compaction.requested.is_some() || self.is_compacting()
    }

    /// A compaction is running outside any turn.
    pub fn is_compacting_at_rest(&self) -> bool {
        self.is_compacting() && self.turn.is_none()
    }

    pub fn last_compaction(&self) -> Option<&Compacted> {
        self.compaction.last.as_ref()
    }

    /// What to ask the model for the compaction that is under way, if it needs a summary.
    pub fn summary_request(&self) -> Option<String> {
        let running = self.compaction.running.as_ref()?;
        let instructions = running.requested.as_ref().and_then(|requested| requested.instructions.as_deref());
        self.folded(running.scope).request(instructions)
    }

    /// The record of the reply whose cell is running.
    pub fn running_reply(&self) -> Option<u64> {
        self.conversation.next_call()?;
        Some(self.conversation.marks().get(self.conversation.first_unanswered())?.seq)
    }

    pub fn context_use(&self, configured_window: Option<u64>) -> ContextUse {
        let window = self.conversation.window(configured_window);
        let learned = self.learned_tokens(window).map(|tokens| tokens.max(self.least_learned()));
        ContextUse { tokens: self.context_tokens(), window: window.min(learned.unwrap_or(window)) }
    }

    pub(crate) fn compaction_status(&self, limits: Limits) -> CompactionStatus {
        let ContextUse { tokens, window } = self.context_use(limits.context_window);
        CompactionStatus {
            tokens,
            context_window: window,
            percent: tokens.saturating_mul(100) / window.max(1),
            threshold: self.threshold(limits),
            scheduled: self.compaction.requested.is_some(),
            running: self.is_compacting(),
            compactions: self.compaction.count,
        }
    }

    pub(crate) fn is_compacting(&self) -> bool {
        self.compaction.running.is_some()
    }

    pub(crate) fn folded(&self, scope: Scope) -> Folded<'_> {
        Folded::new(&self.conversation, scope, self.last_compaction().map_or("", |last| &last.summary))
    }

    pub(crate) fn context_tokens(&self) -> u64 {
        self.request_tokens().max(self.conversation.weight() as u64 / MOST_BYTES_PER_TOKEN)
    }

    pub(crate) fn system_tokens(&self) -> u64 {
        self.profile.as_ref().map_or(0, |profile| profile.system.len() as u64 / BYTES_PER_TOKEN)
    }

    /// Size alone never causes two compactions in a row, because only the provider knows what really fits.
    pub(crate) fn is_too_full(&self, limits: Limits) -> bool {
        let (pictures, picture_bytes) = self.conversation.pictures();
        let is_large = self.context_tokens() > self.threshold(limits)
            || self.conversation.weight() + picture_bytes > LARGEST_REQUEST_BYTES
            || pictures > MOST_PICTURES;
        self.compaction.is_overflowing || (is_large && !self.conversation.is_just_folded())
    }

    /// About how many more bytes fit before a compaction is due.
    pub(crate) fn free_bytes(&self, limits: Limits) -> usize {
        bytes_of(self.threshold(limits).saturating_sub(self.context_tokens()))
    }

    /// The weight that its conversation may have.
    pub(crate) fn room(&self, limits: Limits) -> usize {
        let mut tokens = self.threshold(limits);
        if self.compaction.overflows > 0 {
            let learned = self.learned_tokens(self.conversation.window(limits.context_window));
            tokens = tokens.min(learned.map_or(tokens, |learned| learned - learned / 5));
        }
        // Some text costs more tokens than its weight suggests, which the provider's count shows.
        let estimate = self.system_tokens() + self.conversation.weight() as u64 / BYTES_PER_TOKEN;
        let tokens = tokens.saturating_mul(estimate) / self.context_tokens().max(estimate).max(1);
        let mut room = bytes_of(tokens.saturating_sub(self.system_tokens())).min(LARGEST_ROOM);
        // Each further overflow halves the room, so a few attempts fit any window.
        if self.compaction.overflows > 1 {
            room = room.min(self.compaction.overflowed_weight / 2);
        }
        room.max(LEAST_ROOM)
    }

    /// The most tokens that a request may have. The rest of the window is for the reply and a margin.
    fn threshold(&self, limits: Limits) -> u64 {
        let window = self.conversation.window(limits.context_window);
        let reply = limits.max_output_tokens.unwrap_or(0).saturating_add(window / 20);
        let stated = window - reply.clamp(window / 5, window - window / 4);
        let learned =
            self.learned_tokens(window).map(|tokens| (tokens - tokens / 5).max(self.least_learned()));
        stated.min(learned.unwrap_or(stated))
    }

    fn learned_tokens(&self, window: u64) -> Option<u64> {
        self.compaction.learned.filter(|learned| learned.window == window).map(|learned| learned.tokens)
    }

    fn least_learned(&self) -> u64 {
        self.system_tokens() + LEAST_LEARNED_TOKENS
    }
}

fn bytes_of(tokens: u64) -> usize {
    usize::try_from(tokens.saturating_mul(BYTES_PER_TOKEN)).unwrap_or(usize::MAX)
}
