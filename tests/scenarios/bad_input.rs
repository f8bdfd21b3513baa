//! Mistakes and junk get a clear error, and the node keeps running.

use std::{fs, os::unix::net::UnixListener};

use troupe_protocol::client::VERSION;

use crate::support::*;

#[test]
fn with_no_provider_the_error_says_what_to_set_and_a_later_export_is_enough() {
    let stage = Stage::new();
    fs::remove_file(stage.path.join("config.toml")).unwrap();
    stage.ok(&["list"]);
    let node = stage.node_pid();

    stage.run(&["-p", "hello"]).fails(2).has("OPENAI_API_KEY");

    let exported =
        stage.run_with(&[("OPENAI_BASE_URL", &stage.model.url())], &["-p", "hello", "--model", "local"]);
    assert_eq!(exported.ok(), "hello");
    assert_eq!(stage.node_pid(), node);
}

#[test]
fn with_no_python_the_error_says_how_to_get_one() {
    let stage = Stage::new();
    let nowhere = stage.root.join("nowhere").display().to_string();
    let bare = [("PATH", &*nowhere), ("XDG_CACHE_HOME", &nowhere), ("TROUPE_KERNEL_PYTHON", "")];

    stage.run_with(&bare, &["-p", "hello"]).fails(2).has("no Python").has("TROUPE_KERNEL_PYTHON");
    let node = stage.node_pid();
    stage
        .run_with(&[("TROUPE_KERNEL_PYTHON", "/no/such/python")], &["-p", "hello"])
        .fails(2)
        .has("/no/such/python");

    assert!(stage.agents().is_empty());
    stage.model.script("sum", [cell("1 + 1")]);
    assert_eq!(stage.ask("sum"), "2");
    assert_eq!(stage.node_pid(), node);
}

#[test]
fn every_command_names_an_unknown_agent() {
    let stage = Stage::new();
    stage.ask("real");

    for command in ["wait", "log", "interrupt", "stop", "delete"] {
        stage.run(&[command, "ghost"]).fails(1).has("no agent \"ghost\"");
    }
    for command in ["send", "exec", "rename"] {
        stage.run(&[command, "ghost", "word"]).fails(1).has("no agent \"ghost\"");
    }
    stage.run(&["actors", "kill", "ghost"]).fails(1).has("ghost");
    stage.run(&["wait", "real@atlantis"]).fails(1).has("atlantis");
}

#[test]
fn an_ambiguous_agent_is_refused_with_the_candidates() {
    let stage = Stage::new();
    let (first, second) = (stage.spawn("twin"), stage.spawn("twin"));

    stage.run(&["stop", "twin"]).fails(2).has("ambiguous").has(&first).has(&second);

    assert_eq!(stage.wait(&first[..8]), "twin");
}

#[test]
fn bad_usage_is_exit_2_and_starts_no_agent() {
    let stage = Stage::new();

    for (arguments, cause) in [
        (&["-p", "hi", "--colour"][..], "--colour"),
        (&["-p", " "], "prompt"),
        (&["-p", "hi", "@absent.txt"], "absent.txt"),
        (&["-p", "hi", "--context", "absent.txt"], "absent.txt"),
        (&["-p", "hi", "--cwd", "absent"], "absent"),
        (&["-p", "hi", "--name", "a/b"], "a/b"),
        (&["-p", "hi", "--provider", "absent"], "absent"),
        (&["send", "anyone", "hi", "--mode", "shout"], "follow_up"),
        (&["wait", "anyone", "--timeout", "soon"], "soon"),
        (&["serve", "--label", "bare"], "KEY=VALUE"),
    ] {
        stage.run(arguments).fails(2).has(cause);
    }
    assert!(stage.agents().is_empty());
}

#[test]
fn a_wrong_configuration_value_names_file_and_key_and_spares_the_work_in_flight() {
    let stage = Stage::new();
    stage.model.script("worker", [held("g", cell("1")), say("finished")]);
    let run = stage.start(&["-p", "worker"]);
    stage.gates.reached("g");

    stage.configure("[runtime]\nmax_rlm_depth = 'deep'");
    stage.run(&["list"]).fails(2).has("config.toml").has("max_rlm_depth");
    stage.ok(&["status"]);
    stage.gates.open("g");
    assert_eq!(run.end().ok(), "finished");

    stage.configure("[runtime]\nmax_rlm_dept = 2");
    stage.run(&["list"]).remarks().has("max_rlm_depth");
    stage.settings(json!({ "rlm": { "child_result_mode": "pigeon" } }));
    stage.run(&["-p", "hello"]).fails(2).has("settings.json").has("child_result_mode");
}

#[test]
fn junk_on_the_socket_is_refused_and_the_node_keeps_running() {
    let stage = Stage::new();
    stage.ok(&["list"]);
    let node = stage.node_pid();

    let mut browser = Socket::connect(&stage);
    browser.write_bytes(b"GET / HTTP/1.1\r\n\r\n");
    browser.read().to_string().has("too large");

    let mut socket = Socket::greet(&stage, VERSION);
    socket.write_frame(b"\xff\xfe not JSON");
    socket.read().to_string().has("corrupt");
    socket.call(&json!({ "type": "juggle" })).to_string().has("juggle");
    assert_eq!(socket.call(&json!({ "type": "status" }))["status"]["pid"], node);
    socket.write_bytes(&u32::MAX.to_be_bytes());
    socket.read().to_string().has("too large");

    let mut stalled = Socket::connect(&stage);
    stalled.write_bytes(b"\0\0\0\x09half");
    assert_eq!(stage.ask("hello"), "hello");
    assert_eq!(stage.node_pid(), node);
}

#[test]
fn a_client_of_another_version_can_only_inspect_and_replace_the_node() {
    let stage = Stage::new();
    stage.ok(&["list"]);
    let node = stage.node_pid();
    let mut socket = Socket::greet(&stage, VERSION + 1);

    socket.call(&json!({ "type": "list", "all": true })).to_string().has("protocol").has("troupe restart");
    assert_eq!(socket.call(&json!({ "type": "status" }))["status"]["pid"], node);
    assert_eq!(socket.call(&json!({ "type": "shutdown", "force": false }))["type"], "done");

    until_dead(node);
}

#[test]
fn a_client_says_when_the_node_is_of_another_release() {
    let stage = Stage::new();
    stage.ok(&["list"]);
    let status = stage.run(&["status", "--json"]).json();
    stage.ok(&["shutdown"]);
    let listener = UnixListener::bind(stage.path.join("node.sock")).unwrap();

    let client = stage.start(&["status"]);
    let mut old_node = Socket::new(listener.accept().unwrap().0);
    old_node.read();
    assert_eq!(
        old_node.call(&json!({ "version": 0, "release": "0.0.1", "pid": status["pid"] }))["type"],
        "status"
    );
    old_node.write(&json!({ "type": "status", "status": status }));

    client.end().remarks().has("0.0.1").has("troupe restart");
}

#[test]
fn a_call_that_the_node_cannot_read_is_an_error_in_python() {
    let stage = Stage::new();
    stage.ask("lead");
    stage
        .raised("lead", "await agent_observe.recent_messages('a', limit=10**30)")
        .has("the node cannot read this call");
}
