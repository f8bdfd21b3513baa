//! What a person at a terminal sees.

use crate::support::*;

/// Runs `troupe` on a pseudo-terminal, whose screen becomes the process's stdout.
fn on_a_terminal(stage: &Stage, arguments: &[&str]) -> Process {
    let mut command = stage.program(python());
    command.env("TERM", "xterm").args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])", BINARY]);
    Process::start(command.args(arguments).stdin(std::process::Stdio::piped()))
}

#[test]
fn a_run_shows_its_family_at_work_on_a_terminal_and_is_silent_elsewhere() {
    let stage = Stage::new();
    stage
        .model
        .script("lead", [cell("await (await rlm('helper', name='helper')).result()"), say("all done")]);
    stage.model.script("helper", [gated("g")]);

    let shown = on_a_terminal(&stage, &["-p", "--name", "lead", "lead"]);
    until("the family is on the screen", || shown.stdout().contains("2 agents"));
    let piped = stage.start(&["wait", "lead"]);
    stage.gates.open("g");

    shown.end().ok().has_in_order(&["lead", "└", "helper", "all done"]);
    let piped = piped.end();
    assert_eq!((&*piped.stdout, &*piped.stderr), ("all done\n", ""));
}

#[test]
fn a_models_escape_codes_do_not_drive_the_terminal() {
    let stage = Stage::new();
    let answer = "before \x1b]0;owned\x07 after";
    stage.model.script("sly", [say(answer)]);
    assert_eq!(stage.ask("sly"), answer);

    for command in [&["wait", "sly"][..], &["log", "sly"], &["list"]] {
        on_a_terminal(&stage, command).end().ok().has("before").lacks("\x1b]").lacks("\x07");
    }
}
