//! Nothing that Troupe does destroys the user's work.

use std::fs;

use super::*;

#[test]
fn a_merge_that_is_killed_is_finished_at_the_next_start_around_later_edits() {
    let stage = Stage::new();
    let names: Vec<String> = (0..400).map(|number| format!("file{number:03}")).collect();
    names.iter().for_each(|name| write(stage.work.join(name), "old\n"));
    let node = stage.serve(&[]);
    lead(&stage, &[], &[]);
    child_prints(&stage, "kid", "workspace='worktree'", "!for file in file*; do echo new >> $file; done");
    // git runs between the drafts and the renames, so a stand-in for it can hold the merge there.
    let (real, held) = (stage.exec("lead", "!command -v git"), stage.root.join("held"));
    let hold = format!(
        "case \"$*\" in *diff-files*) touch {}; while kill -0 $PPID; do sleep 0.05; done;; esac",
        held.display()
    );
    write(stage.root.join("bin/git"), format!("#!/bin/sh\n{hold}\nexec {real} \"$@\"\n"));
    Process::run(stage.program("chmod").arg("+x").arg(stage.root.join("bin/git"))).ok();
    signal(node.pid(), Signal::TERM);
    drop(node.end());
    let node = Process::start(stage.command(&["serve"]).env("PATH", path_with(&stage.root)));
    stage.node_pid();
    let _merge = stage.start(&["exec", "lead", "await child.merge()"]);
    until("the merge is held", || held.exists());
    signal(node.pid(), Signal::KILL);
    drop(node.end());
    assert!(names.iter().all(|name| read(stage.work.join(name)) == "old\n"));
    write(stage.work.join("file007"), "mine\n\nold\n");

    let _node = stage.serve(&[]);

    assert_eq!(files_under(&stage.work).len(), names.len(), "no draft is left");
    let unmerged: Vec<_> = names.iter().filter(|name| read(stage.work.join(name)) != "old\nnew\n").collect();
    assert_eq!(unmerged, ["file007"]);
    assert_eq!(stage.exec("lead", "await child.merge()"), "['file007']");
    assert_eq!(read(stage.work.join("file007")), "mine\n\nold\nnew\n");
}

#[test]
fn a_deleted_agent_leaves_a_patch_that_applies() {
    let stage = Stage::new();
    write(stage.work.join("a.txt"), "old\n");
    stage.commit_work();
    lead(&stage, &[], &[]);
    let patches = || files_under(stage.path.join("unmerged"));
    child_prints(&stage, "idle", "workspace='worktree'", "1");
    stage.exec("lead", "await rlm.delete_subagent(child);").lacks("unmerged");

    child_prints(&stage, "kid", "workspace='worktree'", r"!echo new > a.txt; printf '\0\377' > logo");
    let id = stage.exec("lead", "print(child.rlm_child_id)");
    let said = stage.exec("lead", "await rlm.delete_subagent(child);");
    assert_eq!(patches(), [stage.path.join(format!("unmerged/kid-{id}.patch"))]);
    said.has(patches()[0].to_str().unwrap());
    Process::run(stage.program("git").arg("apply").args(patches())).ok();
    assert_eq!(
        (read(stage.work.join("a.txt")), fs::read(stage.work.join("logo")).unwrap()),
        ("new\n".into(), vec![0, 255])
    );

    child_prints(&stage, "fresh", "workspace='empty'", "!echo findings > report");
    stage.run(&["delete", "lead"]).remarks().has("the unmerged changes of fresh are kept in");
    read(&patches()[0]).has("+findings");
}

#[test]
fn a_deleted_agent_leaves_its_stashes_and_other_branches() {
    let stage = Stage::new();
    write(stage.work.join("a.txt"), "old\n");
    stage.commit_work();
    lead(&stage, &[], &[]);
    let code = "%%bash
git switch -qc fix; echo branch > a.txt; git commit -qam fix; git switch -q work
for word in first second; do echo $word > a.txt; echo new-$word > b.txt; git stash -qu; done";
    child_prints(&stage, "kid", "workspace='worktree'", code);
    stage.exec("lead", "await rlm.delete_subagent(child);").has("stashes and other branches of kid");
    let kept = files_under(stage.path.join("unmerged"));
    read(&kept[0]).has("+branch").has("+first").has("+second").has("+new-first").lacks("+old");
}

