//! The ignored files that an agent has made in its worktree. No merge, patch or move takes them.

use std::{
    collections::BTreeSet,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::{Error, Worktree, ignored::CACHES, listing};

/// Tools make these again.
const REBUILT: [&str; 9] =
    ["node_modules", "build", "target", ".gradle", ".next", ".tox", ".nox", ".hypothesis", ".coverage"];
const REBUILT_EXTENSIONS: [&str; 4] = ["egg-info", "pyc", "o", "so"];
/// A folder with one of these is a virtual environment or a cache.
const REBUILT_MARKS: [&str; 2] = ["pyvenv.cfg", "CACHEDIR.TAG"];

impl Worktree {
    /// The ignored files and folders that were written or moved in after the file `since`, less caches and builds.
    pub fn ignored_results(&self, since: &Metadata) -> Result<Vec<PathBuf>, Error> {
        let (top, ignored) = (&self.view.top, self.ignored()?);
        // Git also lists a folder that holds nothing but ignored files, and then those files.
        let folders: BTreeSet<&Path> = ignored.iter().flat_map(|path| listing::parents(path)).collect();
        let has_result = |path: &Path| {
            let walk = WalkDir::new(top.join(path)).follow_root_links(false).into_iter();
            let files = walk.filter_entry(|entry| !is_rebuilt(entry.path())).flatten();
            let mut files = files.filter_map(|entry| entry.metadata().ok()).filter(Metadata::is_file);
            files.any(|file| changed_at(&file) > changed_at(since))
        };
        Ok(ignored
            .iter()
            .filter(|path| !folders.contains(path.as_path()) && has_result(path))
            .cloned()
            .collect())
    }
}

/// Not the time of modification, which `mv`, `tar` and downloads keep.
fn changed_at(file: &Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}

fn is_rebuilt(path: &Path) -> bool {
    CACHES.iter().chain(&REBUILT).any(|name| path.ends_with(name))
        || path
            .extension()
            .is_some_and(|extension| REBUILT_EXTENSIONS.iter().any(|known| extension == *known))
        || (path.is_dir() && REBUILT_MARKS.iter().any(|mark| path.join(mark).exists()))
}
