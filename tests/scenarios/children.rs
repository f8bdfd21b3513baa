//! `rlm`: spawning children, taking their answers, and the limits on both.

use crate::support::*;

/// A stage with an idle root, `lead`, whose kernel the test drives through `exec`.
fn stage_with_lead() -> Stage {
    let stage = Stage::new();
    stage.ask("lead");
    stage
}

#[test]
fn a_spawn_returns_at_admission_and_result_takes_the_answer_in_place_of_a_notice() {
    let stage = Stage::new();
    stage.model.script("sum", [held("g", cell("sum(context['numbers'])"))]);
    let spawn =
        "child = await rlm('sum', name='adder', model='scripted/small', context={'numbers': [1, 2, 3]})";
    let take = "await gate('admitted')\nprint(child.name, child.model, await child.result())";
    stage.model.script("lead", [cell(spawn), cell(take)]);

    stage.spawn("lead");
    stage.gates.reached("admitted");
    stage.gates.open("admitted");
    stage.gates.open("g");

    assert_eq!(stage.wait("lead"), "adder scripted/small 6");
    stage.model.last("lead").heard().lacks("notice");
    stage.model.last("sum").heard().has("[task from parent lead]");
    assert_eq!(stage.model.last("sum").body["model"], "small");
    assert_eq!(stage.agent("adder")["parent"], stage.agent("lead")["id"]);
    stage.ok(&["list"]).has_in_order(&["lead", "└ adder"]);
}

#[test]
fn collect_keeps_the_order_of_the_children_and_not_of_their_ends() {
    let stage = Stage::new();
    stage.model.script("slow", [held("g", say("tortoise"))]);
    stage.model.script("lead", [cell("rlm('slow'); rlm.spawn('hare', name='hare'); await rlm.collect()")]);

    stage.spawn("lead");
    stage.until_listed("hare", "settled", true);
    stage.gates.open("g");

    assert_eq!(stage.wait("lead"), "['tortoise', 'hare']");
}

#[test]
fn a_timeout_on_result_leaves_the_child_at_work() {
    let stage = stage_with_lead();
    stage.model.script("slow", [held("g", say("at last"))]);

    stage.raised("lead", "child = await rlm('slow')\nawait child.result(timeout=0.05)").has("TimeoutError");
    stage.gates.open("g");

    assert_eq!(stage.exec("lead", "await child.result()"), "'at last'");
}

#[test]
fn a_child_fails_at_its_own_timeout_or_the_configured_one() {
    let stage = stage_with_lead();
    stage.model.script("stuck", [held("never", say("too late"))]);

    let own = stage.raised("lead", "await (await rlm('stuck', name='own', timeout=0.2)).result()");
    own.has("RuntimeError").has("timed out");
    stage.configure("[runtime]\nchild_timeout = 0.2");
    stage.exec("lead", "await rlm('stuck', name='configured')");
    stage.wait("lead");

    stage.model.last("lead").heard().has_once("[notice from child configured]").has_times("timed out", 2);
    assert_eq!(stage.agent("configured")["status"], "failed");
}

#[test]
fn a_query_is_one_plain_request_that_the_caller_pays_for() {
    let stage = stage_with_lead();

    assert_eq!(stage.exec("lead", "await rlm.query('ping', model='scripted/small')"), "'ping'");

    let query = stage.model.last("ping");
    assert_eq!((query.messages().len(), query.body.get("tools")), (1, None));
    assert_eq!(query.body["model"], "small");
    assert_eq!(stage.agent("lead")["usage"]["input"], 20);
    assert_eq!(stage.names(), ["lead"]);
}

