//! An agent works in the present folder and environment, not in those of its birth.

use std::fs;

use super::*;

#[test]
fn a_child_starts_where_its_parent_is_or_in_its_cwd() {
    let stage = Stage::new();
    let outside = stage.root.join("outside");
    write(stage.work.join("api/AGENTS.md"), "api rule");
    write(outside.join("file"), "old");
    lead(&stage, &[], &[]);
    stage.exec("lead", "%cd api");

    assert_eq!(child_prints(&stage, "near", "", "!ls"), "AGENTS.md");
    stage.model.last("near").system().has("api rule");
    assert_eq!(stage.agent("near")["cwd"], json!(stage.work.join("api")));
    assert_eq!(child_prints(&stage, "up", "cwd='..'", "!ls"), "api");
    stage.raised("lead", "await rlm('x', cwd='missing')").has("'missing' is not");

    let options = format!("cwd={:?}, workspace='worktree'", outside.display().to_string());
    assert_eq!(child_prints(&stage, "far", &options, "!cat file; printf new > file"), "old");
    assert_eq!(stage.exec("lead", "await child.merge()"), "['file']");
    assert_eq!(read(outside.join("file")), "new");
}

#[test]
fn a_replaced_folder_is_entered_again() {
    let stage = Stage::new();
    lead(&stage, &[], &[]);
    stage.exec("lead", "1");
    fs::rename(&stage.work, stage.root.join("set-aside")).unwrap();
    write(stage.work.join("cloned"), "");
    stage.exec("lead", "!ls").has_in_order(&["cloned", "was replaced"]);
    stage.exec("lead", "!cd .. && rm -r work && mkdir work && touch work/again");
    stage.exec("lead", "!ls").has("again");
}

#[test]
fn an_agent_goes_on_in_its_renamed_project_with_its_variables() {
    let stage = Stage::new();
    write(stage.work.join("sub/notes"), "still here");
    stage
        .model
        .script("lead", [cell("kept = 7\n%cd sub"), say("ready"), cell("!cat notes; echo {kept} $PWD")]);
    stage.ask("lead");
    let renamed = stage.root.join("renamed");
    fs::rename(&stage.work, &renamed).unwrap();
    let there = |arguments: &[&str]| Process::run(stage.command(arguments).current_dir(&renamed));

    there(&["-p", "-c", "more"]).fails(1).has("`--resume lead` goes on here");
    let ended = there(&["-p", "--resume", "lead", "more"]);
    ended.stderr.has("no longer exists, so lead goes on in");
    ended.stdout.has("still here");
    assert_eq!(
        there(&["exec", "lead", "kept, __import__('os').getcwd()"]).ok(),
        format!("(7, '{}/sub')", renamed.display())
    );
    there(&["-p", "-c", "again"]).ok();
    fs::create_dir(&stage.work).unwrap();
}

#[test]
fn continuing_brings_the_shells_environment_to_the_same_kernel() {
    let stage = Stage::new();
    write(stage.root.join("extra/late.py"), "WORD = 'found'");
    lead(&stage, &[("GONE", "1"), ("SSH_AUTH_SOCK", "/old")], &[]);
    stage.exec("lead", "import os; os.environ['MINE'] = 'kept'");
    let (kernel, extra) = (stage.kernel_pid("lead"), stage.root.join("extra"));

    stage
        .run_with(
            &[("SSH_AUTH_SOCK", "/new"), ("PYTHONPATH", extra.to_str().unwrap())],
            &["-p", "-c", "more"],
        )
        .ok();

    let seen = stage.exec(
        "lead",
        "import late; late.WORD, [os.environ.get(name) for name in ('GONE', 'SSH_AUTH_SOCK', 'MINE')]",
    );
    assert_eq!((&*seen, stage.kernel_pid("lead")), ("('found', [None, '/new', 'kept'])", kernel));
}

#[test]
fn a_folder_that_one_cell_enters_and_replaces_is_entered_again() {
    let stage = Stage::new();
    write(stage.work.join("build/x"), "old");
    lead(&stage, &[], &[]);
    stage.exec("lead", "%cd -q build\n!cd ..; mv build aside; mkdir build; echo new > build/x");
    stage.exec("lead", "!cat x").has("new").has("was replaced");
}
