use super::*;

#[test]
fn a_root_on_another_node_is_marked_until_its_work_is_merged_where_it_came_from() {
    let stage = Stage::new();
    let (_near, (far, _node)) = (stage.listen(), stage.join("far"));
    shell(&stage, "mkdir sub; echo old | tee log > sub/a");
    stage.commit_work();
    obedient_lead(&stage, &["--node", "far", "--cwd", "sub"]);
    let said = turn(&stage, "!echo agent | tee ../log a > b").remarks();
    assert!(said.trim().ends_with("`troupe merge lead` takes them"), "{said}");
    stage.run(&["wait", "lead"]).remarks().has("troupe merge lead");
    stage.ok(&["list"]).has("[3 files to merge]");
    far.run(&["merge", "lead"]).fails(2).has("node near");

    write(stage.work.join("log"), "user\n");
    stage.run(&["merge", "lead"]).fails(1).has("../log").has("--markers").has("paths");
    stage.run(&["merge", "lead", "b"]).fails(2).has("no change waits");
    stage.ok(&["merge", "lead", "sub/b"]).has("Merged 1 file");
    assert_eq!(stage.agent("lead")["unmerged"], 2);
    Process::run(stage.command(&["merge", "lead", "--markers"]).current_dir(&stage.root))
        .ok()
        .has("Resolve the conflicts in:\n  ../log");
    assert_eq!(
        shell(&stage, "echo $(cat log sub/*)"),
        "<<<<<<< OURS user ======= agent >>>>>>> THEIRS agent agent"
    );
    stage.ok(&["list"]).lacks("to merge");
    stage.run(&["wait", "lead"]).remarks().lacks("troupe merge");
    stage.ok(&["merge", "lead"]).has("Nothing");
}

#[test]
fn a_root_in_a_worktree_leaves_the_folder_alone_and_its_commits_become_a_branch() {
    let stage = Stage::new();
    write(stage.work.join("a"), "old\n");
    stage.commit_work();
    obedient_lead(&stage, &["--worktree"]);
    stage.run(&["merge", "lead", "--branch", "topic"]).fails(1).has("changed nothing");
    stage
        .run(&["-p", "-c", "run: !echo new > a; git commit -qam own; touch rest"])
        .remarks()
        .has("troupe merge");

    stage.ok(&["merge", "lead", "--branch", "topic"]).has("2 new commits");
    assert_eq!(
        shell(&stage, "echo $(git status --short; cat a; git log --format=%s topic)"),
        "old Uncommitted work of lead own first"
    );
    assert_eq!(stage.agent("lead")["unmerged"], 0);
    stage.run(&["merge", "lead", "--branch", "topic"]).fails(2).has("already");
    stage.ok(&["merge", "lead"]).has("Merged 2 files");
}

#[test]
fn two_children_that_add_to_one_file_can_both_be_merged() {
    let stage = Stage::new();
    let (_near, (_far, _node)) = (stage.listen(), stage.join("far"));
    write(stage.work.join("log"), "start\n");
    obedient_lead(&stage, &[]);
    for (name, node) in [("one", "near"), ("two", "far"), ("three", "near")] {
        let edit = cell(&format!("!echo {name} >> log; touch {name}"));
        stage.model.script(name, [edit, say("done"), cell("!sed -i '/^[<=>]/d' log"), say("resolved")]);
        stage.exec("lead", &format!("{name} = await rlm({name:?}, name={name:?}, node={node:?}, workspace='worktree'); await {name}.result()"));
    }
    stage.run(&["wait", "lead"]).remarks().has("troupe merge two");
    stage.ok(&["merge", "one"]);
    stage.raised("lead", "await two.merge()").has("paths=").has("markers").has("sync()");
    assert_eq!(stage.exec("lead", "import os; await two.merge(paths=[os.path.abspath('two')])"), "['two']");

    stage
        .exec("lead", "await two.sync()")
        .has("Conflicts to resolve in the folder of two: log")
        .has("['log', 'one']");
    stage.send("two", "resolve it");
    stage.wait("lead");
    stage.model.last("two").heard().has("Resolve the conflicts in `log`");
    assert_eq!(stage.exec("lead", "await two.merge()"), "['log']");
    assert_eq!(read(stage.work.join("log")), "start\ntwo\none\n");

    stage.raised("lead", "await three.merge(conflicts='ours')").has("ValueError");
    stage
        .exec("lead", "await three.merge(conflicts='markers')")
        .has("your folder: log")
        .has("['log', 'three']");
    read(stage.work.join("log")).has("=======\nthree\n");
    stage.ok(&["list"]).lacks("to merge");
}

