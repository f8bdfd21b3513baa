//! What the APIs' encoders share.
//!
//! A request borrows from the history, copying no text but into the output. A message's bytes depend only
//! on itself and those before it, so a longer history keeps the prefix that the provider has cached.

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use troupe_protocol::conversation::{Image, Message, ToolCall};

use crate::{FaultKind, Prompt, dialect::Dialect, fault::Failure};

/// Stands in for an empty assistant message, which some servers refuse.
pub(crate) const NO_REPLY: &str = "(no reply)";
const NO_NAME: &str = "unnamed";

/// The object `settings` with one more field: an array whose encoded items are `pieces`, end to end.
pub(crate) fn with_array(
    settings: &impl Serialize,
    field: &str,
    pieces: &[&[u8]],
) -> Result<Vec<u8>, Failure> {
    let mut head = Vec::new();
    write(&mut head, settings)?;
    // The closing brace.
    head.pop();
    head.extend(format!(r#","{field}":["#).bytes());
    Ok([&[&head[..]], pieces, &[b"]}"]].concat().concat())
}

pub(crate) fn write(bytes: &mut Vec<u8>, part: &impl Serialize) -> Result<(), Failure> {
    serde_json::to_writer(bytes, part)
        .map_err(|error| FaultKind::Rejected.because(format!("cannot encode the request: {error}")))
}

/// The approximate size of a request in bytes.
pub(crate) fn size(prompt: &Prompt) -> usize {
    let sizes = prompt.messages.iter().map(|message| match &**message {
        Message::User { text, .. } | Message::Tool { text, .. } => 96 + text.len(),
        Message::Assistant(reply) => {
            64 + reply.text.len() + reply.calls.iter().map(|call| 128 + call.arguments.len()).sum::<usize>()
        }
    });
    2048 + prompt.system.len() + sizes.chain(image_sizes(prompt)).sum::<usize>()
}

pub(crate) fn image_sizes(prompt: &Prompt) -> impl Iterator<Item = usize> {
    prompt.messages.iter().flat_map(|message| message.images()).map(|image| image.data.len())
}

/// A message or a tool's result as this model can take it. The model is told of images that it does not get.
pub(crate) fn result<'a>(
    text: &'a str,
    images: &'a [Image],
    dialect: Dialect,
) -> (Cow<'a, str>, &'a [Image]) {
    if dialect.takes_images || images.is_empty() {
        return (text.into(), images);
    }
    (format!("{text}\n[{} image(s) left out: this model takes no images]", images.len()).into(), &[])
}

/// A message or a tool's result is plain text, or a list of parts if it has images.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Output<'a, Part> {
    Text(Cow<'a, str>),
    Parts(Vec<Part>),
}

pub(crate) struct DataUrl<'a>(pub(crate) &'a Image);

impl Serialize for DataUrl<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("data:{};base64,{}", self.0.media_type, self.0.data))
    }
}

/// Servers refuse the whole request for an earlier call whose name no tool could have.
pub(crate) fn name(call: &ToolCall) -> &str {
    if is_identifier(&call.name, 64) { &call.name } else { NO_NAME }
}

pub(crate) fn is_identifier(text: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// Servers parse the arguments of earlier calls, and refuse the whole request if one is not an object.
pub(crate) fn arguments(call: &ToolCall) -> Cow<'_, str> {
    if is_object(&call.arguments) {
        call.arguments.as_str().into()
    } else if call.arguments.trim().is_empty() {
        "{}".into()
    } else {
        invalid_arguments(call).to_string().into()
    }
}

pub(crate) fn invalid_arguments(call: &ToolCall) -> Value {
    json!({ "invalid_arguments": call.arguments })
}

/// Parses in full: skipping strings would accept a lone surrogate, which servers refuse.
pub(crate) fn is_object(text: &str) -> bool {
    text.trim_start().starts_with('{') && serde_json::from_str::<Value>(text).is_ok()
}
