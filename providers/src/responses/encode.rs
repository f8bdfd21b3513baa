//! Writes a Responses request.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};
use troupe_protocol::conversation::{Image, Message, Thinking};

use crate::{
    Endpoint, Prompt,
    call_ids::UniqueIds,
    dialect::{Dialect, effort},
    echo::{self, Part},
    encoding::{self, DataUrl},
    fault::Failure,
};

/// OpenAI refuses a lower limit.
const MIN_OUTPUT_TOKENS: u64 = 16;

pub(crate) fn request(endpoint: &Endpoint, prompt: &Prompt, dialect: Dialect) -> Result<Vec<u8>, Failure> {
    let request = Request {
        model: &endpoint.model,
        stream: true,
        store: false,
        include: dialect.encrypted_reasoning.then_some(["reasoning.encrypted_content"]),
        max_output_tokens: output_limit(endpoint),
        reasoning: dialect.level(prompt.thinking).map(|level| {
            let mut reasoning = json!({"effort": effort(level)});
            if dialect.summary && level != Thinking::Off {
                reasoning["summary"] = "auto".into();
            }
            reasoning
        }),
        tools: prompt.tool.as_deref().map(|tool| {
            let (name, description) = (tool.name, tool.description);
            [WireTool { r#type: "function", name, description, parameters: &tool.parameters }]
        }),
        instructions: &prompt.system,
        input: input(endpoint, prompt, dialect),
    };
    encoding::to_bytes(&request, prompt)
}

pub(crate) fn output_limit(endpoint: &Endpoint) -> Option<u64> {
    endpoint.max_output_tokens.map(|limit| limit.max(MIN_OUTPUT_TOKENS))
}

fn input<'a>(endpoint: &Endpoint, prompt: &'a Prompt, dialect: Dialect) -> Vec<Item<'a>> {
    let (mut items, mut ids) = (Vec::with_capacity(prompt.messages.len()), UniqueIds::default());
    for (message, echo) in echo::history(endpoint, &prompt.messages, dialect) {
        match message {
            Message::User { text } => items.push(Item::User { role: "user", content: text }),
            Message::Tool { call_id, text, images } => {
                let (text, images) = encoding::result(text, images, dialect);
                items.push(Item::FunctionCallOutput {
                    call_id: ids.of_result(call_id),
                    output: output(text, images),
                });
            }
            Message::Assistant(reply) => {
                items.extend(echo::parts(reply, echo).into_iter().map(|part| match part {
                    Part::Reasoning(item) => Item::Unchanged(item),
                    Part::Text(text, labels) => Item::Message {
                        id: labels.get("id"),
                        phase: labels.get("phase"),
                        role: "assistant",
                        content: [Piece::OutputText { text }],
                    },
                    Part::Call(call, labels) => Item::FunctionCall {
                        id: labels.get("id"),
                        call_id: ids.of_call(&call.id, echo.is_some()),
                        name: encoding::name(call),
                        arguments: encoding::arguments(call),
                    },
                }))
            }
        }
    }
    items
}

fn output<'a>(text: Cow<'a, str>, images: &'a [Image]) -> Output<'a> {
    if images.is_empty() {
        return Output::Text(text);
    }
    let text = (!text.is_empty()).then_some(Piece::InputText { text });
    let images = images.iter().map(|image| Piece::InputImage { image_url: DataUrl(image) });
    Output::Pieces(text.into_iter().chain(images).collect())
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    stream: bool,
    store: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    include: Option<[&'static str; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<[WireTool<'a>; 1]>,
    #[serde(skip_serializing_if = "str::is_empty")]
    instructions: &'a str,
    input: Vec<Item<'a>>,
}

#[derive(Serialize)]
struct WireTool<'a> {
    r#type: &'static str,
    name: &'a str,
    description: &'a str,
    parameters: &'a Value,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a Value>,
        role: &'static str,
        content: [Piece<'a>; 1],
    },
    FunctionCall {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a Value>,
        call_id: Cow<'a, str>,
        name: &'a str,
        arguments: Cow<'a, str>,
    },
    FunctionCallOutput {
        call_id: Cow<'a, str>,
        output: Output<'a>,
    },
    #[serde(untagged)]
    User {
        role: &'static str,
        content: &'a str,
    },
    #[serde(untagged)]
    Unchanged(&'a Value),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Output<'a> {
    Text(Cow<'a, str>),
    Pieces(Vec<Piece<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Piece<'a> {
    InputText { text: Cow<'a, str> },
    InputImage { image_url: DataUrl<'a> },
    OutputText { text: &'a str },
}