#[test]
fn a_child_hands_over_what_it_did_in_the_folder_that_its_parent_left() {
    for options in [&[][..], &["--worktree"]] {
        let stage = Stage::new();
        let (_near, (_far, _node)) = (stage.listen(), stage.join("far"));
        obedient_lead(&stage, options);
        stage.model.script("kid", [say("done")]);
        stage.exec("lead", "kid = await rlm('kid', name='kid'); await kid.result()\n!echo before > a");
        stage.ok(&["move", "lead", "--to", "far"]);
        stage.exec("lead", "!echo after > a");

        stage.exec("kid", "!touch first");
        stage.exec("lead", "print(await kid.diff())").has("b/first").lacks("before");
        assert_eq!(stage.exec("lead", "await kid.merge()"), "['first']");
        stage.exec("kid", "!touch second");
        stage.ok(&["move", "kid", "--to", "far"]);
        stage.exec("kid", "!touch third");
        assert_eq!(
            stage.exec("lead", "await kid.merge(), open('a').read()"),
            r"(['second', 'third'], 'after\n')"
        );
    }
}

#[test]
fn a_sandboxed_copy_of_a_copy_in_a_subfolder_comes_home_as_a_branch_and_its_root_as_files() {
    let stage = Stage::new();
    shell(&stage, "mkdir sub; touch top sub/a");
    stage.commit_work();
    obedient_lead(&stage, &["--sandbox", "--worktree", "--cwd", "sub"]);
    stage.exec(
        "lead",
        "await (await rlm('kid', name='kid', workspace='worktree')).result()\n!echo lead > ../top",
    );
    stage.exec("kid", "!touch by-kid");
    stage.ok(&["merge", "kid", "--branch", "topic"]);
    stage.ok(&["merge", "lead"]);
    assert_eq!(shell(&stage, "echo $(git diff --name-only HEAD topic; cat top)"), "sub/by-kid lead");
}

#[test]
fn a_merge_that_a_kill_cuts_short_marks_each_conflict_once() {
    let stage = Stage::new();
    write(stage.work.join("log"), "old\n");
    stage.commit_work();
    let (_keeper, countdown) = serve_with_git_that_kills(&stage);
    obedient_lead(&stage, &["--worktree"]);
    // git is told to move the agent's base last, once the files are written.
    for (round, call) in ["merge-tree", "checkout-index", "update-ref"].into_iter().enumerate() {
        turn(&stage, &format!("!echo agent{round} | tee log > new")).ok();
        write(stage.work.join("log"), "user\n");
        write(&countdown, format!("0 {call}"));
        stage.ok(&["merge", "lead", "--markers"]).has("Resolve the conflicts in:\n  log");
        assert!(!countdown.exists(), "a merge calls {call}");
        assert_eq!(
            shell(&stage, "echo $(ls -A; cat log new)"),
            format!(".git log new <<<<<<< OURS user ======= agent{round} >>>>>>> THEIRS agent{round}")
        );
    }
}

#[test]
fn the_diff_of_a_worktree_holds_what_changed_between_turns() {
    let stage = Stage::new();
    write(stage.work.join("a.txt"), "old\n");
    stage.commit_work();
    obedient_lead(&stage, &["--worktree"]);
    turn(&stage, "!echo by a turn >> a.txt").ok();
    write(stage.session_dir("lead").join("workspace/b.txt"), "by a job\n");

    stage.ok(&["diff", "lead"]).has("+by a turn").has("+by a job");
    stage.ok(&["merge", "lead"]);
    stage.ok(&["diff", "lead"]).has("+by a turn");
}

#[test]
fn merging_a_fork_also_takes_what_was_unmerged_before_it() {
    let stage = Stage::new();
    shell(&stage, "echo old > a");
    stage.commit_work();
    obedient_lead(&stage, &["--worktree"]);
    turn(&stage, "!echo merged > a").ok();
    stage.ok(&["merge", "lead"]);
    turn(&stage, "!echo before > b").ok();
    stage.ok(&["command", "lead", "/fork twin"]);
    stage.exec("twin", "!echo after > c");

    stage.ok(&["merge", "twin"]).has("Merged 2 files");
    assert_eq!(shell(&stage, "echo $(cat a b c)"), "merged before after");
}
