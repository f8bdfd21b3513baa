//! Frames of the peer, client and kernel protocols.
//!
//! What decodes can be encoded, and then decodes to the same. A stream gives the same frames however it is
//! split into reads.

use futures_util::FutureExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::io::AsyncRead;
use troupe_kernel::frames as channel;
use troupe_net::{
    FrameError,
    wire::{Binary, Codec, FrameReader, JsonText},
};
use troupe_protocol::{
    client,
    host::HostCall,
    kernel::{FromKernel, FromTemplate},
    limits::FRAME_BYTES,
    peer::{self, PeerReply, PeerRequest},
};

use crate::{Target, golden, reads::Reads};

pub const PEER_FRAMES: Target = Target {
    check: check_peer,
    seeds: peer_seeds,
    // Bincode reserves the length that a string claims, up to its limit, before it looks for the bytes.
    memory: 2 * FRAME_BYTES + (1 << 20),
};

pub const CLIENT_FRAMES: Target = Target {
    check: check_client,
    seeds: || seeds(&["client-hello", "client-welcome", "client-requests", "client-replies"]),
    memory: 1 << 20,
};

pub const KERNEL_FRAMES: Target =
    Target { check: check_kernel, seeds: || seeds(&["template-reports", "kernel-reports"]), memory: 1 << 20 };

fn seeds(streams: &[&str]) -> Vec<Vec<u8>> {
    streams.iter().flat_map(|name| golden::bodies(name)).collect()
}

/// Adds each seed again as its variant's number plus its JSON. [`check_peer`] fills in the length.
fn peer_seeds() -> Vec<Vec<u8>> {
    let bodies = seeds(&["peer-offer", "peer-hellos", "peer-welcomes", "peer-requests", "peer-replies"]);
    let bare = bodies.iter().filter_map(|body| {
        let text: String = Binary::decode(&body[1..]).ok()?;
        Some([&body[..1], text.as_bytes()].concat())
    });
    bare.chain(bodies.iter().cloned()).collect()
}

fn check_peer(input: &[u8]) -> bool {
    Reads::agreed(&stream_of(input), read_net_frames::<Binary, PeerRequest>);
    let (variant, text) = input.split_at(input.len().min(1));
    let mut measured = variant.to_vec();
    Binary::encode(&String::from_utf8_lossy(text), &mut measured).unwrap();
    let is_taken = |body: &[u8]| {
        survives::<Binary, peer::Offer>(body)
            | survives::<Binary, peer::Hello>(body)
            | survives::<Binary, peer::Welcome>(body)
            | survives::<Binary, PeerRequest>(body)
            | survives::<Binary, PeerReply>(body)
    };
    is_taken(input) | is_taken(&measured)
}

fn check_client(input: &[u8]) -> bool {
    Reads::agreed(&stream_of(input), read_net_frames::<JsonText, client::Request>);
    survives::<JsonText, client::Hello>(input)
        | survives::<JsonText, client::Welcome>(input)
        | survives::<JsonText, client::Request>(input)
        | survives::<JsonText, client::Reply>(input)
}

fn check_kernel(input: &[u8]) -> bool {
    let frames = Reads::agreed(&stream_of(input), read_kernel_frames::<FromKernel>);
    if let Some(Ok(FromKernel::Call { call, .. })) = frames.first() {
        return survives::<JsonText, HostCall>(call.to_string().as_bytes());
    }
    survives::<JsonText, FromKernel>(input) | survives::<JsonText, FromTemplate>(input)
}

/// The input as the body of two frames, and then as the raw bytes of more.
fn stream_of(input: &[u8]) -> Vec<u8> {
    let length = &(input.len() as u32).to_be_bytes()[..];
    [length, input, length, input, input].concat()
}

fn survives<C: Codec, T: Serialize + DeserializeOwned + PartialEq>(body: &[u8]) -> bool {
    let Ok(value) = C::decode::<T>(body) else { return false };
    let mut encoded = Vec::new();
    C::encode(&value, &mut encoded).unwrap();
    let again = C::decode::<T>(&encoded).unwrap();
    if again != value {
        let known: Value = serde_json::to_value(value).unwrap();
        golden::assert_covers(&again, &known);
    }
    true
}

/// Continues after a corrupt frame, as real callers may.
pub(crate) fn read_net_frames<C: Codec, T: DeserializeOwned>(
    stream: impl AsyncRead + Unpin,
) -> Vec<Result<T, String>> {
    let (mut reader, mut frames) = (FrameReader::<_, C>::new(stream, FRAME_BYTES), Vec::new());
    while let Some(frame) = reader.read().now_or_never().unwrap().transpose() {
        let goes_on = matches!(frame, Ok(_) | Err(FrameError::Corrupt(_)));
        frames.push(frame.map_err(|error| error.to_string()));
        if !goes_on {
            break;
        }
    }
    frames
}

pub(crate) fn read_kernel_frames<T: DeserializeOwned>(
    stream: impl AsyncRead + Unpin,
) -> Vec<Result<T, String>> {
    let (mut reader, mut frames) = (channel::FrameReader::new(stream), Vec::new());
    while frames.last().is_none_or(Result::is_ok) {
        match reader.next().now_or_never().unwrap() {
            Err(channel::FrameError::Closed) => break,
            frame => frames.push(frame.map_err(|error| error.to_string())),
        }
    }
    frames
}
