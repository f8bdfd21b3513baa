//! Which files of a folder belong in a worktree, and whether they fit.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Component, Path, PathBuf},
};

use troupe_protocol::workspace::ObjectId;

use crate::{
    Error, TREE_BYTES, TREE_FILES, Worktree,
    git::{Repository, as_path, fields},
};

const LIST: [&str; 7] = ["ls-files", "-z", "-t", "--stage", "--cached", "--others", "--exclude-standard"];
/// A folder whose files are all ignored is listed in place of them.
pub(crate) const LIST_IGNORED: &[&str] =
    &["ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-standard"];

/// The tracked and untracked paths under `top`, including those in submodules and nested repositories. Some may
/// not exist. `fallback` is used to list a folder that has no repository.
pub(crate) fn candidates(fallback: &Repository, top: &Path) -> Result<BTreeSet<PathBuf>, Error> {
    let mut found = BTreeSet::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fields(&list(fallback, &top.join(&folder), &LIST)?) {
            // `? PATH`, or `TAG MODE ID STAGE<tab>PATH`.
            let (path, is_repository) = match entry.strip_prefix(b"? ") {
                Some(path) => (path, path.ends_with(b"/")),
                None => {
                    let path = entry.splitn(2, |&byte| byte == b'\t').nth(1).unwrap_or_default();
                    (path, entry[1..].starts_with(b" 160000"))
                }
            };
            let path = folder.join(as_path(path));
            if is_repository && is_folder(&top.join(&path)) {
                // Skip worktrees: with sessions inside the project, each would contain all earlier ones.
                folders.extend(Some(path).filter(|path| !Worktree::exists(&top.join(path))));
            } else {
                found.insert(path);
            }
        }
    }
    Ok(found)
}

/// Runs `git ls-files` on a folder, in its own repository if it has one.
pub(crate) fn list(fallback: &Repository, folder: &Path, arguments: &[&str]) -> Result<Vec<u8>, Error> {
    let own = folder.join(".git");
    let git = |arguments: &[&str]| {
        fallback.git.run(folder, arguments).env("GIT_DIR", &own).env("GIT_WORK_TREE", folder)
    };
    if own.exists() {
        match git(arguments).bytes() {
            // Fall back only if `.git` is not a repository at all.
            Err(_) if git(&["rev-parse", "--git-dir"]).done().is_err() => {}
            listed => return listed,
        }
    }
    let run = fallback.run(arguments).within(folder).env("GIT_WORK_TREE", folder);
    run.env("GIT_INDEX_FILE", fallback.path.join("no-index")).bytes()
}

pub(crate) fn of_commit(repository: &Repository, commit: &ObjectId) -> Result<Vec<PathBuf>, Error> {
    let listed =
        repository.run(&["ls-tree", "-r", "-z", "--full-tree", "--name-only", commit.as_str()]).bytes()?;
    Ok(fields(&listed).map(as_path).filter(|path| stays_inside(path)).map(Path::to_owned).collect())
}

/// Keeps the files and symlinks that exist and are not behind a symlink. Fails past the size limits.
pub(crate) fn existing_files(top: &Path, mut paths: BTreeSet<PathBuf>) -> Result<BTreeSet<PathBuf>, Error> {
    let mut folders: HashMap<PathBuf, bool> = HashMap::new();
    let (mut bytes, mut largest) = (0u64, (0, PathBuf::new()));
    paths.retain(|path| {
        let is_reachable = parents(path).all(|parent| match folders.get(parent) {
            Some(&known) => known,
            None => *folders.entry(parent.to_owned()).or_insert(is_folder(&top.join(parent))),
        });
        let file = fs::symlink_metadata(top.join(path)).ok();
        let Some(file) = file.filter(|file| is_reachable && (file.is_file() || file.is_symlink())) else {
            return false;
        };
        bytes = bytes.saturating_add(file.len());
        if file.len() > largest.0 {
            largest = (file.len(), path.clone());
        }
        true
    });
    if paths.len() > TREE_FILES {
        return Err(Error::TooManyFiles { top: top.to_owned() });
    }
    if bytes > TREE_BYTES {
        return Err(Error::TooLarge { top: top.to_owned(), bytes, largest: largest.1 });
    }
    Ok(paths)
}

/// The folders that a relative path passes through, innermost first.
pub(crate) fn parents(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty())
}

/// False for a symlink to a folder.
pub(crate) fn is_folder(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir())
}

/// Whether a relative path has no `..` and no `.git` in it.
pub(crate) fn stays_inside(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git")))
}

/// Drops the folders above other paths. Git lists a folder that holds nothing but ignored files, and then those files.
pub(crate) fn innermost(mut paths: Vec<&Path>) -> Vec<&Path> {
    let folders: BTreeSet<&Path> = paths.iter().flat_map(|path| parents(path)).collect();
    paths.retain(|path| !folders.contains(path));
    paths
}
