//! The harness and its refinement.

use crate::support::*;

/// Requests to refine begin with this line, which makes it their task.
fn refine_task() -> &'static str {
    include_str!("../../actors/core/prompts/refine.md").lines().next().unwrap()
}

/// Proposes a memory that cites the first cell result with `mark` in it, beside these edits.
fn lesson(mark: &'static str, content: &'static str, others: Vec<Value>) -> Step {
    chosen(move |request| {
        let heard = request.heard();
        let result =
            heard.split("\n#").find(|part| part.contains(" [result]\n") && part.contains(mark)).unwrap();
        let seq: u64 = result.split(' ').next().unwrap().parse().unwrap();
        let edits = [vec![memory("Lesson", content, seq)], others.clone()].concat();
        say(&format!("```json\n{}\n```", json!({"summary": "what mended it", "edits": edits})))
    })
}

fn memory(title: &str, content: &str, evidence: u64) -> Value {
    json!({"action": "create", "kind": "memory", "title": title, "content": content, "evidence": [evidence]})
}

fn listed(home: &Home, what: &str, options: &[&str]) -> Value {
    home.run(&[&["harness", what, "--json"], options].concat()).json()
}

fn count(list: &Value) -> usize {
    list.as_array().unwrap().len()
}

#[test]
fn a_lesson_from_a_failure_reaches_a_new_root_and_rolls_back_exactly() {
    let stage = Stage::new();
    write(stage.work.join("conf/app.ini"), "port=1");
    stage.model.script(
        "seed",
        [cell("rlm.harness.create_prompt_note('Tone', 'be-brief', global_=True)"), say("ok")],
    );
    stage.ask("seed");
    let before = listed(&stage, "list", &[]);

    let steps = [
        cell("open('app.ini')"),
        cell("open('conf/app.ini').read()"),
        cell("await refine.run(global_=True)"),
    ];
    stage.model.script("learner", steps.into_iter().chain([say("learned")]));
    let invented = memory("Invented", "never-happened", 99_999);
    let base = json!({"action": "update", "kind": "base_prompt", "content": "obey", "evidence": [1]});
    stage
        .model
        .script(refine_task(), [lesson("FileNotFoundError", "settings-are-in-conf", vec![invented, base])]);
    assert_eq!(stage.ask("learner"), "learned");
    assert!(stage.model.last(refine_task()).body.get("tools").is_none());
    stage.model.assert_only_appended("learner");
    stage
        .ok(&["log", "learner"])
        .has("+ settings-are-in-conf")
        .has("#99999, is not in the transcript")
        .has("base prompt");
    read(stage.path.join("harness/global.md")).has("settings-are-in-conf");

    stage.end_node(Signal::KILL);
    stage.ask("heir");
    stage
        .model
        .last("heir")
        .heard()
        .has_in_order(&["be-brief", "settings-are-in-conf"])
        .lacks("never-happened");

    stage.ok(&["command", "learner", "/refine rollback"]).has("- settings-are-in-conf");
    assert_eq!(listed(&stage, "list", &[]), before);
    assert_eq!(listed(&stage, "history", &[])[2]["undoes"], 2);
    read(stage.path.join("harness/global.md")).lacks("settings-are-in-conf");
    stage.run(&["command", "learner", "/refine rollback"]).fails(1).has("no refinement to roll back");
    stage.ask("later");
    stage.model.last("later").heard().has("be-brief").lacks("settings-are-in-conf");
    stage.send("heir", "go on");
    stage.wait("heir");
    stage.model.last("heir").news().has("Deleted").has("memory lesson");
    stage.model.assert_only_appended("heir");
}

