//! What must reach neither a model nor the journal.

use super::*;

#[test]
fn every_secret_is_blanked_in_each_form_that_output_gives_it() {
    let stage = Stage::new();
    let variables = [
        ("TRACKER_TOKEN", "made-up-0123456789"),
        ("PGPASSWORD", "postgres"),
        ("SHOP_URL", "mysql://me:hunter22@db/shop"),
        ("SIGNING_KEY", "-----BEGIN KEY-----\nbWFkZSB1cCBmb3IgYSB0ZXN0\n-----END KEY-----"),
        ("MAX_TOKENS", "4096"),
        ("DB_PASSWORD", "correcthors"),
        ("DB_CONN", "host=db password=opensesame user=me"),
        ("ODD_TOKEN", r#"a\b"c'quotable"#),
    ];
    let code =
        "import os; print(dict(os.environ), os.environ['SHOP_URL'].split(':')[2], 'postgres is a word')
print(list(os.environ.items()), os.environ['DB_CONN'].split())
await (await rlm('kid', context=os.environ['TRACKER_TOKEN'])).result()
!env; export -p; printenv DB_PASSWORD";
    stage.model.script("kid", [say("done")]);
    stage.model.script("lead", [cell(code)]);
    let seen = stage.run_with(&variables, &["-p", "lead"]).ok();
    seen.has("TRACKER_TOKEN=[key]").has("PGPASSWORD=[key]").has_once("postgres").has("MAX_TOKENS=4096");
    stage.ok(&["shutdown"]);
    for secret in ["made-up-0123456789", "hunter22", "bWFkZSB1cCBm", "correcthors", "opensesame", "quotable"]
    {
        seen.lacks(secret);
        files_under(&stage.path).iter().for_each(|file| assert!(!read(file).contains(secret), "{file:?}"));
    }
}

#[test]
fn a_users_command_reaches_no_model_by_any_way() {
    let stage = Stage::new();
    stage.configure("[repl]\npersistent = false");
    lead(&stage, &[], &[]);
    stage.exec("lead", "!echo private-words");
    let late = "(until [ -e go ]; do sleep 0.02; done; echo private-words; touch said) &";
    let mut socket = Socket::greet(&stage, 3);
    let ended = socket
        .call(&json!({ "type": "shell", "command": "0123456789abcdef", "agent": "lead", "line": late }));
    assert_eq!(ended["status"], "ok");
    assert_eq!(stage.exec("lead", "!touch go; until [ -e said ]; do sleep 0.02; done"), "");
    stage.ask("watcher");
    stage.exec("watcher", "await agent_observe.recent_messages('lead')").lacks("private-words");
    stage.kill_keeper();
    stage.ok(&["-p", "--resume", "lead", "more"]).has("a cell that the user ran").lacks("private-words");
}
