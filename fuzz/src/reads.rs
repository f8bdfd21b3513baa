//! The ways in which the same bytes may arrive.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, ReadBuf};

/// A stream that gives one piece for each read, and never waits.
pub(crate) struct Reads(pub(crate) VecDeque<Vec<u8>>);

impl Reads {
    /// The result of `read`, which must be the same whether the bytes come at once or in pieces.
    pub(crate) fn agreed<T: PartialEq + std::fmt::Debug>(bytes: &[u8], read: impl Fn(Self) -> T) -> T {
        let whole = read(Self::cut(bytes, || usize::MAX));
        let mut random = fastrand::Rng::with_seed(bytes.len() as u64);
        let longest = 1 << random.u8(..8);
        let pieces = read(Self::cut(bytes, || random.usize(1..=longest)));
        assert_eq!(whole, pieces, "at once, and in reads of up to {longest} bytes");
        whole
    }

    fn cut(mut bytes: &[u8], mut size: impl FnMut() -> usize) -> Self {
        let mut pieces = VecDeque::new();
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at(size().min(bytes.len()));
            pieces.push_back(piece.to_vec());
            bytes = rest;
        }
        Self(pieces)
    }
}

impl AsyncRead for Reads {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context, room: &mut ReadBuf) -> Poll<io::Result<()>> {
        if let Some(mut piece) = self.0.pop_front() {
            if piece.len() > room.remaining() {
                self.0.push_front(piece.split_off(room.remaining()));
            }
            room.put_slice(&piece);
        }
        Poll::Ready(Ok(()))
    }
}
