//! The branch of a user's repository, and whether it has uncommitted changes.

use std::path::Path;

use crate::{Error, Git, ObjectStores, project::discover};

/// Enough for the headers and the start of one changed path.
const OUTPUT_BYTES: u64 = 4096;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    /// None if `HEAD` is detached.
    pub branch: Option<String>,
    pub is_dirty: bool,
}

/// None outside a repository.
pub fn status(object_stores: &ObjectStores, git: &Git, cwd: &Path) -> Result<Option<Status>, Error> {
    let git = git.for_folder(cwd).without_filters(cwd);
    if discover(&git, cwd, &object_stores.home)?.is_none() {
        return Ok(None);
    }
    let mut output = Vec::new();
    let options =
        ["status", "--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "--ignore-submodules"];
    let exit = git.run(cwd, &options).write_to(&mut output, OUTPUT_BYTES)?;
    if !exit.truncated {
        exit.success()?;
    }
    let output = String::from_utf8_lossy(&output);
    let branch = output.lines().find_map(|line| line.strip_prefix("# branch.head "));
    Ok(Some(Status {
        branch: branch.filter(|name| *name != "(detached)").map(str::to_owned),
        is_dirty: output.lines().any(|line| !line.starts_with('#')),
    }))
}
