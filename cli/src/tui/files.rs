//! The files that `@` can complete to.

use std::{fs, path::Path, process::Command};

const FILES: usize = 50_000;

/// The files that git does not ignore, or outside a repository those that are not hidden.
pub(super) fn list(folder: &Path) -> Vec<String> {
    let mut git = Command::new("git");
    // Turn off fsmonitor, with which a repository's configuration could run a program.
    git.args(["-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
    let listed = git.current_dir(folder).output().map(|output| output.stdout).unwrap_or_default();
    if !listed.is_empty() {
        return String::from_utf8_lossy(&listed).split_terminator('\0').take(FILES).map(Into::into).collect();
    }
    // Breadth first, unlike `walkdir`, so that the limit drops the deepest files.
    let (mut files, mut folders, mut next) = (Vec::new(), vec![String::new()], 0);
    while let Some(prefix) = folders.get(next).filter(|_| files.len() + folders.len() < FILES).cloned() {
        next += 1;
        for entry in fs::read_dir(folder.join(&prefix)).into_iter().flatten().flatten().take(FILES) {
            match entry.file_name().to_str().filter(|name| !name.starts_with('.')) {
                Some(name) if entry.file_type().is_ok_and(|kind| kind.is_dir()) => {
                    folders.push(format!("{prefix}{name}/"));
                }
                Some(name) => files.push(format!("{prefix}{name}")),
                None => {}
            }
        }
    }
    files
}
