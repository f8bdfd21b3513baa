//! Goals, and the guard against repeats.

use std::iter::repeat_n;

use crate::support::*;

const COMPLETE: &str = "await goal.complete();";

#[test]
fn a_goal_is_its_own_prompt_and_survives_a_kill() {
    let stage = Stage::new();
    let report = "r = await goal.complete(); print(r['goal']['status'], r['goal']['continuations_used'])";
    stage.model.script("ship", [say("not yet"), held("g", cell(report))]);
    let run = stage.start(&["-p", "--name", "ship", "--goal", "ship"]);
    stage.gates.reached("g");
    assert_eq!(stage.agent("ship")["goal"]["status"], "active");
    stage.end_node(Signal::KILL);
    stage.gates.open("g");

    assert_eq!(run.end().ok(), "complete 1");
    stage.model.last("ship").heard().has_times("<goal>\nship\n</goal>", 2);
    stage.model.assert_only_appended("ship");
}

#[test]
fn the_user_sets_pauses_resumes_and_clears_a_goal() {
    let stage = Stage::new();
    let command = |line: &str| stage.run(&["command", "lead", line]);
    stage.model.script("lead", [say("idle"), held("g", say("not yet")), cell(COMPLETE), say("shipped")]);
    stage.ask("lead");
    command("/goal status").ok().has("no goal");
    command("/goal pause").fails(2).has("no goal");

    command("/goal --budget 900000 ship it").ok().has("(active): ship it").has("of 900000");
    stage.gates.reached("g");
    command("/goal pause").ok().has("paused");
    stage.gates.open("g");
    assert_eq!(stage.wait("lead"), "not yet");
    stage.run(&["wait", "lead"]).remarks().has("not complete: it is paused");
    stage.raised("lead", "await goal.create('another')").has("already have a goal");

    command("/goal resume").ok();
    assert_eq!(stage.wait("lead"), "shipped");
    command("/goal resume").fails(2).has("complete");
    command("/goal clear").ok();
    assert_eq!(stage.exec("lead", "print((await goal.get())['goal'])"), "None");
    stage.raised("lead", "await goal.complete()").has("no goal");
    stage.raised("lead", "await goal.create('x', token_budget=0)").has("positive");
}

#[test]
fn a_root_that_is_continued_takes_a_goal_and_gates() {
    let stage = Stage::new();
    stage.model.script("lead", [say("idle"), say("not yet"), cell(COMPLETE), say("shipped")]);
    stage.ask("lead");
    assert_eq!(stage.ok(&["-p", "-c", "--goal", "ship", "--autonomous-gate", "touch judged"]), "shipped");
    assert!(stage.work.join("judged").exists());
}

#[test]
fn a_goals_budget_covers_children_and_is_no_success() {
    let stage = Stage::new();
    stage.model.charge(1_998);
    stage.model.script("spend", (0..400).map(|step| cell(&step.to_string())));
    stage.model.script("lead", [cell("rlm('spend'); rlm('spend')")]);

    let options = ["-p", "lead", "--name", "lead", "--goal", "ship", "--goal-token-budget", "50000"];
    stage.run(&options).fails(3).has("goal's budget");

    let (goal, spent) = (&stage.agent("lead")["goal"], stage.model.all_requests().len() * 2_000);
    assert!((40_000..=50_000).contains(&spent), "{spent}");
    assert_eq!((&goal["status"], &goal["tokens_used"]), (&json!("budget_limited"), &json!(spent)));
}

#[test]
fn a_child_on_another_node_keeps_its_goal_through_a_move() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (_far, _node) = stage.join("far");
    // A cell that the move overtakes is not run, and a model writes it again.
    let ending = chosen(
        |request| if request.news().contains("was not run") { cell(COMPLETE) } else { say("shipped") },
    );
    let steps = [
        cell("await goal.create('ship');"),
        held("g", say("not yet")),
        cell(COMPLETE),
        ending.clone(),
        ending,
    ];
    stage.model.script("part", steps);
    stage.model.script("lead", [cell("print(await rlm('part', name='part', node='far').result())")]);
    stage.spawn("lead");
    stage.gates.reached("g");
    let moving = stage.start(&["move", "part", "--to", "near"]);
    stage.gates.open("g");
    moving.end().ok();
    assert_eq!(stage.wait("lead"), "shipped");
    assert_eq!(stage.agent("part")["goal"]["status"], "complete");
}

#[test]
fn an_outage_parks_a_goal_visibly_and_through_a_kill() {
    let stage = Stage::new();
    stage.configure(
        "[harness.retry]\nmax_attempts = 1\n[harness.degrade]\nmax_queue_seconds = 1\n[harness.circuit_breaker]\nfail_threshold = 1000",
    );
    stage.model.script("ship", [Step::Refuse(503, "overloaded")]);
    stage.ok(&["spawn", "--name", "ship", "--goal", "ship"]);
    stage.until_blocked("ship", "its goal goes on");
    stage.end_node(Signal::KILL);
    stage.model.script("ship", [cell(COMPLETE), say("shipped")]);
    assert_eq!(stage.wait("ship"), "shipped");
}

#[test]
fn a_failing_call_is_not_repeated_for_ever() {
    let stage = Stage::new();
    stage.model.script("stuck", repeat_n(cell("1 / 0"), 100));
    stage.run(&["-p", "stuck"]).fails(3).has("repeated one call, or the same few, 20 times");
    stage.model.last("stuck").heard().has_once("the same call, or the same few, 5 times");
}

#[test]
fn bad_options_are_refused_before_anything_starts() {
    let stage = Stage::new();
    let limits =
        ["gate-retries", "gate-timeout-ms", "max-continuations", "max-turns", "max-tokens", "timeout-ms"];
    let flags = limits.map(|limit| format!("--autonomous-{limit}"));
    for flag in flags.iter().map(String::as_str).chain(["--goal-token-budget", "--budget"]) {
        for value in ["0", "-1", "many"] {
            stage.run(&["-p", "--goal", "ship", flag, value]).fails(2).has(flag).has("positive");
        }
    }
    stage.run(&["-p", "work", "--goal-token-budget", "5"]).fails(2).has("--goal <TEXT>");
    stage.run(&["-p", "work", "--goal", " "]).fails(2).has("empty");
    stage.run(&["-p", "--goal", &"x".repeat(20_000)]).fails(2).has("16 KiB");
    stage.run(&["-p", "work", "--autonomous-gate", ""]).fails(2).has("shell command");
    stage.run(&["status"]).fails(1);
}
