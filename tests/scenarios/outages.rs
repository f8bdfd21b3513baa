//! The recovery chain of model requests: retries, the breaker, the fallback and parking.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering},
};

use crate::support::*;

const QUICK: &str = "[harness.retry]\ninitial_delay_ms = 1\nmax_delay_ms = 20\njitter_ms = 1";
const DOWN: Step = Step::Refuse(503, "overloaded");

fn stage_with(rest: &str) -> Stage {
    let stage = Stage::new();
    stage.configure(&format!("{QUICK}\n{rest}"));
    stage.settings(json!({ "runtime": { "recovery_log_path": stage.root.join("recovery.log") } }));
    stage
}

fn models_asked(stage: &Stage, task: &str) -> String {
    stage
        .model
        .requests(task)
        .iter()
        .map(|request| text(&request.body["model"]))
        .collect::<Vec<_>>()
        .join(" ")
}

fn until_logged(stage: &Stage, events: &[&str]) {
    until(&format!("the recovery log holds {events:?}"), || {
        let lines = json_log(stage.root.join("recovery.log"));
        lines.iter().map(|line| text(&line["event"])).collect::<Vec<_>>() == events
    });
}

fn only_on(model: &'static str, step: Step) -> Step {
    chosen(move |request| if request.body["model"] == model { step.clone() } else { DOWN })
}

#[test]
fn a_garbled_stream_is_retried_and_then_reported_but_never_parked() {
    let stage = stage_with("");
    stage.model.script("once", [attempts([Step::Raw("data: {oops}\n\n"), say("whole")])]);
    stage.model.script("always", [Step::Raw("data: plain words\n\ndata: [DONE]\n\n")]);

    assert_eq!(stage.ask("once"), "whole");
    stage.run(&["-p", "always"]).fails(1).has("not the API's: plain words").has("base_url");

    assert_eq!(stage.model.requests("always").len(), 3);
    until_logged(&stage, &["retry"; 3]);
}

#[test]
fn a_failed_attempt_is_sent_again_unchanged_and_its_call_never_runs() {
    let stage = stage_with("max_attempts = 4\n[harness.llm]\nrequest_timeout = 1");
    let cut = Step::Cut(Box::new(cell("open('ran', 'w')")));
    stage.model.script("work", [attempts([Step::Throttle(5), cut, Step::Stall, say("whole")])]);

    assert_eq!(stage.ask("work"), "whole");

    let requests = stage.model.requests("work");
    assert_eq!(requests.len(), 4);
    assert!(requests.iter().all(|request| request.body == requests[0].body));
    assert!(!stage.work.join("ran").exists());
    until_logged(&stage, &["retry", "retry", "retry"]);
}

#[test]
fn each_request_starts_at_the_primary_until_its_breaker_opens() {
    let stage = stage_with("[harness.llm]\nfallback_model = 'spare'");
    let steps = [cell("1"), cell("2"), say("done")].map(|step| only_on("spare", step));
    stage.model.script("work", steps);

    assert_eq!(stage.ask("work"), "done");

    assert_eq!(models_asked(&stage, "work"), "main main main spare main main spare spare");
    until_logged(&stage, &["retry", "retry", "fallback", "retry", "breaker", "fallback", "fallback"]);
}

#[test]
fn a_hopeless_fault_skips_the_chain_and_never_opens_the_breaker() {
    let stage =
        stage_with("[harness.llm]\nfallback_model = 'spare'\n[harness.circuit_breaker]\nfail_threshold = 1");
    stage.model.script("work", [Step::Refuse(401, "bad key")]);
    for _ in 0..2 {
        stage.run(&["-p", "work"]).fails(1).has("401");
    }
    assert_eq!(models_asked(&stage, "work"), "main main");
}

#[test]
fn a_hopeless_fallback_does_not_keep_a_request_from_being_parked() {
    let stage = stage_with("max_attempts = 1\n[harness.llm]\nfallback_model = 'spare'");
    stage.model.script("work", [attempts([DOWN, Step::Refuse(401, "bad key"), say("back")])]);
    assert_eq!(stage.ask("work"), "back");
    assert_eq!(models_asked(&stage, "work"), "main spare main");
}

#[test]
fn the_configured_order_and_kinds_decide_what_is_tried() {
    let stage =
        stage_with("[harness.llm]\nfallback_model = 'spare'\n[harness.degrade]\nllm_fallback_order = []");
    stage.model.script("bare", [DOWN]);
    stage.run(&["-p", "bare"]).fails(1).has("503");
    assert_eq!(models_asked(&stage, "bare"), "main main main");

    stage.configure(&format!("{QUICK}\nretry_on = ['timeout']\n[harness.llm]\nfallback_model = 'spare'"));
    stage.model.script("once", [DOWN]);
    stage.run(&["-p", "--model", "other", "once"]).fails(1).has("The fallback failed too");
    assert_eq!(models_asked(&stage, "once"), "other spare");

    let order = "llm_fallback_order = ['queue_and_retry', 'fallback_model']\nmax_queue_seconds = 1";
    stage.configure(&format!("{QUICK}\n[harness.llm]\nfallback_model = 'spare'\n[harness.degrade]\n{order}"));
    stage.model.script("late", [only_on("spare", say("served"))]);
    assert_eq!(stage.ok(&["-p", "--model", "third", "late"]), "served");
    models_asked(&stage, "late").has("third third third third spare").has_once("spare");
}

