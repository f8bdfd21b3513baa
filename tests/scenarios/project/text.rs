//! Files that are not clean UTF-8, and input that does not fit.

use std::fs;

use super::*;

#[test]
fn invalid_bytes_get_a_warning_that_names_the_file() {
    let stage = Stage::new();
    for name in ["AGENTS.md", "export.csv", "notes.txt"] {
        write(stage.work.join(name), b"first\nZo\xeb");
    }
    let said =
        stage.run(&["-p", "--name", "lead", "--context", "export.csv", "lead", "@notes.txt"]).remarks();
    for name in ["AGENTS.md", "export.csv", "notes.txt"] {
        said.has(&format!("{name} is not valid UTF-8, first in line 2"));
    }
    assert_eq!(stage.exec("lead", "context"), "'first\\nZo\u{fffd}'");
}

#[test]
fn an_edit_leaves_every_other_byte_alone() {
    let stage = Stage::new();
    lead(&stage, &[], &[]);
    let around =
        |word: &str| ["café ".as_bytes(), word.as_bytes(), b" \xff\r\n\xe9 ", word.as_bytes()].concat();
    write(stage.work.join("a"), around("old"));
    stage.raised("lead", "edit('a', 'old', 'new')").has("replace_all=True");
    stage.exec("lead", "await edit('a', 'old', 'naïve', replace_all=True)").has("bytes that are not UTF-8");
    assert_eq!(fs::read(stage.work.join("a")).unwrap(), around("naïve"));
}

#[test]
fn a_prompt_that_is_cut_to_fit_is_reported_once() {
    let stage = Stage::new();
    stage.configure("context_window = 20000");
    let ended = Process::run_with_input(
        &mut stage.command(&["-p", "--name", "lead", "lead"]),
        &"a line\n".repeat(30_000),
    );
    ended.remarks().has("does not fit the model's context").has("--context FILE");
    stage.ok(&["log", "lead"]).has("does not fit the model's context");
    stage.run(&["-p", "-c", "more"]).stderr.lacks("does not fit");
}
