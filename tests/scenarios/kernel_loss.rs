//! Kernels that die, hang or sleep, and what the model is told of it.

use crate::support::*;

const DIE: &str = "import os; os.kill(os.getpid(), 9)";

#[test]
fn a_dead_kernel_is_replaced_and_the_model_is_told_what_is_missing_before_its_next_cell() {
    let stage = Stage::new();
    write(stage.work.join("inner/notes.txt"), "");
    let set_up = "
        %cd inner
        rows = [1, 2]; alias = rows
        report = open('notes.txt', 'w'); report.write('precious'); report.flush()";
    let check = "import os; print(alias is rows, 'unsaved' in dir(), os.path.basename(os.getcwd()))";
    stage.model.script("phoenix", [cell(set_up), cell(&format!("unsaved = 1; {DIE}")), cell(check)]);

    assert_eq!(stage.ask("phoenix"), "True False inner");

    stage.model.requests("phoenix")[2].news().has_in_order(&[
        "missing",
        "report",
        "after the last save",
        "unsaved = 1",
    ]);
    assert_eq!(read(stage.work.join("inner/notes.txt")), "precious");
}

#[test]
fn a_kernel_that_is_killed_while_idle_comes_back_with_its_variables() {
    let stage = Stage::new();
    stage.model.script("phoenix", [cell("kept = 'still here'")]);
    stage.ask("phoenix");

    signal(stage.kernel_pid("phoenix"), Signal::KILL);
    stage.until_listed("phoenix", "kernel", "asleep");

    assert_eq!(stage.exec("phoenix", "print(kept)"), "still here");
}

#[test]
fn a_long_cells_progress_is_saved_while_it_runs() {
    let stage = Stage::new();
    stage.settings(json!({ "session": { "auto_save_interval_seconds": 0.2 } }));
    stage.model.script("marathon", [cell("progress = 'halfway'\nawait gate('g')"), cell("print(progress)")]);
    stage.spawn("marathon");
    until("the progress is saved", || {
        stage.snapshots("marathon").iter().any(|file| read(file).contains("halfway"))
    });

    stage.kill_keeper();

    assert_eq!(stage.wait("marathon"), "halfway");
    stage.model.last("marathon").heard().has("saved while it ran");
}

#[test]
fn a_cell_past_its_timeout_ends_even_if_it_ignores_the_interrupt() {
    let stage = Stage::new();
    let deaf = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(600)";
    stage.model.script(
        "hung",
        [cell("kept = 'still here'"), held("g", cell(deaf)), held("after", cell("print(kept)"))],
    );
    stage.spawn("hung");
    stage.gates.reached("g");
    stage.configure("[repl]\ncell_timeout = 0.5");
    stage.ok(&["list"]);

    stage.gates.open("g");
    stage.gates.reached("after");
    stage.configure("");
    stage.ok(&["list"]);
    stage.gates.open("after");

    assert_eq!(stage.wait("hung"), "still here");
    stage.model.requests("hung")[2].news().has_in_order(&["time", "Your kernel was replaced"]);
}

#[test]
fn an_idle_agent_sleeps_and_is_told_when_it_wakes() {
    let stage = Stage::new();
    stage.configure("[repl]\nidle_seconds = 0.1");
    let set_up = "import os; pid = os.getpid(); twice = lambda n: 2 * n";
    stage.model.script("dozer", [cell(set_up), say("ready"), cell("print(twice(21), pid == os.getpid())")]);
    stage.ask("dozer");

    stage.until_listed("dozer", "kernel", "asleep");
    until("it has no actor", || !stage.ok(&["actors"]).contains("dozer"));

    assert_eq!(stage.ok(&["-p", "-c", "wake up"]), "42 False");
    stage.model.last("dozer").heard().has_once("Your kernel was replaced");
}

#[test]
fn a_kernel_with_a_live_subprocess_stays_awake() {
    let stage = Stage::new();
    stage.configure("[repl]\nidle_seconds = 0.1");
    stage.model.script("host", [cell("import subprocess; server = subprocess.Popen(['sleep', '600'])")]);
    stage.model.script("dozer", [cell("1")]);
    stage.ask("host");

    stage.ask("dozer");
    stage.until_listed("dozer", "kernel", "asleep");

    assert_eq!(stage.agent("host")["kernel"], "live");
    assert_eq!(stage.exec("host", "print(server.poll())"), "None");
}

#[test]
fn a_finished_child_that_sleeps_keeps_its_variables() {
    let stage = Stage::new();
    stage.configure("[repl]\nmax_idle_kernels = 1");
    stage.model.script("lead", [cell("print(await (await rlm('temp', name='temp')).result())")]);
    stage.model.script("temp", [cell("import os; kept = 'still here'; os.getpid()")]);

    until_dead(stage.ask("lead").parse().unwrap());

    assert_eq!(stage.agent("lead")["kernel"], "live");
    assert_eq!(stage.exec("temp", "print(kept)"), "still here");
}

#[test]
fn with_persistence_or_snapshots_off_nothing_is_saved_and_the_model_is_told() {
    for (config, snapshots) in [("[repl]\npersistent = false", true), ("", false)] {
        let stage = Stage::new();
        stage.configure(config);
        stage.settings(json!({ "runtime": { "enable_snapshot": snapshots } }));
        stage
            .model
            .script("goldfish", [cell("fleeting = 1"), cell("fleeting + 41"), cell(DIE), cell("fleeting")]);

        stage.ask("goldfish").has("NameError");

        stage.model.last("goldfish").results().has("42");
        stage.model.last("goldfish").heard().has("none of your variables");
        assert!(stage.snapshots("goldfish").is_empty());
    }
}

#[test]
fn kernels_come_back_after_their_template_is_killed() {
    let stage = Stage::new();
    stage.model.script("phoenix", [cell("kept = 'still here'"), gated("g"), cell("print(kept)")]);
    stage.model.script("witness", [cell("import os; os.getppid()")]);
    stage.spawn("phoenix");
    stage.gates.reached("g");
    until("the first cell is saved", || !stage.snapshots("phoenix").is_empty());
    let (node, template) = (stage.node_pid(), stage.ask("witness").parse().unwrap());

    signal(template, Signal::KILL);

    assert_eq!(stage.wait("phoenix"), "still here");
    assert_eq!(stage.node_pid(), node);
}

#[test]
fn a_context_outlives_its_file_and_its_kernel() {
    let stage = Stage::new();
    write(stage.work.join("input.txt"), "as it was given");
    stage.model.script("reader", [held("g", cell(DIE)), cell("print(context)")]);
    stage.ok(&["spawn", "--name", "reader", "reader", "--context", "input.txt"]);

    std::fs::remove_file(stage.work.join("input.txt")).unwrap();
    stage.gates.open("g");

    assert_eq!(stage.wait("reader"), "as it was given");
}