#[test]
fn a_shutdown_keeps_schedules_and_a_stop_names_what_it_cancels() {
    let stage = Stage::new();
    lead(&stage, &[], &[]);
    stage.exec("lead", "await rlm_heartbeat.create('look again', interval='1h');");
    stage.ok(&["schedule", "add", "lead", "0 3 1 1 *", "--", "new year"]);
    stage.run(&["shutdown"]).remarks().has("cancelled the heartbeat").has("look again").lacks("new year");
    stage.ok(&["schedule", "list"]).has("new year");
    stage.run(&["stop", "lead"]).remarks().has("cancelled the schedule").has("new year");
    stage.ok(&["schedule", "list"]).lacks("new year");
}

#[test]
fn a_tick_that_waited_at_a_shutdown_resumes_its_agent() {
    let stage = Stage::new();
    stage.model.script("lead", [gated("busy")]);
    stage.spawn("lead");
    stage.gates.reached("busy");
    stage.ok(&["schedule", "add", "lead", "in 1s", "--", "nightly report"]);
    stage.until_listed("lead", "waiting", 1);
    stage.ok(&["shutdown"]);
    stage.agents();
    until("the tick is heard", || stage.model.last("lead").heard().contains("nightly report"));
}

#[test]
fn work_can_be_ended_on_a_full_disk() {
    for command in ["interrupt", "stop", "delete"] {
        let stage = Stage::new();
        fs::remove_dir_all(&stage.path).unwrap();
        let Some(disk @ Disk::Mounted(_)) = Disk::at(&stage.path) else {
            return skip("the right to mount a tmpfs");
        };
        stage.configure("");
        let node = disk.serve(&stage);
        stage.ask("other");
        let hog =
            format!("!echo $$ > pid; while :; do yes >> {}/junk; done 2>/dev/null", stage.path.display());
        stage.model.script("hog", [cell(&hog)]);
        stage.spawn("hog");
        for text in ["x".repeat(50_000), "x".to_owned()] {
            until("the journal is full", || stage.run(&["send", "other", &text]).code != Some(0));
        }
        stage.ok(&[command, "hog"]);
        until_dead(read(stage.work.join("pid")).trim().parse().unwrap());
        signal(node.pid(), Signal::KILL);
    }
}

#[test]
fn the_ignored_files_that_an_agent_made_outlive_its_worktree() {
    let stage = Stage::new();
    write(stage.work.join(".gitignore"), "build/\n*.log\nnode_modules/\n__pycache__/\n");
    write(stage.work.join(".troupe/setup"), "echo > setup.log");
    stage.commit_work();
    let (_near, _far) = (stage.listen(), stage.join("far"));
    lead(&stage, &[], &[]);
    let make = "!sleep 0.05; mkdir -p build node_modules src/__pycache__; echo 42 | tee build/out.csv node_modules/a src/__pycache__/b; touch -t 202001010000 build/out.csv";
    child_prints(&stage, "mover", "workspace='worktree'", make);
    child_prints(&stage, "kid", "workspace='worktree'", make);

    stage
        .exec("lead", "await rlm.delete_subagent(child);")
        .has("the ignored files that kid made are kept in");
    stage.ok(&["move", "mover", "--to", "far"]);

    let kept = || files_under(stage.path.join("unmerged"));
    until("the user is told", || {
        stage.ok(&["status", "--json"]).contains("the ignored files that mover made")
    });
    until("both are kept", || kept().len() == 2);
    assert!(
        kept().iter().all(|file| file.ends_with("build/out.csv") && read(file) == "42\n"),
        "{:?}",
        kept()
    );
}

#[test]
fn a_repository_in_a_deleted_agents_empty_workspace_is_kept_whole() {
    let stage = Stage::new();
    lead(&stage, &[], &[]);
    child_prints(
        &stage,
        "kid",
        "workspace='empty'",
        "!git init -q clone; cd clone; echo out > .gitignore; echo 42 > out",
    );
    stage.exec("lead", "await rlm.delete_subagent(child);").has("are kept in");

    let kept = files_under(stage.path.join("unmerged"));
    for name in ["clone/out", "clone/.git/HEAD"] {
        assert!(kept.iter().any(|file| file.ends_with(name)), "{kept:?}");
    }
}
