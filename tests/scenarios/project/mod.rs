//! Work in a real project: with a virtual environment, uncommitted edits, secrets and large variables.

mod briefing;
mod folders;
mod isolation;
mod modules;
mod pauses;
mod preservation;
mod processes;
mod pythons;
mod restores;
mod secrets;
mod text;

use std::path::{Path, PathBuf};

use crate::support::*;

/// Makes a virtual environment with no pip, and returns its folder of packages.
fn make_venv(stage: &Stage, venv: &Path) -> PathBuf {
    Process::run(stage.program(python()).args(["-m", "venv", "--without-pip"]).arg(venv)).ok();
    let ask = "import sysconfig; print(sysconfig.get_path('purelib'))";
    Process::run(stage.program(venv.join("bin/python")).args(["-c", ask])).ok().into()
}

/// The `PATH` of a shell in which that environment is active.
fn path_with(venv: &Path) -> String {
    format!("{}/bin:{}", venv.display(), std::env::var("PATH").unwrap())
}

/// A root named `lead` that has run no cell yet.
#[track_caller]
fn lead(stage: &Stage, variables: &[(&str, &str)], options: &[&str]) {
    stage.run_with(variables, &[&["-p", "--name", "lead", "lead"], options].concat()).ok();
}

/// What a child of `lead` prints in one cell. Its handle stays in the variable `child`.
#[track_caller]
fn child_prints(stage: &Stage, task: &str, options: &str, code: &str) -> String {
    stage.model.script(task, [cell(code)]);
    stage.exec(
        "lead",
        &format!("child = await rlm('{task}', name='{task}', {options}); print(await child.result())"),
    )
}

/// Ends the kernel of `lead` in good order, so that its next cell restores.
#[track_caller]
fn replace_kernel(stage: &Stage) {
    stage.ok(&["stop", "lead"]);
}

fn has_sandbox() -> bool {
    troupe_kernel::Sandbox::support().is_ok()
}
