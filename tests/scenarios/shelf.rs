//! Families that have slept long are shelved: out of memory, and still there for whoever asks.

use std::fs;

use rustix::process::Signal;

use crate::{backups::copy, support::*};

const SHELVE_ALL: &str = "[runtime]\nsleepers_in_memory = 0\n[repl]\nidle_seconds = 1";

/// What `list` shows without `--all`, which is what the node has in memory.
fn in_memory(home: &Home) -> Vec<String> {
    let agents = home.run(&["list", "--json"]).json();
    agents.as_array().unwrap().iter().map(|agent| text(&agent["name"])).collect()
}

#[track_caller]
fn until_shelved(home: &Home, agents: usize) {
    let remark = format!("are left out ({agents} agents)");
    until("the families are shelved", || home.run(&["list"]).stderr.contains(&remark));
}

fn family(stage: &Stage) {
    stage.model.script("lead", [cell("kept = 41; kid = await rlm('help', name='kid'); await kid.result()")]);
    stage.ask("lead");
}

#[test]
fn a_start_leaves_shelved_families_alone_and_each_comes_back_when_it_is_named() {
    let stage = Stage::new();
    stage.configure(SHELVE_ALL);
    family(&stage);
    for name in ["by-prefix", "doomed", "timed", "latest"] {
        stage.ask(name);
    }
    stage.ok(&["schedule", "add", "timed", "in 30m", "--", "later"]);
    until_shelved(&stage, 5);
    let before = stage.agents();
    stage.kill_keeper();
    stage.configure("");

    assert_eq!(in_memory(&stage), ["timed"]);
    assert_eq!(stage.run(&["status", "--json"]).json()["agents"], 6);
    assert_eq!(stage.run(&["node", "list", "--json"]).json()[0]["agents"], 6);
    assert_eq!(stage.agents()[..4], before[..4]);
    stage.ok(&["report"]).has("lead").has("by-prefix");
    assert_eq!(in_memory(&stage), ["timed"]);

    stage.send("lead/kid", "once more");
    assert_eq!(in_memory(&stage), ["lead", "kid", "timed"]);
    stage.wait("lead").has("once more");
    assert_eq!(stage.exec("lead", "kept + 1"), "42");
    stage.ok(&["log", &text(&before[2]["id"])[..6]]).has("by-prefix");
    stage.ok(&["delete", "doomed"]);
    stage.run(&["spawn", "--name", "latest", "twin"]).stderr.has("another root is named");

    stage.ok(&["restart"]);
    assert_eq!(stage.names(), ["lead", "kid", "by-prefix", "timed", "latest", "latest"]);
    assert_eq!(stage.run(&["status", "--json"]).json()["agents"], 6);
}

#[test]
fn the_latest_root_of_a_folder_is_continued_from_the_shelf() {
    let stage = Stage::new();
    stage.configure(SHELVE_ALL);
    for name in ["earlier", "later"] {
        stage.ask(name);
    }
    until_shelved(&stage, 2);

    stage.ok(&["-p", "-c", "go on"]);

    stage.model.last("later").heard().has("go on");
}

#[test]
fn a_newcomer_gets_the_shelf_and_a_peer_that_was_away_gets_what_has_changed_on_it() {
    let stage = Stage::new();
    stage.configure(SHELVE_ALL);
    let _near = stage.listen();
    family(&stage);
    stage.ask("other");
    until_shelved(&stage, 3);

    let (far, node) = stage.join("far");
    far.configure(SHELVE_ALL);
    until_shelved(&far, 3);
    assert_eq!(far.names(), ["lead", "kid", "other"]);
    node.kill();
    stage.send("other", "while away");
    stage.wait("other");
    stage.ask("newborn");
    until_shelved(&stage, 4);
    let _far = far.serve(&[]);

    far.until_listed("newborn", "settled", true);
    far.until_listed("other", "activity", "while away");
    far.ok(&["move", "other", "--to", "far"]);
    until_shelved(&stage, 4);
    stage.send("other", "over there");
    stage.wait("other").has("over there");
    stage.run(&["node", "remove", "far"]).fails(2).has("has agents (1)");
}

#[test]
fn a_restored_node_learns_what_it_has_lost_though_both_sides_have_shelved_it() {
    let stage = Stage::new();
    stage.configure(SHELVE_ALL);
    let near = stage.listen();
    let (far, _far) = stage.join("far");
    far.configure(SHELVE_ALL);
    for name in ["same", "stays", "leaves"] {
        stage.ask(name);
    }
    until_shelved(&stage, 3);
    stage.end_node(Signal::TERM);
    drop(near);
    let backup = stage.work.with_file_name("backup");
    copy(&stage.path, &backup);
    let near = stage.serve(&[]);
    stage.until_node("far", "up");
    stage.send("stays", "forgotten");
    stage.wait("stays");
    stage.ok(&["move", "leaves", "--to", "far"]);
    stage.ask("newborn");
    until_shelved(&far, 4);
    near.kill();

    copy(&backup, &stage.path);
    let _near = stage.serve(&[]);

    stage.until_listed("leaves", "node", "far");
    until("the lost agent is written off", || !far.names().contains(&"newborn".to_owned()));
    stage.send("stays", "again");
    stage.wait("stays");
    stage.model.last("stays").heard().lacks("forgotten").has_once("restored from a backup");
    let status = stage.run(&["status"]);
    (status.stdout + &status.stderr).has("stays has lost its later work").lacks("same has");
}

#[test]
fn shelved_agents_outlast_a_damaged_journal_and_a_move_of_the_home() {
    let stage = Stage::new();
    stage.configure(SHELVE_ALL);
    family(&stage);
    until_shelved(&stage, 2);
    stage.end_node(Signal::TERM);
    let moved = stage.home("moved");
    copy(&stage.path, &moved.path);

    let path = stage.path.join("journal.db");
    let journal = rusqlite::Connection::open(&path).unwrap();
    journal.execute_batch("UPDATE shelf SET summary = '{' WHERE name = 'kid'").unwrap();
    drop(journal);
    stage.run(&["doctor"]).stdout.has("directory");
    stage.ok(&["doctor", "--fix"]);
    assert_eq!(stage.names(), ["lead", "kid"]);
    stage.ok(&["shutdown"]);
    fs::remove_dir_all(&stage.path).unwrap();

    until("its row names the new folder", || moved.session_dir("kid").starts_with(&moved.path));
    assert_eq!(moved.exec("lead", "kept"), "41");
}

#[test]
fn mail_reaches_a_shelved_agent_whose_row_is_damaged() {
    let stage = Stage::new();
    stage.configure(SHELVE_ALL);
    family(&stage);
    let session = stage.session_dir("kid");
    until_shelved(&stage, 2);
    stage.kill_keeper();
    let damage = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(\"UPDATE shelf SET summary = '{' WHERE name = 'kid'\")";
    Process::run(stage.program(python()).args(["-c", damage]).arg(stage.path.join("journal.db"))).ok();

    stage.exec("lead", "await rlm.delete_subagent(kid)");

    until("the child has the order", || !session.exists());
}
