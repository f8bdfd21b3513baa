//! The node is killed, terminated or replaced, and all work goes on.

use crate::support::*;

#[test]
fn after_a_kill_the_keeper_restarts_the_node_and_a_request_in_flight_is_sent_again() {
    let stage = Stage::new();
    stage.model.script("steady", [held("g", say("one answer"))]);
    let run = stage.start(&["-p", "steady"]);
    stage.gates.reached("g");
    let keeper = parent_of(stage.node_pid());

    stage.end_node(Signal::KILL);
    stage.gates.reached_by("g", 2);
    stage.gates.open("g");

    assert_eq!(run.end().ok(), "one answer");
    let requests = stage.model.all_requests();
    assert_eq!((requests.len(), &requests[0].body), (2, &requests[1].body));
    assert_eq!(stage.agents().len(), 1);
    assert_eq!(parent_of(stage.node_pid()), keeper);
}

#[test]
fn a_cell_in_flight_is_closed_and_never_run_again_and_its_processes_die() {
    let stage = Stage::new();
    let long = "
        import os, subprocess
        print(os.getpid(), subprocess.Popen(['sleep', '600']).pid, file=open('pids', 'w'), flush=True)
        await gate('g')";
    stage.model.script("steady", [cell("kept = 'still here'"), cell(long), cell("print(kept)")]);
    stage.spawn("steady");
    stage.gates.reached("g");
    until("the first cell is saved", || !stage.snapshots("steady").is_empty());

    stage.kill_keeper();

    read(stage.work.join("pids")).split_whitespace().for_each(|pid| until_dead(pid.parse().unwrap()));
    assert_eq!(stage.wait("steady"), "still here");
    stage.model.requests("steady")[2].news().has_in_order(&["interrupted", "Your kernel was replaced"]);
    assert_eq!(stage.gates.arrivals("g"), 1);
    stage.model.assert_only_appended("steady");
}

#[test]
fn children_their_queue_their_handles_and_waiting_mail_go_on() {
    let stage = Stage::new();
    stage.settings(json!({ "rlm": { "admission": { "max_concurrent_children": 1 } } }));
    let spawn = "children = [await rlm(task, name=task) for task in ('running', 'queued')]";
    stage.model.script("lead", [cell(spawn), gated("busy"), cell("print(*await rlm.collect(children))")]);
    stage.model.script("running", [held("g", say("ran"))]);
    stage.spawn("lead");
    stage.gates.reached("busy");
    until("the handles are saved", || !stage.snapshots("lead").is_empty());
    assert_eq!(stage.send("lead", "do not forget"), "queued");

    stage.kill_keeper();
    stage.gates.open("g");

    stage.wait("lead");
    stage.model.last("lead").results().has("ran queued");
    stage.model.last("lead").heard().has_once("do not forget");
    assert_eq!(stage.agents().len(), 3);
}

#[test]
fn every_receipt_is_honoured_once_whenever_the_kills_land() {
    let stage = Stage::new();
    stage.ask("target");
    let letters: Vec<String> = (0..24).map(|n| format!("<{n}>")).collect();

    std::thread::scope(|scope| {
        scope.spawn(|| letters.iter().for_each(|letter| drop(stage.send("target", letter))));
        for letter in letters.iter().step_by(6) {
            until("more mail has arrived", || stage.model.last("target").heard().contains(letter));
            stage.end_node(Signal::KILL);
        }
    });
    stage.wait("target");

    let heard = stage.model.last("target").heard();
    assert_eq!(heard.lines().filter(|line| line.starts_with('<')).collect::<Vec<_>>(), letters);
    stage.model.assert_only_appended("target");
}

#[test]
fn wait_and_follow_ride_out_a_kill_and_a_restart_with_no_entry_twice() {
    let stage = Stage::new();
    stage.model.script("steady", [held("first", cell("1")), held("second", cell("2")), say("the end")]);
    stage.spawn("steady");
    let (wait, follow) =
        (stage.start(&["wait", "steady"]), stage.start(&["log", "steady", "--follow", "--json"]));
    until("the follower has begun", || !follow.stdout().is_empty());

    stage.end_node(Signal::KILL);
    stage.gates.open("first");
    stage.gates.reached("second");
    let replaced = stage.node_pid();
    stage.ok(&["restart"]);
    assert!(!is_alive(replaced));
    stage.gates.open("second");

    assert_eq!(wait.end().ok(), "the end");
    until("the follower has caught up", || follow.stdout().contains("turn_ended"));
    assert_eq!(follow.stdout().trim_end(), stage.ok(&["log", "steady", "--json"]));
}

#[test]
fn after_sigterm_the_keeper_leaves_and_work_goes_on_at_the_next_start() {
    let stage = Stage::new();
    stage.model.script("steady", [cell("kept = 'still here'"), held("g", cell("print(kept)"))]);
    stage.spawn("steady");
    stage.gates.reached("g");
    let keeper = parent_of(stage.node_pid());

    stage.end_node(Signal::TERM);
    until_dead(keeper);
    stage.run(&["status"]).fails(1);
    stage.gates.open("g");

    assert_eq!(stage.wait("steady"), "still here");
}

#[test]
fn a_waiting_client_starts_a_node_when_the_keeper_was_killed_too() {
    let stage = Stage::new();
    stage.model.script("steady", [held("g", say("unbroken"))]);
    let run = stage.start(&["-p", "steady"]);
    stage.gates.reached("g");

    stage.kill_keeper();
    stage.gates.open("g");

    assert_eq!(run.end().ok(), "unbroken");
}

#[test]
fn an_exec_that_a_kill_cuts_short_fails_and_is_not_sent_again() {
    let stage = Stage::new();
    stage.ask("host");
    let exec = stage.start(&["exec", "host", "await __import__('gate').wait('g')"]);
    stage.gates.reached("g");

    stage.end_node(Signal::KILL);

    exec.end().fails(1).has("not sent again");
    stage.gates.open("g");
    assert_eq!(stage.exec("host", "1 + 1"), "2");
    assert_eq!(stage.gates.arrivals("g"), 1);
}

#[test]
fn a_start_wakes_only_the_agents_that_have_work() {
    let stage = Stage::new();
    stage.ask("finished");
    stage.model.script("busy", [held("g", say("done"))]);
    stage.spawn("busy");
    stage.gates.reached("g");

    stage.ok(&["restart"]);
    stage.gates.reached_by("g", 2);

    stage.ok(&["actors"]).has("agent busy").lacks("agent finished");
    assert_eq!(stage.agent("finished")["status"], "idle");
}

#[test]
fn a_childs_timeout_still_holds_after_a_kill() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("await rlm('stuck', timeout=2)"), say("waiting")]);
    stage.model.script("stuck", [held("never", say("too late"))]);
    stage.spawn("lead");
    until("the child is admitted", || stage.agents().len() == 2);

    stage.end_node(Signal::KILL);

    stage.wait("lead");
    stage.model.last("lead").heard().has_once("it timed out");
}