#[test]
fn with_no_parking_an_open_breaker_says_that_nothing_was_sent() {
    let stage = Stage::new();
    stage.configure(
        "[harness.circuit_breaker]\nfail_threshold = 1\n[harness.degrade]\nllm_fallback_order = []",
    );
    stage.model.script("first", [DOWN]);
    stage.run(&["-p", "first"]).fails(1).has("503").lacks("no request was sent");
    stage.run(&["-p", "second"]).fails(1).has_in_order(&["no request was sent", "circuit breaker", "503"]);
    assert_eq!(models_asked(&stage, "second"), "");
}

#[test]
fn a_parked_turn_is_visible_survives_a_kill_and_goes_on_when_the_model_returns() {
    let stage = stage_with("[harness.circuit_breaker]\nreset_timeout_seconds = 1");
    stage.model.script("work", [cell("print('once', file=open('log', 'a'))"), DOWN]);
    stage.spawn("work");
    stage.until_blocked("work", "parked");
    stage.end_node(Signal::KILL);
    stage.until_blocked("work", "parked");

    stage.model.script("work", [DOWN, say("back")]);

    assert_eq!(stage.wait("work"), "back");
    assert_eq!(read(stage.work.join("log")), "once\n");
}

#[test]
fn parking_ends_at_its_limit_with_the_last_cause_and_a_message_starts_it_afresh() {
    let stage = stage_with(
        "[harness.degrade]\nmax_queue_seconds = 1\n[harness.circuit_breaker]\nfail_threshold = 1000",
    );
    stage.model.script("work", [DOWN]);
    stage.run(&["-p", "--name", "work", "work"]).fails(1).has("max_queue_seconds").has("503");

    stage.model.script("work", [attempts([DOWN, DOWN, DOWN, say("back")])]);
    stage.send("work", "try again");
    assert_eq!(stage.wait("work"), "back");
}

#[test]
fn a_parked_turn_takes_up_a_fallback_that_is_configured_meanwhile() {
    let stage = stage_with("");
    stage.model.script("work", [only_on("spare", say("rescued"))]);
    stage.spawn("work");
    stage.until_blocked("work", "parked");
    stage.configure(&format!("{QUICK}\n[harness.llm]\nfallback_model = 'spare'"));
    assert_eq!(stage.wait("work"), "rescued");
}

#[test]
fn a_long_retry_after_goes_to_the_fallback_and_holds_for_every_agent() {
    let stage = stage_with("[harness.llm]\nfallback_model = 'spare'");
    stage.model.script("first", [attempts([Step::Throttle(600_000), say("served")])]);
    assert_eq!(stage.ask("first"), "served");
    stage.ask("second");
    assert_eq!(models_asked(&stage, "first"), "main spare");
    assert_eq!(models_asked(&stage, "second"), "spare");
}

#[test]
fn two_hundred_children_under_a_rate_limit_slow_down_together_and_none_fails() {
    let stage = stage_with("[harness.circuit_breaker]\nreset_timeout_seconds = 1");
    stage.settings(json!({ "rlm": { "admission": { "max_concurrent_children": 200 } } }));
    // A burst of refusals, and then one for every twenty replies.
    let seen = Arc::new(AtomicUsize::new(0));
    let limited = move |_: &_| match seen.fetch_add(1, Ordering::SeqCst) {
        count if count < 30 || count % 21 == 0 => Step::Throttle(100),
        _ => say("ok"),
    };
    stage.model.script("part", [chosen(limited)]);
    stage
        .model
        .script("lead", [cell("(await rlm.collect([await rlm('part') for _ in range(200)])).count('ok')")]);

    assert_eq!(stage.ask("lead"), "200");
}

#[test]
fn with_a_tenth_of_requests_failing_a_hundred_tasks_finish_and_no_cell_runs_twice() {
    let stage = stage_with(
        "[harness.llm]\nrequest_timeout = 1\n[harness.circuit_breaker]\nreset_timeout_seconds = 1",
    );
    stage.settings(json!({ "rlm": { "admission": { "max_concurrent_children": 100 } } }));
    let dice = Arc::new(Mutex::new(fastrand::Rng::with_seed(5)));
    let flaky = |step: Step| {
        let dice = dice.clone();
        chosen(move |_| match dice.lock().unwrap().u8(..40) {
            0 => Step::Throttle(10),
            1 => Step::Refuse(500, "broken"),
            2 => Step::Stall,
            3 => Step::Cut(Box::new(step.clone())),
            _ => step.clone(),
        })
    };
    let cells = (0..15).map(|step| cell(&format!("print(context, {step}, file=open('log', 'a'))")));
    stage.model.script("part", cells.chain([say("ok")]).map(flaky));
    let lead = "(await rlm.collect([await rlm('part', context=n) for n in range(100)])).count('ok')";
    stage.model.script("lead", [cell(lead)]);

    assert_eq!(stage.ask("lead"), "100");

    let log = read(stage.work.join("log"));
    let distinct: std::collections::HashSet<&str> = log.lines().collect();
    assert_eq!((log.lines().count(), distinct.len()), (1500, 1500));
    assert!(stage.model.requests("part").len() > 1700);
}
