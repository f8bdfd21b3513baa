//! Lists of models.

use serde_json::{Value, json};
use troupe_protocol::models::{Api, ModelInfo, Price};
use troupe_providers::{Endpoint, FaultKind, Models};

use crate::{
    KEY, assert_mentions, endpoint,
    server::{Response, Server},
};

async fn list(pages: &[Value], change: impl FnOnce(&mut Endpoint)) -> (Vec<ModelInfo>, Vec<String>) {
    let server = Server::start(pages.iter().map(|page| Response::new(200, page))).await;
    let mut endpoint = endpoint(&server.url);
    change(&mut endpoint);
    let models = Models::default().list(&endpoint).await.unwrap().models;
    (models, server.requests().into_iter().map(|request| request.head).collect())
}

fn limits(models: &[ModelInfo]) -> Vec<(&str, Option<u64>, Option<u64>)> {
    models.iter().map(|model| (&*model.id, model.context_window, model.max_output_tokens)).collect()
}

#[tokio::test]
async fn limits_and_prices_are_read_where_servers_put_them() {
    let pricing = json!({"prompt": "0.000003", "completion": "0.000015", "input_cache_read": "0.0000003"});
    let top = json!({"context_length": 900, "max_completion_tokens": 64});
    let data = json!([
        {"id": "c/plain"},
        {"id": "a/routed", "context_length": 1000, "top_provider": top, "pricing": pricing},
        {"id": "b/vllm", "max_model_len": 4096, "pricing": {"prompt": "-1", "completion": "-1"}},
        {"id": "c/plain", "context_length": 0},
        {"id": "\u{1b}[2J"}, {"id": ""}, {"id": 7}, null,
    ]);
    let (models, heads) = list(&[json!({"data": data})], |_| ()).await;
    assert_eq!(
        limits(&models),
        [("a/routed", Some(900), Some(64)), ("b/vllm", Some(4096), None), ("c/plain", None, None)]
    );
    let price = Price { input: 3.0, output: 15.0, cache_read: Some(0.3), cache_write: None, long: None };
    assert_eq!(
        (&*models[0].selector, models[0].price, models[1].price),
        ("local/a/routed", Some(price), None)
    );
    assert_mentions(heads.concat(), &["GET /v1/models ", &format!("Bearer {KEY}")]);
    assert_eq!(heads.len(), 1);
}

#[tokio::test]
async fn anthropics_list_is_paged_up_to_a_limit() {
    let page = |id: &str, has_more| {
        let model = json!({"type": "model", "id": id, "max_input_tokens": 200, "max_tokens": 64});
        json!({"data": [model], "last_id": id, "has_more": has_more})
    };
    let (models, heads) = list(&[page("a&b", true), page("c", false)], |to| to.api = Api::Anthropic).await;
    assert_eq!(limits(&models), [("a&b", Some(200), Some(64)), ("c", Some(200), Some(64))]);
    assert_mentions(
        &heads[1],
        &["GET /v1/models?limit=1000&after_id=a%26b ", "x-api-key", "anthropic-version"],
    );

    let endless: Vec<_> = (0..50).map(|number| page(&number.to_string(), true)).collect();
    assert_eq!(list(&endless, |to| to.api = Api::Anthropic).await.0.len(), 10);
}

#[tokio::test]
async fn llama_cpp_gives_the_window_that_it_serves_and_never_the_trained_one() {
    let listed =
        |meta: Value| json!({"data": [{"id": "models/a.gguf", "owned_by": "llamacpp", "meta": meta}]});
    let old = listed(json!({"n_ctx_train": 131_072}));
    let (models, heads) =
        list(&[old.clone(), json!({"default_generation_settings": {"n_ctx": 4096}})], |_| ()).await;
    assert_eq!(limits(&models), [("models/a.gguf", Some(4096), None)]);
    assert_mentions(&heads[1], &["GET /props "]);
    assert_eq!(list(&[old, json!("no props")], |_| ()).await.0[0].context_window, None);
    let new = listed(json!({"n_ctx": 2048, "n_ctx_train": 131_072}));
    assert_eq!(list(&[new], |_| ()).await.0[0].context_window, Some(2048));
}

#[tokio::test]
async fn ollama_gives_the_window_of_a_loaded_model() {
    let listed =
        json!({"data": [{"id": "a:8b", "owned_by": "library"}, {"id": "b:1b", "owned_by": "library"}]});
    let (models, heads) =
        list(&[listed, json!({"models": [{"name": "a:8b", "context_length": 4096}]})], |_| ()).await;
    assert_eq!(limits(&models), [("a:8b", Some(4096), None), ("b:1b", None, None)]);
    assert_mentions(&heads[1], &["GET /api/ps "]);
    assert_eq!(list(&[json!({"object": "list", "data": null})], |_| ()).await.0, []);
}

#[tokio::test]
async fn geminis_ids_lose_their_prefix_and_its_own_api_gives_the_limits() {
    let own = json!({"models": [{"name": "models/g", "inputTokenLimit": 1000, "outputTokenLimit": 64}]});
    let (models, heads) = list(&[json!({"data": [{"id": "models/g"}]}), own], |to| {
        to.provider = "gemini".into();
        to.base_url.push_str("beta/openai");
    })
    .await;
    assert_eq!(limits(&models), [("g", Some(1000), Some(64))]);
    assert_mentions(&heads[1], &["GET /v1beta/models?pageSize=1000 ", &format!("x-goog-api-key: {KEY}")]);
}

#[tokio::test]
async fn a_list_that_fails_says_why() {
    for (response, kind, remedy) in [
        (Response::new(401, json!({"error": format!("bad key {KEY}")})), FaultKind::Key, "LOCAL_KEY"),
        (Response::new(404, json!({"error": "no route /v1/models"})), FaultKind::NotTheApi, "base_url"),
        (Response::new(200, "<html>"), FaultKind::NotTheApi, "base_url"),
        (Response::new(200, r#"{"data": ["#), FaultKind::BrokenStream, "cut off"),
    ] {
        let server = Server::start([response]).await;
        let fault = Models::default().list(&endpoint(&server.url)).await.unwrap_err();
        assert!(fault.kind == kind && !fault.to_string().contains(KEY), "{fault}");
        assert_mentions(fault, &["local: ", remedy]);
    }
}
