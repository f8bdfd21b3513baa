//! The token that lets one new node join.
//!
//! It reads `troupe1_` and then, in lower-case base 32: the length of the body, the body, and a checksum.
//! The length tells a token that was cut short from one that was mistyped.

use std::{fmt, str::FromStr};

use data_encoding::{BASE32_NOPAD, HEXLOWER};
use ring::{digest, rand};
use serde::{Deserialize, Serialize};
use troupe_protocol::Timestamp;

use crate::{codec::Binary, frame::Codec};

const PREFIX: &str = "troupe";
const VERSION: u32 = 1;
const SECRET_BYTES: usize = 16;
const LENGTH_BYTES: usize = size_of::<u32>();
const CHECKSUM_BYTES: usize = 4;
/// One group of base 32, which holds the whole length.
const HEAD_CHARS: usize = 8;

#[derive(derive_more::Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invite {
    /// The inviter's `host:port`.
    pub address: String,
    /// The inviter's fingerprint.
    pub fingerprint: String,
    #[debug(skip)]
    pub secret: String,
    /// Checked by the inviter, against its own clock.
    pub expires: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InviteError {
    #[error(
        "this is not an invite: one starts with `{PREFIX}{VERSION}_`; run `troupe node invite` on a node \
         of the cluster and copy what it prints"
    )]
    NotAnInvite,
    #[error("the invite is cut short; copy all of it, or get another with `troupe node invite`")]
    CutShort,
    #[error("the invite is mistyped; copy it again, or get another with `troupe node invite`")]
    Mistyped,
    #[error("the invite is of a newer version ({0}) than this release reads; upgrade Troupe on this machine")]
    NewerVersion(u32),
}

impl Invite {
    /// An invite with a new secret of 128 bits.
    ///
    /// # Panics
    /// If the operating system has no source of randomness.
    pub fn new(address: String, fingerprint: String, expires: Timestamp) -> Self {
        let secret: [u8; SECRET_BYTES] =
            rand::generate(&rand::SystemRandom::new()).expect("the system supplies random bytes").expose();
        Self { address, fingerprint, secret: HEXLOWER.encode(&secret), expires }
    }
}

impl fmt::Display for Invite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut body = Vec::new();
        Binary::encode(self, &mut body).map_err(|_| fmt::Error)?;
        let length = u32::try_from(body.len()).map_err(|_| fmt::Error)?;
        let mut bytes = [&length.to_le_bytes()[..], &body].concat();
        bytes.extend(checksum(&bytes));
        write!(f, "{PREFIX}{VERSION}_{}", BASE32_NOPAD.encode(&bytes).to_ascii_lowercase())
    }
}

impl FromStr for Invite {
    type Err = InviteError;

    fn from_str(text: &str) -> Result<Self, InviteError> {
        let token = normalize(text);
        let (version, payload) = token
            .strip_prefix(PREFIX)
            .and_then(|rest| rest.split_once('_'))
            .ok_or(InviteError::NotAnInvite)?;
        match version.parse() {
            Ok(VERSION) => parse_payload(payload.to_ascii_uppercase().as_bytes()),
            Ok(newer) if newer > VERSION => Err(InviteError::NewerVersion(newer)),
            _ => Err(InviteError::Mistyped),
        }
    }
}

/// Undoes what terminals, editors and chat programs do to a pasted token.
fn normalize(text: &str) -> String {
    let is_blank = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
    let is_quote = |c: char| matches!(c, '"' | '\'' | '`' | '‘' | '’' | '“' | '”');
    text.replace(is_blank, "").trim_matches(is_quote).to_ascii_lowercase()
}

fn parse_payload(payload: &[u8]) -> Result<Invite, InviteError> {
    let decode = |text| BASE32_NOPAD.decode(text).map_err(|_| InviteError::Mistyped);
    let head = decode(payload.get(..HEAD_CHARS).ok_or(InviteError::CutShort)?)?;
    let length = u32::from_le_bytes(*head.first_chunk().ok_or(InviteError::CutShort)?);
    let payload_bytes = payload.len() * 5 / 8;
    if payload_bytes.saturating_sub(LENGTH_BYTES + CHECKSUM_BYTES) < length as usize {
        return Err(InviteError::CutShort);
    }
    let bytes = decode(payload)?;
    let body = bytes
        .split_last_chunk()
        .filter(|(checked, sum)| checksum(checked) == **sum)
        .and_then(|(checked, _)| checked.get(LENGTH_BYTES..))
        .ok_or(InviteError::Mistyped)?;
    Binary::decode(body).map_err(|_| InviteError::Mistyped)
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let digest = digest::digest(&digest::SHA256, bytes);
    std::array::from_fn(|index| digest.as_ref()[index])
}
