//! Anthropic's Messages API.

mod decode;
mod encode;
mod thinking;

pub(crate) use self::{decode::Decoder, encode::request};
