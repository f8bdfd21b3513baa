//! OpenAI's Chat Completions API, as the many servers that imitate it really speak it.

mod decode;
mod encode;
mod messages;

pub(crate) use self::{decode::Decoder, encode::request};

/// In an echo: `true` if the reasoning came in the field of this name.
const REASONING_CONTENT: &str = "reasoning_content";
/// In an echo: OpenRouter's signed reasoning.
const REASONING_DETAILS: &str = "reasoning_details";
