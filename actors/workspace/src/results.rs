//! The ignored files that an agent has made in its worktree. No merge or patch takes them.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::{Error, Worktree, ignored::CACHES, listing};

/// Tools make these again. Not `build` or `target`, where people also put results. Cargo marks its own as a cache.
const REBUILT: [&str; 7] = ["node_modules", ".gradle", ".next", ".tox", ".nox", ".hypothesis", ".coverage"];
const REBUILT_EXTENSIONS: [&str; 4] = ["egg-info", "pyc", "o", "so"];
/// A folder with one of these is a virtual environment or a cache.
const REBUILT_MARKS: [&str; 2] = ["pyvenv.cfg", "CACHEDIR.TAG"];

impl Worktree {
    /// The ignored files and folders that were written or moved in after the file `since`, less caches.
    pub fn ignored_results(&self, since: &Metadata) -> Result<Vec<PathBuf>, Error> {
        let (top, ignored) = (&self.view.top, self.ignored()?);
        let has_result = |path: &Path| {
            let walk = WalkDir::new(top.join(path)).follow_root_links(false).into_iter();
            let files = walk.filter_entry(|entry| !is_rebuilt(entry.path())).flatten();
            let mut files = files.filter_map(|entry| entry.metadata().ok()).filter(Metadata::is_file);
            files.any(|file| changed_at(&file) > changed_at(since))
        };
        let ignored = listing::innermost(ignored.iter().map(PathBuf::as_path).collect());
        Ok(ignored.into_iter().filter(|path| has_result(path)).map(Path::to_owned).collect())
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
