//! The model's context. It only grows, and every call in it is followed by its result.

use std::{collections::VecDeque, sync::Arc};

use serde::{Deserialize, Serialize};
use troupe_protocol::conversation::{Image, Message, ModelReply, ToolCall};

/// Errs towards too many tokens, as code and other scripts do.
const BYTES_PER_TOKEN: u64 = 3;
/// Providers scale a picture down to about this many.
const IMAGE_TOKENS: u64 = 1_600;
/// For a model whose window no one has told. If it is smaller, the first overflow shows that.
const DEFAULT_WINDOW: u64 = 128_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conversation {
    messages: Vec<Arc<Message>>,
    /// The last reply's calls that have no result yet.
    open_calls: VecDeque<ToolCall>,
    /// The last reply ran into the output limit.
    truncated: bool,
    /// The provider's count as of the last reply, plus an estimate for what came since.
    tokens: u64,
    /// A reply has come with such a count.
    is_counted: bool,
    /// As the provider told it.
    window: Option<u64>,
    /// They wait for the next result.
    attached: Vec<Image>,
}

impl Conversation {
    pub(crate) fn messages(&self) -> &[Arc<Message>] {
        &self.messages
    }

    pub(crate) fn next_call(&self) -> Option<&ToolCall> {
        self.open_calls.front()
    }

    /// It ends with something for the model to answer, as every API demands of a request.
    pub(crate) fn awaits_reply(&self) -> bool {
        self.messages.last().is_some_and(|last| !matches!(**last, Message::Assistant(_)))
    }

    /// The output limit may have cut the next call short.
    pub(crate) fn next_call_is_cut(&self) -> bool {
        self.truncated && self.open_calls.len() == 1
    }

    pub(crate) fn attached(&self) -> usize {
        self.attached.len()
    }

    pub(crate) fn window(&self, configured: Option<u64>) -> u64 {
        configured.or(self.window).unwrap_or(DEFAULT_WINDOW)
    }

    /// About the input of the next request. The provider's count covers the system prompt, and ours does not.
    pub(crate) fn request_tokens(&self, system_bytes: usize) -> u64 {
        self.tokens.saturating_add(if self.is_counted { 0 } else { system_bytes as u64 / BYTES_PER_TOKEN })
    }

    /// About how many more bytes fit, with a fifth of the window left for the reply.
    pub(crate) fn room(&self, configured: Option<u64>) -> usize {
        let window = self.window(configured);
        let tokens = (window - window / 5).saturating_sub(self.tokens);
        usize::try_from(tokens.saturating_mul(BYTES_PER_TOKEN)).unwrap_or(usize::MAX)
    }

    pub(super) fn push_user(&mut self, text: String) {
        self.count(&text);
        self.messages.push(Arc::new(Message::User { text }));
    }

    pub(super) fn push_reply(&mut self, reply: ModelReply) {
        if reply.usage.input > 0 {
            self.tokens = reply.usage.input.saturating_add(reply.usage.output);
            self.is_counted = true;
        } else {
            // Some servers report no usage.
            self.count(&reply.text);
            reply.calls.iter().for_each(|call| self.count(&call.arguments));
        }
        self.window = reply.window.or(self.window);
        self.truncated = reply.truncated;
        self.open_calls = reply.calls.iter().cloned().collect();
        self.messages.push(Arc::new(Message::Assistant(reply)));
    }

    pub(super) fn push_result(&mut self, call_id: &str, output: &str) {
        let Some(position) = self.open_calls.iter().position(|call| call.id == call_id) else { return };
        self.open_calls.remove(position);
        // Some servers reject an empty message.
        let text = if output.is_empty() { "(no output)" } else { output };
        self.count(text);
        let (call_id, images) = (call_id.to_owned(), std::mem::take(&mut self.attached));
        self.tokens = self.tokens.saturating_add(images.len() as u64 * IMAGE_TOKENS);
        self.messages.push(Arc::new(Message::Tool { call_id, text: text.to_owned(), images }));
    }

    pub(super) fn attach(&mut self, image: Image) {
        self.attached.push(image);
    }

    pub(super) fn forget_window(&mut self) {
        self.window = None;
    }

    pub(super) fn close_call_with_lost_result(&mut self) {
        if let Some(call_id) = self.next_call().map(|call| call.id.clone()) {
            self.push_result(&call_id, "The result of this call was lost to damage in the journal.");
        }
    }

    fn count(&mut self, text: &str) {
        self.tokens = self.tokens.saturating_add(text.len() as u64 / BYTES_PER_TOKEN);
    }
}
