//! `troupe command`: settings, usage, and roots made from other agents.

use troupe_protocol::client::VERSION;

use crate::support::*;

fn lead() -> Stage {
    let stage = Stage::new();
    stage.model.script("lead", [cell("total = 6 * 7"), say("first"), cell("print(total)"), say("second")]);
    stage.ok(&["-p", "--name", "lead", "--thinking", "low", "--append-system-prompt", "Be brief.", "lead"]);
    stage
}

#[test]
fn the_model_effort_name_and_budget_are_shown_and_changed() {
    let stage = lead();
    let command = |line| stage.ok(&["command", "lead", line]);
    command("/effort").has("is low");
    command("/effort high").has("is high");
    command("/model other").has("/other");
    command("/budget 90k").has("90000 tokens");
    command("/budget off").has("no budget");
    command("/name chief").has("chief");

    stage.ok(&["-p", "-c", "--budget", "70000", "go on"]);
    assert_eq!(stage.model.last("lead").body["model"], "other");
    assert_eq!(stage.agent("chief")["thinking"], "high");
    assert_eq!(stage.agent("chief")["budget"]["limit"], 70_000);
}

#[test]
fn a_wrong_command_is_bad_usage_and_a_clients_action_says_what_to_run() {
    let stage = lead();
    stage.run(&["command", "lead", "/usgae"]).fails(2).has("/usage");
    stage.run(&["command", "lead", "/budget -1"]).fails(2).has("positive");
    stage.run(&["command", "lead", "/fork lead"]).fails(2).has("another name");
    stage.run(&["command", "nobody", "/help"]).fails(1);
    stage.ok(&["command", "lead", "/help"]).has("/goal").has("/quit");
    stage.ok(&["command", "lead", "/login openai"]).has("troupe login openai");
    stage.ok(&["command", "lead", "/resume"]).has("lead").has("--resume");
    assert_eq!(stage.run(&["command", "lead", "/quit", "--json"]).json()["action"]["type"], "quit");
    assert_eq!(stage.names(), ["lead"]);
}

#[test]
fn usage_covers_the_tree_and_commands_work_from_any_node() {
    let stage = Stage::new();
    let _first = stage.listen();
    let (far, _second) = stage.join("far");
    stage.model.charge(998);
    stage.model.script("help", [say("helped")]);
    stage.model.script("lead", [cell("await rlm('help', name='aide', node='far').result()"), say("done")]);
    stage.ok(&["-p", "--name", "lead", "--budget", "500000", "lead"]);

    let total = format!("total: {} tokens", stage.model.all_requests().len() * 1_000);
    until("the far node has every row", || far.ok(&["command", "lead", "/usage"]).contains(&total));
    far.ok(&["command", "lead", "/usage"]).has("far").has("  aide").has("500000 tokens");
    far.ok(&["command", "lead", "/budget 600000"]).has("600000");
    stage.ok(&["command", "aide", "/fork solo"]);
    stage.until_listed("solo", "node", "far");
    assert_eq!(stage.agent("solo")["parent"], Value::Null);
    assert_eq!(stage.exec("solo", "1 + 1").trim(), "2");
}

#[test]
fn a_new_root_is_idle_until_its_first_message_which_is_its_task() {
    let stage = lead();
    stage.model.script("fresh", [say("begun")]);
    stage.ok(&["command", "lead", "/new second"]);
    stage.end_node(Signal::KILL);

    let second = stage.agent("second");
    assert_eq!((&second["status"], &second["settled"]), (&json!("idle"), &json!(true)));
    assert_eq!((&second["thinking"], &second["cwd"]), (&json!("low"), &stage.agent("lead")["cwd"]));
    assert_eq!(stage.wait("second"), "");
    assert_eq!(stage.model.all_requests().len(), 2);

    stage.send("second", "fresh");
    assert_eq!(stage.wait("second"), "begun");
    assert_eq!(stage.model.last("fresh").heard(), "[task from user]\nfresh");
    stage.model.last("fresh").system().has("Be brief.");
}

#[test]
fn a_fork_has_the_history_and_variables_and_goes_its_own_way() {
    let stage = lead();
    stage.exec("lead", "total += 1");
    stage.ok(&["command", "lead", "/fork twin"]);
    let log = |agent| json_lines(&stage.ok(&["log", agent, "--json"]));
    let places = |agent| {
        log(agent).iter().map(|entry| (entry["seq"].clone(), entry["at"].clone())).collect::<Vec<_>>()
    };
    assert!(places("twin").starts_with(&places("lead")));
    assert_eq!(stage.agent("twin")["usage"]["input"], 0);
    stage.ok(&["delete", "lead"]);
    stage.end_node(Signal::KILL);

    stage.send("twin", "go on");
    assert_eq!(stage.wait("twin"), "second");
    stage.model.last("lead").results().has("43");
    stage.model.last("lead").heard().has("stayed behind");
}

#[test]
fn a_fork_in_the_middle_of_a_cell_closes_its_call() {
    let stage = Stage::new();
    stage.model.script("lead", [gated("g"), say("done")]);
    stage.ok(&["spawn", "--name", "lead", "lead"]);
    stage.gates.reached("g");
    stage.ok(&["command", "lead", "/fork twin"]);

    stage.send("twin", "go on");
    assert_eq!(stage.wait("twin"), "done");
    stage.model.last("lead").results().has("had no result");
    assert_eq!(stage.agent("lead")["status"], "running");
}

#[test]
fn a_fork_of_a_compacted_agent_stays_compacted() {
    let stage = lead();
    stage.ok(&["command", "lead", "/compact"]).has("too little");
    stage.ok(&["log", "lead", "--json"]).lacks(r#""type":"compacted""#);
    stage.ok(&["command", "lead", "/compact the total"]);
    until("it is compacted", || stage.ok(&["log", "lead", "--json"]).contains(r#""type":"compacted""#));
    stage.ok(&["command", "lead", "/fork twin"]);
    stage.ok(&["log", "twin", "--json"]).has(r#""type":"compacted""#);
    stage.exec("twin", "await history.search('6 * 7')").has("total = 6 * 7");
}

#[test]
fn a_client_starts_a_root_with_no_prompt_and_a_command_sent_again_acts_once() {
    let stage = lead();
    let call = |request: &Value| Socket::greet(&stage, VERSION).call(request);
    let root = json!({ "cwd": stage.work, "name": "blank" });
    let mut socket = Socket::greet(&stage, VERSION);
    socket.write(&json!({ "type": "start", "command": "00000000000000a1", "root": root }));
    until("the root is born", || stage.names().contains(&"blank".to_owned()));
    stage.until_listed("blank", "settled", true);

    let fork = json!({ "type": "command", "command": "00000000000000a2", "agent": "lead", "line": "/fork" });
    let first = call(&fork)["action"]["agent"]["id"].clone();
    stage.end_node(Signal::KILL);
    assert_eq!(stage.agents().len(), 3);
    assert!(first.is_string());
    assert_eq!(call(&fork)["action"]["agent"]["id"], first);
    assert_eq!(stage.agents().len(), 3);
    assert_eq!(stage.model.all_requests().len(), 2);
}
