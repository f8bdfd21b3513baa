//! `/export`, and `--resume` of a session file.

use crate::support::*;

const MARKUP: &str = "</pre><script>alert(1)</script> & 界";

fn lead() -> Stage {
    let stage = Stage::new();
    stage.model.script("lead", [cell("print(6 * 7)"), say(MARKUP), say("resumed")]);
    stage.ok(&["-p", "--name", "<lead>", "lead"]);
    stage
}

#[test]
fn an_export_loads_again_as_an_editor_may_have_saved_it() {
    let stage = lead();
    stage.exec("<lead>", "'by the user'");
    stage.ok(&["command", "<lead>", "/export"]).has("troupe--lead-.jsonl");
    stage.ok(&["command", "<lead>", "/export"]).has("troupe--lead--2.jsonl");
    let saved = read(stage.work.join("troupe--lead-.jsonl")).replace('\n', "\r\n");
    write(stage.work.join("my copy.jsonl"), format!("\u{feff}{saved}{{\"seq\":99,\"ty"));

    let run = stage.run(&["-p", "--resume", "my copy.jsonl", "--name", "again", "go on"]);
    run.stderr.has("torn");
    assert_eq!(run.ok().trim(), "resumed");
    assert_eq!(stage.model.last("lead").results(), "42");
    stage.ok(&["log", "again"]).has("by the user").has(MARKUP);
}

#[test]
fn a_page_escapes_all_text_and_no_file_is_overwritten() {
    let stage = lead();
    stage.ok(&["command", "<lead>", "/export run.html"]);
    let page = read(stage.work.join("run.html"));
    page.has("&lt;/pre&gt;&lt;script&gt;alert(1)&lt;/script&gt; &amp; 界").has("print(6 * 7)");
    assert!(!page.contains("<script") && !page.contains("<lead>"));

    write(stage.work.join("mine.jsonl"), "precious");
    stage.run(&["command", "<lead>", "/export mine.jsonl"]).fails(1).has("exists already");
    assert_eq!(read(stage.work.join("mine.jsonl")), "precious");
    stage.run(&["command", "<lead>", "/export no/such/folder.html"]).fails(1).has("cannot write");
}

#[test]
fn a_prime_agent_file_loads_its_last_branch_and_its_open_call_is_closed() {
    let stage = Stage::new();
    stage.model.script("count", [say("unused"), say("unused"), say("resumed")]);
    let entry = |id, parent: Value, message| json!({"type": "message", "id": id, "parentId": parent, "message": message});
    let call = |id| {
        let call =
            json!({"type": "toolCall", "id": id, "name": "ipython", "arguments": {"code": "len(rows)"}});
        json!({"role": "assistant", "content": [{"type": "thinking", "thinking": "hm"}, call]})
    };
    let result =
        json!({"role": "toolResult", "toolCallId": "c1", "content": [{"type": "text", "text": "17"}]});
    let lines = [
        json!({"type": "session", "version": 3}),
        entry("a", Value::Null, json!({"role": "user", "content": "count"})),
        entry("b", json!("a"), json!({"role": "user", "content": "abandoned"})),
        entry("c", json!("a"), call("c1")),
        entry("d", json!("c"), result),
        entry("e", json!("d"), json!({"role": "assistant", "content": [], "stopReason": "error"})),
        entry("f", json!("e"), call("c2")),
    ];
    write(stage.work.join("old.jsonl"), lines.map(|line| line.to_string()).join("\n"));

    assert_eq!(stage.ok(&["-p", "--resume", "old.jsonl", "go on"]).trim(), "resumed");
    let request = stage.model.last("count");
    request.results().has("17").has("had no result");
    assert!(!request.heard().contains("abandoned"));
}

#[test]
fn a_file_that_cannot_be_loaded_starts_no_root() {
    let stage = Stage::new();
    for (content, cause) in [
        ("", "neither"),
        ("{\"a\": 1}", "neither"),
        ("{\"type\": \"troupe_session\", \"version\": 2}", "Upgrade"),
        ("{\"type\": \"session\", \"version\": 4}", "Upgrade"),
        ("{\"type\": \"session\", \"version\": 3}", "no conversation"),
    ] {
        write(stage.work.join("bad.jsonl"), content);
        stage.run(&["-p", "--resume", "bad.jsonl", "go on"]).fails(2).has(cause);
    }
    stage.run(&["-p", "--resume", "absent.jsonl", "go on"]).fails(2).has("absent.jsonl");
    assert!(stage.agents().is_empty());
}
