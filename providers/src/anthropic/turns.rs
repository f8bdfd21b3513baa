//! Encodes a conversation as the turns of a Messages request.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::Value;
use troupe_protocol::conversation::{Image, Message};

use crate::{
    call_ids::UniqueIds,
    dialect::Dialect,
    echo::{self, History, Part},
    encoding::{self, Output},
    fault::Failure,
    prefixes::{Encoder, Items, Subject},
};

/// A placeholder for blank text, which the API refuses.
const NO_TEXT: &str = "(empty)";
const USER: &str = "user";
/// What follows the last field of a turn's last block.
const TURN_END: &str = "}]}";
const CACHE_MARK: &str = r#","cache_control":{"type":"ephemeral"}"#;

#[derive(Default)]
pub(super) struct Turns {
    ids: UniqueIds,
    /// Where a cache mark would go in each of the last two user turns.
    marks: [Option<usize>; 2],
    /// Whether the first of the calls since the last answer came with thinking.
    began_with_thinking: Option<bool>,
}

impl Encoder for Turns {
    fn joins(last: &Message, next: &Message) -> bool {
        role(last) == role(next)
    }

    fn append(&mut self, items: &mut Items, added: &History, subject: Subject) -> Result<(), Failure> {
        for messages in added.chunk_by(|(last, _), (next, _)| Self::joins(last, next)) {
            let role = role(messages[0].0);
            items.push(&Turn { role, content: self.blocks(messages, subject.dialect) })?;
            if role == USER {
                self.marks = [self.marks[1], Some(items.json.len() - TURN_END.len())];
            }
        }
        Ok(())
    }
}

impl Turns {
    /// The items in pieces, with cache marks between them. The cache looks back only 20 blocks from a mark, so the
    /// previous request's end is marked too.
    pub(super) fn with_cache_marks<'a>(&self, items: &'a Items) -> Vec<&'a [u8]> {
        let (mut pieces, mut start) = (Vec::new(), 0);
        for mark in self.marks.into_iter().flatten() {
            pieces.extend([&items.json[start..mark], CACHE_MARK.as_bytes()]);
            start = mark;
        }
        pieces.push(&items.json[start..]);
        pieces
    }

    /// With a token budget, the API requires the current turn to have begun with thinking. If another model began it,
    /// or compaction removed that thinking, the turn continues without.
    pub(super) fn may_think(&self) -> bool {
        self.began_with_thinking.unwrap_or(true)
    }

    /// Messages of one role in a row become one, with its tool results first.
    fn blocks<'a>(&mut self, messages: &History<'a>, dialect: Dialect) -> Vec<Block<'a>> {
        let mut blocks = Vec::new();
        for &(message, echo) in messages {
            match message {
                Message::User { text: said, images } => {
                    let (said, images) = encoding::result(said, images, dialect);
                    blocks.extend([text(said)].into_iter().chain(images.iter().map(picture)));
                }
                Message::Tool { call_id, text, images } => {
                    let (text, images) = encoding::result(text, images, dialect);
                    let place = blocks.partition_point(|block| matches!(block, Block::ToolResult { .. }));
                    let tool_use_id = self.ids.of_result(call_id);
                    blocks.insert(place, Block::ToolResult { tool_use_id, content: output(text, images) });
                }
                Message::Assistant(reply) => {
                    let parts = echo::parts(reply, echo);
                    let began =
                        self.began_with_thinking.unwrap_or(matches!(parts[..], [Part::Reasoning(_), ..]));
                    self.began_with_thinking = (!reply.calls.is_empty()).then_some(began);
                    blocks.extend(parts.into_iter().map(|part| {
                        match part {
                            Part::Reasoning(block) => Block::Unchanged(block),
                            Part::Text(said, _) => text(said),
                            Part::Call(call, _) => Block::ToolUse {
                                id: self.ids.of_call(&call.id, echo.is_some()),
                                name: encoding::name(call),
                                input: serde_json::from_str(&encoding::arguments(call))
                                    .unwrap_or_else(|_| encoding::invalid_arguments(call)),
                            },
                        }
                    }));
                }
            }
        }
        blocks
    }
}

fn role(message: &Message) -> &'static str {
    if matches!(message, Message::Assistant(_)) { "assistant" } else { USER }
}

fn text<'a>(text: impl Into<Cow<'a, str>>) -> Block<'a> {
    Block::Text { text: not_blank(text.into()) }
}

fn not_blank(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.trim_start().is_empty() { NO_TEXT.into() } else { text }
}

fn output<'a>(said: Cow<'a, str>, images: &'a [Image]) -> Output<'a, Block<'a>> {
    if images.is_empty() {
        return Output::Text(not_blank(said));
    }
    let said = (!said.trim_start().is_empty()).then(|| text(said));
    Output::Parts(said.into_iter().chain(images.iter().map(picture)).collect())
}

fn picture(image: &Image) -> Block<'_> {
    Block::Image { source: Source { r#type: "base64", media_type: &image.media_type, data: &image.data } }
}

#[derive(Serialize)]
struct Turn<'a> {
    role: &'static str,
    content: Vec<Block<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block<'a> {
    Text {
        text: Cow<'a, str>,
    },
    Image {
        source: Source<'a>,
    },
    ToolUse {
        id: String,
        name: &'a str,
        input: Value,
    },
    ToolResult {
        tool_use_id: String,
        content: Output<'a, Block<'a>>,
    },
    #[serde(untagged)]
    Unchanged(&'a Value),
}

#[derive(Serialize)]
struct Source<'a> {
    r#type: &'static str,
    media_type: &'a str,
    data: &'a str,
}
