//! What the APIs' decoders share. Any field may be missing, null or of another type, so all are read untyped.

use serde_json::Value;
use tokio::time::timeout;
use troupe_protocol::conversation::{Cost, Delta, ToolCall, Usage};

use crate::{
    FaultKind, Prompt,
    body::{Body, DRAIN_TIMEOUT, Event},
    classify, echo, encoding,
    fault::Failure,
};

/// Text, reasoning and calls together. Even fully escaped, a reply fits one frame of the client protocol.
const MAX_REPLY_MIB: usize = 4;
pub(crate) const MAX_CALLS: usize = 256;
/// Blocks or items of any kind.
const MAX_PARTS: usize = 4096;
/// For a server that reports no usage.
const BYTES_PER_TOKEN: usize = 4;
const TOKENS_PER_IMAGE: usize = 1500;
const END_MARKER: &str = "[DONE]";
/// Parts of an event are stored inside other JSON, and serde_json reads no more than 127 levels.
const MAX_DEPTH: usize = 64;
/// What gateways call the events that only keep a connection open.
const KEEP_ALIVES: [&str; 4] = ["ping", "keepalive", "keep-alive", "heartbeat"];

pub(crate) trait Decoder: Default {
    /// Whether a body that is not a stream is a reply, since some servers ignore the request to stream.
    fn is_whole_reply(json: &Value) -> bool;

    /// Takes one event of a stream, or a whole reply.
    fn take(&mut self, json: &Value, sink: &mut Sink) -> Result<(), Failure>;

    fn finish(self, sink: &Sink) -> Result<Content, Failure>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Writing,
    /// The reply is whole, and its usage may follow.
    Finished,
    Ended,
}

#[derive(Default)]
pub(crate) struct Content {
    pub(crate) text: String,
    pub(crate) reasoning: String,
    pub(crate) calls: Vec<ToolCall>,
    pub(crate) truncated: bool,
    pub(crate) echo: echo::Fields,
}

pub(crate) type OnDelta<'a> = &'a mut (dyn FnMut(Delta) + Send);

/// Forwards deltas, and tracks a reply's progress, usage and size so that they are known even after a failure.
pub(crate) struct Sink<'a> {
    on_delta: OnDelta<'a>,
    pub(crate) usage: Usage,
    /// The size of all that the decoder keeps.
    pub(crate) bytes: usize,
    pub(crate) stage: Stage,
    /// Whether an event of the expected API has come.
    pub(crate) started: bool,
    pub(crate) saw_another_api: bool,
}

impl<'a> Sink<'a> {
    pub(crate) fn new(on_delta: OnDelta<'a>) -> Self {
        Self {
            on_delta,
            usage: Usage::default(),
            bytes: 0,
            stage: Stage::Writing,
            started: false,
            saw_another_api: false,
        }
    }

    /// Appends a piece to `kept`, and forwards it as a delta of that `kind`.
    pub(crate) fn show(&mut self, kind: fn(String) -> Delta, kept: &mut String, piece: &str) {
        if !piece.is_empty() {
            self.keep(kept, piece);
            (self.on_delta)(kind(piece.to_owned()));
        }
    }

    pub(crate) fn keep(&mut self, kept: &mut String, piece: &str) {
        self.bytes += piece.len();
        kept.push_str(piece);
    }

    /// Counts are running totals, and a later report may leave some out.
    pub(crate) fn count(&mut self, report: Usage) {
        let usage = &mut self.usage;
        usage.input = usage.input.max(report.input);
        usage.output = usage.output.max(report.output);
        usage.cache_read = usage.cache_read.max(report.cache_read);
        usage.cache_write = usage.cache_write.max(report.cache_write);
        usage.cost = report.cost.or(usage.cost);
    }

    /// The failure of a stream that never finished.
    pub(crate) fn unfinished(&self, api: &str) -> Failure {
        if self.saw_another_api && !self.started {
            FaultKind::NotTheApi.because(format!("the stream is not in the {api} format"))
        } else {
            FaultKind::BrokenStream.because("the stream ended before the reply was finished")
        }
    }

    /// What was reported, with an estimate for what was not. A failure before any output is taken as free.
    pub(crate) fn consumed(&self, succeeded: bool, prompt: &Prompt, request_bytes: usize) -> Usage {
        let mut usage = self.usage;
        if usage.input == 0 && (succeeded || self.bytes > 0) {
            usage.input = request_tokens(prompt, request_bytes);
        }
        // Anthropic opens a stream with a token or two as its count of output.
        if usage.output == 0 || !succeeded && usage.output < 8 {
            usage.output = usage.output.max(self.bytes.div_ceil(BYTES_PER_TOKEN) as u64);
        }
        usage
    }
}

/// Estimates the tokens of a request from its size.
pub(crate) fn request_tokens(prompt: &Prompt, request_bytes: usize) -> u64 {
    let (images, bytes) = encoding::image_sizes(prompt).fold((0, 0), |(n, sum), size| (n + 1, sum + size));
    let text = request_bytes.checked_sub(bytes).unwrap_or(request_bytes);
    (text.div_ceil(BYTES_PER_TOKEN) + images * TOKENS_PER_IMAGE) as u64
}