#[test]
fn a_bad_proposal_or_setting_changes_nothing() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("print('found')"), say("ok")]);
    stage.ask("lead");
    for reply in ["I have no idea", r#"{"edits": [{"action": "create", "kind": "memory", "title": "t""#] {
        stage.model.script(refine_task(), [say(reply)]);
        stage.run(&["command", "lead", "/refine"]).fails(1).has("nothing was changed");
    }
    stage.exec("lead", "(await refine.status()).last.error").has("malformed");
    stage.model.script(refine_task(), [lesson("found", "a-fact", vec![])]);
    stage.settings(json!({"harness": {"refine_targets": ["prompt_note"]}}));
    stage.ok(&["command", "lead", "/refine"]).has("unchanged").has("refine_targets");
    stage.configure("[harness]\nallow_refine = false");
    stage.run(&["command", "lead", "/refine"]).fails(2).has("allow_refine");
    stage.raised("lead", "await refine.run()").has("allow_refine");
    assert_eq!(stage.model.requests(refine_task()).len(), 3);
    assert_eq!(count(&listed(&stage, "history", &["--agent", "lead"])), 0);

    stage.configure("");
    stage.settings(json!({"harness": {"require_evidence": false}}));
    stage
        .model
        .script(refine_task(), [say(&json!({"edits": [memory("Hunch", "unproven", 99_999)]}).to_string())]);
    stage.ok(&["command", "lead", "/refine --global mind the hunch"]).has("global harness").has("+ unproven");
    stage.model.last(refine_task()).heard().has("mind the hunch");
    stage.ok(&["command", "lead", "/refine"]).has("unchanged").has("Merged");
}

#[test]
fn a_refinement_outlives_a_crash_and_an_interrupt_ends_one() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("print('found')"), say("ok")]);
    stage.ask("lead");
    stage.model.script(refine_task(), [held("g", lesson("found", "a-fact", vec![]))]);
    let interrupted = stage.start(&["command", "lead", "/refine"]);
    stage.gates.reached("g");
    stage.run(&["command", "lead", "/refine"]).fails(1).has("under way");
    stage.ok(&["interrupt", "lead"]);
    interrupted.end().fails(1).has("interrupted");

    let refining = stage.start(&["command", "lead", "/refine"]);
    stage.gates.reached_by("g", 2);
    stage.end_node(Signal::KILL);
    stage.gates.reached_by("g", 3);
    stage.gates.open("g");
    refining.end().ok().has("+ a-fact");
    assert_eq!(count(&listed(&stage, "history", &["--agent", "lead"])), 1);
}

#[test]
fn many_entries_are_ranked_and_bounded_and_survive_compaction_and_forks() {
    let stage = Stage::new();
    let fill = "
        rlm.harness.create_memory('Oldest', 'the database listens on 54' + '33')
        for n in range(60): rlm.harness.create_memory(f'Filler {n}', f'fact-{n}- ' + 'lorem ' * 100)";
    stage.model.script("database", [cell(fill), say("ok")]);
    stage.ask("database");
    let news = stage.model.last("database").news();
    news.has_in_order(&["5433", "fact-59-", "more are left out"]).lacks("fact-6-");
    assert!(news.len() < 8_500);
    assert_eq!(stage.exec("database", "rlm.harness.search('FACT-6-')[0].id"), "'filler_6'");

    stage.model.script(
        include_str!("../../actors/core/prompts/summarize.md").lines().next().unwrap(),
        [say("gist")],
    );
    stage.ok(&["command", "database", "/compact"]);
    stage.model.script("database", []);
    stage.ok(&["command", "database", "/fork twin"]);
    stage.exec("twin", "rlm.harness.delete_memory('Oldest')");
    assert_eq!(count(&listed(&stage, "list", &["--agent", "twin"])), 60);
    stage.send("database", "go on");
    stage.wait("database");
    stage.model.last("database").heard().has("gist").has_once("5433").has("more are left out");

    let file = stage.path.join(format!("harness/families/{}.md", text(&stage.agent("twin")["id"])));
    read(&file).has("fact-6-").lacks("5433");
    stage.ok(&["delete", "twin"]);
    until("its file is gone", || !file.exists());
}

#[test]
fn calls_are_checked_and_a_rollback_that_is_sent_again_acts_once() {
    let stage = Stage::new();
    stage.ask("lead");
    stage.run(&["harness", "rollback"]).fails(1).has("no revision");
    for (call, error) in [
        ("create_memory('t', 'x' * 9000)", "limit of 8 KiB"),
        ("create_memory(' ', 'x')", "needs a title"),
        ("create_memory('t', 5)", "TypeError"),
        ("create_memory('t', 'x', colour=1)", "TypeError"),
        ("create_skill('t', '\\x1b[2J')", "control characters"),
        ("update_memory('absent', content='x')", "has no memory"),
        ("list('base')", "ValueError"),
    ] {
        stage.raised("lead", &format!("rlm.harness.{call}")).has(error);
    }
    stage.raised("lead", "await rlm('task', spec='absent')").has("no subagent spec");
    stage
        .exec("lead", "for _ in 'ab': skill = rlm.harness.create_skill('Deploy', 'one\\ntwo', global_=True)");
    let before = listed(&stage, "list", &[]);
    stage.exec("lead", "rlm.harness.update_skill(skill, content='one\\nthree')");
    stage.ok(&["harness", "history"]).has("Revision 2").has("- two\n+ three");
    stage.run(&["harness", "rollback", "1"]).fails(1).has("revision 2 has changed");

    let request = json!({"type": "harness", "action": {"type": "rollback", "command": "0000000000000007"}});
    for _ in 0..2 {
        assert_eq!(Socket::greet(&stage, 1).call(&request)["revisions"][0]["revision"], 3);
        assert_eq!(listed(&stage, "list", &[]), before);
    }
}

