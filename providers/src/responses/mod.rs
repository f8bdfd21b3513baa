//! OpenAI's Responses API. The server stores nothing, so each request holds the whole conversation.

mod decode;
mod encode;

pub(crate) use self::{
    decode::Decoder,
    encode::{output_limit, request},
};
