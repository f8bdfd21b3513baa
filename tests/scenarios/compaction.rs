//! Compaction, and the history that outlasts it.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

/// Requests for a summary begin with this line, which makes it their task.
fn summary_task() -> &'static str {
    include_str!("../../actors/core/prompts/summarize.md").lines().next().unwrap()
}

/// Plays the steps in turn whatever the history holds, and refuses a request of more than `bytes`.
fn script(stage: &Stage, bytes: usize, steps: Vec<Step>) {
    let next = AtomicUsize::new(0);
    let step = chosen(move |request| match request.body.to_string().len() > bytes {
        true => Step::Refuse(400, "This model's maximum context length is exceeded"),
        false => steps[next.fetch_add(1, Ordering::SeqCst)].clone(),
    });
    stage.model.script("lead", vec![step; 100]);
}

fn long_work() -> Vec<Step> {
    let prints = (0..24).map(|step| cell(&format!("print('mark' + '-{step}-', 'lorem ' * 1200)")));
    [cell("ports = [80]")].into_iter().chain(prints).chain([say("done")]).collect()
}

#[test]
fn a_long_turn_never_overflows_and_its_history_stays_whole() {
    let stage = Stage::new();
    stage.configure("context_window = 16000\nmax_output_tokens = 1000");
    stage.model.charge(0);
    stage.model.script(summary_task(), [say("the gist")]);
    script(&stage, usize::MAX, long_work());
    assert_eq!(stage.ask("lead"), "done");

    for request in stage.model.all_requests() {
        assert!(request.body.to_string().len() < 15_000 * 3);
        assert_eq!(request.body.get("tools").is_none(), request.heard().starts_with(summary_task()));
    }
    stage.model.last("lead").heard().has("the gist").has("ports: list");
    assert!(!stage.model.last("lead").results().contains("mark-0-"));
    let whole =
        "[hit] = await history.search('MARK-0-'); (await history.get(hit['seq']))['text'].count('lorem')";
    assert_eq!(stage.exec("lead", whole), "1200");
    let pages =
        "a = await history.search('mark-', limit=20); len(await history.search('mark-', after=a[-1].seq))";
    assert!(stage.exec("lead", pages).ends_with('4'));
    stage.raised("lead", "await history.get(10**9)").has("no message");
    stage.raised("lead", "await history.search('')").has("needs a text");
    stage.ok(&["log", "lead"]).has("compacted (about").has("the gist").has("mark-0-");
    assert_eq!(stage.agent("lead")["context"]["window"], 16_000);
}

#[test]
fn a_window_smaller_than_believed_is_learned_even_if_no_summary_can_be_had() {
    let stage = Stage::new();
    stage.model.charge(0);
    stage.model.script(summary_task(), [Step::Refuse(400, "maximum context length is exceeded")]);
    script(&stage, 50_000, long_work());
    assert_eq!(stage.ask("lead"), "done");
    let requests = stage.model.requests("lead");
    assert_eq!(requests.iter().filter(|request| request.body.to_string().len() > 50_000).count(), 1);
    stage.ok(&["log", "lead"]).has("made with no model");
}

#[test]
fn a_window_that_nothing_fits_fails_with_a_remedy() {
    let stage = Stage::new();
    script(&stage, 100, vec![]);
    stage.run(&["-p", "lead"]).fails(1).has("even after compaction").has("/model");
    assert_eq!(stage.model.all_requests().len(), 2);
}

#[test]
fn a_cell_and_a_command_each_compact_with_their_instructions() {
    let stage = Stage::new();
    stage.model.script(summary_task(), [say("the gist")]);
    let asks =
        "print((await compact.run('mind the ports')).scheduled, await history.search('mind the ports'))";
    script(&stage, usize::MAX, vec![cell("print('early' * 2)"), cell(asks), say("done")]);
    stage.ask("lead");
    assert_eq!(stage.model.last("lead").results(), "True []");
    stage.model.last(summary_task()).heard().has("mind the ports").has("earlyearly");

    stage.ok(&["command", "lead", "/compact mind the hosts"]).has("Compacted from");
    stage.model.last(summary_task()).heard().has("mind the hosts").has("the gist");
    assert_eq!(stage.exec("lead", "(await compact.run()).compactions"), "3");
}

#[test]
fn a_goal_stays_in_the_prompt_and_goes_on_through_an_outage_of_summaries() {
    let stage = Stage::new();
    stage.configure("[harness.retry]\nmax_attempts = 1");
    stage.model.script(summary_task(), [Step::Refuse(503, "busy")]);
    let begins = cell("await goal.create('paint ' + 'the fence'); await compact.run()");
    script(
        &stage,
        usize::MAX,
        vec![cell("1"), begins, say("pause"), cell("await goal.complete()"), say("done")],
    );
    assert_eq!(stage.ask("lead"), "done");
    stage.model.requests("lead")[2].heard().has("## Your goal\npaint the fence").has("have no summary");
}

#[test]
fn a_kill_in_the_middle_loses_neither_the_turn_nor_mail_and_history_follows_a_move() {
    let stage = Stage::new();
    stage.model.script(summary_task(), [held("summary", say("the gist"))]);
    let steps = vec![cell("ports = 1; print('early' * 2)"), cell("await compact.run()"), say("done")];
    script(&stage, usize::MAX, steps);
    let node = stage.listen();
    stage.ok(&["spawn", "--name", "lead", "lead"]);
    stage.gates.reached("summary");
    assert_eq!(stage.agent("lead")["activity"], "compacting its context");
    stage.ok(&["send", "lead", "late news"]);
    stage.end_node(Signal::KILL);
    drop(node);
    stage.gates.open("summary");
    let _near = stage.listen();
    assert_eq!(stage.ok(&["wait", "lead"]), "done");
    let heard = stage.model.last("lead").heard();
    assert_eq!(heard.matches("late news").count(), 1);
    heard.has("the gist").has("ports: int");

    let _far = stage.join("far");
    stage.ok(&["move", "lead", "--to", "far"]);
    assert_eq!(stage.exec("lead", "[hit.role for hit in await history.search('earlyearly')]"), "['tool']");
}

#[test]
fn a_command_to_compact_that_is_sent_again_reports_the_compaction_that_it_began() {
    let stage = Stage::new();
    stage.model.script(summary_task(), [say("the gist")]);
    stage.ask("lead");
    let agent = stage.agents()[0]["id"].clone();
    let request =
        json!({"type": "command", "command": "00000000000000aa", "agent": agent, "line": "/compact it"});

    let [first, again] =
        [(); 2].map(|()| Socket::greet(&stage, troupe_protocol::client::VERSION).call(&request));

    text(&first["text"]).has("Compacted");
    assert_eq!(again, first);
}
