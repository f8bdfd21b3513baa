//! Worktrees: a child's own copy of the files, here or on another node, and its changes coming back.

use std::fs;

use crate::support::*;

/// A repository with one modified, one untracked and one ignored file.
fn repository(stage: &Stage) {
    write(stage.work.join("src/lib.txt"), "committed\n");
    write(stage.work.join(".gitignore"), "*.key\n");
    stage.commit_work();
    write(stage.work.join("src/lib.txt"), "modified\n");
    write(stage.work.join("notes.txt"), "untracked\n");
    write(stage.work.join("deploy.key"), "ignored\n");
}

#[test]
fn a_child_on_another_node_gets_the_files_and_its_changes_come_back() {
    let stage = Stage::new();
    repository(&stage);
    let _near = stage.listen();
    let (far, node) = stage.join("far");
    let work = "
        !git log --format=%s; git status --short; cat src/lib.txt; ls
        !echo edited >> src/lib.txt; git commit -qam second; rm notes.txt";
    stage.model.script("remote", [cell(work)]);
    let spawn = "child = await rlm('remote', name='remote', node='far'); print(await child.result())";
    stage.model.script("lead", [cell(spawn)]);

    stage
        .ask("lead")
        .has_in_order(&["first", "M src/lib.txt", "?? notes.txt", "modified"])
        .lacks("deploy.key");

    stage.exec("lead", "print(await child.diff())").has("+edited").has("-untracked");
    assert_eq!(read(stage.work.join("src/lib.txt")), "modified\n");
    signal(node.pid(), Signal::KILL);
    stage.until_node("far", "down");
    stage.raised("lead", "await child.merge()").has("far, which is down");
    let _node = far.serve(&[]);
    stage.until_node("far", "up");
    assert_eq!(stage.exec("lead", "await child.merge()"), "['notes.txt', 'src/lib.txt']");
    assert_eq!(read(stage.work.join("src/lib.txt")), "modified\nedited\n");
    assert_eq!(stage.exec("lead", "await child.diff(), await child.merge()"), "('', [])");

    let workspace = far.session_dir("remote").join("workspace");
    assert!(workspace.starts_with(&far.path) && workspace.exists());
    stage.exec("lead", "await rlm.delete_subagent(child)");
    until("the worktree is gone", || !workspace.exists());
}

#[test]
fn siblings_merge_in_turn_and_a_conflict_changes_nothing() {
    let stage = Stage::new();
    repository(&stage);
    for name in ["one", "two"] {
        stage.model.script(name, [cell(&format!("!echo {name} | tee lib.txt > {name}.txt"))]);
    }
    let spawn = "
        import asyncio
        one, two, idle = await asyncio.gather(*(rlm(task, workspace='worktree') for task in ('one', 'two', 'idle')))
        print(await rlm.collect(), await one.merge(), await idle.merge())";
    stage.model.script("lead", [cell(spawn)]);

    stage.ok(&["-p", "--name", "lead", "--cwd", "src", "lead"]).has("['lib.txt', 'one.txt'] []");

    stage.raised("lead", "await two.merge()").has("RuntimeError").has("conflict in lib.txt;");
    assert_eq!(read(stage.work.join("src/lib.txt")), "one\n");
    assert!(!stage.work.join("src/two.txt").exists());
}

#[test]
fn what_cannot_be_a_worktree_or_be_merged_is_refused() {
    let stage = Stage::new();
    stage.ask("lead");

    stage.raised("lead", "await (await rlm('a')).diff()").has("shared folder");
    stage.raised("lead", "await (await rlm('b', workspace='empty')).merge()").has("began empty");
    fs::File::create(stage.work.join("disk.img")).unwrap().set_len(2 << 30).unwrap();
    stage.raised("lead", "await rlm('c', workspace='worktree')").has("limit of 1 GiB").has("disk.img");
    assert_eq!(stage.exec("lead", "len(await rlm.list_subagents())"), "2");
}
