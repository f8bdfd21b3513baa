//! `examples/embed.rs`: a node as a library.

use std::path::{Path, PathBuf};

use crate::support::*;

/// Cargo builds examples for `cargo test`, next to the binary.
fn example() -> PathBuf {
    let path = Path::new(BINARY).with_file_name("examples").join("embed");
    assert!(path.exists(), "run plain `cargo test`, or `cargo build --examples` first");
    path
}

#[test]
fn the_example_runs_a_root_in_a_scratch_home_with_the_users_provider() {
    let stage = Stage::new();
    stage.model.script("multiply", [cell("6 * 7")]);

    let ended = Process::run(stage.program(example()).arg("multiply"));

    ended.stderr.has("6 * 7");
    assert_eq!(ended.ok(), "42");
    assert_eq!(files_under(&stage.path), [stage.path.join("config.toml")]);
    until("no process is left", || processes_naming(stage.root.to_str().unwrap()).is_empty());
}

#[test]
fn the_command_can_go_on_in_a_home_that_the_example_used() {
    let stage = Stage::new();
    stage.model.script("remember", [cell("kept = 'still here'"), say("noted"), cell("print(kept)")]);

    assert_eq!(Process::run(stage.program(example()).arg("remember").arg(&stage.path)).ok(), "noted");

    assert_eq!(stage.ok(&["-p", "-c", "what was it?"]), "still here");
}
