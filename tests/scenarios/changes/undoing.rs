use super::*;

const STATE: &str = "print(x, len(big), big[0], open('f').read())";

/// Turns 2 to 4 each set a small value, a large one and a file to their number.
fn three_turns(stage: &Stage) {
    obedient_lead(stage, &[]);
    for number in 2..=4 {
        turn(stage, &format!("x = {number}; big = bytes([x]) * 2_000_000 + b'{number}'; open('f', 'w').write('{number}'); # edit-{number}")).ok();
    }
}

#[test]
fn undo_and_redo_move_files_variables_and_conversation_together_through_a_restart_and_a_compaction() {
    let stage = Stage::new();
    three_turns(&stage);
    stage.ok(&["command", "lead", "/compact"]);
    let spent = stage.agent("lead")["usage"].clone();
    stage.kill_keeper();

    stage
        .ok(&["undo", "lead"])
        .has("Undid turn 4: 1 file (`f`)")
        .has("ignored files, commits, and effects outside");
    stage.ok(&["undo", "lead"]).has("turn 3");
    assert_eq!(stage.exec("lead", STATE), "2 2000001 2 2");
    stage.ok(&["redo", "lead"]).has("Redid turn 3");
    assert_eq!(stage.agent("lead")["usage"], spent);
    assert_eq!(turn(&stage, STATE).ok(), "3 2000001 3 3");
    stage.model.last("lead").heard().has("edit-3").lacks("edit-4").lacks("after the last save");
    stage.run(&["redo", "lead"]).fails(1).has("nothing to redo");
    stage.ok(&["log", "lead"]).has("edit-4").has("Undid turn 4");

    stage.ok(&["undo", "lead", "--to", "2"]).has("turns 2 to 5");
    assert_eq!(turn(&stage, "import os; print('x' in dir(), os.listdir())").ok(), "False []");
    stage.model.last("lead").heard().lacks("edit-").lacks("kernel");

    stage.ok(&["command", "lead", "/export all.jsonl"]);
    stage.ok(&["-p", "--resume", "all.jsonl", "hello"]);
    stage.model.last("lead").heard().has("listdir").lacks("edit-");
}

#[test]
fn files_and_conversation_can_be_undone_apart_and_the_model_is_told() {
    let stage = Stage::new();
    three_turns(&stage);
    stage.ok(&["undo", "lead", "--files-only"]);
    assert_eq!(turn(&stage, STATE).ok(), "4 2000001 4 3");
    stage.model.last("lead").heard().has("edit-4").has("The user undid your changes to `f`");

    stage.ok(&["command", "lead", "/undo --conversation-only --to=3"]);
    assert_eq!(turn(&stage, STATE).ok(), "2 2000001 2 3");
    stage.model.last("lead").heard().lacks("edit-3").has("What you did to files in them stays");
    stage.ok(&["turns", "lead"]).has("(conversation undone)").has("(undone)");
}

#[test]
fn the_users_later_edits_stay_and_a_conflict_changes_nothing() {
    let stage = Stage::new();
    shell(&stage, "seq 9 > a");
    stage.commit_work();
    obedient_lead(&stage, &[]);
    turn(&stage, "job = bash('sleep 600', service=True)\n!sed -i s/1/agent/ a; touch b; git -c user.name=A -c user.email=a@b commit -qam step").ok();
    shell(&stage, "sed -i 's/agent/mine/; s/9/user/' a");
    stage.run(&["undo", "lead"]).fails(1).has("conflict with it in a,");
    assert!(stage.work.join("b").exists());
    assert_eq!(stage.exec("lead", "job.running"), "True");

    shell(&stage, "sed -i s/mine/agent/ a");
    stage.ok(&["undo", "lead"]).has("moved HEAD").has("Stopped 1 job");
    assert_eq!(shell(&stage, "echo $(ls; cat a)"), "a 1 2 3 4 5 6 7 8 user");
}

#[test]
fn the_children_timers_and_jobs_of_undone_turns_are_stopped_and_wake_nobody() {
    let stage = Stage::new();
    obedient_lead(&stage, &[]);
    let start = |name: &str| {
        format!(
            "run: await rlm({name:?}, name={name:?}); bash('sleep 600 # {name}', service=True); await rlm_heartbeat.create({name:?}, interval='1h');"
        )
    };
    stage.model.script("older", [say("done")]);
    stage.model.script("newer", [cell("!touch by-child"), held("child", say("late answer"))]);
    stage.send("lead", &start("older"));
    stage.wait("lead");
    stage.send("lead", &start("newer"));
    stage.gates.reached("child");
    stage.until_listed("lead", "activity", "waiting for 1 child");
    stage.ok(&["schedule", "add", "lead", "in 1h", "--", "the user's own"]);
    let requests = stage.model.requests("lead").len();

    stage.ok(&["undo", "lead"]).has("by-child").has("Stopped 1 child, 1 timer and 1 job");
    stage.until_listed("lead", "settled", true);
    assert_eq!(["older", "newer"].map(|name| text(&stage.agent(name)["status"])), ["idle", "stopped"]);
    stage.ok(&["jobs"]).has("older").lacks("newer");
    stage.ok(&["command", "lead", "/heartbeats"]).has("older").lacks("newer");
    stage.ok(&["schedule", "list"]).has("the user's own");
    assert_eq!((stage.model.requests("lead").len(), stage.work.join("by-child").exists()), (requests, false));

    stage.gates.open("child");
    stage.ok(&["redo", "lead"]).has("1 job that the undo ended");
    stage.wait("lead");
    stage.model.last("lead").news().has("late answer");
    stage.ok(&["command", "lead", "/heartbeats"]).has("newer");
    assert!(stage.work.join("by-child").exists());
}