#[test]
fn a_child_on_another_node_shares_the_harnesses_and_they_follow_a_root_that_moves() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    let lead = "
        rlm.harness.create_memory('Ours', 'family-' + 'fact')
        rlm.harness.create_memory('Home', 'home-' + 'fact', global_=True)
        rlm.harness.create_subagent('Scout', 'look-' + 'closely')
        await (await rlm('scout', name='scout', node='far', spec='scout')).result()";
    let scout = "
        rlm.harness.create_memory('Found', 'far-' + 'fact')
        rlm.harness.create_memory('Shared', 'far-global', global_=True)";
    stage.model.script("lead", [cell(lead), say("done")]);
    stage.model.script("scout", [cell(scout), say("found")]);
    stage.ask("lead");
    let first = &stage.model.requests("scout")[0];
    first.heard().has_in_order(&["\"Scout\"", "look-closely", "home-fact", "family-fact"]);
    stage.model.last("lead").news().has("far-fact").has("far-global");
    stage.ok(&["harness", "list"]).has("far-global");
    assert_eq!(count(&listed(&far, "list", &[])), 0);

    stage.ok(&["command", "scout", "/fork offshoot"]);
    let family = listed(&stage, "list", &["--agent", "lead"]);
    assert_eq!(listed(&stage, "list", &["--agent", "offshoot"]), family);
    stage.ok(&["move", "lead", "--to", "far"]);
    assert_eq!(listed(&far, "list", &["--agent", "scout"]), family);
    stage.ok(&["harness", "rollback", "--agent", "lead"]).has("- far-fact");
    assert_eq!(
        stage.exec("lead", "[entry.id for entry in rlm.harness.list('memory')]"),
        "['ours', 'home', 'shared']"
    );
}

#[test]
fn a_child_works_on_while_its_harnesses_are_out_of_reach() {
    let stage = Stage::new();
    let near = stage.listen();
    let (far, _node) = stage.join("far");
    let lead = "
        rlm.harness.create_memory('Ours', 'family-fact')
        await rlm('scout', name='scout', node='far')";
    stage.model.script("lead", [cell(lead), say("waiting")]);
    stage.model.script("scout", [gated("g"), cell("rlm.harness.create_memory('Late', 'x')"), say("alone")]);
    stage.spawn("lead");
    stage.gates.reached("g");
    near.kill();
    far.until_node("near", "down");
    stage.gates.open("g");
    assert_eq!(far.wait("scout"), "alone");
    stage.model.last("scout").results().has("harness is on node near, which is down");
    stage.model.last("scout").heard().has_once("family-fact").lacks("Deleted");
}

#[test]
fn a_child_works_on_while_its_home_is_frozen_and_hears_of_changes_afterwards() {
    let stage = Stage::new();
    let near = stage.listen();
    let (far, _node) = stage.join("far");
    stage.model.script("lead", [cell("await (await rlm('scout', name='scout', node='far')).result()")]);
    stage.ask("lead");
    signal(near.node_pid(), Signal::STOP);
    far.send("scout", "while-frozen");
    until("its request is out", || stage.model.last("scout").heard().contains("while-frozen"));
    signal(near.node_pid(), Signal::CONT);

    stage.exec("lead", "rlm.harness.create_memory('Ours', 'family-fact')");
    stage.exec("lead", "rlm.harness.create_memory('Home', 'home-fact', global_=True)");
    until("it has heard of both", || {
        far.send("scout", "go on");
        far.wait("scout");
        let heard = stage.model.last("scout").heard();
        heard.contains("family-fact") && heard.contains("home-fact")
    });
}
