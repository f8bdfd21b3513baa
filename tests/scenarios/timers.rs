//! Heartbeats and schedules.

use crate::support::*;

fn until_heard(stage: &Stage, task: &str, part: &str, times: usize) {
    until(&format!("{task} has heard {part:?} {times} times"), || {
        stage.model.last(task).heard().matches(part).count() >= times
    });
}

fn schedules(home: &Home, options: &[&str]) -> Vec<Value> {
    serde_json::from_value(home.run(&[&["schedule", "list", "--json"], options].concat()).json()).unwrap()
}

#[test]
fn a_sleeping_agent_is_woken_for_its_schedule_and_a_restart_wakes_no_other() {
    let stage = Stage::new();
    let node = stage.serve(&[]);
    for task in ["soon", "later"] {
        stage.ask(task);
    }
    let yearly = stage.ok(&["schedule", "add", "later", "in 300d", "--", "next", "year"]);
    until("both sleep", || !stage.ok(&["actors"]).contains("agent later"));
    stage.ok(&["schedule", "add", "soon", "in", "3s", "--", "check the build"]);
    node.kill();

    let _node = stage.serve(&[]);
    stage.ok(&["actors"]).has("heartbeats").lacks("agent later");
    until_heard(&stage, "soon", "check the build", 1);
    stage.wait("soon");
    stage.ok(&["log", "soon"]).has_once("tick from user's schedule");
    stage.ok(&["schedule", "list"]).has(&yearly).has("next year").lacks("check the build");
    assert_eq!(schedules(&stage, &["--all", "--agent", "soon"])[0]["status"], "completed");
    stage.ok(&["schedule", "cancel", &yearly]);
    stage.run(&["schedule", "cancel", &yearly]).fails(1).has("cancelled");
    assert_eq!(schedules(&stage, &[]).len(), 0);
}

#[test]
fn the_users_heartbeat_is_out_of_the_agents_reach_and_a_stop_ends_both() {
    let stage = Stage::new();
    stage.ask("root");
    let slash = |line| stage.ok(&["command", "root", line]);
    slash("/heartbeat every 1h replaced");
    slash("/heartbeat every 1s --follow-up look around").has("active").has("follow-up");
    until_heard(&stage, "root", "[tick from user's heartbeat", 1);
    stage.ok(&["actors", "kill", "root"]);
    until_heard(&stage, "root", "look around", 3);
    slash("/heartbeat pause").has("paused");

    let users = text(&schedules(&stage, &["--all"])[0]["id"]);
    assert_eq!(stage.exec("root", "await rlm_heartbeat.list(True)"), "{'heartbeats': []}");
    for call in [format!("delete('{users}')"), format!("update('{users}', status='resume')")] {
        stage.raised("root", &format!("await rlm_heartbeat.{call}")).has("RuntimeError").has("no heartbeat");
    }
    stage
        .exec("root", "made = await rlm_heartbeat.create(instruction='mine', label='tests'); made")
        .has("every 5m");
    stage.exec("root", "await rlm_heartbeat.update(made['heartbeat']['id'], interval='2h')").has("7200000");
    slash("/heartbeats").has("look around").has("mine").lacks("replaced");
    slash("/heartbeat resume").has("active");
    slash("/heartbeat clear");
    slash("/heartbeat status").has("No heartbeat");

    slash("/heartbeat every 1h again");
    stage.ok(&["stop", "root"]);
    stage.run(&["schedule", "add", "root", "in 1h", "--", "x"]).fails(1).has("troupe send");
    stage.send("root", "go on");
    slash("/heartbeats").has("No heartbeat");
}

#[test]
fn a_remote_childs_timers_move_with_it_and_keep_the_users_zone() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, _node) = stage.join("far");
    stage.model.script("boss", [cell("await rlm('kid', name='kid', node='far', workspace='empty')")]);
    stage.ask("boss");
    let add = ["schedule", "add", "kid", "0 0 1 7 *", "--json", "--", "summer"];
    let added = stage.run_with(&[("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")], &add).json();
    assert_eq!(added["next_run"].as_u64().unwrap() / 3_600_000 % 24, 22, "midnight in summer time");
    stage.exec("kid", "await rlm_heartbeat.create('pulse', interval='1s')");
    until_heard(&stage, "kid", "pulse", 1);

    stage.ok(&["move", "kid", "--to", "near"]);
    until_heard(&stage, "kid", "pulse", stage.model.last("kid").heard().matches("pulse").count() + 2);
    assert_eq!(schedules(&far, &[]), std::slice::from_ref(&added));
    far.ok(&["schedule", "cancel", &text(&added["id"])]);
    far.ok(&["delete", "kid"]);
    assert_eq!(schedules(&stage, &["--all"]).len(), 0);
}

#[test]
fn bad_input_is_refused_with_its_cause_and_sets_nothing() {
    let stage = Stage::new();
    stage.ask("root");
    let add = |when: &str, prompt: &str| stage.run(&["schedule", "add", "root", when, "--", prompt]).fails(2);
    add("every 0s", "x").has("at least 1 second");
    add("in a while", "x").has("not an interval");
    add("61 * * * *", "x").has("not a cron line");
    add("2001-01-01 10:00", "x").has("in the past");
    add("in 1h", " ").has("empty");
    add("in 1h", &"x".repeat(40_000)).has("32 KiB");
    let daily = ["schedule", "add", "root", "0 9 * * *", "--", "x"];
    stage.run_with(&[("TZ", "Mars/Olympus")], &daily).fails(2).has("Mars/Olympus");
    stage.run(&["schedule", "cancel", "nothing"]).fails(1).has("troupe schedule list");
    stage.run(&["command", "root", "/heartbeat every -5m x"]).fails(2).has("at least 1 second");
    stage.raised("root", "await rlm_heartbeat.create('x', interval='soon')").has("not an interval");
    stage.raised("root", "await rlm_heartbeat.create('x', every='1m')").has("TypeError");
    assert_eq!(schedules(&stage, &["--all"]).len(), 0);
}
