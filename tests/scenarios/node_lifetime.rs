//! One node for each home: how it starts, is found, and ends.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::*;

#[test]
fn status_shutdown_and_doctor_start_no_node() {
    let stage = Stage::new();

    stage.ok(&["shutdown"]);
    stage
        .ok(&["doctor"])
        .to_lowercase()
        .has("python")
        .has("provider")
        .has("socket")
        .has("disk")
        .has("journal");
    stage.run(&["status"]).fails(1).has("no node is running");
}

#[test]
fn many_clients_start_one_node_and_wait_for_it_when_it_is_slow() {
    let stage = Stage::new();
    let crowd: Vec<Process> = (0..8).map(|_| stage.start(&["spawn", "hello"])).collect();
    crowd.into_iter().for_each(|client| drop(client.end().ok()));
    assert_eq!(stage.agents().len(), 8);
    let node = stage.node_pid();

    signal(node, Signal::STOP);
    let latecomer = stage.start(&["list"]);
    until("the client says that it waits", || latecomer.stderr().contains("waiting for the node"));
    signal(node, Signal::CONT);

    latecomer.end().ok();
    stage.run(&["serve"]).fails(1).has("already running");
    assert_eq!(stage.node_pid(), node);
}

#[test]
fn the_socket_and_the_journal_are_the_owners_alone() {
    let stage = Stage::new();
    stage.ask("hello");

    for name in ["node.sock", "node.json", "journal.db", "node.log", "sessions"] {
        assert_eq!(stage.path.join(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
}

#[test]
fn a_long_home_path_works_and_needs_nothing_from_the_temporary_folder() {
    let stage = Stage::new();
    let home = stage.home(&"a long name with ünïcödé/".repeat(8));
    stage.model.script("keeper", [cell("kept = 41")]);
    home.ask("keeper");
    let node = home.node_pid();

    fs::remove_dir_all(stage.root.join("tmp")).unwrap();
    fs::create_dir(stage.root.join("tmp")).unwrap();

    assert_eq!(home.exec("keeper", "kept + 1"), "42");
    home.ask("keeper2");
    assert_eq!(home.exec("keeper2", "1"), "1");
    assert_eq!(home.node_pid(), node);
}

#[test]
fn a_node_that_a_child_starts_does_not_inherit_its_depth() {
    let stage = Stage::new();
    let inner = stage.home("inner");
    stage.model.script("lead", [cell("print(await (await rlm('nester')).result())")]);
    stage
        .model
        .script("nester", [cell(&format!("!TROUPE_HOME='{}' '{BINARY}' -p nested", inner.path.display()))]);
    stage.model.script("nested", [cell("print(await (await rlm('spawned after all')).result())")]);

    assert_eq!(stage.run_with(&[("RLM_DEPTH", "9")], &["-p", "lead"]).ok(), "spawned after all");
}

#[test]
fn a_shutdown_stops_the_families_and_leaves_no_process() {
    let stage = Stage::new();
    stage
        .model
        .script("busy", [cell("import subprocess; server = subprocess.Popen(['sleep', '600'])"), gated("g")]);
    stage.spawn("busy");
    stage.gates.reached("g");
    let mark = stage.path.to_str().unwrap();
    assert!(processes_naming(mark).contains(&stage.node_pid()));

    stage.ok(&["shutdown"]);

    stage.run(&["status"]).fails(1);
    until("no process is left", || processes_naming(mark).is_empty());
    assert_eq!(stage.agent("busy")["status"], "stopped");
}

#[test]
fn a_removed_socket_comes_back_and_a_removed_home_ends_the_node() {
    let stage = Stage::new();
    stage.ok(&["list"]);
    let pid = stage.node_pid();
    std::fs::remove_file(stage.path.join("node.sock")).unwrap();
    assert_eq!(stage.node_pid(), pid);

    std::fs::remove_dir_all(&stage.path).unwrap();
    until_dead(pid);
}

#[test]
fn a_typo_in_the_configuration_and_a_crash_stop_no_work() {
    let stage = Stage::new();
    stage.model.script("steady", [gated("g"), say("finished")]);
    let client = stage.start(&["-p", "steady"]);
    stage.gates.reached("g");
    stage.configure("[runtime\n");
    stage.end_node(Signal::KILL);
    stage.gates.open("g");
    assert_eq!(client.end().ok(), "finished");
}
