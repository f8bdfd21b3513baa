//! Backups, homes at another path, and nodes that have gone back in time.

use std::{fs, path::Path, process::Command};

use rustix::process::Signal;

use crate::support::*;

/// A plain copy of a home whose node is not running.
pub(crate) fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    Process::run(Command::new("cp").arg("-a").arg(from).arg(to)).ok();
}

#[test]
fn a_backup_of_a_running_node_works_at_another_path_with_its_variables_and_worktrees() {
    let stage = Stage::new();
    write(stage.work.join("notes"), "draft");
    stage.commit_work();
    stage.model.script(
        "lead",
        [cell("kept = 41; kid = await rlm('edit', name='kid', workspace='worktree'); await kid.result()")],
    );
    stage.model.script("edit", [cell("open('notes', 'w').write('final')")]);
    stage.ask("lead");
    let file = stage.work.with_file_name("backup").display().to_string();
    stage.ok(&["backup", &file]);
    stage.end_node(Signal::TERM);
    fs::remove_dir_all(&stage.path).unwrap();

    let other = stage.home("other");
    other.run(&["restore", &file]).fails(2).has("is not empty");
    fs::remove_dir_all(&other.path).unwrap();
    other.ok(&["restore", &file]);

    assert_eq!(other.exec("lead", "print(kept + 1)"), "42");
    other.exec("kid", "!git diff").has("+final");
    other.exec("lead", "await kid.merge()");
    assert_eq!(read(stage.work.join("notes")), "final");
}

#[test]
fn a_backup_that_is_cut_short_or_another_file_is_refused_and_nothing_is_lost() {
    let stage = Stage::new();
    stage.ask("lead");
    let path = stage.work.join("backup");
    let file = path.display().to_string();
    write(&path, "my notes");
    stage.run(&["backup", &file]).fails(2).has("is no backup");
    let other = stage.home("other");
    fs::remove_dir_all(&other.path).unwrap();
    other.run(&["restore", &file]).fails(2).has("was not made by");

    fs::remove_file(&path).unwrap();
    stage.ok(&["backup", &file]);
    stage.ok(&["backup", &file]);
    let whole = fs::read(&path).unwrap();
    for cut in [1536, whole.len() / 2] {
        write(&path, &whole[..whole.len() - cut]);
        other.run(&["restore", &file]).fails(1).has("cannot restore");
    }
    write(&path, whole);
    other.ok(&["restore", &file]);
    assert_eq!(other.names(), ["lead"]);
}

#[test]
fn an_agent_that_was_at_work_in_a_backup_does_not_run_its_next_cell_blindly() {
    let stage = Stage::new();
    stage.model.script("lead", [gated("g"), say("done")]);
    stage.spawn("lead");
    stage.gates.reached("g");
    let file = stage.work.with_file_name("backup").display().to_string();
    stage.ok(&["backup", &file]);
    stage.end_node(Signal::TERM);
    fs::remove_dir_all(&stage.path).unwrap();

    stage.ok(&["restore", &file]);

    stage.wait("lead");
    stage.model.last("lead").news().has("may have run").has("restored from a backup");
}

#[test]
fn a_restored_node_learns_what_it_has_lost_and_its_mail_still_arrives() {
    let stage = Stage::new();
    let near = stage.listen();
    let (far, _far) = stage.join("far");
    far.ask("listener");
    for name in ["stays", "leaves"] {
        stage.ask(name);
    }
    stage.end_node(Signal::TERM);
    drop(near);
    let backup = stage.work.with_file_name("backup");
    copy(&stage.path, &backup);
    let near = stage.serve(&[]);
    stage.until_node("far", "up");
    stage.send("listener", "before");
    stage.send("stays", "forgotten");
    stage.wait("stays");
    stage.ok(&["move", "leaves", "--to", "far"]);
    stage.ask("newborn");
    far.until_listed("newborn", "settled", true);
    near.kill();

    copy(&backup, &stage.path);
    let _near = stage.serve(&[]);

    stage.until_listed("leaves", "node", "far");
    stage.send("listener", "after");
    stage.wait("listener");
    stage.model.last("listener").heard().has_once("before").has_once("after");
    stage.send("stays", "again");
    far.wait("stays");
    stage.model.last("stays").heard().lacks("forgotten").has_once("restored from a backup");
    until("the lost agent is written off", || !far.names().contains(&"newborn".to_owned()));
    let status = stage.run(&["status"]);
    (status.stdout + &status.stderr).has("stays has lost its later work").has("newborn is not in the backup");
    // The sole voter's log went back too, and the two agree again.
    stage.ok(&["move", "leaves", "--to", "near"]);
}

