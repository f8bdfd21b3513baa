//! What the model is told of where it is.

use super::*;

#[test]
fn the_prompt_gives_the_date_the_branch_and_the_instruction_files() {
    let stage = Stage::new();
    stage.configure("[runtime]\nmax_rlm_depth = 1");
    write(stage.path.join("AGENTS.md"), "home rule");
    write(stage.work.join("api/AGENTS.md"), "api rule");
    stage.commit_work();
    Process::run(stage.program("git").args(["switch", "-qc", "fix-totals"])).ok();
    stage.ask("clean");
    stage.model.last("clean").system().has("branch `fix-totals`, with no uncommitted changes");

    write(stage.work.join("draft"), "");
    lead(&stage, &[], &[]);
    let system = stage.model.last("lead").system();
    system.has("Today is 2").has(std::env::consts::ARCH).has("with uncommitted changes").has("## Children");
    system.has("home rule").has("`api/AGENTS.md`").lacks("api rule");
    child_prints(&stage, "kid", "", "1");
    stage.model.last("kid").system().has("home rule").lacks("## Children").lacks("await rlm(");
}

#[test]
fn an_edited_file_is_appended_once_and_reaches_new_children() {
    let stage = Stage::new();
    write(stage.work.join("AGENTS.md"), "use tabs");
    lead(&stage, &[], &[]);
    write(stage.work.join("AGENTS.md"), "use spaces");
    stage.ok(&["-p", "-c", "more"]).has("The instruction files have changed").has("use spaces");
    stage.ok(&["-p", "-c", "again"]).lacks("use spaces");
    stage.model.assert_only_appended("lead");
    child_prints(&stage, "kid", "", "1").lacks("instruction files");
    stage.model.last("kid").system().has("use spaces").lacks("use tabs");
}

#[test]
fn an_agent_in_a_copy_hears_of_an_edit_there_and_keeps_the_rules_from_outside() {
    let stage = Stage::new();
    write(stage.root.join("AGENTS.md"), "be brief");
    write(stage.work.join("AGENTS.md"), format!("use tabs in {}/src", stage.work.display()));
    lead(&stage, &[], &[]);
    child_prints(&stage, "kid", "workspace='worktree'", "1");
    stage.model.last("kid").heard().lacks("instruction files");
    stage.exec("kid", "!echo use spaces > AGENTS.md");
    stage.send("kid", "more");
    stage.wait("kid").has("be brief").has("use spaces").lacks("use tabs");
}
