//! Length-prefixed JSON on a byte stream.

use std::io;

use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt};
use troupe_protocol::limits::FRAME_BYTES;

const HEADER_BYTES: usize = 4;
const READ_BYTES: usize = 16 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the channel closed")]
    Closed,
    #[error("{0} bytes is past the limit of {FRAME_BYTES}")]
    TooLarge(usize),
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
}

pub(crate) fn encode(message: &impl Serialize) -> Result<Vec<u8>, FrameError> {
    encode_within(FRAME_BYTES, message)
}

pub(crate) fn encode_within(limit: usize, message: &impl Serialize) -> Result<Vec<u8>, FrameError> {
    let mut frame = vec![0; HEADER_BYTES];
    serde_json::to_writer(&mut frame, message)?;
    let length = frame.len() - HEADER_BYTES;
    if length > limit {
        return Err(FrameError::TooLarge(length));
    }
    frame[..HEADER_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(frame)
}

pub struct FrameReader<R> {
    source: R,
    limit: usize,
    buffer: Vec<u8>,
    consumed: usize,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(source: R) -> Self {
        Self::within(FRAME_BYTES, source)
    }

    pub(crate) fn within(limit: usize, source: R) -> Self {
        Self { source, limit, buffer: Vec::new(), consumed: 0 }
    }

    /// Safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T, FrameError> {
        loop {
            if let Some(message) = self.buffered()? {
                return Ok(message);
            }
            self.buffer.drain(..self.consumed);
            self.consumed = 0;
            if self.buffer.is_empty() {
                self.buffer.shrink_to(READ_BYTES);
            }
            self.buffer.reserve(READ_BYTES);
            match self.source.read_buf(&mut self.buffer).await {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => return Err(FrameError::Closed),
                Ok(_) => {}
            }
        }
    }

    /// The complete frames still unread, given the `rest` of the stream.
    pub(crate) fn remaining<T: DeserializeOwned>(&mut self, rest: &[u8]) -> Result<Vec<T>, FrameError> {
        self.buffer.extend(rest);
        std::iter::from_fn(|| self.buffered().transpose()).collect()
    }

    fn buffered<T: DeserializeOwned>(&mut self) -> Result<Option<T>, FrameError> {
        let Some((header, rest)) = self.buffer[self.consumed..].split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*header) as usize;
        if length > self.limit {
            return Err(FrameError::TooLarge(length));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.consumed += HEADER_BYTES + length;
        Ok(Some(serde_json::from_slice(body)?))
    }
}
