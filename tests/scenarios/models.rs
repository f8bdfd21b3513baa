//! Choosing and listing models, their prices and pictures.

use crate::support::*;

#[test]
fn a_child_takes_its_parents_thinking_level_unless_it_is_given_one() {
    let stage = Stage::new();
    stage.configure("[runtime]\nchild_model = 'small'");
    stage
        .model
        .script("lead", [cell("await rlm.collect([rlm('same'), rlm('own', thinking='low', model='big')])")]);
    stage.ok(&["-p", "--thinking", "high", "lead"]);
    let asked = |task| ["model", "reasoning_effort"].map(|key| text(&stage.model.last(task).body[key]));
    assert_eq!(["lead", "same", "own"].map(asked), [["main", "high"], ["small", "high"], ["big", "low"]]);
}

#[test]
fn listed_models_are_merged_with_the_configured_and_filtered_by_every_word() {
    let stage = Stage::new();
    stage.model.list(json!([{ "id": "coder-large", "max_model_len": 9000 }, { "id": "coder-small" }]));
    stage.ask("lead");
    let found =
        stage.exec("lead", "[(m.selector, m.context_window) for m in await rlm.find_models('LARGE coder')]");
    assert_eq!(found, "[('scripted/coder-large', 9000)]");
    stage.ok(&["model", "list"]).has_in_order(&[
        "scripted/main",
        "scripted/coder-large",
        "scripted/coder-small",
    ]);
}

#[test]
fn a_base_url_alone_is_enough_if_its_server_has_one_model() {
    let stage = Stage::new();
    std::fs::remove_file(stage.path.join("config.toml")).unwrap();
    let url = stage.model.url();
    let run = |arguments| stage.run_with(&[("OPENAI_BASE_URL", &url)], arguments);

    stage.model.list(json!([]));
    run(&["-p", "hello"]).fails(2).has("OPENAI_MODEL").has("lists no models");
    stage.model.list((10..22).map(|size| json!({ "id": format!("m{size}") })).collect());
    run(&["-p", "hello"]).fails(2).has("--model").has("12 models: m10, m11").has("m19, ...");
    assert!(stage.agents().is_empty());

    stage.model.list(json!([{ "id": "/weights/coder.gguf" }]));
    assert_eq!(run(&["-p", "hello"]).ok(), "hello");
    assert_eq!(stage.model.last("hello").body["model"], "/weights/coder.gguf");
    run(&["doctor"]).ok().has("openai//weights/coder.gguf");
}

#[test]
fn a_configured_price_gives_each_agent_a_cost() {
    let stage = Stage::new();
    stage.configure("price = { input = 1000, output = 5000 }");
    stage.model.script("lead", [cell("await rlm.query('aside')")]);
    stage.ask("lead");
    assert_eq!(stage.agent("lead")["usage"], json!({ "input": 30, "output": 6, "cost": 0.06 }));
}

#[test]
fn an_attached_picture_reaches_the_model_and_any_other_file_is_refused() {
    let stage = Stage::new();
    image::GrayImage::new(2, 2).save(stage.work.join("plot.png")).unwrap();
    let data = data_encoding::BASE64.encode(&std::fs::read(stage.work.join("plot.png")).unwrap());
    write(stage.work.join("fake.png"), "text");
    stage.model.script(
        "look",
        [cell("await attach_image('plot.png')\nawait attach_image('fake.png')"), say("seen")],
    );
    stage.ask("look");
    let request = stage.model.last("look");
    request.body.to_string().has_once(&format!("data:image/png;base64,{data}"));
    request.results().has("not a PNG");
}

#[test]
fn a_server_that_has_answered_is_waited_for_after_a_restart_and_one_that_never_has_is_a_mistake() {
    let stage = Stage::new();
    let other = Stage::new();
    let address = other.model.url();
    let configure =
        |path| stage.configure(&format!("[providers.other]\nmodel = 'm'\nbase_url = '{address}{path}'"));
    configure("");
    stage.ok(&["-p", "--provider", "other", "hello"]);
    drop(other);
    stage.ok(&["restart"]);

    stage.ok(&["spawn", "--name", "known", "--provider", "other", "hello"]);
    stage.until_blocked("known", "cannot connect");
    stage.ok(&["stop", "known"]);

    configure("/typo/v1");
    stage.run(&["-p", "--provider", "other", "hello"]).fails(1).has("base_url");
}

#[test]
fn a_child_on_another_node_finds_the_models_of_both_nodes_once_each() {
    let stage = Stage::new();
    let provider = |name| format!("[providers.{name}]\nbase_url = '{}'\nmodel = 'own'", stage.model.url());
    stage.configure(&provider("nearby"));
    let _near = stage.listen();
    let (far, _far) = stage.join("far");
    far.configure(&provider("distant"));
    far.ok(&["list"]);
    stage.ask("lead");
    stage.exec("lead", "await (await rlm('scout', name='scout', node='far', workspace='empty')).result()");
    let found = stage.exec("scout", "print(*[m.selector for m in await rlm.find_models()])");
    assert_eq!(found, "scripted/main distant/own nearby/own");
}
