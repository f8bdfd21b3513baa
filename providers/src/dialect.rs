//! Request options that differ between servers and models. They start as a guess, and adapt to the server's errors.

use troupe_protocol::{
    conversation::{Message, Thinking},
    models::Api,
};

use crate::{Endpoint, FaultKind, Prompt, fault::Failure, vendor::Vendor};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Dialect {
    pub(crate) vendor: Vendor,
    pub(crate) route: Route,
    /// OpenAI's reasoning models refuse `max_tokens`, and Ollama ignores `max_completion_tokens`.
    pub(crate) completion_tokens: bool,
    pub(crate) stream_options: bool,
    /// Gemini refuses a call with no signature, such as one that another model made.
    pub(crate) signed_calls: bool,
    /// Anthropic's newer models take an effort, and the older ones a budget of tokens.
    pub(crate) adaptive: bool,
    /// Anthropic needs an output limit, and refuses one above the model's.
    pub(crate) output_ceiling: Option<u64>,
    pub(crate) cache_marks: bool,
    pub(crate) cache_key: bool,
    /// Whether to ask for a readable summary of the reasoning.
    pub(crate) summary: bool,
    pub(crate) encrypted_reasoning: bool,
    pub(crate) takes_images: bool,
    /// Whether earlier reasoning is sent back.
    pub(crate) echoes: bool,
    /// A bit for each level that the model may have.
    levels: u8,
    thinking_form_changed: bool,
}

/// Newer GPT models take tools in Chat Completions only with their reasoning off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    AsConfigured,
    Responses,
    /// The server has no Responses API.
    WithoutReasoning,
}

/// Errors that mean the model takes no images at all. An error about one image must not match.
const NO_IMAGES: &[&str] = &[
    "image input",
    "multimodal",
    "unknown variant `image",
    "'input text'",
    "not support image",
    "not support vision",
    "image_url is only supported",
];
const UNKNOWN_FIELD: &[&str] =
    &["unsupported parameter", "unrecognized", "unknown field", "unknown name", "not support thinking"];
const STALE_ECHO: &[&str] =
    &["signature", "encrypted", "`thinking` block", "redacted_thinking", "of type 'reasoning'", "'rs_"];

impl Dialect {
    pub(crate) fn guess(endpoint: &Endpoint) -> Self {
        use Thinking::{High, Low, Max, Medium, Minimal, Off};

        let vendor = Vendor::of(endpoint);
        let model = endpoint.model.as_bytes();
        let reasons = matches!(model, [b'o', b'1'..=b'9', ..] | [b'g', b'p', b't', b'-', b'5'..=b'9', ..]);
        let claude = claude_version(&endpoint.model);
        let levels: &[Thinking] = match (endpoint.api, vendor) {
            _ if endpoint.levels.is_some() => endpoint.levels.as_deref().unwrap_or_default(),
            (Api::Anthropic, _) => &Thinking::ALL,
            (_, Vendor::Gemini) => &[Off, Minimal, Low, Medium, High],
            (_, Vendor::DeepSeek) => &[Off, Low, High, Max],
            (_, Vendor::Ollama | Vendor::LlamaCpp | Vendor::Vllm) => &[Off, Low, Medium, High],
            _ => &Thinking::ALL,
        };
        // Some other servers refuse a field that they do not know.
        let is_openais = matches!(vendor, Vendor::OpenAi | Vendor::Azure) || endpoint.provider == "openai";
        Self {
            vendor,
            route: Route::AsConfigured,
            cache_key: endpoint.api == Api::OpenaiResponses || is_openais || reasons,
            completion_tokens: reasons || vendor == Vendor::OpenAi,
            stream_options: true,
            signed_calls: vendor == Vendor::Gemini,
            adaptive: claude.is_some_and(|version| version >= (4, 6)),
            output_ceiling: endpoint.output_ceiling,
            cache_marks: true,
            summary: true,
            encrypted_reasoning: true,
            // llama.cpp's Messages API silently drops images, and the model would answer as if it had seen them.
            takes_images: (vendor, endpoint.api) != (Vendor::LlamaCpp, Api::Anthropic),
            echoes: true,
            levels: levels.iter().map(|&level| bit(level)).sum(),
            thinking_form_changed: false,
        }
    }

    /// Claude behind an OpenAI-style API caches only if asked. Only requests with a tool have a follow-up.
    pub(crate) fn asks_claude_to_cache(self, endpoint: &Endpoint, prompt: &Prompt) -> bool {
        self.cache_marks && claude_version(&endpoint.model).is_some() && prompt.tool.is_some()
    }