#[test]
fn an_agent_at_work_or_a_child_is_not_undone() {
    let stage = Stage::new();
    obedient_lead(&stage, &[]);
    stage.model.script("kid", [say("done")]);
    stage.send("lead", "run: await rlm('kid', name='kid'); open('f', 'w').close()\n!sleep 600");
    until("the cell runs", || stage.work.join("f").exists());
    stage.run(&["undo", "lead"]).fails(1).has("interrupt");
    stage.run(&["undo", "kid"]).fails(1).has("root");
    stage.ok(&["diff", "lead", "--stat"]).has("1 file changed");

    stage.ok(&["stop", "lead"]);
    stage.ok(&["undo", "lead"]);
    assert!(!stage.work.join("f").exists());
}

#[test]
fn a_fork_at_a_turn_has_the_conversation_and_variables_of_its_start() {
    let stage = Stage::new();
    three_turns(&stage);
    stage.ok(&["command", "lead", "/fork --at 4 copy"]).has("from the start of turn 4");
    assert_eq!(stage.ok(&["-p", "--resume", "copy", &format!("run: {STATE}")]), "3 2000001 3 4");
    stage.model.last("lead").heard().has("edit-3").lacks("edit-4");
    assert_eq!(stage.exec("lead", "x"), "4");
}

#[test]
fn checkpoints_move_with_their_root_and_hold_in_a_sandbox() {
    let stage = Stage::new();
    let (_near, (_far, _node)) = (stage.listen(), stage.join("far"));
    obedient_lead(&stage, &["--sandbox"]);
    turn(&stage, "x = 1; open('f', 'w').write('1')").ok();
    turn(&stage, "x = 2; open('f', 'w').write('2')").ok();
    stage.ok(&["move", "lead", "--to", "far"]);

    stage.ok(&["diff", "lead", "--turn", "3"]).has("-1\n").has("+2\n");
    stage.ok(&["undo", "lead"]);
    assert_eq!(turn(&stage, "print(x, open('f').read())").ok(), "1 1");
    stage.model.last("lead").heard().has("on node `far`");
    assert_eq!(read(stage.work.join("f")), "2");
    stage.ok(&["merge", "lead"]);
    assert_eq!(read(stage.work.join("f")), "1");
}

#[test]
fn an_undo_that_a_kill_cuts_short_is_finished_once() {
    let stage = Stage::new();
    let (_keeper, countdown) = serve_with_git_that_kills(&stage);
    obedient_lead(&stage, &[]);
    turn(&stage, "x = 'old'\n!echo old | tee a b > c").ok();
    turn(&stage, "x = 'new'\n!echo new | tee a b > d; rm c").ok();

    // The keeper gives up on a node that dies too often, so these are a few calls from all parts of the undo.
    for calls in [3, 14, 27] {
        write(&countdown, calls.to_string());
        stage.ok(&["undo", "lead"]).has("Undid turn 3");
        assert!(!countdown.exists(), "the undo makes no more than {calls} calls");
        assert_eq!(
            shell(&stage, "echo $(ls -A; cat *)") + &stage.exec("lead", "x"),
            "a b c old old old'old'"
        );
        stage.ok(&["redo", "lead"]);
        assert_eq!(
            shell(&stage, "echo $(ls -A; cat *)") + &stage.exec("lead", "x"),
            "a b d new new new'new'"
        );
    }
}

#[test]
fn an_undo_keeps_a_file_that_was_moved_in_and_brings_private_ones_back_private() {
    let stage = Stage::new();
    shell(
        &stage,
        "echo data > .gitignore; mkdir data; mkdir -m 700 keys; echo 1 > data/set; echo 2 > keys/id; chmod 600 keys/id; seq 9 > old",
    );
    obedient_lead(&stage, &[]);
    turn(&stage, "!mv data dataset; mv old new; rm -r keys").ok();
    stage.run(&["undo", "lead"]).remarks().has("`dataset/set`");
    assert_eq!(
        shell(&stage, "echo $(ls; cat dataset/set; ls -ld keys keys/id | cut -c1-10)"),
        "dataset keys old 1 drwx------ -rw-------"
    );
}

