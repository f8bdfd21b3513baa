//! What an agent does with a reply that is no answer, a quota, a small window and a large picture.

use data_encoding::BASE64;

use crate::support::*;

const QUICK: &str = "[harness.retry]\ninitial_delay_ms = 1\njitter_ms = 0";

#[test]
fn an_empty_reply_is_asked_for_again_and_then_fails() {
    let stage = Stage::new();
    stage.configure(QUICK);
    stage.model.script("lucky", [cell("1"), attempts([say(""), say("fine")]), say("")]);
    assert_eq!(stage.ask("lucky"), "fine");
    stage.run(&["-p", "--resume", "lucky", "more"]).fails(1).has("gave no answer");
    for _ in 0..3 {
        stage.model.script("mute", [say("")]);
        stage.run(&["-p", "mute"]).fails(1).has("reply was empty");
    }
    assert_eq!(stage.model.requests("mute").len(), 9, "no breaker has opened");
}

#[test]
fn an_answer_stands_if_the_model_has_nothing_to_add_to_later_news() {
    let stage = Stage::new();
    stage.model.script("kid", [gated("g"), say("done")]);
    stage.model.script("lead", [cell("rlm('kid');"), say("started"), say("")]);
    stage.spawn("lead");
    stage.gates.reached("g");
    stage.until_listed("lead", "status", "idle");
    stage.gates.open("g");
    assert_eq!((stage.wait("lead"), stage.model.requests("lead").len()), ("started".into(), 3));
}

#[test]
fn a_refusal_goes_to_the_fallback_with_no_retry() {
    let stage = Stage::new();
    stage.configure("[harness.llm]\nfallback_model = 'spare'");
    let refusal = Step::Raw("data: {\"choices\":[{\"finish_reason\":\"content_filter: SAFETY\"}]}\n\n");
    stage.model.script("lead", [attempts([refusal, say("fine")])]);
    assert_eq!(stage.ask("lead"), "fine");
    assert_eq!(stage.model.last("lead").body["model"], "spare");
}

#[test]
fn a_quota_that_names_its_reset_is_waited_for_past_the_limit_of_the_queue() {
    let stage = Stage::new();
    stage.configure(&format!("{QUICK}\n[harness.degrade]\nmax_queue_seconds = 0.01"));
    let quota =
        Step::Raw("data: {\"error\":{\"type\":\"usage_limit_reached\",\"resets_in_seconds\":0.3}}\n\n");
    stage.model.script("lead", [attempts([quota.clone(), quota, say("fine")])]);
    assert_eq!((stage.ask("lead"), stage.model.requests("lead").len()), ("fine".into(), 3));
}

#[test]
fn each_ollama_models_window_is_known_before_its_first_request() {
    let stage = Stage::new();
    stage.configure("models.small.context_window = 32000");
    stage.model.list(
        json!([{"id": "small:latest", "owned_by": "library"}, {"id": "big:8b", "owned_by": "library"}]),
    );
    let running = json!([{"name": "small:latest", "context_length": 4096}, {"name": "big:8b", "context_length": 65_536}]);
    stage.model.route("/api/generate", |_| (200, json!({"done": true})));
    stage.model.route("/api/ps", move |_| (200, json!({"models": running})));
    stage.model.script("lead", [say("fine")]);

    let task = format!("lead\n{}", "filler ".repeat(6000));
    stage.run(&["-p", "--model", "big:8b", "--name", "big", &task]).remarks().lacks("Ollama");
    assert_eq!(stage.agent("big")["context"]["window"], 65_536);

    let before = stage.model.all_requests().len();
    let remarks = stage.run(&["-p", "--model", "small", "--name", "small", &task]).remarks();
    remarks.has_once("4096 tokens").has("OLLAMA_CONTEXT_LENGTH");
    for request in &stage.model.all_requests()[before..] {
        assert!(request.body.to_string().len() < 4 * 4096);
    }
    stage.ok(&["log", "small"]).has("too small to work in");
}

#[test]
fn the_configuration_wins_over_the_servers_list_and_that_over_the_catalogue() {
    let stage = Stage::new();
    let address = stage.model.url();
    stage.configure(&format!(
        "[providers.openai]\nbase_url = '{address}'\nmodels.'gpt-6-sol'.context_window = 50000"
    ));
    stage
        .model
        .list(json!([{"id": "gpt-6-sol", "context_length": 9}, {"id": "gpt-5.5", "context_length": 70_000}]));
    for (id, window) in
        [("gpt-6-sol", 50_000), ("gpt-5.5", 70_000), ("gpt-4o", 128_000), ("gpt-4.1", 1_047_576)]
    {
        stage.ok(&["-p", "--model", &format!("openai/{id}"), "--name", id, "hello"]);
        let agent = stage.agent(id);
        assert_eq!(agent["context"]["window"], window);
        assert!(agent["usage"]["cost"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn a_large_picture_is_scaled_and_a_broken_one_is_refused() {
    let stage = Stage::new();
    image::GrayImage::new(9000, 90).save(stage.work.join("page.png")).unwrap();
    write(stage.work.join("cut.png"), &std::fs::read(stage.work.join("page.png")).unwrap()[..60]);
    stage.model.script(
        "lead",
        [cell("print(await attach_image('page.png'))\nawait attach_image('cut.png')"), say("seen")],
    );
    stage.ask("lead");
    let request = stage.model.last("lead");
    request.results().has("scaled from 9000x90 to 2000x20").has("cannot be read");
    let url = request.messages().last().unwrap()["content"][1]["image_url"]["url"].as_str().unwrap();
    let sent = BASE64.decode(url.strip_prefix("data:image/png;base64,").unwrap().as_bytes()).unwrap();
    assert_eq!(image::load_from_memory(&sent).unwrap().width(), 2000);
}
