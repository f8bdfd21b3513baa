//! Calls and their results, limits on a turn, and the size of the first request.

use troupe_core::{Effect, Input, prompt};
use troupe_protocol::{
    agent::Outcome,
    conversation::{ModelReply, ToolCall},
    mail::Control,
};

use super::scene::{ROOT, Scene, USER_OUTBOX};
use crate::fixtures::{answer, call, calls};

fn is_limited(scene: &Scene, cause: &str) -> bool {
    matches!(scene.agent(ROOT).settled_outcome(), Some(Outcome::Limited { reason }) if reason.contains(cause))
}

#[test]
fn a_turn_ends_at_max_steps_and_the_next_counts_afresh() {
    let mut scene = Scene::new();
    scene.limits.max_steps = 2;
    for code in ["one", "two"] {
        scene.call(ROOT, &[code]);
        scene.finish_cell(ROOT, "");
    }
    scene.check(ROOT, &["> one", "= (no output)", "> two", "= (no output)"]);
    assert!(is_limited(&scene, "limit of 2 steps"));

    scene.send(USER_OUTBOX, ROOT, "go on");
    scene.call(ROOT, &["three"]);
    scene.finish_cell(ROOT, "");
    scene.answer(ROOT, "done");
    assert_eq!(scene.agent(ROOT).settled_outcome(), Some(&Outcome::Answered { answer: "done".into() }));
}

#[test]
fn a_malformed_call_is_not_run_and_the_model_tries_again() {
    let cases = [
        ("bash", "{}", "There is no tool \"bash\"."),
        ("ipython", "print(1)", "The arguments are not JSON"),
        ("ipython", "", "The arguments are not JSON"),
        ("ipython", r#"{"code": 1}"#, "The arguments need one string"),
        ("ipython", "[]", "The arguments need one string"),
    ];
    for (name, arguments, fault) in cases {
        let mut scene = Scene::new();
        let bad = ToolCall { name: name.into(), arguments: arguments.into(), ..call("bad") };
        scene.reply(ROOT, ModelReply { calls: vec![bad], ..ModelReply::default() });
        assert!(scene.news(ROOT)[1].starts_with(&format!("= Error: nothing was run. {fault}")));
        assert!(matches!(scene.effects(ROOT)[..], [Effect::Ask(_), Effect::Ask(_)]));
    }
}

#[test]
fn the_output_limit_spoils_only_the_last_call() {
    let mut scene = Scene::new();
    scene.reply(ROOT, ModelReply { truncated: true, ..calls(&["whole", "cut"]) });
    scene.finish_cell(ROOT, "ok");
    let told = "= Error: nothing was run. Your reply ran into the output limit inside this call. Do the work in smaller cells.";
    scene.check(ROOT, &["> whole, cut", "= ok", told]);
}

#[test]
fn an_answer_cut_by_the_output_limit_is_no_success() {
    let mut scene = Scene::new();
    scene.reply(ROOT, ModelReply { truncated: true, ..answer("half") });
    assert!(is_limited(&scene, "max_output_tokens"));
}

#[test]
fn an_interrupt_waits_for_the_running_cell_and_closes_the_other_calls() {
    let mut scene = Scene::new();
    scene.call(ROOT, &["one", "two"]);
    scene.control(ROOT, Control::Interrupt);
    assert_eq!(scene.effects(ROOT).last(), Some(&Effect::InterruptCells));
    scene.finish_cell(ROOT, "so far");
    scene.check(ROOT, &["> one, two", "= so far", "= This cell was not run: the user interrupted the turn."]);
    assert_eq!(scene.agent(ROOT).settled_outcome(), Some(&Outcome::Interrupted));
}

#[test]
fn a_reply_to_an_abandoned_request_is_dropped() {
    let mut scene = Scene::new();
    let attempt = scene.member(ROOT).request.unwrap();
    scene.control(ROOT, Control::Interrupt);
    scene.send(USER_OUTBOX, ROOT, "instead");
    scene.news(ROOT);
    scene.input(ROOT, Input::Replied { attempt, reply: answer("late") });
    scene.check(ROOT, &[]);
}

#[test]
fn the_first_request_is_small() {
    const LIMIT: usize = 6_500;
    // For a long path, and for what a provider wraps around these parts.
    const SPARE: usize = 1_500;
    let (mut scene, child) = Scene::with_child("a");
    let deepest = scene.spawn(child, "b");
    let system = &*scene.agent(deepest).profile().unwrap().system;
    let request =
        serde_json::json!([system, prompt::TOOL_NAME, prompt::TOOL_DESCRIPTION, prompt::tool_parameters()]);
    let bytes = request.to_string().len();
    assert!(bytes + SPARE < LIMIT, "the prompt and the tool take {bytes} bytes");
}
