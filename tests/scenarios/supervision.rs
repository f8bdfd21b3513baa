//! Crashing session workers on purpose, with `troupe actors kill`.

use crate::support::*;

/// How often the agent's session worker has been restarted.
fn restarts(stage: &Stage, agent: &str) -> u64 {
    fn find<'a>(actor: &'a Value, name: &str) -> Option<&'a Value> {
        let below = || actor["children"].as_array()?.iter().find_map(|child| find(child, name));
        text(&actor["name"]).starts_with(name).then_some(actor).or_else(below)
    }
    let tree = stage.run(&["actors", "--json"]).json();
    let worker = find(&tree, &format!("agent {agent} ")).and_then(|agent| find(agent, "session worker"));
    worker.and_then(|worker| worker["restarts"].as_u64()).unwrap()
}

#[test]
fn a_running_cell_and_waiting_mail_survive_their_workers_crash() {
    let stage = Stage::new();
    for task in ["victim", "bystander"] {
        stage.model.script(task, [cell("await gate('g'); print('ran to its end')")]);
        stage.spawn(task);
    }
    stage.gates.reached_by("g", 2);
    stage.send("victim", "waiting mail");

    stage.ok(&["actors", "kill", "victim"]);
    until("the worker is back", || restarts(&stage, "victim") == 1);
    assert_eq!(restarts(&stage, "bystander"), 0);
    stage.gates.open("g");

    assert_eq!(stage.wait("victim"), "ran to its end\nwaiting mail");
    assert_eq!(stage.wait("bystander"), "ran to its end");
    assert_eq!(stage.gates.arrivals("g"), 2);
}

#[test]
fn a_crashed_worker_sends_its_request_again() {
    let stage = Stage::new();
    stage.model.script("victim", [held("g", say("one answer"))]);
    stage.spawn("victim");
    stage.gates.reached("g");

    stage.ok(&["actors", "kill", "victim"]);
    stage.gates.reached_by("g", 2);
    stage.gates.open("g");

    assert_eq!(stage.wait("victim"), "one answer");
    stage.ok(&["log", "victim"]).has_once("one answer");
}

#[test]
fn a_cell_that_waits_for_a_child_rides_out_its_workers_crash() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("print(await (await rlm('slow')).result())")]);
    stage.model.script("slow", [held("g", say("worth the wait"))]);
    stage.spawn("lead");
    stage.gates.reached("g");

    stage.ok(&["actors", "kill", "lead"]);
    stage.gates.open("g");

    assert_eq!(stage.wait("lead"), "worth the wait");
}

#[test]
fn past_its_restart_budget_an_agent_fails_and_its_parent_is_told_once() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("await rlm('fragile', name='fragile')"), say("waiting")]);
    stage.model.script("fragile", [gated("g")]);
    stage.spawn("lead");
    stage.gates.reached("g");
    let node = stage.node_pid();

    for _ in 0..5 {
        stage.ok(&["actors", "kill", "fragile"]);
    }
    assert_eq!(stage.agent("fragile")["status"], "running");
    stage.ok(&["actors", "kill", "fragile"]);

    stage.wait("lead");
    stage.model.last("lead").heard().has_once("[notice from child fragile]\nIt failed");
    assert_eq!(stage.agent("fragile")["status"], "failed");
    assert_eq!(stage.node_pid(), node);
    stage.send("fragile", "up you get");
    stage.wait("fragile").has("up you get");
}
