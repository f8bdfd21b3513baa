//! Why a request failed, in words that are safe to show.

use std::time::Duration;

use reqwest::StatusCode;

use crate::Endpoint;

const MAX_CAUSE_CHARS: usize = 500;
const MAX_NAME_CHARS: usize = 200;
/// Anything shorter is a placeholder for a server that checks no key, and would match inside words.
const MIN_SECRET_BYTES: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultKind {
    /// The server stayed silent for too long.
    Timeout,
    RateLimit,
    /// The server failed, or has answered before and cannot be reached now.
    Unavailable,
    /// The reply broke off or was garbled.
    BrokenStream,
    Key,
    Quota,
    UnknownModel,
    /// The request does not fit the model's context.
    Overflow,
    /// What answered does not speak the API.
    NotTheApi,
    /// The address, or the proxy before it, has never answered.
    Unreachable,
    /// The reply passed a size limit.
    TooLarge,
    /// The server refused the request for any other reason.
    Rejected,
}

impl FaultKind {
    /// Whether the same request may succeed later with no one's help.
    pub fn is_retryable(self) -> bool {
        match self {
            Self::Timeout | Self::RateLimit | Self::Unavailable | Self::BrokenStream => true,
            Self::Key
            | Self::Quota
            | Self::UnknownModel
            | Self::Overflow
            | Self::NotTheApi
            | Self::Unreachable
            | Self::TooLarge
            | Self::Rejected => false,
        }
    }
}

/// Displays as one line of bounded length with status, cause and remedy. It never holds the key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    /// The HTTP status, or the code of an error inside a stream.
    pub status: Option<u16>,
    message: String,
}

/// A failure as it was found. Its text is the server's, so it leaves the crate only as a [`Fault`].
pub(crate) struct Failure {
    pub(crate) kind: FaultKind,
    pub(crate) status: Option<u16>,
    pub(crate) cause: String,
    /// The wait that the server asked for.
    pub(crate) retry_after: Option<Duration>,
}

impl Failure {
    pub(crate) fn new(kind: FaultKind, cause: impl Into<String>) -> Self {
        Self { kind, status: None, cause: cause.into(), retry_after: None }
    }

    pub(crate) fn explain(&self, endpoint: &Endpoint) -> Fault {
        let model = printable(&format!("{}/{}", endpoint.provider, endpoint.model), MAX_NAME_CHARS);
        let status = self.status.map(|code| {
            let reason = StatusCode::from_u16(code).ok().and_then(|status| status.canonical_reason());
            reason.map_or_else(|| format!("HTTP {code}: "), |reason| format!("HTTP {code} {reason}: "))
        });
        // The key goes before the text is cut, or its first half might stay.
        let safe = |text: &str| match endpoint.key().filter(|key| key.len() >= MIN_SECRET_BYTES) {
            Some(key) => printable(&text.replace(key, "[key]"), MAX_CAUSE_CHARS),
            None => printable(text, MAX_CAUSE_CHARS),
        };
        let (cause, remedy) = (safe(&self.cause), safe(&remedy(self.kind, endpoint)));
        let message =
            format!("{model}: {}{}. {remedy}", status.unwrap_or_default(), cause.trim_end_matches('.'));
        Fault { kind: self.kind, status: self.status, message }
    }
}

fn remedy(kind: FaultKind, endpoint: &Endpoint) -> String {
    let address = endpoint.address();
    match kind {
        FaultKind::Timeout => "Try again, or raise `request_timeout` under [harness.llm].".into(),
        FaultKind::RateLimit => "Wait, or lower the provider's `max_concurrent_requests`.".into(),
        FaultKind::Unavailable | FaultKind::BrokenStream => "Try again later, or use another model.".into(),
        FaultKind::Key => match (&endpoint.api_key_env, endpoint.key()) {
            (Some(variable), Some(_)) => {
                format!("Check the key in {variable}, and that it may use this model.")
            }
            (Some(variable), None) => format!("No key was sent: export {variable}."),
            (None, Some(_)) => "Check the key, and that it may use this model.".into(),
            (None, None) => "No key was sent: export one and name its variable in `api_key_env`.".into(),
        },
        FaultKind::Quota => "Add credit or raise the spending limit with the provider.".into(),
        FaultKind::UnknownModel => "Check the model's id, or pick another with --model.".into(),
        FaultKind::Overflow => "Shorten the conversation, or use a model with a larger context.".into(),
        FaultKind::NotTheApi => format!("Check the provider's `base_url` ({address}) and the model's id."),
        FaultKind::Unreachable => {
            format!("Check that it is running, and the provider's `base_url` ({address}).")
        }
        FaultKind::TooLarge => "Set the provider's `max_output_tokens`.".into(),
        FaultKind::Rejected => "The same request would fail again: change it, or use another model.".into(),
    }
}

/// One line that cannot drive a terminal or reorder the text around it.
fn printable(text: &str, max_chars: usize) -> String {
    let is_gap = |c: char| {
        c.is_whitespace() || c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut chars = text
        .split(is_gap)
        .filter(|word| !word.is_empty())
        .flat_map(|word| [" ", word])
        .skip(1)
        .flat_map(str::chars);
    let mut line: String = chars.by_ref().take(max_chars).collect();
    line.extend(chars.next().map(|_| '…'));
    line
}
