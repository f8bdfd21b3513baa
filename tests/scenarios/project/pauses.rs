//! A pause or a planned step changes no result.

use super::*;

/// Saving it takes until the gate `save` opens.
const SLOW_TO_SAVE: &str = "
import asyncio, gate
class Rows:
    def __reduce__(self):
        asyncio.run(gate.wait('save'))
        return list, ()
rows, kept = Rows(), 41";
const PATIENT: [(&str, &str); 1] = [("TROUPE_SNAPSHOT_STALL_SECONDS", "600")];

#[test]
fn past_the_limit_the_longest_idle_kernel_goes_and_its_model_is_told() {
    let stage = Stage::new();
    stage.configure("[repl]\nmax_idle_kernels = 2");
    for name in ["first", "second", "third"] {
        stage.model.script(name, [cell("import random; random.seed(1)"), say("ready")]);
        stage.ask(name);
    }
    stage.until_listed("first", "kernel", "asleep");
    assert_eq!(stage.exec("second", "random.randrange(10**6)"), "140891");
    stage.ok(&["-p", "--resume", "first", "more"]).has("Your kernel was replaced").has("random seeds");
}

#[test]
fn each_planned_step_waits_for_a_slow_save_and_says_so() {
    for step in [
        &["shutdown"][..],
        &["stop", "lead"],
        &["move", "lead", "--to", "far"],
        &["command", "lead", "/fork copy"],
    ] {
        let stage = Stage::new();
        let _cluster = (step[0] == "move").then(|| (stage.listen(), stage.join("far")));
        lead(&stage, &PATIENT, &[]);
        stage.exec("lead", SLOW_TO_SAVE);
        stage.gates.reached("save");

        let command = stage.start(step);
        until("it says that it waits", || command.stderr().contains("waiting for the variables of lead"));
        stage.gates.open("save");
        command.end().ok();

        assert_eq!(stage.exec(if step[0] == "command" { "copy" } else { "lead" }, "kept"), "41", "{step:?}");
    }
}

#[test]
fn sigterm_keeps_what_a_running_cell_has_computed() {
    let stage = Stage::new();
    stage.model.script("lead", [cell("so_far = 12\nawait gate('never')")]);
    stage.spawn("lead");
    stage.gates.reached("never");
    stage.end_node(Signal::TERM);
    assert_eq!(stage.exec("lead", "so_far"), "12");
}

#[test]
fn a_forced_shutdown_ends_the_wait() {
    let stage = Stage::new();
    lead(&stage, &PATIENT, &[]);
    stage.exec("lead", SLOW_TO_SAVE);
    let patient = stage.start(&["shutdown"]);
    until("it waits", || patient.stderr().contains("waiting"));
    stage.ok(&["shutdown", "--force"]);
    patient.end().ok();
}
