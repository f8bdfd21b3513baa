//! A model server's answer, as each of the three APIs.
//!
//! It means the same however it is split into reads. A reply's text is what was shown as it streamed, its
//! calls can be told apart, and it can be stored and read back. A fault is safe to show.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use futures_util::stream;
use serde_json::json;
use troupe_protocol::{
    conversation::{Delta, ModelReply},
    models::Api,
};
use troupe_providers::{Endpoint, Fault};

use crate::{Target, assert_showable, golden, reads::Reads, seeds_in};

pub const MODEL_STREAMS: Target = Target { check, seeds: || seeds_in("model_streams"), memory: 1 << 20 };

const KEY: &str = "sk-seed-0123";

fn check(input: &[u8]) -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let is_taken = |api| {
        let (result, deltas) = Reads::agreed(input, |reads| runtime.block_on(read(api, reads, input)));
        match &result {
            Ok(reply) => check_reply(reply, &deltas),
            Err(fault) => {
                assert_showable(&fault.to_string());
                assert!(!fault.to_string().contains(KEY), "{fault}");
            }
        }
        result.is_ok()
    };
    is_taken(Api::OpenaiChat) | is_taken(Api::OpenaiResponses) | is_taken(Api::Anthropic)
}

async fn read(api: Api, reads: Reads, input: &[u8]) -> (Result<ModelReply, Fault>, Vec<Delta>) {
    let body = reqwest::Body::wrap_stream(stream::iter(reads.0.into_iter().map(Ok::<_, Infallible>)));
    let (response, mut deltas) = (http::Response::new(body).into(), Vec::new());
    let mut result = troupe_providers::read_reply(response, &endpoint(api), |delta| deltas.push(delta)).await;
    if let Ok(reply) = &mut result {
        let ids: HashSet<_> = reply.calls.iter().map(|call| &call.id).collect();
        assert!(ids.len() == reply.calls.len() && ids.iter().all(|id| !id.trim().is_empty()), "{ids:?}");
        // An id that was made up is random.
        let sent = String::from_utf8_lossy(input);
        reply.calls.iter_mut().filter(|call| !sent.contains(&call.id)).for_each(|call| call.id.clear());
    }
    (result, deltas)
}

fn check_reply(reply: &ModelReply, deltas: &[Delta]) {
    let shown =
        deltas.iter().filter_map(|delta| if let Delta::Text(text) = delta { Some(text) } else { None });
    // Deltas of different blocks may interleave, so compare without order.
    assert_eq!(sorted(shown.flat_map(|text| text.chars())), sorted(reply.text.chars()));

    // As deep as a checkpoint or a relayed request holds it.
    let stored = json!([[[[[[[[reply]]]]]]]]);
    golden::assert_covers(&serde_json::from_str::<serde_json::Value>(&stored.to_string()).unwrap(), &stored);
}

fn sorted(chars: impl Iterator<Item = char>) -> Vec<char> {
    let mut chars: Vec<_> = chars.collect();
    chars.sort_unstable();
    chars
}

/// Nothing is sent to it.
fn endpoint(api: Api) -> Endpoint {
    Endpoint {
        provider: "seed".into(),
        api,
        base_url: "http://model.invalid/v1".into(),
        api_key: Some(KEY.into()),
        model: "m".into(),
        idle_timeout: Duration::from_secs(600),
        has_answered: true,
        ..Endpoint::default()
    }
}