pub(crate) async fn read<D: Decoder>(mut body: Body, sink: &mut Sink<'_>) -> Result<Content, Failure> {
    let mut decoder = D::default();
    if !body.is_event_stream().await? {
        let json = body.json().await?;
        if !D::is_whole_reply(&json) {
            return Err(body.into_failure().await);
        }
        take(&mut decoder, &json, sink)?;
        return decoder.finish(sink);
    }
    // The first data of any kind, and the first that is not JSON. They explain a stream that never finishes.
    let (mut first, mut first_not_json) = (None, None);
    'stream: loop {
        let events = if sink.stage == Stage::Finished {
            // The reply is complete, so a failure while waiting for its usage is ignored.
            timeout(DRAIN_TIMEOUT, body.events()).await.ok().and_then(Result::ok).flatten()
        } else {
            body.events().await?
        };
        let Some(events) = events else { break };
        let before = sink.bytes;
        for event in &events {
            // With no blank line before it, the end marker shares an event with the last chunk.
            let data = event.data.trim();
            let chunk = data.trim_end_matches(END_MARKER);
            let json = parse(event, chunk, sink.stage, body.has_ended())?;
            if let Some(json) = &json {
                take(&mut decoder, json, sink)?;
            }
            let sample = if json.is_some() { &mut first } else { &mut first_not_json };
            if sample.is_none() && !is_keep_alive_or_marker(event, chunk) {
                *sample = Some(chunk.to_owned());
            }
            if data.ends_with(END_MARKER) || sink.stage == Stage::Ended {
                break 'stream;
            }
        }
        if sink.bytes > before {
            body.note_progress();
        }
    }
    body.release();
    let sample = first_not_json.or(first.filter(|_| !sink.started));
    decoder.finish(sink).map_err(|failure| match sample {
        Some(data) if failure.kind == FaultKind::BrokenStream => {
            FaultKind::Garbled.because(format!("the stream holds data that is not the API's: {data}"))
        }
        _ => failure,
    })
}

/// A keep-alive, or a truncated end marker.
fn is_keep_alive_or_marker(event: &Event, data: &str) -> bool {
    let is_keep_alive = |word: &str| KEEP_ALIVES.iter().any(|known| word.trim().eq_ignore_ascii_case(known));
    END_MARKER.starts_with(data) || is_keep_alive(&event.name) || data.split('"').any(is_keep_alive)
}

/// The event `is_last` if the body ended before its blank line.
fn parse(event: &Event, data: &str, stage: Stage, is_last: bool) -> Result<Option<Value>, Failure> {
    let json = serde_json::from_str::<Value>(data);
    if event.name == "error" || json.as_ref().is_ok_and(|json| json["type"] == "error") {
        let json = json.unwrap_or_else(|_| data.into());
        return Err(classify::reported(classify::error_in(&json).unwrap_or(&json)));
    }
    match json {
        Ok(json) => Ok(Some(json)),
        Err(error) if data.starts_with('{') && stage == Stage::Writing => {
            Err(match is_last && error.is_eof() {
                true => FaultKind::BrokenStream.because("the stream ended in the middle of a chunk"),
                false => FaultKind::Garbled.because(format!("a chunk is not JSON ({error}): {data}")),
            })
        }
        // A keep-alive, or a truncated usage report.
        Err(_) => Ok(None),
    }
}

fn take(decoder: &mut impl Decoder, json: &Value, sink: &mut Sink) -> Result<(), Failure> {
    if depth(json) > MAX_DEPTH {
        return Err(FaultKind::Garbled.because(format!("the reply nests deeper than {MAX_DEPTH} levels")));
    }
    decoder.take(json, sink)?;
    if let Some(error) = classify::error_in(json) {
        return Err(classify::reported(error));
    }
    if sink.bytes > MAX_REPLY_MIB << 20 {
        return Err(too_large(MAX_REPLY_MIB, "MiB"));
    }
    Ok(())
}

fn depth(json: &Value) -> usize {
    let fields = json.as_object().into_iter().flat_map(|fields| fields.values());
    items(json).chain(fields).map(|inner| depth(inner) + 1).max().unwrap_or(0)
}

pub(crate) fn too_large(limit: usize, unit: &str) -> Failure {
    FaultKind::TooLarge.because(format!("the reply passed the limit of {limit} {unit}"))
}

pub(crate) fn check_limit(parts: usize) -> Result<(), Failure> {
    if parts < MAX_PARTS { Ok(()) } else { Err(too_large(MAX_PARTS, "parts")) }
}

/// `explanation` is the vendor's, and may be empty.
pub(crate) fn refused(explanation: &str) -> Failure {
    let cause = format!("the model or its content filter refused to answer: {explanation}");
    FaultKind::Refused.because(cause.trim_end_matches([':', ' ']))
}

pub(crate) fn malformed(reason: &str) -> Failure {
    FaultKind::NoAnswer.because(format!("the model's reply was malformed ({reason})"))
}

pub(crate) fn context_overflow() -> Failure {
    FaultKind::Overflow.because("the reply ran into the end of the model's context window")
}

/// Reads a non-negative number, which some servers send as a string.
pub(crate) fn number(value: &Value) -> Option<f64> {
    let number: f64 = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (number.is_finite() && number >= 0.0).then_some(number)
}

pub(crate) fn tokens(value: &Value) -> u64 {
    value.as_f64().unwrap_or_default() as u64
}

/// OpenRouter's reported cost. With the user's own vendor key, `cost` is only its fee, so add the vendor's.
pub(crate) fn reported_cost(usage: &Value) -> Option<Cost> {
    let upstream =
        usage["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| usage["is_byok"] == true);
    usage["cost"]
        .as_f64()
        .filter(|cost| *cost >= 0.0)
        .map(|cost| (cost + upstream.unwrap_or_default()).into())
}

pub(crate) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn non_empty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
