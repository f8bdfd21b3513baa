//! Invites. One that is read prints as a token that reads the same, any invite survives printing, and a
//! token that has been changed never passes for another invite.

use troupe_net::Invite;
use troupe_protocol::Timestamp;

use crate::{PEER_FRAMES, Target, assert_showable, golden};

pub const INVITES: Target = Target { check, seeds, memory: PEER_FRAMES.memory };

fn seeds() -> Vec<Vec<u8>> {
    let token = String::from_utf8(golden::file("frames/invite.txt")).unwrap();
    let (start, end) = token.trim().split_at(40);
    [format!("\u{feff} “{start}\r\n  {end}”"), token.to_uppercase(), token].map(Vec::from).into()
}

fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let mut parts = text.splitn(3, '_').map(str::to_owned);
    let [address, fingerprint, secret] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let made = Invite { address, fingerprint, secret, expires: Timestamp(1 << (input.len() % 64)) };
    let mut token = made.to_string().into_bytes();
    assert_eq!(parse(&token).as_ref(), Some(&made));

    if let [.., place, typo] = *input {
        let place = usize::from(place) % token.len();
        token[place] = typo;
        assert!(parse(&token).is_none_or(|read| read == made));
    }
    parse(input).inspect(|read| assert_eq!(read.to_string().parse().as_ref(), Ok(read))).is_some()
}

fn parse(token: &[u8]) -> Option<Invite> {
    let parsed = String::from_utf8_lossy(token).parse::<Invite>();
    parsed.inspect_err(|error| assert_showable(&error.to_string())).ok()
}