    /// The model's nearest level, with a tie going towards `High`. `None` if it has none.
    pub(crate) fn level(self, asked: Option<Thinking>) -> Option<Thinking> {
        if self.route == Route::WithoutReasoning {
            return Some(Thinking::Off);
        }
        let asked = asked?;
        let distance = |a: Thinking, b: Thinking| (a as u8).abs_diff(b as u8);
        let lacks = |level| self.adaptive && level == Thinking::Minimal || self.levels & bit(level) == 0;
        Thinking::ALL.into_iter().filter(|&level| !lacks(level)).min_by_key(|&level| {
            let silenced = level == Thinking::Off && asked != Thinking::Off;
            (silenced, distance(level, asked), distance(level, Thinking::High))
        })
    }

    /// A changed dialect that may avoid this error, if there is one. Fields change one way only, so retries end.
    pub(crate) fn adapted_to(self, failure: &Failure, api: Api, prompt: &Prompt) -> Option<Self> {
        let cause = failure.cause.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| cause.contains(phrase));
        let holds = |test: fn(&Message) -> bool| prompt.messages.iter().any(|message| test(message));
        let rejected = failure.kind == FaultKind::Rejected;

        // llama.cpp says this with a 500, and OpenRouter with a 404.
        if says(NO_IMAGES) && self.takes_images && holds(|message| !message.images().is_empty()) {
            return Some(Self { takes_images: false, ..self });
        }
        if self.route == Route::AsConfigured
            && api == Api::OpenaiChat
            && says(&["v1/responses", "responses api"])
        {
            return Some(Self { route: Route::Responses, cache_key: true, ..self });
        }
        if !rejected {
            return None;
        }

        let mut next = self;
        next.cache_key &= !says(&["prompt_cache_key"]);
        next.cache_marks &= !says(&["cache_control"]);
        match api {
            Api::OpenaiChat => {
                next.completion_tokens |= says(&["max_completion_tokens"]);
                next.stream_options &= !says(&["stream_options"]);
                next.signed_calls |= says(&["missing a thought_signature"]);
            }
            Api::OpenaiResponses => {
                next.summary &= !says(&["reasoning.summary", "reasoning summaries"]);
                next.encrypted_reasoning &= !says(&["encrypted content is not supported", "'include'"]);
            }
            Api::Anthropic => {
                next.summary &= !says(&["display"]);
                next.output_ceiling = self.output_ceiling.into_iter().chain(output_ceiling(&cause)).min();
                let other_form = says(&["adaptive", "budget_tokens"]) && !says(&["disabled"]);
                if next == self && other_form && !self.thinking_form_changed {
                    (next.adaptive, next.thinking_form_changed) = (!self.adaptive, true);
                }
            }
        }
        if next != self {
            return Some(next);
        }
        if says(STALE_ECHO) {
            next.echoes &=
                !holds(|message| matches!(message, Message::Assistant(reply) if reply.echo.is_some()));
        } else if let Some(level) = self.level(prompt.thinking)
            && says(&["reasoning", "effort", "think", &format!("'{}'", effort(level))])
            && !says(&["reasoning_content"])
        {
            next.levels &= if says(UNKNOWN_FIELD) { 0 } else { !bit(level) };
        }
        (next != self).then_some(next)
    }

    /// The dialect to remember for later requests. `echoes` concerns one conversation, so it is reset.
    pub(crate) fn persistent(self) -> Self {
        Self { echoes: true, ..self }
    }
}

/// Whether the error may be caused by one bad image.
pub(crate) fn may_be_about_an_image(failure: &Failure) -> bool {
    let cause = failure.cause.to_lowercase();
    // Local servers answer 500 to an image that they cannot decode.
    (matches!(failure.kind, FaultKind::Rejected | FaultKind::Refused) || failure.status == Some(500))
        && ["image", "base64", "media type"].iter().any(|word| cause.contains(word))
}

/// Whether the error may mean that the server lacks this URL path.
pub(crate) fn may_be_about_the_path(failure: &Failure) -> bool {
    matches!(failure.status, Some(400 | 403..=405 | 501))
        && !matches!(failure.kind, FaultKind::Overflow | FaultKind::Quota)
}

fn bit(level: Thinking) -> u8 {
    1 << level as u8
}

/// A level as the APIs spell it.
pub(crate) fn effort(level: Thinking) -> &'static str {
    if level == Thinking::Off { "none" } else { level.as_str() }
}

/// From `claude-sonnet-4-5-20250929` or `anthropic/claude-3.7-sonnet`. An id with no version is a new one.
pub(crate) fn claude_version(model: &str) -> Option<(u8, u8)> {
    let model = model.to_lowercase();
    let (_, rest) = model.split_once("claude")?;
    let mut numbers = rest.split(['-', '.', '@', ':', '[']).filter_map(|part| part.parse().ok());
    Some((numbers.next().unwrap_or(u8::MAX), numbers.next().unwrap_or(0)))
}

/// From "max_tokens: 32000 > 8192, which is the maximum".
fn output_ceiling(cause: &str) -> Option<u64> {
    let (_, rest) = cause.split_once("max_tokens: ")?.1.split_once("> ")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
