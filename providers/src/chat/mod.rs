//! OpenAI's Chat Completions API, as the many servers that imitate it really speak it.

mod decode;
mod encode;
mod messages;
mod prefixes;

pub(crate) use self::{decode::Decoder, encode::request, prefixes::Prefixes};

/// In an echo: `true` if the reasoning came in the field of this name.
const REASONING_CONTENT: &str = "reasoning_content";
/// In an echo: OpenRouter's signed reasoning.
const REASONING_DETAILS: &str = "reasoning_details";
