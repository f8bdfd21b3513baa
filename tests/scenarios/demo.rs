//! `troupe demo` surveys a folder for real, survives its own kill, and leaves nothing behind.

use std::path::PathBuf;

use crate::support::*;

fn contents(stage: &Stage) -> Vec<(String, PathBuf)> {
    files_under(&stage.work).into_iter().map(|file| (read(&file), file)).collect()
}

/// Every process of the demo has the stage's folder in its environment.
fn until_nothing_is_left(stage: &Stage) {
    until("no process is left", || processes_naming(stage.root.to_str().unwrap()).is_empty());
    assert_eq!(stage.root.join("tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn the_demo_gets_the_totals_right_and_changes_nothing() {
    let stage = Stage::new();
    write(stage.work.join("src/main.rs"), "// TODO: start\nfn main() {}\n");
    write(stage.work.join("src/deep/er.rs"), "// TODO one\r\n// TODO two\r\nlast line, unended");
    write(stage.work.join("док и/guide.md"), "one\n");
    write(stage.work.join("assets/logo.png"), b"\x89PNG\0TODO\n");
    write(stage.work.join(".hidden/secret"), "TODO\n");
    write(stage.work.join("json.py"), "raise SystemExit('TODO')\n");
    let before = contents(&stage);

    let demo = stage.run(&["demo"]);

    format!("{}{}", demo.stderr, demo.stdout).has_in_order(&[
        "scripted stand-in",
        "broadcast",
        "steered",
        "SIGKILL",
    ]);
    let table = demo.ok().split_whitespace().collect::<Vec<_>>().join(" ");
    table.has(" 2 5 3 er.rs").has("док и/").has("total 4 7 4");
    assert_eq!(contents(&stage), before);
    assert_eq!(files_under(&stage.path), [stage.path.join("config.toml")]);
    assert!(stage.model.all_requests().is_empty());
    until_nothing_is_left(&stage);
}

#[test]
fn a_demo_that_is_killed_leaves_nothing_behind() {
    let stage = Stage::new();
    let demo = stage.start(&["demo"]);
    until("the family is at work", || demo.stderr().contains("broadcast"));

    demo.kill();

    until_nothing_is_left(&stage);
}

#[test]
fn the_live_demo_uses_the_configured_model() {
    let stage = Stage::new();

    stage.run(&["demo", "--live"]).remarks().has("scripted/main").lacks("stand-in");

    assert!(!stage.model.all_requests().is_empty());
    until_nothing_is_left(&stage);
}

#[test]
fn the_live_demo_takes_a_servers_only_model() {
    let stage = Stage::new();
    std::fs::remove_file(stage.path.join("config.toml")).unwrap();
    stage.model.list(json!([{ "id": "sole" }]));

    stage.run_with(&[("OPENAI_BASE_URL", &stage.model.url())], &["demo", "--live"]).remarks().has("openai");

    assert_eq!(stage.model.all_requests()[0].body["model"], "sole");
    until_nothing_is_left(&stage);
}
