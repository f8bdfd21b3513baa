//! Writes a Responses request.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};
use troupe_protocol::conversation::{Image, Message, Thinking};

use crate::{
    Endpoint, Tool,
    call_ids::UniqueIds,
    dialect::{Dialect, effort},
    echo::{self, History, Part},
    encoding::{self, DataUrl, Output},
    fault::Failure,
    prefixes::{Encoder, Items, Prefixes, Subject},
    vendor::Vendor,
};

/// OpenAI refuses a lower limit.
const MIN_OUTPUT_TOKENS: u64 = 16;
const COMPLETED: &str = "completed";
/// A subscription takes functions only in a namespace.
const NAMESPACE: &str = "troupe";

pub(crate) fn request(subject: Subject, prefixes: &Prefixes) -> Result<Vec<u8>, Failure> {
    let Subject { endpoint, prompt, dialect } = subject;
    let cached = dialect.asks_claude_to_cache(endpoint, prompt);
    let request = Request {
        model: &endpoint.model,
        stream: true,
        store: false,
        include: dialect.encrypted_reasoning.then_some(["reasoning.encrypted_content"]),
        prompt_cache_key: prompt.cache_key.as_deref().filter(|_| dialect.cache_key),
        cache_control: cached.then(|| json!({"type": "ephemeral"})),
        max_output_tokens: output_limit(endpoint),
        reasoning: dialect.level(prompt.thinking).map(|level| {
            let mut reasoning = json!({"effort": effort(level)});
            if dialect.summary && level != Thinking::Off {
                reasoning["summary"] = "auto".into();
            }
            reasoning
        }),
        tools: prompt.tool.as_deref().map(|Tool { name, description, parameters }| {
            let function = json!({
                "type": "function", "name": name, "description": description, "parameters": parameters, "strict": false,
            });
            match namespace(dialect) {
                Some(name) => json!([{"type": "namespace", "name": name, "description": description, "tools": [function]}]),
                None => json!([function]),
            }
        }),
        instructions: &prompt.system,
    };
    prefixes.encode(subject, |_: &Input, items| encoding::with_array(&request, "input", &[&items.json]))
}

pub(crate) fn output_limit(endpoint: &Endpoint) -> Option<u64> {
    let takes_one = Vendor::of(endpoint) != Vendor::ChatGpt;
    endpoint.max_output_tokens.filter(|_| takes_one).map(|limit| limit.max(MIN_OUTPUT_TOKENS))
}

fn namespace(dialect: Dialect) -> Option<&'static str> {
    (dialect.vendor == Vendor::ChatGpt).then_some(NAMESPACE)
}

#[derive(Default)]
struct Input {
    ids: UniqueIds,
}

impl Encoder for Input {
    fn joins(_: &Message, _: &Message) -> bool {
        false
    }

    fn append(&mut self, items: &mut Items, added: &History, subject: Subject) -> Result<(), Failure> {
        let (ids, dialect) = (&mut self.ids, subject.dialect);
        for &(message, echo) in added {
            match message {
                Message::User { text, images } => {
                    let (text, images) = encoding::result(text, images, dialect);
                    items.push(&Item::User { role: "user", content: output(text, images) })?;
                }
                Message::Tool { call_id, text, images } => {
                    let (text, images) = encoding::result(text, images, dialect);
                    let call_id = ids.of_result(call_id);
                    items.push(&Item::FunctionCallOutput { call_id, output: output(text, images) })?;
                }
                Message::Assistant(reply) => {
                    for part in echo::parts(reply, echo) {
                        items.push(&match part {
                            Part::Reasoning(item) => Item::Unchanged(item),
                            Part::Text(text, labels) => Item::Message {
                                // The schema requires an id, and the server refuses its own without the reasoning.
                                id: labels["id"]
                                    .as_str()
                                    .map_or(format!("msg_{}", items.ranges.len()).into(), Cow::from),
                                status: COMPLETED,
                                phase: labels.get("phase"),
                                role: "assistant",
                                content: [Piece::OutputText { text, annotations: [] }],
                            },
                            Part::Call(call, labels) => Item::FunctionCall {
                                id: labels.get("id"),
                                status: COMPLETED,
                                namespace: namespace(dialect),
                                call_id: ids.of_call(&call.id, echo.is_some()),
                                name: encoding::name(call),
                                arguments: encoding::arguments(call),
                            },
                        })?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn output<'a>(text: Cow<'a, str>, images: &'a [Image]) -> Output<'a, Piece<'a>> {
    if images.is_empty() {
        return Output::Text(text);
    }
    let text = (!text.is_empty()).then_some(Piece::InputText { text });
    let images = images.iter().map(|image| Piece::InputImage { image_url: DataUrl(image) });
    Output::Parts(text.into_iter().chain(images).collect())
}

/// The request without its input.
#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    stream: bool,
    store: bool,
    include: Option<[&'static str; 1]>,
    prompt_cache_key: Option<&'a str>,
    cache_control: Option<Value>,
    max_output_tokens: Option<u64>,
    reasoning: Option<Value>,
    tools: Option<Value>,
    #[serde(skip_serializing_if = "str::is_empty")]
    instructions: &'a str,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        id: Cow<'a, str>,
        status: &'static str,
        phase: Option<&'a Value>,
        role: &'static str,
        content: [Piece<'a>; 1],
    },
    FunctionCall {
        id: Option<&'a Value>,
        status: &'static str,
        namespace: Option<&'static str>,
        call_id: String,
        name: &'a str,
        arguments: Cow<'a, str>,
    },
    FunctionCallOutput {
        call_id: String,
        output: Output<'a, Piece<'a>>,
    },
    #[serde(untagged)]
    User {
        role: &'static str,
        content: Output<'a, Piece<'a>>,
    },
    #[serde(untagged)]
    Unchanged(&'a Value),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Piece<'a> {
    InputText { text: Cow<'a, str> },
    InputImage { image_url: DataUrl<'a> },
    OutputText { text: &'a str, annotations: [Value; 0] },
}
