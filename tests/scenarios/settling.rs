//! When a family counts as done, and what a parent is told on the way.

use crate::support::*;

#[test]
fn a_run_lasts_until_the_childs_one_notice_has_been_answered() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("await rlm('scout', name='scout')"), say("waiting")]);
    stage.model.script("scout", [cell("1"), held("g", say("all clear"))]);

    let mut run = stage.start(&["-p", "--name", "lead", "lead"]);
    stage.until_listed("lead", "activity", "waiting for 1 child");
    assert!(run.is_running());
    stage.gates.open("g");

    run.end().ok().has("all clear");
    stage.model.last("lead").heard().has_once("[notice from child scout]");
    assert_eq!(stage.model.requests("lead").len(), 3);
}

#[test]
fn a_child_whose_last_cell_wrote_to_its_parent_gives_no_notice() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("await rlm('scout', name='scout')"), say("waiting")]);
    stage.model.script("scout", [cell("await agent_message.send('my report', receiver_role='parent')")]);

    stage.ask("lead");

    stage.model.last("lead").heard().has_once("[mail from child scout]\nmy report").lacks("notice");
}

#[test]
fn a_child_that_ends_its_turn_to_wait_for_its_own_is_not_settled() {
    let stage = Stage::new();
    stage.configure("[runtime]\nmax_rlm_depth = 2");
    stage.model.script("lead", [cell("await rlm('middle', name='middle')"), say("waiting")]);
    stage.model.script("middle", [cell("await rlm('leaf', name='leaf')"), say("not yet"), say("for real")]);
    stage.model.script("leaf", [held("g", say("leaf done"))]);

    stage.spawn("lead");
    stage.until_listed("middle", "activity", "waiting for 1 child");
    assert_eq!(stage.agent("middle")["settled"], false);
    assert_eq!(stage.exec("lead", "(await rlm.list_subagents())[0].status"), "'running'");
    stage.gates.open("g");

    stage.wait("lead").has("for real");
    stage.model.last("lead").heard().has_once("[notice from").lacks("not yet").lacks("leaf done");
    stage.ok(&["log", "lead/middle/leaf"]).has("leaf done");
}

#[test]
fn a_child_that_overflows_its_context_gives_its_parent_one_failure() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("child = await rlm('glutton', name='glutton')"), say("waiting")]);
    let farewell = cell("await agent_message.send('halfway', receiver_role='parent')");
    stage.model.script("glutton", [farewell, Step::Refuse(400, "maximum context length exceeded")]);

    stage.ask("lead");

    stage.model.last("lead").heard().has_once("[notice from child glutton]\nIt failed").has("context");
    stage.raised("lead", "await child.result()").has("RuntimeError").has("glutton failed");
    assert_eq!(stage.agent("glutton")["status"], "failed");
}

#[test]
fn a_childs_reply_wakes_a_parent_that_was_interrupted() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("child = await rlm('scout')\nawait gate('busy')")]);
    stage.model.script("scout", [held("g", say("news at last"))]);
    stage.spawn("lead");
    stage.gates.reached("busy");

    stage.ok(&["interrupt", "lead"]);
    stage.until_listed("lead", "status", "idle");
    stage.gates.open("g");

    stage.wait("lead").has("news at last");
}

#[test]
fn fifty_replies_at_once_are_all_accepted_and_arrive_together() {
    let stage = Stage::new();
    stage.settings(json!({ "rlm": { "admission": { "max_concurrent_children": 50 } } }));
    stage
        .model
        .script("lead", [cell("for n in range(50): await rlm('reply', name=f'c{n}')\nawait gate('busy')")]);
    stage.model.script("reply", [held("all", say("present"))]);
    stage.spawn("lead");
    stage.gates.reached_by("all", 50);

    stage.gates.open("all");
    stage.until_listed("lead", "waiting", 50);
    stage.gates.open("busy");

    stage.wait("lead").has_times("present", 50);
    assert_eq!(stage.model.requests("lead").len(), 2);
}

#[test]
fn finished_children_live_on_disk_until_mail_wakes_them() {
    let stage = Stage::new();
    stage
        .model
        .script("lead", [cell("for n in range(200): rlm('job', name=f'c{n}')\nlen(await rlm.collect())")]);
    assert_eq!(stage.ask("lead"), "200");

    until("no child has an actor", || !stage.ok(&["actors"]).contains("agent c"));

    stage.send("c7", "one more thing");
    assert_eq!(stage.wait("c7"), "one more thing");
    stage.model.assert_only_appended("lead");
}

#[test]
fn mail_between_siblings_keeps_the_family_unsettled() {
    let stage = Stage::new();
    let spawn = "await (await rlm('second', name='second')).result(); await rlm('first', name='first')";
    let pass = "await agent_message.send('your turn', receiver_role='sibling', receiver_name='second')";
    stage.model.script("lead", [cell(spawn)]);
    stage.model.script("first", [cell(pass), say("passed on")]);
    stage.model.script("second", [say("ready"), held("g", say("second thoughts"))]);

    let mut run = stage.start(&["-p", "--name", "lead", "lead"]);
    stage.until_listed("first", "settled", true);
    stage.until_listed("lead", "status", "idle");
    assert!(run.is_running());
    stage.gates.open("g");

    run.end().ok().has("second thoughts");
    stage.model.last("second").heard().has_once("[mail from sibling first]\nyour turn");
}

#[test]
fn a_cell_that_waits_for_a_child_learns_when_the_user_ends_it() {
    let stage = Stage::new();
    stage.model.script("stuck", [held("never", say("too late"))]);

    for (round, (command, cause)) in
        [("interrupt", "interrupted"), ("stop", "stopped"), ("delete", "deleted")].into_iter().enumerate()
    {
        let child = format!("to-{command}");
        stage.model.script(command, [cell(&format!("await (await rlm('stuck', name='{child}')).result()"))]);
        stage.spawn(command);
        stage.gates.reached_by("never", round + 1);

        stage.ok(&[command, &child]);

        stage.wait(command);
        stage.model.last(command).results().has("RuntimeError").has(cause);
    }
}