#[test]
fn a_job_that_keeps_writing_neither_blocks_an_undo_nor_makes_the_users_edits_the_agents() {
    let stage = Stage::new();
    obedient_lead(&stage, &[]);
    stage.send("lead", "run: bash('while :; do echo x >> log; sleep .01; done')\n!touch own; until [ -e log ]; do sleep .01; done");
    until("the turn is counted", || {
        stage.run(&["turns", "lead", "--json"]).json()[1]["changes"]["files"] == 2
    });
    let logged = read(stage.work.join("log"));
    until("the job writes more", || read(stage.work.join("log")) != logged);
    write(stage.work.join("mine"), "x");
    stage.ok(&["undo", "lead"]).has("Stopped 1 job");
    assert_eq!(shell(&stage, "echo $(ls)"), "log mine");
}

#[test]
fn an_undo_of_a_merge_leaves_the_childs_work_waiting_again() {
    let stage = Stage::new();
    obedient_lead(&stage, &[]);
    stage.model.script("kid", [cell("!touch by-kid"), say("done")]);
    turn(&stage, "kid = await rlm('kid', name='kid', workspace='worktree'); await kid.result()").ok();
    turn(&stage, "await kid.merge()").ok();
    for (command, unmerged) in [("undo", 1), ("redo", 0), ("undo", 1)] {
        stage.ok(&[command, "lead"]);
        assert_eq!(
            (&stage.agent("kid")["unmerged"], stage.work.join("by-kid").exists()),
            (&json!(unmerged), unmerged == 0)
        );
    }
    assert_eq!(turn(&stage, "await kid.merge()").ok(), "['by-kid']");
}

#[test]
fn a_goal_that_an_undone_turn_completed_is_paused() {
    let stage = Stage::new();
    stage.model.script("work", [cell("await goal.complete()"), say("done")]);
    stage.ok(&["-p", "--name", "lead", "--goal", "finish", "work"]);
    let goal = || stage.ok(&["command", "lead", "/goal"]);

    stage.ok(&["undo", "lead"]);
    goal().has("paused").has("was undone");
    stage.ok(&["redo", "lead"]);
    goal().has("complete").lacks("paused");
}

#[test]
fn what_the_user_writes_while_the_model_thinks_survives_an_undo() {
    let stage = Stage::new();
    shell(&stage, "echo old | tee theirs shared > mine");
    let steps = [
        cell("!echo agent | tee theirs shared > new"),
        held("first", cell("!echo agent >> new")),
        held("last", say("done")),
    ];
    stage.model.script("lead", steps);
    stage.spawn("lead");
    for (gate, edit) in [("first", "echo user > mine; echo user >> shared"), ("last", "echo user > notes")] {
        stage.gates.reached(gate);
        // Files' times are too coarse to place a write right beside a cell.
        shell(&stage, &format!("sleep 0.03; {edit}; sleep 0.03"));
        stage.gates.open(gate);
    }
    stage.wait("lead");
    stage.kill_keeper();

    stage.run(&["undo", "lead"]).remarks().has("`mine`, `notes`, `shared`");
    assert_eq!(shell(&stage, "echo $(grep . *)"), "mine:user notes:user shared:agent shared:user theirs:old");
    stage.ok(&["redo", "lead"]);
    assert_eq!(shell(&stage, "echo $(cat new theirs notes)"), "agent agent agent user");
}

#[test]
fn a_file_that_the_user_saved_in_a_later_turn_is_left_by_the_earlier_ones_too() {
    let stage = Stage::new();
    let steps = [cell("!echo 1 | tee a > b"), say("one"), cell("!echo 2 >> a"), held("g", say("two"))];
    stage.model.script("lead", steps);
    stage.ask("lead");
    stage.send("lead", "more");
    stage.gates.reached("g");
    shell(&stage, "sleep 0.03; echo user >> a; sleep 0.03");
    stage.gates.open("g");
    stage.wait("lead");

    stage.ok(&["undo", "lead", "--to", "1"]);
    assert_eq!(shell(&stage, "echo $(grep -H . *)"), "a:1 a:2 a:user");
}

#[test]
fn a_turn_that_moved_to_another_node_is_undone_whole() {
    let stage = Stage::new();
    let (_near, _far) = (stage.listen(), stage.join("far"));
    stage.model.script("lead", [cell("!echo agent > a"), held("g", say("done"))]);
    stage.spawn("lead");
    stage.gates.reached("g");
    stage.ok(&["move", "lead", "--to", "far"]);
    stage.gates.open("g");
    stage.wait("lead");
    stage.ok(&["undo", "lead"]).has("1 file (`a`)");
}

#[test]
fn what_an_undo_took_back_can_be_applied_after_later_turns() {
    let stage = Stage::new();
    obedient_lead(&stage, &[]);
    turn(&stage, r"open('binary', 'wb').write(b'\0\1'); open('latin', 'wb').write(b'\xe9\n')").ok();
    let said = stage.run(&["undo", "lead"]).remarks();
    turn(&stage, "1").ok();

    let patch = said.split([' ', ',']).find(|word| word.ends_with(".patch")).unwrap();
    assert_eq!(
        shell(&stage, &format!("git apply {patch}; cat binary latin | od -An -tx1")).trim(),
        "00 01 e9 0a"
    );
}
