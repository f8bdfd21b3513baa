//! What a node tells its operator: the recovery log, its own log and its metrics.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    path::Path,
};

use crate::support::*;

const RECOVERY_LOG: &str = "logs/recovery.log";
const QUICK_RETRIES: &str = "[harness.retry]\ninitial_delay_ms = 7\njitter_ms = 0";

/// The whole lines, since one may be on its way.
fn lines(path: impl AsRef<Path>) -> Vec<Value> {
    json_lines(read(path).rsplit_once('\n').map_or("", |(whole, _)| whole))
}

/// Waits for a line that has all the fields of `like`.
#[track_caller]
fn until_recorded(path: impl AsRef<Path>, like: Value) -> Value {
    let is_like = |line: &Value| like.as_object().unwrap().iter().all(|(name, value)| line[name] == *value);
    until_some(&format!("the recovery log has {like}"), || lines(&path).into_iter().find(is_like))
}

fn node_log(home: &Home) -> String {
    read(home.path.join("node.log"))
}

fn taken_port() -> (TcpListener, u16) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn until_serving(home: &Home, port: u16) {
    until("the metrics are served", || node_log(home).contains(&format!("127.0.0.1:{port}/metrics")));
}

fn serve_metrics(home: &Home) -> u16 {
    let (_, port) = taken_port();
    home.settings(json!({ "runtime": { "metrics_port": port } }));
    home.ok(&["list"]);
    until_serving(home, port);
    port
}

