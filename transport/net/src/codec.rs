//! The binary encoding of peer frames and invites. Only this module knows bincode.

use bincode::config::{self, Config};
use serde::{Serialize, de::DeserializeOwned};
use troupe_protocol::limits::FRAME_BYTES;

use crate::{FrameError, frame::Codec};

/// Without a limit, a corrupt length aborts the process. Bincode counts integers at their size in memory,
/// so the largest frame needs more than its own length.
const DECODED_BYTES: usize = 2 * FRAME_BYTES;

fn config() -> impl Config {
    config::standard().with_limit::<DECODED_BYTES>()
}

#[derive(Debug)]
pub struct Binary;

impl Codec for Binary {
    fn encode<T: Serialize>(value: &T, output: &mut Vec<u8>) -> Result<(), FrameError> {
        bincode::serde::encode_into_std_write(value, output, config())
            .map(drop)
            .map_err(|error| FrameError::Unencodable(error.to_string()))
    }

    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FrameError> {
        match bincode::serde::decode_from_slice(bytes, config()) {
            Ok((value, used)) if used == bytes.len() => Ok(value),
            Ok((_, used)) => Err(FrameError::Corrupt(format!("{} bytes are left over", bytes.len() - used))),
            Err(error) => Err(FrameError::Corrupt(error.to_string())),
        }
    }
}
