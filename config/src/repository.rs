//! The repository around a working folder, in which a project's files are looked for.

use std::path::Path;

/// The nearest folder with a `.git`, be it `cwd` or one above.
pub fn repository_around(cwd: &Path) -> Option<&Path> {
    cwd.ancestors().find(|folder| folder.join(".git").exists())
}

/// The top of the repository, or outside one `cwd` itself.
pub fn project_top(cwd: &Path) -> &Path {
    repository_around(cwd).unwrap_or(cwd)
}

/// From `cwd` up to [`project_top`].
pub fn project_folders(cwd: &Path) -> impl Iterator<Item = &Path> {
    let top = project_top(cwd);
    cwd.ancestors().take(cwd.ancestors().count() - top.ancestors().count() + 1)
}