#[test]
fn children_are_listed_with_their_status_and_can_be_deleted() {
    let stage = stage_with_lead();
    stage.model.script("busy", [gated("g")]);
    stage.model.script("broken", [Step::Refuse(400, "no")]);
    stage.exec("lead", "for task in ('fine', 'broken', 'busy'): await rlm(task, name=task)");
    let listing = "from prime_agent.runtime import list_children\n[(c.session_name, c.status) for c in list_children()]";
    let expected = "[('fine', 'completed'), ('broken', 'error'), ('busy', 'running')]";
    until("two have ended", || stage.exec("lead", listing) == expected);
    stage.gates.reached("g");
    let folder = stage.session_dir("busy");

    stage.exec("lead", "await rlm.delete_subagent('busy')");

    assert_eq!(
        stage.exec("lead", "[c.session_name for c in await rlm.list_subagents()]"),
        "['fine', 'broken']"
    );
    assert_eq!(stage.agent("busy"), Value::Null);
    until("its folder is gone", || !folder.exists());
    stage.wait("lead");
}

#[test]
fn children_past_the_limit_queue_and_finished_ones_free_their_places() {
    let stage = stage_with_lead();
    stage.settings(json!({ "rlm": { "admission": { "max_concurrent_children": 2 } } }));
    stage.model.script("job", [held("g", say("ok"))]);

    stage.exec("lead", "for _ in range(5): await rlm('job')");
    stage.gates.reached_by("g", 2);
    let statuses = stage.exec("lead", "' '.join(child.status for child in await rlm.list_subagents())");
    assert_eq!(statuses, "'running running queued queued queued'");
    assert_eq!(stage.gates.arrivals("g"), 2);
    stage.gates.open("g");

    assert_eq!(stage.exec("lead", "' '.join(await rlm.collect())"), "'ok ok ok ok ok'");
    assert_eq!(stage.exec("lead", "await (await rlm('one more')).result()"), "'one more'");
}

#[test]
fn finished_children_queue_again_whoever_wakes_them() {
    let stage = stage_with_lead();
    stage.settings(json!({ "rlm": { "admission": { "max_concurrent_children": 2 } } }));
    let gates = ["parent", "sibling", "user"];
    stage.model.script("job", [say("ok")].into_iter().chain(gates.map(|gate| held(gate, say("ok")))));
    stage.exec(
        "lead",
        "await rlm.collect([await rlm('job') for _ in range(5)]); await rlm('writer', name='writer');",
    );
    stage.wait("lead");
    let to_each = "
        for entry in (await agent_message.list_agents())['entries']:
            if entry['relationship'] == ROLE and entry['name'] != 'writer':
                await agent_message.send('again', receiver_role=ROLE, receiver_name=entry['name'])";

    for gate in gates {
        match gate {
            "parent" => stage.exec("lead", &to_each.replace("ROLE", "'child'")),
            "sibling" => stage.exec("writer", &to_each.replace("ROLE", "'sibling'")),
            _ => stage.ok(&["send", "lead", "again", "--all"]),
        };
        stage.gates.reached_by(gate, 2);
        let running = "[child.status for child in await rlm.list_subagents()].count('running')";
        until("two run and the rest are queued", || stage.exec("lead", running) == "2");
        assert_eq!(stage.gates.arrivals(gate), 2);
        stage.gates.open(gate);
        stage.wait("lead");
        assert_eq!(stage.gates.arrivals(gate), 5);
    }
}

#[test]
fn a_child_that_waits_for_its_own_children_does_not_starve_them() {
    let stage = Stage::new();
    stage.configure("[runtime]\nmax_rlm_depth = 2");
    stage.settings(json!({ "rlm": { "admission": { "max_concurrent_children": 1 } } }));
    stage.model.script("lead", [cell("print(await (await rlm('middle')).result())")]);
    stage.model.script("middle", [cell("rlm('left'); rlm('right'); print(*await rlm.collect())")]);

    assert_eq!(stage.ask("lead"), "left right");
}

#[test]
fn only_roots_spawn_by_default() {
    let stage = stage_with_lead();
    stage.model.script("eager", [cell("await rlm('grandchild')")]);

    let answer = stage.exec("lead", "print(await (await rlm('eager', name='eager')).result())");

    answer.has("RuntimeError").has("max_rlm_depth");
    assert_eq!(stage.names(), ["lead", "eager"]);
}

