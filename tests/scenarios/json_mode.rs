//! `--mode json`, and the other ways in for programs and shells.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use crate::support::*;

/// The types of the events, less the updates, whose number depends on timing.
fn outline(events: &[Value]) -> String {
    let kinds = events.iter().map(|event| text(&event["type"])).filter(|kind| !kind.ends_with("_update"));
    kinds.collect::<Vec<_>>().join(" ")
}

fn of_type<'a>(events: &'a [Value], kind: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["type"] == kind).collect()
}

/// The first text of each message in `agent_end`, which must be the last event.
fn said(events: &[Value]) -> Vec<&str> {
    let messages = events.last().unwrap()["messages"].as_array().unwrap();
    messages.iter().filter_map(|message| message["content"][0]["text"].as_str()).collect()
}

const ONE_CELL: &str = "session agent_start turn_start message_start message_end message_start message_end \
    tool_execution_start tool_execution_end message_start message_end turn_end \
    turn_start message_start message_end turn_end agent_end";

#[test]
fn a_run_streams_its_events_and_a_continued_one_only_the_new() {
    let stage = Stage::new();
    stage.model.script("sum", [cell("print(6 * 7, flush=True)\nawait gate('g')"), say("结果\n42")]);
    let run = stage.start(&["--mode", "json", "sum"]);
    until("the output streams", || run.stdout().contains("tool_execution_update"));
    stage.gates.open("g");
    let events = json_lines(&run.end().ok());
    assert_eq!(outline(&events), ONE_CELL);
    assert_eq!(events[0]["id"], stage.agents()[0]["id"]);
    assert_eq!(said(&events), ["sum", "42\n", "结果\n42"]);
    let pieces = events.iter().map(|event| &event["assistantMessageEvent"]);
    let pieces = pieces.filter(|piece| piece["type"] == "text_delta").map(|piece| text(&piece["delta"]));
    assert_eq!(pieces.collect::<String>(), "结果\n42");
    let turn = of_type(&events, "turn_end")[0];
    assert_eq!(turn["message"]["stopReason"], "toolUse");
    assert_eq!(turn["message"]["usage"]["output"], 2);
    assert_eq!(turn["message"]["content"][0]["id"], turn["toolResults"][0]["toolCallId"]);

    assert_eq!(said(&json_lines(&stage.ok(&["-p", "-c", "--mode", "json", "more"]))), ["more", "more"]);
    stage.ok(&["command", &text(&events[0]["id"]), "/export past.jsonl"]);
    let resumed = json_lines(&stage.ok(&["--mode", "json", "--resume", "past.jsonl", "again"]));
    said(&resumed).join("|").has("again|").has_times("again", 2).lacks("42");
}

#[test]
fn a_killed_node_loses_and_doubles_nothing() {
    let stage = Stage::new();
    stage.model.script("work", [gated("g"), attempts([Step::Stall, say("whole")])]);
    let run = stage.start(&["--mode", "json", "work"]);
    stage.gates.reached("g");
    stage.kill_keeper();
    until("half a reply has come", || run.stdout().contains("half"));
    stage.end_node(Signal::KILL);
    let events = json_lines(&run.end().ok());
    outline(&events).has_once("agent_start").has_once("tool_execution_start").has_once("tool_execution_end");
    assert_eq!(of_type(&events, "tool_execution_end")[0]["isError"], true);
    let ends = of_type(&events, "message_end");
    assert_eq!(ends.len(), of_type(&events, "message_start").len());
    assert_eq!(ends[ends.len() - 2]["message"]["stopReason"], "aborted");
    said(&events).join("|").has_once("work|").has_once("whole").lacks("half");
}

#[test]
fn retries_failures_and_limits_are_told() {
    let stage = Stage::new();
    stage.configure("[harness]\nmax_steps = 1");
    stage.model.script("flaky", [attempts([Step::Throttle(1), say("fine")])]);
    let events = json_lines(&stage.ok(&["--mode", "json", "flaky"]));
    outline(&events).has_once("auto_retry_start").has_once("auto_retry_end");
    text(&of_type(&events, "auto_retry_start")[0]["errorMessage"]).has("429");
    assert_eq!(of_type(&events, "auto_retry_end")[0]["success"], true);

    stage.model.script("refused", [Step::Refuse(401, "no")]);
    stage.model.script("endless", [cell("1"), cell("2")]);
    for (task, code, cause) in [("refused", 1, "401"), ("endless", 3, "max_steps")] {
        let ended = stage.run(&["--mode", "json", task]);
        let events = json_lines(&ended.stdout);
        ended.fails(code).has(cause);
        let last = &of_type(&events, "message_end").pop().unwrap()["message"];
        assert_eq!(last["stopReason"], "error");
        text(&last["errorMessage"]).has(cause);
        events.last().unwrap()["messages"].to_string().has_once("errorMessage");
    }
}

#[test]
fn it_ends_only_when_the_children_have() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("await rlm('help', name='kid')"), say("waiting")]);
    stage.model.script("help", [held("g", say("helped"))]);
    let run = stage.start(&["--mode", "json", "lead"]);
    until("the root has answered", || run.stdout().contains("waiting"));
    stage.gates.open("g");
    let events = json_lines(&run.end().ok());
    outline(&events).has_once("agent_end");
    said(&events).last().unwrap().has("helped");
}

#[test]
fn ctrl_c_stops_the_family_and_a_closed_pipe_does_not() {
    let stage = Stage::new();
    stage.model.script("work", [gated("g"), say("done")]);
    let run = stage.start(&["--mode", "json", "--name", "stopped", "work"]);
    stage.gates.reached("g");
    signal(run.pid(), Signal::INT);
    let ended = run.end();
    assert_eq!(json_lines(&ended.stdout).pop().unwrap()["outcome"]["kind"], "stopped");
    ended.fails(130);

    let mut command = stage.command(&["--mode", "json", "--name", "unread", "work"]);
    let mut run = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(run.stdout.take().unwrap()).lines().next().unwrap().unwrap().has("session");
    stage.gates.open("g");
    assert_eq!(run.wait().unwrap().code(), Some(0));
    assert_eq!(stage.wait("unread"), "done");
}

#[test]
fn the_manuals_example_client_works() {
    let stage = Stage::new();
    let (_, rest) = include_str!("../../docs/protocol.md").split_once("```python\n").unwrap();
    stage.model.script("greet", [say("hello")]);
    stage.ok(&["list"]);
    let example = rest.split_once("```").unwrap().0;
    assert_eq!(Process::run(stage.program(python()).args(["-c", example, "greet"])).ok(), "hello");
}

#[test]
fn completions_need_no_home() {
    let stage = Stage::new();
    let script = |shell| Process::run(stage.command(&["completions", shell]).env_clear()).ok();
    for shell in ["bash", "zsh", "fish"] {
        script(shell).has("schedule").has("autonomous-gate").lacks("keeper-version");
    }
    write(stage.work.join("troupe.bash"), script("bash"));
    let completing =
        ". ./troupe.bash; COMP_WORDS=(troupe sp); COMP_CWORD=1; _troupe troupe sp troupe; echo $COMPREPLY";
    assert_eq!(Process::run(stage.program("bash").args(["-c", completing])).ok(), "spawn");
    stage.run(&["completions", "cmd"]).fails(2).has("zsh");
}
