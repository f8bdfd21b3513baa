//! Where a project keeps its skills and prompt templates.

use std::path::{Path, PathBuf};

use troupe_config::project_folders;

use crate::storage::home::Home;

/// Each of `names` in each folder from `cwd` up to the top of its repository. They may not exist.
pub(super) fn named(cwd: &Path, names: &[&str]) -> Vec<PathBuf> {
    let places = project_folders(cwd).flat_map(|folder| names.iter().map(|name| folder.join(name)));
    // A `.troupe` may be some node's home, whose files are that node's alone.
    places.filter(|place| !Home::new(place).node_file().exists()).collect()
}
