//! Frames on any byte stream: a big-endian `u32` length, then that many bytes.

use std::{io, marker::PhantomData};

use bytes::{Buf, Bytes, BytesMut};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use troupe_protocol::{Refusal, RefusalKind};

const HEADER_BYTES: usize = size_of::<u32>();
/// The minimum free space in the buffer before a read.
const READ_BYTES: usize = 4 * 1024;
/// After a frame larger than this, the buffer is freed.
const KEPT_BYTES: usize = 256 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// A writer has sent nothing, and can still be used. A reader cannot be used again.
    #[error("a frame of {bytes} bytes is too large; the limit is {limit} bytes")]
    TooLarge { bytes: usize, limit: usize },
    /// The frame has been skipped, and the next one can be read.
    #[error("a frame is corrupt, or comes from a newer release: {0}")]
    Corrupt(String),
    #[error("the connection ended in the middle of a frame")]
    Truncated,
    #[error("a frame cannot be encoded: {0}")]
    Unencodable(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl FrameError {
    /// What to tell the other side, unless it is the stream itself that failed.
    pub fn refusal(&self) -> Option<Refusal> {
        let kind = match self {
            Self::TooLarge { .. } => RefusalKind::Limit,
            Self::Corrupt(_) | Self::Truncated | Self::Unencodable(_) => RefusalKind::Failed,
            Self::Io(_) => return None,
        };
        Some(kind.because(self.to_string()))
    }
}

/// Turns values into the bodies of frames, and back.
pub trait Codec {
    fn encode<T: Serialize>(value: &T, output: &mut Vec<u8>) -> Result<(), FrameError>;
    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FrameError>;
}

#[derive(Debug)]
pub struct FrameReader<R, C> {
    stream: R,
    limit: usize,
    received: BytesMut,
    codec: PhantomData<C>,
}

impl<R: AsyncRead + Unpin, C: Codec> FrameReader<R, C> {
    pub fn new(stream: R, limit: usize) -> Self {
        Self { stream, limit, received: BytesMut::new(), codec: PhantomData }
    }

    /// Cancel-safe. The buffer grows with the bytes that arrive, never with the length they claim.
    pub async fn read<T: DeserializeOwned>(&mut self) -> Result<Option<T>, FrameError> {
        loop {
            if let Some(body) = self.take_body()? {
                return C::decode(&body).map(Some);
            }
            self.received.reserve(READ_BYTES);
            if self.stream.read_buf(&mut self.received).await? == 0 {
                return if self.received.is_empty() { Ok(None) } else { Err(FrameError::Truncated) };
            }
        }
    }

    fn take_body(&mut self) -> Result<Option<BytesMut>, FrameError> {
        let Some((header, rest)) = self.received.split_first_chunk() else { return Ok(None) };
        let bytes = u32::from_be_bytes(*header) as usize;
        if bytes > self.limit {
            return Err(FrameError::TooLarge { bytes, limit: self.limit });
        }
        if rest.len() < bytes {
            return Ok(None);
        }
        self.received.advance(HEADER_BYTES);
        let body = self.received.split_to(bytes);
        if bytes > KEPT_BYTES {
            self.received = BytesMut::from(&self.received[..]);
        }
        Ok(Some(body))
    }
}

#[derive(Debug)]
pub struct FrameWriter<W, C> {
    stream: W,
    limit: usize,
    unsent: Bytes,
    codec: PhantomData<C>,
}

impl<W: AsyncWrite + Unpin, C: Codec> FrameWriter<W, C> {
    pub(crate) fn new(stream: W, limit: usize) -> Self {
        Self { stream, limit, unsent: Bytes::new(), codec: PhantomData }
    }

    pub(crate) fn stream(&self) -> &W {
        &self.stream
    }

    /// If a write is cancelled, the next one first completes its frame, so frames never interleave.
    pub async fn write<T: Serialize>(&mut self, value: &T) -> Result<(), FrameError> {
        self.send_unsent().await?;
        self.unsent = self.encode(value)?;
        Ok(self.send_unsent().await?)
    }

    async fn send_unsent(&mut self) -> io::Result<()> {
        self.stream.write_all_buf(&mut self.unsent).await?;
        // An exhausted buffer still holds its allocation.
        self.unsent = Bytes::new();
        Ok(())
    }

    fn encode<T: Serialize>(&self, value: &T) -> Result<Bytes, FrameError> {
        let mut frame = vec![0; HEADER_BYTES];
        C::encode(value, &mut frame)?;
        let bytes = frame.len() - HEADER_BYTES;
        let length = u32::try_from(bytes)
            .ok()
            .filter(|_| bytes <= self.limit)
            .ok_or(FrameError::TooLarge { bytes, limit: self.limit })?;
        frame[..HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
        Ok(frame.into())
    }
}