fn exchange(port: u16, request: &str) -> String {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

fn scrape(port: u16) -> String {
    exchange(port, "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
}

#[test]
fn a_retry_is_recorded_with_its_fault_attempt_and_delay() {
    let stage = Stage::new();
    stage.configure(&format!("[harness]\nname = 'night shift'\n{QUICK_RETRIES}"));
    let log = stage.work.join("deep/er/recovery.log");
    stage.settings(json!({
        "runtime": { "recovery_log_path": log },
        "fault_classification": { "service_unavailable": { "severity": 4 } },
    }));
    stage.model.script("shaky", [Step::Refuse(503, "down\nfor now")]);
    let id = stage.spawn("shaky");

    let line = until_recorded(&log, json!({ "event": "retry", "attempt": 1 }));

    let expected = json!({
        "agent": id, "harness": "night shift", "model": "scripted/main",
        "fault": "service_unavailable", "severity": 4, "delay_ms": 7,
    });
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(line[name], *value, "{line}"));
    text(&line["time"]).parse::<jiff::Timestamp>().unwrap();
}

#[test]
fn a_crashed_worker_is_recorded_and_counted() {
    let stage = Stage::new();
    let port = serve_metrics(&stage);
    stage.model.script("victim", [held("g", say("done"))]);
    let id = stage.spawn("victim");
    stage.gates.reached("g");

    stage.ok(&["actors", "kill", "victim"]);

    let like = json!({ "event": "restart", "part": "session worker", "agent": id });
    assert!(until_recorded(stage.path.join(RECOVERY_LOG), like)["delay_ms"].is_u64());
    scrape(port).has("troupe_restarts_total{part=\"session worker\"} 1\n");
}

#[test]
fn a_lost_kernel_and_its_restore_are_recorded_and_an_orderly_end_is_not() {
    let stage = Stage::new();
    let (set_up, die) = ("kept = 1; file = open('f', 'w')", "import os; os.kill(os.getpid(), 9)");
    stage.model.script("phoenix", [cell(set_up), cell(die), cell("kept")]);
    assert_eq!(stage.ask("phoenix"), "1");
    let id = stage.agent("phoenix")["id"].clone();
    stage.ok(&["restart"]);
    stage.ok(&["shutdown"]);

    let [lost, restored] = &lines(stage.path.join(RECOVERY_LOG))[..] else {
        panic!("{}", read(stage.path.join(RECOVERY_LOG)));
    };
    assert_eq!([&lost["event"], &lost["part"], &lost["agent"]], [&json!("restart"), &json!("kernel"), &id]);
    text(&lost["detail"]).has("its kernel");
    assert_eq!((&restored["event"], &restored["missing"]), (&json!("restore"), &json!(["file"])));
}

#[test]
fn kernels_that_end_with_a_forced_shutdown_are_not_recorded_as_lost() {
    let stage = Stage::new();
    stage.model.script("idle", [cell("kept = 1")]);
    stage.ask("idle");
    stage.model.script("busy", [gated("g")]);
    stage.spawn("busy");
    stage.gates.reached("g");
    stage.ok(&["shutdown", "--force"]);
    assert_eq!(read(stage.path.join(RECOVERY_LOG)), "");
}

#[test]
fn a_killed_node_and_the_work_that_it_interrupted_are_recorded() {
    let stage = Stage::new();
    stage.ask("idle");
    stage.model.script("busy", [held("g", say("done"))]);
    let id = stage.spawn("busy");
    stage.gates.reached("g");

    stage.end_node(Signal::KILL);
    stage.gates.open("g");
    stage.wait("busy");
    stage.ok(&["shutdown"]);

    let lines = lines(stage.path.join(RECOVERY_LOG));
    let restarts: Vec<Value> = lines.iter().map(|line| json!([line["part"], line["agent"]])).collect();
    assert_eq!(restarts, [json!(["node", null]), json!(["agent", id])]);
}

#[test]
fn a_recovery_log_that_cannot_be_written_is_told_once_and_stops_nothing() {
    let stage = Stage::new();
    write(stage.path.join("logs"), "a file where the folder should be");
    stage.model.script("victim", [held("g", say("done"))]);
    stage.spawn("victim");
    stage.gates.reached("g");
    stage.ok(&["actors", "kill", "victim"]);
    stage.gates.open("g");

    assert_eq!(stage.wait("victim"), "done");
    stage.run(&["-p", "warned"]).stderr.has("cannot write the recovery log");
    stage.ok(&["status"]).has("cannot write the recovery log");
    stage.run(&["doctor"]).stdout.has("cannot write the recovery log");
    std::fs::remove_file(stage.path.join("logs")).unwrap();
    stage.ok(&["status"]).lacks("recovery log");
    stage.ok(&["shutdown"]);
    node_log(&stage).has_once("cannot write the recovery log").has("recovery_log_path");
}

#[test]
fn the_logs_level_follows_edits() {
    let stage = Stage::new();
    stage.ask("quiet");
    node_log(&stage).has("INFO").lacks("DEBUG");

    stage.settings(json!({ "runtime": { "log_level": "DEBUG" } }));
    stage.ok(&["list"]);
    until("the level is set", || node_log(&stage).contains("level=debug"));
    stage.ask("loud");

    node_log(&stage).has_once("a model request has ended model=\"scripted/main\"");
}

#[test]
fn a_running_node_rotates_its_log_and_its_keeper_writes_on() {
    let stage = Stage::new();
    stage.ok(&["list"]);
    let mut log = std::fs::OpenOptions::new().append(true).open(stage.path.join("node.log")).unwrap();
    log.write_all("filler\n".repeat(2_400_000).as_bytes()).unwrap();

    serve_metrics(&stage);
    stage.end_node(Signal::KILL);

    until("the keeper has written", || node_log(&stage).contains("keeper: the node ended"));
    assert!(!node_log(&stage).contains("filler"));
    assert!(read(stage.path.join("node.log.old")).contains("filler"));
}

#[test]
fn the_metrics_count_requests_tokens_mail_kernels_and_agents() {
    let stage = Stage::new();
    let port = serve_metrics(&stage);
    stage.model.script("lead", [cell("await (await rlm('helper')).result()")]);
    stage.ask("lead");
    stage.send("lead", "one more thing");
    stage.wait("lead");

    let tokens = |side| stage.agents().iter().map(|row| row["usage"][side].as_u64().unwrap()).sum::<u64>();
    let requests = stage.model.all_requests().len();
    scrape(port)
        .has("200 OK")
        .has(&format!("troupe_model_requests_total{{model=\"scripted/main\",outcome=\"ok\"}} {requests}\n"))
        .has(&format!("troupe_tokens_total{{model=\"scripted/main\",type=\"input\"}} {}\n", tokens("input")))
        .has("troupe_breaker_state{kind=\"model\",name=\"scripted/main\"} 0\n")
        .has("troupe_mail_sent_total 1\n")
        .has("troupe_mail_delivered_total 3\n")
        .has("troupe_cells_total{status=\"ok\"} 1\n")
        .has("troupe_kernels{state=\"live\"} 1\n")
        .has("troupe_agents{status=\"idle\"} 2\n");
}

#[test]
fn the_metrics_show_an_outage() {
    let stage = Stage::new();
    stage.configure(&format!("{QUICK_RETRIES}\n[harness.circuit_breaker]\nfail_threshold = 3"));
    let port = serve_metrics(&stage);
    stage.model.script("stuck", [(); 3].map(|()| Step::Refuse(503, "down")));
    stage.spawn("stuck");

    until_recorded(stage.path.join(RECOVERY_LOG), json!({ "event": "breaker", "state": "open" }));

    scrape(port)
        .has("troupe_breaker_state{kind=\"model\",name=\"scripted/main\"} 2\n")
        .has("troupe_retries_total{fault=\"service_unavailable\",kind=\"model\",name=\"scripted/main\"} 2\n");
}

#[test]
fn the_metrics_port_follows_edits_and_one_in_use_is_waited_for() {
    let stage = Stage::new();
    let first = serve_metrics(&stage);
    let node = stage.node_pid();
    exchange(first, "GET /other HTTP/1.1\r\n\r\n").has("404").has("/metrics");
    exchange(first, "not HTTP\r\n\r\n").has("400");

    let (taken, second) = taken_port();
    stage.settings(json!({ "runtime": { "metrics_port": second } }));
    stage.ask("undisturbed");
    until("it warns", || node_log(&stage).contains(&format!("cannot serve metrics on 127.0.0.1:{second}")));
    until("the first port is free", || TcpListener::bind((Ipv4Addr::LOCALHOST, first)).is_ok());

    until("status warns", || stage.ok(&["status"]).contains("cannot serve metrics"));

    drop(taken);
    until_serving(&stage, second);
    scrape(second).has("troupe_agents{status=\"idle\"} 1\n");

    stage.settings(json!({}));
    stage.ok(&["list"]);
    until("the port is free", || TcpListener::bind((Ipv4Addr::LOCALHOST, second)).is_ok());
    assert_eq!(stage.node_pid(), node);
}

#[test]
fn metrics_are_served_at_the_given_address_and_tell_of_the_cluster() {
    let stage = Stage::new();
    let near = stage.listen();
    let (far, _node) = stage.join("far");
    let (_, port) = taken_port();
    far.settings(json!({ "runtime": { "metrics_address": format!("127.0.0.1:{port}") } }));
    far.until_node("near", "up");
    until("they are served", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
    until("there is a quorum", || scrape(port).contains("troupe_quorum 1\n"));
    scrape(port).has("troupe_peer_up{peer=\"near\"} 1\n").has("troupe_reviews_open 0\n");

    near.kill();
    far.until_node("near", "down");

    scrape(port).has("troupe_peer_up{peer=\"near\"} 0\n").has("troupe_quorum 0\n");
}
