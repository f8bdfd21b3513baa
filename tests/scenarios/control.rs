//! The user's hand on an agent: interrupt, stop, delete, rename, and coming back to it.

use crate::support::*;

/// `lead` and its child `worker`, each in a cell at the gate `g`, with a variable `pid`.
fn stage_with_busy_family() -> Stage {
    let stage = Stage::new();
    let note_pid = |name: &str| {
        format!("import os; pid = os.getpid(); print(pid, file=open('{name}.pid', 'w'), flush=True)")
    };
    stage
        .model
        .script("lead", [cell(&(note_pid("lead") + "; await rlm('worker', name='worker')")), gated("g")]);
    stage.model.script("worker", [cell(&note_pid("worker")), gated("g")]);
    stage
}

fn until_kernels_are_dead(stage: &Stage) {
    for name in ["lead.pid", "worker.pid"] {
        until_dead(read(stage.work.join(name)).trim().parse().unwrap());
    }
}

#[test]
fn an_interrupt_ends_the_turn_and_keeps_the_variables() {
    let stage = Stage::new();
    stage.model.script("busy", [cell("progress = 7\nawait gate('g')"), cell("progress")]);
    let run = stage.start(&["-p", "--name", "busy", "busy"]);
    stage.gates.reached("g");

    stage.ok(&["interrupt", "busy"]);

    run.end().fails(130).has("interrupted");
    assert_eq!(stage.model.requests("busy").len(), 1);
    assert_eq!(stage.ok(&["-p", "-c", "go on"]), "7");
    stage.model.assert_only_appended("busy");
}

#[test]
fn an_interrupt_abandons_a_model_request() {
    let stage = Stage::new();
    stage.model.script("thinker", [held("g", cell("print('stale')"))]);
    stage.spawn("thinker");
    stage.gates.reached("g");

    stage.ok(&["interrupt", "thinker"]);
    stage.run(&["wait", "thinker"]).fails(130);
    stage.model.script("thinker", [say("fresh")]);
    stage.gates.open("g");

    assert_eq!(stage.ok(&["-p", "-c", "think again"]), "fresh");
    stage.ok(&["log", "thinker"]).lacks("stale");
}

#[test]
fn a_stop_ends_descendants_and_kernels_and_the_next_message_resumes() {
    let stage = stage_with_busy_family();
    stage.spawn("lead");
    stage.gates.reached_by("g", 2);

    stage.ok(&["stop", "lead"]);

    until_kernels_are_dead(&stage);
    assert!(stage.agents().iter().all(|agent| agent["status"] == "stopped"));
    assert_eq!(stage.run(&["list", "--json"]).json(), json!([]));
    stage.run(&["wait", "lead"]).fails(1).has("stopped");

    stage.send("lead", "wake up");
    stage.wait("lead").has("wake up");
    assert_eq!(stage.exec("lead", "pid"), read(stage.work.join("lead.pid")).trim());
    assert_eq!(stage.agent("worker")["status"], "stopped");
}

#[test]
fn ctrl_c_stops_the_family() {
    let stage = stage_with_busy_family();
    let run = stage.start(&["-p", "--name", "lead", "lead"]);
    stage.gates.reached_by("g", 2);

    signal(run.pid(), Signal::INT);

    run.end().fails(130);
    until_kernels_are_dead(&stage);
    assert!(stage.agents().iter().all(|agent| agent["status"] == "stopped"));
}

#[test]
fn a_closed_terminal_leaves_the_agent_at_work() {
    let stage = Stage::new();
    stage.model.script("loyal", [held("g", say("finished"))]);
    let run = stage.start(&["-p", "--name", "loyal", "loyal"]);
    stage.gates.reached("g");

    signal(run.pid(), Signal::HUP);
    assert_ne!(run.end().code, Some(0));
    stage.gates.open("g");

    assert_eq!(stage.wait("loyal"), "finished");
}

#[test]
fn a_deletion_takes_the_family_and_its_folders_but_not_the_users_files() {
    let stage = stage_with_busy_family();
    stage.spawn("lead");
    stage.gates.reached_by("g", 2);
    let follower = stage.start(&["log", "lead", "--follow"]);
    until("the follower has begun", || !follower.stdout().is_empty());

    stage.ok(&["delete", "lead"]);

    follower.end().ok();
    until_kernels_are_dead(&stage);
    until("the session folders are gone", || files_under(stage.path.join("sessions")).is_empty());
    assert_eq!(files_under(&stage.work).len(), 2);
    stage.ok(&["restart"]);
    assert!(stage.agents().is_empty());
}

#[test]
fn a_renamed_child_answers_to_its_new_name_only() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("rlm('a', name='old'); rlm('b', name='other'); await rlm.collect()")]);
    stage.ask("lead");

    stage.run(&["rename", "old", "other"]).fails(2).has("sibling");
    stage.ok(&["rename", "lead/old", "новое имя"]);

    stage.run(&["log", "old"]).fails(1);
    stage.exec("lead", "await agent_message.send('hello', receiver_role='child', receiver_name='новое имя')");
    stage.wait("lead");
    stage.model.last("lead").heard().has_once("[notice from child новое имя]");
    stage.model.assert_only_appended("a");
}

#[test]
fn dash_c_continues_this_folders_latest_root() {
    let stage = Stage::new();
    stage.run(&["-p", "-c", "anyone?"]).fails(1).has("no root");
    stage.ask("older");
    stage.ask("newer");
    stage.ok(&["-p", "elsewhere", "--cwd", ".."]);
    stage.ok(&["restart"]);

    stage.ok(&["-p", "-c", "where were we"]).has("where were we");

    stage.model.last("newer").heard().has("where were we");
    assert_eq!(stage.agents().len(), 3);
}

#[test]
fn resume_takes_a_name_or_follows_the_strategy() {
    let stage = Stage::new();
    stage.ask("older");
    stage.ask("newer");

    stage.ok(&["-p", "by name", "--resume", "older"]);
    stage.run(&["-p", "which one", "--resume"]).fails(2).has("older").has("newer");
    stage.settings(json!({ "session": { "resume_strategy": "latest" } }));
    stage.ok(&["-p", "most recently active", "--resume"]);

    stage.model.last("older").heard().has_in_order(&["by name", "most recently active"]).lacks("which one");
    assert_eq!(stage.model.requests("newer").len(), 1);
}

#[test]
fn dash_c_still_finds_the_latest_root_after_a_shutdown() {
    let stage = Stage::new();
    for name in ["first", "second", "third", "fourth"] {
        stage.ask(name);
    }
    stage.ok(&["-p", "the latest work", "--resume", "second"]);
    stage.ok(&["stop", "first"]);
    stage.ok(&["shutdown"]);

    stage.ok(&["-p", "-c", "where were we"]);

    stage.model.last("second").heard().has("where were we");
}
