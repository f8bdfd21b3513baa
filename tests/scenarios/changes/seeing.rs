use super::*;

#[test]
fn a_diff_has_the_turns_changes_however_they_were_made_and_none_of_the_users() {
    let stage = Stage::new();
    shell(&stage, "seq 20 > a; echo x > gone; echo 0 > mine; echo build > .gitignore");
    stage.commit_work();
    shell(&stage, "echo 1 >> mine; git stash -q; echo staged >> mine; git add mine");
    let repository =
        || shell(&stage, "git stash list; git for-each-ref; cksum .git/index; git count-objects");
    let before = repository();
    obedient_lead(&stage, &[]);

    let first = turn(
        &stage,
        "!sed -i s/^2$/two/ a; rm gone; mkdir build __pycache__; touch build/x __pycache__/y; printf '\\0' > 'größe 1'",
    );
    assert_eq!(first.remarks().trim(), "3 files changed, +1 -2");
    shell(&stage, "sed -i s/^10$/user/ a; echo x > later");
    turn(&stage, "await bash('sed -i s/^19$/nineteen/ a')").remarks().has("1 file changed, +1 -1");
    assert_eq!(turn(&stage, "1").remarks(), "");

    stage
        .ok(&["diff", "lead"])
        .has("+two")
        .has("+nineteen")
        .has("a/gone")
        .lacks("user")
        .lacks("later")
        .lacks("staged");
    stage.ok(&["diff", "lead", "--turn", "3"]).has("+nineteen").lacks("two");
    stage.ok(&["diff", "lead", "--stat"]).has("größe 1  binary").has("3 files changed, +2 -3");
    stage.run(&["diff", "lead", "--turn", "9"]).fails(1).has("turns 1 to 4");
    let turns = stage.run(&["turns", "lead", "--json"]).json();
    assert_eq!([0, 1, 2, 3].map(|place| turns[place]["changes"]["files"].clone()), [0, 3, 1, 0]);
    assert_eq!((&turns[3]["turn"], &turns[3]["prompt"]), (&json!(4), &json!("run: 1")));
    assert_eq!(repository(), before);
}

#[test]
fn what_a_child_does_in_the_folder_counts_and_what_the_user_does_beside_a_worktree_does_not() {
    let stage = Stage::new();
    obedient_lead(&stage, &[]);
    for (name, options) in [("sharer", ""), ("apart", ", workspace='worktree'")] {
        stage.model.script(name, [held(name, cell(&format!("!touch by-{name}"))), say("done")]);
        stage.send("lead", &format!("run: {name} = await rlm({name:?}, name={name:?}{options})"));
        stage.gates.reached(name);
        stage.until_listed("lead", "activity", "waiting for 1 child");
        stage.ok(&["turns", "lead"]);
        if name == "apart" {
            write(stage.work.join("by-user"), "");
        }
        stage.gates.open(name);
        stage.wait("lead");
    }
    stage.ok(&["diff", "lead", "--stat"]).has("by-sharer").lacks("by-user").lacks("by-apart");
    stage.ok(&["diff", "apart"]).has("by-apart");
}

#[test]
fn a_folder_past_the_limits_gets_one_warning_and_no_undo_of_its_files() {
    let stage = Stage::new();
    obedient_lead(&stage, &[]);
    std::fs::File::create(stage.work.join("huge")).unwrap().set_len(2 << 30).unwrap();
    turn(&stage, "!touch a").remarks().has_once("no checkpoints").has("huge").has(".gitignore");
    assert_eq!(turn(&stage, "!touch b").remarks(), "");
    stage.run(&["diff", "lead"]).fails(1).has("no checkpoint of turn 2, 3");
    stage.run(&["undo", "lead"]).fails(1).has("--conversation-only");
    stage.ok(&["undo", "lead", "--conversation-only"]);

    write(stage.work.join(".gitignore"), "huge");
    turn(&stage, "!touch c").remarks().has("1 file changed");
}

#[test]
fn only_the_last_checkpoints_are_kept() {
    let stage = Stage::new();
    stage.settings(json!({ "session": { "checkpoints": 2 } }));
    obedient_lead(&stage, &[]);
    (1..=5).for_each(|number| drop(turn(&stage, &format!("x = {number}")).ok()));
    stage.run(&["undo", "lead", "--to", "4"]).fails(1).has("turns 5 to 6");
    let files = files_under(stage.session_dir("lead").join("snapshots"));
    assert_eq!(files.iter().filter(|file| file.extension() == Some("checkpoint".as_ref())).count(), 2);
    stage.ok(&["undo", "lead", "--to", "5"]);
    assert_eq!(turn(&stage, "x").ok(), "3");
}

#[test]
fn a_diff_names_what_changed_between_turns_while_a_job_ran() {
    let stage = Stage::new();
    let start = cell("bash('until [ -e ../go ]; do sleep 0.02; done; echo 1 > formatted')");
    stage.model.script("lead", [start, say("started"), say("done")]);
    stage.spawn("lead");
    until("the turn is counted", || stage.run(&["turns", "lead", "--json"]).json()[0]["changes"].is_object());
    write(stage.work.with_file_name("go"), "");
    stage.wait("lead");
    stage.run(&["diff", "lead"]).remarks().has("while a job ran, in `formatted`");
}
