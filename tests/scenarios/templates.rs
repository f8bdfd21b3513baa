//! Prompt templates as slash commands.

use std::os::unix::fs::symlink;

use crate::support::*;

#[test]
fn the_nearest_template_is_sent_with_its_arguments() {
    let stage = Stage::new();
    write(stage.path.join("prompts/review.md"), "the home's review");
    write(stage.path.join("prompts/ship.md"), "Ship it.");
    write(
        stage.work.join(".troupe/prompts/review.md"),
        "---\ndescription: Reviews\n---\nlead\nRead $2 of: $@",
    );
    write(stage.root.join("extra/given.md"), "Given ${1:-nothing}");
    stage.model.script("lead", [say("one"), say("two"), say("three")]);
    stage.ok(&["-p", "--name", "lead", "--prompt-template", "../extra", "/review a 'b c'"]);
    stage.ok(&["command", "lead", "/SHIP don't wait"]);
    stage.wait("lead");
    assert_eq!(stage.ok(&["-p", "-c", "/given"]), "three");
    let heard = stage.model.last("lead").heard();
    heard.has_in_order(&["Read b c of: a 'b c'", "Ship it.\n\ndon't wait", "Given nothing"]).lacks("home's");
    stage.ok(&["command", "lead", "/help"]).has("/review\n    Reviews.").has("/given");
    stage.run(&["command", "lead", "/absent"]).fails(2).has("no command /absent");
    stage.run(&["-p", "--prompt-template", ".", "hi"]).fails(2).has("has no template");
}

#[test]
fn a_later_prompt_is_read_as_a_first_one_is() {
    let stage = Stage::new();
    write(stage.path.join("prompts/ship.md"), "Ship it.");
    write(stage.path.join("prompts/broken.md"), "---\ndescription: no end");
    stage.model.script("lead", [say("one"), say("two"), say("three")]);
    stage.ok(&["-p", "--name", "lead", "lead"]);
    for start in [&["-p"][..], &["-p", "-c"]] {
        stage.run(&[start, &["/broken"]].concat()).fails(2).has("cannot be used");
        stage.run(&[start, &["/skill:absent"]].concat()).fails(2).has("absent");
    }
    stage.ok(&["-p", "-c", "/SHIP"]);
    stage.ok(&["-p", "-c", "/etc/hosts is wrong"]);
    stage.model.last("lead").heard().has_in_order(&["Ship it.", "/etc/hosts is wrong"]).lacks("/broken");
}

#[test]
fn a_repository_cannot_link_a_template_to_another_file() {
    let stage = Stage::new();
    write(stage.root.join("private.md"), "private words");
    write(stage.work.join(".troupe/prompts/other.md"), "text");
    symlink(stage.root.join("private.md"), stage.work.join(".troupe/prompts/fix.md")).unwrap();
    stage.run(&["-p", "/fix"]).fails(2).has("outside the project");
    assert!(stage.model.all_requests().is_empty());
}

#[test]
fn templates_of_both_nodes_reach_a_remote_agent() {
    let stage = Stage::new();
    let _a = stage.listen();
    let (b, _b) = stage.join("b");
    write(stage.path.join("prompts/here.md"), "from a");
    write(b.path.join("prompts/there.md"), "from b");
    stage.model.script("lead", [say("one"), say("two"), say("three")]);
    stage.ok(&["-p", "--name", "lead", "--node", "b", "lead"]);
    stage.ok(&["-p", "--resume", "lead", "/here"]);
    stage.ok(&["-p", "--resume", "lead", "/there"]);
    stage.model.last("lead").heard().has_in_order(&["from a", "from b"]);
}

#[test]
fn a_template_is_expanded_for_a_loaded_session_file() {
    let stage = Stage::new();
    write(stage.path.join("prompts/ship.md"), "Ship it.");
    stage.ask("lead");
    stage.ok(&["command", "lead", "/export saved.jsonl"]);
    stage.ok(&["-p", "--resume", "saved.jsonl", "/ship"]);
    stage.model.last("lead").heard().has("Ship it.");
}