#[test]
fn a_bad_spawn_says_why_and_admits_no_one() {
    let stage = stage_with_lead();
    stage.exec("lead", "await rlm('task', name='taken')");

    for (arguments, error, cause) in [
        ("'task', colour='red'", "TypeError", "colour"),
        ("'task', name='taken'", "RuntimeError", "already have a child"),
        ("'task', name='a/b'", "RuntimeError", "cannot be a name"),
        ("'task', node='atlantis'", "RuntimeError", "no node \"atlantis\""),
        ("'task', workspace='attic'", "RuntimeError", "no workspace \"attic\""),
        ("' '", "RuntimeError", "the prompt is empty"),
    ] {
        stage.raised("lead", &format!("await rlm({arguments})")).has(error).has(cause);
    }
    assert_eq!(stage.names(), ["lead", "taken"]);
}

#[test]
fn a_child_shares_the_folder_or_gets_an_empty_one_and_uses_the_child_model() {
    let stage = stage_with_lead();
    stage.configure("[runtime]\nchild_model = 'scripted/junior'");
    write(stage.work.join("here.txt"), "");
    stage.model.script("look", [cell("import os; print(os.listdir())")]);

    let seen = stage.exec("lead", "rlm('look'); rlm('look', workspace='empty'); print(*await rlm.collect())");

    assert_eq!(seen, "['here.txt'] []");
    assert_eq!(stage.model.last("look").body["model"], "junior");
}

#[test]
fn children_are_admitted_in_the_order_of_their_calls_however_long_each_takes_to_prepare() {
    let stage = stage_with_lead();
    let code =
        "for n in range(8): rlm(str(n), workspace=['worktree', 'empty'][n % 2])\nprint(*await rlm.collect())";
    assert_eq!(stage.exec("lead", code), "0 1 2 3 4 5 6 7");
}

#[test]
fn the_result_mode_decides_between_a_file_and_a_message() {
    let stage = stage_with_lead();

    for (mode, in_file, in_message) in
        [("file_and_message", true, true), ("file", true, false), ("message", false, true)]
    {
        stage.settings(json!({ "rlm": { "child_result_mode": mode } }));
        stage.exec("lead", "await rlm('the findings')");
        let notice = stage.wait("lead");
        let path = stage.exec("lead", "print((await rlm.list_subagents())[-1].result_path)");

        assert_eq!(read(&path) == "the findings", in_file, "{mode}: {path}");
        assert_eq!(notice.contains("the findings"), in_message, "{mode}: {notice}");
        assert!(in_message || notice.contains(&path), "{mode}: {notice}");
    }
}

#[test]
fn a_parent_observes_a_child_without_waking_it() {
    let stage = stage_with_lead();
    stage.model.script("worker", [cell("print('a long line of output')"), held("g", say("done"))]);
    stage.exec("lead", "await rlm('worker', name='worker')");
    stage.gates.reached("g");

    assert_eq!(stage.exec("lead", "(await agent_observe.get_agent('worker')).status"), "'running'");
    let recent = "[(m.role, m.text, m.truncated) for m in await agent_observe.recent_messages('worker', limit=2, max_chars=6)]";
    assert_eq!(stage.exec("lead", recent), "[('assistant', 'print(', True), ('tool', 'a long', True)]");
    let roster = "[(e.name, e.relationship, e.depth) for e in (await agent_observe.list_agents()).entries]";
    assert_eq!(stage.exec("lead", roster), "[('worker', 'child', 1)]");
    stage.raised("lead", "await agent_observe.get_agent('nobody')").has("nobody").has("You have: worker");
    assert_eq!(stage.model.requests("worker").len(), 2);
}

#[test]
fn recent_messages_count_only_messages() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("open('f', 'w').write('1')"), say("done")]);
    stage.ask("lead");
    let recent = "[m.text for m in await agent_observe.recent_messages('lead', limit=1)]";
    stage.ask("other");
    assert_eq!(stage.exec("other", recent), "['done']");
}