#[test]
fn a_child_in_a_backup_does_not_run_on_the_node_that_it_has_left() {
    let stage = Stage::new();
    let _near = stage.listen();
    let (far, node) = stage.join("far");
    stage.model.script("work", [held("asked", gated("cell")), say("done")]);
    stage.ok(&["spawn", "--node", "far", "--name", "work", "work"]);
    stage.gates.reached("asked");
    node.kill();
    let backup = stage.work.with_file_name("backup");
    copy(&far.path, &backup);
    let node = far.serve(&[]);
    stage.gates.open("asked");
    stage.gates.open("cell");
    stage.wait("work");
    stage.ok(&["move", "work", "--to", "near"]);
    node.kill();

    copy(&backup, &far.path);
    let _far = far.serve(&[]);

    far.until_listed("work", "node", "near");
    assert_eq!(far.wait("work"), "done");
    assert_eq!(stage.gates.arrivals("cell"), 1);
}

#[test]
fn deleting_an_agent_gives_its_space_back() {
    let stage = Stage::new();
    stage.ask("lead");
    for _ in 0..5 {
        stage.exec("lead", "print('x' * 2_000_000)");
    }
    let size = || fs::metadata(stage.path.join("journal.db")).unwrap().len();
    assert!(size() > 4 << 20);

    stage.ok(&["delete", "lead"]);

    until("the journal shrinks", || size() < 1 << 20);
}

#[test]
fn a_backup_from_before_the_cluster_grew_resets_nothing_and_gets_its_harness_back() {
    let stage = Stage::new();
    let near = stage.listen();
    let (b, _b) = stage.join("b");
    stage.configure("[cluster]\nfailover_after_seconds = 4");
    stage.ask("lead");
    stage.exec(
        "lead",
        "for title in ('kept', 'dropped'): rlm.harness.create_memory(title, 'old', global_=True)",
    );
    let file = stage.work.with_file_name("backup").display().to_string();
    stage.ok(&["backup", &file]);
    stage.exec("lead", "rlm.harness.update_memory('kept', content='new', global_=True); rlm.harness.delete_memory('dropped', global_=True)");
    let _c = stage.join("c");
    until("all three vote", || ["b", "c"].iter().all(|name| b.node(name)["voter"] == true));
    stage.ok(&["spawn", "--replicas", "2", "--name", "later", "later"]);
    b.wait("later");
    near.kill();
    fs::remove_dir_all(&stage.path).unwrap();
    stage.ok(&["restore", &file]);

    let _near = stage.serve(&[]);

    until("the harness is back", || !stage.ok(&["harness", "list"]).contains("dropped"));
    assert_eq!(stage.run(&["harness", "list", "--json"]).json()[0]["content"], "new");
    until("the standby takes over", || b.agent("later")["node"] != "near");
    b.ok(&["log", "later"]).has("later");
}

#[test]
fn a_backup_has_the_sessions_from_before_their_folder_was_changed() {
    let stage = Stage::new();
    stage.ask("lead");
    write(stage.session_dir("lead").join("result"), "worth keeping");
    stage.end_node(Signal::TERM);
    stage.configure(&format!("[runtime]\nsession_dir = {:?}", stage.root.join("elsewhere")));
    let file = stage.root.join("backup");
    stage.ok(&["backup", &file.display().to_string()]);
    read(file).has("worth keeping");
}
