//! Autonomous mode and its gates.

use crate::support::*;

/// Starts a process outside its group that never ends, and writes the pid to `../pid`.
const HANGS: &str = "set -m; sleep 1000 & echo $! > ../pid.new; mv ../pid.new ../pid; wait";

fn hanging_pid(stage: &Stage) -> u32 {
    let file = stage.work.join("../pid");
    until("the gate runs", || file.exists());
    let pid = read(&file).trim().parse().unwrap();
    std::fs::remove_file(file).unwrap();
    pid
}

#[test]
fn a_failing_gates_output_goes_to_the_agent_cut_and_clean_until_all_pass() {
    let stage = Stage::new();
    stage.model.script("work", [say("done"), cell("open('fixed', 'w').close()"), say("mended")]);
    let noisy = r#"test -f fixed || { echo "$FLAVOUR" 'é\'; seq 100000; printf '\377\0end' >&2; exit 7; }"#;
    let options = ["-p", "work", "--autonomous-gate", noisy, "--autonomous-gate", "echo ran >> ../second"];

    assert_eq!(stage.run_with(&[("FLAVOUR", "mint")], &options).ok(), "mended");

    let heard = stage.model.last("work").heard();
    heard.has_in_order(&["exited with status 7", "mint é\\\n1\n", "bytes cut", "100000", "end"]);
    assert!(heard.len() < 10_000);
    assert_eq!(read(stage.work.join("../second")), "ran\n");
}

#[test]
fn a_gate_is_run_again_only_after_a_cell_or_a_change() {
    for in_git in [false, true] {
        let stage = Stage::new();
        if in_git {
            Process::run(stage.program("git").args(["init", "--quiet"])).ok();
        }
        let edit = || cell("open('../outside', 'w').write('same');");
        stage.model.script("work", [say("1"), say("2"), edit(), say("3"), edit(), say("4")]);

        let ended = stage.run(&["-p", "work", "--autonomous", "--autonomous-gate", "echo >> runs; false"]);

        ended.fails(3).has("limit").has("echo >> runs; false");
        assert_eq!(read(stage.work.join("runs")), "\n\n\n");
        stage.model.last("work").heard().has_once("has not changed");
    }
}

#[test]
fn a_gate_that_times_out_is_ended_with_its_processes() {
    let stage = Stage::new();
    stage.model.script("work", [say("done"), held("g", say("done"))]);
    stage.ok(&["spawn", "work", "--autonomous-gate", HANGS, "--autonomous-gate-timeout-ms", "1500"]);
    stage.gates.reached("g");
    until_dead(hanging_pid(&stage));
    stage.model.last("work").heard().has("timed out after 1500 ms");
}

#[test]
fn a_gate_ends_with_its_node_and_runs_again_and_ends_with_an_interrupt_a_stop_or_the_mode() {
    let stage = Stage::new();
    stage.ok(&["spawn", "work", "--name", "work", "--autonomous-gate", HANGS]);
    for signal in [Signal::KILL, Signal::TERM] {
        let pid = hanging_pid(&stage);
        stage.end_node(signal);
        until_dead(pid);
        stage.until_listed("work", "activity", "running its gates");
    }
    assert_eq!(stage.model.requests("work").len(), 1);

    for end in [&["interrupt", "work"][..], &["stop", "work"], &["command", "work", "/autonomous off"]] {
        let pid = hanging_pid(&stage);
        stage.ok(end);
        until_dead(pid);
        stage.until_listed("work", "settled", true);
        stage.send("work", "again");
    }
    stage.wait("work");
    stage.ok(&["command", "work", "/autonomous on"]).has("is on").has("sleep 1000");
}

#[test]
fn a_gate_sees_no_provider_key_and_may_end_its_own_group() {
    let stage = Stage::new();
    let gate = "echo \"key=${OPENAI_API_KEY-none}\"; trap '' TERM; kill 0; exit 1";
    let options = ["-p", "work", "--autonomous-gate", gate, "--autonomous-gate-retries", "1"];
    stage.run_with(&[("OPENAI_API_KEY", "sk-test-0123456789abcdef")], &options).fails(3).has("gate-retries");
    stage.model.last("work").heard().has("exited with status 1").has("<output>\nkey=none");
}

#[test]
fn a_gate_whose_folder_is_gone_fails_the_run_clearly() {
    let stage = Stage::new();
    std::fs::create_dir(stage.work.join("brief")).unwrap();
    stage.model.script("work", [cell("import os; os.rmdir(os.getcwd())"), say("done")]);
    let ended = stage.run(&["-p", "work", "--cwd", "brief", "--autonomous-gate", "true"]);
    ended.fails(1).has("gates could not be run").has("working folder");
}

#[test]
fn the_time_limit_ends_a_running_cell() {
    let stage = Stage::new();
    stage.model.script("work", [gated("never")]);
    stage.run(&["-p", "work", "--autonomous-timeout-ms", "500"]).fails(3).has("--autonomous-timeout-ms");
}
