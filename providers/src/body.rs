//! Reads a response's body, whole or as server-sent events, with an idle timeout and size limits.

use std::{mem, time::Duration};

use reqwest::Response;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use crate::{
    FaultKind, classify,
    connections::{idle_timeout_error, root_cause},
    fault::Failure,
};

/// A stream spends some hundred bytes on each token.
const MAX_BODY_MIB: usize = 128;
/// One event, or a reply that is not streamed.
const MAX_PIECE_MIB: usize = 16;
const MAX_ERROR_BYTES: usize = 64 * 1024;
/// How long to wait for the end of a body whose meaning is already clear.
pub(crate) const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// A stream of nothing but keep-alives fails after this many idle timeouts.
const KEEP_ALIVE_TIMEOUTS: u32 = 4;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const LINE_STARTS: [&[u8]; 6] = [b"data:", b":", b"event:", b"id:", b"retry:", b"error:"];

/// One server-sent event.
#[derive(Default, PartialEq)]
pub(crate) struct Event {
    pub(crate) name: String,
    pub(crate) data: String,
}

pub(crate) struct Body {
    response: Response,
    idle_timeout: Duration,
    /// When the reply last grew.
    progressed: Instant,
    /// Received and not yet handed out.
    buffer: Vec<u8>,
    received: usize,
    ended: bool,
}

impl Body {
    pub(crate) fn new(response: Response, idle_timeout: Duration) -> Self {
        Self {
            response,
            idle_timeout,
            progressed: Instant::now(),
            buffer: Vec::new(),
            received: 0,
            ended: false,
        }
    }

    /// Adds the next bytes to the buffer, or finds that the body has ended.
    async fn fill(&mut self) -> Result<(), Failure> {
        let keep_alive_limit = self.idle_timeout.saturating_mul(KEEP_ALIVE_TIMEOUTS);
        let stalled = || {
            let cause = format!(
                "timed out: the server sent only keep-alives for {} s",
                keep_alive_limit.as_secs_f64()
            );
            FaultKind::Timeout.because(cause)
        };
        let left = keep_alive_limit.checked_sub(self.progressed.elapsed()).ok_or_else(stalled)?;
        let next = timeout(self.idle_timeout.min(left), self.response.chunk()).await;
        let late =
            |_| if left < self.idle_timeout { stalled() } else { idle_timeout_error(self.idle_timeout) };
        let next = next.map_err(late)?.map_err(|error| {
            FaultKind::BrokenStream.because(format!("the reply broke off: {}", root_cause(&error)))
        })?;
        self.ended = next.is_none();
        let bytes = next.unwrap_or_default();
        self.received += bytes.len();
        self.buffer.extend_from_slice(&bytes);
        for (what, size, limit) in [
            ("the stream", self.received, MAX_BODY_MIB),
            ("one piece of the reply", self.buffer.len(), MAX_PIECE_MIB),
        ] {
            if size > limit << 20 {
                return Err(FaultKind::TooLarge.because(format!("{what} passed the limit of {limit} MiB")));
            }
        }
        Ok(())
    }

    pub(crate) fn note_progress(&mut self) {
        self.progressed = Instant::now();
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended
    }

    /// Judges by the first bytes, since servers send errors and whole replies under any content type.
    pub(crate) async fn is_event_stream(&mut self) -> Result<bool, Failure> {
        loop {
            let start = without_padding(&self.buffer);
            let found = LINE_STARTS.iter().any(|field| start.starts_with(field));
            let decided = found || self.ended || start.len() >= "event:".len();
            self.buffer = start.to_vec();
            if decided {
                return Ok(found);
            }
            self.fill().await?;
        }
    }

    /// The whole body, or null if it is not JSON.
    pub(crate) async fn json(&mut self) -> Result<Value, Failure> {
        while !self.ended {
            self.fill().await?;
        }
        let bytes = without_padding(&self.buffer);
        match serde_json::from_slice(bytes) {
            Err(error) if error.is_eof() && bytes.starts_with(b"{") => {
                Err(FaultKind::BrokenStream.because("the reply was cut off"))
            }
            parsed => Ok(parsed.unwrap_or_default()),
        }
    }

    /// Fails with the server's error unless the status is a success.
    pub(crate) async fn error_for_status(self) -> Result<Self, Failure> {
        if self.response.status().is_success() { Ok(self) } else { Err(self.into_failure().await) }
    }

    /// Turns an error response into a failure. If the body does not arrive, the status alone is used.
    pub(crate) async fn into_failure(mut self) -> Failure {
        let read = async {
            while !self.ended && self.buffer.len() < MAX_ERROR_BYTES && self.fill().await.is_ok() {}
        };
        timeout(DRAIN_TIMEOUT, read).await.ok();
        classify::response(self.response.status().as_u16(), self.response.headers(), &self.buffer)
    }

    /// The events that are complete after the next read; `None` once the body has ended.
    pub(crate) async fn events(&mut self) -> Result<Option<Vec<Event>>, Failure> {
        let mut searched = 0;
        loop {
            // The last event may lack its blank line.
            let end =
                if self.ended { Some(self.buffer.len()) } else { last_event_end(&self.buffer, searched) };
            match end {
                Some(0) => return Ok(None),
                Some(end) => {
                    let rest = self.buffer.split_off(end);
                    let events = parse(&mem::replace(&mut self.buffer, rest));
                    if !events.is_empty() {
                        return Ok(Some(events));
                    }
                    searched = 0;
                }
                None => {
                    searched = self.buffer.len();
                    self.fill().await?;
                }
            }
        }
    }

    /// Drains the body in the background, so that its connection can be reused.
    pub(crate) fn release(self) {
        let Self { mut response, ended, .. } = self;
        if !ended {
            tokio::spawn(timeout(
                DRAIN_TIMEOUT,
                async move { while let Ok(Some(_)) = response.chunk().await {} },
            ));
        }
    }
}

/// Drops all the leading blanks and byte-order marks, so it does not matter how many reads brought them.
fn without_padding(mut bytes: &[u8]) -> &[u8] {
    while let Some(rest) = bytes.trim_ascii_start().strip_prefix(BYTE_ORDER_MARK) {
        bytes = rest;
    }
    bytes.trim_ascii_start()
}

/// Just past the last blank line, given that there is none in the first `searched` bytes.
fn last_event_end(bytes: &[u8], searched: usize) -> Option<usize> {
    let start = searched.saturating_sub(1);
    let is_blank_line = |pair: &[u8]| matches!(pair, b"\n\n" | b"\r\r" | b"\n\r");
    bytes[start..].windows(2).rposition(is_blank_line).map(|index| start + index + 2)
}

/// Written by hand because `sse-stream` fails on what real servers send: unknown fields, and two names in one event.
fn parse(bytes: &[u8]) -> Vec<Event> {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let (mut events, mut event) = (Vec::new(), Event::default());
    for line in text.split(['\n', '\r']).chain([""]) {
        match line.split_once(':').map(|(field, value)| (field, value.strip_prefix(' ').unwrap_or(value))) {
            Some(("data", data)) => event.data.extend([data, "\n"]),
            Some(("event", name)) => name.trim().clone_into(&mut event.name),
            // Some llama.cpp servers report an error in a field of its own.
            Some(("error", error)) => {
                events.push(mem::replace(
                    &mut event,
                    Event { name: "error".into(), data: format!("{error}\n") },
                ));
            }
            None if line.is_empty() => events.push(mem::take(&mut event)),
            _ => {}
        }
    }
    events.retain(|event| *event != Event::default());
    events
}
