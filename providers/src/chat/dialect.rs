//! The request fields that servers disagree on.

use crate::{Endpoint, FaultKind, fault::Failure};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Dialect {
    /// OpenAI's reasoning models refuse `max_tokens`, and Ollama ignores `max_completion_tokens`.
    pub(super) completion_tokens: bool,
    pub(super) stream_options: bool,
}

impl Dialect {
    pub(super) fn guess(endpoint: &Endpoint) -> Self {
        let model = endpoint.model.as_bytes();
        let reasons = matches!(model, [b'o', b'1'..=b'9', ..] | [b'g', b'p', b't', b'-', b'5'..=b'9', ..]);
        let at_openai = endpoint.base_url.starts_with("https://api.openai.com/");
        Self { completion_tokens: reasons || at_openai, stream_options: true }
    }

    /// The dialect that a refusal asks for, if it is another. Each field changes one way only, so this ends.
    pub(super) fn adapted_to(self, failure: &Failure) -> Option<Self> {
        let names = |field| failure.kind == FaultKind::Rejected && failure.cause.contains(field);
        let adapted = Self {
            completion_tokens: self.completion_tokens || names("max_completion_tokens"),
            stream_options: self.stream_options && !names("stream_options"),
        };
        (adapted != self).then_some(adapted)
    }
}
